"""A `Gpu` whose memory is the host's, and whose kernels run in Numba's simulator."""

import contextlib

import numpy as np
from numba.cuda.simulator.kernel import FakeCUDAKernel

from fastmetrics._cuda.toolchain import types
from fastmetrics._views.chunk import GpuArray


class Pointer:
    """As a C pointer, but it checks each access against the arrays that the GPU holds."""

    def __init__(self, gpu, address, dtype):
        self.address, self.dtype = address, np.dtype(dtype)
        (base,) = (m for m in gpu.memory if 0 <= address - m.ctypes.data < m.nbytes)
        self._values = base.view(self.dtype)
        self._first = (address - base.ctypes.data) // self.dtype.itemsize

    def _place(self, index):
        assert self._first + index >= 0
        return self._first + index

    def __getitem__(self, index):
        return self._values[self._place(index)]

    def __setitem__(self, index, value):
        self._values[self._place(index)] = value

    def array(self, shape):
        return self._values[self._first :][: np.prod(shape)].reshape(shape)


def _device_function(function):
    """The simulator's wrapper is slow, and serves only to swap the name `cuda`."""
    return FakeCUDAKernel(function, device=True) if "cuda" in function.__globals__ else function


def _with_checked_arrays(function):
    if "carray" in function.__globals__:
        function.__globals__["carray"] = Pointer.array
    return function


class Simulated:
    threads = 6

    def __init__(self, number):
        self.number, self.memory = number, []
        self.launched, self.streams, self.downloaded = set(), [], 0

    def hold(self, nbytes):
        """New memory, full of a pattern that is not zero."""
        self.memory.append(np.full(-(-nbytes // 8) * 8, 0xAB, np.uint8))
        return self.memory[-1]

    @contextlib.contextmanager
    def working_after(self, streams):
        self.streams += streams
        yield self

    def allocate(self, *shape):
        memory = self.hold(8 * int(np.prod(shape)))
        return GpuArray.dense(memory.ctypes.data, shape, np.dtype(float), self.number, memory)

    def workspace(self, words):
        return self.allocate(words).address

    def _bytes(self, address, count):
        return Pointer(self, address, np.uint8).array(count)

    def upload(self, address, values):
        self._bytes(address, values.nbytes)[:] = memoryview(values).cast("B")

    def download(self, address, values):
        self.downloaded += values.nbytes
        memoryview(values).cast("B")[:] = self._bytes(address, values.nbytes)

    def copy(self, target, source, nbytes):
        self._bytes(target, nbytes)[:] = self._bytes(source, nbytes)

    def _argument(self, kind, value):
        if isinstance(kind, types.BaseTuple):
            return tuple(self._argument(*pair) for pair in zip(kind, value, strict=True))
        assert type(value) is int
        return Pointer(self, value, kind.dtype.name) if isinstance(kind, types.CPointer) else value

    def launch(self, kernel, threads, *arguments):
        self.launched.add(kernel)
        function = _with_checked_arrays(kernel.translated(_device_function))
        arguments = [self._argument(*p) for p in zip(kernel.arguments, arguments, strict=True)]
        # One block has spare threads, as on a GPU.
        FakeCUDAKernel(function, device=False)[1 + threads // 2, 2](*arguments)
