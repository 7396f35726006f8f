"""Training under DistributedDataParallel follows one process that uses PyTorch's functions."""

import subprocess
import sys
from pathlib import Path

import pytest

from .calls import F, ours, torch


class Model(torch.nn.Module):
    def __init__(self, functions):
        super().__init__()
        torch.manual_seed(0)
        self.functions = functions
        self.conv = torch.nn.Conv2d(3, 8, 3).to(memory_format=torch.channels_last)
        self.batch_norm, self.norm = torch.nn.BatchNorm2d(8), torch.nn.LayerNorm(8)
        self.qkv = torch.nn.Linear(8, 24)

    def forward(self, x):
        f, norm = self.functions, self.batch_norm
        x = f.conv2d(x, self.conv.weight, self.conv.bias)
        # By running statistics, since a batch's would differ from process to process.
        x = f.batch_norm(x, norm.running_mean, norm.running_var, norm.weight, norm.bias)
        tokens = f.max_pool2d(x, 2).flatten(2).mT
        tokens = f.layer_norm(tokens, [8], self.norm.weight, self.norm.bias)
        q, k, v = f.linear(tokens, self.qkv.weight, self.qkv.bias).unsqueeze(1).chunk(3, -1)
        return f.rms_norm(f.scaled_dot_product_attention(q, k, v, is_causal=True), [8], eps=1e-5)


def train(model, device, rank=0, world=1):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    batches = torch.randn(3, 4, 3, 8, 8, generator=torch.Generator().manual_seed(1))
    for batch in batches.to(device):
        optimizer.zero_grad()
        model(batch.chunk(world)[rank]).exp().mean().backward()
        optimizer.step()
    return [parameter.detach().cpu() for parameter in model.parameters()]


def work(folder, device, rank, compiled):
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    torch.backends.cudnn.allow_tf32 = False
    model = Model(F if compiled else ours).to(device)
    model = torch.nn.parallel.DistributedDataParallel(model)
    model = torch.compile(model, backend="hipdnn") if compiled else model
    torch.save(train(model, device, rank, 2), f"{folder}/{rank}.pt")
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.full)])
def test_two_processes_train_as_one(compiled, device, tmp_path):
    def start(rank):
        script = f"from torch_api.test_ddp import work; work{str(tmp_path), device, rank, compiled}"
        command = [sys.executable, "-c", script]
        return subprocess.Popen(command, cwd=Path(__file__).parents[1], stderr=subprocess.PIPE)

    processes = [start(rank) for rank in range(2)]
    try:
        errors = [process.communicate(timeout=200)[1].decode() for process in processes]
    finally:
        for process in processes:
            process.kill()
    if any(process.returncode for process in processes):
        pytest.fail("\n".join(errors))
    assert "strides" not in errors[0]  # DDP's warning about a gradient in another layout.
    expected = train(Model(F), "cpu")
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), expected)
