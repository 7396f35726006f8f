"""Edges where attention libraries have failed their users, in both directions.

Every case already has NaN in its padding, outputs and workspace, and the table has lengths on
both sides of each tile size.
"""

import ml_dtypes
import numpy as np
import pytest
from buffers import poison

from attention import table
from attention.compare import epsilon
from attention.harness import Experiment
from attention.storage import BSHD, Layout
from attention.table import (
    BIASED,
    CAUSAL,
    FLOAT,
    MODIFIED,
    PACKED,
    PADDED,
    PAGED,
    PLAIN,
    RAGGED,
    SIMULATED,
    WIDE_FLOAT,
    WINDOW,
    sized,
)

INT32 = np.iinfo(np.int32)


@pytest.fixture(params=["forward", "backward"])
def direction(request):
    """Turns a forward case to the direction under test, with the table's kernels."""

    def backward(case):
        gradients = {"dbias": case.bias, "dsink": case.sink, "dstats": case.sink}
        return table.backward(case, *(name for name, wanted in gradients.items() if wanted))

    return backward if request.param == "backward" else lambda case: case


@pytest.fixture
def check(engine, direction):
    return lambda *cases: engine.check(*map(direction, cases))


def test_first_key_tiles_fully_masked(check):
    def mask_first_keys(p):
        p.bias[..., :400] = -np.inf
        p.bias[:, :, ::3, :440] = -np.inf

    check(BIASED.but(batch=1, seq=(70, 450), edit=mask_first_keys))
    check(WINDOW.but(batch=1, seq=(130, 450), left=3, right=0, bottom_right=True))


def test_rows_with_no_visible_key(check):
    def mask_rows(p):
        p.bias[:, :, 1::4] = p.bias[:, 0, 64:] = -np.inf

    check(BIASED.but(batch=1, seq=(200, 140), edit=mask_rows))


def test_rows_with_only_a_sink(check):
    def spread_sinks(p):
        p.sink[0, :3, 0, 0] = -np.inf, 200, -200

    check(MODIFIED.but(batch=1, lengths_kv=(0,)), MODIFIED.but(batch=1, edit=spread_sinks))


@pytest.mark.parametrize(
    "case", [BIASED, pytest.param(PLAIN.but(bias="bhqk"), marks=table.MORE)], ids=["float", "bf16"]
)
def test_rows_biased_by_the_most_negative_float_average_v(check, case):
    def mask_as_models_do(p):
        lowest = ml_dtypes.finfo(p.bias.dtype).min
        p.bias[:, :, :5] = p.bias[:, :, 5:9, :200] = p.bias[..., 230:] = lowest

    shapes = [(70, 260), (6, 4), (2, 1400), (600, 70)]
    check(*(case.but(batch=1, seq=seq, edit=mask_as_models_do) for seq in shapes))


def bias_of_minus_1e9(p):
    p.bias[:, :, ::3] = -1e9


def equal_logits_of_millions(p):
    p.q[...] = p.k[...] = 1000


def random_logits_of_millions(p):
    p.q *= 1e6


