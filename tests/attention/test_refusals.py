"""Graphs that cannot run safely are refused, by the name of what is wrong."""

import hipdnn
import launch
import numpy as np
import pytest

from attention import storage
from attention.harness import Experiment
from attention.table import BIASED, DROPOUT, FP8, PACKED, PAGED, PLAIN, backward, sized

PAGED, PACKED = sized(PAGED, (3, 50)), sized(PACKED, (33, 47))
LENGTHS = PLAIN.but(lengths_q=(3, 4), lengths_kv=(5, 6))


def setting(**attributes):
    return lambda job: job.attributes.update(attributes)


def without(*names):
    def change(job):
        for name in names:
            del (job.buffers if name in job.buffers else job.attributes)[name]

    return change


def declaring(role, dims=None, dtype=None, strides=None):
    def change(job):
        old = job.buffers[role]
        new = storage.strided(dims or old.dims, dtype or old.memory.dtype, output=old.output).buffer
        new.strides = strides or new.strides
        job.buffers[role] = new

    return change


def three_sinks(job):
    declaring("sink" if job.backward else "sink_token", (1, 3, 1, 1))(job)


def refusal(name, case, change, names):
    return pytest.param(case, change, names, id=name)


BOTH_DIRECTIONS = [
    refusal("probability-1", DROPOUT, setting(dropout_probability=1.0), "dropout_probability"),
    refusal("probability-negative", DROPOUT, setting(dropout_probability=-0.1), "dropout_prob"),
    refusal("probability-nan", DROPOUT, setting(dropout_probability=np.nan), "dropout_prob"),
    refusal("no-seed", DROPOUT, without("seed"), "seed"),
    refusal("two-seeds", DROPOUT, declaring("seed", (2, 1, 1, 1)), "seed"),
    refusal("softcap-negative", PLAIN, setting(softcap=-1.0), "softcap"),
    refusal("left-bound", PLAIN, setting(diagonal_band_left_bound=-2), "left_bound"),
    refusal("right-bound", PLAIN, setting(diagonal_band_right_bound=-2), "right_bound"),
    refusal(
        "both-causal", PLAIN, setting(causal_mask=True, causal_mask_bottom_right=True), "causal"
    ),
    refusal("bias-batch", BIASED, declaring("bias", (3, 2, 33, 47)), "bias|attn_mask"),
    refusal("bias-heads", BIASED, declaring("bias", (2, 4, 33, 47)), "bias|attn_mask"),
    refusal("bias-keys", BIASED, declaring("bias", (2, 2, 33, 46)), "bias|attn_mask"),
    refusal("bias-integer", BIASED, declaring("bias", dtype=np.int32), "bias|attn_mask"),
    refusal(
        "mask-shape",
        PLAIN.but(dropout_mask="bhqk"),
        declaring("dropout_mask", (2, 2, 9, 9)),
        "dropout_mask",
    ),
    refusal("sink-heads", PLAIN.but(sink=True), three_sinks, "sink"),
    refusal("key-heads", PLAIN, declaring("k", (2, 3, 47, 64)), r"\bk\b"),
    refusal("key-dim", PLAIN, declaring("k", (2, 2, 47, 32)), r"\bk\b"),
    refusal("value-length", PLAIN, declaring("v", (2, 2, 46, 64)), r"\bv\b"),
    refusal("query-integer", PLAIN, declaring("q", dtype=np.int32), r"\bq\b"),
    refusal("output-shape", PLAIN, declaring("o", (2, 2, 32, 64)), r"\bo\b"),
    refusal("stats-shape", PLAIN, declaring("stats", (2, 2, 32, 1)), "stats"),
    refusal("lengths-shape", LENGTHS, declaring("seq_len_kv", (1, 1, 1, 1)), "seq_len_kv"),
    refusal("lengths-type", LENGTHS, declaring("seq_len_q", dtype=np.int64), "seq_len_q"),
    refusal("packed-one-side", PACKED, without("cu_seqlens_kv"), "cu_seqlens"),
    refusal("packed-counts", PACKED, declaring("cu_seqlens_kv", (3, 1, 1, 1)), "cu_seqlens"),
    refusal("packed-type", PACKED, declaring("cu_seqlens_q", dtype=np.int64), "cu_seqlens_q"),
]

ONE_DIRECTION = [
    refusal("pages-without-lengths", PAGED, without("seq_len_kv"), "seq_len_kv"),
    refusal("page-table-type", PAGED, declaring("page_table_k", dtype=np.int64), "page_table_k"),
    refusal("page-table-batch", PAGED, declaring("page_table_v", (2, 1, 4, 1)), "page_table_v"),
    refusal("page-table-short", PAGED, declaring("page_table_k", (4, 1, 2, 1)), "max_seq_len_kv"),
    refusal(
        "block-mask-shape",
        PLAIN.but(seq=(200, 9), block_mask=True),
        declaring("block_mask", (2, 2, 3, 1)),
        "block_mask",
    ),
    refusal(
        "dump-shape",
        DROPOUT.but(extras=("rng_dump",)),
        declaring("rng_dump", (2, 2, 33, 9)),
        "rng_dump",
    ),
    refusal("max-shape", PLAIN.but(extras=("max",)), declaring("max", (2, 2, 3, 1)), "max"),
    refusal("descale-by-key", FP8, declaring("descale_k", (2, 2, 3, 1)), "descale_k"),
    refusal("fp8-mode", PLAIN, setting(mma_core_mode=hipdnn.DataType.FP8_E4M3), "mma_core_mode"),
    refusal("overlapping-output", PLAIN, declaring("o", strides=(0, 2112, 64, 1)), r"\bo\b"),
    refusal("dq-shape", backward(PLAIN), declaring("dq", (2, 2, 32, 64)), "dq"),
    refusal("dk-shape", backward(PLAIN), declaring("dk", (2, 1, 47, 64)), "dk"),
    refusal("do-shape", backward(PLAIN), declaring("do", (2, 2, 33, 32)), r"\bdo\b"),
    refusal("dbias-shape", backward(BIASED, "dbias"), declaring("dbias", (2, 2, 33, 9)), "dbias"),
    refusal("dbias-no-bias", backward(BIASED, "dbias"), without("bias"), "dbias"),
    refusal("dbias-boolean", backward(BIASED, "dbias"), declaring("bias", dtype=bool), "dbias"),
    refusal("dsink-no-sink", backward(PLAIN.but(sink=True), "dsink"), without("sink"), "dsink"),
    refusal("dstats-shape", backward(PLAIN, "dstats"), declaring("dstats", (2, 2, 3, 1)), "dstats"),
]


def assert_refused(case, change, names):
    job = Experiment(case).job
    launch.workspace_size("cpu", "CPU_ENGINE", job)  # it plans as it is
    change(job)
    with pytest.raises((hipdnn.InvalidGraphError, hipdnn.UnsupportedGraphError), match=names):
        launch.workspace_size("cpu", "CPU_ENGINE", job)


@pytest.mark.parametrize(("case", "change", "names"), BOTH_DIRECTIONS + ONE_DIRECTION)
def test_is_refused(case, change, names):
    assert_refused(case, change, names)


@pytest.mark.parametrize(("case", "change", "names"), BOTH_DIRECTIONS)
def test_is_refused_in_backward(case, change, names):
    assert_refused(backward(case), change, names)
