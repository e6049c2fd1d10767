"""Turning Python functions into machine code. Nothing here knows about metrics.

`kernel` finds a function's code by the key from `content`, in the `cache`, and `machine` loads it.
Only code that is not found needs Numba: `lowering` makes LLVM IR, `entry` adds the way in from
Python, and `optimiser` makes machine code of that.
"""
