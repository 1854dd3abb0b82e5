"""Pure functions of what the compiler decided: guards in words, coverage, folding, differences and sentences.

A guard gets the user's dimension, a product of two, `a*seq + b` or `(seq + a)//b` where one fits every size that was
seen. Otherwise it keeps torch's name, and its graph has no area on the map. Two kernels are the same if they hold the
same operators in the same number of loops and reductions, whatever their sizes.
"""
