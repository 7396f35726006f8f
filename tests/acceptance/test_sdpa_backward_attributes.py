"""The cases of TestSdpaBackwardAttributes, in AMD's hipDNN."""

import pytest
from hipdnn import DiagonalAlignment, SdpaBackwardAttributes, Tensor

from .sdpa_fixtures import (
    FLAGS,
    NULLABLE_SCALARS,
    OPTIONAL,
    REQUIRED,
    accessor_suffix,
    get_tensor,
    near,
)


@pytest.fixture
def attributes():
    return SdpaBackwardAttributes()


def t(uid):
    return Tensor().set_uid(uid)


def modifier(graph, scores):
    return scores


def assert_each_getter_returns_its_tensor(attributes, fields, first_uid):
    tensors = {field: t(uid) for uid, field in enumerate(fields, first_uid)}
    for field, tensor in tensors.items():
        assert getattr(attributes, f"set_{accessor_suffix(field)}")(tensor) is attributes
    for field, tensor in tensors.items():
        assert get_tensor(attributes, field) is tensor


def assert_unsupported(attributes, reason):
    assert attributes.has_unsupported_usage()
    assert reason in attributes.get_unsupported_reason()


def test_DefaultValues(attributes):
    assert [get_tensor(attributes, field) for field in REQUIRED | OPTIONAL] == [None] * 19
    assert [getattr(attributes, flag) for flag in FLAGS] == [False] * 4
    assert [getattr(attributes, field) for field in NULLABLE_SCALARS] == [None] * 4
    assert attributes.diagonal_alignment is DiagonalAlignment.TOP_LEFT


def test_SetRequiredTensors(attributes):
    assert_each_getter_returns_its_tensor(attributes, REQUIRED, 1)
    assert attributes.get_attn_scale() is None
    assert attributes.get_bias() is None
    assert attributes.get_dbias() is None


def test_SetOptionalInputTensors(attributes):
    assert_each_getter_returns_its_tensor(attributes, OPTIONAL, 10)


def test_SetBooleanFlags(attributes):
    for flag in FLAGS:
        getattr(attributes, f"set_{flag}")(True)
        assert getattr(attributes, flag) is True
    attributes.set_alibi_mask(False)
    assert attributes.alibi_mask is False


def test_SetDropout(attributes):
    seed, offset = t(50), t(51)
    attributes.set_dropout(0.1, seed, offset)
    assert attributes.dropout_probability == near(0.1)
    assert attributes.get_seed() is seed
    assert attributes.get_offset() is offset


def test_SetScalarAttributes(attributes):
    attributes.set_attn_scale(0.5).set_diagonal_band_left_bound(-3).set_diagonal_band_right_bound(7)
    assert attributes.attn_scale_value == near(0.5)
    assert (attributes.left_bound, attributes.right_bound) == (-3, 7)


def test_SetEnumAttributes(attributes):
    for alignment in (DiagonalAlignment.BOTTOM_RIGHT, DiagonalAlignment.TOP_LEFT):
        attributes.set_diagonal_alignment(alignment)
        assert attributes.diagonal_alignment is alignment


def test_NativeSetAttnScaleFloatPopulatesValueNotTensor(attributes):
    attributes.set_attn_scale(0.25)
    assert attributes.attn_scale_value == near(0.25)
    assert attributes.get_attn_scale() is None


def test_NativeSetSlidingWindowLengthMapsToLeftBound(attributes):
    assert attributes.set_sliding_window_length(128).left_bound == 128


def test_NativeFusedDropoutThreeArg(attributes):
    mask, scale, scale_inv = t(64), t(65), t(66)
    attributes.set_dropout(mask, scale, scale_inv)
    assert attributes.get_dropout_mask() is mask
    assert attributes.get_dropout_scale() is scale
    assert attributes.get_dropout_scale_inv() is scale_inv


def test_NativeUnsupportedScoreMod(attributes):
    assert_unsupported(attributes.set_score_mod(modifier), "score modifier")


def test_NativeUnsupportedScoreModBprop(attributes):
    assert_unsupported(attributes.set_score_mod_bprop(modifier), "score-modifier backprop")


def test_NativeUnsupportedMaxTotalSeqLenQ(attributes):
    assert_unsupported(attributes.set_max_total_seq_len_q(4096), "max_total_seq_len_q")


def test_NativeUnsupportedMaxTotalSeqLenKv(attributes):
    assert_unsupported(attributes.set_max_total_seq_len_kv(4096), "max_total_seq_len_kv")


def test_NativeUnsupportedRngDump(attributes):
    assert_unsupported(attributes.set_rng_dump(t(70)), "RNG dump")


def test_NativeUnsupportedSinkToken(attributes):
    assert_unsupported(attributes.set_sink_token(t(71)), "sink token")


def test_NativeUnsupportedDsinkToken(attributes):
    assert_unsupported(attributes.set_dsink_token(t(72)), "sink-token gradient")


def test_NativeDeterministicAlgorithmTrueUnsupportedFalseIgnored():
    assert not SdpaBackwardAttributes().set_deterministic_algorithm(False).has_unsupported_usage()
    assert_unsupported(SdpaBackwardAttributes().set_deterministic_algorithm(True), "Deterministic")


def test_UnsupportedReasonFirstWinsLatch():
    first = SdpaBackwardAttributes().set_max_total_seq_len_q(1).set_score_mod(modifier)
    assert_unsupported(first, "max_total_seq_len_q")
    assert "score modifier" not in first.get_unsupported_reason()
    second = SdpaBackwardAttributes().set_score_mod(modifier).set_max_total_seq_len_q(1)
    assert_unsupported(second, "score modifier")
    assert "max_total_seq_len_q" not in second.get_unsupported_reason()
