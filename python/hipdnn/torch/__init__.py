"""hipdnn's operations as PyTorch functions, with autograd, autocast and `torch.compile`.

Those that share a name with one in `torch.nn.functional` or FlashAttention take its arguments.
`attention` has every option of `hipdnn.sdpa`.
"""

from importlib.util import find_spec as _find_spec

if _find_spec("torch") is None:
    raise ModuleNotFoundError("hipdnn.torch needs PyTorch: pip install torch", name="torch")

from ._attention import attention
from ._flash import flash_attn_func, flash_attn_varlen_func
from ._sdpa import scaled_dot_product_attention

__all__ = [
    "attention",
    "flash_attn_func",
    "flash_attn_varlen_func",
    "scaled_dot_product_attention",
]
