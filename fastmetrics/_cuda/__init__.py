"""All the code for NVIDIA GPUs. Only `arrays` can be imported without numba-cuda."""
