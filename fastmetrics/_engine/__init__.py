"""The pipeline between the kernels and the user."""
