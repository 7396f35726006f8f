"""Decides when a compiled function is replayed as CUDA graphs. Otherwise it is simply called."""

from __future__ import annotations

import logging
import re
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.utils.weak import WeakIdKeyDictionary

from ..._arrays.torch_private import raw_stream
from . import private
from .nodes import as_list
from .recording import Recording, TrainingRecording, addresses_of

_CALLS_BEFORE_RECORDING = 2  # In a row, with the same sizes and weights.
_BYTES_IN_A_LAUNCH = 4 << 20  # A GPU copies these in about the time that a replay saves on each.
_MOST_RECORDINGS = 16  # For one instance of a module.

# Any other operator may act on the host, where a replay would not repeat it.
_SAFE_NAMESPACES = ("aten", "prims", "hipdnn")
_SAFE_HIGHER_ORDER = ("autograd_function_apply", "flex_attention", "tag_activation_checkpoint")
# The solvers may wait for the GPU inside their libraries, where PyTorch cannot tell.
_UNSAFE_NAMES = re.compile(r"stream|linalg_(?!\w*norm)|cholesky|inverse|svd|det\b|\bqr\b")

_LOG = logging.getLogger("hipdnn")
_NOT_REPLAYED = "a compiled function runs without CUDA graphs: %s"


class Signature(NamedTuple):
    """The GPU of a function that can be captured, and the positions of its arguments by kind."""

    device: torch.device
    weights: list[int]  # Read where they are.
    inputs: list[int]  # Copied to where the recording reads them.
    sizes: list[int]
    operators: int


def signature_of(module: GraphModule) -> Signature | None:
    """None unless all that Dynamo's graph does is launch kernels on one GPU."""
    graphs = [each.graph for each in module.modules() if isinstance(each, GraphModule)]
    nodes = [node for graph in graphs for node in graph.nodes]
    values = [each for node in nodes for each in as_list(node.meta.get("example_value"))]
    tensors = [each for each in values if isinstance(each, Tensor)]
    symbols = [each for each in values if isinstance(each, torch.SymInt | torch.SymFloat)]
    if not all(map(_is_safe_call, nodes)) or not all(map(private.is_plain_fake, tensors)):
        return None
    devices = {each.device for each in tensors if each.is_cuda or each.constant is None}
    if [each.type for each in devices] != ["cuda"] or has_free_unbacked_symbols(tensors + symbols):
        return None
    signature = Signature(
        devices.pop(), [], [], [], sum(node.op.startswith("call") for node in nodes)
    )
    for at, node in enumerate(module.graph.find_nodes(op="placeholder")):
        value = node.meta.get("example_value")
        if isinstance(value, Tensor) and value.is_cuda:
            (signature.weights if private.has_fixed_address(node) else signature.inputs).append(at)
        elif isinstance(value, torch.SymInt | int):
            signature.sizes.append(at)
        else:
            return None
    return signature


def _is_safe_call(node: Node) -> bool:
    target = node.target
    if isinstance(target, private.HigherOrderOperator):
        return target.name() in _SAFE_HIGHER_ORDER
    is_operator = isinstance(target, private.Operator | private.OperatorPacket)
    if is_operator and str(target).partition(".")[0] not in _SAFE_NAMESPACES:
        return False
    return not (node.op.startswith("call") and _UNSAFE_NAMES.search(str(target)))


@dataclass
class _Instance:
    """What one set of weights has seen. Layers of one class share their compiled function."""

    recordings: dict[Any, Recording] = field(default_factory=dict)
    attempts: int = 0
    refused: set[Any] = field(default_factory=set)
    last_call: Any = None
    repeats: int = 0
    result_bytes: int = 0  # Of the last call.


