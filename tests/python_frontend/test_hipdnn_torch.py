"""The calls that AMD's hipdnn_torch makes for PyTorch's functions, against those in float64."""

import hipdnn_frontend as fe
import pytest

from .support import ok

torch = pytest.importorskip("torch", reason="needs PyTorch: make tools")
F = torch.nn.functional

TYPES = {torch.float32: fe.DataType.FLOAT, torch.bfloat16: fe.DataType.BFLOAT16}
FALLBACK = [fe.HeuristicMode.FALLBACK]
Outcome = fe.AutotuneCacheWriteOutcome


class Call:
    """One graph, described from its arrays' own dims and strides, and run on their addresses."""

    def __init__(self, device, dtype, selection):
        self.device, self.dtype, self.selection = device.replace("hip", "cuda"), dtype, selection
        self.graph = fe.Graph()
        self.graph.set_io_data_type(TYPES[dtype]).set_compute_data_type(fe.DataType.FLOAT)
        self.arrays, self.generator = [], torch.Generator().manual_seed(0)

    def draw(self, *shape):
        return torch.randn(shape, generator=self.generator).to(self.device, self.dtype)

    def describe(self, tensor, array):
        self.arrays.append(array)
        tensor.set_dim(list(array.shape)).set_stride(list(array.stride()))
        return tensor.set_data_type(TYPES[array.dtype]).set_uid(len(self.arrays))

    def input(self, array):
        return self.graph.tensor(self.describe(fe.Tensor(), array))

    def epsilon(self):
        return self.graph.tensor(fe.Tensor().set_data_type(fe.DataType.FLOAT).set_value(1e-5))

    def workspace(self, size):
        self.memory = torch.empty(size, dtype=torch.uint8, device=self.device)
        return self.memory.data_ptr()

    def check(self, result, function, *arrays):
        arrays = [each.double().cpu() for each in arrays]
        found = torch.empty(function(*arrays).shape, dtype=self.dtype, device=self.device)
        self.describe(result, found).set_output(True)
        graph, handle = self.graph, fe.Handle()
        pack = {uid: array.data_ptr() for uid, array in enumerate(self.arrays, 1)}
        ok(graph.build_operation_graph(handle))
        ranked = graph.get_ranked_engine_ids(FALLBACK)
        if self.selection == "tune":
            ok(graph.add_all_engines())
            size, config = graph.get_estimated_max_workspace_size(), fe.AutotuneConfig()
            config.max_iterations = 3
            results, outcome = graph.autotune_exhaustive_sweep(
                handle, pack, self.workspace(size), size, config
            )
            assert outcome is Outcome.WRITTEN
            wanted = results[0].engine_id
            assert graph.get_ranked_engine_ids(FALLBACK)[0] == wanted
        else:
            is_forced = self.selection == "force"
            wanted = ranked[-1 if is_forced else 0]
            ok(
                graph.create_execution_plan_ext(wanted)
                if is_forced
                else graph.create_execution_plans(FALLBACK)
            )
            ok(graph.check_support())
            ok(graph.build_plans())
        assert graph.get_execution_plan_engine_id() == wanted
        assert fe.engine_id_to_name(wanted).endswith("_ENGINE")
        found.fill_(torch.nan)
        ok(graph.execute(handle, pack, self.workspace(graph.get_workspace_size())))
        expected = function(*arrays)  # It may read a second output.
        tolerance = (2**-6 if self.dtype is torch.bfloat16 else 1e-5) * expected.abs().max()
        torch.testing.assert_close(found.double().cpu(), expected, rtol=0, atol=tolerance)


@pytest.fixture(
    params=[("default", torch.float32), ("force", torch.bfloat16), ("tune", torch.bfloat16)],
    ids=lambda param: param[0],
)
def call(request, device, tmp_path, monkeypatch):
    selection, dtype = request.param
    if selection == "tune":  # A stored ranking would reach other tests.
        monkeypatch.setenv("HIPDNN_CACHE_DIR", str(tmp_path))
    return Call(device, dtype, selection)


