"""Scoring a source of chunks."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fastmetrics._api.query import Metrics, Query
from fastmetrics._api.report import Report
from fastmetrics._engine.batch import Batch
from fastmetrics._engine.stream import Chunks
from fastmetrics._errors import invalid_parameter
from fastmetrics._inputs.axes import Axis, Dim, to_axes
from fastmetrics._inputs.naming import Naming
from fastmetrics._inputs.uncertain import form_of
from fastmetrics._metrics.dropin import MultiOutput
from fastmetrics._sources.opening import Arguments
from fastmetrics._sources.updates import Progress, Updated, Updater

if TYPE_CHECKING:
    from fastmetrics._api.history import History

_ARGUMENTS = ("y_true", "y_pred", "sample_weight", "by")


def _arguments(number: int, chunk: Any) -> Mapping[str, Any]:
    if isinstance(chunk, tuple | list) and len(chunk) in (2, 3):
        return dict(zip(_ARGUMENTS, chunk, strict=False))
    if isinstance(chunk, Mapping) and {*_ARGUMENTS[:2]} <= chunk.keys() <= {*_ARGUMENTS}:
        return chunk
    got = f"a {type(chunk).__name__}"
    if isinstance(chunk, Mapping | tuple | list):
        got += (
            f" with the keys {list(chunk)}" if isinstance(chunk, Mapping) else f" of {len(chunk)}"
        )
    raise TypeError(
        f"Chunk {number} is {got}. A chunk is (y_true, y_pred), (y_true, y_pred, sample_weight), "
        "or a dict of y_true, y_pred and optionally sample_weight and by."
    )


def _with_bar(chunks: Iterable[Any], number: int) -> Iterable[Any]:
    from tqdm import tqdm

    bar: Iterable[Any] = tqdm(chunks, desc=f"read {number}" if number > 1 else None, unit="chunk")
    return bar


def updater_for(query: Query) -> Updater:
    return Updater(query.plan, query.validator, query.multioutput)


def score_chunks(
    query: Query,
    read: Callable[[], Iterable[Any]],
    rereadable: bool,
    progress: bool = False,
    history: Any = None,
) -> Report:
    def each(number: int) -> Iterator[Mapping[str, Any]]:
        chunks = _with_bar(read(), number) if progress else read()
        return itertools.starmap(_arguments, enumerate(chunks))

    rest = each(1)
    peeked = list(itertools.islice(rest, 1))  # for the form of its prediction
    query = query.of(form_of(peeked[0]["y_pred"])) if peeked else query
    updater, outputs = updater_for(query), query.validator.outputs

    def named(earlier: Naming, first_row: int, arguments: Mapping[str, Any]) -> Naming:
        return updater.naming(earlier, first_row, *map(arguments.get, ("y_true", "y_pred", "by")))

    history = query.history_for(history, named(Naming(), 0, peeked[0]) if peeked else Naming())

    def first_read() -> Iterator[Mapping[str, Any]]:
        while arguments := peeked.pop() if peeked else next(rest, None):
            if history:
                query.refuse_leak(history, Arguments(**arguments))
            yield arguments

    def checked(number: int) -> Iterator[Batch]:
        first_row, naming = 0, Naming()
        for arguments in first_read() if number == 1 else each(number):
            naming = named(naming, first_row, arguments)
            for rows in updater.check(first_row, **arguments):
                yield rows
                first_row += rows.chunk.rows

    if updater.plan.quantiles:
        return query.score(Chunks(checked, rereadable, outputs), history=history)
    seen = Progress()  # updates have a shortcut for short chunks
    for arguments in first_read():
        seen = updater.update(seen, **arguments)
    return query.score(Updated(seen, outputs), history=history)


def evaluate_chunks(
    chunks: Iterable[Any] | Callable[[], Iterable[Any]],
    metrics: Metrics = None,
    *,
    axis: Axis = None,
    dim: Dim = None,
    multioutput: MultiOutput | None = None,
    nan_policy: str = "raise",
    quantile_rtol: float = 0.0,
    progress: bool = False,
    history: "History | None" = None,
) -> Report:
    """Score data that comes in chunks, as `evaluate` would score it whole.

    Parameters
    ----------
    chunks : sequence, function that returns an iterable, or iterable
        Each chunk is ``(y_true, y_pred)``, ``(y_true, y_pred, sample_weight)``, or a dict
        of the arguments of `Accumulator.update`. A sequence or a function can be read
        again, so its quantiles are exact in bounded memory; it must then give the same
        rows, in any order and cutting. Any other iterable is read once, and its errors
        are kept as an `Accumulator` keeps them.
    metrics, axis, dim, multioutput, nan_policy, history
        As in `evaluate`. The chunks of a grid may differ only in the axes that are reduced.
    quantile_rtol : float, default 0
        As in `Accumulator`. Above 0, the chunks are read once.
    progress : bool, default False
        Show a bar on standard error for each read.

    Returns
    -------
    Report

    Examples
    --------
    >>> evaluate_chunks([([1, 1, 1], [0, 0, 0]), ([7], [0])], ["mse", "medae"])
    mse        13
    medae       1
    n           4
    n_omitted   0
    """
    axes = to_axes("evaluate_chunks", axis, dim)
    query = Query("evaluate_chunks", metrics, multioutput, nan_policy, quantile_rtol, axes)
    if callable(chunks):
        return score_chunks(query, chunks, True, progress, history)
    if not isinstance(chunks, Iterable) and not hasattr(chunks, "__getitem__"):
        expected = "an iterable of chunks, or a function that returns one"
        raise invalid_parameter("chunks", query.function, expected, chunks)
    return score_chunks(query, lambda: chunks, isinstance(chunks, Sequence), progress, history)
