"""The reader of delimited text. `delimited.read_delimited` is the way in.

`header` finds the names and the delimiter, `records` cuts the rest into blocks for threads, pyarrow
parses each block, and `cells` makes numbers and labels of what it gives. In this folder, a cell is
what stands between two delimiters.
"""