class Replayer:
    def __init__(self, function: Callable[..., Any], signature: Signature) -> None:
        self._function, self._signature = function, signature
        self._instances = WeakIdKeyDictionary()
        self._trains = False
        self._has_run_backward = False  # That compiles, which a capture cannot.
        self._is_refused = False
        self._gradients: list[weakref.ref[Any]] = []  # The storages of the last that were not lent.
        self._keeps_gradients = False  # The caller has held some into the next forward pass.

    def __call__(self, *arguments: Any) -> Any:
        if self._is_refused or private.is_observed() or torch.cuda.is_current_stream_capturing():
            return self._function(*arguments)
        signature = self._signature
        weights = [arguments[at] for at in signature.weights]
        owner = weights[0] if weights else self
        instance = self._instances.get(owner) or self._instances.setdefault(owner, _Instance())
        sizes = tuple(arguments[at] for at in signature.sizes)
        key, addresses = (
            (raw_stream(signature.device.index), sizes, *_settings()),
            addresses_of(weights),
        )
        recording = instance.recordings.get(key)
        if recording is not None and recording.is_lent_out():
            del instance.recordings[key]
            recording, self._keeps_gradients = None, True
        if self._gradients:
            self._keeps_gradients |= any(each() is not None for each in self._gradients)
            self._gradients = []
        if recording is None or recording.addresses != addresses:
            instance.repeats = instance.repeats + 1 if instance.last_call == (key, addresses) else 0
            instance.last_call = key, addresses
            recording = (
                self._record(instance, key, arguments) if self._is_due(instance, key) else None
            )
        if recording is not None and (results := recording.replay(arguments)) is not None:
            return results
        results = self._function(*arguments)
        instance.result_bytes = _bytes_of(results)
        if not (self._has_run_backward and self._keeps_gradients):
            self._watch_backward(results)
        return results

    def _is_due(self, instance: _Instance, key: Any) -> bool:
        return (
            instance.repeats >= _CALLS_BEFORE_RECORDING
            and instance.attempts < _MOST_RECORDINGS
            and key not in instance.refused
            and self._trains == self._has_run_backward
        )

    def _record(self, instance: _Instance, key: Any, arguments: Sequence[Any]) -> Recording | None:
        instance.attempts += 1
        instance.recordings.pop(key, None)
        if self._trains:
            instance.recordings.clear()  # Each holds the memory of all its activations.
            if torch.distributed.is_available() and torch.distributed.is_initialized():
                self._refuse("sharding may move the weights between forward and backward")
                return None
        device, weights, inputs, _, operators = self._signature
        kind = TrainingRecording if self._trains else Recording
        try:
            if self._copied_bytes(instance, arguments) > operators * _BYTES_IN_A_LAUNCH:
                raise RuntimeError(
                    "copying its inputs and results would take longer than launching"
                )
            with torch.cuda.device(device):
                recording = kind(self._function, arguments, weights, inputs)
        except RuntimeError as error:
            instance.refused.add(key)
            _LOG.info(_NOT_REPLAYED, str(error))
            return None
        if isinstance(recording, TrainingRecording) and not self._keeps_gradients:
            recording.lend_gradients()
        instance.recordings[key] = recording
        return recording

    def _copied_bytes(self, instance: _Instance, arguments: Sequence[Any]) -> int:
        inputs = [arguments[at] for at in self._signature.inputs]
        if not self._trains:
            return _bytes_of(inputs) + instance.result_bytes
        copied = arguments if self._keeps_gradients else ()
        gradients = [each for each in copied if getattr(each, "requires_grad", False)]
        return _bytes_of([*inputs, *gradients]) + 2 * instance.result_bytes

    def _watch_backward(self, results: Sequence[Any]) -> None:
        for node in {each.grad_fn for each in results if isinstance(each, Tensor)} - {None}:
            self._trains = True
            node.register_prehook(self._note_backward)
            node.register_hook(self._note_gradients)

    def _note_backward(self, given: Any) -> None:
        if private.is_graph_kept():
            self._refuse("its backward pass retains the graph")
        self._has_run_backward = True

    def _note_gradients(self, gradients: Sequence[Tensor | None], given: Any) -> None:
        self._gradients = [weakref.ref(x.untyped_storage()) for x in gradients if x is not None]

    def _refuse(self, reason: str) -> None:
        self._is_refused = True
        _LOG.info(_NOT_REPLAYED, reason)


def _bytes_of(values: Sequence[Any]) -> int:
    return sum(each.nbytes for each in values if isinstance(each, Tensor))


def _settings() -> tuple[Any, ...]:
    """Those that choose our kernels at each call, and for which Dynamo does not compile again."""
    backends = torch.backends
    precisions = backends.cudnn.conv.fp32_precision, backends.cuda.matmul.fp32_precision
    return *precisions, backends.cudnn.deterministic
