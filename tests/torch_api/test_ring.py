"""Ring attention equals float64 formulas on the whole sequence.

Run as a script, this forks four gloo processes, which form rings of 1, 2, 3 and 4.
"""

import datetime
import itertools
import os
import subprocess
import sys
from pathlib import Path

import hipdnn
import pytest

torch = pytest.importorskip("torch", reason="needs PyTorch: make tools")
ours = pytest.importorskip("hipdnn.torch")
distributed = torch.distributed

# Each puts every rank in one ring.
PARTITIONS = [[[0, 1, 2, 3]], [[0, 2], [1, 3]], [[0], [1, 2, 3]]]
TOLERANCES = {torch.float64: 1e-12, torch.float32: 1e-5, torch.bfloat16: 3e-2}


def formulas(q, k, v, causal, scale, softcap):
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.mT * (scale or q.shape[3] ** -0.5)
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    if causal:
        scores = scores.masked_fill(torch.ones_like(scores, dtype=bool).triu(1), -torch.inf)
    return scores.softmax(-1) @ v


def shard_of(x, rank, size, zigzag):
    if not zigzag:
        return x.chunk(size, 2)[rank]
    chunks = x.chunk(2 * size, 2)
    return torch.cat([chunks[rank], chunks[-1 - rank]], 2)


def compare(
    group, dtype, length, causal, zigzag=False, scale=None, softcap=None, keys=None, device="cpu"
):
    rank, size = distributed.get_rank(group), distributed.get_world_size(group)
    torch.manual_seed(length)
    sizes = (length, 4, 16), (keys or length, 2, 16), (keys or length, 2, 8), (length, 4, 8)
    *whole, do = (
        torch.randn(2, size * s, h, d).transpose(1, 2).to(device, dtype) for s, h, d in sizes
    )
    exact = [x.double().requires_grad_() for x in map(torch.clone, whole)]
    o = formulas(*exact, causal, scale, softcap)
    expected = o, *torch.autograd.grad(o, exact, do.double())

    shards = [shard_of(x, rank, size, zigzag).requires_grad_() for x in whole]
    options = {"causal": causal, "scale": scale, "softcap": softcap, "zigzag": zigzag}
    o = ours.ring_attention(*shards, group=group, **options)
    results = o, *torch.autograd.grad(o, shards, shard_of(do, rank, size, zigzag))
    for result, answer in zip(results, expected, strict=True):
        assert result.dtype == dtype
        error = (result - shard_of(answer, rank, size, zigzag)).abs().max()
        assert error <= TOLERANCES[dtype] * max(answer.abs().max(), 1), (
            size,
            dtype,
            length,
            options,
        )


def compare_large_scores(group, dtype, size_of_q, causal):
    """Each score that is not hidden is the same, and so large that stats cannot count the keys."""
    rank, size = distributed.get_rank(group), distributed.get_world_size(group)
    torch.manual_seed(0)
    q = torch.full((1, 2, 6 * size, 16), size_of_q, dtype=dtype)
    v, do = torch.randn(2, *q.shape).to(dtype)
    weights = torch.ones(6 * size, 6 * size, dtype=torch.float64)
    weights = torch.nn.functional.normalize(weights.tril() if causal else weights, 1)
    expected = weights @ v.double(), weights.T @ do.double()

    q, v, do = (shard_of(x, rank, size, False) for x in (q, v, do))
    o = ours.ring_attention(q, q, v.requires_grad_(), causal=causal, group=group)
    for result, answer in zip((o, *torch.autograd.grad(o, v, do)), expected, strict=True):
        error = (result - shard_of(answer, rank, size, False)).abs().max()
        assert error <= TOLERANCES[dtype] * answer.abs().max(), (size, dtype, size_of_q, causal)


def scores_at_each_step(q):
    """How many scores this rank computes in each call of the kernel."""
    from hipdnn.torch import _ring

    counts, run = [], _ring.run_attention

    def counting(recipe, arrays, results, options):
        counts.append(arrays["q"].shape[2] * arrays["k"].shape[2] // (1 + options["causal"]))
        return run(recipe, arrays, results, options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_ring, "run_attention", counting)
        ours.ring_attention(q, q, q, causal=True)
    return counts


def work(rank, folder):
    torch.set_num_threads(1)
    store, patience = f"file://{folder}/store", datetime.timedelta(seconds=200)
    distributed.init_process_group("gloo", store, timeout=patience, rank=rank, world_size=4)
    for partition in PARTITIONS:
        group, _ = distributed.new_subgroups_by_enumeration(partition)
        for length, causal in itertools.product((1, 7, 10), (False, True)):
            compare(group, torch.float64, length, causal)
        compare(group, torch.float64, 6, True, zigzag=True, scale=0.7, softcap=2.0)
        compare(group, torch.float32, 5, False, keys=9)
        compare(group, torch.bfloat16, 70, True)
        for dtype, size_of_q, causal in itertools.product(TOLERANCES, (1e3, 1e9), (False, True)):
            compare_large_scores(group, dtype, size_of_q, causal)

    q = torch.randn(1, 1, 8, 4)
    with pytest.raises(hipdnn.InvalidGraphError, match="every rank needs the same dims"):
        ours.ring_attention(*[q[:, :, : 4 + (rank == 2)]] * 3)
    with pytest.raises(hipdnn.InvalidGraphError, match="every rank needs the same dims, types"):
        ours.ring_attention(*[q.half() if rank == 2 else q.bfloat16()] * 3)
    with pytest.raises(hipdnn.InvalidGraphError, match="two equal chunks"):
        ours.ring_attention(*[q[:, :, :5]] * 3, causal=True, zigzag=True)
    with pytest.raises(hipdnn.InvalidGraphError, match="as many queries as keys"):
        ours.ring_attention(q[:, :, :4], q, q, causal=True)
    with pytest.raises(hipdnn.InvalidGraphError, match="softcap"):
        ours.ring_attention(q, q, q, softcap=-1.0)
    assert scores_at_each_step(q) == [32] * 4
    compare(None, torch.float64, 4, True)
    distributed.destroy_process_group()
    Path(folder, f"done-{rank}").touch()


def test_rings_of_gloo_processes(tmp_path):
    variables = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo",
        "HIPDNN_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
    }
    subprocess.run([sys.executable, __file__, tmp_path], env=variables, check=True, timeout=300)
    assert len(list(tmp_path.glob("done-*"))) == 4


def test_it_needs_a_process_group():
    with pytest.raises(hipdnn.InvalidGraphError, match="init_process_group"):
        ours.ring_attention(*torch.ones(3, 1, 1, 2, 2))


@pytest.mark.gpu
def test_a_ring_of_one_gpu(cuda, tmp_path, monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    distributed.init_process_group("nccl", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        compare(None, torch.bfloat16, 70, True, device=cuda)
    finally:
        distributed.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(work, (sys.argv[1],), nprocs=4, start_method="fork")
