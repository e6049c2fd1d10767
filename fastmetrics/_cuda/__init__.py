"""All the code for NVIDIA GPUs. Only `arrays` can be imported without numba-cuda.

`arrays` describes users' arrays without copying them. `backend` offers the engine the same
operations as the CPU does, of which `reduction` has the main one. `selection` finds exact
quantiles, and `buffering` holds a stream's values for them. Below these, `lanes` shares rows among
threads, `device` calls the driver, and `toolchain` compiles the CPU's functions for a GPU.
"""
