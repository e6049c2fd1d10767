"""``fastmetrics compare``."""

import argparse
import sys

from fastmetrics._api.compare import compare_table
from fastmetrics._cli import results


def compare(options: argparse.Namespace) -> None:
    if len(options.true) > 1:
        raise ValueError("compare takes one --true column.")
    results.check_destinations(options)
    with results.with_flags():
        comparison = compare_table(
            options.files,
            options.true[0],
            options.pred,
            results.metric_names(options),
            sample_weight=options.weight,
            cluster=options.cluster,
            nan_policy=options.nan_policy,
            progress=sys.stderr.isatty(),
            delimiter=options.delimiter,
            decimal=options.decimal,
            encoding=options.encoding,
        )
    results.deliver(options, comparison, comparison.plot() if options.plot else None)
