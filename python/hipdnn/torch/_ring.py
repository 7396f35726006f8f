"""Attention over one long sequence whose shards lie on the ranks of a process group.

Queries stay on their rank while keys and values go round the ring. The partial results merge by
their stats. For a causal mask the sequence is cut into 2N chunks, of which rank r takes r and
2N - 1 - r. In that zigzag order, every rank computes half a block at every step.

A large stats has no bits left for the logarithm of a row's sum. So where the scores may be large,
the blocks merge by their maxima and sums, and each block's gradients come from its own stats.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed
from torch.autograd.function import once_differentiable

from .._errors import InvalidGraphError
from .._functional import attention_recipe
from .._functional.attention import run_attention, sdpa_backward
from ._autocast import autocast_down
from ._tensors import accumulator_dtype, plan_options, require_dense

_ALL = slice(None)


def ring_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    scale: float | None = None,
    softcap: float | None = None,
    group: distributed.ProcessGroup | None = None,
    zigzag: bool = False,
) -> Tensor:
    """This rank's shard of the attention over all the ranks' shards, with autograd.

    Every rank of `group`, by default the world, makes the same call and the same backward pass.

    Args:
        q, k, v: [B, H, S / N, D], of the same dims on each of the N ranks. Rank r holds the r-th
            run of the sequence. k and v may have fewer heads than q.
        causal, scale, softcap: As in `attention`.
        zigzag: Rank r holds chunks r and 2N - 1 - r of 2N equal ones, and so does its result. A
            causal call then need not bring the shards into that order and back.
    """
    require_dense(q=q, k=k, v=v)
    q, k, v = autocast_down(q, k, v)
    ring = _Ring(group)
    _check(ring, q, k, v, causal, zigzag)
    options = {"scale": scale, "softcap": softcap}
    reorders = causal and not zigzag and ring.size > 1
    if reorders:
        q, k, v = _Reorder.apply(ring, True, q, k, v)
    is_large = ring.size > 1 and _may_lose_bits(ring, q, k, scale)
    o: Tensor = _RingAttention.apply(q, k, v, ring, bool(causal), is_large, options)
    return _Reorder.apply(ring, False, o)[0] if reorders else o


class _Transfer(NamedTuple):
    requests: list[Any]
    sent: Sequence[Tensor]  # Kept alive until the transfer ends.
    arriving: Sequence[Tensor]

    def wait(self) -> Sequence[Tensor]:
        for request in self.requests:
            request.wait()
        return self.arriving


class _Ring:
    def __init__(self, group: distributed.ProcessGroup | None) -> None:
        if not (distributed.is_available() and distributed.is_initialized()):
            raise InvalidGraphError("call torch.distributed.init_process_group first")
        self.group = distributed.group.WORLD if group is None else group
        self.rank: int = distributed.get_rank(self.group)
        self.size: int = distributed.get_world_size(self.group)
        if self.rank < 0:
            raise InvalidGraphError("this process is not in the group")

    def exchange(
        self, sends: Sequence[tuple[int, Tensor]], receives: Sequence[tuple[int, Tensor]]
    ) -> _Transfer:
        """Starts sending to ranks and receiving from ranks. Those of one pair match in order."""
        sends = [(rank, tensor.contiguous()) for rank, tensor in sends]
        operations = [
            distributed.P2POp(call, x, distributed.get_global_rank(self.group, rank), self.group)
            for call, pairs in ((distributed.isend, sends), (distributed.irecv, receives))
            for rank, x in pairs
            if x.numel()
        ]
        requests = distributed.batch_isend_irecv(operations) if operations else []
        return _Transfer(requests, [x for _, x in sends], [x for _, x in receives])

    def pass_on(self, tensors: Sequence[Tensor]) -> _Transfer:
        """Starts sending tensors to the next rank, and receiving those of the one before."""
        if self.size == 1:
            return _Transfer([], tensors, tensors)
        after, before = (self.rank + 1) % self.size, (self.rank - 1) % self.size
        return self.exchange(
            [(after, x) for x in tensors], [(before, x.new_empty(x.shape)) for x in tensors]
        )

    def visit(self, *tensors: Tensor) -> Iterator[tuple[int, Sequence[Tensor]]]:
        """Each rank's tensors, ours first. The next ones travel while the caller computes."""
        held: Sequence[Tensor] = tensors
        for step in range(self.size):
            transfer = self.pass_on(held) if step + 1 < self.size else None
            try:
                yield (self.rank - step) % self.size, held
            finally:  # A call that every rank refuses leaves nothing in flight.
                if transfer is not None:
                    held = transfer.wait()


