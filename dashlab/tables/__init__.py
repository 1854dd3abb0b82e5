"""A run's figures as tables and CSV, for the pages and the report alike.

A CSV keeps full precision, has each unit in its header, and is UTF-8 with the byte-order mark that Excel needs. Text
that a spreadsheet would run as a formula gets an apostrophe in front. Cells that are copied from a page do not.
"""
