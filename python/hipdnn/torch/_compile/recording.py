"""A compiled function as CUDA graphs, for one set of sizes and weights.

A replay copies its inputs in and its results out, so the caller never holds memory that a later
replay writes. Gradients may be lent instead. It reads the weights where they are, so it sees every
change to them.
"""

from __future__ import annotations

import contextlib
import itertools
import threading
import warnings
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from ..._arrays.torch_private import empty_strided_gpu, version
from . import private
from .lending import Loan

_CAPTURING = threading.Lock()
_FEW_COPIES = 4  # More than these are quicker in one launch.
_ADVICE = 'To allow that, compile with options={"triton.cudagraphs": False}'


class _Stream:
    """Replays on one stream follow one another, so those of inference can share their memory."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.capturing = torch.cuda.Stream()  # A pool reuses memory only within a stream.
        self.graphs: weakref.WeakSet[Any] = weakref.WeakSet()


_STREAMS: defaultdict[Any, _Stream] = defaultdict(_Stream)


def addresses_of(tensors: Sequence[Tensor]) -> list[int]:
    return [*map(Tensor.data_ptr, tensors)]


class Recording:
    """Raises RuntimeError if the function cannot be captured, and then has had no effect."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Sequence[Any],
        weights: Sequence[int],
        inputs: Sequence[int],
    ) -> None:
        self.addresses = addresses_of([arguments[at] for at in weights])
        self._weights, self._inputs = weights, inputs
        self._stream = _STREAMS[torch.cuda.current_stream()]
        if not _storages(arguments, weights).isdisjoint(_storages(arguments, inputs)):
            raise RuntimeError("an input shares memory with a weight")
        given = self._stand_ins(arguments)
        tensors = [at for at in (*weights, *inputs) if not given[at].is_inference()]
        versions = [version(given[at]) for at in tensors]
        with _CAPTURING, _room_to_spare():
            self._capture(function, given)
        self._written = [
            at for at, old in zip(tensors, versions, strict=True) if version(given[at]) != old
        ]
        if not set(self._written).isdisjoint(inputs):
            raise RuntimeError("it writes to an input that may move: see mark_static_address")
        results = [at for at, each in enumerate(self._results) if isinstance(each, Tensor)]
        if len(_storages(self._results, results) - _storages(given, [*weights, *inputs])) < len(
            results
        ):
            raise RuntimeError("a result shares memory with an argument or with another result")

    def _stand_ins(self, arguments: Sequence[Any]) -> list[Any]:
        """The arguments to capture with. None of them leads autograd to the caller's tensors."""
        given = list(arguments)
        for at in self._weights:
            given[at] = arguments[at].detach()
        with torch.inference_mode(False):  # An inference tensor does not count its changes.
            for at in self._inputs:
                given[at] = arguments[at].new_empty_strided(
                    arguments[at].shape, arguments[at].stride()
                )
        self._buffers = [_without_repeats(given[at]).detach() for at in self._inputs]
        for at in (*self._weights, *self._inputs):
            if arguments[at].requires_grad:
                given[at].requires_grad_()
        return given

    def _capture(self, function: Callable[..., Any], given: list[Any]) -> None:
        sibling = next(iter(self._stream.graphs), None)
        with _captured(self._stream, sibling) as self._forward:
            self._results = function(*given)
        self._stream.graphs.add(self._forward)

    def is_lent_out(self) -> bool:
        return False

    def replay(self, arguments: Sequence[Any]) -> Sequence[Any] | None:
        """The function's results, or None if the recording is in use."""
        with self._stream.lock, torch.no_grad():
            return self.run_forward(arguments)

    def run_forward(self, arguments: Sequence[Any]) -> tuple[Any, ...]:
        for buffer, at in zip(self._buffers, self._inputs, strict=True):
            buffer.copy_(_without_repeats(arguments[at]))
        self._forward.replay()
        if self._written:
            torch.autograd.graph.increment_version([arguments[at] for at in self._written])
        return _copies(self._results)