def logits_of_thousands(p):
    p.q[..., 0] = p.k[..., 0] = 200


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(BIASED.but(seq=(7, 4), edit=bias_of_minus_1e9), id="bias", marks=SIMULATED),
        pytest.param(PLAIN.but(seq=(512, 512), edit=equal_logits_of_millions), id="equal"),
        pytest.param(FLOAT.but(seq=(512, 512), edit=equal_logits_of_millions), id="equal-float"),
        pytest.param(PLAIN.but(seq=(1, 1), edit=random_logits_of_millions), id="one key"),
        pytest.param(FLOAT.but(seq=(1, 1), edit=random_logits_of_millions), id="one key-float"),
        pytest.param(PLAIN.but(seq=(700, 90), edit=random_logits_of_millions), id="random"),
        pytest.param(FLOAT.but(seq=(3, 300), edit=random_logits_of_millions), id="random-float"),
        pytest.param(FLOAT.but(seq=(300, 300), edit=random_logits_of_millions), id="many-float"),
        pytest.param(
            WIDE_FLOAT.but(seq=(40, 70), edit=random_logits_of_millions),
            id="wide-float",
            marks=SIMULATED,
        ),
        pytest.param(CAUSAL.but(seq=(90, 130), edit=logits_of_thousands), id="thousands"),
        pytest.param(
            sized(PACKED, (130, 90), hints=(2, 2), edit=random_logits_of_millions), id="packed"
        ),
        *(
            pytest.param(
                PLAIN.but(dim=(dim, dim), batch=1, edit=random_logits_of_millions),
                id=f"d{dim}",
                marks=table.MORE,
            )
            for dim in (128, 256, 512)
        ),
    ],
)
def test_backward_weights_sum_to_one_beside_coarse_stats(engine, case):
    """So dV summed over the keys is dO summed over the queries, however the scores are rounded."""
    if not engine.affords(case):
        case = sized(case, (40, 70))

    def edit(p):
        case.edit(p)
        if p.do is not None:
            p.do[...] = 1

    forward = Experiment(case.but(edit=edit))
    results = forward.outputs(*engine.run(forward))
    backward = Experiment(table.backward(case.but(edit=edit)))
    for role in ("o", "stats"):
        backward.stored[role].write(results[role])
    dv = backward.outputs(*engine.run(backward))["dv"].astype(np.float64)

    rows = (backward.problem.stats > -np.inf).sum((1, 2, 3))
    total = np.where(backward.stored["dv"].live, dv, 0).sum((1, 2))
    expected = np.broadcast_to(rows[:, None], total.shape)
    np.testing.assert_allclose(total, expected, rtol=2 * epsilon(case.type_of("dv")) + 1e-5)


def test_stats_merged_over_more_keys_are_kept_though_coarse(engine):
    """As ring attention passes them. Here the call has half of each row's weight."""

    def edit(p):
        p.q[...] = p.k[...] = 16
        p.do[...] = 1

    experiment = Experiment(table.backward(PLAIN.but(seq=(40, 40), edit=edit)))
    experiment.stored["stats"].write(experiment.problem.stats + np.float32(np.log(2)))
    dv = experiment.outputs(*engine.run(experiment))["dv"]
    np.testing.assert_allclose(dv.astype(np.float64), 0.5, rtol=epsilon(dv.dtype))


@pytest.mark.parametrize("hints", [(2, 2), (1, 500), (500, 0), (70, 70)], ids=str)
def test_max_seqlen_is_only_a_hint(check, hints):
    check(*(sized(PACKED, seq, hints=hints) for seq in [(4, 4), (200, 140), (20, 700)]))


@pytest.mark.more_kernels
def test_max_seqlen_is_only_a_hint_beside_other_features(engine):
    paged = PACKED.but(page_size=(32, 32), heads=table.GROUPED, hints=(1, 1))
    engine.check(sized(paged, (40, 2000)), sized(PACKED, (150, 90), bias="b11k", hints=(3, 90)))
    engine.check(table.backward(sized(PACKED, (150, 90), hints=(3, 3), deterministic=True)))


@pytest.mark.parametrize("garbage", [np.nan, np.inf], ids=str)
@pytest.mark.parametrize(
    "case",
    [
        pytest.param(BIASED, id="float", marks=SIMULATED),
        pytest.param(CAUSAL.but(bias="bhqk"), id="half"),
        pytest.param(BIASED.but(bias_type="BOOLEAN"), id="boolean"),
        pytest.param(PLAIN.but(bias="b11k", bias_type="BOOLEAN"), id="keys"),
        pytest.param(
            FLOAT.but(bias="bhqk", heads=(3, 1, 1)), id="float operands", marks=table.MORE
        ),
        pytest.param(WIDE_FLOAT.but(bias="bhqk"), id="wide floats", marks=table.MORE),
        pytest.param(BIASED.but(softcap=5.0), id="softcap", marks=table.MORE),
    ],
)
def test_a_key_that_the_bias_hides_may_hold_anything(engine, direction, case, garbage):
    def hide(p):
        p.bias[..., 5::16] = False if p.bias.dtype == bool else -np.inf

    for seq in [(70, 136), (40, 1096)] if engine.affords(case.but(seq=(40, 1096))) else [(70, 72)]:
        experiment = Experiment(direction(case).but(batch=1, seq=seq, edit=hide, extras=()))
        keys = experiment.stored["k"]
        keys.memory[keys.index[:, :, 5::16, ::7]] = garbage
        experiment.check(*engine.run(experiment))


