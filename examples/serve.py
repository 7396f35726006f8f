"""Serves SmolLM2 from a paged cache. Each step is one batch, of prompts and decoding alike.

Usage: python examples/serve.py [PROMPT...]
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import hipdnn.torch
import torch
import transformers

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = ["What is the capital of France?", "Name three primes.", "Why is the sky blue?"]
PAGE_SIZE = 16


@dataclass
class Request:
    tokens: list[int]
    limit: int  # of tokens, the prompt's included
    cached: int = 0
    pages: list[int] = field(default_factory=list)


def paged_attention(
    layer: Any, q: Any, k: Any, v: Any, mask: Any, pools: Any, batch: Any, **_: Any
) -> Any:
    """Appends a step's keys and values to the layer's pools, and attends to all that they hold."""
    q, k, v = (x[0].transpose(0, 1) for x in (q, k, v))
    keys, values = pools[layer.layer_idx]
    out = hipdnn.torch.flash_attn_with_kvcache(q, keys, values, k, v, causal=True, **batch)
    return out[None], None


def serve(model: Any, waiting: list[Request], pages: int = 256) -> Iterator[Request]:
    """Admits one request in each step, if its pages are free, and yields each when it ends."""
    transformers.AttentionInterface.register("paged_hipdnn", paged_attention)
    model.requires_grad_(False).set_attn_implementation("paged_hipdnn")
    config, free = model.config, list(range(pages))
    dims = (
        config.num_hidden_layers,
        2,
        pages,
        PAGE_SIZE,
        config.num_key_value_heads,
        config.head_dim,
    )
    pools = torch.empty(dims, dtype=model.dtype, device=model.device)
    running: list[Request] = []

    def integers(values: Any) -> Any:
        return torch.tensor(values, dtype=torch.int32, device=model.device)

    while waiting or running:
        if waiting and (needed := -(-waiting[0].limit // PAGE_SIZE)) <= len(free):
            running.append(waiting.pop(0))
            running[-1].pages, free = free[:needed], free[needed:]
        elif not running:
            raise ValueError(f"a request needs {needed} pages, and there are {pages}")
        counts = [len(each.tokens) - each.cached for each in running]
        starts = integers([0, *counts]).cumsum(0, dtype=torch.int32)
        batch = {
            "cu_seqlens_q": starts,
            "max_seqlen_q": max(counts),
            "cache_seqlens": integers([each.cached for each in running]),
            "page_table": integers([(each.pages + [-1] * pages)[:pages] for each in running]),
        }
        new = [(x.tokens[at], at) for x in running for at in range(x.cached, len(x.tokens))]
        tokens, positions = integers(new).t()[:, None]
        options = {"use_cache": False, "logits_to_keep": starts[1:] - 1}
        logits = model(tokens, position_ids=positions, pools=pools, batch=batch, **options).logits
        for request, token in zip(list(running), logits[0].argmax(-1).tolist(), strict=True):
            request.cached = len(request.tokens)
            request.tokens.append(token)
            if token == config.eos_token_id or len(request.tokens) == request.limit:
                running.remove(request)
                free += request.pages
                yield request


def main() -> None:
    device, dtype = (
        ("cuda", torch.bfloat16) if torch.cuda.is_available() else ("cpu", torch.float32)
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype).to(device)
    chats = [[{"role": "user", "content": prompt}] for prompt in sys.argv[1:] or PROMPTS]
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    for request in serve(model, [Request(tokens, len(tokens) + 40) for tokens in prompts]):
        print(tokenizer.decode(request.tokens).partition("user\n")[2], end="\n\n")


if __name__ == "__main__":
    main()
