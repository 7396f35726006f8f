"""The whole models that `hipdnn bench models` times: unmodified, and with random weights.

To profile one:

    workload = GPU_MODELS["ViT-B, training, 32"].load("cuda")
    forward = torch.compile(workload.model, backend="hipdnn")
    workload.rewind()
    workload.step(forward)
"""

from __future__ import annotations

import dataclasses
import functools
import importlib
from collections.abc import Callable, Mapping
from typing import Any, Literal

import torch
import transformers

Forward = Callable[..., Any]  # The model, or what `torch.compile` made of it.

# The steps that may follow one `rewind`: a static cache has room for this many new tokens.
MOST_STEPS = 64

_NO_BERT_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
_NO_GPT2_DROPOUT = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
_LLAMA_1B = {
    "vocab_size": 128_256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "tie_word_embeddings": True,
}


def _timm(name: str) -> Any:
    return importlib.import_module("timm").create_model(name)


def _torchvision(name: str, **settings: Any) -> Any:
    return importlib.import_module("torchvision").models.get_model(name, **settings)


def _transformers(name: str, **settings: Any) -> Any:
    model = getattr(transformers, name)
    return model(model.config_class(**settings))


@dataclasses.dataclass(frozen=True)
class Architecture:
    name: str
    build: Callable[[], Any]
    has_attention: bool = False


def _architecture(
    title: str, has_attention: bool, library: Callable[..., Any], name: str, **settings: Any
) -> Architecture:
    return Architecture(title, functools.partial(library, name, **settings), has_attention)


@dataclasses.dataclass(frozen=True)
class Model:
    """A model and its work. Images are 224 x 224, and `length` counts a sequence's tokens.

    In bfloat16, inference casts the weights and training uses autocast.
    """

    architecture: Architecture
    work: Literal["inference", "training", "prefill", "decoding"]
    batch: int
    length: int = 0
    dtype: torch.dtype = torch.bfloat16

    def __str__(self) -> str:
        size = f"{self.batch} x {self.length}" if self.length else str(self.batch)
        precision = ", float32" if self.dtype is torch.float32 else ""
        return f"{self.architecture.name}, {self.work}, {size}{precision}"

    @property
    def items(self) -> int:
        """The images or tokens of one step."""
        return self.batch if self.work == "decoding" else self.batch * (self.length or 1)

    def load(self, device: str, seed: int = 0, widened: bool = False) -> Workload:
        """`widened` gives the same weights and inputs, and computes in float32."""
        torch.manual_seed(seed)
        with torch.device(device):
            model = self.architecture.build().train(self.work == "training")
            if self.length:
                inputs = torch.randint(model.config.vocab_size, (self.batch, self.length))
            else:
                inputs = torch.randn(self.batch, 3, 224, 224)
        if self.work == "training":
            return Training(model, inputs, torch.float32 if widened else self.dtype)
        for dtype in (self.dtype, torch.float32) if widened else (self.dtype,):
            model, inputs = model.to(dtype), inputs if self.length else inputs.to(dtype)
        if self.work == "decoding":
            return Decoding(model, inputs)
        options = {"use_cache": True, "logits_to_keep": 1} if self.work == "prefill" else {}
        return Workload(model, inputs, options)


class Workload:
    """A model and its inputs on a device. A step is one forward pass."""

    def __init__(self, model: Any, inputs: torch.Tensor, options: Mapping[str, Any]) -> None:
        self.model, self.inputs, self.options = model, inputs, options

    def rewind(self) -> None:
        """Restores the state from which the first step starts."""

    def step(self, forward: Forward) -> list[torch.Tensor]:
        """Returns the model's output, and then any gradients."""
        with torch.no_grad():
            return [_first(forward(self.inputs, **self.options))]


class Decoding(Workload):
    """A step gives one token for each sequence. The cache is static, and holds the prompts."""

    def __init__(self, model: Any, prompts: torch.Tensor) -> None:
        self._prompts = prompts
        length = prompts.shape[1] + MOST_STEPS
        self._cache = transformers.StaticCache(model.config, max_cache_len=length)
        super().__init__(model, prompts[:, :1].clone(), {"past_key_values": self._cache})

    def rewind(self) -> None:
        self._cache.reset()
        with torch.no_grad():
            self.model(self._prompts, logits_to_keep=1, **self.options)


