"""`Comparison.plot` on a grid: arranging the cells as the rows and columns of a scorecard."""

import datetime
import re
from typing import Any

import numpy as np

from fastmetrics._api.comparing import MOST_INTERVALS
from fastmetrics._api.comparison import Comparison
from fastmetrics._api.dimensions import of_key
from fastmetrics._api.key_order import SortedKey
from fastmetrics._api.verdicts import by_chance, compared, level_of
from fastmetrics._engine.metric import Better
from fastmetrics._plot.canvas import shortened
from fastmetrics._plot.dimensions import Dimension, combined
from fastmetrics._plot.scorecard import NO_VERDICT, Card, draw
from fastmetrics._statistics.arithmetic import Floats, Integers

_LEAD_TIME = re.compile("lead|step|horizon|timedelta", re.IGNORECASE)


def _are_durations(key: SortedKey) -> bool:
    return bool(key.values) and isinstance(key.label(0), datetime.timedelta)


def _across(keys: list[SortedKey]) -> int:
    """Choose the key of the columns: a lead time, or else the last that has an order."""

    def merit(position: int) -> tuple[bool, bool, int]:
        key = keys[position]
        return _are_durations(key) or bool(_LEAD_TIME.search(key.name)), key.is_ordered, position

    return max(range(len(keys)), key=merit)


def _side(key: SortedKey) -> Dimension:
    """Return a key's evenly spaced labels. Durations are counted in one unit, to be short."""
    side = of_key(key)._replace(name=key.name, scale=None, zone=None)
    if not _are_durations(key) or side.has_missing:
        return side
    for unit in ("days", "hours", "minutes", "seconds"):
        counts = [value / datetime.timedelta(**{unit: 1}) for value in key.values or []]
        if all(count.is_integer() for count in counts):
            labels = [f"{count:.0f}" for count in counts]
            return side._replace(name=f"{key.name} ({unit})", label=labels.__getitem__)
    return side


def _quantity(comparison: Comparison, metric: str) -> str:
    """Name the quantity whose change is shown, of which less is better if anything is."""
    is_higher = comparison._better[metric][0] is Better.HIGHER
    return shortened(f"1 \u2212 {metric}" if is_higher else compared(comparison, metric))


def _changes(comparison: Comparison, model: int, metric: str) -> Floats:
    """Return the change of a model's `_quantity` in each cell, relative to the baseline's."""
    better, ideal = comparison._better[metric]
    new, old = (np.asarray(comparison._reports[k][metric]) for k in (model, 0))
    if better is Better.HIGHER:
        new, old = 1 - new, 1 - old
    elif better is Better.NEARER:
        new, old = abs(new - ideal), abs(old - ideal)
    with np.errstate(all="ignore"):
        return np.where(new == old, 0.0, (new - old) / abs(old))


def _section_starts(rows: Dimension, sides: list[Dimension]) -> Integers:
    """Return the rows at which the outermost of several keys takes a new label."""
    outermost = np.zeros(rows.size, np.int64)
    if len(sides) > 1:
        outermost[rows.positions] = sides[0].positions
    return np.flatnonzero(np.diff(outermost)) + 1


def scorecard(comparison: Comparison) -> Any:
    """Draw every cell for each later model and each metric.

    One key gives the columns, and the others the rows. With one key only, the metrics are the rows.
    """
    (baseline, *candidates), keys = comparison, comparison._sorted_keys
    metrics, sides = list(comparison[baseline]), list(map(_side, keys))
    across = sides.pop(_across(keys))
    level, cells = level_of(comparison), len(across.positions)
    has_intervals = level and cells * len(comparison) <= MOST_INTERVALS
    by_group = [group._rows() for group in comparison._each_group()] if has_intervals else []
    verdicts = {
        (rows[0].model, rows[0].metric): [row.verdict or NO_VERDICT for row in rows]
        for rows in zip(*by_group, strict=True)
        if rows[0].baseline is not None
    }
    rows = combined(sides) if sides else Dimension("", 1, str, np.zeros(cells, np.int64))
    # The keys of `by` may lack some combinations, whose tiles take a last value that is blank.
    order = np.full((rows.size, across.size), cells)
    order[rows.positions, across.positions] = np.arange(cells)

    def cards_of(number: int, model: Any) -> list[Card]:
        name = shortened(str(model), 24)
        cards = [
            Card(
                f"{name}: {_quantity(comparison, metric)}",
                np.append(_changes(comparison, number, metric), np.nan)[order],
                np.array([*verdicts.get((model, metric), [NO_VERDICT] * cells), NO_VERDICT])[order],
            )
            for metric in metrics
        ]
        if sides:
            return cards
        changes, judged = ([card[field] for card in cards] for field in (1, 2))
        return [Card(name, np.vstack(changes), np.vstack(judged))]

    down = rows
    if not sides:
        down = rows._replace(size=len(metrics), label=lambda k: _quantity(comparison, metrics[k]))
    note = "The cells have no intervals, so they are coloured by the change, and not by a verdict."
    if any(verdict != NO_VERDICT for each in verdicts.values() for verdict in each):
        note = (
            f"Verdicts are from {level} intervals, resampled along {comparison._resampled_axis}. "
            "A deeper colour is a larger change."
        )
    return draw(
        [cards_of(number, model) for number, model in enumerate(candidates, 1)],
        down,
        across,
        _section_starts(rows, sides),
        f"Change relative to {shortened(str(baseline))}",
        list(filter(None, [note, by_chance(comparison, by_group)])),
    )
