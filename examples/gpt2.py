"""GPT-2 continues a text, greedily, with a KV cache and no framework.

    pip install --group examples
    python examples/gpt2.py "The capital of France is" --device cpu

The lengths of the text are data on the device, and the place where new keys go is a pointer. So a
handful of plans, made once, serve every block and every token.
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
from hipdnn import DataType, DeviceArray, DeviceBuffer, PointwiseMode, Tensor
from model_files import find
from tokenizers import Tokenizer

CHUNK = 32  # the tokens of a prompt that one pass takes


class Stage(hipdnn.Graph):
    """A graph over `rows` tokens. Its tensors have rank 4, and are bound by name.

    A node cannot write into a tensor that another reads as an input. So a stage runs from one
    block's attention to the next block's keys and values, which it writes into that block's cache.
    """

    def __init__(self, config: dict[str, Any], weights: dict[str, DeviceArray], rows: int) -> None:
        super().__init__(io_data_type=DataType.FLOAT)
        self.epsilon, self.weights = config["layer_norm_epsilon"], weights
        width, heads = config["n_embd"], config["n_head"]
        self.x = self.tensor(name="x", dim=[1, 1, rows, width])
        self.q_dim = [1, heads, rows, width // heads]
        self.cache_dim = [1, heads, config["n_positions"] + CHUNK, width // heads]

    def weight(self, name: str) -> Tensor:
        return self.tensor_like(self.weights[name], name)

    def add(self, a: Tensor, b: Tensor) -> Tensor:
        return self.pointwise(a, b, mode=PointwiseMode.ADD)

    def linear(self, x: Tensor, name: str) -> Tensor:
        return self.add(self.matmul(x, self.weight(f"{name}.weight")), self.weight(f"{name}.bias"))

    def norm(self, x: Tensor, name: str) -> Tensor:
        scale, bias = self.weight(f"{name}.weight"), self.weight(f"{name}.bias")
        phase = hipdnn.NormFwdPhase.INFERENCE
        return self.layernorm(x, scale, bias, epsilon=self.epsilon, forward_phase=phase)[0]

    def finish_block(self, x: Tensor) -> Tensor:
        heads, _ = self.sdpa(
            self.tensor(name="q", dim=self.q_dim),
            self.tensor(name="k", dim=self.cache_dim),
            self.tensor(name="v", dim=self.cache_dim),
            seq_len_q=self.tensor(name="new", dim=[1, 1, 1, 1], data_type=DataType.INT32),
            seq_len_kv=self.tensor(name="all", dim=[1, 1, 1, 1], data_type=DataType.INT32),
            causal_mask_bottom_right=True,
        )
        projected = self.matmul(heads, self.weight("attn.c_proj.weight"))
        merged = self.reduction(projected, mode=hipdnn.ReductionMode.ADD)
        merged.set_dim(self.x.dim).set_stride(self.x.stride)
        x = self.add(x, self.add(merged, self.weight("attn.c_proj.bias")))
        hidden = self.linear(self.norm(x, "ln_2"), "mlp.c_fc")
        hidden = self.pointwise(hidden, mode=PointwiseMode.GELU_APPROX_TANH_FWD)
        return self.add(x, self.linear(hidden, "mlp.c_proj")).set_name("next_x").set_output(True)

    def begin_block(self, x: Tensor) -> None:
        normalized = self.norm(x, "ln_1")
        for name, dim in (("q", self.q_dim), ("k", self.cache_dim), ("v", self.cache_dim)):
            result = self.linear(normalized, name).set_name(f"next_{name}").set_output(True)
            result.set_stride(self.tensor(dim=dim).stride)

    def predict(self) -> None:
        logits = self.matmul(self.norm(self.x, "ln_f"), self.weight("unembedding"))
        logits.set_name("logits").set_output(True)


def arrange(stored: dict[str, np.ndarray], config: dict[str, Any]) -> list[dict[str, np.ndarray]]:
    """Each block's weights. Those of attention are split by head, which is a batch axis."""
    width, heads, blocks = config["n_embd"], config["n_head"], []
    for index in range(config["n_layer"]):
        block = {
            f"{layer}.{kind}": stored[f"h.{index}.{layer}.{kind}"]
            for layer in ("ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj")
            for kind in ("weight", "bias")
        }
        for kind in ("weight", "bias"):
            fused = block.pop(f"attn.c_attn.{kind}").reshape(-1, 3, heads, width // heads)
            for name, part in zip("qkv", fused.transpose(1, 2, 0, 3), strict=True):
                block[f"{name}.{kind}"] = np.ascontiguousarray(part)
        block["attn.c_proj.weight"] = block["attn.c_proj.weight"].reshape(heads, -1, width)
        blocks.append(block)
    return blocks


class GPT2:
    def __init__(self, config_file: Path, weights_file: Path, device: str | None = None) -> None:
        self.config = config = json.loads(config_file.read_text())
        self.handle = hipdnn.Handle(device)
        stored = {
            name.removeprefix("transformer."): array.astype(np.float32, copy=False)
            for name, array in safetensors.numpy.load_file(weights_file).items()
        }
        self.embeddings, self.positions = stored["wte.weight"], stored["wpe.weight"]
        head = {name: stored[name] for name in ("ln_f.weight", "ln_f.bias")}
        self.head = self._upload(head | {"unembedding": self.embeddings.T})
        self.blocks = [self._upload(block) for block in arrange(stored, config)]

        self.stages = {rows: self._plan_stages(rows) for rows in (1, CHUNK)}
        self.last = Stage(config, self.head, 1)
        self.last.predict()
        self.last.build(self.handle)

        self.row_bytes = 4 * config["n_embd"]
        cache_bytes = (config["n_positions"] + CHUNK) * self.row_bytes
        self.caches = [{name: self._buffer(cache_bytes) for name in "kv"} for _ in self.blocks]
        # A stage reads one of each pair and writes the other.
        self.x, self.q = ([self._buffer(CHUNK * self.row_bytes) for _ in range(2)] for _ in "xq")
        self.lengths, self.logits = self._buffer(8), self._buffer(4 * len(self.embeddings))
        stages = [self.last, *self.stages[1], *self.stages[CHUNK]]
        self.workspace = self._buffer(max(stage.get_workspace_size() for stage in stages))

    def _buffer(self, size: int) -> DeviceBuffer:
        return DeviceBuffer(size, self.handle.device)

    def _upload(self, arrays: dict[str, np.ndarray]) -> dict[str, DeviceArray]:
        return {
            name: DeviceArray.from_numpy(np.array(x, ndmin=4, copy=None), self.handle.device)
            for name, x in arrays.items()
        }

    def _plan_stages(self, rows: int) -> list[Stage]:
        """One before the first block's attention, and one from each block's attention on."""
        first, middle, last = (Stage(self.config, self.blocks[0], rows) for _ in range(3))
        first.begin_block(first.x)
        middle.begin_block(middle.finish_block(middle.x))
        last.finish_block(last.x)
        for stage in (first, middle, last):
            stage.build(self.handle)
        return [first, *[middle] * (len(self.blocks) - 1), last]

    def _run(self, stage: Stage, pointers: dict[str, int]) -> None:
        tensors = stage.get_tensors_by_uid().values()
        used = {x.name: pointers[x.name] for x in tensors if x.name in pointers}
        stage.execute(self.handle, used, self.workspace)

    def _append(self, tokens: Sequence[int], start: int) -> int:
        """Adds up to CHUNK tokens to the caches. Returns the address of the last one's state."""
        x = np.zeros((CHUNK, self.config["n_embd"]), np.float32)
        x[: len(tokens)] = self.embeddings[list(tokens)] + self.positions[start:][: len(tokens)]
        self.x[0].copy_from_host(x)
        self.lengths.copy_from_host(np.array([len(tokens), start + len(tokens)], np.int32))

        pointers = {"x": self.x[0].ptr(), "new": self.lengths.ptr(), "all": self.lengths.ptr() + 4}
        offset = start * self.row_bytes // self.config["n_head"]
        for index, stage in enumerate(self.stages[1 if len(tokens) == 1 else CHUNK]):
            if index > 0:
                pointers |= addresses(self.blocks[index - 1], "attn.", "ln_2.", "mlp.")
                pointers |= {name: cache.ptr() for name, cache in self.caches[index - 1].items()}
                pointers |= {"q": pointers["next_q"], "next_x": self.x[index % 2].ptr()}
            if index < len(self.blocks):
                pointers |= addresses(self.blocks[index], "ln_1.", "q.", "k.", "v.")
                pointers |= {
                    f"next_{name}": self.caches[index][name].ptr() + offset for name in "kv"
                }
                pointers["next_q"] = self.q[index % 2].ptr()
            self._run(stage, pointers)
            pointers["x"] = self.x[index % 2].ptr()
        return pointers["x"] + (len(tokens) - 1) * self.row_bytes

    def next_logits(self, tokens: Sequence[int], start: int = 0) -> np.ndarray:
        """For the token after `tokens`, which follow the first `start` tokens of earlier calls."""
        room = self.config["n_positions"] - start
        if not 0 < len(tokens) <= room:
            raise ValueError(f"the model takes 1 to {room} more tokens, not {len(tokens)}")
        for at in range(0, len(tokens), CHUNK):
            state = self._append(tokens[at : at + CHUNK], start + at)
        self._run(self.last, addresses(self.head, "") | {"x": state, "logits": self.logits.ptr()})
        return np.frombuffer(self.logits.copy_to_host(), np.float32)

    def generate(self, prompt: Sequence[int], count: int) -> Iterator[int]:
        """The likeliest token, `count` times or until the one that ends a text."""
        tokens, start = list(prompt), 0
        for _ in range(count):
            token = int(self.next_logits(tokens, start).argmax())
            yield token
            if token == self.config["eos_token_id"]:
                return
            tokens, start = [token], start + len(tokens)


def addresses(arrays: dict[str, DeviceArray], *prefixes: str) -> dict[str, int]:
    return {name: x.data_ptr() for name, x in arrays.items() if name.startswith(prefixes)}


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
