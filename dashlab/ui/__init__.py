"""Widgets and state that pages share.

Text from users' files passes through `text.escape` or `charts.style.as_text`, and tables through `tables.show_table`. A
control that takes `links.kept.kept(key)` keeps its value from page to page and in links.
"""
