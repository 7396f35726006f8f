import itertools

import numpy as np
import pytest

tokenizers = pytest.importorskip(
    "tokenizers", reason="needs tokenizers: pip install --group examples"
)
pytest.importorskip("safetensors", reason="needs safetensors: pip install --group examples")

WORDS, POSITIONS = 101, 80


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch", reason="needs PyTorch: make tools")


@pytest.fixture(scope="module")
def transformers(torch):
    return pytest.importorskip("transformers", reason="needs transformers: make tools")


@pytest.fixture(scope="module")
def small(torch, transformers, tmp_path_factory):
    """A model with random weights, and its folder."""
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=WORDS, n_positions=POSITIONS, n_embd=96, n_layer=3, n_head=3,
        bos_token_id=0, eos_token_id=0,
    )  # fmt: skip
    model, folder = transformers.GPT2LMHeadModel(config).eval(), tmp_path_factory.mktemp("gpt2")
    for parameter in model.requires_grad_(False).parameters():
        parameter += 0.2 * torch.randn_like(parameter)  # or else every bias is 0
    model.save_pretrained(folder)
    vocabulary = {f"w{index}": index for index in range(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "w0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return model, folder


def greedy(torch, model, prompt, count):
    tokens = torch.tensor([prompt])
    options = {"attention_mask": torch.ones_like(tokens), "pad_token_id": 0, "do_sample": False}
    return model.generate(tokens, max_new_tokens=count, **options)[0, len(prompt) :].tolist()


def test_logits_agree_however_the_text_is_cut(example, torch, small, device, monkeypatch):
    theirs, folder = small
    model = example("gpt2").GPT2(folder / "config.json", folder / "model.safetensors", device)
    monkeypatch.delattr("hipdnn.Graph.build")  # no token may plan anew
    tokens = np.random.default_rng(0).integers(WORDS, size=POSITIONS).tolist()
    expected = theirs(torch.tensor([tokens])).logits[0].numpy()
    for cuts in ([0, 1, 2, 7, 39, 40, 79, 80], [0, 65, 66]):
        for start, end in itertools.pairwise(cuts):
            logits = model.next_logits(tokens[start:end], start)
            np.testing.assert_allclose(logits, expected[end - 1], rtol=0, atol=1e-3)
    with pytest.raises(ValueError, match="takes 1 to 14 more tokens, not 15"):
        model.next_logits(tokens[:15], 66)


def test_the_command_prints_the_greedy_text(run_example, torch, small):
    theirs, folder = small
    done = run_example("gpt2.py", "w5 w17 w3", "--model", folder, "--tokens", 20, "--device", "cpu")
    assert done.returncode == 0, done.stderr
    tokens = [5, 17, 3, *greedy(torch, theirs, [5, 17, 3], 20)]
    assert done.stdout.splitlines()[0] == " ".join(f"w{token}" for token in tokens)


def test_the_command_names_what_is_wrong(run_example, small, tmp_path):
    assert "lacks config.json" in run_example("gpt2.py", "--model", tmp_path).stderr
    done = run_example("gpt2.py", "w1", "--model", small[1], "--tokens", 80, "--device", "cpu")
    assert "do not fit the model's 80 positions" in done.stderr


@pytest.mark.full
def test_greedy_tokens_equal_those_of_transformers(example, torch, transformers, device):
    name = "openai-community/gpt2"
    files = example("model_files").find(name, "config.json", "model.safetensors", "tokenizer.json")
    model = example("gpt2").GPT2(*files[:2], device)
    theirs = transformers.GPT2LMHeadModel.from_pretrained(name, dtype=torch.float32)
    long = (
        "A compiler reads a program, checks it, and turns it into instructions for a machine. "
        "A graph library does much the same for the layers of a neural network, and so the first "
        "thing that its authors must decide is"
    )
    for text in ("Once upon a time", long):
        prompt = tokenizers.Tokenizer.from_file(str(files[2])).encode(text).ids
        assert list(model.generate(prompt, 32)) == greedy(torch, theirs, prompt, 32)
