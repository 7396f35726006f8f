"""Models with attn_implementation="hipdnn" agree with "eager". PyTorch's attention raises."""

import copy
import pickle
import warnings

import hipdnn
import pytest

torch = pytest.importorskip("torch", reason="needs PyTorch: make tools")
transformers = pytest.importorskip("transformers", reason="needs transformers: make tools")
ours = pytest.importorskip("hipdnn.torch")

WORDS, WINDOW = 61, 5
ENCODER = {
    "hidden_size": 64,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
TEXT = {"vocab_size": WORDS, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None}
IMAGE = {"image_size": 16, "patch_size": 4}
DECODER = ENCODER | TEXT | {"num_key_value_heads": 2, "head_dim": 16}
CONFIGS = {
    "gpt2": TEXT | {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 64},
    "llama": DECODER,
    "gemma2": DECODER
    | {"sliding_window": WINDOW, "attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 9},
    "gpt_oss": DECODER
    | {
        "sliding_window": WINDOW,
        "num_local_experts": 2,
        "num_experts_per_tok": 2,
        "experts_implementation": "eager",
    },
    "bert": ENCODER | TEXT,
    "modernbert": ENCODER | TEXT | {"local_attention": 6, "cls_token_id": 1, "sep_token_id": 2},
    "vit": ENCODER | IMAGE,
    "t5": TEXT
    | {
        "d_model": 32,
        "d_kv": 16,
        "d_ff": 32,
        "num_layers": 2,
        "num_heads": 2,
        "decoder_start_token_id": 0,
    },
    "bloom": TEXT | {"hidden_size": 32, "n_layer": 1, "n_head": 2},
    "mistral": DECODER | {"sliding_window": WINDOW},
    "stablelm": ENCODER | TEXT | {"num_key_value_heads": 2},  # Its layers drop their keywords.
    "llama4_text": DECODER
    | {"attention_chunk_size": 4, "intermediate_size_mlp": 32, "moe_layers": []},
    "gpt_neo": TEXT
    | {"hidden_size": 32, "num_layers": 1, "num_heads": 2, "attention_types": [[["global"], 1]]},
    "deberta-v2": ENCODER | TEXT | {"pooler_hidden_size": 64},
    "longformer": ENCODER | TEXT | {"attention_window": 4, "sep_token_id": 2},
    "mamba": TEXT | {"hidden_size": 16, "num_hidden_layers": 1},
    "git": ENCODER | TEXT | {"vision_config": ENCODER | IMAGE},
    "llava": {
        "text_config": DECODER | {"model_type": "llama"},
        "vision_config": ENCODER | IMAGE | {"model_type": "clip_vision_model"},
        "image_token_index": 2,
    },
    "data2vec-vision": ENCODER | IMAGE | {"use_relative_position_bias": True},
    "sam_vision_model": ENCODER
    | IMAGE
    | {"window_size": 3, "global_attn_indexes": [1], "mlp_dim": 32, "output_channels": 8},
}
DECODERS = ["gpt2", "llama", "gemma2", "gpt_oss"]
OTHER_DECODERS = ["bloom", "mistral", "stablelm", "llama4_text", "gpt_neo"]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.full])])
def device(request):
    """On a GPU, each model and mask compiles kernels of its own."""
    return "cpu" if request.param == "cpu" else request.getfixturevalue("cuda")


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    """The options of each call of our attention. Each of our warnings is an error."""
    from hipdnn.torch._transformers import layer

    def refuse(*_, **__):
        raise AssertionError("PyTorch's attention was called")

    def recording(*inputs, **options):
        seen.append(options)
        return ours.attention(*inputs, **options)

    seen = []
    ours.register_transformers()
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", refuse)
    monkeypatch.setattr(layer, "attention", recording)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*does not run on hipdnn")
        yield seen


def pair(name, device="cpu", **changes):
    """The same random model twice, with our attention and with eager attention."""
    auto = (
        transformers.AutoModelForCausalLM
        if name in [*DECODERS, *OTHER_DECODERS]
        else transformers.AutoModel
    )
    auto = transformers.AutoModelForSeq2SeqLM if name == "t5" else auto
    models = []
    for implementation in ("hipdnn", "eager"):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(name, **copy.deepcopy(CONFIGS[name]) | changes)
        model = auto.from_config(config, attn_implementation=implementation).eval()
        for parameter in model.parameters():  # or else attention is nearly uniform
            parameter.data += 0.15 * torch.randn_like(parameter)
        models.append(model.to(device))
    return models


