"""What numba compiles. Only `build` imports it, in a process of its own.

Each module follows the readable module of the same name, which explains the policy. Here a block is its position in
`heap.blocks`, and 0 is no block. No index is checked. Nothing may allocate or be able to raise, which rules out a loop
over a tuple, and numba cannot infer the type of `:=` in a condition.
"""
