"""A picture of every row's error."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmetrics._api import rows
from fastmetrics._api.evaluate import score_checked
from fastmetrics._api.report import Report
from fastmetrics._api.request import Request
from fastmetrics._api.stream import Checked, Stream
from fastmetrics._backends import binning, blocks
from fastmetrics._core.arithmetic import Floats
from fastmetrics._core.errors import require
from fastmetrics._figures.scales import axes_for
from fastmetrics._sources.arrays import ArraySource

_TITLES = {"rmse": "RMSE", "mae": "MAE", "medae": "MedAE", "bias": "bias", "r2": "R\u00b2"}
_SAMPLE_ROWS = 2**16
_MOST_POINTS = 500


def plot_request(function: str, nan_policy: str) -> Request:
    require("matplotlib", "A plot")
    return Request(function, list(_TITLES), nan_policy=nan_policy)


class _Sample:
    """Rows drawn evenly from a stream of any length. They choose the axes, and if few are all."""

    def __init__(self) -> None:
        self._random, self._share, self._parts = np.random.default_rng(0), 1.0, [np.empty((0, 3))]

    def take(self, source: ArraySource) -> None:
        while self._share * source.rows + sum(map(len, self._parts)) > 2 * _SAMPLE_ROWS:
            self._share /= 2
            self._parts = [self.rows()[::2]]
        count = self._random.binomial(source.rows, self._share)
        places = (
            np.arange(count, dtype=np.int64)
            if self._share == 1
            else np.sort(self._random.integers(source.rows, size=count))
        )
        if count:
            y, p, *w = blocks.read_chunk(source.chunk, places.astype(np.int64), 1)
            rows = np.hstack([y, p, w[0] if w else np.ones_like(y)])
            self._parts.append(rows[np.isfinite(rows).all(axis=1) & (rows[:, 2] > 0)])

    @property
    def points(self) -> Floats | None:
        rows = self.rows()
        return rows if self._share == 1 and 0 < len(rows) <= _MOST_POINTS else None

    def rows(self) -> Floats:
        """Of truth, prediction and weight."""
        return np.concatenate(self._parts)


def _headline(report: Report) -> str:
    counts = f"{report.n:,} row{'s' * (report.n != 1)}"
    counts += f" ({report.n_omitted:,} omitted)" if report.n_omitted else ""
    scores = (
        f"{title} {report[name]:{',.0f' if 1e4 <= abs(report[name]) < 1e9 else '.4g'}}"
        for name, title in _TITLES.items()
    )
    return "     ".join([counts, *scores]).replace(" -", " \u2212")


def plot_rows(data: rows.Rows, names: tuple[str, str]) -> Any:
    from fastmetrics._figures.errors import draw

    sample = _Sample()

    def read(number: int) -> Iterator[Checked]:
        for (source,), _ in data.read():
            if number == 1:
                sample.take(source)
            yield source, None

    if data.in_memory:
        (report,) = (score_checked(data.request, *checked) for checked in read(1))
    else:
        report = Stream(data.request, rereadable=True, table=True).score(read)

    y, p, _ = sample.rows().T
    bins = int(np.clip(2 * report.n ** (1 / 3), np.clip(2 * report.n**0.5, 10, 40), 160))
    with np.errstate(over="ignore", invalid="ignore"):
        scales = axes_for(y, p, bins)
    weighted, grids = False, None
    for source, _ in read(2):
        own = binning.bin_rows(source.chunk, [axis.edges for axis in scales])
        weighted, grids = source.weighted, binning.added(grids, own) if grids else own
    assert grids is not None
    unit = "weight" if weighted else "rows"
    return draw(grids, sample.points, scales, names, report.n, _headline(report), unit)


def plot(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    nan_policy: str = "raise",
) -> Any:
    """Draw the errors of every row, for one output. It needs matplotlib.

    The panels are the density of actual against predicted values, the density of residuals
    against predictions, and the distribution of residuals. Up to 500 rows are drawn as points.
    Each panel says how many rows lie outside its axes. The arguments are as in `evaluate`;
    weights must not be negative.

    Returns
    -------
    matplotlib.figure.Figure
        pyplot does not know of it. Call its ``savefig``, or show it in a notebook.

    Examples
    --------
    >>> plot([1, 2, 4], [1, 3, 4]).get_suptitle()[:22]
    '3 rows     RMSE 0.5774'
    """
    data = rows.of_arrays(plot_request("plot", nan_policy), y_true, {None: y_pred}, sample_weight)
    return plot_rows(data, ("actual", "predicted"))