def batch(side, device="cpu"):
    tokens = torch.randint(3, WORDS, (3, 13), generator=torch.Generator().manual_seed(1))
    kept = torch.arange(13) < torch.tensor([[13], [9], [2]])
    kept = {"right": kept, "left": kept.flip(1), "none": kept | True, "holes": tokens % 4 > 0}[side]
    return {"input_ids": tokens.to(device), "attention_mask": kept.long().to(device)}


def assert_close(result, expected, tolerance=1e-4):
    assert (result - expected).abs().max() <= tolerance * expected.abs().max()


def assert_agree(models, inputs, rows=..., tolerance=1e-4):
    """The outputs in `rows`, and the gradients of a random projection of them."""
    outputs, gradients = [], []
    for model in models:
        torch.manual_seed(0)
        outputs.append(model(**inputs)[0][rows].float())
        (outputs[-1] * torch.randn_like(outputs[-1])).sum().backward()
        gradients.append({n: p.grad for n, p in model.named_parameters() if p.grad is not None})
    assert_close(*outputs, tolerance)
    assert gradients[0].keys() == gradients[1].keys()
    # A key's bias has no true gradient, so each is allowed a little of the largest one's rounding.
    floor = max(each.abs().max() for each in gradients[1].values()) / 100
    for name, expected in gradients[1].items():
        error = (gradients[0][name] - expected).abs().max()
        assert error <= tolerance * max(expected.abs().max(), floor), name


def assert_nothing_is_dense(calls):
    assert calls
    assert all(call["bias"] is None or call["bias"].shape[1:3] == (1, 1) for call in calls)


@pytest.mark.parametrize("side", ["none", "right", "left", "holes"])
@pytest.mark.parametrize("name", [*DECODERS, "bert", "modernbert"])
def test_padded_batches(device, calls, name, side):
    inputs = batch(side, device)
    assert_agree(pair(name, device), inputs, inputs["attention_mask"].bool())
    assert len(calls) == 2
    assert_nothing_is_dense(calls)
    assert (calls[0]["bias"] is None) == (side in ("none", "right"))
    assert ("seq_len_kv" in calls[0]) == (side == "right")


@pytest.mark.parametrize("name", ["gpt2", "bert"])
def test_padding_on_the_right_agrees_in_the_padded_rows_too(name):
    assert_agree(pair(name), batch("right"))


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("name", ["llama", "gemma2", "gpt_oss"])
def test_autocast_errs_no_more_than_eager_attention(device, name, side):
    (model, eager), inputs = pair(name, device), batch(side, device)
    rows = inputs["attention_mask"].bool()

    def run(model, is_narrow):
        with torch.autocast(device, torch.bfloat16, is_narrow):
            logits = model(**inputs).logits[rows].float()
        gradients = torch.autograd.grad(logits.square().sum(), list(model.parameters()))
        return logits, torch.cat([each.flatten() for each in gradients])

    for own, peer, exact in zip(run(model, True), run(eager, True), run(eager, False), strict=True):
        assert (own - exact).norm() <= 2 * (peer - exact).norm()


def test_images(device, calls):
    assert_agree(pair("vit", device), {"pixel_values": torch.randn(2, 3, 16, 16, device=device)})
    assert len(calls) == 2


@pytest.mark.parametrize("side", ["right", "left"])
def test_cross_attention_and_a_learned_bias(device, calls, side):
    inputs, models = batch(side, device), pair("t5", device)
    assert_agree(models, inputs | {"decoder_input_ids": inputs["input_ids"][:, :6]}, tolerance=1e-3)
    assert len(calls) == 6
    assert torch.equal(*(model.generate(**inputs, max_new_tokens=4) for model in models))


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("side", ["none", "left", "right"])
@pytest.mark.parametrize("name", DECODERS)
def test_generation(device, calls, name, side, cache):
    options = {"max_new_tokens": 6, "cache_implementation": cache, "disable_compile": True}
    options |= {"output_logits": True, "return_dict_in_generate": True}
    inputs = batch(side, device)
    inputs["attention_mask"][:, -1] = 1  # A row that is padding predicts nothing.
    result, expected = (model.generate(**inputs, **options) for model in pair(name, device))
    assert torch.equal(result.sequences, expected.sequences)
    assert_close(torch.stack(result.logits), torch.stack(expected.logits))
    assert_nothing_is_dense(calls)


