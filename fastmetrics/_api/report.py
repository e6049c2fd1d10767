"""The result of `evaluate`."""

import datetime
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastmetrics._api.display import Table, ends, number
from fastmetrics._core.arithmetic import Floats, Integers
from fastmetrics._core.errors import require

_MOST_OUTPUTS_SHOWN = 8
_MOST_ROWS_SHOWN = 40


class Groups(NamedTuple):
    keys: tuple[str, ...]
    labels: list[Any]  # sorted; tuples where there are several keys
    overall: "Report"

    def label_tuples(self) -> list[tuple[Any, ...]]:
        return self.labels if len(self.keys) > 1 else [(label,) for label in self.labels]


def strict(value: Any) -> Any:
    """A score, a list of them or a label, as strict JSON has it."""
    if isinstance(value, list):
        return [strict(each) for each in value]
    if isinstance(value, datetime.date):
        return value.isoformat()
    return None if isinstance(value, float) and not math.isfinite(value) else value


class Report(Mapping[str, Any]):
    """A read-only mapping from metric name to score, made by `evaluate`.

    A score is a float, or with ``multioutput="raw_values"`` an array with one for each
    output. With groups it is an array of (groups,) or (groups, outputs).

    Examples
    --------
    >>> from fastmetrics import evaluate
    >>> report = evaluate([3, 8], [4, 1], ["RMSE", "mae"])
    >>> report["RMSE"], report.n
    (5.0, 2)
    >>> report.to_dict()
    {'n': 2, 'n_omitted': 0, 'metrics': {'RMSE': 5.0, 'mae': 4.0}}
    """

    def __init__(
        self,
        scores: Mapping[str, float | Floats],
        n: int | Integers,
        n_omitted: int | Integers,
        groups: Groups | None = None,
    ) -> None:
        self._scores = dict(scores)
        self._n = n
        self._n_omitted = n_omitted
        self._groups = groups
        for value in (*self._scores.values(), n, n_omitted):
            if isinstance(value, np.ndarray):
                value.flags.writeable = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Report, (self._scores, self._n, self._n_omitted, self._groups)

    def __getitem__(self, name: str) -> Any:
        if name not in self._scores:
            hint = "; for groups, see .groups or .to_pandas()" if self._groups else ""
            raise KeyError(f"{name!r} is not among the report's metrics, {list(self)}{hint}")
        return self._scores[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._scores)

    def __len__(self) -> int:
        return len(self._scores)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping):
            return NotImplemented
        if isinstance(other, Report) and self.groups != other.groups:
            return False
        return self.keys() == other.keys() and all(
            np.array_equal(score, other[name], equal_nan=True) for name, score in self.items()
        )

    @property
    def n(self) -> Any:
        """The rows in which any pair was scored: an int, or one for each group."""
        return self._n

    @property
    def n_omitted(self) -> Any:
        """The rows in which any pair was dropped by ``nan_policy="omit"``."""
        return self._n_omitted

    @property
    def groups(self) -> list[Any] | None:
        """The sorted labels, as tuples where there are several keys; None without groups."""
        return self._groups.labels if self._groups else None

    @property
    def overall(self) -> "Report":
        """The report of all rows pooled. Without groups it is this one."""
        return self._groups.overall if self._groups else self

    def to_dict(self) -> dict[str, Any]:
        """Plain values for strict JSON. A score that is not finite becomes None."""
        scores = {name: strict(np.asarray(score).tolist()) for name, score in self.items()}
        if not self._groups:
            return {"n": self.n, "n_omitted": self.n_omitted, "metrics": scores}
        counts = zip(self.n.tolist(), self.n_omitted.tolist(), strict=True)
        groups = [
            {
                "key": dict(zip(self._groups.keys, map(strict, label), strict=True)),
                "n": n,
                "n_omitted": n_omitted,
                "metrics": dict(zip(scores, values, strict=True)),
            }
            for label, (n, n_omitted), *values in zip(
                self._groups.label_tuples(), counts, *scores.values(), strict=True
            )
        ]
        return {**self.overall.to_dict(), "groups": groups}

    def to_pandas(self) -> Any:
        """A DataFrame with a row for each group, and for each output of raw values."""
        return require("pandas", "Report.to_pandas").DataFrame(_with_exact_keys(self))

    def to_arrow(self) -> Any:
        """The table of `to_pandas`, as a pyarrow Table."""
        return require("pyarrow", "Report.to_arrow").table(_with_exact_keys(self))

    def __repr__(self) -> str:
        return display(self).as_text()

    def _repr_html_(self) -> str:
        return display(self).as_html()


def _numbers(report: Report) -> dict[str, Any]:
    """The columns that follow the keys, as arrays."""
    groups, first = np.size(report.n), next(iter(report.values()))
    outputs = np.size(first) // groups
    table = (
        {"output": np.tile(np.arange(outputs), groups)}
        if np.ndim(first) > np.ndim(report.n)
        else {}
    )
    table |= {"n": np.repeat(report.n, outputs), "n_omitted": np.repeat(report.n_omitted, outputs)}
    return table | {name: np.ravel(score) for name, score in report.items()}


def columns(report: Report) -> dict[str, Any]:
    """A report as the columns of a table, with no pooled row."""
    table, groups = _numbers(report), report._groups
    if not groups:
        return table
    if clashes := [key for key in groups.keys if key in table]:
        raise ValueError(
            f"The key {clashes[0]!r} is also a column of the report: give it another name."
        )
    repeats = range(len(table["n"]) // len(groups.labels))
    labels = zip(*groups.label_tuples(), strict=True)
    keys = ([label for label in column for _ in repeats] for column in labels)
    return dict(zip(groups.keys, keys, strict=True)) | table


def _with_exact_keys(report: Report) -> dict[str, Any]:
    """Left to themselves, pandas rounds large integers beside a None, and Arrow refuses some."""
    table = columns(report)
    for key in report._groups.keys if report._groups else ():
        whole = [label for label in table[key] if type(label) is int]
        if whole and len(whole) + table[key].count(None) == len(table[key]):
            if None in table[key]:
                table[key] = np.array(table[key], dtype=object)
            elif min(whole) >= 0 and 2**63 <= max(whole) < 2**64:
                table[key] = np.array(whole, dtype=np.uint64)
    return table


def display(report: Report, most_rows: int = _MOST_ROWS_SHOWN) -> Table:
    table, groups = _numbers(report), report._groups
    if not groups:  # a row for each metric, and a column for each output
        shown = ends(len(table["n"]), _MOST_OUTPUTS_SHOWN)
        order = [*(["output"] if "output" in table else []), *report, "n", "n_omitted"]
        return Table([[name, *(_cell(table[name], i) for i in shown)] for name in order], 1)

    keys, pooled = len(groups.keys), _numbers(groups.overall)
    rows = [[*groups.keys, *table]]
    for i in ends(len(table["n"]), most_rows):
        label = ("...",) * keys if i is None else groups.labels[i // len(pooled["n"])]
        parts = label if isinstance(label, tuple) else (label,)
        rows.append([*map(str, parts), *(_cell(column, i) for column in table.values())])
    for i in ends(len(pooled["n"]), _MOST_OUTPUTS_SHOWN):
        rows.append(["(overall)", *[""] * (keys - 1), *(_cell(c, i) for c in pooled.values())])
    return Table(rows, keys)


def _cell(column: Any, row: int | None) -> str:
    return "..." if row is None else number(column[row].item())
