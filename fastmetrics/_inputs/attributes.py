"""The attributes of a DataArray that say what its values mean, by the CF conventions."""

import sys
from collections.abc import Mapping
from typing import Any

from fastmetrics._errors import warn_caller
from fastmetrics._inputs.alignment import is_xarray
from fastmetrics._inputs.uncertain import arrays_in, each_array

_ENCODING = frozenset(["_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned"])


def decoded(*arguments: Any) -> list[Any]:
    """Return the arguments, with fill values as NaN and packed values unpacked."""
    return [each_array(_decoded, each) for each in arguments]


def _decoded(array: Any) -> Any:
    if not is_xarray(array) or _ENCODING.isdisjoint(array.attrs):
        return array
    xarray = sys.modules["xarray"]
    stored = xarray.Dataset({"values": xarray.Variable(array.dims, array.data, array.attrs)})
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