def pointwise(mode):
    return fe.PointwiseAttributes().set_mode(fe.PointwiseMode[mode])


def test_linear(call):
    x, weight, bias = call.draw(2, 5, 64), call.draw(32, 64), call.draw(32)
    transposed = weight.as_strided((1, 64, 32), (0, 1, 64))
    product = call.graph.matmul(call.input(x), call.input(transposed), fe.MatmulAttributes())
    product.set_data_type(TYPES[call.dtype]).set_output(False)
    shift = call.input(bias.as_strided((1, 1, 32), (0, 0, 1)))
    call.check(call.graph.pointwise(product, shift, pointwise("ADD")), F.linear, x, weight, bias)


def test_convolution(call):
    x = call.draw(2, 16, 9, 9).contiguous(memory_format=torch.channels_last)
    weight = call.draw(8, 16, 3, 3)
    node = fe.ConvFpropAttributes().set_padding([1, 1]).set_stride([2, 2]).set_dilation([1, 1])
    y = call.graph.conv_fprop(call.input(x), call.input(weight), node)
    call.check(y, lambda x, w: F.conv2d(x, w, stride=2, padding=1), x, weight)


@pytest.mark.parametrize("mask", ["causal", "bias"])
def test_attention(call, mask):
    q, k, v = call.draw(2, 17, 3, 4, 64).permute(2, 0, 3, 1, 4)
    k, v, biases = k[:, :2], v[:, :2], [call.draw(17, 17)] * (mask == "bias")
    node = fe.SdpaAttributes().set_attn_scale(0.1).set_causal_mask(mask == "causal")
    for bias in biases:
        node.set_bias(call.input(bias))
    o, _ = call.graph.sdpa(*map(call.input, (q, k, v)), node)
    options = {"scale": 0.1, "is_causal": mask == "causal", "enable_gqa": True}
    call.check(o, lambda *x: F.scaled_dot_product_attention(*x, **options), q, k, v, *biases)


def test_attention_with_dropout_keeps_the_weights_that_it_dumps(device):
    call = Call(device, torch.float32, "default")
    q, k, v = call.draw(3, 1, 2, 16, 32)
    seed, offset = (fe.Tensor().set_value(number) for number in (7, 0))
    kept = torch.empty(1, 2, 16, 16, device=call.device)
    node = fe.SdpaAttributes().set_dropout(0.25, seed, offset).set_rng_dump(call.input(kept))
    o, _ = call.graph.sdpa(*map(call.input, (q, k, v)), node)
    call.check(o, lambda q, k, v: (q @ k.mT / 32**0.5).softmax(-1) * kept.cpu() / 0.75 @ v, q, k, v)
    assert 0.6 < kept.mean() < 0.9


@pytest.mark.parametrize("norm", ["layer", "rms"])
def test_norms(call, norm):
    x, weights = call.draw(2, 5, 48), [call.draw(48) for _ in range(2 if norm == "layer" else 1)]
    node = fe.LayernormAttributes() if norm == "layer" else fe.RMSNormAttributes()
    node.set_forward_phase(fe.NormFwdPhase.INFERENCE).set_epsilon(call.epsilon())
    views = (call.input(each.as_strided((1, 1, 48), (0, 0, 1))) for each in weights)
    y = getattr(call.graph, f"{norm}norm")(call.input(x), *views, node)[0]
    function = getattr(F, f"{norm}_norm")
    call.check(y, lambda x, *w: function(x, [48], *w, eps=1e-5), x, *weights)


@pytest.mark.parametrize(("mode", "function"), [("GELU_FWD", F.gelu), ("SWISH_FWD", F.silu)])
def test_activations(call, mode, function):
    x = call.draw(6, 40).T
    call.check(call.graph.pointwise(call.input(x), pointwise(mode)), function, x)
