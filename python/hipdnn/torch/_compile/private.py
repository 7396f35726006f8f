"""The private names of PyTorch's compiler that we use, so that a new release is checked here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._inductor import list_mode_options
from torch._inductor.compile_fx import compile_fx
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.exc import OperatorIssue
from torch._inductor.fx_passes.post_grad import view_to_reshape
from torch._inductor.pattern_matcher import fwd_only
from torch._inductor.virtualized import V
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

__all__ = [
    "CustomGraphPass",
    "compile_fx",
    "get_hash_for_files",
    "list_mode_options",
    "select_decomp_table",
    "tree_leaves",
]

aten = torch.ops.aten

BATCH_NORM = aten._native_batch_norm_legit_functional.default
BATCH_NORM_WITHOUT_STATISTICS = aten._native_batch_norm_legit.no_stats
BATCH_NORM_INFERENCE = aten._native_batch_norm_legit_no_training.default
RMS_NORM, RMS_NORM_BACKWARD = aten._fused_rms_norm.default, aten._fused_rms_norm_backward.default

Operator = torch._ops.OpOverload
HigherOrderOperator = torch._ops.HigherOrderOperator
OperatorPacket = torch._ops.OpOverloadPacket
copy_each, add_to_each = torch._foreach_copy_, torch._foreach_add_
is_graph_kept = torch._C._autograd._get_current_graph_task_keep_graph

if torch.__version__ < "2.13":
    # At an operator's first use, Inductor prints its operands for a log that is off. It follows
    # every path back through our calls, and each residual connection doubles those.
    OperatorIssue.operator_str = staticmethod(lambda target, *operands: f"  target: {target}")


def schema(operator: Any) -> Any:
    return operator._schema


def fake_mode() -> Any:
    """The context in which the graph that Inductor is compiling has its tensors."""
    return V.fake_mode


def decomposed(function: Callable[..., Any], arguments: Sequence[Any]) -> GraphModule:
    """A function of fake tensors, traced with all of Inductor's decompositions."""
    module = fwd_only(function, arguments)
    view_to_reshape(module)
    return module


def example_size(size: Any) -> int:
    """A size, or the value that a symbolic one has in the call that is being compiled."""
    return size if isinstance(size, int) else size.node.hint or 0


def has_fixed_address(placeholder: Node) -> bool:
    """True of parameters, buffers, and tensors given to `mark_static_address`."""
    return bool(placeholder.meta.get("tensor_dict", {}).get("_dynamo_static_input_type"))


def real_tensors() -> Any:
    """A context in which operators compute, even while a graph is being compiled."""
    return torch.utils._python_dispatch._disable_current_modes()


def unowned(tensor: torch.Tensor) -> torch.Tensor:
    """A view that does not keep the tensor's memory from the allocator."""
    owner = tensor.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(
        owner.data_ptr(), tensor.device, owner.nbytes()
    )
    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
    return tensor.detach().new_empty(0).set_(storage, *layout)


def use_count(storage: Any) -> int:
    """One for each tensor that views it, and one for Python's object."""
    return torch._C._storage_Use_Count(storage._cdata)  # type: ignore[no-any-return]


def is_profiling() -> bool:
    return bool(torch.autograd.profiler._is_profiler_enabled)


def is_plain_fake(tensor: torch.Tensor) -> bool:
    """Whether a traced tensor stands for a dense one, and not for a subclass such as DTensor."""
    return type(tensor) is torch._subclasses.FakeTensor and tensor.layout is torch.strided


def is_observed() -> bool:
    """Whether a mode, a transform or a hook expects to see operators or saved tensors."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._autograd._top_saved_tensors_default_hooks(True)
    )
