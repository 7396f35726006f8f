"""hipdnn's operations as PyTorch functions, with autograd, autocast and `torch.compile`.

Those that share a name with one in `torch.nn.functional` or FlashAttention take its arguments.
`attention` has every option of `hipdnn.sdpa`.
"""

from importlib.util import find_spec as _find_spec

if _find_spec("torch") is None:
    raise ModuleNotFoundError("hipdnn.torch needs PyTorch: pip install torch", name="torch")

from ._attention import attention
from ._batch_norm import batch_norm
from ._block_masks import create_block_mask, draw_block_mask
from ._convolution import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from ._enable import disable, enable
from ._explain import explain
from ._flash import (
    flash_attn_func,
    flash_attn_kvpacked_func,
    flash_attn_qkvpacked_func,
    flash_attn_varlen_func,
    flash_attn_varlen_kvpacked_func,
    flash_attn_varlen_qkvpacked_func,
    flash_attn_with_kvcache,
)
from ._flash_helpers import apply_rotary_emb, merge_attention, pad_input, unpad_input
from ._flex import flex_attention
from ._linear import linear
from ._pooling import avg_pool1d, avg_pool2d, avg_pool3d, max_pool1d, max_pool2d, max_pool3d
from ._ring import ring_attention
from ._row_norms import layer_norm, rms_norm
from ._sdpa import scaled_dot_product_attention
from ._transformers import register_transformers

__all__ = [
    "apply_rotary_emb",
    "attention",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "create_block_mask",
    "disable",
    "draw_block_mask",
    "enable",
    "explain",
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
    "flex_attention",
    "layer_norm",
    "linear",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "merge_attention",
    "pad_input",
    "register_transformers",
    "ring_attention",
    "rms_norm",
    "scaled_dot_product_attention",
    "unpad_input",
]
