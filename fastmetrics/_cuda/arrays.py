"""Describing users' arrays on a GPU as operands, without a copy, and refusing what a GPU cannot do.

It accepts torch's tensors, and any array with the CUDA array interface, as CuPy's have.
"""

import contextlib
import sys
from typing import Any, TypeAlias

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

TorchTensor: TypeAlias = Any
CudaArray: TypeAlias = Any  # an array of CuPy, JAX or another library, on a GPU

_BFLOAT16_WORD = np.dtype(np.uint16)  # NumPy has no bfloat16, so its bits are read as this


def of_tensor(name: str, tensor: TorchTensor) -> Operand:
    """Return an operand that views a dense CUDA tensor of torch's.

    It records torch's current stream, since the values are ready only once that stream's queued
    work is done.
    """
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
        dtype, encoding = _BFLOAT16_WORD, BFLOAT16
    else:
        dtype, encoding = torch.empty(0, dtype=tensor.dtype, device="cpu").numpy().dtype, None
    strides = tuple(step * dtype.itemsize for step in tensor.stride())
    stream = torch.cuda.current_stream(tensor.device).cuda_stream or DEFAULT_STREAM
    shape, gpu = tuple(tensor.shape), tensor.device.index
    return _to_operand(
        name, GpuArray(address, shape, strides, dtype, gpu, tensor, stream, encoding)
    )


def of_interface(name: str, data: CudaArray) -> Operand:
    """Return an operand that views a GPU array through its `__cuda_array_interface__`."""
    if hasattr(data, "block_until_ready"):  # JAX may not even have queued the work
        data.block_until_ready()
    # CuPy names the current stream of the current device, whichever holds the array.
    with data.device if is_instance(data, "cupy", "ndarray") else contextlib.nullcontext():
        interface = getattr(data, "__cuda_array_interface__", None)
    if interface is None:
        raise TypeError(
            f"Input {name} is on a GPU, but offers no __cuda_array_interface__. Pass it as "
            "float32 on one device, or copy it to the CPU."
        )
    if interface.get("mask") is not None:
        raise TypeError(f"Input {name} is on a GPU and has a mask: fill what is missing with NaN.")
    address, shape = interface["data"][0], tuple(map(int, interface["shape"]))
    is_bfloat16 = str(getattr(data, "dtype", "")) == BFLOAT16
    dtype = _BFLOAT16_WORD if is_bfloat16 else np.dtype(interface["typestr"])
    with guard.importing():
        from fastmetrics._cuda import device
    gpu = 0 if 0 in shape else device.gpu_at(address)
    # Only from version 3 does naming no stream promise that the values are ready.
    implied_stream = DEFAULT_STREAM if interface["version"] >= 3 else UNKNOWN_STREAM
    array = GpuArray.dense(address, shape, dtype, gpu, data)
    array = array._replace(
        strides=tuple(map(int, interface.get("strides") or array.strides)),
        stream=interface.get("stream") or implied_stream,
        encoding=BFLOAT16 if is_bfloat16 else None,
    )
    return _to_operand(name, array)


def _to_operand(name: str, array: GpuArray) -> Operand:
    """Wrap a GPU array as an operand. Raise an error if kernels cannot read its dtype or layout."""
    dtype = array.dtype
    if dtype.kind not in "biuf":
        raise not_numeric(name, dtype)
    if 0 in array.shape:  # it has no memory, so it is on no device
        return Operand(name, array.shape, [Piece(np.empty(array.shape))])
    misaligned = any(offset % dtype.itemsize for offset in (array.address, *array.strides))
    if misaligned or not dtype.isnative or dtype.itemsize > 8:
        raise TypeError(
            f"Input {name} is on a GPU, in a layout of {dtype.str} that a GPU does not read. "
            "Pass an aligned copy, in float32 or float64."
        )
    return Operand(name, array.shape, [], array)


def check_same_device(operands: list[Operand]) -> None:
    """Raise ValueError unless the operands are all on the CPU, or all on the same GPU."""
    devices = [f"GPU {operand.on_gpu.gpu}" if operand.on_gpu else "the CPU" for operand in operands]
    if len(set(devices)) > 1:
        listing = ", ".join(
            f"{operand.name} is on {device}"
            for operand, device in zip(operands, devices, strict=True)
        )
        raise ValueError(f"The inputs are on different devices: {listing}. Move them all to one.")


def refused_on_gpu(subject: str, advice: str) -> ValueError:
    """Return the error for a feature that a GPU lacks. `subject` ends in "is" or "are"."""
    return ValueError(f"{subject} not supported on a GPU. {advice}.")


def refuse_gpu(operand: Operand, function: str) -> None:
    """Raise ValueError if an operand is on a GPU, for a `function` that works only on the CPU."""
    if operand.on_gpu:
        raise refused_on_gpu(f"{function} is", f"Copy {operand.name} to the CPU first")
