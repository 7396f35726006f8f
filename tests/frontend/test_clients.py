"""The call sequences of clients.hpp, against formulas in float64."""

import csv
import re

import hipdnn
import numpy as np
import pytest

from frontend import HERE, SANITIZERS, run

TOLERANCES = {"float32": 1e-5, "float16": 2e-3}  # of a result's largest magnitude


class Files:
    """The buffers of one case."""

    def __init__(self, program, folder, dtype, device="cpu"):
        self.program, self.folder, self.dtype, self.device = program, folder, dtype, device
        self.random = np.random.default_rng(0)

    def input(self, name, *shape, dtype=None, low=-1):
        array = self.random.uniform(low, 1, shape).astype(dtype or self.dtype)
        array.tofile(self.folder / name)
        return array.astype(np.float64)

    def check(self, case, argument=None, in_float32=(), **expected):
        dtypes = {name: "float32" if name in in_float32 else self.dtype for name in expected}
        for name, values in expected.items():
            if not (self.folder / name).exists():
                np.full(values.shape, np.nan, dtypes[name]).tofile(self.folder / name)
        self.program(case, self.folder, argument or self.dtype, device=self.device)
        for name, values in expected.items():
            found = np.fromfile(self.folder / name, dtypes[name]).reshape(values.shape)
            atol = TOLERANCES[self.dtype] * np.abs(values).max()
            np.testing.assert_allclose(found, values, rtol=0, atol=atol, err_msg=name)


@pytest.fixture(params=TOLERANCES)
def files(request, program, tmp_path, device):
    if device != "cpu" and SANITIZERS[0] in program.compiler:
        pytest.skip("GPU drivers do not start under ASan")
    return Files(program, tmp_path, request.param, device)


def windows(x):
    """[n, c, y, x, 3, 3], under a padding of 1 and a stride of 2."""
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    return np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2]


def causal_weights(q, k):
    """With the log of each row's sum, at a scale of 0.2."""
    weights = np.tril(np.exp(0.2 * q @ k.mT))
    total = weights.sum(-1, keepdims=True)
    return weights / total, np.log(total)


def test_ep_convolution(files):
    x, w = files.input("x", 2, 9, 9, 8), files.input("w", 16, 8, 3, 3)
    y = np.einsum("ncyxrs,kcrs->nyxk", windows(x.transpose(0, 3, 1, 2)), w)
    files.check("ep_convolution", y=y + files.input("bias", 16))


def test_ep_gemm(files):
    a, b, c = files.input("a", 24, 32), files.input("b", 40, 32), files.input("c", 40)
    files.check("ep_gemm", y=0.5 * a @ b.T + 2 * c)


def test_ep_pointwise(files):
    files.check("ep_pointwise", y=1 / (1 + np.exp((1.5 - files.input("x", 5, 7)) / 3)))


def test_ep_rmsnorm(files):
    x, scale = files.input("x", 6, 32), files.input("scale", 32)
    files.check("ep_rmsnorm", y=scale * x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5))


def test_ep_attention(files):
    q = files.input("q", 2, 33, 4, 64).swapaxes(1, 2)
    k, v = (files.input(name, 2, 33, 2, 64).swapaxes(1, 2).repeat(2, 1) for name in "kv")
    files.check("ep_attention", y=(causal_weights(q, k)[0] @ v).swapaxes(1, 2))


def test_ep_custom_op(program, tmp_path):
    plugin, source = tmp_path / "libcumsum.so", HERE.parents[1] / "examples/plugin/cumsum_plugin.c"
    run("gcc", "-shared", "-fPIC", f"-I{hipdnn.include_dir()}", source, "-o", plugin)
    files = Files(program, tmp_path, "float32")
    x = files.input("x", 3, 5)
    files.check("ep_custom_op", plugin.resolve(), y=x[:, ::-1].cumsum(1)[:, ::-1])


