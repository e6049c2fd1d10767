"""The result of `evaluate`."""

import html
import importlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fastmetrics._core.arithmetic import Floats


def _optional(package: str, method: str) -> Any:
    try:
        return importlib.import_module(package)
    except ImportError as error:
        message = f"Report.{method} needs {package}: pip install {package}"
        raise ImportError(message, name=package) from error


def _strict(value: float) -> float | None:
    return value if math.isfinite(value) else None


class Report(Mapping[str, Any]):
    """A read-only mapping from metric name to score, made by `evaluate`.

    A score is a float, or with ``multioutput="raw_values"`` an array with one for each
    output.

    Examples
    --------
    >>> from fastmetrics import evaluate
    >>> report = evaluate([3, 8], [4, 1], ["RMSE", "mae"])
    >>> report["RMSE"], report.n
    (5.0, 2)
    >>> report.to_dict()
    {'n': 2, 'n_omitted': 0, 'metrics': {'RMSE': 5.0, 'mae': 4.0}}
    """

    def __init__(self, scores: Mapping[str, float | Floats], n: int, n_omitted: int) -> None:
        self._scores = dict(scores)
        self._n = n
        self._n_omitted = n_omitted
        for score in self._scores.values():
            if isinstance(score, np.ndarray):
                score.flags.writeable = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Report, (self._scores, self._n, self._n_omitted)

    def __getitem__(self, name: str) -> Any:
        return self._scores[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._scores)

    def __len__(self) -> int:
        return len(self._scores)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping):
            return NotImplemented
        return self.keys() == other.keys() and all(
            np.array_equal(score, other[name]) for name, score in self.items()
        )

    @property
    def n(self) -> int:
        """The rows in which any pair was scored."""
        return self._n

    @property
    def n_omitted(self) -> int:
        """The rows in which any pair was dropped by ``nan_policy="omit"``."""
        return self._n_omitted

    @property
    def groups(self) -> None:
        """The labels of the groups: None, since the rows are not grouped."""
        return None

    @property
    def overall(self) -> "Report":
        """The report of all rows pooled, which is this one."""
        return self

    def to_dict(self) -> dict[str, Any]:
        """Plain values for strict JSON. A score that is not finite becomes None."""
        metrics = {
            name: [*map(_strict, score.tolist())] if np.ndim(score) else _strict(score)
            for name, score in self.items()
        }
        return {"n": self.n, "n_omitted": self.n_omitted, "metrics": metrics}

    def to_pandas(self) -> Any:
        """A DataFrame of one row, or of one for each output where scores are arrays."""
        return _optional("pandas", "to_pandas").DataFrame(columns(self))

    def to_arrow(self) -> Any:
        """The table of `to_pandas`, as a pyarrow Table."""
        return _optional("pyarrow", "to_arrow").table(columns(self))

    def __repr__(self) -> str:
        rows = _display_rows(self)
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(
            "  ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
            for label, *cells in rows
        )

    def _repr_html_(self) -> str:
        rows = (
            f"<tr><th>{html.escape(label)}</th>"
            + "".join(f'<td style="text-align: right">{cell}</td>' for cell in cells)
            + "</tr>"
            for label, *cells in _display_rows(self)
        )
        return f"<table>{''.join(rows)}</table>"


def columns(report: Report) -> dict[str, list[Any]]:
    """A report as the columns of a table."""
    scores = {name: np.atleast_1d(score).tolist() for name, score in report.items()}
    first = next(iter(report.values()))
    rows = np.size(first)
    outputs = {"output": list(range(rows))} if np.ndim(first) else {}
    counts = {"n": [report.n] * rows, "n_omitted": [report.n_omitted] * rows}
    return {**outputs, **counts, **scores}


_MOST_OUTPUTS_SHOWN = 8


def _display_rows(report: Report) -> list[list[str]]:
    """The table for people: a row for each metric, and a column for each output."""
    table = columns(report)
    order = [*(["output"] if "output" in table else []), *report, "n", "n_omitted"]
    rows = []
    for label in order:
        values = table[label]
        cells = [
            f"{value:,}" if isinstance(value, int) else f"{value:.6g}"
            for value in (*values[:-1][: _MOST_OUTPUTS_SHOWN - 1], values[-1])
        ]
        if len(values) > _MOST_OUTPUTS_SHOWN:
            cells.insert(-1, "...")
        rows.append([" ".join(label.split()), *cells])
    return rows
