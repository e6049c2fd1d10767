import importlib.util
from importlib import import_module

import numpy as np
import pytest

HAS_PACKAGE = importlib.util.find_spec("numba_cuda") is not None

collect_ignore = ["simulator.py"]  # the search for doctests would import it


@pytest.fixture(autouse=True)
def needs_the_package():
    if not HAS_PACKAGE:
        pytest.skip("numba-cuda is large: `nox -s cuda` installs it")


@pytest.fixture
def cuda():
    """Numba's module, where it has a GPU."""
    cuda = import_module("fastmetrics._cuda.device").cuda
    if not cuda.is_available():
        pytest.skip("there is no CUDA device")
    cuda.current_context()  # which Numba needs to free the tests' arrays
    return cuda


class JoinedName:
    """An array that offers the CUDA array interface, and like CuPy's refuses to be copied."""

    def __init__(self, owner, **interface):
        self.owner = owner
        self.__cuda_array_interface__ = {"version": 3, **interface}

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")


def _mover(place):
    def to_gpu(values, gpu=0, **interface):
        """Copy all the memory under an array, and keep its strides."""
        values = base = np.asarray(values)
        while isinstance(base.base, np.ndarray):
            base = base.base
        owner, address = place(np.frombuffer(base.tobytes("A") or b"0", np.uint8), gpu)
        layout = {"shape": values.shape, "strides": values.strides, "typestr": values.dtype.str}
        data = (address + values.ctypes.data - base.ctypes.data, False)
        return JoinedName(owner, data=data, **layout | interface)

    return to_gpu


@pytest.fixture
def simulated(monkeypatch):
    """Two simulated GPUs, on which a few dozen rows take every path that millions would."""
    from tests.cuda.simulator import Simulated

    gpus = [Simulated(0), Simulated(1)]

    def gpu_at(address):
        owners = (g for g in gpus for m in g.memory if 0 <= address - m.ctypes.data < m.nbytes)
        return next(owners).number

    def place(data, gpu):
        memory = gpus[gpu].hold(len(data))
        memory[: len(data)] = data
        return memory, memory.ctypes.data

    monkeypatch.setattr(import_module("fastmetrics._cuda.device"), "_gpu", gpus.__getitem__)
    monkeypatch.setattr(import_module("fastmetrics._cuda.device"), "gpu_at", gpu_at)
    monkeypatch.setattr(import_module("fastmetrics._cuda.reduction"), "_FAN_IN", 2)
    monkeypatch.setattr(import_module("fastmetrics._cuda.reduction"), "_HOST_CELLS", 2)
    monkeypatch.setattr(import_module("fastmetrics._cuda.selection"), "_SAMPLE_ROWS", 100)
    monkeypatch.setattr(import_module("fastmetrics._cuda.selection"), "_SAMPLED_FROM_ROWS", 300)
    to_gpu = _mover(place)
    to_gpu.gpus = gpus
    return to_gpu


@pytest.fixture
def real(cuda):
    def place(data, gpu):
        with cuda.gpus[gpu]:
            owner = cuda.to_device(data.copy())
            return owner, owner.__cuda_array_interface__["data"][0]

    return _mover(place)


def pytest_collection_modifyitems(items):
    for item in items:
        if "simulated" in item.name or "simulated" in getattr(item, "fixturenames", ()):
            # The simulator's arithmetic is NumPy's, which warns where a GPU's is silent.
            item.add_marker(pytest.mark.filterwarnings("ignore:.*encountered in:RuntimeWarning"))


@pytest.fixture(params=["simulated", "real"])
def to_gpu(request):
    return request.getfixturevalue(request.param)
