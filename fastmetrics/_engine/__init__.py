"""The pipeline that every call goes through, between the user's arguments and the kernels.

A `Query` says what to compute, and a `Source` gives the rows as `Batch`es. `update` reduces each
batch to a `State`. The `executor` reads the source until every quantile is known, and `finish`
applies each metric's formula. `short` does all of that at once for short arrays.
"""
