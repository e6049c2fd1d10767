"""Exact weighted quantiles, with no sort and in bounded memory.

In a `search`, each read narrows the range that a quantile lies in, until it is known. A read makes
one of three synopses of the values in that range:

- `bracket` gathers the values between two bounds and weighs the rest; `quickselect` then finishes.
- `radix` counts them in a histogram on their bits, where they may be too many to gather.
- `sketch` rounds and pools them, where a stream has outgrown its budget or `quantile_rtol` allows.

`arrays` chooses among those for rows in memory. A stream's rows go by, so `keeping` copies their
terms into `runs`, and `kept` holds those to a budget. `on_host` searches them, as `on_gpu` does
values on a GPU. `running` keeps a bracket beside the sketch, where a second read would be slow.
"""
