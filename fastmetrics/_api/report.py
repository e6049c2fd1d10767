"""The result of `evaluate`."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from fastmetrics._api.display import Table, ends, number
from fastmetrics._engine.scoring import SeriesScores
from fastmetrics._errors import require
from fastmetrics._metrics.own import OwnMetric
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._views.grid import KeptAxes

if TYPE_CHECKING:  # a call without groups does not wait for this to load
    from fastmetrics._groups.labels import LabelType

_MOST_OUTPUTS_SHOWN = 8
_MOST_ROWS_SHOWN = 40

Convert = Callable[["LabelType", list[Any]], Any]  # one key's labels, to a column of a table


class Groups(NamedTuple):
    keys: tuple[str, ...]
    types: tuple["LabelType", ...]
    labels: Sequence[Any]  # sorted; tuples where there are several keys
    overall: "Report"
    series: SeriesScores | None = None  # if there are scaled errors

    def by_key(self) -> Iterator[tuple[str, "LabelType", list[Any]]]:
        from fastmetrics._groups.labels import by_key

        return zip(self.keys, self.types, by_key(self.labels, len(self.keys)), strict=True)

    def as_json(self) -> list[dict[str, Any]]:
        """The key of each group."""
        columns = (as_json(own, labels) for _, own, labels in self.by_key())
        return [dict(zip(self.keys, label, strict=True)) for label in zip(*columns, strict=True)]

    def as_text(self, group: int) -> list[str]:
        label = self.labels[group]
        pairs = zip(self.types, label if self.keys[1:] else [label], strict=True)
        return ["None" if part is None else own.rules.as_text(part) for own, part in pairs]

    def before(self, table: dict[str, Any], convert: Convert) -> dict[str, Any]:
        """A column for each key, and then a table that has equally many rows for each group."""
        if clashes := [key for key in self.keys if key in table]:
            raise ValueError(
                f"The key {clashes[0]!r} is also a column of the report: give it another name."
            )
        repeats = range(len(next(iter(table.values()))) // len(self.labels))
        return {
            key: convert(own, [label for label in labels for _ in repeats])
            for key, own, labels in self.by_key()
        } | table


def as_json(own: "LabelType", labels: list[Any]) -> Any:
    return own.each("as_json", labels)


def as_column(own: "LabelType", labels: list[Any]) -> Any:
    return own.rules.as_column(labels, own.zones)


def as_arrow_column(own: "LabelType", labels: list[Any]) -> Any:
    return own.rules.as_arrow_column(labels, own.zones)


def strict(value: Any) -> Any:
    """A value or a list of them, as strict JSON has it."""
    if isinstance(value, list):
        return [strict(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


class Report(Mapping[str, Any]):
    """A read-only mapping from metric name to score, made by `evaluate`.

    A score is a float, or with ``multioutput="raw_values"`` an array with one for each
    output. With `axis` or `dim` that array has the shape of the axes that are kept. Any
    groups come first: (groups,) or (groups, outputs).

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
        pairs: int | Integers,  # of each output; or a number of outputs, if each has n
        axes: KeptAxes | None = None,
        groups: Groups | None = None,
        seen: int | Integers | None = None,  # all rows, scored or not; n if none was omitted
    ) -> None:
        """The outputs may be flat, along the last axis. This gives them the shape of `axes`."""
        self._n, self._n_omitted, self._pairs = n, n_omitted, pairs
        self._axes, self._groups, self._seen = axes, groups, n if seen is None else seen
        for value in (*scores.values(), n, n_omitted, pairs):
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
        self._scores = {k: self._shaped(v) for k, v in scores.items()} if axes else scores

    def _shaped(self, values: Any) -> Any:
        if not self._axes or np.ndim(values) == np.ndim(self._n):
            return values
        shaped = values.reshape((*np.shape(self._n), *self._axes.shape))
        return shaped if shaped.ndim else shaped.item()

    def __reduce__(self) -> tuple[Any, ...]:
        counts = self._n, self._n_omitted, self._pairs
        return Report, (self._scores, *counts, self._axes, self._groups, self._seen)

    def __getitem__(self, name: Any) -> Any:
        if isinstance(name, OwnMetric):
            name = name.__name__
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
    def n_pairs(self) -> Any:
        """The pairs that were scored for each output, shaped as a raw value is."""
        pairs = self._pairs
        return np.full(pairs, self._n, np.int64) if isinstance(pairs, int) else self._shaped(pairs)

    @property
    def groups(self) -> list[Any] | None:
        """The sorted labels, as tuples where there are several keys; None without groups."""
        if self._groups and not isinstance(self._groups.labels, list):  # made when first asked for
            self._groups = self._groups._replace(labels=list(self._groups.labels))
        return cast(list[Any], self._groups.labels) if self._groups else None

    @property
    def overall(self) -> "Report":
        """The report of all rows pooled. Without groups it is this one."""
        return self._groups.overall if self._groups else self

    def mean(self, weights: Any = None) -> dict[str, Any]:
        """Each metric's mean over the groups. Those that score NaN are left out, with a warning.

        Parameters
        ----------
        weights : array-like or mapping, optional
            One for each of `groups` in turn; or a dict or a pandas Series, by label.

        Examples
        --------
        >>> from fastmetrics import evaluate
        >>> report = evaluate([0, 0, 0], [1, 1, 4], "mae", by=["a", "a", "b"])
        >>> report.overall["mae"], report.mean(), report.mean({"a": 1, "b": 3})
        (2.0, {'mae': 2.5}, {'mae': 3.25})
        """
        from fastmetrics._api.means import means

        return means(self, self._groups, weights)

    def to_dict(self) -> dict[str, Any]:
        """Plain values for strict JSON. A score that is not finite becomes None."""
        scores = {name: strict(np.asarray(score).tolist()) for name, score in self.items()}
        if not self._groups:
            return {"n": self.n, "n_omitted": self.n_omitted, "metrics": scores}
        counts = zip(self.n.tolist(), self.n_omitted.tolist(), strict=True)
        groups = [
            {
                "key": key,
                "n": n,
                "n_omitted": omitted,
                "metrics": dict(zip(scores, own, strict=True)),
            }
            for key, (n, omitted), *own in zip(
                self._groups.as_json(), counts, *scores.values(), strict=True
            )
        ]
        return {**self.overall.to_dict(), "groups": groups}

    def to_pandas(self) -> Any:
        """A DataFrame with a row for each group, and for each output of raw values."""
        return require("pandas", "Report.to_pandas").DataFrame(columns(self, as_column))

    def to_arrow(self) -> Any:
        """The table of `to_pandas`, as a pyarrow Table."""
        return require("pyarrow", "Report.to_arrow").table(columns(self, as_arrow_column))

    def to_xarray(self) -> Any:
        """A Dataset with a variable for each metric, along any groups and kept axes."""
        from fastmetrics._api.dataset import to_dataset

        keys = list(self._groups.by_key()) if self._groups else []
        return to_dataset(self, keys, self._axes)

    def __repr__(self) -> str:
        return display(self).as_text()

    def _repr_html_(self) -> str:
        return display(self).as_html()


