"""Opening a caller's arrays as a source."""

import sys
from typing import TYPE_CHECKING

from fastmetrics._engine.arrays import source_of
from fastmetrics._engine.batch import Batch
from fastmetrics._engine.executor import Source
from fastmetrics._engine.validation import Arguments, Validator
from fastmetrics._errors import OMIT
from fastmetrics._inputs.binned import Bins, keys_in
from fastmetrics._jit import guard
from fastmetrics._views.chunk import Chunk

if TYPE_CHECKING:
    from fastmetrics._distributed.dask_blocks import BlockSource

# The drop-in functions have no such option, so the advice names a function that has.
_OMIT_IN_EVALUATE = OMIT._replace(python=f"fastmetrics.evaluate with {OMIT.python}")


def open_arrays(
    validator: Validator, given: Arguments, multioutput: object
) -> tuple[Source, Chunk]:
    """Validate arrays, in memory or Dask's. Return their source, and a chunk of its shape."""
    validator, given = validator.pair(given, multioutput)
    if opened := open_if_dask(validator, given):
        return opened
    chunk = validator.to_chunk(*given[:3])
    by = with_edges(validator.function, "by", given.by)
    advice = OMIT if chunk.grid else _OMIT_IN_EVALUATE
    return source_of(Batch(chunk, validator.to_keys(chunk, by), omit_advice=advice)), chunk


def with_edges(function: str, parameter: str, by: object) -> object:
    """Return an argument of keys in memory, with edges in place of each count of bins."""
    if not any(isinstance(key, Bins) for key in keys_in(by)):
        return by
    with guard.importing():
        from fastmetrics._engine.equal_counts import resolve_counts
    return resolve_counts(function, parameter, by)


def open_if_dask(
    validator: Validator, given: Arguments, first_row: int | None = None
) -> tuple["BlockSource", Chunk] | None:
    """Open paired arguments if any is Dask's. Nothing is loaded unless Dask is in use."""
    if "dask" not in sys.modules:
        return None
    with guard.importing():
        from fastmetrics._distributed.dask_arrays import open_dask_arrays
    return open_dask_arrays(validator, given, first_row)
