"""Defines the metrics, a family to a module. Importing a family registers its names."""

from fastmetrics._metrics import (  # noqa: F401
    absolute,
    agreement,
    deviance,
    explained,
    means,
    quantile,
    scaled,
    squared,
    uncertain,
)
