"""The table of cases that every engine runs.

A row is one configuration (types, head dims, features and direction), and so one set of GPU
kernels, at several shapes.
"""

import numpy as np
import pytest
from hipdnn import AttentionImplementation, DataType

from attention.case import Case
from attention.storage import BHSD, BSHD

SMOKE, SIMULATED, MORE = pytest.mark.smoke, pytest.mark.simulated, pytest.mark.more_kernels
GPU_ENGINES = [pytest.param(name, marks=pytest.mark.gpu) for name in ("portable", "hopper")]

# Queries and keys around the tile sizes, 64 to 192, and their multiples.
TILE_EDGES = [
    (1, 1), (63, 65), (64, 64), (65, 63), (79, 81), (97, 95), (113, 111), (127, 129), (128, 128),
    (129, 127), (159, 161), (177, 175), (191, 193), (193, 191), (255, 385), (384, 256), (385, 257),
]  # fmt: skip
SOME_SHAPES = [(33, 47), (129, 65), (70, 257), (321, 450)]


def sized(case, seq, **changes):
    """The case at another size. Lengths, if it has them, follow."""
    case = case.but(seq=seq, seed=sum(seq), **changes)
    rng = np.random.default_rng(case.seed)

    def lengths(given, longest):
        if given is None:
            return None
        return (longest, *rng.integers(0, longest + 1, case.batch - 1).tolist())

    return case.but(
        lengths_q=lengths(case.lengths_q, seq[0]), lengths_kv=lengths(case.lengths_kv, seq[1])
    )


def at_shapes(case, shapes=SOME_SHAPES, **changes):
    """At each shape, in BHSD and BSHD by turns unless the case has a layout of its own."""
    layouts = (BHSD, BSHD) if case.layout == BHSD else (case.layout,) * 2
    return [sized(case, seq, layout=layouts[n % 2], **changes) for n, seq in enumerate(shapes)]


