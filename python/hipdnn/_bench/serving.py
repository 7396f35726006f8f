"""A server's batches: long-tailed lengths on shuffled pages. Every side replays a CUDA graph."""

# mypy: allow-untyped-calls
from __future__ import annotations

import dataclasses
import functools
import importlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..torch import flash_attn_with_kvcache
from .contest import Call, Contest, Entry, Figure, Options, entries
from .gpu_timers import EVENTS
from .tensors import require_close

# Query heads, K and V heads, and head dim, as in Llama 3 (8B, 70B and 1B, and 70B on eight GPUs),
# Qwen 2.5, Llama 2 and Gemma 2.
HEADS = [
    (32, 8, 128),
    (64, 8, 128),
    (32, 8, 64),
    (8, 1, 128),
    (28, 4, 128),
    (32, 32, 128),
    (16, 8, 256),
]
BATCHES_OF_A_KIND = {
    "decoding": 10,
    "one long": 4,
    "speculative": 4,
    "mixed": 8,
    "chunks": 3,
    "prompts": 3,
}
LARGE_CACHE_BYTES = 200e6
MOST_CACHE_BYTES = 3e9


@dataclasses.dataclass(frozen=True)
class Batch:
    kind: str
    heads: tuple[int, int, int]
    queries: tuple[int, ...]
    keys: tuple[int, ...]  # With those of the queries.
    latent_dim: int = 0  # V is this many columns of K.

    def __str__(self) -> str:
        heads = "{}/{}, {}".format(*self.heads)
        return f"{self.kind}: {len(self.keys)}, {heads}, {sum(self.queries)} x {sum(self.keys)}"

    @property
    def cache_bytes(self) -> int:
        return sum(self.keys) * self.heads[1] * self.heads[2] * (2 if self.latent_dim else 4)

    @property
    def flop(self) -> int:
        scores = sum(q * k - q * (q - 1) // 2 for q, k in zip(self.queries, self.keys, strict=True))
        return 2 * scores * self.heads[0] * (self.heads[2] + (self.latent_dim or self.heads[2]))


def draw_batch(kind: str, rng: np.random.Generator) -> Batch:
    def log_uniform(low: int, high: int) -> int:
        return round(float(low * (high / low) ** rng.random()))

    def long_tailed(count: int, median: int, most: int = 65536) -> list[int]:
        return [int(x) for x in np.clip(median * rng.lognormal(0, 1, count), 16, most)]

    fewest, most = {
        "one long": (8, 128),
        "mixed": (16, 256),
        "chunks": (1, 4),
        "prompts": (1, 16),
    }.get(kind, (1, 256))
    count = log_uniform(fewest, most)
    cached, queries = long_tailed(count, log_uniform(500, 8000)), [1] * count
    if kind == "one long":
        cached = long_tailed(count, 300)
        cached[rng.integers(count)] = log_uniform(20_000, 100_000)
    elif kind == "speculative":
        queries = [int(rng.integers(2, 9))] * count
    elif kind == "mixed":
        for at in rng.choice(count, rng.integers(1, 4), replace=False):
            queries[at], cached[at] = log_uniform(200, 2048), cached[at] * int(rng.integers(2))
    elif kind == "chunks":
        queries = [int(rng.choice([512, 1024, 2048]))] * count
    elif kind == "prompts":
        queries, cached = long_tailed(count, 800, 8192), [0] * count
    keys = tuple(old + new for old, new in zip(cached, queries, strict=True))
    batch = Batch(kind, HEADS[rng.integers(len(HEADS))], tuple(queries), keys)
    return batch if batch.cache_bytes <= MOST_CACHE_BYTES else draw_batch(kind, rng)


def draw_batches(seed: int) -> list[Batch]:
    rng = np.random.default_rng(seed)
    return [draw_batch(kind, rng) for kind, n in BATCHES_OF_A_KIND.items() for _ in range(n)]


def _normal(*dims: int) -> Tensor:
    return torch.randn(dims, dtype=torch.bfloat16, device="cuda")


def _integers(values: Any) -> Tensor:
    return torch.tensor(values, dtype=torch.int32, device="cuda")


class Server:
    """A batch's tensors. K and V lie end to end, and `paged` copies them to a pool."""

    def __init__(self, batch: Batch) -> None:
        heads_q, heads_kv, dim = batch.heads
        self.batch, self.lengths = batch, _integers(batch.keys)
        self.starts_q, self.starts_k = (
            _integers(np.cumsum([0, *x])) for x in (batch.queries, batch.keys)
        )
        self.q, self.k = (
            _normal(sum(batch.queries), heads_q, dim),
            _normal(sum(batch.keys), heads_kv, dim),
        )
        self.v = self.k[..., : batch.latent_dim] if batch.latent_dim else torch.randn_like(self.k)

    def pools(self, page_size: int, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
        """K and V on shuffled pages, and their table."""
        pages = (self.lengths + page_size - 1) // page_size
        is_used = torch.arange(int(pages.max()), device="cuda") < pages[:, None]
        order = torch.randperm(int(pages.sum()), dtype=torch.int32, device="cuda")
        table = torch.zeros_like(is_used, dtype=torch.int32).masked_scatter_(is_used, order)
        sequence = torch.repeat_interleave(self.lengths)
        key = torch.arange(len(self.k), device="cuda") - self.starts_k[sequence]
        rows = table[sequence, key // page_size] * page_size + key % page_size

        def pool(tokens: Tensor) -> Tensor:
            result = tokens.new_zeros((len(order) * page_size, *tokens.shape[1:]))
            result[rows] = tokens
            return result.unflatten(0, (-1, page_size)).to(dtype)

        k, latent_dim = pool(self.k), self.batch.latent_dim
        return k, k[..., :latent_dim] if latent_dim else pool(self.v), table

    def paged(
        self, page_size: int = 16, dtype: torch.dtype = torch.bfloat16, **options: Any
    ) -> Call:
        k, v, table = self.pools(page_size, dtype)
        q, queries = self.q, self.batch.queries
        if min(queries) == max(queries):
            q = q.unflatten(0, (len(queries), -1))
        else:
            options.update(cu_seqlens_q=self.starts_q, max_seqlen_q=max(queries))
        options = {"cache_seqlens": self.lengths, "page_table": table, "causal": True, **options}
        return functools.partial(flash_attn_with_kvcache, q, k, v, **options)

    def flash_attention_3(self) -> Call:
        function = importlib.import_module("fa3_fwd_interface").flash_attn_varlen_func
        lengths = self.starts_q, self.starts_k, max(self.batch.queries), max(self.batch.keys)
        return functools.partial(
            function, self.q, self.k, self.v, *lengths, causal=True, num_splits=0
        )

    def checked(self, call: Call, dtype: torch.dtype = torch.bfloat16) -> Call:
        """Compares the last query of the first, the last and the longest sequence."""
        o, batch = call().flatten(0, -3), self.batch
        for b in {0, len(batch.keys) - 1, int(np.argmax(batch.keys))}:
            row, keys = int(self.starts_q[b + 1]) - 1, slice(*self.starts_k[b : b + 2].tolist())
            k, v = (x[keys].to(dtype).float().transpose(0, 1) for x in (self.k, self.v))
            q = self.q[row].float().unflatten(0, (len(k), -1))
            expected = (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v
            require_close(str(batch), o[row], expected.flatten(0, 1).bfloat16())
        return replayed(call)


def replayed(call: Call) -> Call:
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return lambda: (graph.replay(), call)[0]  # The call keeps its tensors alive.


def _contest(batch: Batch, ours: Call, peers: dict[str, Call], group: str = "") -> Contest:
    is_decoding = max(batch.queries) * batch.heads[0] <= 64 * batch.heads[1]
    work = (batch.cache_bytes, "GB/s") if is_decoding else (batch.flop, "TFLOP/s")
    return Contest(str(batch), *work, ours, peers, group)


def beside_flash_attention_3(options: Options) -> list[Entry]:
    def contests(batch: Batch) -> Iterator[Contest]:
        server = Server(batch)
        peers = {"FlashAttention-3, unpaged": replayed(server.flash_attention_3())}
        yield _contest(batch, server.checked(server.paged()), peers)

    return entries(draw_batches(options.seed), contests)


def features(options: Options) -> list[Entry]:
    """Pages of 1, an FP8 cache and an append beside pages of 16, and those beside a copy."""

    def contests(batch: Batch) -> Iterator[Contest | Figure]:
        server, fp8 = Server(batch), torch.float8_e4m3fn
        usual = server.checked(server.paged())
        yield _contest(batch, server.checked(server.paged(1)), {"pages of 16": usual}, "pages of 1")
        if max(batch.queries) > 1:
            return
        yield Figure(f"{batch}, append with rotary", _append_microseconds(server, usual), "us")
        if batch.cache_bytes > LARGE_CACHE_BYTES:
            copy = functools.partial(torch.empty_like(server.k).copy_, server.k)
            yield _contest(batch, usual, {"a copy": replayed(copy)}, "bandwidth")
            ones = torch.ones(batch.heads[1], device="cuda")
            ours = server.checked(server.paged(16, fp8, k_descale=ones, v_descale=ones), fp8)
            yield _contest(batch, ours, {"our bfloat16": usual}, "FP8")

    return entries(draw_batches(options.seed), contests)


def appending(server: Server) -> Call:
    batch = server.batch
    k, v = (_normal(len(batch.keys), 1, *batch.heads[1:]) for _ in range(2))
    angles = _normal(max(batch.keys), batch.heads[2] // 2)
    tables = {"rotary_cos": angles.cos(), "rotary_sin": angles.sin()}
    return server.paged(k=k, v=v, cache_seqlens=server.lengths - 1, **tables)


def _append_microseconds(server: Server, usual: Call) -> float:
    times = EVENTS.time({"with": replayed(appending(server)), "without": usual}, EVENTS.rounds)
    return 1e3 * float(np.median(np.subtract(times["with"], times["without"])))


def latent_batches(seed: int) -> list[Batch]:
    """DeepSeek's decoding, on one GPU and on eight."""
    keys = np.clip(3000 * np.random.default_rng(seed).lognormal(0, 1, 128), 16, 65536).astype(int)
    return [
        Batch("MLA", (n, 1, 576), (1,) * len(keys), tuple(keys.tolist()), 512) for n in (16, 128)
    ]


def latent_decode(options: Options) -> list[Entry]:
    def contests(batch: Batch) -> Iterator[Contest]:
        server = Server(batch)
        yield _contest(batch, server.checked(server.paged(64)), {})

    return entries(latent_batches(options.seed), contests)