@pytest.mark.parametrize("softcap", [1e37, 3e38, 1e-30])
def test_extreme_soft_caps(check, softcap):
    check(MODIFIED.but(softcap=softcap))


@pytest.mark.parametrize("sign", [-1, 1], ids=["negative", "positive"])
def test_very_large_logits(check, sign):
    """Near 300 in size, so a key past the end that scored 0 would overflow or win."""

    def shift(p):
        p.q[..., 0] = 32
        p.k[..., 0] = sign * 300 / 32 / p.score_scale

    check(*(case.but(seq=(100, 45), edit=shift) for case in (PLAIN, CAUSAL, FLOAT)))


@pytest.mark.parametrize("slope", [-0.5, 0.02, 0.5])
def test_logits_that_climb_or_fall_along_the_keys(check, slope):
    def ramp(p):
        p.q[..., 0] = 8
        p.k[..., 0] = slope * np.arange(p.k.shape[2])

    check(PLAIN.but(batch=1, seq=(20, 600), edit=ramp), PLAIN.but(seq=(1, 2500), edit=ramp))


@pytest.mark.parametrize("logit", [7, 100, 3000, 1e9])
def test_one_late_key_that_outweighs_all_others(engine, logit):
    def spike(p):
        p.q[..., 0] = 0
        p.q[..., ::2, 0] = 8
        p.k[..., 0] = 0
        p.k[..., 400, 0] = logit / 8 / p.score_scale

    case = PLAIN.but(batch=1, edit=spike, extras=("stats",))
    engine.check(case.but(seq=(200, 600)), case.but(seq=(2, 600)))


FLOATS = pytest.mark.parametrize(
    "case", [pytest.param(FLOAT, id="narrow"), pytest.param(WIDE_FLOAT, id="wide", marks=SIMULATED)]
)


@FLOATS
@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_float_operands_of_any_size(check, case, size):
    """Each column of Q has a size of its own, which K's undoes."""

    def spread(p):
        sizes = (size ** np.linspace(-1, 1, p.q.shape[3])).astype(np.float32)
        if p.do is not None:
            sizes = sizes**0.25
        p.q *= sizes
        p.k /= sizes
        p.v *= np.float32(size**0.5)

    check(case.but(seq=(100, 130), edit=spread))


@pytest.mark.parametrize("engine", ["cpu", table.GPU_ENGINES[1]], indirect=True)
@pytest.mark.parametrize("case", [FLOAT, WIDE_FLOAT], ids=["narrow", "wide"])
def test_a_long_sum_of_floats_of_one_sign(check, case):
    """Tensor cores round each term towards zero, which would show here.

    GPU_ENGINE uses none, but its dV is one chain of FMAs, with ten times the error at this length.
    """

    def shift(p):
        p.v += 4
        if p.do is not None:
            p.do += 4

    case = case.but(batch=1, heads=(1, 1, 1), causal=False, edit=shift)
    check(case.but(seq=(100, 12000)), case.but(seq=(12000, 100)))


def test_a_few_scores_near_a_soft_cap_that_most_are_far_below(check):
    def spike(p):
        p.k[:, :, 150::100] *= 40

    check(MODIFIED.but(batch=1, seq=(140, 400), softcap=30.0, edit=spike))


@FLOATS
def test_infinite_and_largest_floats(engine, case):
    """A key with an infinite element scores -inf. Values keep their infinities, and their size."""
    largest = np.finfo(np.float32).max

    def edit(p):
        p.q[..., 0] = abs(p.q[..., 0]) + 0.1
        p.k[:, :, 1:, 0] = -np.inf
        p.v[:, :, 0, :4] = np.inf, -np.inf, 0.99 * largest, np.nan

    experiment = Experiment(case.but(seq=(100, 70), causal=False))
    edit(p := experiment.problem)
    for role in "qkv":
        experiment.stored[role].write(getattr(p, role))
    o = experiment.outputs(*engine.run(experiment))["o"]
    np.testing.assert_allclose(o, np.broadcast_to(p.v[:, :, :1], o.shape), rtol=1e-6)