def _numbers(report: Report) -> dict[str, Any]:
    """The columns that follow the keys, as arrays."""
    groups, first = np.size(report.n), next(iter(report.values()))
    outputs = np.size(first) // groups
    table = {"n": np.ravel(report.n), "n_omitted": np.ravel(report.n_omitted)}
    if np.ndim(first) > np.ndim(report.n):  # each output has a row, with its own counts
        pairs = np.ravel(report.n_pairs)
        table = {
            "output": np.tile(np.arange(outputs, dtype=np.int64), groups),
            "n": pairs,
            "n_omitted": np.repeat(report._seen, outputs) - pairs,
        }
    return table | {name: np.ravel(score) for name, score in report.items()}


def columns(report: Report, convert: Convert = as_json) -> dict[str, Any]:
    """A report as the columns of a table, with no pooled row."""
    table = _numbers(report)
    return report._groups.before(table, convert) if report._groups else table


def _shown(report: Report) -> dict[str, Any]:
    """`_numbers`, where a cell of a grid is named by its index."""
    table, axes = _numbers(report), report._axes
    if axes and "output" in table and axes.shape[1:]:
        table["output"] = np.transpose(np.unravel_index(table["output"], axes.shape))
    return table


def display(report: Report, most_rows: int = _MOST_ROWS_SHOWN) -> Table:
    table, groups = _shown(report), report._groups
    if not groups and report._axes and "output" in table:
        shown = ends(len(table["n"]), most_rows)
        return Table([[*table], *([_cell(each, i) for each in table.values()] for i in shown)], 1)
    if not groups:  # a row for each metric, and a column for each output
        shown = ends(len(table["n"]), _MOST_OUTPUTS_SHOWN)
        order = [*(["output"] if "output" in table else []), *report, "n", "n_omitted"]
        return Table([[name, *(_cell(table[name], i) for i in shown)] for name in order], 1)

    keys, pooled = len(groups.keys), _shown(groups.overall)
    rows = [[*groups.keys, *table]]
    for i in ends(len(table["n"]), most_rows):
        parts = ["..."] * keys if i is None else groups.as_text(i // len(pooled["n"]))
        rows.append([*parts, *(_cell(column, i) for column in table.values())])
    for i in ends(len(pooled["n"]), _MOST_OUTPUTS_SHOWN):
        rows.append(["(overall)", *[""] * (keys - 1), *(_cell(c, i) for c in pooled.values())])
    return Table(rows, keys)


def _cell(column: Any, row: int | None) -> str:
    if row is None:
        return "..."
    return str(tuple(column[row].tolist())) if column.ndim > 1 else number(column[row].item())
