"""Joining DataFrames of Dask's or Spark's by their own engine, once it has counted their keys."""

import operator
import sys
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from fastmetrics._distributed import dask, spark
from fastmetrics._groups.labels import WHOLE_NUMERAL
from fastmetrics._io.columns import Name, TableBatch, Wanted, locate
from fastmetrics._io.join_keys import Key, keys_in, shown
from fastmetrics._io.mismatches import Fault, no_prediction, no_truth, repeated_key, tests_of
from fastmetrics._io.opening import UNNAMED, of_pandas
from fastmetrics._sources.joining import Inputs


def _chosen(frame: Any, wanted: Wanted, keys: dict[Any, str], names: dict[Any, Any]) -> Any:
    """The keys, and then the other columns, each under a new name."""
    of_dask = dask.is_frame(frame)
    if of_dask and frame.index.name and frame.index.name not in frame.columns:
        frame = frame.reset_index()
    found = locate(wanted.names, list(frame.columns), UNNAMED)
    picks = {new: found[old] for old, new in (*keys.items(), *names.items()) if old in found}
    if of_dask:
        return frame.assign(**{new: frame[frame.columns[k]] for new, k in picks.items()})[[*picks]]
    return spark.selected(frame, list(picks.values())).toDF(*picks)


Faults = dict[Fault, tuple[int, Sequence[Any]]]  # how many keys have each, and one of them


def _in_one_type(frames: Sequence[Any], keys: dict[Name, str]) -> list[Any]:
    """The keys of Dask's frames as those of any other join are. A first row tells their types."""

    def batch(part: Any, where: str = "") -> TableBatch:
        own = of_pandas(part, Wanted((), tuple(keys.values())))
        labels = {name: own.labels[column] for name, column in keys.items()}
        return own._replace(labels=labels, where=lambda row: f"{where}row {row}")

    def converted(title: str, part: Any, partition_info: Any = None) -> Any:
        where = f"partition {partition_info['number']}, " if partition_info else ""
        table = keys_in(batch(part, where), shared, title).to_pandas().set_axis(part.index)
        return part.assign(
            **dict(zip(keys.values(), (own for _, own in table.items()), strict=True))
        )

    heads = [frame.map_partitions(lambda part: part.head(1)).compute() for frame in frames]
    shared = [Key.of(name, *map(batch, heads)) for name in keys]
    return [
        frame.map_partitions(partial(converted, title), meta=converted(title, head))
        for frame, head, title in zip(frames, heads, ("the truth", "the predictions"), strict=True)
    ]


def _by_dask(truth: Any, other: Any, names: dict[Name, str]) -> tuple[Any, Faults]:
    import dask.dataframe as dd

    (truth, other), keys = _in_one_type((truth, other), names), list(names.values())
    both = dd.concat([truth[keys].assign(own=1, theirs=0), other[keys].assign(own=0, theirs=1)])

    def tally(part: Any) -> Faults:
        counts = part.groupby(keys, dropna=False, sort=False).sum().reset_index()
        tests = tests_of(counts[keys].isna().any(axis=1), counts["own"], counts["theirs"])
        found = {fault: counts.loc[test, keys] for fault, test in tests.items()}
        return {
            k: (len(v), next(v.itertuples(index=False, name=None)))
            for k, v in found.items()
            if len(v)
        }

    faults: Faults = {}
    delayed, compute = sys.modules["dask"].delayed, sys.modules["dask"].compute
    for part in compute(*map(delayed(tally), both.shuffle(keys, ignore_index=True).to_delayed())):
        for fault, (count, key) in part.items():
            faults[fault] = count + faults.get(fault, (0,))[0], key
    return truth.merge(other, how="left", on=keys), faults


def _by_spark(truth: Any, other: Any, names: dict[Name, str]) -> tuple[Any, Faults]:
    from pyspark.sql import functions as f

    keys = list(names.values())
    for name, key in names.items():
        kinds = {dict(each.dtypes)[key] for each in (truth, other)}
        if "timestamp" in kinds and kinds & {"timestamp_ntz", "date"}:
            raise ValueError(
                f"The key {name!r} has a time zone on one side and none on the other, so Spark "
                "would match it by the session's zone. Convert one."
            )
        if "string" in kinds and (others := kinds - {"string"}):
            plain = f.regexp_replace(f.col(key).cast("string"), f"^{WHOLE_NUMERAL.pattern}$", "$1")
            kind = others.pop()
            plain = plain if kind.endswith(("int", ",0)")) else f.col(key).cast(kind)
            truth, other = (each.withColumn(key, plain) for each in (truth, other))
    both = truth.select(*keys, f.lit(1).alias("own")).union(other.select(*keys, f.lit(0)))
    counts = both.groupBy(keys).agg(f.sum("own").alias("own"), f.count("own").alias("all"))
    null = reduce(operator.or_, (f.isnull(key) for key in keys))
    tests = tests_of(null, f.col("own"), f.col("all") - f.col("own"))
    fault = f.coalesce(*(f.when(test, int(kind)) for kind, test in tests.items())).alias("fault")
    some = counts.select(fault, f.struct(*keys).alias("key")).dropna(subset="fault")
    rows = some.groupBy("fault").agg(f.count("fault"), f.min("key")).collect()
    return truth.join(other, keys, "left"), {Fault(kind): (count, key) for kind, count, key in rows}


def joined(inputs: Inputs) -> Any:
    """A frame that has each wanted column under the text of its name."""
    (side,), on = inputs.sides, inputs.on
    keys = {name: f"_key{place}" for place, name in enumerate(on)}
    own = [name for name in inputs.wanted.names if name not in side.names]
    truth = _chosen(inputs.source, inputs.of_truth, keys, {name: str(name) for name in own})
    other = _chosen(side.source, inputs.of_side(side), keys, {k.own: str(k) for k in side.names})
    whole, faults = (_by_dask if dask.is_frame(truth) else _by_spark)(truth, other, keys)

    for kind, (count, values) in sorted(faults.items()):
        key, title = (
            shown(on, values),
            "the truth" if kind in (Fault.NULL_IN_TRUTH, Fault.TWICE_IN_TRUTH) else side.title,
        )
        if kind <= Fault.NULL:
            raise ValueError(f"A key of {title} is missing: {key}.")
        if kind <= Fault.TWICE:
            raise repeated_key(title, key)
        if kind == Fault.NO_PREDICTION and not inputs.omit:
            raise no_prediction(side, key, count)
        if kind == Fault.NO_TRUTH:
            no_truth(side, key, count)
    return whole
