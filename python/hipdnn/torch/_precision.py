"""PyTorch's settings for the precision of float32 GEMMs."""

from __future__ import annotations

from typing import Literal

import torch


def allows_tf32(operation: Literal["matmul", "convolution"], like: torch.Tensor) -> bool:
    """Whether PyTorch would run this operation in TF32, on operands of `like`'s type and device."""
    if like.dtype is not torch.float32 or not like.is_cuda:
        return False
    settings = torch.backends.cuda.matmul if operation == "matmul" else torch.backends.cudnn.conv
    return bool(settings.fp32_precision == "tf32")
