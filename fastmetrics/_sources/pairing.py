"""Scoring several models on the same rows."""

import numpy as np

from fastmetrics._backends import blocks, threads
from fastmetrics._sources.arrays import ArraySource

_TASK_ROWS = 2**17


def on_shared_rows(sources: list[ArraySource]) -> list[ArraySource]:
    """Mask the truth wherever any prediction is missing. Each source has one whole output."""
    chunk = sources[0].chunk
    if len(sources) == 1 or not chunk.omit_missing:
        return sources
    mask = np.empty(chunk.rows, dtype=bool)

    def work(task: int) -> None:
        own = mask[task * _TASK_ROWS : (task + 1) * _TASK_ROWS]
        rows = range(1), np.array([task * _TASK_ROWS], dtype=np.int64), len(own)
        truth = blocks.read(chunk.truth, *rows)[:, 0]
        np.isnan(truth, out=own)
        for source in sources:
            own |= np.isnan(blocks.read(source.chunk.prediction, *rows)[:, 0])
        own &= ~np.isinf(truth)  # which must still raise

    threads.each(work, -(-chunk.rows // _TASK_ROWS))
    if not mask.any():
        return sources
    pieces = [
        each._replace(missing=mask[each.row :][: len(each.values)].reshape(each.values.shape))
        for each in chunk.truth.pieces
    ]
    return [source.with_truth(chunk.truth._replace(pieces=pieces)) for source in sources]
