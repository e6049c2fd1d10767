"""An accumulator as bytes. docs/saved-state.md defines the format.

Every released version of it must open for good. A change to what is written, the order
of a statistic's fields included, needs a new version and a migration here. Each format so far
only adds to the last, so one reader opens them all.
"""

import contextlib
import json
import math
import struct
import zlib
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastmetrics._api import saved_axes
from fastmetrics._api.query import Query, by_name
from fastmetrics._engine.state import DROPPED, SCORED, SEEN, VERSION, Plan, State, merge
from fastmetrics._groups.labels import KINDS, Label, LabelType, by_group, by_key, made_plain
from fastmetrics._inputs.axes import to_axes
from fastmetrics._inputs.multioutput import check_outputs
from fastmetrics._inputs.naming import Naming
from fastmetrics._inputs.uncertain import checked_levels
from fastmetrics._metrics.forms import lacks_point
from fastmetrics._metrics.own import OwnMetric
from fastmetrics._quantiles.buffer import QuantileBuffer
from fastmetrics._quantiles.runs import Runs
from fastmetrics._sources.updates import Progress
from fastmetrics._statistics.arithmetic import Integers
from fastmetrics._statistics.columns import Form, SumOf
from fastmetrics._statistics.dispersion import Dispersion
from fastmetrics._statistics.moments import Moments
from fastmetrics._statistics.sums import Count, Maximum, Sum

Saved: TypeAlias = bytes | bytearray | memoryview

MAGIC = b"\x89fastmet"

_PREFIX = struct.Struct("<8sIQ")  # the magic, the version, the length of the header
_CHECKSUM = struct.Struct("<I")
_FLOAT, _INTEGER = np.dtype("<f8"), np.dtype("<i8")

# Statistics are stored in this order, and those of one rank as the metrics first need them.
_RANKS: dict[type, int] = {Sum: 0, SumOf: 0, Moments: 1, Dispersion: 1, Maximum: 1, Count: 2}


def _stored_fields(plan: Plan) -> Integers:
    """Where a cell holds each stored field. Its own order is chosen for speed, and may change."""
    statistics = dict.fromkeys(summary.statistic for summary in plan.summaries)
    fields = np.arange(plan.width, dtype=np.int64)
    ranked = sorted(statistics, key=lambda statistic: _RANKS[type(statistic)])
    return np.concatenate([fields[plan.fields[statistic]] for statistic in ranked])


def encode(query: Query, progress: Progress) -> bytes:
    header: dict[str, Any] = {"options": query.options(), "totals": None}
    arrays: list[NDArray[Any]] = []
    if progress.parts:
        state = merge(progress.parts)
        columns = by_key(state.labels, len(state.keys))
        keys = list(map(_saved_key, state.keys, state.types, columns))
        arrays += [state.cells.take(_stored_fields(query.plan), axis=2), state.rows]
        sizes = []
        for row_function in query.plan.row_functions:
            kept = (
                state.kept[row_function].pooled() if query.plan.bits else state.kept[row_function]
            )
            kept = kept.on_host()
            sizes.append(
                [[len(r.cells), len(r.values), r.weights is not None] for r in kept.batches]
            )
            arrays += [each for runs in kept.batches for each in runs if each is not None]
        header["totals"] = {"shape": state.cells.shape, "keys": keys, "kept": sizes}
        if state.unit:
            header["totals"]["unit"] = state.unit
        if state.kept_axes:
            header["totals"]["axes"] = saved_axes.saved(state.kept_axes)
        if state.crossed:
            header["totals"]["crossed"] = state.crossed
        if form := query.validator.form:
            header["prediction"] = {"levels": form.levels}
            if form.scored_by_point:
                header["prediction"]["scored_by_point"] = True
        naming = progress.naming
        outputs = naming.outputs and [naming.outputs[0], naming.output_names]
        header["names"] = {"outputs": outputs, "key": naming.key, "lost": naming.is_lost}

    text = json.dumps(header, separators=(",", ":")).encode()
    parts: list[Any] = [_PREFIX.pack(MAGIC, VERSION, len(text)), text]
    parts += [np.ascontiguousarray(a, a.dtype.newbyteorder("<")).data for a in arrays]
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return b"".join([*parts, _CHECKSUM.pack(checksum)])


