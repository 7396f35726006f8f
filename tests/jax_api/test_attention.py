"""hipdnn.jax against jax.nn.dot_product_attention, which computes in float32 on the CPU."""

import functools
import inspect
import os

import numpy as np
import pytest

# JAX would otherwise take three quarters of a GPU in each worker.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax = pytest.importorskip("jax", reason="needs JAX: pip install jax")

import jax.numpy as jnp  # noqa: E402
from hipdnn.jax import dot_product_attention  # noqa: E402

B, T, S, N, K, H = 2, 37, 50, 4, 2, 32
# Of the largest element: a few roundings of each type.
TOLERANCES = {"float32": 2e-5, "float16": 3e-3, "bfloat16": 2e-2}


def normal(*shape, dtype="float32"):
    return np.random.default_rng(shape).standard_normal(shape).astype(jnp.dtype(dtype))


def qkv(dtype="float32", queries=T, outer=(B,)):
    k, v = normal(2, *outer, S, K, H, dtype=dtype)
    return normal(*outer, queries, N, H, dtype=dtype), k, v


LEFT_PADDED = (np.arange(S) >= np.array([0, 9])[:, None])[:, None, None]
LENGTHS = {
    "query_seq_lengths": np.int32([T, 20]),
    "key_value_seq_lengths": np.int32([0, 33]),
}
# The arrays that have gradients, and the other arguments.
CASES = {
    "causal": (qkv("bfloat16"), {"is_causal": True, "scale": 0.3}),
    "lengths": (qkv("float16"), LENGTHS),
    "blind_rows": (qkv(), {"mask": LEFT_PADDED, "is_causal": True}),
    "bias_and_mask": ((*qkv(), normal(1, N, T, S)), {"mask": normal(B, 1, T, S) > -1}),
    "unbatched": ((*qkv(outer=()), normal(S)), {"local_window_size": 5}),
    "window_past_the_keys": (qkv(queries=60), {"local_window_size": (3, 7), "is_causal": True}),
}


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "gpu" and jax.default_backend() != "gpu":
        pytest.skip("needs JAX for this GPU")
    return jax.devices(request.param)[0]


def with_gradients(function):
    def run(*arrays):
        o, pull_back = jax.vjp(function, *arrays)
        return o, *pull_back(normal(*o.shape, dtype="bfloat16").astype(o.dtype))

    return run


def compare(use, arrays, device):
    """use(attention) is a function of the arrays."""
    actual = jax.jit(use(dot_product_attention))(*jax.device_put(arrays, device))
    exact = jax.device_put([x.astype("float32") for x in arrays], jax.devices("cpu")[0])
    expected = jax.jit(use(jax.nn.dot_product_attention))(*exact)
    for ours, theirs in zip(actual, map(np.asarray, expected), strict=True):
        assert (ours.shape, ours.dtype, ours.device) == (theirs.shape, arrays[0].dtype, device)
        tolerance = TOLERANCES[ours.dtype.name] * abs(theirs).max()
        np.testing.assert_allclose(np.float32(ours), theirs, rtol=0, atol=tolerance)


QUICK = ("causal", "blind_rows")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.full] * (name not in QUICK)) for name in CASES]
)
def test_results_and_gradients(name, device):
    arrays, options = CASES[name]
    compare(lambda attend: with_gradients(functools.partial(attend, **options)), arrays, device)


@pytest.mark.full
def test_a_traced_scale_has_a_gradient(device):
    def use(attend):
        return with_gradients(lambda q, k, v, scale: attend(q, k, v, scale=scale))

    compare(use, (*qkv(), np.array(0.2, "float32")), device)


@pytest.mark.parametrize("outside", ["grad", pytest.param("vmap", marks=pytest.mark.full)])
def test_vmap_with_shared_keys_and_bias(outside, device):
    def use(attend):
        attend = jax.checkpoint(functools.partial(attend, **LENGTHS))
        mapped = functools.partial(jax.vmap, in_axes=(2, None, 0, None))
        return (
            with_gradients(mapped(attend)) if outside == "grad" else mapped(with_gradients(attend))
        )

    arrays = normal(B, T, 3, N, H), normal(B, S, K, H), normal(3, B, S, K, H), normal(1, N, T, S)
    compare(use, arrays, device)


@pytest.mark.full
def test_shard_map(device):
    mesh, by_batch = jax.sharding.Mesh([device], "x"), jax.P("x")
    sharded = jax.shard_map(dot_product_attention, mesh=mesh, in_specs=by_batch, out_specs=by_batch)
    actual = jax.jit(with_gradients(sharded))(*qkv())
    expected = jax.jit(with_gradients(dot_product_attention))(*jax.device_put(qkv(), device))
    for ours, unsharded in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, unsharded, atol=1e-5)


@pytest.mark.parametrize("disable_jit", [False, pytest.param(True, marks=pytest.mark.full)])
def test_the_residual_outside_jit(disable_jit):
    options = {"mask": LEFT_PADDED, "is_causal": True, "return_residual": True}
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.jit(functools.partial(jax.nn.dot_product_attention, **options))(*qkv())
        with jax.disable_jit(disable_jit):
            actual = dot_product_attention(*qkv(), **options)
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)


def test_no_keys_give_zeros():
    q, k, v = qkv()
    np.testing.assert_array_equal(dot_product_attention(q, k[:, :0], v[:, :0]), 0 * q)


def test_it_has_the_parameters_of_jax():
    ours, theirs = (
        [(each.name, each.kind, each.default) for each in inspect.signature(f).parameters.values()]
        for f in (dot_product_attention, jax.nn.dot_product_attention)
    )
    assert ours == theirs


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"value": normal(B, S, K, 8)}, r"value is float32\[2, 50, 2, 8\].*key's shape"),
        ({"query": normal(B, T, 3, H)}, "multiple of key's 2 heads"),
        ({"mask": normal(T, S)}, "mask .* must be boolean"),
        ({"bias": normal(S, T)}, r"bias .* must broadcast to \[2, 4, 37, 50\]"),
        ({"query_seq_lengths": np.int32([1])}, r"query_seq_lengths .* must be int32\[2\]"),
        ({"local_window_size": (-1, 0)}, "must not be negative"),
        ({"implementation": "flash"}, "not 'flash'"),
    ],
)
def test_a_wrong_argument_is_named(options, message):
    arrays = dict(zip(("query", "key", "value"), qkv(), strict=True))
    with pytest.raises(ValueError, match=message):
        dot_product_attention(**arrays | options)
