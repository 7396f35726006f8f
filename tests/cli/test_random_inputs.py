"""The inputs that `hipdnn run` makes up are valid for their roles."""

import hipdnn
import numpy as np
import pytest
from hipdnn import DataType, PointwiseMode

from cli import output_of, save


class Builder:
    def __init__(self, folder, device):
        self.graph = hipdnn.Graph(io_data_type=DataType.FLOAT)
        self._folder, self._device = folder, device

    def floats(self, name, *dim, **fields):
        return self.graph.tensor(name=name, dim=dim, **fields)

    def integers(self, name, *dim):
        return self.floats(name, *dim, data_type=DataType.INT32)

    def scalar(self, name):
        return self.floats(name, 1).set_as_runtime_parameter()

    def run(self, **outputs):
        """The inputs and outputs by name, all of which must be finite."""
        for name, tensor in outputs.items():
            tensor.set_output(True).set_name(name)
        files = self._folder / "in.npz", self._folder / "out.npz"
        command = "run", save(self.graph, self._folder), "--device", self._device, "--check"
        first = output_of(*command, "--save-inputs", files[0], "--output", files[1])
        again = output_of(*command, "--input", files[0], "--seed", 1)
        assert "random" in first
        assert "random" not in again
        arrays = dict(np.load(files[0])) | dict(np.load(files[1]))
        assert all(np.isfinite(array).all() for array in arrays.values())
        return arrays


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=[pytest.mark.gpu, pytest.mark.full])])
def b(request, tmp_path):
    on_gpu = request.param == "gpu"
    return Builder(tmp_path, request.getfixturevalue("gpu_device") if on_gpu else "cpu")


def test_lengths_pages_and_scalars(b):
    table = b.integers("table", 4, 1, 3, 1)
    o, _ = b.graph.sdpa(
        b.floats("q", 4, 2, 5, 16),
        b.floats("k", 12, 2, 8, 16),
        b.floats("v", 12, 2, 8, 16),
        page_table_k=table,
        page_table_v=table,
        seq_len_q=b.integers("queries", 4, 1, 1, 1),
        seq_len_kv=b.integers("keys", 4, 1, 1, 1),
        scale=b.scalar("scale"),
    )
    arrays = b.run(o=o)
    assert sorted(arrays["table"].flat) == list(range(12))
    assert 1 <= arrays["queries"].min() <= arrays["queries"].max() <= 5
    assert 8 < arrays["keys"].min() <= arrays["keys"].max() <= 24
    assert arrays["scale"] == 0.25


def test_packed_sequences(b):
    x, starts = b.floats("x", 1, 2, 50, 16), b.integers("starts", 5, 1, 1, 1)
    packing = {
        "cu_seqlens_q": starts,
        "cu_seqlens_kv": starts,
        "max_seqlen_q": 9,
        "max_seqlen_kv": 9,
    }
    starts = b.run(o=b.graph.sdpa(x, x, x, **packing)[0])["starts"].ravel()
    assert starts[0] == 0
    assert 1 <= np.diff(starts).min() <= np.diff(starts).max() <= 9


def test_ragged_offsets(b):
    offsets, layout = b.integers("offsets", 4, 1, 1, 1), [320, 16, 32, 1]
    x = b.floats("x", 3, 2, 10, 16, stride=layout, ragged_offset=offsets)
    o, _ = b.graph.sdpa(x, x, x)
    arrays = b.run(o=o.set_dim(x.dim).set_stride(layout).set_ragged_offset(offsets))
    assert np.allclose(arrays["o"], hipdnn.sdpa(*[arrays["x"]] * 3), atol=1e-5)


def test_attention_backward_gets_the_results_of_its_forward_pass(b):
    x, k, v, o, do = (b.floats(name, 1, 2, 9, 16) for name in ("x", "k", "v", "o", "do"))
    q = b.graph.pointwise(x, mode=PointwiseMode.NEG)
    dq, _, _ = gradients = b.graph.sdpa_backward(
        q, k, v, o, do, b.floats("stats", 1, 2, 9), causal_mask=True
    )
    arrays = b.run(dq=dq, dk=gradients[1], dv=gradients[2])
    o, stats = hipdnn.sdpa(-arrays["x"], arrays["k"], arrays["v"], causal=True, return_stats=True)
    assert np.allclose(arrays["o"], o, atol=1e-5)
    assert np.allclose(arrays["stats"], stats[..., 0], atol=1e-5)


def test_each_pooling_index_lies_in_its_window(b):
    window = {"window": [3], "stride": [3], "pre_padding": [0], "post_padding": [0]}
    mode, index = hipdnn.ResampleMode.MAXPOOL, b.integers("index", 1, 2, 6)
    dx = b.graph.resample_bwd(b.floats("dy", 1, 2, 6), index=index, resample_mode=mode, **window)
    assert (b.run(dx=dx)["index"] // 3 == np.arange(6)).all()


def test_variances_logarithms_and_epsilon(b):
    parameters = [b.floats(name, 1, 32, 1) for name in ("mean", "variance", "scale", "bias")]
    x = b.graph.pointwise(b.floats("x", 2, 32, 4), mode=PointwiseMode.LOG)
    y = b.graph.batchnorm_inference_variance_ext(x, *parameters, b.scalar("epsilon"))
    assert 0 < b.run(y=y)["epsilon"] < 1e-3


def test_experts_scatter_to_distinct_rows(b):
    y = b.graph.moe_grouped_matmul(
        b.floats("token", 1, 12, 8),
        b.floats("weight", 3, 8, 4),
        b.integers("offsets", 3, 1, 1),
        b.integers("index", 1, 12, 1),
        b.integers("ks", 1, 12, 1),
        mode=hipdnn.MoeGroupedMatmulMode.SCATTER,
        top_k=2,
    )
    arrays = b.run(y=y)
    assert sorted((arrays["index"] * 2 + arrays["ks"]).flat) == list(range(12))
    assert (np.diff([0, *arrays["offsets"].flat, 12]) >= 0).all()
    assert arrays["y"].all()


def test_narrow_types_and_their_scales(b):
    x = b.floats("x", 2, 64, data_type=DataType.FP4_E2M1)
    scale = b.floats("scale", 2, 2, data_type=DataType.FP8_E8M0)
    y = b.graph.block_scale_dequantize(x, scale, block_size=[32])
    assert b.run(y=b.graph.pointwise(y, mode=PointwiseMode.IDENTITY))["y"].any()


def test_a_deep_graph_does_not_overflow(b):
    y = b.floats("x", 4, 256)
    for number in range(40):
        y = b.graph.matmul(y, b.floats(f"w{number}", 256, 256))
    assert 0.1 < b.run(y=y)["y"].std() < 10
