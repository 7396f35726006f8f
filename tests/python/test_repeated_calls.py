"""A plan or function that gets the same kinds of PyTorch tensors again skips most of its checks."""

import hipdnn
import pytest
from hipdnn import DataType, Graph, InvalidGraphError, PointwiseMode
from hipdnn._functional.cache import cached_call, diverted

torch = pytest.importorskip("torch", reason="needs PyTorch: pip install torch")


def normal(*dims, seed=0):
    return torch.randn(dims, generator=torch.Generator().manual_seed(seed))


A, B = normal(6, 6, seed=1), normal(6, 6, seed=2)


@pytest.fixture
def handle():
    return hipdnn.Handle("cpu")


@pytest.fixture
def plan(handle):
    """It has run twice."""
    graph = Graph(io_data_type=DataType.FLOAT)
    a, b = graph.tensor_like(A, "a"), graph.tensor_like(B, "b")
    difference = graph.pointwise(a, b, mode=PointwiseMode.SUB)
    difference.set_name("difference").set_output(True)
    graph.matmul(graph.matmul(difference, b), a).set_name("product").set_output(True)
    plan = graph.build(handle)
    for _ in range(2):
        plan({"a": A, "b": B})
    return plan


def assert_right(results, a, b):
    a, b = torch.as_tensor(a), torch.as_tensor(b)
    assert [each.name for each in results] == ["difference", "product"]
    torch.testing.assert_close(torch.as_tensor(results["difference"]), a - b)
    torch.testing.assert_close(torch.as_tensor(results["product"]), (a - b) @ b @ a)


def test_each_call_reads_its_own_arrays_and_has_its_own_outputs(plan):
    pairs = [(normal(6, 6, seed=seed), normal(6, 6, seed=seed + 9)) for seed in range(3)]
    pairs += [(A, A), (A, B.numpy()), (A.numpy(), B), (A, B)]
    results = [plan({"a": a, "b": b}) for a, b in pairs]
    for result, pair in zip(results, pairs, strict=True):
        assert_right(result, *pair)


def test_the_keys_may_come_in_another_order(plan):
    for _ in range(2):
        assert_right(plan({"b": A, "a": B}), B, A)


def test_an_output_may_be_given_in_only_some_calls(plan):
    for _ in range(2):
        given = torch.empty(6, 6)
        results = plan({"a": B, "b": A, "product": given})
        assert results["product"] is given
        assert_right(results, B, A)
    assert_right(plan({"a": A, "b": B}), A, B)


@pytest.mark.parametrize(
    ("b", "error", "message"),
    [
        (B[:5], InvalidGraphError, "has dims"),
        (B.T, InvalidGraphError, "has strides"),
        (B.int(), InvalidGraphError, "has data type"),
        (B.clone().requires_grad_(), InvalidGraphError, "requires grad"),
        (torch.complex(B, B).conj().imag, InvalidGraphError, "negated lazily"),
        (B.to_sparse(), InvalidGraphError, "not a dense tensor"),
        (B.to_mkldnn(), InvalidGraphError, "not a dense tensor"),
        (B.to("meta"), hipdnn.UnsupportedGraphError, "is on meta"),
        (None, TypeError, "must be a NumPy"),
    ],
)
def test_a_wrong_array_still_gets_its_error(plan, b, error, message):
    with pytest.raises(error, match=message):
        plan({"a": A, "b": b})


@pytest.mark.filterwarnings("ignore:.*(prototype|beta):UserWarning")
def test_a_nested_or_compressed_tensor_still_gets_its_error(plan):
    nested = (
        torch.nested.nested_tensor([*B], layout=each) for each in (torch.strided, torch.jagged)
    )
    for b in *nested, B.to_sparse_csr():
        with pytest.raises(InvalidGraphError, match="not a dense tensor"):
            plan({"a": A, "b": b})


def test_a_parameter_is_taken_only_while_autograd_does_not_record(plan):
    arrays = {"a": A, "b": torch.nn.Parameter(B)}
    with torch.no_grad():
        for _ in range(2):
            assert_right(plan(arrays), A, B)
    with pytest.raises(InvalidGraphError, match="requires grad"):
        plan(arrays)


def test_a_scalar_may_change_from_call_to_call():
    scale = torch.ones(6)
    for epsilon in 1e-5, 1e-5, 4.0, 1e-5, 2:
        expected = A * (A.square().mean(-1, keepdim=True) + epsilon).rsqrt()
        torch.testing.assert_close(hipdnn.rms_norm(A, scale, epsilon=epsilon), expected)


