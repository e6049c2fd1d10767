"""The CUDA back end. It needs numba-cuda, so it is imported only for an array on a GPU."""

from fastmetrics._cuda.reduction import reduce
from fastmetrics._cuda.scan import count_rows, read_whole, suspects

__all__ = ["count_rows", "read_whole", "reduce", "suspects"]