class Training(Workload):
    """A step is a forward pass, a cross-entropy loss and a backward pass, with no optimizer."""

    def __init__(self, model: Any, inputs: torch.Tensor, dtype: torch.dtype) -> None:
        self._dtype, self._weights = dtype, list(model.parameters())
        self._classes = torch.arange(len(inputs), device=inputs.device)
        options = {} if inputs.is_floating_point() else {"labels": inputs, "use_cache": False}
        super().__init__(model, inputs, options)

    def step(self, forward: Forward) -> list[torch.Tensor]:
        mixed = self._dtype is not torch.float32
        with torch.autocast(self.inputs.device.type, torch.bfloat16, enabled=mixed):
            output = _first(forward(self.inputs, **self.options))
            # Given labels, a language model returns its own loss.
            is_loss = output.dim() == 0
            loss = output if is_loss else torch.nn.functional.cross_entropy(output, self._classes)
        return [output.detach(), *torch.autograd.grad(loss, self._weights)]


def _first(output: Any) -> torch.Tensor:
    return output if isinstance(output, torch.Tensor) else output[0]


def _by_name(*models: Model) -> dict[str, Model]:
    return {str(model): model for model in models}


# Nothing has dropout, so that every side must give the same answer.
_RESNET_18 = _architecture("ResNet-18", False, _torchvision, "resnet18")
_RESNET_50 = _architecture("ResNet-50", False, _torchvision, "resnet50")
_TIMM_RESNET_50 = _architecture("ResNet-50", False, _timm, "resnet50")
_MOBILENET = _architecture("MobileNetV2", False, _timm, "mobilenetv2_100")
_EFFICIENTNET = _architecture("EfficientNet-B0", False, _timm, "efficientnet_b0")
_CONVNEXT = _architecture("ConvNeXt-T", False, _timm, "convnext_tiny")
_VIT = _architecture("ViT-B", True, _timm, "vit_base_patch16_224")
_BERT = _architecture("BERT-base", True, _transformers, "BertModel", **_NO_BERT_DROPOUT)
_GPT2 = _architecture("GPT-2", True, _transformers, "GPT2LMHeadModel", **_NO_GPT2_DROPOUT)
_LLAMA = _architecture("Llama-1B", True, _transformers, "LlamaForCausalLM", **_LLAMA_1B)
# Transformers' own, since PyPI's torchvision, which timm imports, needs a CUDA build of PyTorch.
_CPU_RESNET_50 = _architecture("ResNet-50", False, _transformers, "ResNetModel")
_CPU_VIT = _architecture("ViT-B", True, _transformers, "ViTModel")

# The slowest to compile come first.
GPU_MODELS = _by_name(
    Model(_MOBILENET, "training", 32),
    Model(_TIMM_RESNET_50, "training", 64),
    Model(_GPT2, "training", 4, 512),
    Model(_VIT, "training", 32),
    Model(_RESNET_18, "training", 64, dtype=torch.float32),
    Model(_LLAMA, "decoding", 1, 960),
    Model(_LLAMA, "decoding", 32, 448),
    Model(_LLAMA, "prefill", 1, 2048),
    Model(_EFFICIENTNET, "inference", 64),
    Model(_CONVNEXT, "inference", 64),
    Model(_RESNET_50, "inference", 1),
    Model(_RESNET_50, "inference", 128),
    Model(_BERT, "inference", 1, 128),
    Model(_BERT, "inference", 32, 512),
    Model(_VIT, "inference", 64),
)
CPU_MODELS = _by_name(
    Model(_CPU_RESNET_50, "inference", 4, dtype=torch.float32),
    Model(_CPU_VIT, "inference", 1, dtype=torch.float32),
    Model(_BERT, "inference", 2, 128, torch.float32),
    Model(_GPT2, "prefill", 1, 512, torch.float32),
    Model(_GPT2, "decoding", 1, 192, torch.float32),
    Model(_GPT2, "training", 1, 128, torch.float32),
)
