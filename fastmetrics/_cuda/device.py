"""All that touches a GPU from the host: its context, streams, memory and launches."""

import contextlib
import math
import threading
import weakref
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmetrics._cuda.toolchain import INSTALL, GpuKernel, cuda, driver, nvvm
from fastmetrics._views.chunk import DEFAULT_STREAM, UNKNOWN_STREAM, GpuArray

_THREADS_PER_BLOCK = 64
# A block of rows and its cells take about 240 registers, and a multiprocessor has 65,536.
# Under a lower limit `ptxas` spills them in the inner loop.
_RESIDENT_THREADS = 256
_LEAST_BLOCKS = 128  # Numba warns of fewer; threads without work return at once
_KEPT_WORKSPACE_BYTES = 2**26


def _checked(result: tuple[Any, ...]) -> list[Any]:
    status, *values = result
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"The CUDA driver reported {status.name}.")
    return values


def gpu_at(address: int) -> int:
    """The number of the GPU whose memory holds an address."""
    _checked(driver.cuInit(0))
    ordinal = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(*_checked(driver.cuPointerGetAttribute(ordinal, address)))


class _Memory:
    """Freed as soon as it is dropped, in any thread. Numba's own would wait, and starve torch."""

    def __init__(self, nbytes: int) -> None:
        (context,) = _checked(driver.cuCtxGetCurrent())
        status, pointer = driver.cuMemAlloc(nbytes)
        if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise MemoryError(
                f"The GPU has no room for {nbytes:,} more bytes. torch.cuda.empty_cache() may "
                "free some, and with quantile_rtol an Accumulator keeps nothing there."
            )
        self.address = int(*_checked((status, pointer)))
        weakref.finalize(self, _free, context, self.address).atexit = False


def _free(context: Any, address: int) -> None:
    # This fails only where the memory has gone already, as in a forked child.
    if driver.cuCtxPushCurrent(context) == (driver.CUresult.CUDA_SUCCESS,):
        driver.cuMemFree(address)
        driver.cuCtxPopCurrent()


class Gpu:
    """One GPU. Its other methods are for use inside `after`, and keep their order."""

    def __init__(self, number: int) -> None:
        if not nvvm.is_available():
            raise ImportError(f"Scoring on a GPU needs CUDA's compiler library, NVVM: {INSTALL}.")
        self.number = number
        self.threads = int(cuda.gpus[number].MULTIPROCESSOR_COUNT) * _RESIDENT_THREADS
        self._lock = threading.Lock()
        self._stream = DEFAULT_STREAM
        self._streams: dict[int, Any] = {}
        self._compiled: dict[GpuKernel, Any] = {}
        self._workspace: GpuArray | None = None

    @contextlib.contextmanager
    def after(self, streams: Iterable[int]) -> Iterator["Gpu"]:
        """Work after all that is queued on some streams. The work is finished on leaving."""
        with self._lock, cuda.gpus[self.number]:
            self._stream, *others = dict.fromkeys(streams)
            if UNKNOWN_STREAM in (self._stream, *others):
                _checked(driver.cuCtxSynchronize())
                self._stream, others = DEFAULT_STREAM, []
            for stream in others:
                _checked(driver.cuStreamSynchronize(stream))
            try:
                yield self
            finally:
                self._wait()
                if self._workspace and self._workspace.nbytes > _KEPT_WORKSPACE_BYTES:
                    self._workspace = None

    def _wait(self) -> None:
        _checked(driver.cuStreamSynchronize(self._stream))

    def allocate(self, *shape: int) -> GpuArray:
        """A new C-ordered array of float64."""
        memory = _Memory(8 * math.prod(shape))
        return GpuArray.dense(memory.address, shape, np.dtype(np.float64), self.number, memory)

    def workspace(self, words: int) -> int:
        """The address of so many 8-byte words. Ask once inside each `after`."""
        if self._workspace is None or self._workspace.shape[0] < words:
            self._workspace = self.allocate(words)
        return self._workspace.address

    def upload(self, address: int, values: NDArray[Any]) -> None:
        """Copy from a contiguous array, which is free again on return, being pageable."""
        source = values.ctypes.data
        _checked(driver.cuMemcpyHtoDAsync(address, source, values.nbytes, self._stream))

    def download(self, address: int, values: NDArray[Any]) -> None:
        """Fill a contiguous array."""
        target = values.ctypes.data
        _checked(driver.cuMemcpyDtoHAsync(target, address, values.nbytes, self._stream))
        self._wait()

    def copy(self, target: int, source: int, nbytes: int) -> None:
        _checked(driver.cuMemcpyDtoDAsync(target, source, nbytes, self._stream))

    def launch(self, kernel: GpuKernel, threads: int, *arguments: Any) -> None:
        """Run at least so many threads. A pointer is given as its address."""
        if kernel not in self._compiled:
            self._compiled[kernel] = cuda.jit(kernel.arguments, lto=False)(kernel.translated())
        if self._stream not in self._streams:
            self._streams[self._stream] = cuda.external_stream(self._stream)
        blocks = max(-(-threads // _THREADS_PER_BLOCK), _LEAST_BLOCKS)
        self._compiled[kernel][blocks, _THREADS_PER_BLOCK, self._streams[self._stream]](*arguments)


_gpu = cache(Gpu)


def holding(arrays: Iterable[GpuArray]) -> contextlib.AbstractContextManager[Gpu]:
    """The GPU that holds some arrays, to work on once they have been written."""
    first, *others = arrays
    return _gpu(first.gpu).after(each.stream for each in (first, *others))