def test_a_wrong_key_workspace_or_handle_still_gets_its_error(plan, handle):
    with pytest.raises(InvalidGraphError, match="is not given"):
        plan({"a": A})
    with pytest.raises(InvalidGraphError, match="is not in the graph"):
        plan({"a": A, "c": B})
    with pytest.raises(InvalidGraphError, match="the workspace needs"):
        plan({"a": A, "b": B}, torch.empty(1))
    handle.destroy()
    with pytest.raises(hipdnn.HipdnnError, match="destroyed"):
        plan({"a": A, "b": B})


def test_a_function_that_is_called_again_looks_for_no_plan():
    for _ in range(2):
        hipdnn.layer_norm(A, B[0], return_stats=True)
    before = cached_call.cache_info()
    found = hipdnn.layer_norm(B, A[0], return_stats=True)
    assert cached_call.cache_info() == before
    torch.testing.assert_close(found, torch.native_layer_norm(B, [6], A[0], None, 1e-5))


def test_whatever_differs_for_a_function_is_noticed():
    calls = [
        lambda a, b: hipdnn.rms_norm(a, b[0]),
        lambda a, b: hipdnn.rms_norm(a, b[0], b[1]),
        lambda a, b: hipdnn.rms_norm(a, b[0], epsilon=1.0),
        lambda a, b: hipdnn.rms_norm(a, b[0], epsilon=2.0),
        lambda a, b: hipdnn.rms_norm(a, B[1].numpy()),
        lambda a, b: hipdnn.rms_norm(a.T, b[0]),
        lambda a, b: hipdnn.matmul(a, a),
        lambda a, b: hipdnn.matmul(a, b),
        lambda a, b: hipdnn.matmul(a, b, activation="relu"),
        lambda a, b: hipdnn.matmul(a, b, residual=b),
        lambda a, b: hipdnn.matmul(a, b, residual=a),
        lambda a, b: hipdnn.max_pool(a[None], [2]),
        lambda a, b: hipdnn.max_pool(a[None], [3]),
    ]
    for call in calls * 3:
        torch.testing.assert_close(call(A, B).numpy(), call(A.numpy(), B.numpy()))


def test_a_function_settles_again_after_many_kinds_of_call():
    for epsilon in [*map(float, range(1, 100)), *[0.5] * 2]:
        expected = torch.nn.functional.rms_norm(A, [6], B[0], epsilon)
        torch.testing.assert_close(hipdnn.rms_norm(A, B[0], epsilon=epsilon), expected)
    before = cached_call.cache_info()
    hipdnn.rms_norm(A, B[0], epsilon=0.5)
    assert cached_call.cache_info() == before


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("stride", 2, 2.0),
        ("stride", (2, 2), (2.0, 2.0)),
        ("stride", [2, 2], [2, 2.0]),
        ("stride", (2, 2), (2, 2, 2)),
        ("padding", ((0, 1), (1, 0)), ((0, 1), (1.0, 0))),
    ],
)
def test_a_wrong_setting_is_refused_after_an_equal_one(name, right, wrong):
    for _ in range(3):
        hipdnn.max_pool(A[None, None], 2, **{name: right})
    with pytest.raises(InvalidGraphError, match=name):
        hipdnn.max_pool(A[None, None], 2, **{name: wrong})


def test_a_diverted_call_neither_takes_a_shortcut_nor_spoils_one():
    """The compile backend diverts calls to build their plans early."""
    x, recipes = normal(11, 6), []
    for _ in range(2):
        with diverted(lambda recipe, *_: recipes.append(recipe.__name__)):
            assert [hipdnn.matmul_backward(x, B, x.clone()) for _ in range(3)] == [()] * 3
        for _ in range(3):
            before = cached_call.cache_info()
            hipdnn.matmul_backward(x, B, x.clone())
        assert cached_call.cache_info() == before
    assert recipes == ["matmul_backward"] * 6


def test_a_function_that_is_called_again_still_refuses_to_drop_a_gradient():
    weight = B.clone().requires_grad_()
    with torch.no_grad():
        for _ in range(2):
            hipdnn.matmul(A, weight)
    with pytest.raises(InvalidGraphError, match="requires grad"):
        hipdnn.matmul(A, weight)


@pytest.mark.gpu
def test_on_a_gpu_each_call_follows_the_current_stream():
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU build of PyTorch")
    graph = Graph(io_data_type=DataType.FLOAT)
    a, b = graph.tensor_like(A, "a"), graph.tensor_like(B, "b")
    graph.pointwise(a, b, mode=PointwiseMode.SUB).set_name("difference").set_output(True)
    plan = graph.build(hipdnn.Handle("cuda"))
    for factor in range(3):
        with torch.cuda.stream(torch.cuda.Stream()):
            left, right = A.cuda(), B.cuda()
            torch.cuda._sleep(20_000_000)
            found = plan({"a": left * factor, "b": right})["difference"].cpu()
        torch.testing.assert_close(found, A * factor - B)
    with pytest.raises(hipdnn.HipdnnError, match="cpu"):
        plan({"a": A, "b": B})
