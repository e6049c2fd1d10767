"""The host's calls to the CUDA driver: contexts, streams, memory, copies and launches."""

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
    """Return the values of a driver call's result, or raise RuntimeError if it failed."""
    status, *values = result
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"The CUDA driver reported {status.name}.")
    return values


def gpu_at(address: int) -> int:
    """Return the number of the GPU whose memory holds an address."""
    _checked(driver.cuInit(0))
    ordinal = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(*_checked(driver.cuPointerGetAttribute(ordinal, address)))


class _Memory:
    """An allocation on the current GPU, which is freed as soon as any thread drops it.

    Numba's own allocations are freed only later, which would starve torch of memory.
    """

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
    """Free an allocation, with the context that made it current for the while."""
    # This fails only where the memory has gone already, as in a forked child.
    if driver.cuCtxPushCurrent(context) == (driver.CUresult.CUDA_SUCCESS,):
        driver.cuMemFree(address)
        driver.cuCtxPopCurrent()


class Gpu:
    """One GPU, with the kernels that have been compiled for it and a reusable workspace.

    Call its other methods only inside `working_after`. They run on one stream, in order.
    `threads` is how many threads of the largest kernel it can run at once.
    """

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
    def working_after(self, streams: Iterable[int]) -> Iterator["Gpu"]:
        """Lock this GPU for work that starts after all that is queued on some streams.

        Leaving the context waits until that work has finished.
        """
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
        """Return a new, uninitialised, C-ordered array of float64 on this GPU."""
        memory = _Memory(8 * math.prod(shape))
        return GpuArray.dense(memory.address, shape, np.dtype(np.float64), self.number, memory)

    def workspace(self, words: int) -> int:
        """Return the address of scratch memory that has room for `words` 8-byte words.

        Call it only once in each `working_after`, since another call may free that memory.
        """
        if self._workspace is None or self._workspace.shape[0] < words:
            self._workspace = self.allocate(words)
        return self._workspace.address

    def upload(self, address: int, values: NDArray[Any]) -> None:
        """Copy a contiguous array from the host to an address on this GPU.

        The array may be changed on return, since the driver stages pageable memory.
        """
        source = values.ctypes.data
        _checked(driver.cuMemcpyHtoDAsync(address, source, values.nbytes, self._stream))

    def download(self, address: int, values: NDArray[Any]) -> None:
        """Fill a contiguous array on the host from an address on this GPU, and wait for it."""
        target = values.ctypes.data
        _checked(driver.cuMemcpyDtoHAsync(target, address, values.nbytes, self._stream))
        self._wait()

    def copy(self, target: int, source: int, nbytes: int) -> None:
        """Copy bytes from one address on this GPU to another."""
        _checked(driver.cuMemcpyDtoDAsync(target, source, nbytes, self._stream))

    def launch(self, kernel: GpuKernel, threads: int, *arguments: Any) -> None:
        """Queue a kernel to run on at least `threads` threads, and compile it on first use.

        An argument that is a pointer is given as its address.
        """
        if kernel not in self._compiled:
            self._compiled[kernel] = cuda.jit(kernel.arguments, lto=False)(kernel.translated())
        if self._stream not in self._streams:
            self._streams[self._stream] = cuda.external_stream(self._stream)
        blocks = max(-(-threads // _THREADS_PER_BLOCK), _LEAST_BLOCKS)
        self._compiled[kernel][blocks, _THREADS_PER_BLOCK, self._streams[self._stream]](*arguments)


_gpu = cache(Gpu)


def gpu_holding(arrays: Iterable[GpuArray]) -> contextlib.AbstractContextManager[Gpu]:
    """Return a context for work on the GPU that holds some arrays, once they are written."""
    first, *others = arrays
    return _gpu(first.gpu).working_after(array.stream for array in (first, *others))
