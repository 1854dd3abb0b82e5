"""The values of device tensors: true ones for those that are small, and made-up ones where a program needs any.

What follows from the program's data alone stays true, up to 64 MiB for a matrix of integers, 4 MiB in more dimensions,
and 262,144 floats. A made-up float is 1.0. `all` is true and `any` is false, so GradScaler skips no step. A token comes
from the middle of the vocabulary, `topk` spreads evenly, and a selection has its largest size.

Numbers that are drawn on the device differ from a real GPU's.
"""