@FLOATS
@pytest.mark.parametrize("role", "kv")
def test_a_nan_whose_high_bits_are_those_of_infinity(engine, case, role):
    experiment = Experiment(case.but(seq=(100, 70), causal=False))
    p = experiment.problem
    experiment.stored["q"].write(abs(p.q) + 0.1)
    values = getattr(p, role).astype(np.float32)
    values.view(np.uint32)[:, :, 5, 0] = 0xFF800001
    experiment.stored[role].write(values)
    o = experiment.outputs(*engine.run(experiment))["o"]
    assert np.isnan(o if role == "k" else o[..., 0]).all()


def test_more_queries_than_keys(check):
    shapes = [(70, 1), (300, 20), (450, 130)]
    cases = [case.but(batch=1, seq=seq) for case in (CAUSAL, WINDOW) for seq in shapes]
    check(*cases, *(case.but(bottom_right=True) for case in cases))


def test_lengths_of_zero_and_one(check):
    lengths = [((0, 1, 1, 20), (30, 0, 1, 1)), ((20, 0, 0, 0), (0, 0, 0, 30)), ((0,) * 4,) * 2]
    cases = [case.but(lengths_q=q, lengths_kv=kv) for case in (PADDED, PACKED) for q, kv in lengths]
    check(*cases)


def test_the_widest_bounds(check):
    bounds = [2**28, 2**31 - 1, 2**32 + 1, 2**63 - 1]
    check(*(WINDOW.but(left=x, right=x, bottom_right=True) for x in bounds))


def test_strides_of_zero(check):
    shared = [
        {"k": "b", "v": "b"},
        {"q": "h", "k": "h", "do": "bh"},
        {"q": "s", "v": "s"},
        {"k": "d", "do": "bhsd"},
    ]
    layouts = [{role: Layout(shared=axes) for role, axes in row.items()} for row in shared]
    check(*(PLAIN.but(layouts=row) for row in layouts))
    check(*(BIASED.but(layouts={"bias": Layout(shared=axes)}) for axes in ("bh", "s", "d")))


def test_negative_strides(check):
    backwards = [{"k": "s", "v": "s"}, {"q": "bh", "v": "d", "do": "s"}]
    layouts = [{role: Layout(backwards=axes) for role, axes in row.items()} for row in backwards]
    check(*(PLAIN.but(layouts=row) for row in layouts))
    check(BIASED.but(layouts={"bias": Layout(backwards="sd")}))


def test_any_stride_on_an_axis_of_size_one(check):
    layouts = [Layout(unit_stride=stride) for stride in (0, 1, 7, 2**40)]
    cases = [PLAIN.but(layout=layout, layouts={"stats": layout}) for layout in layouts]
    check(*(case.but(batch=1, heads=(1, 1, 1)) for case in cases))
    check(*(case.but(seq=(1, 1)) for case in cases))


def test_odd_strides(check):
    layouts = [Layout(gap=1), Layout(step=2), Layout("bhds"), Layout("dshb", gap=3)]
    check(*(PLAIN.but(seq=(70, 130), layout=x, layouts={"stats": x}) for x in layouts))


def test_rows_with_aligned_gaps(check):
    """As when Q, K and V are slices of one projection."""
    layouts = [Layout("bshd", gap=128), Layout("sbhd"), Layout("hbsd", gap=8)]
    check(*(PLAIN.but(seq=(70, 130), layout=layout) for layout in layouts))


def test_pointers_aligned_only_to_the_element(check):
    roles = ("q", "k", "v", "o", "stats", "do", "dq", "dk", "dv")
    shifted = [{role: Layout(shift=1)} for role in roles]
    check(*(PLAIN.but(layouts=layouts) for layouts in shifted))
    check(PLAIN.but(layout=Layout(shift=4)), PLAIN.but(seq=(1, 700), layout=Layout(shift=1)))
    check(BIASED.but(seq=(64, 128), layouts=dict.fromkeys(("bias", "dbias"), Layout(shift=1))))