@pytest.mark.parametrize("side", ["none", "left", "right"])
@pytest.mark.parametrize("name", ["llama", "gemma2"])
def test_a_prompt_in_pieces(device, calls, name, side):
    (model, eager), inputs = pair(name, device), batch(side, device)
    tokens, kept = inputs.values()
    cache = transformers.DynamicCache()  # It keeps every key, so the window must leave some out.
    with torch.no_grad():
        pieces = [
            model(tokens[:, a:b], attention_mask=kept[:, :b], past_key_values=cache).logits
            for a, b in ((0, 3), (3, 8), (8, 9), (9, 13))
        ]
        assert_close(torch.cat(pieces, 1)[kept.bool()], eager(**inputs).logits[kept.bool()])
    assert_nothing_is_dense(calls)


@pytest.mark.parametrize("name", ["llama", "gemma2"])
def test_packed_sequences(device, calls, name):
    lengths = [[13], [8, 1, 4], [2, 11]]
    positions = torch.tensor([[i for n in row for i in range(n)] for row in lengths], device=device)
    inputs = {"input_ids": batch("none", device)["input_ids"], "position_ids": positions}
    assert_agree(pair(name, device), inputs | {"use_cache": False})
    assert calls[0]["cu_seqlens_q"].diff().tolist() == [13, 8, 1, 4, 2, 11]


def samples():
    tokens = torch.randint(3, WORDS, (23,), generator=torch.Generator().manual_seed(2))
    return tokens.split([7, 1, 11, 4])


def flattened(device="cpu", **options):
    """The samples in one row, without labels."""
    collate = transformers.DataCollatorWithFlattening(**options)
    inputs = collate([{"input_ids": sample} for sample in samples()])
    del inputs["labels"]
    return {name: x.to(device) if torch.is_tensor(x) else x for name, x in inputs.items()}


def assert_as_when_alone(models, inputs):
    """The outputs and gradients of a packed row are those of eager attention on each sample."""
    model, eager = models
    packed = model(**inputs)[0]
    alone = torch.cat([eager(sample[None].to(packed.device))[0] for sample in samples()], 1)
    assert_close(packed, alone)
    weights = torch.randn_like(alone)
    gradients = [
        torch.autograd.grad(output, [*each.parameters()], weights, materialize_grads=True)
        for each, output in ((model, packed), (eager, alone))
    ]
    assert_close(*(torch.cat([x.flatten() for x in each]) for each in gradients))


PACKINGS = {
    "starts and positions": {"return_flash_attn_kwargs": True},
    "starts": {"return_flash_attn_kwargs": True, "return_position_ids": False},
    "positions": {},
}


@pytest.mark.parametrize("use_cache", [None, False])
@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize("name", ["llama", "mistral", "gpt_oss", "stablelm", "llama4_text"])
def test_flattened_samples_do_not_see_each_other(calls, name, packing, use_cache):
    assert_as_when_alone(pair(name), flattened(**PACKINGS[packing]) | {"use_cache": use_cache})
    assert_nothing_is_dense(calls)


@pytest.mark.parametrize("name", ["gpt2", "gemma2", "bert", "modernbert"])
def test_flattened_samples_in_other_models(device, calls, name):
    assert_as_when_alone(pair(name, device), flattened(device, return_flash_attn_kwargs=True))
    assert calls[0]["cu_seqlens_q"].tolist() == [0, 7, 8, 19, 23]


@pytest.mark.parametrize("name", ["bloom", "gpt_neo"])
def test_flattened_samples_under_a_models_own_attention(name):
    with pytest.warns(UserWarning, match="does not run on hipdnn"):
        assert_as_when_alone(pair(name), flattened(return_flash_attn_kwargs=True))