def _check(ring: _Ring, q: Tensor, k: Tensor, v: Tensor, causal: bool, zigzag: bool) -> None:
    """All ranks raise or none does, since a transfer that one side does not expect would hang."""
    signature = [causal, zigzag, zlib.crc32(f"{q.dtype} {k.dtype} {v.dtype}".encode())]
    for x in (q, k, v):
        signature += x.shape if x.dim() == 4 else [-1] * 4
    own = torch.tensor(signature, dtype=torch.int64, device=q.device)
    gathered = [torch.empty_like(own) for _ in range(ring.size)]
    distributed.all_gather(gathered, own, ring.group)
    dims = f"q {list(q.shape)}, k {list(k.shape)} and v {list(v.shape)}"
    for rank, theirs in enumerate(torch.stack(gathered).tolist()):
        if theirs != signature:
            raise InvalidGraphError(
                f"every rank needs the same dims, types and mask, but rank {rank} differs from "
                f"rank {ring.rank}, which has {dims}"
            )
    if -1 in signature or 0 in (q.shape[2], k.shape[2]):
        raise InvalidGraphError(f"{dims} must be [B, H, S, D], with S at least 1")
    if causal and q.shape[2] != k.shape[2]:
        raise InvalidGraphError(f"a causal mask needs as many queries as keys, not {dims}")
    if causal and zigzag and q.shape[2] % 2:
        raise InvalidGraphError(
            f"a zigzag shard is two equal chunks, but its length is {q.shape[2]}"
        )


def _may_lose_bits(ring: _Ring, q: Tensor, k: Tensor, scale: float | None) -> bool:
    """Whether the rounding of some score's stats could show in a result of q's type."""
    if q.dtype not in (torch.float16, torch.bfloat16) or not (q.numel() and k.numel()):
        return True
    norms = [torch.linalg.vector_norm(x.detach(), dim=3, dtype=torch.float32).max() for x in (q, k)]
    distributed.all_reduce(norms[1], distributed.ReduceOp.MAX, ring.group)
    largest_score = norms[0] * norms[1] * (q.shape[3] ** -0.5 if scale is None else abs(scale))
    return not largest_score * torch.finfo(torch.float32).eps < torch.finfo(q.dtype).eps / 4


def _chunk_length(chunk: int, shard_length: int) -> int:
    """Of an odd shard's two chunks, the second is the longer."""
    return (shard_length + chunk % 2) // 2


