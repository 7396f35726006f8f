"""`hipdnn bench models`, on a model small enough to test with."""

import dataclasses
import functools
import json
import os

import pytest

from cli import call, refusal

torch = pytest.importorskip("torch", reason="needs PyTorch: pip install torch")
pytest.importorskip("transformers", reason="needs Transformers: pip install transformers")

QUICK = ("models", "--device", "cpu", "--rounds", 2, "--side", "eager", "--side", "enable")


@pytest.fixture
def tiny():
    from hipdnn._bench import model_table as table

    sizes = {"n_embd": 32, "n_layer": 1, "n_head": 2, "vocab_size": 64, **table._NO_GPT2_DROPOUT}
    gpt2 = table._architecture("tiny", True, table._transformers, "GPT2LMHeadModel", **sizes)
    threads = torch.get_num_threads()
    yield table.Model(gpt2, "training", 2, 8, torch.float32)
    torch.set_num_threads(threads)


@pytest.mark.full
def test_a_model_that_fails_or_crashes_does_not_lose_the_others(tiny, tmp_path, monkeypatch):
    from hipdnn._bench import model_table as table
    from hipdnn._bench import models

    unknown = table._architecture("unknown", True, table._transformers, "NoSuchModel")
    crashing = table.Architecture("crashing", functools.partial(os._exit, 7))
    others = [dataclasses.replace(tiny, architecture=each) for each in (unknown, crashing)]
    chosen = table._by_name(*others, tiny, dataclasses.replace(tiny, work="decoding"))
    monkeypatch.setattr(models, "CPU_MODELS", chosen)
    assert call("bench", *QUICK, "--json", tmp_path / "out.json").exit_code == 1
    saved = json.loads((tmp_path / "out.json").read_text())
    first, second = (each["message"] for each in saved["failures"])
    assert ("NoSuchModel" in first, "ended with 7" in second) == (True, True)
    times = {(x["case"], x["column"]): x["value"] for x in saved["figures"]}
    for name, result in zip(list(chosen)[2:], saved["results"], strict=True):
        assert result["peer"]["ratio"] == pytest.approx(
            times[name, "eager"] / times[name, "enable"]
        )


def test_a_side_with_wrong_gradients_is_refused(tiny, monkeypatch):
    from hipdnn._bench import model_sides
    from hipdnn._errors import ExecutionError

    def spoiled(model, **options):
        def forward(*arguments, **keywords):
            loss = model(*arguments, **keywords).loss
            return loss + 0.01 * (loss - loss.detach())

        return forward

    monkeypatch.setattr(torch, "compile", spoiled)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    monkeypatch.setattr(torch._inductor.config, "compile_threads", 1)
    sides = model_sides.Sides(tiny, "cpu", 0, None)
    sides.prepare("enable")
    with pytest.raises(ExecutionError, match="wrong answer for the gradients"):
        sides.prepare("hipdnn")


def test_an_unknown_side_is_refused(tiny):
    assert "eager, enable" in refusal("bench", "models", "--side", "quick", "--device", "cpu")
    assert "whole models" in refusal("bench", "matmul", "--side", "eager", "--device", "cpu")
