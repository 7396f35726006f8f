"""score_mod, mask_mod and block masks, on every engine."""

import pytest

pytest.importorskip("torch")

from attention import programs, table
from attention.engines import SimulatedEngine
from attention.programs import Case

DOCUMENTS = "(ids[b, i] == ids[b, j]) & (j <= i)"


def check(engine, *cases):
    def check_one(case):
        case.check(engine.call(programs.run, case, case.kinds() if case.has_blocks else None))

    engine.for_each(cases, check_one)


@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=table.SIMULATED if n == 1 else table.MORE) for n in range(6)]
)
def test_random_programs(engine, seed):
    if engine.device == "cpu":
        types = ["float64", "float32", "bfloat16"]
        check(engine, *(Case(n, types[n % 3]) for n in range(seed * 3, seed * 3 + 3)))
    elif isinstance(engine, SimulatedEngine):
        check(engine, Case(seed, "float16", (140, 150)))
    else:
        types = ["bfloat16", "float16", "float32"][: 2 + (engine.name == "GPU_ENGINE")]
        sizes = [((390, 700), 64), ((257, 390), 128), ((700, 129), 128), ((77, 1100), 64)]
        check(engine, Case(seed, types[seed % len(types)], *sizes[seed % 4]))


# Each has a path of its own in some kernel.
FORMS = {
    "long-rows": {"lengths": (1500, 1500), "score": None, "mask": DOCUMENTS},
    "narrow-heads": {
        "lengths": (700, 4500),
        "dim": 64,
        "score": None,
        "mask": "(j // 128 + h) % 5 != b",
    },
    "wide-heads": {
        "lengths": (300, 400),
        "dim": 256,
        "score": "s + per_head[h] * (j % 3)",
        "mask": DOCUMENTS,
    },
    "diagonals": {"lengths": (390, 390), "score": "s + table[h, i - j]", "mask": "j <= i"},
    "mask-of-distances": {
        "lengths": (700, 900),
        "score": None,
        "mask": "((i - j + h) % 7 != b) & (abs(j - i) < 333)",
    },
    "look-up-of-distances": {
        "lengths": (390, 1300),
        "dim": 64,
        "score": "s + table[h, j] + table[0, i - j]",
        "mask": "flags[abs(i - j)]",
    },
    "derivative": {"lengths": (390, 390), "score": "2 * xp.tanh(s / 2)", "mask": "j <= i"},
    "small-tanh": {
        "lengths": (390, 390),
        "score": "30 * xp.tanh(s * xp.where(j % 200 == 150, 1.0, 1 / 30))",
        "mask": "j <= i",
    },
    "decoding": {
        "lengths": (3, 5000),
        "score": "s - j % 7 * 0.5",
        "mask": "(j < 9) | (j > 3000 + i)",
    },
    "nothing-visible": {"lengths": (200, 200), "score": None, "mask": "j < 0 * i"},
    "hidden-NaN": {
        "lengths": (200, 200),
        "score": "s * xp.sqrt(xp.where(j <= i, 1, -1 if xp.__name__ == 'numpy' else 1) * 1.0)",
        "mask": "j <= i",
    },
    "beside-causal": {
        "lengths": (390, 390),
        "score": None,
        "mask": "abs(i - j) < 300",
        "causal": True,
    },
    "deterministic": {
        "lengths": (1200, 1200),
        "score": None,
        "mask": DOCUMENTS,
        "deterministic": True,
    },
}


@table.MORE
@pytest.mark.parametrize("form", FORMS)
def test_special_paths(engine, form):
    options = {"dim": 128 if engine.device != "cpu" else 16} | FORMS[form]
    if isinstance(engine, SimulatedEngine):
        if form not in ("decoding", "nothing-visible"):
            pytest.skip("too slow to simulate")
        options["dim"] = 16
    elif engine.device == "cpu":
        options["lengths"] = [min(length, 520) for length in options["lengths"]]
    check(engine, Case(1, "float32" if engine.device == "cpu" else "bfloat16", **options))
