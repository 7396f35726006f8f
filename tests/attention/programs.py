"""Seeded random score_mods and mask_mods, and dense float64 attention to check them by.

A function is Python text. hipdnn traces it with NumPy's names, and the reference runs it on
PyTorch's tensors, whose autograd finds the gradients.
"""

import hipdnn
import ml_dtypes
import numpy as np
import torch

TYPES = {"float64": 1e-10, "float32": 3e-5, "float16": 2e-3, "bfloat16": 1.2e-2}

INTEGERS = [
    *("i", "j", "i", "j", "h", "b", "(i - j)", "(j - i)", "ids[b, i]", "ids[b, j]", "wide[j]"),
]
OF_INTEGERS = [
    *("({n} + {n})", "({n} - {n})", "({n} * {n} % 101)", "({n} // 7)", "({n} // 16)", "(-{n})"),
    *("({n} % 5)", "({n} % 8)", "({n} // -3)", "({n} % -6)", "abs({n})", "({n} ^ {n})"),
    *("({n} // (h + 1))", "({n} & 29)", "({n} >> 2)", "xp.maximum({n}, {n})", "(~{n} | 5)"),
    *("xp.where({m}, {n}, {n})", "({n} * 3000000000 % 97)", "ids[0, {n}]"),
]
TRUTHS = [
    *("(j <= i + 40)", "(abs(i - j) < 150)", "(ids[b, i] == ids[b, j])", "(j < 130 * h + 9)"),
    *("flags[j]", "(i // 128 != j // 128)"),
]
OF_TRUTHS = [
    *("({m} & {m})", "({m} | {m})", "({m} ^ {m})", "(~{m})", "({n} >= {n})", "({n} % 3 != 1)"),
]
REALS = [
    "s",
    "s",
    "s",
    "table[h, i - j]",
    "per_head[h]",
    "scalar[b * 0]",
    "table[0, {n}]",
    "pair[i, j]",
]
OF_REALS = [
    *("({x} + {x})", "({x} - 0.5 * {x})", "(xp.tanh({x}) * {x})", "(3 * xp.tanh({x} / 3))"),
    *("({x} / (2 + xp.cos({x})))", "xp.log(1 + {x} ** 2)", "xp.sqrt(2 + xp.sin({x}))"),
    *("xp.exp(-abs({x}))", "xp.maximum({x}, 0.3 - {x})", "xp.where({m}, {x}, {x})", "(-{x})"),
    *("({x} + {n} % 9 * 0.25)", "xp.clip({x}, -1.1, 0.9)", "2 ** xp.tanh({x})"),
    *("xp.log2(1 + abs({x}))", "xp.tan(xp.tanh({x}))", "xp.expm1(xp.sin({x}))"),
]
GRAMMAR = {"n": (INTEGERS, OF_INTEGERS), "m": (TRUTHS, OF_TRUTHS), "x": (REALS, OF_REALS)}


class Draws:
    """As `str.format_map`'s mapping, it draws an expression for each name."""

    def __init__(self, rng, depth):
        self.rng, self.depth = rng, depth

    def __getitem__(self, name):
        forms = GRAMMAR[name][self.depth > 0]
        return forms[self.rng.integers(len(forms))].format_map(Draws(self.rng, self.depth - 1))


