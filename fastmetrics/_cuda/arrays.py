"""Views of arrays on a GPU: torch's, and any with the CUDA array interface, as CuPy's have."""

import contextlib
import sys
from typing import Any

import numpy as np

from fastmetrics._errors import not_numeric
from fastmetrics._jit import guard
from fastmetrics._recognition import is_instance
from fastmetrics._views.chunk import (
    BFLOAT16,
    DEFAULT_STREAM,
    UNKNOWN_STREAM,
    GpuArray,
    Operand,
    Piece,
)

_WORD = np.dtype(np.uint16)


def of_tensor(name: str, tensor: Any) -> Operand:
    """A dense CUDA tensor, whose values are ready once torch's current stream reaches here."""
    torch = sys.modules["torch"]
    if torch.version.hip:
        raise TypeError(f"Input {name} is on an AMD GPU: pass {name}.cpu().")
    if hasattr(tensor, "wait"):  # the result of a collective that is still running
        tensor = tensor.wait()
    address = tensor.data_ptr()
    if tensor.numel() and address in (0, tensor.storage_offset() * tensor.element_size()):
        raise TypeError(
            f"Input {name} is a {type(tensor).__name__}, which has no memory of its own. Pass a "
            "plain tensor, such as full_tensor() or to_local() gives for a DTensor."
        )
    if tensor.dtype == torch.bfloat16:
        dtype, encoding = _WORD, BFLOAT16
    else:
        dtype, encoding = torch.empty(0, dtype=tensor.dtype, device="cpu").numpy().dtype, None
    strides = tuple(step * dtype.itemsize for step in tensor.stride())
    stream = torch.cuda.current_stream(tensor.device).cuda_stream or DEFAULT_STREAM
    layout = address, tuple(tensor.shape), strides, dtype
    return _operand(name, GpuArray(*layout, tensor.device.index, tensor, stream, encoding))


def _interface(data: Any) -> Any:
    if hasattr(data, "block_until_ready"):  # JAX may not even have queued the work
        data.block_until_ready()
    # CuPy names the current stream of the current device, whichever holds the array.
    with data.device if is_instance(data, "cupy", "ndarray") else contextlib.nullcontext():
        return getattr(data, "__cuda_array_interface__", None)


def of_interface(name: str, data: Any) -> Operand:
    interface = _interface(data)
    if interface is None:
        raise TypeError(
            f"Input {name} is on a GPU, but offers no __cuda_array_interface__. Pass it as "
            "float32 on one device, or copy it to the CPU."
        )
    if interface.get("mask") is not None:
        raise TypeError(f"Input {name} is on a GPU and has a mask: fill what is missing with NaN.")
    address, shape = interface["data"][0], tuple(map(int, interface["shape"]))
    is_bfloat16 = str(getattr(data, "dtype", "")) == BFLOAT16
    dtype = _WORD if is_bfloat16 else np.dtype(interface["typestr"])
    with guard.importing():
        from fastmetrics._cuda import device
    gpu = 0 if 0 in shape else device.gpu_at(address)
    # Only from version 3 does naming no stream promise that the values are ready.
    unnamed = DEFAULT_STREAM if interface["version"] >= 3 else UNKNOWN_STREAM
    array = GpuArray.dense(address, shape, dtype, gpu, data)
    array = array._replace(
        strides=tuple(map(int, interface.get("strides") or array.strides)),
        stream=interface.get("stream") or unnamed,
        encoding=BFLOAT16 if is_bfloat16 else None,
    )
    return _operand(name, array)


def _operand(name: str, array: GpuArray) -> Operand:
    dtype = array.dtype
    if dtype.kind not in "biuf":
        raise not_numeric(name, dtype)
    if 0 in array.shape:  # it has no memory, so it is nowhere
        return Operand(name, array.shape, [Piece(np.empty(array.shape))])
    misaligned = any(each % dtype.itemsize for each in (array.address, *array.strides))
    if misaligned or not dtype.isnative or dtype.itemsize > 8:
        raise TypeError(
            f"Input {name} is on a GPU, in a layout of {dtype.str} that a GPU does not read. "
            "Pass an aligned copy, in float32 or float64."
        )
    return Operand(name, array.shape, [], array)


def check_one_place(operands: list[Operand]) -> None:
    places = [f"GPU {each.on_gpu.gpu}" if each.on_gpu else "the CPU" for each in operands]
    if len(set(places)) > 1:
        each_place = (f"{o.name} is on {place}" for o, place in zip(operands, places, strict=True))
        raise ValueError(
            f"The inputs are on different devices: {', '.join(each_place)}. Move them all to one."
        )


def refused_on_gpu(what: str, advice: str) -> ValueError:
    return ValueError(f"{what} not supported on a GPU. {advice}.")


def refuse_gpu(operand: Operand, function: str) -> None:
    if operand.on_gpu:
        raise refused_on_gpu(f"{function} is", f"Copy {operand.name} to the CPU first")