class TrainingRecording(Recording):
    """Its memory holds one forward pass's activations, until backward has run or no longer can."""

    def _capture(self, function: Callable[..., Any], given: list[Any]) -> None:
        self._activations: Callable[[], object] = lambda: None
        self.differentiated = [
            at for at in (*self._weights, *self._inputs) if given[at].requires_grad
        ]
        with _captured(self._stream, None) as self._forward:
            results = function(*given)
        self.has_gradient = [getattr(each, "requires_grad", False) for each in results]
        roots = [*map(get_gradient_edge, itertools.compress(results, self.has_gradient))]
        # Results are copied out at once, so backward may reuse those that it does not read.
        self._results = [private.unowned(x) if isinstance(x, Tensor) else x for x in results]
        del results
        with _captured(self._stream, self._forward) as self._backward:
            differentiable = itertools.compress(self._results, self.has_gradient)
            self._tangents = [*map(_unfilled_like, differentiable)]
            leaves = [given[at] for at in self.differentiated]
            self._gradients = torch.autograd.grad(roots, leaves, self._tangents, allow_unused=True)
        self._loan: Loan | None = None

    def lend_gradients(self) -> None:
        self._loan = Loan(self._gradients, [*self._tangents, *self._buffers])

    def is_lent_out(self) -> bool:
        return self._loan is not None and self._loan.is_out()

    def replay(self, arguments: Sequence[Any]) -> Sequence[Any] | None:
        with self._stream.lock:
            if self._activations() is not None:
                return None
            if self._loan:
                self._loan.wait_for_readers()
            step = _Step(self, arguments, [arguments[at] for at in self._weights])
            self._activations = weakref.ref(step)
            return _Replay.apply(step, *(arguments[at] for at in self.differentiated))  # type: ignore[no-any-return]

    def run_backward(self, weights: Sequence[Tensor], given: Sequence[Any]) -> tuple[Any, ...]:
        if addresses_of(weights) != self.addresses:
            raise RuntimeError(f"a weight moved between forward and backward. {_ADVICE}")
        gradients = itertools.compress(given, self.has_gradient)
        for tangent, gradient in zip(self._tangents, gradients, strict=True):
            tangent.zero_() if gradient is None else tangent.copy_(gradient)
        self._backward.replay()
        lent = self._loan.tensors if self._loan else {}
        copies = _copies([None if at in lent else x for at, x in enumerate(self._gradients)])
        return tuple(lent[at].detach() if at in lent else x for at, x in enumerate(copies))


@dataclass
class _Step:
    """A forward pass that awaits its backward."""

    recording: TrainingRecording
    arguments: Sequence[Any]
    weights: list[Tensor]


class _Replay(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, step: _Step, *differentiated: Tensor) -> tuple[Any, ...]:
        recording, ctx.step = step.recording, step
        results, step.arguments = recording.run_forward(step.arguments), ()
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*(each for each in step.weights if each.requires_grad))
        pairs = zip(results, recording.has_gradient, strict=True)
        ctx.mark_non_differentiable(*(x for x, has in pairs if isinstance(x, Tensor) and not has))
        return results

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Any, ...]:
        _ = ctx.saved_tensors  # Raises if a weight has changed since forward.
        step, ctx.step = ctx.step, None
        if step is None:
            raise RuntimeError(f"backward ran twice through one replayed forward pass. {_ADVICE}")
        return None, *step.recording.run_backward(step.weights, given)


@contextlib.contextmanager
def _captured(stream: _Stream, sibling: Any) -> Iterator[Any]:
    """A new CUDA graph, in the memory pool of `sibling` if there is one."""
    graph, mode = torch.cuda.CUDAGraph(), torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode|The CUDA Graph is empty")
        pool = sibling and sibling.pool()
        with torch.cuda.graph(graph, pool, stream.capturing, capture_error_mode="thread_local"):
            # A wait must fail before it reaches CUDA, or the capture could never be ended.
            torch.cuda.set_sync_debug_mode("error")
            try:
                yield graph
            finally:
                torch.cuda.set_sync_debug_mode(mode)


@contextlib.contextmanager
def _room_to_spare() -> Iterator[None]:
    """A recording keeps its memory for good, so there must be as much again for everything else."""
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    yield
    if torch.cuda.memory_reserved() - before > torch.cuda.mem_get_info()[0]:
        raise RuntimeError("a recording would keep too much of the GPU's memory")


def _unfilled_like(tensor: Tensor) -> Tensor:
    """Under deterministic algorithms, `empty_like` would put a fill into the graph."""
    strides = torch.empty_like(tensor, device="meta").stride()
    return empty_strided_gpu(tuple(tensor.shape), strides, tensor.dtype)


def _storages(values: Sequence[Any], positions: Sequence[int]) -> set[int]:
    return {values[at].untyped_storage().data_ptr() for at in positions}


def _without_repeats(tensor: Tensor) -> Tensor:
    """One element of each expanded axis, which is all that a copy may write."""
    if 0 not in tensor.stride():
        return tensor
    return tensor[tuple(slice(None if step else 1) for step in tensor.stride())]


def _copies(values: Sequence[Any]) -> tuple[Any, ...]:
    sources = [each for each in values if isinstance(each, Tensor)]
    copies = [*map(torch.empty_like, sources)]
    if len(copies) > _FEW_COPIES:
        private.copy_each(copies, sources)
    else:
        for copy, source in zip(copies, sources, strict=True):
            copy.copy_(source)
    remaining = iter(copies)
    return tuple(next(remaining) if isinstance(each, Tensor) else each for each in values)
