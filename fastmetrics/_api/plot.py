"""A picture of every row's error."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmetrics._api.query import Query
from fastmetrics._api.report import Report
from fastmetrics._cpu import blocks
from fastmetrics._engine.batch import Batch
from fastmetrics._errors import require
from fastmetrics._inputs.uncertain import Uncertain, form_of
from fastmetrics._plot import histogram2d
from fastmetrics._plot.scales import axes_for
from fastmetrics._sources.models import Models, of_arrays
from fastmetrics._sources.tables import of_batches
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.columns import Form
from fastmetrics._views.chunk import Chunk

_TITLES = {"rmse": "RMSE", "mae": "MAE", "medae": "MedAE", "bias": "bias", "r2": "R\u00b2"}
_UNCERTAIN_TITLES = {"wql": "WQL", "crps": "CRPS", "rmse": "RMSE", "spread": "spread"}
_SAMPLE_ROWS = 2**16
_MOST_POINTS = 500


def plot_query(function: str, nan_policy: str, form: Form | None) -> Query:
    require("matplotlib", "A plot")
    query = Query(function, None if form else list(_TITLES), nan_policy=nan_policy).of(form)
    query.lenient = set(query.metrics)  # the rows can be drawn without a score
    return query


class _Sample:
    """Rows drawn evenly from a stream of any length. They choose the axes, and if few are all."""

    def __init__(self) -> None:
        self._random, self._share, self._parts = np.random.default_rng(0), 1.0, [np.empty((0, 3))]

    def take(self, chunk: Chunk) -> None:
        while self._share * chunk.rows + sum(map(len, self._parts)) > 2 * _SAMPLE_ROWS:
            self._share /= 2
            self._parts = [self.rows()[::2]]
        count = self._random.binomial(chunk.rows, self._share)
        places = (
            np.arange(count, dtype=np.int64)
            if self._share == 1
            else np.sort(self._random.integers(chunk.rows, size=count))
        )
        if count:
            y, p, *w = blocks.read_chunk(chunk, places.astype(np.int64), 1)
            rows = np.hstack([y, p, w[0] if w else np.ones_like(y)])
            self._parts.append(rows[np.isfinite(rows).all(axis=1) & (rows[:, 2] > 0)])

    @property
    def points(self) -> Floats | None:
        rows = self.rows()
        return rows if self._share == 1 and 0 < len(rows) <= _MOST_POINTS else None

    def rows(self) -> Floats:
        """Of truth, prediction and weight."""
        return np.concatenate(self._parts)


def _headline(report: Report, titles: dict[str, str]) -> str:
    counts = f"{report.n:,} row{'s' * (report.n != 1)}"
    counts += f" ({report.n_omitted:,} omitted)" if report.n_omitted else ""
    scores = (
        f"{title} {report[name]:{',.0f' if 1e4 <= abs(report[name]) < 1e9 else '.4g'}}"
        for name, title in titles.items()
        if name in report
    )
    return "     ".join([counts, *scores]).replace(" -", " \u2212")


def _plot_calibration(query: Query, data: Models, form: Form) -> Any:
    from fastmetrics._plot import calibration

    report = query.score(data.source(0))
    parts = [calibration.weighed(rows.chunk) for rows, _ in data.read()]
    if len(set(map(len, parts))) > 1:
        raise ValueError("A rank histogram needs as many members in every file and batch.")
    totals, headline = np.sum(parts, axis=0), _headline(report, _UNCERTAIN_TITLES)
    with np.errstate(all="ignore"):
        shares = totals[1:] / totals[0]
    if not form.levels:
        return calibration.draw_ranks(shares, headline)
    intervals = {own.ideal: report[name] for name, own in query.metrics.items() if own.ideal}
    levels = dict(zip(form.levels, shares.tolist(), strict=True))
    return calibration.draw_coverage(intervals, levels, headline)


def plot_rows(query: Query, data: Models, names: tuple[str, str]) -> Any:
    from fastmetrics._plot.errors import draw

    if query.validator.form:
        return _plot_calibration(query, data, query.validator.form)
    sample = _Sample()

    def read(number: int) -> Iterator[Batch]:
        for rows, _ in data.read():
            if number == 1:
                sample.take(rows.chunk)
            yield rows

    report = query.score(of_batches(read, data.in_memory))

    y, p, _ = sample.rows().T
    bins = int(np.clip(2 * report.n ** (1 / 3), np.clip(2 * report.n**0.5, 10, 40), 160))
    with np.errstate(over="ignore", invalid="ignore"):
        scales = axes_for(y, p, bins)
    weighted, grids = False, None
    for rows in read(2):
        own = histogram2d.bin_rows(rows.chunk, [axis.edges for axis in scales])
        weighted, grids = bool(rows.chunk.weight), histogram2d.added(grids, own) if grids else own
    assert grids is not None
    unit = "weight" if weighted else "rows"
    return draw(grids, sample.points, scales, names, report.n, _headline(report, _TITLES), unit)


def plot(
    y_true: ArrayLike,
    y_pred: ArrayLike | Uncertain,
    *,
    sample_weight: ArrayLike | None = None,
    nan_policy: str = "raise",
) -> Any:
    """Draw the errors of every row, for one output. It needs matplotlib.

    The panels are the density of actual against predicted values, the density of residuals
    against predictions, and the distribution of residuals. Up to 500 rows are drawn as points.
    Each panel says how many rows lie outside its axes. The arguments are as in `evaluate`;
    weights must not be negative.

    For `Quantiles` it draws observed against nominal coverage, and for an `Ensemble` a rank
    histogram.

    Returns
    -------
    matplotlib.figure.Figure
        pyplot does not know of it. Call its ``savefig``, or show it in a notebook.

    Examples
    --------
    >>> plot([1, 2, 4], [1, 3, 4]).get_suptitle()[:22]
    '3 rows     RMSE 0.5774'
    """
    query = plot_query("plot", nan_policy, form_of(y_pred))
    data = of_arrays(query.validator, y_true, {None: y_pred}, sample_weight)
    return plot_rows(query, data, ("actual", "predicted"))
