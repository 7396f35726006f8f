"""How NumPy, PyTorch and DLPack name each element type."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from .enums import DataType

# We pack these densely, and no array library does, so their arrays are bytes.
SUB_BYTE_BITS = {DataType.FP4_E2M1: 4, DataType.INT4: 4, DataType.FP6_E2M3: 6, DataType.FP6_E3M2: 6}

# NumPy's type, whose name PyTorch uses too, and DLPack's code.
_TYPES: dict[DataType, tuple[type[Any], int]] = {
    DataType.FLOAT: (np.float32, 2),
    DataType.HALF: (np.float16, 2),
    DataType.BFLOAT16: (ml_dtypes.bfloat16, 4),
    DataType.DOUBLE: (np.float64, 2),
    DataType.UINT8: (np.uint8, 1),
    DataType.INT8: (np.int8, 0),
    DataType.INT32: (np.int32, 0),
    DataType.INT64: (np.int64, 0),
    DataType.BOOLEAN: (np.bool_, 6),
    DataType.FP8_E4M3: (ml_dtypes.float8_e4m3fn, 10),
    DataType.FP8_E4M3_FNUZ: (ml_dtypes.float8_e4m3fnuz, 11),
    DataType.FP8_E5M2: (ml_dtypes.float8_e5m2, 12),
    DataType.FP8_E5M2_FNUZ: (ml_dtypes.float8_e5m2fnuz, 13),
    DataType.FP8_E8M0: (ml_dtypes.float8_e8m0fnu, 14),
}

TO_NUMPY = {data_type: np.dtype(scalar) for data_type, (scalar, _) in _TYPES.items()}
FROM_NUMPY = {dtype: data_type for data_type, dtype in TO_NUMPY.items()}

# DLPack's (code, bits).
TO_DLPACK = {
    data_type: (code, 8 * TO_NUMPY[data_type].itemsize) for data_type, (_, code) in _TYPES.items()
}
FROM_DLPACK = {pair: data_type for data_type, pair in TO_DLPACK.items()}

_FROM_TORCH = {f"torch.{dtype.name}": data_type for dtype, data_type in FROM_NUMPY.items()}


def as_data_type(value: Any) -> Any:
    """The DataType for a dtype of NumPy, PyTorch or JAX. Any other value is returned as it is."""
    if type(value) is DataType:
        return value
    if type(value).__module__ == "torch":
        return _FROM_TORCH.get(str(value), value)
    if isinstance(value, np.dtype) or (isinstance(value, type) and hasattr(value, "dtype")):
        return FROM_NUMPY.get(np.dtype(value), value)
    return value
