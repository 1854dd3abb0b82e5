"""What a report says, and the HTML that holds it.

A report has the finding, memory over time, the failure, the advice, the blocks and their holders, what is stranded, why
the cache grew, other settings, and the process's memory. A section that the run cannot fill is left out. Stacks name a
file without its folder, but warnings and a model's error are quoted whole.
"""
