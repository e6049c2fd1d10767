"""The CPU back end: the kernels that read rows and run statistics over them.

`reduction` runs a pass over a chunk, `groups` runs one by group, and `shortcut` one over short
arrays. The names here are those that every back end provides.
"""

from fastmetrics._cpu.reduction import reduce
from fastmetrics._cpu.scan import count_rows, read_whole, suspects

__all__ = ["count_rows", "read_whole", "reduce", "suspects"]