@pytest.mark.parametrize("extra", ["attention_mask", "static cache", "checkpointing", "no record"])
def test_flattened_samples_beside_other_features(monkeypatch, extra):
    models, inputs = pair("mistral"), flattened(return_flash_attn_kwargs=True)
    if extra == "attention_mask":
        inputs["attention_mask"] = torch.ones_like(inputs["input_ids"])
    elif extra == "static cache":
        inputs["past_key_values"] = transformers.StaticCache(models[0].config, max_cache_len=30)
    elif extra == "checkpointing":
        models[0].train().gradient_checkpointing_enable()
    else:
        for part in (models[0], models[0].model):  # As when only the config's field was set.
            monkeypatch.setattr(type(part), "forward", type(part).forward.__wrapped__)
    assert_as_when_alone(models, inputs)


def test_flattened_samples_leave_the_vision_tower_alone():
    (model, eager), images = pair("llava"), torch.randn(2, 3, 16, 16)
    texts = [torch.cat([torch.full((16,), 2), sample]) for sample in samples()[:2]]
    collate = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True)
    inputs = collate([{"input_ids": text} for text in texts])
    del inputs["labels"]
    alone = [eager(text[None], image[None])[0] for text, image in zip(texts, images, strict=True)]
    assert_close(model(**inputs, pixel_values=images)[0], torch.cat(alone, 1))


def test_the_starts_of_other_tokens_are_refused():
    model, _ = pair("bert")
    with pytest.raises(hipdnn.InvalidGraphError, match="ends at 9, but there are 23 tokens"):
        model(flattened()["input_ids"], cu_seq_lens_q=torch.tensor([0, 4, 9]))


def test_flattened_samples_cannot_follow_cached_tokens():
    (model, eager), inputs = pair("llama"), flattened(return_flash_attn_kwargs=True)
    tokens = inputs["input_ids"]
    with pytest.raises(hipdnn.UnsupportedGraphError, match="empty cache"):
        model(**inputs, past_key_values=model(tokens).past_key_values)
    assert_close(model(tokens).logits, eager(tokens).logits)  # The packing ended with that call.


@pytest.mark.parametrize(
    ("name", "positions"), [("llama", [*range(5), *range(20, 28)]), ("bert", [0] * 13)]
)
def test_positions_that_mean_no_packing(name, positions):
    inputs = {"input_ids": batch("none")["input_ids"], "position_ids": torch.tensor([positions])}
    assert_agree(pair(name), inputs)


@pytest.mark.full
@pytest.mark.parametrize("packing", ["starts", "positions"])
@pytest.mark.parametrize("whole", [True, False], ids=["the model", "each layer"])
def test_compiling_flattened_samples(monkeypatch, whole, packing):
    monkeypatch.undo()
    torch.compiler.reset()
    models = pair("llama")
    for part in [models[0]] if whole else models[0].model.layers:
        part.compile(fullgraph=True, backend="aot_eager")
    assert_as_when_alone(models, flattened(**PACKINGS[packing]))


def test_a_mask_of_the_users_own(device):
    mask = torch.randn(3, 1, 13, 13, device=device)
    assert_agree(pair("llama", device), batch("none", device) | {"attention_mask": mask})


def test_a_model_that_computes_with_the_mask_gets_a_dense_one(calls):
    inputs = batch("left")
    with pytest.warns(UserWarning, match="does not run on hipdnn"):
        assert_agree(pair("bloom"), inputs, inputs["attention_mask"].bool())


@pytest.mark.parametrize("name", ["deberta-v2", "longformer", "mamba", "git"])
def test_a_model_that_runs_no_kernel_of_ours_warns(calls, name):
    models = pair(name)
    with pytest.warns(UserWarning, match="does not run on hipdnn"):
        assert_agree(models, batch("none"))
    assert not calls
    models[1](**batch("none"))  # Eager attention gets no warning.


@pytest.mark.parametrize("name", ["sam_vision_model", "data2vec-vision"])
def test_a_model_with_its_own_table_of_attention_classes(monkeypatch, name):
    monkeypatch.undo()
    models, images = pair(name), torch.randn(2, 3, 16, 16)
    assert_agree(models, {"pixel_values": images})
    with torch.profiler.profile() as profile:
        pickle.loads(pickle.dumps(models[0]))(images)
    attentions = {event.name for event in profile.events() if "attention" in event.name}
    assert attentions == {"hipdnn::general_attention"}


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing(calls, reentrant):
    models = pair("llama")
    for model in models:
        model.train().gradient_checkpointing_enable({"use_reentrant": reentrant})
    assert_agree(models, batch("right"))
    assert len(calls) == 4


