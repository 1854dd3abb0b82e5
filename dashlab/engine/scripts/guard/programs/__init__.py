"""Decides what becomes of each program that the script starts.

One that changes files in a simple way, such as `rm` or `cp`, is done in the script's view. One that only reads or
compiles is run. Any other is skipped, with status 0 and no output. A shell's line may have pipes, `&&`, `||`, `;`,
`cd`, wildcards and plain variables. One with a loop, a substitution or `&` is skipped whole.
"""
