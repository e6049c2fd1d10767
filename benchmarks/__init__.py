"""Benchmarks against scikit-learn, NumPy, Polars and the time merely to read the data."""