def _saved_key(name: str, own: LabelType, labels: list[Label]) -> dict[str, Any]:
    key = {"name": name, "kind": own.kind, "labels": own.each("saved", labels)}
    more = {
        "orders": [own.each("saved", o) for o in sorted(own.orders)],
        "zones": sorted(own.zones),
    }
    return key | {field: value for field, value in more.items() if value}


def decode(data: Saved, own: list[OwnMetric]) -> tuple[Query, Progress, Form | None]:
    if not isinstance(data, Saved):
        raise TypeError(f"A saved Accumulator is bytes, not {type(data).__name__}.")
    view = memoryview(data).cast("B")
    if len(view) < _PREFIX.size + _CHECKSUM.size or view[: len(MAGIC)] != MAGIC:
        raise ValueError("This is not a saved Accumulator, or too little of one.")
    _, version, header_size = _PREFIX.unpack_from(view)
    if version > VERSION:
        raise ValueError(
            f"This Accumulator was saved in format {version}, and this fastmetrics reads up "
            f"to format {VERSION}. Upgrade fastmetrics, unless the data is damaged."
        )
    body = view[: -_CHECKSUM.size]
    with _damage_named():
        _require(_CHECKSUM.unpack_from(view, len(body)) == (zlib.crc32(body),), "its checksum")
        _require(version >= 1, "its version")
        reader = _Reader(body[_PREFIX.size :])
        header = json.loads(reader.take(header_size).tobytes())
        options = dict(header["options"])
        needed = [str(m["own"]) for m in options["metrics"] or () if type(m) is dict]
    given = by_name(own)
    if absent := [name for name in needed if name not in given]:
        raise ValueError(
            f"This Accumulator has a metric of your own, {absent[0]!r}, and holds only its name. "
            f"Open it with Accumulator.from_bytes(data, metrics=[{absent[0]}])."
        )
    with _damage_named():
        if needed:
            options["metrics"] = [
                given[m["own"]] if type(m) is dict else m for m in options["metrics"]
            ]
        axes = to_axes("Accumulator", options.pop("axis", None), options.pop("dim", None))
        query, progress = Query("Accumulator", **options, axes=axes), Progress()
        form = _form(**header["prediction"]) if "prediction" in header else None
        if form and version < 4 and any(lacks_point(m, form) for m in query.metrics.values()):
            form = form._replace(scored_by_point=True)
        if header["totals"] is not None:
            state = _state(query.of(form), reader, **header["totals"])
            naming = _naming(**header["names"]) if version >= 4 else Naming(is_lost=True)
            progress = Progress((state,), int(state.rows[:, SEEN].sum()), naming)
        _require(not reader.left, "its length")
    return query, progress, form


def _form(levels: Any, scored_by_point: Any = False) -> Form:
    levels = None if levels is None else tuple(sorted(checked_levels(levels)))
    return Form(levels, scored_by_point is True)


def _naming(outputs: Any, key: Any, lost: Any) -> Naming:
    what, names = ("", []) if outputs is None else outputs
    texts = [what, *names, "" if key is None else key]
    _require(type(names) is list and all(type(each) is str for each in texts), "a name")
    return Naming((what, names) if names else None, key, lost is True)


@contextlib.contextmanager
def _damage_named() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"This saved Accumulator is damaged or cut short: {error}") from None


