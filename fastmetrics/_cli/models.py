"""The flags that `compare` and `slices` share: the models, and how their rows are read."""

import argparse
import glob
import itertools
import os
import re
import sys
from typing import Any, NamedTuple

from fastmetrics._cli.forecasts import to_quantiles
from fastmetrics._cli.keys import to_join_keys
from fastmetrics._cli.values import ModelColumn
from fastmetrics._inputs.uncertain import Ensemble, Uncertain

_EACH_MODEL = "{model}"  # in a column's name, where it stands for each value of --pred
_UNNAMED = {"quantile": "quantiles", "member": "ensemble"}  # the model of a flag that names none


class Models(NamedTuple):
    """The arguments `models` and `predictions` of a call on tables."""

    columns: list[str] | dict[str, Any]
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


def _expanded(given: list[ModelColumn]) -> list[ModelColumn]:
    """Replace each --pred by the quantiles or members whose columns have a place for its name."""
    patterns = [k for k in given if k.flag != "pred" and not k.model and _EACH_MODEL in k.column]
    if not patterns:
        return given
    if not any(each.flag == "pred" for each in given):
        raise ValueError(f"{_EACH_MODEL} stands for each model's name. Give those with --pred.")
    expanded = []
    for each in given:
        if each.flag == "pred":
            name = each.column
            expanded += [
                k._replace(model=name, column=k.column.replace(_EACH_MODEL, name)) for k in patterns
            ]
        elif each not in patterns:
            expanded.append(each)
    return expanded


def _prediction(model: str, parts: list[ModelColumn]) -> str | Uncertain:
    """Return the column, `Quantiles` or `Ensemble` that one model's flags give."""
    flag, *other_flags = dict.fromkeys(part.flag for part in parts)
    if other_flags:
        raise ValueError(
            f"Both --{flag} and --{other_flags[0]} give the model {model!r}. Use one of them; "
            f"a point forecast among quantiles is --quantile {model}:0.5=COL."
        )
    if flag == "member":
        return Ensemble([part.column for part in parts])
    if flag == "pred":
        return parts[0].column
    pairs = [(part.level, part.column) for part in parts if part.level is not None]
    if len(dict(pairs)) < len(pairs):
        raise ValueError(
            f"--quantile repeats a level of the model {model!r}. Give each model its own name, "
            "as in --quantile old:0.9=COL --quantile new:0.9=COL."
        )
    return to_quantiles(pairs)


def _compared_columns(given: list[ModelColumn], sources: list[str]) -> list[str] | dict[str, Any]:
    """Return the models of `compare` in the order of their flags. `sources` are any named ones."""
    if not given:
        raise ValueError("Name the models' columns, with --pred, --quantile or --member.")
    if all(each.flag == "pred" for each in given):
        return [each.column for each in given]
    parts: dict[str, list[ModelColumn]] = {}
    for each in (given := _expanded(given)):
        parts.setdefault(each.model or _UNNAMED.get(each.flag, each.column), []).append(each)
    unnamed = [each for each in given if each.flag != "pred" and not each.model]
    if unnamed and len(parts) > 1:
        flag, example = unnamed[0].flag, unnamed[0]._replace(model="NAME")
        raise ValueError(
            f"Say which model has --{flag} {unnamed[0]}, as in --{flag} {example}. Or for that of "
            f"every --pred, write {_EACH_MODEL} in the column's name."
        )
    models = {model: _prediction(model, own) for model, own in parts.items()}
    return dict.fromkeys(sources, *models.values()) if sources and unnamed else models


def to_models(options: argparse.Namespace) -> Models:
    """Pair the models' columns with the values of --predictions."""
    if len(options.true) > 1:
        raise ValueError(f"{options.command} takes one --true column.")
    sources, columns = _sources(options.predictions), options.pred
    named = list(sources) if isinstance(sources, dict) else []
    if options.command == "compare":
        columns = _compared_columns(getattr(options, "model_columns", []), named)
    if isinstance(columns, list) and len(named) == len(columns):
        columns = dict(zip(named, columns, strict=True))
    if (
        options.command == "compare"
        and isinstance(sources, list)
        and sources[1:]
        and len(columns) == 1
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
        "missing",
        "time_format",
    )
    return {name: getattr(options, name) for name in same} | {
        "sample_weight": options.weight,
        "predictions": models.sources,
        "on": to_join_keys(options.on),
        "progress": sys.stderr.isatty(),
    }
