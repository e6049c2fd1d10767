"""Defines the metrics, a family to a module. Importing a family registers its names."""

from fastmetrics._metrics import (  # noqa: F401
    absolute,
    agreement,
    deviance,
    explained,
    quantile,
    scaled,
    squared,
    uncertain,
)
from fastmetrics._metrics.dropin import DROP_INS
from fastmetrics._publishing import public

for _function in DROP_INS.values():
    public(_function)
