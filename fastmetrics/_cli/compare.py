"""``fastmetrics compare``."""

import argparse
from functools import partial

from fastmetrics._api import verdicts
from fastmetrics._api.compare import compare_table
from fastmetrics._api.comparison import columns
from fastmetrics._api.options import to_query
from fastmetrics._cli import forecasts, pictures, requirements, results
from fastmetrics._cli.keys import to_keys
from fastmetrics._cli.models import shared_arguments, to_models
from fastmetrics._cli.outcome import Outcome
from fastmetrics._cli.page import listed
from fastmetrics._engine.state import derived_column_of
from fastmetrics._metrics.names import lookup


def run(options: argparse.Namespace) -> Outcome:
    """Compare the models, and test the comparison against any gate."""
    models, names = to_models(options), results.metric_names(options)
    if options.fail_if and len(models.names) < 2:
        raise ValueError("--fail-if needs two models: the baseline, and then another.")
    if uncertain := [k for k in names or () if any(map(derived_column_of, lookup(k).aggregates))]:
        raise ValueError(
            f"{uncertain[0]} is for quantiles or an ensemble, which this command does not take. "
            "Use fastmetrics score for each model, or fastmetrics.compare_table in Python."
        )
    results.check_destinations(options, [*models.files, *(options.history or ())])
    comparison = compare_table(
        options.files,
        options.true[0],
        models.columns,
        names,
        by=to_keys(options.by, options.bins),
        history=forecasts.history(options, to_query("fastmetrics compare", names)),
        **shared_arguments(options, models),
    )
    baseline, *others = models.names
    subject = (
        f"Comparison of {listed(others)} with {baseline}" if others else f"Scores of {baseline}"
    )
    drawings = {"the intervals": lambda _: comparison.plot()}
    return Outcome(
        f"{subject} as a prediction of {options.true[0]}",
        comparison.to_dict,
        partial(columns, comparison),
        partial(verdicts.parts, comparison),
        pictures.draw(options, results.is_page(options), drawings),
        requirements.unmet(comparison, options.fail_if) if options.fail_if else [],
    )
