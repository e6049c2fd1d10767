"""``fastmetrics score``."""

import csv
import io
import json
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmetrics._api.evaluate import evaluate
from fastmetrics._api.report import Report, columns
from fastmetrics._sources.arrays import OMIT_ADVICE


def _as_csv(report: Report) -> str:
    table = columns(report)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([table, *zip(*(column.tolist() for column in table.values()), strict=True)])
    return text.getvalue().removesuffix("\n")


FORMATS: dict[str, Callable[[Report], str]] = {
    "table": repr,
    "json": lambda report: json.dumps(report.to_dict(), allow_nan=False),
    "csv": _as_csv,
}


def _map_npy(path: str) -> Any:
    """Map a file into memory. This refuses object arrays, so nothing is unpickled."""
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error.strerror or error}.") from None
    except Exception as error:  # a damaged header fails in many ways
        raise ValueError(
            f"{path} is not a whole .npy file of numbers, as numpy.save writes: {error}"
        ) from None


def score(truth: str, pred: str, metrics: str | None, nan_policy: str, form: str) -> None:
    names = None if metrics is None else [name.strip() for name in metrics.split(",")]
    y_true, y_pred = _map_npy(truth), _map_npy(pred)
    try:
        report = evaluate(y_true, y_pred, names, nan_policy=nan_policy)
    except (ValueError, TypeError) as error:
        message = str(error).replace(OMIT_ADVICE, "--nan-policy omit")
        files = {"y_true": truth, "y_pred": pred}
        named = [f"{argument} is {path}" for argument, path in files.items() if argument in message]
        raise ValueError(f"{message} ({', '.join(named)})" if named else message) from None
    print(FORMATS[form](report))
