"""Seeded calls on a server's cache, and what they must give and leave there, in float64."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

TYPES = {
    "float32": np.float32,
    "float16": np.float16,
    "bfloat16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}


@dataclass(frozen=True)
class Form:
    """What decides the kernels. Sizes and lengths are drawn."""

    dtype: str = "bfloat16"
    cache_type: str | None = None
    dim: tuple = (64, 64)
    page_size: int = 0
    options: str = ""  # words, of those that `Call` looks for

    def __str__(self):
        words = self.dtype, self.cache_type, self.dim[0], f"pages{self.page_size}", self.options
        return "-".join(str(word) for word in words if word).replace(" ", "-")

    def has(self, word):
        return word in self.options.split()


FORMS = [
    Form(dim=(128, 128), page_size=16, options="causal packed append rotary"),
    Form("float16", "e4m3", page_size=3, options="window append rotary interleaved descales index"),
    Form("float32", dim=(21, 10), options="append rotary leftpad index alibi softcap sink"),
    Form(dim=(128, 128), page_size=16, options="causal"),
    Form(dim=(128, 128), page_size=1, options="causal packed"),
    Form("bfloat16", "e4m3", (128, 128), 16, "causal packed append descales sink"),
    Form("bfloat16", "e5m2", (256, 256), 0, "causal append softcap"),
    Form(dim=(576, 512), page_size=64, options="causal latent append"),
    Form("float16", dim=(576, 512), page_size=5, options="packed latent"),
    Form("float16", dim=(72, 40), page_size=8, options="window leftpad append alibi sink"),
    Form("float16", dim=(256, 256), options="causal packed index leftpad descales"),
    Form(dim=(192, 128), page_size=256, options="window packed softcap sink index"),
    Form(dim=(320, 264), page_size=32, options="causal packed"),
    Form(page_size=24, options="append rotary interleaved"),
    Form("bfloat16", "e4m3", (80, 96), 1, "window alibi descales"),
]


class Call:
    """`arrays` has FlashAttention's layouts, under the names of `hipdnn.sdpa`.

    Rows of the cache that no sequence has are NaN, and page ids that none needs are invalid.
    """

    def __init__(self, form, seed, most_keys=200, most_batch=4):
        self.form, self.rng = form, np.random.default_rng(seed)
        rng, dtype = self.rng, TYPES[form.dtype]
        batch = int(rng.integers(1, most_batch + 1))
        heads_kv = 1 if form.has("latent") else int(rng.integers(1, 4))
        group = int(rng.choice([1, 2, 4, 7] if most_keys <= 200 else [1, 4, 5, 8, 16, 96]))
        self.heads = heads_kv * group, heads_kv
        self.draw_lengths(batch, most_keys)

        tokens = (sum(self.queries),) if form.has("packed") else (batch, self.queries[0])
        self.arrays = {"q": self.normal(dtype, *tokens, self.heads[0], form.dim[0])}
        self.values = {"alignment": "bottom_right", "causal": form.has("causal")}
        self.draw_cache(batch)
        if form.has("append"):
            tokens = tokens if form.has("packed") else (batch, self.added[0])
            for name, dim in zip(
                ["k_new", "v_new"], form.dim[: 2 - form.has("latent")], strict=False
            ):
                self.arrays[name] = self.normal(dtype, *tokens, heads_kv, dim)
        self.draw_options(batch)

    def normal(self, dtype, *dims):
        return self.rng.standard_normal(dims, np.float32).astype(dtype)

    def draw_lengths(self, batch, most_keys):
        rng, form = self.rng, self.form
        long_tailed = lambda most: (most ** rng.random(batch)).astype(int)  # noqa: E731
        most_queries = int(rng.choice([1, 6, max(most_keys // self.heads[0], 40)]))
        if form.has("packed"):
            self.queries = np.where(rng.random(batch) < 0.3, long_tailed(most_queries), 1)
            self.queries[rng.integers(batch)] = 0
            self.queries[rng.integers(batch)] = most_queries
            self.added = self.queries
        else:
            self.queries = np.full(batch, rng.integers(1, 1 + min(most_queries, 300)))
            self.added = np.full(batch, rng.choice([1, self.queries[0]]))
        self.added = self.added * form.has("append")
        self.cached = long_tailed(most_keys) - 1
        self.cached[rng.integers(batch)] = rng.integers(most_keys // 2, most_keys)
        self.leftpad = (self.cached * rng.random(batch)).astype(int) * form.has("leftpad")
        # The longest sequence may have no room for all of its new keys.
        rows = max((self.cached + self.added).max() + rng.integers(-2, 3), self.cached.max(), 1)
        self.capacity = -(-rows // (form.page_size or 1)) * (form.page_size or 1)
        self.ends = np.minimum(self.cached + self.added, self.capacity)

    def draw_cache(self, batch):
        rng, form = self.rng, self.form
        entries = batch + 2 * form.has("index")
        self.entry = rng.permutation(entries)[:batch] if form.has("index") else np.arange(batch)
        size = self.page_size = form.page_size or self.capacity
        self.table = np.arange(entries)[:, None]
        pages = entries
        if form.page_size:
            counts = -(-self.ends // size)
            pages = counts.sum() + 2
            self.table = rng.choice([-1, pages, 2**30], (entries, self.capacity // size))
            ids = np.split(rng.permutation(pages), np.cumsum(counts))
            for entry, own in zip(self.entry, ids, strict=False):
                self.table[entry, : len(own)] = own
            self.arrays["page_table"] = self.table.astype(np.int32)
        dtype = TYPES[form.cache_type or form.dtype]
        for name, dim in zip("kv", form.dim[: 2 - form.has("latent")], strict=False):
            cache = self.arrays[name] = np.full((pages, size, self.heads[1], dim), np.nan, dtype)
            for b in range(batch):
                rows = np.arange(self.leftpad[b], self.cached[b])
                cache[self.places(b, rows)] = self.normal(dtype, len(rows), *cache.shape[2:])
        if form.has("latent"):
            self.arrays["v"] = self.arrays["k"][..., : form.dim[1]]

    def draw_options(self, batch):
        rng, form, arrays = self.rng, self.form, self.arrays
        indices = {"seq_len_kv": self.cached}
        if form.has("packed"):
            indices["cu_seqlens_q"] = np.cumsum([0, *self.queries])
            self.values["max_seqlen_q"] = [None, 1, *[int(self.queries.max())] * 3][rng.integers(5)]
        if form.has("index"):
            indices["cache_batch_idx"] = self.entry
        if form.has("leftpad"):
            indices["cache_leftpad"] = self.leftpad
        arrays.update({name: x.astype(np.int32) for name, x in indices.items()})
        if form.has("rotary"):
            pairs = rng.integers(1, form.dim[0] // 2 + 1)
            angles = rng.uniform(0, 7, (self.capacity + self.queries.max(), pairs))
            arrays["rotary_cos"] = np.cos(angles).astype(arrays["q"].dtype)
            arrays["rotary_sin"] = np.sin(angles).astype(arrays["q"].dtype)
            self.values["rotary_interleaved"] = form.has("interleaved")
        uniform = lambda *dims: rng.uniform(0.3, 1.2, dims).astype(np.float32)  # noqa: E731
        if form.has("descales"):
            arrays["descale_q"] = uniform(self.heads[1])
            arrays["descale_k"] = uniform(batch, self.heads[1])
            arrays["descale_v"] = uniform(batch, self.heads[1])
        if form.has("alibi"):
            arrays["alibi_slopes"] = uniform(batch, self.heads[0]) / 16
        if form.has("sink"):
            arrays["sink"] = 3 * uniform(self.heads[0])
        if form.has("window"):
            self.values["window"] = int(rng.integers(self.capacity)), int(rng.integers(3))
        if form.has("softcap"):
            self.values["softcap"] = 2.0
        self.values["scale"] = float(rng.uniform(0.7, 1.3)) / form.dim[0] ** 0.5

    def places(self, b, rows):
        return self.table[self.entry[b], rows // self.page_size], rows % self.page_size

    def tokens_of(self, array, b):
        """A sequence's part of an array that is laid out as q is."""
        if not self.form.has("packed"):
            return array[b]
        return array[slice(*self.arrays["cu_seqlens_q"][b : b + 2])]

    def descale(self, name, b):
        descale = self.arrays.get(f"descale_{name}", 1.0)
        return np.broadcast_to(descale, (len(self.cached), self.heads[1]))[b, :, None]

    def rotated(self, x, positions):
        if not self.form.has("rotary"):
            return x
        cos, sin = (
            self.arrays[f"rotary_{f}"][positions, None].astype(float) for f in ("cos", "sin")
        )
        pair = np.arange(cos.shape[-1])
        a, b = (
            (2 * pair, 2 * pair + 1) if self.form.has("interleaved") else (pair, pair + len(pair))
        )
        turned = (x[..., a] + 1j * x[..., b]) * (cos + 1j * sin)
        x[..., a], x[..., b] = turned.real, turned.imag
        return x

    def check_cache(self, name, after):
        """New rows are right to one rounding, and no other bit has changed."""
        expected = self.arrays[name].copy()
        step = ml_dtypes.finfo(after.dtype)
        for b in range(len(self.cached) * (f"{name}_new" in self.arrays)):
            rows = np.arange(self.cached[b], self.ends[b])
            new = self.tokens_of(self.arrays[f"{name}_new"], b)[: len(rows)].astype(float)
            new = self.rotated(new, rows) if name == "k" else new
            new = new / self.descale(name, b) if self.form.cache_type else new
            written = expected[self.places(b, rows)] = after[self.places(b, rows)]
            limits = {"rtol": 0.51 * float(step.eps), "atol": 1e-6 + float(step.smallest_subnormal)}
            np.testing.assert_allclose(written.astype(float), new, **limits)
        assert after.tobytes() == expected.tobytes(), f"other rows of {name} have changed"

    def attention(self, b, k, v):
        """o [Sq, H, D] and stats [Sq, H], over the cache as it is after the call."""
        form, values, group = self.form, self.values, self.heads[0] // self.heads[1]
        q = self.tokens_of(self.arrays["q"], b).astype(float)
        advances = form.has("causal") or form.has("window")
        q = self.rotated(q, self.cached[b] + np.arange(len(q)) * advances)
        q = q.astype(self.arrays["q"].dtype) * self.descale("q", b).repeat(group, 0).astype(float)
        places = self.places(b, np.arange(self.leftpad[b], self.ends[b]))
        k, v = (x[places].astype(float) * self.descale(n, b) for n, x in (("k", k), ("v", v)))
        q = q.reshape(len(q), self.heads[1], group, form.dim[0]).transpose(1, 2, 0, 3)
        s = values["scale"] * q @ k.transpose(1, 2, 0)[:, None]  # [Hkv, group, Sq, keys]
        if form.has("softcap"):
            s = values["softcap"] * np.tanh(s / values["softcap"])
        queries, per_head = s.shape[2], (*s.shape[:2], 1, 1)
        distance = np.arange(len(k)) - np.arange(len(k) - queries, len(k))[:, None]
        if form.has("alibi"):
            s -= self.arrays["alibi_slopes"][b].reshape(per_head) * abs(distance)
        left, right = values.get("window", (np.inf, 0 if form.has("causal") else np.inf))
        weights = np.exp(s) * ((-left <= distance) & (distance <= right))
        total = weights.sum(-1, keepdims=True)
        if form.has("sink"):
            total += np.exp(self.arrays["sink"].astype(float)).reshape(per_head)
        o = weights @ v.transpose(1, 0, 2)[:, None] / np.maximum(total, 1e-300)
        with np.errstate(divide="ignore"):
            stats = np.log(total).reshape(self.heads[0], queries).T
        return o.reshape(self.heads[0], queries, form.dim[1]).transpose(1, 0, 2), stats

    def check(self, o, stats, k, v):
        """Takes all four in FlashAttention's layouts, with stats laid out as o is."""
        self.check_cache("k", k)
        if not self.form.has("latent"):
            self.check_cache("v", v)
        # The weights and the result are each rounded once, and values reach 4 or so.
        eps = max(float(ml_dtypes.finfo(o.dtype).eps), 2e-6)
        for b in range(len(self.cached)):
            expected_o, expected_stats = self.attention(b, k, v)
            ours = self.tokens_of(o, b).astype(float)
            np.testing.assert_allclose(ours, expected_o, rtol=eps, atol=1.5 * eps)
            # A rotated query that rounds the other way moves its scores.
            limit = eps if self.form.has("rotary") else 1e-4
            np.testing.assert_allclose(self.tokens_of(stats, b)[..., 0], expected_stats, atol=limit)