def test_dropout_follows_the_mode_and_the_seed(calls):
    model, _ = pair("llama", attention_dropout=0.5)

    def logits(seed):
        torch.manual_seed(seed)
        return model(**batch("none")).logits

    assert torch.equal(logits(0), logits(1))
    model.train()
    assert torch.equal(logits(0), logits(0))
    assert not torch.equal(logits(0), logits(1))


def test_what_we_cannot_serve_is_said():
    model, _ = pair("llama")
    with pytest.raises(hipdnn.UnsupportedGraphError, match="LlamaAttention passes indices"):
        model(**batch("none"), indices=torch.zeros(1))
    with pytest.warns(UserWarning, match="attention weights"):
        model(**batch("none"), output_attentions=True)


@pytest.mark.full
@pytest.mark.parametrize("whole", [True, False], ids=["the model", "each layer"])
def test_compiling(monkeypatch, whole):
    monkeypatch.undo()
    models, inputs = pair("gemma2"), batch("left")
    for part in [models[0]] if whole else models[0].model.layers:
        part.compile(fullgraph=True, backend="aot_eager")
    assert_agree(models, inputs | {"use_cache": False}, inputs["attention_mask"].bool())


@pytest.mark.full
def test_a_compiled_decoding_step(monkeypatch):
    monkeypatch.undo()
    (model, eager), inputs = pair("gemma2"), batch("left") | {"max_new_tokens": 4}
    graphs = []
    config = transformers.CompileConfig(
        True, backend=lambda graph, _: graphs.append(graph) or graph, mode=None
    )
    config._compile_all_devices = True
    tokens = model.generate(**inputs, cache_implementation="static", compile_config=config)
    assert torch.equal(tokens, eager.generate(**inputs))
    assert "hipdnn.general_attention" in graphs[0].code


def test_fifty_training_steps_follow_pytorchs_loss(device, monkeypatch):
    monkeypatch.undo()
    model, _ = pair("gpt2", device, attn_pdrop=0.0, resid_pdrop=0.0, embd_pdrop=0.0)
    peer = copy.deepcopy(model)
    peer.set_attn_implementation("sdpa")
    assert model.config._attn_implementation == "hipdnn"
    curves = []
    for each in (model.train(), peer.train()):
        torch.manual_seed(0)
        optimizer, losses = torch.optim.AdamW(each.parameters(), lr=3e-3), []
        for _ in range(50):
            tokens = torch.randint(3, 11, (8, 4), device=device).repeat(1, 6)
            loss = each(tokens, labels=tokens).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        curves.append(torch.tensor(losses))
    assert curves[1][-1] < curves[1][0] / 2
    torch.testing.assert_close(*curves, rtol=1e-3, atol=0)


def both_ways(model, run):
    """What `run` gives with our attention, and then with eager attention."""
    assert model.config._attn_implementation == "hipdnn"
    with torch.no_grad():
        result = run()
        model.set_attn_implementation("eager")
        return result, run()


TEXTS = ["The capital of France is", "Once", "Attention over long sequences takes memory because"]


@pytest.mark.full
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("name", ["openai-community/gpt2", "google-bert/bert-base-uncased"])
def test_published_text_models(calls, name, side):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side=side)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    inputs = tokenizer(TEXTS, padding=True, return_tensors="pt")
    auto = transformers.AutoModelForCausalLM if "gpt2" in name else transformers.AutoModel
    model = auto.from_pretrained(name, attn_implementation="hipdnn")
    generates = "gpt2" in name and side == "left"

    def run():
        tokens = model.generate(**inputs, max_new_tokens=20, do_sample=False) if generates else None
        return model(**inputs)[0][inputs["attention_mask"].bool()], tokens

    (result, tokens), (expected, expected_tokens) = both_ways(model, run)
    assert_close(result, expected)
    assert not generates or torch.equal(tokens, expected_tokens)
    assert_nothing_is_dense(calls)


@pytest.mark.full
def test_published_vision_model(calls):
    auto, images = transformers.AutoModelForImageClassification, torch.randn(2, 3, 224, 224)
    model = auto.from_pretrained("google/vit-base-patch16-224", attn_implementation="hipdnn")
    assert_close(*both_ways(model, lambda: model(images).logits))
    assert len(calls) == 12
