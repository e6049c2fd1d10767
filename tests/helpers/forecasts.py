"""The definitions of the metrics of forecasts, in exact fractions."""

import itertools
import math
from fractions import Fraction

import numpy as np

OF_QUANTILES = [
    "wql",
    "wis",
    "coverage@0.8",
    "width@0.8",
    "winkler@0.8",
    "pinball@0.9",
    "mae",
    "medae",
]
OF_ENSEMBLES = ["crps", "crps_fair", "spread", "mae", "medae"]
FIVE_LEVELS = [0.5, 0.1, 0.9, 0.25, 0.75]


def _pinball(y, p, level):
    return (y - p) * Fraction(str(level)) if y >= p else (p - y) * (1 - Fraction(str(level)))


def _of_quantiles(y, values):
    at = dict(zip(FIVE_LEVELS, values, strict=True))
    low, high = at[0.1], at[0.9]
    # Bracher and others' weighted interval score, from the median and the two central intervals.
    alphas = {Fraction(1, 5): (low, high), Fraction(1, 2): (at[0.25], at[0.75])}
    intervals = sum(
        alpha / 2 * (b - a) + max(a - y, 0) + max(y - b, 0) for alpha, (a, b) in alphas.items()
    )
    return {
        "wql": 2 * sum(_pinball(y, p, level) for level, p in at.items()) / len(at),
        "wis": (abs(y - at[0.5]) / 2 + intervals) / Fraction(5, 2),
        "coverage@0.8": low <= y <= high,
        "width@0.8": high - low,
        "winkler@0.8": high - low + 10 * (max(low - y, 0) + max(y - high, 0)),
        "pinball@0.9": _pinball(y, high, 0.9),
        "mae": abs(y - at[0.5]),
    }


def _of_members(y, values):
    count = len(values)
    mean, near = sum(values) / count, sum(abs(x - y) for x in values) / count
    apart = sum(abs(a - b) for a, b in itertools.product(values, repeat=2))
    alone = count == 1
    return {
        "crps": near - apart / (2 * count**2),
        "crps_fair": math.nan if alone else near - apart / (2 * count * (count - 1)),
        "spread": math.nan if alone else sum((x - mean) ** 2 for x in values) / (count - 1),
        "mae": abs(y - mean),
    }


def uncertain_scores(y, values, w, of_quantiles):
    """For vectors of truth and weights, with what is missing omitted. MedAE is left out."""
    rows = []
    for truth, own, weight in zip(y.tolist(), values.tolist(), w.tolist(), strict=True):
        present = [Fraction(x) for x in own if x == x]
        if truth == truth and weight == weight and len(present) >= (5 if of_quantiles else 1):
            terms = (_of_quantiles if of_quantiles else _of_members)(Fraction(truth), present)
            rows.append((Fraction(weight), abs(Fraction(truth)), terms))
    if not (weight := sum(row[0] for row in rows)):
        return dict.fromkeys((OF_QUANTILES if of_quantiles else OF_ENSEMBLES)[:-1], math.nan)
    size = sum(w * y for w, y, _ in rows) or math.nan
    totals = {name: sum(w * terms[name] for w, _, terms in rows) for name in rows[0][2]}
    scores = {k: float(total / (size if k == "wql" else weight)) for k, total in totals.items()}
    return scores if of_quantiles else scores | {"spread": math.sqrt(scores["spread"])}


def naive_scales(values, season, trim_zeros=False):
    """The mean of abs(d) and of d², for one series in order."""
    if trim_zeros:
        values = list(itertools.dropwhile(lambda value: not abs(value) > 0, values))
    pairs = zip(values[season:], values, strict=False)
    gaps = [Fraction(a) - Fraction(b) for a, b in pairs if not np.isnan(a + b)]
    if not any(gaps):
        return math.nan, math.nan
    return float(sum(map(abs, gaps)) / len(gaps)), float(sum(d * d for d in gaps) / len(gaps))


def scaled_quantile_loss(y, values, past, season):
    """The `sql` of one series, whose `values` have a column for each of the five levels."""
    losses = [
        _pinball(Fraction(truth), Fraction(p), level)
        for truth, row in zip(y, values, strict=True)
        for level, p in zip(FIVE_LEVELS, row, strict=True)
    ]
    return float(2 * sum(losses) / len(losses)) / naive_scales(past, season)[0]
