"""``fastmetrics compare``."""

import argparse
from functools import partial

from fastmetrics._api import leaderboard, verdicts
from fastmetrics._api.compare import compare_table
from fastmetrics._api.comparison import Comparison, columns
from fastmetrics._api.display import Table
from fastmetrics._api.options import to_query
from fastmetrics._cli import forecasts, pictures, requirements, results
from fastmetrics._cli.keys import to_keys
from fastmetrics._cli.models import shared_arguments, to_models
from fastmetrics._cli.outcome import Outcome
from fastmetrics._cli.page import listed


def run(options: argparse.Namespace) -> Outcome:
    """Compare and rank the models, and test the comparison against any gate."""
    models, names = to_models(options), results.metric_names(options)
    if options.fail_if and len(models.names) < 2:
        raise ValueError("--fail-if needs two models: the baseline, and then another.")
    query = to_query("fastmetrics compare", names)
    results.check_destinations(options, [*models.files, *(options.history or ())])
    comparison = compare_table(
        options.files,
        options.true[0],
        models.columns,
        names,
        by=to_keys(options.by, options.bins),
        history=forecasts.history(options, query, models.files),
        **shared_arguments(options, models),
    )
    baseline, *others = models.names
    subject = (
        f"Comparison of {listed(others)} with {baseline}" if others else f"Scores of {baseline}"
    )
    title = f"{subject} as a prediction of {options.true[0]}"
    failures = requirements.unmet(comparison, options.fail_if) if options.fail_if else []
    is_page = results.is_page(options)
    if options.leaderboard:
        alone = comparison.leaderboard()
        drawn = pictures.draw(options, is_page, {"the leaderboard": lambda _: alone.plot()})
        table = partial(leaderboard.columns, alone)
        return Outcome(title, alone.to_dict, table, alone._parts, drawn, failures)

    is_ranked = others and leaderboard.rankable_metrics(comparison)
    board = comparison.leaderboard() if is_ranked else None
    drawings: dict[str, pictures.Drawing] = {}
    if board and not options.plot:
        drawings["the leaderboard"] = lambda _: board.plot()
    drawings["the intervals"] = lambda _: comparison.plot()
    return Outcome(
        title,
        lambda: comparison.to_dict() | ({"leaderboard": board.to_dict()} if board else {}),
        partial(columns, comparison),
        partial(_parts, comparison, board, is_page),
        pictures.draw(options, is_page, drawings),
        failures,
    )


def _parts(
    comparison: Comparison, board: leaderboard.Leaderboard | None, for_page: bool, most: int
) -> list[Table | str]:
    """Lay out a comparison, with any leaderboard where it is seen first.

    That is at the top of a page, and at the end of what scrolls past on a terminal.
    """
    details = verdicts.parts(comparison, most)
    if not board:
        return details
    ranking = board._parts(most, alone=False)
    return [*ranking, *details] if for_page else [*details, "", *ranking]
