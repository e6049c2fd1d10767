"""Exact weighted quantiles, with no sort and in bounded memory.

`search` is the one loop: each read narrows the range that a quantile lies in, until it is known.
A read summarises the values in that range in one of three ways:

- `bracket` gathers the values between two bounds and weighs the rest; `quickselect` then finishes.
- `radix` counts them in a histogram on their bits, where they may be too many to gather.
- `sketch` rounds and pools them, where a stream has outgrown its budget or `quantile_rtol` allows.

`arrays` chooses among those for rows in memory, and `gpu_radix` serves rows on a GPU. A stream's
rows go by, so `keeping` copies their terms into `runs`, which are `kept`, and `held` searches them.
"""
