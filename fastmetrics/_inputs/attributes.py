"""The attributes of a DataArray that say what its values mean, by the CF conventions."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastmetrics._errors import warn_caller
from fastmetrics._inputs.alignment import is_xarray
from fastmetrics._inputs.uncertain import arrays_in, each_array

_FILLS = ("_FillValue", "missing_value")
_UNPACKED = {"scale_factor": 1, "add_offset": 0}
_ENCODING = frozenset([*_FILLS, *_UNPACKED, "_Unsigned"])


def decoded(*arguments: Any) -> list[Any]:
    """Return the arguments, with fill values as NaN and packed values unpacked."""
    return [each_array(_decoded, each) for each in arguments]


def _decoded(array: Any) -> Any:
    if not is_xarray(array) or _ENCODING.isdisjoint(array.attrs):
        return array
    xarray, attrs = sys.modules["xarray"], dict(array.attrs)
    # xarray unpacks into the type of these two, which would hold no NaN if it were an integer.
    attrs |= {k: np.asarray(attrs[k]) * 1.0 for k in _UNPACKED if k in attrs}
    if array.dtype.kind == "f":
        if any(attrs.pop(k, neutral) != neutral for k, neutral in _UNPACKED.items()):
            raise ValueError(
                "A DataArray holds floats and still has the attribute scale_factor or "
                "add_offset, which arithmetic keeps. If its values are still packed, decode them "
                "by xarray.decode_cf; if not, call drop_attrs()."
            )
        with np.errstate(over="ignore"):  # a fill value may be written with more digits than it has
            attrs |= {k: np.asarray(attrs[k], array.dtype)[()] for k in _FILLS if k in attrs}
    stored = xarray.Dataset({"values": xarray.Variable(array.dims, array.data, attrs)})
    others = dict.fromkeys(["decode_times", "decode_timedelta", "decode_coords"], False)
    values = xarray.decode_cf(stored, **others)["values"]
    return xarray.DataArray(values.variable, array.coords, name=array.name)


def warn_of_units(arguments: Mapping[str, Any]) -> None:
    """Warn if two arguments state different units. They may be two spellings of one."""
    units: dict[str, str] = {}
    for name, given in arguments.items():
        for array in filter(is_xarray, arrays_in(given)):
            if stated := str(array.attrs.get("units", "")).strip():
                units.setdefault(stated, name)
    if len(units) > 1:
        (own, first), (other, second), *_ = units.items()
        warn_caller(
            f"The units of {first} are {own!r}, and those of {second} are {other!r}. The values "
            "are scored as they are, so convert one if these differ."
        )