def test_every_tensor_in_a_layout_of_its_own(check):
    layouts = {"k": BSHD, "o": BSHD, "do": Layout("sbhd"), "dq": BSHD, "dv": Layout("hsbd", gap=8)}
    check(CAUSAL.but(batch=1, seq=(130, 70), layouts=layouts), PLAIN.but(layouts=layouts))


def test_offsets_past_two_to_the_31(check):
    """Only a few pieces of a 4 GiB allocation are touched."""
    far = PLAIN.but(far=True, heads=(3, 3, 3), seq=(70, 70))
    check(*(far.but(layout=Layout(order)) for order in ("bhsd", "hbsd", "sbhd")))


@pytest.mark.parametrize("engine", ["cpu", *table.GPU_ENGINES], indirect=True)
def test_batch_or_heads_past_65535(check):
    many, tiny = 65_600, PLAIN.but(dim=(8, 8), seq=(1, 2))
    check(tiny.but(batch=many, heads=(1, 1, 1)), tiny.but(batch=1, heads=(many,) * 3))


def test_lengths_out_of_range_are_clamped(check):
    lengths_q, lengths_kv = (34, -1, INT32.max, 20), (INT32.max, 48, 10, INT32.min)
    check(PADDED.but(lengths_q=lengths_q, lengths_kv=lengths_kv))


def test_cumulative_lengths_out_of_range_are_clamped(check):
    check(sized(PACKED, (33, 47), wild=True))


def test_page_ids_out_of_range_are_clamped(engine):
    lengths = {"lengths_q": (3, 3), "lengths_kv": (100, INT32.max)}
    engine.check(PAGED.but(batch=2, seq=(3, 100), wild=True, **lengths))


@pytest.mark.smoke
@pytest.mark.parametrize(
    "case",
    [
        pytest.param(PACKED, id="packed"),
        pytest.param(table.backward(PACKED), id="packed-backward"),
        pytest.param(RAGGED, id="ragged"),
        pytest.param(table.backward(RAGGED), id="ragged-backward", marks=table.MORE),
        pytest.param(PAGED.but(batch=2, seq=(3, 48)), id="paged"),
    ],
)
def test_garbage_indices_stay_inside_the_tensors(engine, case):
    """The result is unspecified, but the guard bands must neither change nor reach it."""
    full = {"lengths_q": case.seq[:1] * case.batch, "lengths_kv": case.seq[1:] * case.batch}
    rng = np.random.default_rng(0)
    for _ in range(4):
        experiment = Experiment(case.but(**full))
        # Offsets that descend may leave workspace unwritten. NaN must come only from a guard band.
        experiment.job.workspace_byte = 0
        for role, stored in experiment.stored.items():
            body = stored.memory[stored.body]
            if body.dtype.kind == "i":
                limits = np.iinfo(body.dtype)
                wild = [limits.min, limits.max, -1, 0, 7, 100, 4096, 12800, 2**30]
                body[:] = rng.choice(wild, body.size)
            elif role == "stats":
                body[:] = 50
            else:
                body[np.isnan(body)] = 0
        (memories,) = engine.run(experiment)
        for role, stored in experiment.stored.items():
            stray = stored.stray_writes(memories[role])
            assert not ((stray < 0) | (stray >= stored.body.stop - stored.body.start)).any(), role
            assert not np.isnan(memories[role][stored.body]).any(), f"{role} took in a guard band"


def test_keys_far_outside_the_window_are_never_read(engine, direction):
    case = WINDOW.but(batch=1, seq=(20, 900), left=30, right=0, bottom_right=True)
    experiment = Experiment(direction(case))
    for role in "kv":
        stored = experiment.stored[role]
        stored.memory[stored.index[:, :, :512]] = poison(1, stored.memory.dtype, output=False)
    experiment.check(*engine.run(experiment))
