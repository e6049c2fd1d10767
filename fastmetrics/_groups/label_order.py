"""The pattern of numerals, by which labels that are text may be ordered."""

from fastmetrics._groups.labels import NUMERAL as NUMERAL
