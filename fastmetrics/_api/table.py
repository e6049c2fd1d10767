"""Scoring the columns of a table or of files."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fastmetrics._api.report import Report
from fastmetrics._api.request import Metrics, Request
from fastmetrics._errors import invalid_parameter
from fastmetrics._inputs.alignment import check_order, row_labels
from fastmetrics._inputs.naming import Naming
from fastmetrics._inputs.uncertain import Uncertain, form_of
from fastmetrics._jit import guard
from fastmetrics._metrics.dropin import MultiOutput
from fastmetrics._sources import partitions
from fastmetrics._sources.inputs import Inputs, with_predictions
from fastmetrics._sources.tables import Roles, open_table, to_roles
from fastmetrics._tables.columns import Name
from fastmetrics._tables.csv.dialect import to_dialect
from fastmetrics._tables.opening import Reading

if TYPE_CHECKING:
    from fastmetrics._api.history import History
    from fastmetrics._history.scales import Scales

Columns = Name | Sequence[Name]


def to_reading(
    function: str, progress: bool, filesystem: Any, delimiter: Any, decimal: Any, encoding: Any
) -> Reading:
    return Reading(
        function, to_dialect(function, delimiter, decimal, encoding), filesystem, progress
    )


def with_history(request: Request, history: Any, roles: Roles) -> tuple["Scales | None", Roles]:
    """Match a history to the columns of a call, and have the table checked for a leak."""
    scales = request.history_for(history, Naming.of_table(roles.y_true, roles.by))
    return scales, guard.module("_history.leaks").guarded(roles, scales) if scales else roles


def _score_partitions(request: Request, inputs: Inputs, roles: Roles, history: Any) -> Report:
    from tqdm import tqdm

    frame = guard.module("_sources.frame_join").joined(inputs) if inputs.sides else inputs.source
    parts = partitions.Partitions(frame, inputs.wanted)
    with tqdm(unit=" passes") if inputs.reading.progress else contextlib.nullcontext() as bar:
        source = parts.cluster(request.checks, roles, list if bar is None else bar.update)
        return request.score(source, True, history)


def evaluate_table(
    source: Any,
    y_true: Columns,
    y_pred: Columns | Uncertain,
    metrics: Metrics = None,
    *,
    sample_weight: Name | None = None,
    by: Columns | None = None,
    multioutput: MultiOutput = "uniform_average",
    nan_policy: str = "raise",
    quantile_rtol: float = 0.0,
    progress: bool = False,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    history: "History | None" = None,
    predictions: Any = None,
    on: Columns | None = None,
    filesystem: Any = None,
) -> Report:
    """Score columns of a table, or of files that may be larger than memory.

    Parameters
    ----------
    source : path, list of paths, or table
        A file, glob or folder (with hive partitions) of Parquet, Arrow IPC, JSON Lines or
        delimited text, which may be compressed with gzip or zstd; a URI of one, such as
        ``s3://bucket/run/*.parquet``; an open binary file; or a list of those. Or a pandas,
        Polars (also lazy) or Arrow table, or anything with ``__arrow_c_stream__``.
        Or a Dask or Spark DataFrame, whose partitions are scored where they lie.
    y_true, y_pred : str or list of str
        The names of columns. Lists give several outputs. Where no name is exactly the
        same, letter case and stray spaces are ignored. A column of lists of one length is
        so many outputs. `y_pred` may be `Quantiles` or an `Ensemble` of names.
    metrics, multioutput, nan_policy, history
        As in `evaluate`.
    sample_weight : str, optional
        The column of weights.
    by : str or list of str, optional
        The columns of labels. Those of a text file stay as they were typed.
    quantile_rtol : float, default 0
        As in `Accumulator`. Above 0, files are read once.
    progress : bool, default False
        Show a bar on standard error for each read.
    delimiter, decimal, encoding : str, optional
        For delimited text, these overrule what is detected.
    predictions : source, optional
        Where the columns of `y_pred` are, if not in `source`.
    on : str or list of str, optional
        The columns by which its rows are matched to the truth's. No key may repeat or be
        missing. Truth with no prediction is a missing value, and predictions with no truth
        are left out, with a warning.
    filesystem : pyarrow or fsspec file system, optional
        That of all the paths.

    Returns
    -------
    Report

    Examples
    --------
    >>> import pandas
    >>> table = pandas.DataFrame({"sold": [3, 8, 5], "guess": [4, 1, 5], "shop": ["a", "a", "b"]})
    >>> evaluate_table(table, "sold", "guess", "mae", by="shop")
    shop       n  n_omitted      mae
    a          2          0        4
    b          1          0        0
    (overall)  3          0  2.66667
    """
    request = Request("evaluate_table", metrics, multioutput, nan_policy, quantile_rtol)
    roles = to_roles(request.function, y_true, y_pred, sample_weight, by)
    request = request.of(form_of(y_pred))
    scales, roles = with_history(request, history, roles)
    check_order({"y_true": ("columns", list(roles.y_true)), "multioutput": row_labels(multioutput)})
    reading = to_reading(request.function, progress, filesystem, delimiter, decimal, encoding)
    if isinstance(predictions, Mapping):
        expected = "one source; compare_table takes several"
        raise invalid_parameter("predictions", request.function, expected, list(predictions))
    omit = request.checks.omit_missing
    inputs, roles = with_predictions(reading, source, roles, predictions, on, omit)
    library = partitions.library_of(source)
    if library and (predictions is None or library is partitions.library_of(predictions)):
        return _score_partitions(request, inputs, roles, scales)
    with inputs.reader(hold=False) as reader:
        return request.score(open_table(request.checks, reader, roles), True, scales)
