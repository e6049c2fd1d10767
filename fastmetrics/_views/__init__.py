"""Views of the caller's arrays as rows by outputs, which kernels can read without a copy."""
