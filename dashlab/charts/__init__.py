"""Data in, Plotly figure out.

Every chart has a bounded number of marks. The block map merges what is narrower than a pixel, and paints each colour as
one path. Address against time is an image, in which each block counts by its exact area. Timelines are thinned to each
stretch's minimum and maximum, so peaks survive. The line at 30% fragmentation is a rule of thumb with no measurement
behind it.
"""
