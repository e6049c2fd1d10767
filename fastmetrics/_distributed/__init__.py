"""Dask and Spark: sources whose partitions are read where they lie."""
