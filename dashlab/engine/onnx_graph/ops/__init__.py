"""ONNX's operators as functions, in one table a file.

A function's signature is its declaration. Positional parameters are the node's inputs, and their annotations say in
which form each arrives (a tensor, where there is none). Attributes arrive by name, and a `Literal` lists the values
that are implemented. A function may also ask for `place`, `opset` and `outputs`, the number of results wanted.
Several results are a tuple, and an ONNX sequence is a list.
"""
