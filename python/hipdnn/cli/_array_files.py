"""Arrays in files: NumPy's .npz, and the raw buffers of upstream's bundles."""

from __future__ import annotations

import tokenize
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from .._errors import InvalidGraphError
from .._graph.wording import tensor_name
from ..ops.tensor import Tensor
from ._cases import Case
from ._common import named
from ._memory import Array, Arrays, Memory, bytes_of

# What NumPy and zipfile raise for a damaged archive.
_DAMAGE = (ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, tokenize.TokenError)


def read_bundle(case: Case, memory: Memory, tensors: Iterable[Tensor]) -> Arrays:
    """Those of the tensors that have a file."""
    arrays = {}
    for tensor in tensors:
        if path := case.tensor_file(tensor.get_uid()):
            arrays[tensor] = memory.zeros(tensor)
            raw, size = bytes_of(arrays[tensor]), path.stat().st_size
            if size != raw.size and (tensor.ragged_offset is None or size > raw.size):
                raise InvalidGraphError(
                    f"{path} has {size} bytes, and {tensor.label} takes {raw.size}"
                )
            raw[:size] = np.fromfile(path, np.uint8)
    return arrays


def read_npz(path: Path, memory: Memory) -> Arrays:
    """Inputs by name or uid, each in its tensor's type and layout."""
    with path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise InvalidGraphError(f"{path} is not an .npz archive, such as numpy.savez writes")
        file.seek(0)
        try:
            contents = dict(np.load(file, allow_pickle=False))
        except _DAMAGE as error:
            raise InvalidGraphError(f"{path} cannot be read: {error}") from None
    arrays: Arrays = {}
    with named(path):
        for key, values in contents.items():
            tensor = _input_called(key, memory.inputs)
            if tensor in arrays:
                raise InvalidGraphError(f"{tensor.label} is given twice")
            arrays[tensor] = _fitted(np.asarray(values), tensor, memory.zeros(tensor))
    return arrays


def _input_called(key: str, inputs: Sequence[Tensor]) -> Tensor:
    found = [x for x in inputs if x.name == key] or [x for x in inputs if str(x.uid) == key]
    if len(found) > 1:
        raise InvalidGraphError(f'{len(found)} inputs are named "{key}": use their uids')
    if not found:
        known = ", ".join(f"{tensor_name(x)} (uid {x.uid})" for x in inputs[:12])
        raise InvalidGraphError(f'"{key}" is not an input; those are {known}')
    return found[0]


def _fitted(values: Array, tensor: Tensor, array: Array) -> Array:
    label, dtype = tensor.label, array.dtype
    is_raw = values.dtype.kind == "V" and not values.dtype.names and not _is_numpys(dtype)
    if is_raw and values.itemsize == dtype.itemsize:  # as numpy.savez stores bfloat16 and FP8
        values = values.view(dtype)
    elif values.dtype.kind not in "biuf":
        raise InvalidGraphError(f"{label} is {dtype}, and its array holds {values.dtype}")
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
        lost = cast != values if dtype.kind in "biu" else np.isfinite(values) & ~np.isfinite(cast)
    if lost.any():
        raise InvalidGraphError(f"{label} is {dtype}, which cannot hold {values[lost][0]}")
    raw = bytes_of(array).view(dtype)
    if cast.squeeze().shape == array.squeeze().shape:
        array[...] = cast.reshape(array.shape)
    elif tensor.ragged_offset is not None and cast.size <= raw.size:
        raw[: cast.size] = cast.ravel()
    else:
        raise InvalidGraphError(
            f"{label} has dims {list(array.shape)}, and its array has {list(values.shape)}"
        )
    return array


def _is_numpys(dtype: np.dtype[np.generic]) -> bool:
    return dtype.type.__module__ == "numpy"


def write_npz(file: BinaryIO, arrays: Arrays) -> None:
    """bfloat16 and FP8, which the format lacks, are widened to float32."""
    uses = Counter(tensor.name for tensor in arrays)
    # numpy.savez takes the names as keywords, and so mistakes "file" for its own.
    with zipfile.ZipFile(file, "w") as archive:
        for tensor, array in arrays.items():
            key = tensor.name if uses[tensor.name] == 1 and _is_key(tensor.name) else tensor.uid
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.save(member, array if _is_numpys(array.dtype) else array.astype(np.float32))


def _is_key(name: str) -> bool:
    """Whether it can name a file in an archive, and cannot be taken for a uid."""
    is_file_name = 0 < len(name) < 200 and name.isprintable() and not set(name) & set("/\\")
    return is_file_name and not name.lstrip("-").isdigit()
