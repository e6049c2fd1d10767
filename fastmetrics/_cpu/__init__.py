"""The CPU back end. `reduction` runs a pass; `groups` runs one by group."""

from fastmetrics._cpu.reduction import reduce
from fastmetrics._cpu.scan import count_rows, read_whole, suspects

__all__ = ["count_rows", "read_whole", "reduce", "suspects"]
