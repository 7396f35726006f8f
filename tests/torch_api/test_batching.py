"""Continuous batching gives each prompt the tokens that it gets alone."""

import runpy
from pathlib import Path
from unittest import mock

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

import hipdnn.torch  # noqa: E402
from hipdnn.torch import _flash  # noqa: E402

NEW_TOKENS = 6
SIZES = {
    "vocab_size": 200,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "head_dim": 16,
}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2}
OTHERS = {"Llama": {}, "Mistral": {"sliding_window": 8}}


def model_and_answers(family, device):
    """A random model, its prompts, and what eager attention generates for each."""
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(
        **SIZES, **HEADS, **OTHERS[family], initializer_range=0.3, eos_token_id=None, pad_token_id=0
    )
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    model = model.to(device).eval()
    prompts = [torch.randint(1, 200, (1, length), device=device) for length in (3, 45, 1, 17, 30)]
    answers = [model.generate(x, max_new_tokens=NEW_TOKENS)[0, x.shape[1] :] for x in prompts]
    return model, [x[0].tolist() for x in prompts], [x.tolist() for x in answers]


@pytest.mark.parametrize("family", OTHERS)
def test_generate_batch(family, device):
    model, prompts, answers = model_and_answers(family, device)
    hipdnn.torch.register_transformers()
    model.set_attn_implementation("hipdnn")
    generation = transformers.GenerationConfig(max_new_tokens=NEW_TOKENS, eos_token_id=-1)
    batching = transformers.ContinuousBatchingConfig(num_blocks=32, max_batch_tokens=32)
    with (
        mock.patch.object(_flash, "attention", wraps=_flash.attention) as prefill,
        mock.patch.object(_flash, "cached_attention", wraps=_flash.cached_attention) as paged,
    ):
        results = model.generate_batch(prompts, generation, batching, progress_bar=False)
    assert [result.generated_tokens for result in results.values()] == answers
    assert prefill.called
    assert paged.called == (device == "cuda" and family == "Llama")  # as Transformers decides
    assert model.config._attn_implementation == "hipdnn"


def test_the_example(device):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/serve.py"))
    model, prompts, answers = model_and_answers("Llama", device)
    requests = [example["Request"](list(x), len(x) + NEW_TOKENS) for x in prompts]
    assert len(list(example["serve"](model, list(requests), pages=6))) == len(prompts)
    assert [request.tokens[-NEW_TOKENS:] for request in requests] == answers
