"""The metrics, filed by family. Importing a family makes its names known."""

from fastmetrics._metrics import absolute, deviance, explained, quantile, squared

__all__ = ["absolute", "deviance", "explained", "quantile", "squared"]
