"""The reader of delimited text. `delimited.read_delimited` is the way in.

`decoding` makes text of bytes, `header` finds the names and the delimiter, `records` cuts the rest
into blocks for threads, pyarrow parses each, and `cells` makes numbers and labels of what it gives.
"""