class Clamped:
    """A negative index counts from the end. One that is still outside reads the last element."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __getitem__(self, indices):
        inside = []
        indices = indices if isinstance(indices, tuple) else (indices,)
        for index, size in zip(map(torch.as_tensor, indices), self.tensor.shape, strict=True):
            index = torch.where(index < 0, index + size, index)
            inside.append(torch.where((index < 0) | (index >= size), size - 1, index))
        return self.tensor[tuple(inside)]


class Case:
    def __init__(self, seed, dtype, lengths=None, dim=None, score=..., mask=..., **options):
        self.rng = rng = np.random.default_rng(seed)
        self.seed, self.dtype, self.options = seed, dtype, options
        self.queries, self.keys = lengths or map(int, rng.choice([1, 77, 128, 257, 390], 2))
        self.batch, self.heads, self.dim = 2, (4, [4, 2, 1][seed % 3]), dim or 32
        drawn_score = "(0.7 * s + {x})" if seed % 2 else "(s * per_head[h] + {x})"
        self.score = drawn_score.format_map(Draws(rng, 2)) if score is ... else score
        self.mask = Draws(rng, 1 + seed % 2)["m"] if mask is ... else mask
        self.has_blocks = self.mask is not None and seed % 4 != 3

        real = np.float64 if dtype == "float64" else np.float32
        stored = np.dtype(getattr(ml_dtypes, dtype, dtype))
        normal = lambda type, *dims: np.asarray(rng.standard_normal(dims)).astype(type)  # noqa: E731
        lengths = {"q": self.queries, "k": self.keys, "v": self.keys, "do": self.queries}
        self.arrays = {
            name: normal(stored, self.batch, self.heads[name in "kv"], rows, self.dim)
            for name, rows in lengths.items()
        }
        self.captures = {
            "table": normal(stored, 4, 200),
            "per_head": normal(real, 4),
            "scalar": normal(real, 1),
            "pair": normal(real, 50, 60),
            "ids": np.sort(rng.integers(0, 3, (2, max(self.queries, self.keys))), -1).astype(
                np.int32
            ),
            "wide": rng.integers(-(2**40), 2**40, self.keys) // 2**33,
            "flags": rng.random(self.keys) < 0.8,
        }
        floats = ("table", "per_head", "scalar", "pair")
        self.learned = [name for name in floats if name in (self.score or "")]

    def __str__(self):
        sizes = self.queries, self.keys, self.dim
        return f"{self.seed}: {self.dtype} {sizes} {self.score} {self.mask}"

    def functions(self, xp, captures):
        names = {"xp": xp, **captures}
        score_mod = self.score and eval(f"lambda s, b, h, i, j: {self.score}", names)
        return score_mod, self.mask and eval(f"lambda b, h, i, j: {self.mask}", names)

    def dense(self, leaves):
        """The two functions, and the indices to call them on."""
        captures = {name: leaves[name] for name in self.captures}
        functions = self.functions(torch, {n: Clamped(x) for n, x in captures.items()})
        sizes = self.batch, self.heads[0], self.queries, self.keys
        return *functions, [torch.arange(n).view(-1, *[1] * (3 - at)) for at, n in enumerate(sizes)]

    def leaves(self):
        arrays = self.arrays | self.captures
        return {
            name: torch.tensor(x)
            if x.dtype.kind in "ib"
            else torch.tensor(x.astype(float), requires_grad=True)
            for name, x in arrays.items()
        }

    def kinds(self):
        """Found one block at a time, and so not as create_block_mask does."""
        _, mask_mod, indices = self.dense(self.leaves())
        mask = mask_mod(*indices).expand(self.batch, self.heads[0], self.queries, self.keys)
        rows = [
            torch.stack(
                [x.any((2, 3)).byte() + x.all((2, 3)).byte() for x in row.split(128, 3)], -1
            )
            for row in mask.split(128, 2)
        ]
        return torch.stack(rows, 2).numpy()

    def expected(self):
        leaves = self.leaves()
        score_mod, mask_mod, (b, h, i, j) = self.dense(leaves)
        k, v = (leaves[name].repeat_interleave(self.heads[0] // self.heads[1], 1) for name in "kv")
        scores = leaves["q"] @ k.mT / self.dim**0.5
        scores = score_mod(scores, b, h, i, j) if score_mod else scores
        kept = mask_mod(b, h, i, j) if mask_mod else torch.tensor(True)
        kept = (kept & (j <= i) if self.options.get("causal") else kept).expand(scores.shape)
        sees_keys = kept.any(-1, keepdim=True)
        scores = scores.masked_fill(~kept & sees_keys, -torch.inf)
        o = scores.softmax(-1) * sees_keys @ v
        stats = scores.logsumexp(-1, keepdim=True).masked_fill(~sees_keys, -torch.inf)
        inputs = [leaves[name] for name in ("q", "k", "v", *self.learned)]
        gradients = torch.autograd.grad(o, inputs, leaves["do"])
        return [x.detach().numpy() for x in (o, stats, *gradients)]

    def check(self, results):
        limit = TYPES[self.dtype]
        names = "o", "stats", "dq", "dk", "dv", *self.learned
        expected = dict(zip(names, self.expected(), strict=True))
        for (name, exact), ours in zip(expected.items(), results, strict=True):
            ours, is_finite = ours.astype(float), np.isfinite(exact)
            assert np.array_equal(ours[~is_finite], exact[~is_finite]), name
            error = np.linalg.norm(ours[is_finite] - exact[is_finite])
            # A gradient may cancel to nothing, but its terms are of the size of dV's.
            size = np.linalg.norm(exact[is_finite]) + 0.25 * np.linalg.norm(expected["dv"]) * (
                name not in names[:2]
            )
            assert error <= limit * size, f"{name} is off by {error:.3g} in {size:.3g}"


def run(device, engine, case, kinds):
    """o, stats, dq, dk, dv, and the gradients of the captures."""
    put = lambda x: hipdnn.DeviceArray.from_numpy(x, device)  # noqa: E731
    q, k, v, do = map(put, case.arrays.values())
    captures = {name: put(x) for name, x in case.captures.items()}
    score_mod, mask_mod = case.functions(np, {n: hipdnn.captured(x) for n, x in captures.items()})
    options = {"score_mod": score_mod, "engine": engine, **case.options}
    if kinds is None:
        options["mask_mod"] = mask_mod
    else:
        options["block_mask"] = hipdnn.BlockMask(put(kinds), mask_mod)
    o, stats = hipdnn.sdpa(q, k, v, return_stats=True, **options)
    learned = [captures[name] for name in case.learned]
    gradients = hipdnn.sdpa_backward(q, k, v, o, do, stats, gradients_of=learned, **options)
    return [x.numpy() for x in (o, stats, *gradients)]
