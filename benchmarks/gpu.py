"""CUDA tensors, beside torchmetrics and torch. Every time includes waiting for the device."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import torch
import torchmetrics
from torchmetrics import functional

import fastmetrics as fm
from benchmarks.timing import Run, at_least, at_most, best_times, heading, milliseconds, row

ROWS = 2**28
_BATCH_ROWS, _MOST_BATCHES = 4096, 256
_THE_FOUR = ("rmse", "mae", "r2", "explained_variance")


def _four_calls(y: torch.Tensor, p: torch.Tensor) -> list[torch.Tensor]:
    return [
        functional.mean_squared_error(p, y, squared=False),
        functional.mean_absolute_error(p, y),
        functional.r2_score(p, y),
        functional.explained_variance(p, y),
    ]


def _updated(batches: list[tuple[torch.Tensor, torch.Tensor]]) -> list[float]:
    scores = fm.Accumulator(_THE_FOUR)
    for y, p in batches:
        scores.update(y, p)
    return list(scores.result().values())


def _updated_by_peer(
    peer: torchmetrics.MetricCollection, batches: list[tuple[torch.Tensor, torch.Tensor]]
) -> list[torch.Tensor]:
    peer.reset()
    for y, p in batches:
        peer.update(p, y)
    scores = peer.compute()
    return [scores[name] for name in _THE_FOUR]


def _same(ours: Run, theirs: Run) -> None:
    """Loosely: the peers sum float32 in float32, and torch takes the lower median."""
    np.testing.assert_allclose([float(each) for each in theirs()], ours(), rtol=2e-2)


def _report(y: torch.Tensor, p: torch.Tensor, rounds: int, turn: float) -> None:
    def timed(runs: Mapping[str, Run]) -> list[float]:
        _same(runs["ours"], runs["peer"])
        wait = torch.cuda.synchronize if y.is_cuda else torch.cpu.synchronize
        waiting = {name: lambda run=run: (run(), wait()) for name, run in runs.items()}
        return list(best_times(waiting, (), rounds, turn).values())

    dtype = str(y.dtype).removeprefix("torch.")
    ours, peer, floor = timed(
        {
            "ours": lambda: list(fm.evaluate(y, p, _THE_FOUR).values()),
            "peer": partial(_four_calls, y, p),
            "floor": partial(torch.dot, y, p),
        }
    )
    ratios = at_most(ours / floor, 1.5, "x the floor"), at_least(peer / ours, 5, "x torchmetrics")
    row(f"the four, {dtype}", *map(milliseconds, (ours, peer, floor)), "; ".join(ratios))

    ours, peer = timed(
        {
            "ours": lambda: [fm.median_absolute_error(y, p)],
            "peer": lambda: [(y - p).abs().median()],
        }
    )
    row(
        f"MedAE, {dtype}", *map(milliseconds, (ours, peer)), "", at_least(peer / ours, 2, "x torch")
    )

    pieces = (each[: _BATCH_ROWS * _MOST_BATCHES].split(_BATCH_ROWS) for each in (y, p))
    batches = list(zip(*pieces, strict=True))
    members = (
        torchmetrics.MeanSquaredError(squared=False),
        torchmetrics.MeanAbsoluteError(),
        torchmetrics.R2Score(),
        torchmetrics.ExplainedVariance(),
    )
    collection = torchmetrics.MetricCollection(dict(zip(_THE_FOUR, members, strict=True)))
    ours, peer = timed(
        {
            "ours": partial(_updated, batches),
            "peer": partial(_updated_by_peer, collection.to(y.device), batches),
        }
    )
    times = (milliseconds(seconds / len(batches)) for seconds in (ours, peer))
    row(
        f"an update of {_BATCH_ROWS:,} rows, {dtype}",
        *times,
        "",
        f"{peer / ours:.3g}x torchmetrics",
    )


def report(device: str, rows: int, rounds: int, turn: float) -> None:
    name = torch.cuda.get_device_name() if device == "cuda" else device
    heading("GPU", f"{rows:,} rows on {name} (ms)", "fastmetrics", "peer", "floor", "measured")
    torch.manual_seed(0)
    for dtype in (torch.float32, torch.float64):
        y = torch.empty(rows, dtype=dtype, device=device).log_normal_(0, 1)
        _report(y, torch.empty_like(y).log_normal_(0, 0.2).mul_(y), rounds, turn)