def _require(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(f"{what} is wrong.")


class _Reader:
    """Hands out bytes in turn. Nothing is allocated for more than is there."""

    def __init__(self, data: memoryview) -> None:
        self.left = data

    def take(self, size: int) -> memoryview:
        _require(size <= len(self.left), "its length")
        taken, self.left = self.left[:size], self.left[size:]
        return taken

    def array(self, dtype: np.dtype[Any], *shape: int) -> NDArray[Any]:
        _require(all(type(size) is int and size > 0 for size in shape), "a size")
        stored = np.frombuffer(self.take(math.prod(shape) * dtype.itemsize), dtype)
        return stored.astype(dtype.type).reshape(shape)


def _state(
    query: Query,
    reader: _Reader,
    shape: Any,
    keys: Any,
    kept: Any,
    unit: Any = None,
    axes: Any = None,
    crossed: Any = 0,
) -> State:
    _require(type(crossed) is int and crossed >= 0, "a count of rows")
    _require(unit is None or type(unit) is str, "the unit")
    groups, outputs, fields = shape
    cells, rows = reader.array(_FLOAT, *shape), reader.array(_INTEGER, groups, 3)
    _require(fields == query.plan.width, "the number of fields")
    cells = cells.take(_stored_fields(query.plan).argsort(), axis=2)
    _require(bool(axes) == query.on_grid, "the shape of the outputs")
    kept_axes = saved_axes.opened(**axes) if axes else None
    _require(not kept_axes or math.prod(kept_axes.shape) == outputs, "the shape of the outputs")
    check_outputs(query.validator.averaging, outputs, kept_axes)
    seen = rows[:, SEEN]
    _require(rows.min() >= 0 and seen.sum(dtype=float) < 2**62, "a count of rows")
    _require((rows[:, [SCORED, DROPPED]].max(axis=1) <= seen).all(), "a count of rows")

    names = tuple(key["name"] for key in keys)
    _require(all(type(name) is str for name in names) and len({*names}) == len(names), "a key")
    opened = [_key(**key) for key in keys]
    types = tuple(own for own, _ in opened)
    labels = by_group([column for _, column in opened]) if keys else [()]
    _require(len(labels) == len(set(labels)) == groups, "the number of labels")

    values = {}
    for row_function, sizes in zip(query.plan.row_functions, kept, strict=True):
        own = QuantileBuffer().plus([_runs(reader, groups * outputs, *size) for size in sizes])
        values[row_function] = own._replace(settled=own.entries)
    state = State(query.plan, cells, rows, values, unit, names, types, labels)
    return state._replace(kept_axes=kept_axes, crossed=crossed)


def _key(
    name: str, kind: Any, labels: Any, orders: Any = (), zones: Any = ()
) -> tuple[LabelType, list[Label]]:
    _require(kind is None or kind in KINDS, "the kind of a key")
    _require(all(type(zone) is str for zone in zones), "a zone")
    own = LabelType(kind)

    def opened(saved: Any) -> list[Label]:
        _require(type(saved) is list, "a list of labels")
        listed = own.each("opened", saved)
        plain, found = made_plain(name, listed)
        _require(plain == listed and own.joined(found) == own, "the kind of a label")
        return listed

    orders = frozenset(tuple(opened(order)) for order in orders)
    _require(all(order and None not in order for order in orders), "an order")
    return LabelType(kind, orders, frozenset(zones)), opened(labels)


def _runs(reader: _Reader, cell_count: int, runs: int, entries: int, weighted: bool) -> Runs:
    cells, lengths = reader.array(_INTEGER, runs), reader.array(_INTEGER, runs)
    values = reader.array(_FLOAT, entries)
    weights = reader.array(_FLOAT, entries) if weighted else None
    _require(cells.min() >= 0 and cells.max() < cell_count, "the cell of a run")
    _require(lengths.min() > 0 and sum(lengths.tolist()) == entries, "the length of a run")
    _require(values.min() > -np.inf, "a kept value")
    _require(weights is None or (weights.min() > 0 and weights.max() < np.inf), "a kept weight")
    return Runs(cells, lengths, values, weights)