def test_ep_links_no_library(program, tmp_path):
    """It defines upstream's functions itself, as forwarders through dlopen, and knows no others."""
    lines = ["#define HIPDNN_BACKEND_STATIC_DEFINE", "#include <hipdnn_backend.h>"]
    lines += ["#include <dlfcn.h>", "static void* find(const char* name) {"]
    lines += [f'return dlsym(dlopen("{hipdnn.library_path()}", RTLD_NOW | RTLD_LOCAL), name); }}']
    with (HERE.parent / "data/abi-functions.tsv").open() as table:
        for row in csv.DictReader(table, delimiter="\t"):
            name, parameters = row["name"], row["parameters"]
            arguments = ", ".join(re.findall(r"[ *](\w+)(?:,|$)", parameters))
            call = f'((decltype(&{name}))find("{name}"))({arguments})'
            lines.append(f'extern "C" {row["returns"]} {name}({parameters}) {{ return {call}; }}')
    (tmp_path / "forwarders.cpp").write_text("\n".join(lines))
    parts = [f"-I{hipdnn.include_dir()}", "forwarders.cpp", program.folder / "program.o"]
    run(*program.compiler, *parts, "-ldl", "-o", "program", cwd=tmp_path)
    test_ep_gemm(Files(program._replace(folder=tmp_path), tmp_path, "float32"))


def test_torch_convolution(files):
    x, w = files.input("x", 2, 8, 9, 9), files.input("w", 16, 8, 3, 3)
    bias, dy = files.input("bias", 16, 1, 1), files.input("dy", 2, 16, 5, 5)
    dx = np.zeros((2, 8, 11, 11))
    for r, s in np.ndindex(3, 3):
        dx[..., r : r + 9 : 2, s : s + 9 : 2] += np.einsum("nkyx,kc->ncyx", dy, w[..., r, s])
    files.check(
        "torch_convolution",
        y=np.einsum("ncyxrs,kcrs->nkyx", windows(x), w) + bias,
        dx=dx[..., 1:-1, 1:-1],
        dw=np.einsum("ncyxrs,nkyx->kcrs", windows(x), dy),
    )


def test_torch_batchnorm(files):
    x, dy = files.input("x", 4, 8, 5, 5), files.input("dy", 4, 8, 5, 5)
    scale, bias, old_mean, old_variance = (
        files.input(name, 1, 8, 1, 1, dtype="float32", low=0.5)
        for name in ["scale", "bias", "running_mean", "running_variance"]
    )
    over = {"axis": (0, 2, 3), "keepdims": True}
    mean, inv_variance = x.mean(**over), 1 / np.sqrt(x.var(**over) + 1e-3)
    normal = (x - mean) * inv_variance
    channels = {
        "mean": mean,
        "inv_variance": inv_variance,
        "running_mean": 0.9 * old_mean + 0.1 * mean,
        "running_variance": 0.9 * old_variance + 0.1 * x.var(**over, ddof=1),
        "dscale": (dy * normal).sum(**over),
        "dbias": dy.sum(**over),
    }
    inferred = (x - channels["running_mean"]) / np.sqrt(channels["running_variance"] + 1e-3)
    files.check(
        "torch_batchnorm",
        in_float32=channels,
        **channels,
        y=scale * normal + bias,
        dx=scale * inv_variance * (dy - dy.mean(**over) - normal * (dy * normal).mean(**over)),
        inferred=scale * inferred + bias,
    )


def test_torch_attention(files):
    q, k, v, do = (files.input(name, 2, 2, 33, 64) for name in ["q", "k", "v", "do"])
    weights, stats = causal_weights(q, k)
    o = weights @ v
    dscores = 0.2 * weights * (do @ v.mT - (do * o).sum(-1, keepdims=True))
    gradients = {"dq": dscores @ k, "dk": dscores.mT @ q, "dv": weights.mT @ do}
    files.check("torch_attention", in_float32=["stats"], o=o, stats=stats, **gradients)
