import subprocess
import sys

PROGRAM = """
import sys
import fastmetrics as fm

LOADED_FOR_A_GPU = ("numba.cuda", "fastmetrics._cuda.backend", "fastmetrics._cuda.device")
fm.Accumulator().update([1, 2], [1, 3]).result()
assert not [name for name in sys.modules if name.startswith(LOADED_FOR_A_GPU)]

class OnGpu:
    __cuda_array_interface__ = {"shape": (2,), "typestr": "<f4", "data": (512, False), "version": 3}

sys.modules["numba_cuda"] = None
fm.r2_score(OnGpu(), OnGpu())
"""


def test_cuda_loads_only_for_a_cuda_array_and_is_asked_for_by_name():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert "ImportError: Scoring on a GPU needs numba-cuda: pip install" in done.stderr
