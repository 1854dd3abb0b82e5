"""What the server keeps for each visitor: their jobs, their results and their files.

Streamlit starts afresh on each reload. What must outlast that is in `belongings`, which a tab inherits from the others
with the same cookie. The sidebar's controls take `lasting(key)` to be kept there, and those of a user's file begin
their keys with `content_key(path)`, so an edited file starts from its own defaults.

`laws` holds a model's law, and `computed` works a run out from it in the server, for up to 1,000 steps and a million
events (100,000 on a shared server). Once the controls have been still for 0.8 s, `behind` runs the job that checks it.
"""
