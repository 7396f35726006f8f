"""A server's cache through `hipdnn.sdpa`, on every engine."""

import hipdnn
import pytest
from hipdnn import DeviceArray

from attention import table
from attention.cache import FORMS, Call
from attention.engines import SimulatedEngine

ROW_ARRAYS = ("q", "k", "v", "k_new", "v_new")


def transposed(array):
    return array.swapaxes(1, 2) if array.ndim == 4 else array


def run(device, engine, call, options):
    """o, stats and the cache afterwards."""
    arrays = {
        name: DeviceArray.from_numpy(transposed(x) if name in ROW_ARRAYS else x, device)
        for name, x in call.arrays.items()
    }
    results = hipdnn.sdpa(**arrays, **call.values, **options, return_stats=True, engine=engine)
    return [transposed(x.numpy()) for x in (*results, arrays["k"], arrays["v"])]


def check(engine, call, **options):
    if engine.name == "HOPPER_ENGINE" and call.form.dtype == "float32":
        pytest.skip("left to GPU_ENGINE")
    call.check(*engine.call(run, call, options))


@pytest.mark.parametrize(
    "form",
    [
        pytest.param(f, marks=table.SIMULATED if n == 1 else table.MORE)
        for n, f in enumerate(FORMS)
        if not f.has("latent")
    ],
    ids=str,
)
def test_results_and_the_cache_afterwards(engine, form):
    if isinstance(engine, SimulatedEngine):
        if FORMS.index(form) > 2:
            pytest.skip("the first three forms have every option")
        return check(engine, Call(form, 0, most_keys=70))
    for seed in range(4):
        check(engine, Call(form, seed))
    if engine.device != "cpu":  # These are cut into pieces, and their tiles drawn and split.
        for seed, (keys, batch) in enumerate([(9000, 2), (3000, 6), (1000, 40), (300, 400)] * 2):
            check(engine, Call(form, seed, keys // (1 + form.dim[0] // 256), batch))
