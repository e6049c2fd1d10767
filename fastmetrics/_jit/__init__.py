"""Turns Python functions into machine code. Nothing here knows about metrics.

`kernel` looks in the `cache` for a function's code, by the key from `content`, and `machine` loads
it. Only code that is not in the cache needs Numba: `lowering` makes LLVM IR, `entry` wraps that for
calls from Python, and `optimiser` makes machine code of it.

A user's loss is captured by `frozen`, compiled by `foreign`, and checked by `loss_checks`.
"""
