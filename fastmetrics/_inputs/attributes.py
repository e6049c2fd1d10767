"""The attributes of a DataArray that say what its values mean, by the CF conventions."""

import sys
from collections.abc import Mapping

import numpy as np

from fastmetrics._errors import warn_caller
from fastmetrics._inputs.alignment import is_data_array
from fastmetrics._inputs.uncertain import arrays_in, is_dataset, map_arrays
from fastmetrics._recognition import AnyArray

_FILL_ATTRIBUTES = ("_FillValue", "missing_value")
_NEUTRAL_PACKING = {"scale_factor": 1, "add_offset": 0}
_ENCODING_ATTRIBUTES = frozenset([*_FILL_ATTRIBUTES, *_NEUTRAL_PACKING, "_Unsigned"])


def decode_attributes(*arguments: AnyArray) -> list[AnyArray]:
    """Return the arguments, with fill values as NaN and packed values unpacked."""
    return [map_arrays(_decode, argument) for argument in arguments]


def _decode(array: AnyArray) -> AnyArray:
    """Return a decoded copy of a DataArray that has CF encoding attributes; else the argument."""
    if is_dataset(array):  # as the models of `compare` may be
        return array.assign(map_arrays(_decode, dict(array)))
    if not is_data_array(array) or _ENCODING_ATTRIBUTES.isdisjoint(array.attrs):
        return array
    xarray, attrs = sys.modules["xarray"], dict(array.attrs)
    # xarray unpacks into the type of these two, which would hold no NaN if it were an integer.
    attrs |= {key: np.asarray(attrs[key]) * 1.0 for key in _NEUTRAL_PACKING if key in attrs}
    if array.dtype.kind == "f":
        if any(attrs.pop(key, neutral) != neutral for key, neutral in _NEUTRAL_PACKING.items()):
            raise ValueError(
                "A DataArray holds floats and still has the attribute scale_factor or "
                "add_offset, which arithmetic keeps. If its values are still packed, decode them "
                "by xarray.decode_cf; if not, call drop_attrs()."
            )
        with np.errstate(over="ignore"):  # a fill value may be written with more digits than it has
            attrs |= {
                key: np.asarray(attrs[key], array.dtype)[()]
                for key in _FILL_ATTRIBUTES
                if key in attrs
            }
    stored = xarray.Dataset({"values": xarray.Variable(array.dims, array.data, attrs)})
    leave_alone = dict.fromkeys(["decode_times", "decode_timedelta", "decode_coords"], False)
    values = xarray.decode_cf(stored, **leave_alone)["values"]
    return xarray.DataArray(values.variable, array.coords, name=array.name)


def warn_of_units(arguments: Mapping[str, AnyArray]) -> None:
    """Warn if two arguments state different units. They may be two spellings of one."""
    units: dict[str, str] = {}
    for name, given in arguments.items():
        for array in filter(is_data_array, arrays_in(given)):
            if stated := str(array.attrs.get("units", "")).strip():
                units.setdefault(stated, name)
    if len(units) > 1:
        (first_units, first), (second_units, second), *_ = units.items()
        warn_caller(
            f"The units of {first} are {first_units!r}, and those of {second} are "
            f"{second_units!r}. The values are scored as they are, so convert one if these differ."
        )
