"""Building the package: compiling the common kernels, so that a first call need not."""
