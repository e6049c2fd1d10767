"""The flags that `compare` and `slices` share: the models, and how their rows are read."""

import argparse
import glob
import itertools
import os
import re
import sys
from typing import Any, NamedTuple


class Models(NamedTuple):
    """The arguments `models` and `predictions` of a call on tables."""

    columns: list[str] | dict[str, str]
    sources: dict[str, list[str]] | list[str] | None

    @property
    def names(self) -> list[str]:
        """The name of each model, which is that of its source if it has one, or of its column."""
        return list(self.sources if isinstance(self.sources, dict) else self.columns)

    @property
    def files(self) -> list[str]:
        """The paths of all the sources."""
        sources = self.sources or []
        return list(itertools.chain(*sources.values())) if isinstance(sources, dict) else sources


def _sources(given: list[str] | None) -> dict[str, list[str]] | list[str] | None:
    """Read the values of --predictions as paths or NAME=PATH. One that exists is a path."""
    pairs = [
        None if os.path.exists(k) or glob.glob(k) else re.fullmatch(r"([^=/\\]+)=(.+)", k)
        for k in given or ()
    ]
    if not any(pairs):
        return given
    named: dict[str, list[str]] = {}
    for pair in pairs:
        if not pair:
            raise ValueError("Give every --predictions a name, as in old=FILE, or none of them.")
        named.setdefault(pair[1], []).append(pair[2])
    return named


def to_models(options: argparse.Namespace) -> Models:
    """Pair the values of --pred with those of --predictions."""
    if len(options.true) > 1:
        raise ValueError(f"{options.command} takes one --true column.")
    sources, columns = _sources(options.predictions), options.pred
    if isinstance(sources, dict) and len(sources) == len(columns):
        columns = dict(zip(sources, columns, strict=True))
    if (
        options.command == "compare"
        and isinstance(sources, list)
        and sources[1:]
        and not columns[1:]
    ):
        raise ValueError("To compare several files, name each: --predictions NAME=FILE.")
    return Models(columns, sources)


def shared_arguments(options: argparse.Namespace, models: Models) -> dict[str, Any]:
    """Return the keyword arguments that `compare_table` and `find_slices` both take."""
    same = (
        "cluster",
        "block",
        "nan_policy",
        "delimiter",
        "decimal",
        "encoding",
        "on",
        "time_format",
    )
    return {name: getattr(options, name) for name in same} | {
        "sample_weight": options.weight,
        "predictions": models.sources,
        "progress": sys.stderr.isatty(),
    }
