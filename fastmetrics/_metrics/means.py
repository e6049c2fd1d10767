"""Defines the means of the truth and of the prediction, which describe the rows and judge none."""

from dataclasses import replace

from fastmetrics._engine.metric import Better, mean_of, prediction, truth
from fastmetrics._metrics.names import register

register("mean_true", None, replace(mean_of(truth), better=Better.NEITHER))
register("mean_pred", None, replace(mean_of(prediction), better=Better.NEITHER))
