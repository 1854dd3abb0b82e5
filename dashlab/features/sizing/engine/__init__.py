"""Infers shapes from a symbolic trace, and searches for sizes that fit.

The formulas come from one forward pass over symbolic sizes. The conditions by which torch chooses a kernel change no
shape, and are left out. In a fit, two steps stand for any number at one shape, unless the second leaves more memory in
use than the first. Traces check the answer and the next size.
"""
