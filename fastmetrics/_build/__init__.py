"""Compiles the common kernels as the package is built, so that a first call need not."""
