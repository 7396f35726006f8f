"""GPT-2 continues a text, greedily, with a KV cache and no framework.

    pip install --group examples
    python examples/gpt2.py "The capital of France is" --device cpu

The whole model is one graph. The text and its length are data on the device, so two plans, made
once, serve every token.
"""

import argparse
import json
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import hipdnn
import numpy as np
import safetensors.numpy
from hipdnn import DeviceArray, DeviceBuffer, NormFwdPhase, PointwiseMode, Tensor
from model_files import find
from tokenizers import Tokenizer

CHUNK = 32  # the tokens of a prompt that one pass takes


def model_graph(config: dict[str, Any], arrays: dict[str, DeviceArray], rows: int) -> hipdnn.Graph:
    """Appends `rows` tokens to the caches, and gives the logits that follow the row "last"."""
    graph = hipdnn.Graph(io_data_type=np.float32)
    given = {name: graph.tensor_like(array, name) for name, array in arrays.items()}
    dims = {"tokens": [rows], "positions": [rows], "last": [1], "start": [1, 1, 1, 1]}
    tokens, positions, last, start = (
        graph.tensor(name=name, dim=dim, data_type=np.int32) for name, dim in dims.items()
    )

    def linear(x: Tensor, name: str) -> Tensor:
        return x @ given[f"{name}.weight"] + given[f"{name}.bias"]

    def norm(x: Tensor, name: str) -> Tensor:
        scale, bias = given[f"{name}.weight"], given[f"{name}.bias"]
        epsilon, phase = config["layer_norm_epsilon"], NormFwdPhase.INFERENCE
        return graph.layernorm(x, scale, bias, epsilon=epsilon, forward_phase=phase)[0]

    x = graph.gather(given["wte.weight"], tokens) + graph.gather(given["wpe.weight"], positions)
    for block in (f"h.{index}" for index in range(config["n_layer"])):
        qkv = linear(norm(x, f"{block}.ln_1"), f"{block}.attn.c_attn")
        qkv = qkv.reshape(1, rows, 3, config["n_head"], -1).permute(2, 0, 3, 1, 4)
        caches = given[f"{block}.k"], given[f"{block}.v"]
        new = {"k_new": qkv[1], "v_new": qkv[2], "seq_len_kv": start}
        heads, _ = graph.sdpa(qkv[0], *caches, **new, causal_mask_bottom_right=True)
        x = x + linear(heads.permute(0, 2, 1, 3).reshape(rows, -1), f"{block}.attn.c_proj")
        hidden = linear(norm(x, f"{block}.ln_2"), f"{block}.mlp.c_fc")
        hidden = graph.pointwise(hidden, mode=PointwiseMode.GELU_APPROX_TANH_FWD)
        x = x + linear(hidden, f"{block}.mlp.c_proj")
    logits = norm(graph.gather(x, last), "ln_f") @ given["wte.weight"].T
    logits.set_name("logits").set_output(True)
    return graph


class GPT2:
    def __init__(self, config_file: Path, weights_file: Path, device: str | None = None) -> None:
        self.config = config = json.loads(config_file.read_text())
        self.handle = hipdnn.Handle(device)
        stored = {
            name.removeprefix("transformer."): array.astype(np.float32, copy=False)
            for name, array in safetensors.numpy.load_file(weights_file).items()
            if not name.endswith((".attn.bias", ".attn.masked_bias"))  # which are causal masks
        }
        heads, room = config["n_head"], config["n_positions"] + CHUNK
        cache = np.zeros([1, heads, room, config["n_embd"] // heads], np.float32)
        stored |= {f"h.{i}.{name}": cache.copy() for i in range(config["n_layer"]) for name in "kv"}
        self.arrays = {
            name: DeviceArray.from_numpy(array, self.handle.device)
            for name, array in stored.items()
        }
        self.graphs = {rows: model_graph(config, self.arrays, rows) for rows in (1, CHUNK)}
        workspace = max(graph.build(self.handle).workspace_size for graph in self.graphs.values())

        sizes = dict.fromkeys(["tokens", "positions", "last", "start"], 4 * CHUNK)
        sizes["logits"] = 4 * config["vocab_size"]
        self.buffers = {
            name: DeviceBuffer(size, self.handle.device) for name, size in sizes.items()
        }
        self.workspace = DeviceBuffer(workspace, self.handle.device)
        self.pointers = {name: array.data_ptr() for name, array in self.arrays.items()}

    def next_logits(self, tokens: Sequence[int], start: int = 0) -> np.ndarray:
        """For the token after `tokens`, which follow the first `start` tokens of earlier calls."""
        room = self.config["n_positions"] - start
        if not 0 < len(tokens) <= room:
            raise ValueError(f"the model takes 1 to {room} more tokens, not {len(tokens)}")
        for at in range(0, len(tokens), CHUNK):
            # A short chunk is filled up. No real token sees the rest, and the next overwrites it.
            chunk, first = tokens[at : at + CHUNK], start + at
            inputs = {"tokens": chunk, "positions": range(first, first + CHUNK)}
            for name, values in (inputs | {"last": [len(chunk) - 1], "start": [first]}).items():
                self.buffers[name].copy_from_host(np.resize(values, CHUNK).astype(np.int32))
            graph = self.graphs[1 if len(chunk) == 1 else CHUNK]
            graph.execute(self.handle, self.pointers | self.buffers, self.workspace)
        return np.frombuffer(self.buffers["logits"].copy_to_host(), np.float32)

    def generate(self, prompt: Sequence[int], count: int) -> Iterator[int]:
        """The likeliest token, `count` times or until the one that ends a text."""
        tokens, start = list(prompt), 0
        for _ in range(count):
            token = int(self.next_logits(tokens, start).argmax())
            yield token
            if token == self.config["eos_token_id"]:
                return
            tokens, start = [token], start + len(tokens)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("prompt", nargs="?", default="The fastest way to multiply matrices is")
    parser.add_argument("--tokens", type=int, default=32, help="how many to generate")
    parser.add_argument("--model", default="openai-community/gpt2", help="a name or a folder")
    parser.add_argument("--device", help="cpu, cuda:0 or hip:0; by default the best one present")
    arguments = parser.parse_args()

    files = find(arguments.model, "config.json", "model.safetensors", "tokenizer.json")
    tokenizer, model = Tokenizer.from_file(str(files[2])), GPT2(*files[:2], arguments.device)
    prompt = tokenizer.encode(arguments.prompt).ids or [model.config["eos_token_id"]]
    if len(prompt) + arguments.tokens > model.config["n_positions"]:
        parser.error(
            f"{len(prompt)} tokens of prompt and {arguments.tokens} more do not fit the model's "
            f"{model.config['n_positions']} positions"
        )
    began = time.perf_counter()
    tokens = list(model.generate(prompt, arguments.tokens))
    seconds = time.perf_counter() - began
    print(tokenizer.decode(prompt + tokens))
    print(f"\n{len(tokens)} tokens in {seconds:.2f} s on {model.handle.device}")


if __name__ == "__main__":
    main()
