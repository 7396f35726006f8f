"""Tokens a second of GPT-2 in Transformers on the CPU, with our attention and with PyTorch's.

The model is GPT-2 small in float32, with random weights, and only its attention differs. The logits
are checked first. The two then take turns, and the best time of each counts.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

import hipdnn.torch
import torch
import transformers
from cpu_timing import Suites, Table, check, run

NEW_TOKENS = 32


class TransformersSuites(Suites):
    def __init__(self, threads: int, rounds: int) -> None:
        super().__init__(threads, rounds)
        hipdnn.torch.register_transformers()
        transformers.logging.set_verbosity_error()
        warnings.simplefilter("ignore", FutureWarning)
        config = transformers.GPT2Config(attn_pdrop=0.0, eos_token_id=None, pad_token_id=0)
        self._model = transformers.GPT2LMHeadModel(config).eval()

    def gpt2(self) -> Table:
        yield "Tokens a second", "hipdnn", "PyTorch", "Ratio"
        for length in (128, 1024):
            tokens = torch.randint(50257, (1, length))
            read = functools.partial(self._read, tokens)
            check(self._with("hipdnn", read), self._with("sdpa", read))
            yield self._row(f"Reading {length} tokens", length, read)
        for length in (32, 960):
            yield self._row(f"Generating after {length}", NEW_TOKENS, self._generation(length))
        tokens = torch.randint(50257, (1, 1024))
        yield self._row("Training on 1024", 1024, functools.partial(self._train, tokens))

    def _with(self, implementation: str, call: Callable[[], Any]) -> Any:
        self._model.config._attn_implementation = implementation
        return call()

    def _row(self, name: str, tokens: int, call: Callable[[], Any]) -> list[str]:
        calls = (functools.partial(self._with, each, call) for each in ("hipdnn", "sdpa"))
        ours, theirs = (tokens / seconds for seconds in self._best_times(*calls))
        return [name, f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}"]

    @torch.no_grad()
    def _read(self, tokens: torch.Tensor) -> torch.Tensor:
        return self._model(tokens, use_cache=False, logits_to_keep=1).logits

    def _generation(self, length: int) -> Callable[[], None]:
        """Greedy steps after a prompt that has been read."""
        with torch.no_grad():
            cache = self._model(torch.randint(50257, (1, length)), logits_to_keep=1).past_key_values

        @torch.no_grad()
        def generate() -> None:
            # In real use, each length of the cache is new.
            hipdnn._functional.calls._prepare.cache_clear()
            token = torch.zeros(1, 1, dtype=torch.long)
            for _ in range(NEW_TOKENS):
                token = self._model(token, past_key_values=cache).logits.argmax(-1)
            cache.crop(-NEW_TOKENS)

        return generate

    def _train(self, tokens: torch.Tensor) -> None:
        """Forward and backward, with no dropout."""
        self._model(tokens, labels=tokens, use_cache=False).loss.backward()
        self._model.zero_grad()


if __name__ == "__main__":
    run(TransformersSuites, __doc__, rounds=3)