def many_tiles(case):
    """With more tiles than an H100 has SMs, so that persistent blocks take several."""
    group = case.heads[0] // case.heads[1]
    return sized(case, (200, 140), batch=9, heads=(16, 16 // group, 16 // group))


def tile_edges(case):
    return [*at_shapes(case, TILE_EDGES, batch=1), sized(case, (700, 900), batch=1)]


def both_alignments(cases):
    return [case.but(bottom_right=n % 3 > 0) for n, case in enumerate(cases)]


def windows(case):
    bounds = [(0, 0), (1, 0), (17, 5), (64, 0), (127, 128), (200, 1), (10**6, 10**6)]
    shapes = [(40, 60), (150, 130), (300, 420)]
    cases = [
        shaped
        for left, right in bounds
        for shaped in at_shapes(case.but(left=left, right=right), shapes, batch=1)
    ]
    return [case.but(bottom_right=n % 2 == 1) for n, case in enumerate(cases)]


def decode(case):
    shapes = [(1, 1), (1, 63), (1, 257), (1, 3000), (2, 1025), (5, 700), (16, 513)]
    return [*at_shapes(case, shapes), sized(case, (1, 5000), batch=1)]


def bias_shapes(case):
    shapes = ["bhqk", "1hqk", "b1qk", "11qk", "b11k", "1h1k", "bhq1", "hqk", "qk", "k", "1"]
    sizes = [(33, 47), (130, 200), (72, 136)]
    return [sized(case, sizes[n % 3], bias=bias) for n, bias in enumerate(shapes)]


def key_masks(case):
    """Padding on the right, on the left and on both sides, then holes, and no key at all."""

    def pad(p):
        keys = np.arange(n := p.k.shape[2])
        p.bias[:3, 0, 0] = keys < n * 0.6, keys > n * 0.45, abs(keys - n / 2) < n / 8
        p.bias[4] = False

    return both_alignments(at_shapes(case, batch=5, bias="b11k", bias_type="BOOLEAN", edit=pad))


def row(name, cases, *marks):
    return pytest.param(cases, id=name, marks=marks)


STATS = ("stats",)
LENGTHS = {"batch": 4, "lengths_q": (), "lengths_kv": ()}  # sized() draws them
GROUPED = (4, 2, 2)

# Configurations that the edge tests share with the table, and so compile once.
PLAIN = Case(extras=STATS)
CAUSAL = Case("HALF", dim=(128, 128), heads=GROUPED, causal=True, extras=STATS)
WINDOW = PLAIN.but(left=17, right=5)
PADDED = CAUSAL.but(bottom_right=True, **LENGTHS)
PACKED = PLAIN.but(causal=True, bottom_right=True, batching="packed", **LENGTHS)
RAGGED = Case("HALF", batching="ragged", extras=STATS, **LENGTHS)
BIASED = PLAIN.but(bias="bhqk", bias_type="FLOAT")
DROPOUT = PLAIN.but(dropout=0.3)
PAGED = Case(dim=(128, 128), heads=(8, 2, 2), page_size=(16, 16), **LENGTHS)
FLOAT = Case("FLOAT", dim=(40, 24), causal=True, extras=STATS)
WIDE_FLOAT = FLOAT.but(dim=(136, 200), batch=1)  # which some GPUs multiply in TF32 parts
MODIFIED = Case(dim=(128, 128), heads=(6, 2, 2), alibi=True, softcap=2.5, sink=True, extras=STATS)
FP8 = Case("FP8_E4M3", dim=(128, 128), out_type="BFLOAT16", fp8_scales=True, extras=STATS)
EVERYTHING = Case(
    "HALF", heads=(6, 2, 3), dim=(24, 40), scale=0.3, scalars="device", softcap=4.0, alibi=True,
    sink=True, left=50, right=20, bottom_right=True, bias="1hqk", dropout=0.2, **LENGTHS,
)  # fmt: skip


def backward(case, *extras):
    return case.but(backward=True, extras=extras)


FORWARD = [
    row("d64", [*tile_edges(PLAIN), many_tiles(PLAIN)], SMOKE),
    row("d64-causal", both_alignments(tile_edges(Case("HALF", causal=True)))),
    row("d96-causal", both_alignments(tile_edges(CAUSAL.but(dtype="BFLOAT16", dim=(96, 96))))),
    row("d96", tile_edges(Case("HALF", dim=(96, 96))), MORE),
    row("d128", tile_edges(Case(dim=(128, 128), scale=0.05))),
    row("d128-causal", [
        *both_alignments(tile_edges(CAUSAL)), many_tiles(CAUSAL),
    ], SMOKE, SIMULATED),
    row("d192-128-causal", both_alignments(tile_edges(PLAIN.but(dim=(192, 128), causal=True)))),
    row("d192-128", at_shapes(Case("HALF", dim=(192, 128))), MORE),
    row("d256", tile_edges(PLAIN.but(dim=(256, 256)))),
    row("d256-causal", both_alignments(at_shapes(CAUSAL.but(dim=(256, 256)))), MORE),
    row("d8", at_shapes(Case(dim=(8, 8))), MORE),
    row("d72-40", at_shapes(CAUSAL.but(dim=(72, 40)))),
    row("d136-200", at_shapes(PLAIN.but(dim=(136, 200))), MORE),
    row("d1", at_shapes(Case("HALF", dim=(1, 1))), MORE),
    row("d37-19", at_shapes(PLAIN.but(dim=(37, 19)))),
    row("d512", at_shapes(Case(dim=(512, 512), batch=1), SOME_SHAPES[:3]), MORE),
    row("float", both_alignments(tile_edges(FLOAT))),
    row("float-d128", at_shapes(Case("FLOAT", dim=(128, 128))), MORE),
    row("float-d64-long", [
        sized(FLOAT.but(dim=(64, 64), causal=False), seq, batch=1)
        for seq in [(100, 9000), (700, 900)]
    ]),
    row("float-everything", at_shapes(EVERYTHING.but(dtype="FLOAT", dim=(72, 40))), MORE),
    row("float-d256", both_alignments(at_shapes(FLOAT.but(dim=(256, 200)))), MORE),
    row("float-wide-everything", at_shapes(
        EVERYTHING.but(dtype="FLOAT", dim=(40, 264))
    ), MORE, SIMULATED),
    row("float-d192-128", at_shapes(Case("FLOAT", dim=(192, 128))), MORE),
    row("float-d512", at_shapes(Case("FLOAT", dim=(512, 512), batch=1), SOME_SHAPES[:2]), MORE),
    row("double", at_shapes(FLOAT.but(dtype="DOUBLE")), MORE),
    row("head-groups", [
        sized(CAUSAL, seq, heads=heads, batch=1)
        for heads in [(1, 1, 1), (3, 1, 1), (8, 1, 1), (10, 2, 2), (14, 2, 2)]
        for seq in [(20, 50), (150, 200)]
    ]),
    row("unequal-heads", at_shapes(PLAIN.but(heads=(6, 2, 3)))),
    row("negative-and-zero-scale", [
        sized(case, seq, scale=scale, batch=1)
        for case in (CAUSAL, PLAIN) for scale in (-0.1, 0.0) for seq in [(70, 90), (321, 450)]
    ]),
    row("scale-tensor", [
        PLAIN.but(scale=0.2, scalars=source) for source in ("device", "constant", "runtime")
    ]),
    row("stats-rank-3", at_shapes(PLAIN.but(stats_rank=3, layouts={"stats": BSHD}))),
    row("float-output-half-stats", at_shapes(PLAIN.but(out_type="FLOAT", stats_type="HALF")), MORE),
    row("window", [*windows(WINDOW), many_tiles(WINDOW)], SMOKE),
    row("left-bound", both_alignments(at_shapes(PLAIN.but(left=40, right=-1))), MORE),
    row("right-bound", both_alignments(at_shapes(CAUSAL.but(causal=False, left=-1, right=70)))),
    row("hints", [
        PLAIN.but(attributes=hint) for hint in [
            {"mma_core_mode": DataType.FLOAT}, {"mma_core_mode": DataType.BFLOAT16},
            {"implementation": AttentionImplementation.COMPOSITE},
            {"paged_attention_max_seq_len_kv": 256},
        ]
    ]),
    row("causal-overrides-right-bound", at_shapes(WINDOW.but(causal=True))),
    row("lengths", [*both_alignments(at_shapes(PADDED)), many_tiles(PADDED)], SMOKE),
    row("one-length", [
        *at_shapes(PADDED.but(lengths_q=None)), *at_shapes(PADDED.but(lengths_kv=None)),
    ]),
    row("packed", [*both_alignments(at_shapes(PACKED)), many_tiles(PACKED)], SMOKE),
    row("ragged", at_shapes(RAGGED)),
    row("ragged-with-lengths", at_shapes(PADDED.but(batching="ragged with lengths")), MORE),
    row("bias", [*bias_shapes(BIASED), sized(BIASED, (320, 448))], SMOKE),
    row("bias-16-bit", both_alignments(bias_shapes(CAUSAL))),
    row("bias-boolean", bias_shapes(BIASED.but(bias_type="BOOLEAN"))),
    row("key-mask", [*key_masks(PLAIN), many_tiles(PLAIN.but(bias="b11k", bias_type="BOOLEAN"))]),
    row("key-mask-causal-dropout", key_masks(CAUSAL.but(dropout=0.2)), MORE),
    row("alibi-softcap-sink", both_alignments(at_shapes(MODIFIED))),
    row("alibi", both_alignments(at_shapes(CAUSAL.but(alibi=True, heads=(12, 4, 4)))), MORE),
    row("alibi-slopes", both_alignments([
        case for slopes in ("bh11", "h11") for case in at_shapes(MODIFIED.but(slopes=slopes))
    ])),
    row("softcap", at_shapes(WINDOW.but(softcap=1.5)), MORE),
    row("sink", at_shapes(PADDED.but(sink=True)), MORE),
    row("dropout", [*at_shapes(DROPOUT), many_tiles(DROPOUT)]),
    row("dropout-seeds", [
        DROPOUT.but(scalars=source, dropout_seed=seed, dropout=p)
        for source, seed, p in [
            ("constant", (-1, -1), 0.9), ("runtime", (2**62, 0), 0.01), ("device", (0, 1), 0.5),
        ]
    ]),
    row("dropout-of-zero", [PLAIN.but(dropout=0.0)]),
    row("rng-dump-without-dropout", [PLAIN.but(extras=("rng_dump",))], MORE),
    row("dropout-mask", [
        *at_shapes(PLAIN.but(dropout_mask="bhqk", dropout=0.25), SOME_SHAPES[:2]),
        *at_shapes(PLAIN.but(dropout_mask="11qk", dropout_scales=(1.5, None)), SOME_SHAPES[2:]),
    ], MORE),
    row("dropout-mask-float", at_shapes(
        FLOAT.but(dropout_mask="b1qk", dropout_mask_type="FLOAT")
    ), MORE),
    row("max-sum-exp-rng-dump", at_shapes(
        PADDED.but(dropout=0.4, sink=True, extras=("stats", "max", "sum_exp", "rng_dump"))
    ), MORE),
    row("block-mask", [
        *at_shapes(PLAIN.but(block_mask=True)), sized(PLAIN, (260, 1300), block_mask=True),
    ]),
    row("block-mask-causal-lengths", at_shapes(PADDED.but(block_mask=True)), MORE),
    row("paged", [
        sized(PAGED, seq, page_size=(size, size))
        for size in (1, 7, 16, 64, 256) for seq in [(3, 50), (1, 600), (130, 300)]
    ], SMOKE),
    row("paged-apart", [
        sized(PAGED, seq, page_size=sizes)
        for sizes in [(16, None), (None, 32), (64, 24)] for seq in [(3, 50), (130, 300)]
    ], MORE),
    row("paged-packed-causal", at_shapes(PACKED.but(page_size=(32, 32), heads=GROUPED)), MORE),
    row("decode", decode(CAUSAL.but(heads=(8, 1, 1), bottom_right=True)), SMOKE),
    row("decode-lengths", decode(PADDED.but(heads=(8, 2, 2)))),
    row("decode-ungrouped", decode(PLAIN)),
    row("decode-paged", decode(PAGED.but(layout=BSHD))),
    row("decode-window", decode(WINDOW.but(left=300, right=0, bottom_right=True))),
    row("decode-alibi-softcap-sink", decode(MODIFIED.but(bottom_right=True))),
    row("decode-d576-512", at_shapes(
        PLAIN.but(dim=(576, 512), heads=(16, 1, 1), batch=1), [(1, 9), (1, 700), (2, 129), (40, 70)]
    )),
    row("decode-d576-512-paged", [
        sized(PAGED.but(dim=(576, 512), heads=(16, 1, 1), batch=2), seq, page_size=(size, size))
        for seq, size in [((1, 9), 16), ((1, 700), 64), ((2, 129), 16), ((1, 300), 1)]
    ]),
    row("fp8", [*at_shapes(FP8), many_tiles(FP8)]),
    row("fp8-without-stats", [*tile_edges(FP8.but(extras=())), many_tiles(FP8.but(extras=()))]),
    *(row(f"fp8-approximate-{name}", [case.but(knobs={"approximate": 1}) for case in cases], MORE)
      for name, cases in {
        "stats": at_shapes(FP8),
        "d128": [*tile_edges(FP8.but(extras=())), many_tiles(FP8.but(extras=()))],
        "d64-lengths": at_shapes(FP8.but(dim=(64, 64), causal=True, extras=(), **LENGTHS)),
        "d80-window-sink": windows(FP8.but(dim=(80, 80), sink=True, extras=())),
        "d256-amax": at_shapes(FP8.but(dim=(256, 256), extras=("amax_s", "amax_o"))),
    }.items()),
    row("fp8-d80-window-sink", windows(FP8.but(dim=(80, 80), sink=True, extras=())), MORE),
    row("fp8-d64", tile_edges(FP8.but(dim=(64, 64), out_type=None))),
    row("fp8-d256-causal", both_alignments(at_shapes(FP8.but(dim=(256, 256), causal=True)))),
    row("fp8-lengths", both_alignments(at_shapes(FP8.but(causal=True, heads=GROUPED, **LENGTHS)))),
    row("fp8-negative-and-zero-scale", [
        case for scale in (-0.1, 0.0) for case in at_shapes(FP8.but(scale=scale))
    ]),
    row("fp8-causal-amax", at_shapes(
        FP8.but(causal=True, heads=GROUPED, out_type=None, extras=("amax_s", "amax_o"))
    )),
    *(row(dtype.lower(), at_shapes(FP8.but(dtype=dtype, dim=(64, 64), out_type=None)), MORE)
      for dtype in ("FP8_E5M2", "FP8_E4M3_FNUZ", "FP8_E5M2_FNUZ")),
    row("fp8-scales-on-half", at_shapes(
        Case("HALF", fp8_scales=True, scalars="constant", extras=("amax_s", "amax_o"))
    ), MORE),
    row("everything", at_shapes(EVERYTHING.but(block_mask=True, extras=("stats", "max")))),
]  # fmt: skip

BACKWARD = [
    row("d64", [*tile_edges(backward(PLAIN)), many_tiles(backward(PLAIN))]),
    row("d96", at_shapes(backward(PLAIN.but(dim=(96, 96)))), MORE),
    row("d128-causal", [
        *both_alignments(tile_edges(backward(CAUSAL))), many_tiles(backward(CAUSAL)),
    ], SMOKE),
    row("d128", at_shapes(backward(PLAIN.but(dim=(128, 128), scale=0.05))), MORE),
    row("d192-128-causal", at_shapes(backward(PLAIN.but(dim=(192, 128), causal=True)))),
    row("d160", both_alignments(at_shapes(backward(CAUSAL.but(dim=(160, 160)))))),
    row("wide-few-queries", [
        sized(backward(CAUSAL.but(dim=(dim, 256), heads=GROUPED, bottom_right=True)), seq)
        for dim in (256, 320) for seq in [(1, 300), (16, 70)]
    ], SIMULATED),
    row("d256", at_shapes(backward(PLAIN.but(dim=(256, 256))))),
    row("d256-causal", both_alignments(at_shapes(backward(CAUSAL.but(dim=(256, 256))))), MORE),
    row("d72-40", at_shapes(backward(CAUSAL.but(dim=(72, 40)))), MORE),
    row("d1", at_shapes(backward(Case("HALF", dim=(1, 1)))), MORE),
    row("d37-19", at_shapes(backward(PLAIN.but(dim=(37, 19)))), MORE),
    row("d576-512", at_shapes(backward(Case(dim=(576, 512), batch=1)), SOME_SHAPES[:3]), MORE),
    row("float", both_alignments(at_shapes(backward(FLOAT)))),
    row("float-d128", at_shapes(backward(Case("FLOAT", dim=(128, 96), heads=GROUPED))), MORE),
    row("float-d64", at_shapes(backward(FLOAT.but(dim=(64, 64), causal=False)))),
    row("float-everything", at_shapes(
        backward(EVERYTHING.but(dtype="FLOAT", heads=GROUPED), "dbias", "dsink", "dstats")
    ), MORE),
    row("float-wide", at_shapes(backward(WIDE_FLOAT)), SIMULATED),
    row("float-wide-everything", at_shapes(backward(
        EVERYTHING.but(dtype="FLOAT", dim=(264, 40), deterministic=True), "dbias", "dsink", "dstats"
    )), MORE, SIMULATED),
    row("float-d512", at_shapes(
        backward(Case("FLOAT", dim=(512, 512), batch=1)), SOME_SHAPES[:2]
    ), MORE),
    row("double", at_shapes(backward(FLOAT.but(dtype="DOUBLE"))), MORE),
    row("head-groups", [
        sized(backward(CAUSAL), seq, heads=heads, batch=1)
        for heads, seq in [((1, 1, 1), (20, 50)), ((8, 1, 1), (150, 200)), ((10, 2, 2), (1, 300))]
    ]),
    row("unequal-heads", at_shapes(backward(PLAIN.but(heads=(6, 2, 3))))),
    row("scale-tensor", [
        backward(PLAIN).but(scale=-0.2, scalars=source, stats_rank=3)
        for source in ("device", "constant", "runtime")
    ]),
    row("negative-and-zero-scale", [
        sized(backward(CAUSAL), seq, scale=scale, batch=1)
        for scale in (-0.1, 0.0) for seq in [(70, 90), (321, 450)]
    ]),
    row("window", windows(backward(WINDOW))),
    row("lengths", both_alignments(at_shapes(backward(PADDED))), SMOKE),
    row("packed", [*at_shapes(backward(PACKED)), many_tiles(backward(PACKED))]),
    row("ragged", at_shapes(backward(RAGGED)), MORE),
    row("bias", bias_shapes(backward(BIASED)), MORE),
    row("dbias", bias_shapes(backward(BIASED, "dbias"))),
    row("dbias-16-bit-lengths", bias_shapes(backward(PADDED, "dbias")), MORE),
    row("bias-boolean", bias_shapes(backward(BIASED.but(bias_type="BOOLEAN"))), MORE),
    row("key-mask", key_masks(backward(PLAIN))),
    row("alibi-softcap-sink", both_alignments(at_shapes(backward(MODIFIED, "dsink", "dstats")))),
    row("alibi-slopes", at_shapes(backward(MODIFIED.but(slopes="bh11"), "dsink", "dstats"))),
    row("float-gradients", at_shapes(backward(PLAIN.but(out_type="FLOAT"))), MORE),
    row("dstats", at_shapes(backward(CAUSAL, "dstats")), MORE),
    row("dropout", at_shapes(backward(DROPOUT))),
    row("dropout-mask", [
        sized(backward(PLAIN), seq, dropout_mask=mask, dropout=p, dropout_scales=scales)
        for seq, mask, p, scales in [
            ((33, 47), "bhqk", 0.25, (None, None)),
            ((129, 65), "11qk", None, (1.5, None)),
            ((70, 257), "1hqk", None, (1.5, 0.5)),
        ]
    ], MORE),
    row("everything", at_shapes(backward(EVERYTHING, "dbias", "dsink", "dstats")), MORE, SIMULATED),
]  # fmt: skip

# Each runs on all of Hopper's routes.
ROUTES = [
    row("d64", [*at_shapes(backward(PLAIN)), many_tiles(backward(PLAIN))]),
    row("d128-causal", [
        *both_alignments(at_shapes(backward(CAUSAL))), many_tiles(backward(CAUSAL))
    ]),
    row("large-groups", [
        *both_alignments(at_shapes(backward(CAUSAL.but(heads=(10, 2, 2))))),
        many_tiles(backward(CAUSAL.but(heads=(8, 1, 1)))),
    ]),
    row("window", windows(backward(WINDOW))),
    row("key-lengths", both_alignments(at_shapes(backward(PADDED.but(lengths_q=None))))),
    row("key-mask", key_masks(backward(PLAIN))),
    row("key-mask-causal-dropout", key_masks(backward(CAUSAL.but(dim=(72, 40), dropout=0.2)))),
    row("dbias", [
        sized(backward(PLAIN, "dbias"), seq, bias=bias)
        for seq, bias in zip(SOME_SHAPES, ["1hqk", "bhqk", "qk", "b1qk"], strict=True)
    ]),
    row("float-dbias-softcap", at_shapes(backward(BIASED.but(dim=(40, 40), softcap=3.0), "dbias"))),
]  # fmt: skip