def _reorder(ring: _Ring, to_zigzag: bool, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    last = 2 * ring.size - 1
    in_runs = {chunk: chunk // 2 for chunk in range(last + 1)}
    in_zigzag = {chunk: min(chunk, last - chunk) for chunk in range(last + 1)}
    sources, targets = (in_runs, in_zigzag) if to_zigzag else (in_zigzag, in_runs)
    held, wanted = ([c for c, rank in x.items() if rank == ring.rank] for x in (sources, targets))
    sends, receives, results = [], [], []
    for x in tensors:
        batch, heads, length, features = x.shape
        pieces = dict(zip(held, x.tensor_split([_chunk_length(held[0], length)], 2), strict=True))
        sends += [(targets[chunk], pieces[chunk]) for chunk in held if chunk not in wanted]
        for chunk in wanted:
            if chunk not in held:
                pieces[chunk] = x.new_empty(batch, heads, _chunk_length(chunk, length), features)
                receives.append((sources[chunk], pieces[chunk]))
        results.append([pieces[chunk] for chunk in wanted])
    ring.exchange(sends, receives).wait()
    return tuple(torch.cat(pieces, 2) for pieces in results)


class _Reorder(torch.autograd.Function):  # type: ignore[misc]
    """From runs to zigzag order, or back. The gradient of each is the other."""

    @staticmethod
    def forward(ctx: Any, ring: _Ring, to_zigzag: bool, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.inverse = ring, not to_zigzag
        return _reorder(ring, to_zigzag, tensors)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *_Reorder.apply(*ctx.inverse, *gradients)


def _block(rank: int, source: int, length: int, causal: bool) -> tuple[Any, Any, bool]:
    """Which of a rank's queries see which of `source`'s keys, and whether the block is causal."""
    rows = keys = _ALL
    if causal and source < rank:
        keys = slice(_chunk_length(source, length))
    elif causal and source > rank:
        rows = slice(_chunk_length(rank, length), None)
    return (_ALL, _ALL, rows), (_ALL, _ALL, keys), causal and source == rank


class _RingAttention(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        ctx: Any,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        ring: _Ring,
        causal: bool,
        is_large: bool,
        options: dict[str, Any],
    ) -> Tensor:
        o = q.new_zeros((*q.shape[:3], v.shape[3]), dtype=accumulator_dtype(q))
        # A row's sum of exponentials is sum_exp * exp(maximum).
        maximum, sum_exp = o.new_full((*q.shape[:3], 1), -torch.inf), o.new_zeros((*q.shape[:3], 1))
        results = ("o", "stats", "max", "sum_exp") if is_large else ("o", "stats")
        ctx.block_statistics = {}
        for source, (their_k, their_v) in ring.visit(k, v):
            rows, keys, is_causal = _block(ring.rank, source, q.shape[2], causal)
            inputs = {"q": q[rows], "k": their_k[keys], "v": their_v[keys]}
            if inputs["q"].shape[2] and inputs["k"].shape[2]:
                block_options = options | plan_options() | {"causal": is_causal}
                part, *statistics = run_attention(
                    attention_recipe.sdpa, inputs, results, block_options
                )
                its_maximum, its_sum = statistics[1:] if is_large else (statistics[0], 1)
                highest = torch.maximum(maximum[rows], its_maximum)
                its_sum = its_sum * (its_maximum - highest).exp()
                sum_exp[rows].mul_((maximum[rows] - highest).exp()).add_(its_sum)
                maximum[rows], share = highest, its_sum / sum_exp[rows]
                o[rows].mul_(1 - share).addcmul_(share, part)
                if is_large:
                    ctx.block_statistics[source] = statistics
        o = o.to(q.dtype)
        ctx.save_for_backward(q, k, v, o, maximum, sum_exp)
        ctx.settings = ring, causal, options
        return o

    @staticmethod
    @once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, do: Tensor) -> tuple[Tensor | None, ...]:
        """Adds up the blocks' gradients, each computed from the merged o and stats.

        A block's own stats give the same gradients, if `do` is scaled by its share of each row.
        The accumulators of dk and dv go round the ring one step behind their keys.
        """
        (q, k, v, o, maximum, sum_exp), (ring, causal, options) = ctx.saved_tensors, ctx.settings
        stats = maximum + sum_exp.log()
        dq, *accumulators = (x.new_zeros(x.shape, dtype=stats.dtype) for x in (q, k, v))
        do, transfer = do.contiguous(), _Transfer([], [], accumulators)
        for source, (their_k, their_v) in ring.visit(k, v):
            rows, keys, is_causal = _block(ring.rank, source, q.shape[2], causal)
            inputs = q[rows], their_k[keys], their_v[keys]
            terms: Sequence[Tensor] = ()
            if inputs[0].shape[2] and inputs[1].shape[2]:
                saved = o[rows], do[rows], stats[rows].contiguous()
                if source in ctx.block_statistics:
                    its_stats, its_maximum, its_sum = ctx.block_statistics[source]
                    share = (its_maximum - maximum[rows]).exp() * its_sum / sum_exp[rows]
                    saved = o[rows], (do[rows] * share).to(do.dtype), its_stats
                term, *terms = sdpa_backward(
                    *inputs, *saved, causal=is_causal, **options, **plan_options()
                )
                dq[rows] += term
            arrived = transfer.wait()
            for total, term in zip(arrived, terms, strict=False):
                total[keys] += term
            transfer = ring.pass_on(arrived)
        dk, dv = transfer.wait()
        return dq.to(q.dtype), dk.to(k.dtype), dv.to(v.dtype), None, None, None, None
