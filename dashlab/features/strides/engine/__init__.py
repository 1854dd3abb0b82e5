"""Runs chains of views in torch, times layouts, and finds the copies that a model makes.

Traffic is computed as the 32-byte sectors and 64-byte cache lines that 32 consecutive steps touch, as a warp would. A
real kernel may reorder its loops, so that is no time. For timing, a layout of more than 2²⁴ elements is shrunk, keeping
the order of its dimensions and its share of gaps.
"""
