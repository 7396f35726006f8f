"""Collects the calls that real models make, from which `hipdnn bench wide` draws its cases.

    pip install timm torchvision transformers diffusers
    python benchmarks/collect_calls.py > python/hipdnn/_bench/calls.jsonl

Each model runs on the meta device, so it needs no weights and no GPU. A line of the output is one
distinct call, with the sizes of one sample and the batch that the model is trained with.
"""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import diffusers
import timm
import torch
import torchvision
import transformers
from torch.nn import functional
from torch.overrides import TorchFunctionMode

# A prime that no model has as a size, so a call shows whether it depends on the batch.
SAMPLES = 13


class Model(NamedTuple):
    name: str
    batch: int
    run: Callable[[], object]


def floats(*dims: int) -> torch.Tensor:
    return torch.empty(SAMPLES, *dims)


def tokens(length: int) -> torch.Tensor:
    return torch.zeros(SAMPLES, length, dtype=torch.long)


def from_timm(name: str, batch: int, size: int = 224) -> Model:
    return Model(name, batch, lambda: timm.create_model(name).eval()(floats(3, size, size)))


def from_torchvision(name: str, batch: int, *size: int, **options: Any) -> Model:
    def run() -> object:
        return torchvision.models.get_model(name, **options).eval()(floats(3, *size))

    return Model(name, batch, run)


def transformer(kind: str, **sizes: Any) -> Any:
    """With the configuration's default sizes, which are those of a published model."""
    config = transformers.AutoConfig.for_model(kind, **sizes)
    return transformers.AutoModel.from_config(config, attn_implementation="sdpa").eval()


def decoder(kind: str, batch: int, length: int, **sizes: Any) -> Model:
    """A prompt, and then one more token."""

    def run() -> None:
        config = transformers.AutoConfig.for_model(kind, num_hidden_layers=2, **sizes)
        model = transformers.AutoModelForCausalLM.from_config(config).eval()
        model(tokens(1), past_key_values=model(tokens(length), use_cache=True).past_key_values)

    return Model(kind, batch, run)


def encoder(kind: str, batch: int, length: int) -> Model:
    """Its batches are padded."""

    def run() -> object:
        mask = torch.ones(SAMPLES, 1, 1, length, dtype=torch.bool)
        return transformer(kind, num_hidden_layers=1)(tokens(length), attention_mask=mask)

    return Model(kind, batch, run)


def speech(kind: str, batch: int, *dims: int, **sizes: Any) -> Model:
    def run() -> object:
        model = transformer(kind, **sizes)
        return (model.encoder if model.config.is_encoder_decoder else model)(floats(*dims))

    return Model(kind, batch, run)


def t5() -> object:
    return transformer("t5", num_layers=1)(tokens(512), decoder_input_ids=tokens(128))


def unet() -> object:
    model = diffusers.UNet2DConditionModel(cross_attention_dim=768)
    return model(floats(4, 64, 64), floats(), floats(77, 768))


def autoencoder() -> object:
    model = diffusers.AutoencoderKL(
        block_out_channels=(128, 256, 512, 512),
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
    )
    return model.encoder(floats(3, 256, 256)), model.decoder(floats(4, 32, 32))


def dit() -> object:
    model = diffusers.DiTTransformer2DModel(num_layers=1).eval()
    return model(floats(4, 32, 32), tokens(1)[:, 0], tokens(1)[:, 0])


def sd3() -> object:
    model = diffusers.SD3Transformer2DModel(num_layers=2)
    return model(floats(16, 128, 128), floats(154, 4096), floats(2048), floats())


MODELS = [
    from_timm("resnet50", 128),
    from_timm("resnext50_32x4d", 128),
    from_timm("regnety_032", 128),
    from_timm("regnetx_008", 256),
    from_timm("densenet121", 64),
    from_timm("vgg16", 64),
    from_timm("inception_v3", 64, 299),
    from_timm("mobilenetv2_100", 256),
    from_timm("mobilenetv3_large_100", 256),
    from_timm("efficientnet_b0", 128),
    from_timm("efficientnetv2_s", 64, 384),
    from_timm("convnext_tiny", 128),
    from_timm("cspdarknet53", 64, 256),
    from_timm("vit_base_patch16_224", 128),
    from_timm("vit_large_patch14_dinov2", 8, 518),
    from_timm("vit_so400m_patch14_siglip_384", 16, 384),
    from_timm("beit_base_patch16_224", 64),
    from_timm("swin_tiny_patch4_window7_224", 128),
    from_timm("maxvit_tiny_tf_224", 64),
    from_timm("mixer_b16_224", 128),
    from_torchvision("deeplabv3_resnet50", 8, 520, 520, weights_backbone=None),
    from_torchvision("r3d_18", 16, 16, 112, 112),
    from_torchvision("s3d", 8, 16, 224, 224),
    encoder("bert", 64, 512),
    encoder("distilbert", 128, 128),
    encoder("albert", 16, 384),
    Model("t5", 32, t5),
    decoder("gpt2", 16, 1024),
    decoder("llama", 4, 2048, num_key_value_heads=8, intermediate_size=14336),
    decoder("qwen2", 8, 1500, hidden_size=896, intermediate_size=4864, num_attention_heads=14,
            num_key_value_heads=2),
    decoder("gemma", 4, 2048),
    decoder("phi3", 4, 4096),
    decoder("opt", 32, 512),
    speech("whisper", 16, 80, 3000),
    speech("wav2vec2", 16, 160_000, num_hidden_layers=1),
    speech("audio-spectrogram-transformer", 16, 1024, 128, num_hidden_layers=1),
    Model("stable-diffusion-unet", 8, unet),
    Model("stable-diffusion-autoencoder", 8, autoencoder),
    Model("dit", 64, dit),
    Model("stable-diffusion-3", 2, sd3),
]  # fmt: skip


def linear(input: Any, weight: Any, bias: Any = None) -> dict[str, Any]:
    sizes = {"inputs": weight.shape[1], "outputs": weight.shape[0], "bias": bias is not None}
    return {"family": "linear", "lead": math.prod(input.shape[:-1]), **sizes}


def convolution(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Sequence[int] = (1,),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    groups: int = 1,
) -> dict[str, Any]:
    sizes = {"x": input.shape[1:], "w": weight.shape, "bias": bias is not None}
    geometry = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    sizes["is_first"] = not input.requires_grad
    return {"family": "convolution", "lead": len(input), **sizes, **geometry}


def attention(
    query: Any, key: Any, value: Any, attn_mask: Any = None, is_causal: bool = False, **_: Any
) -> dict[str, Any]:
    mask = "causal" if is_causal else "none"
    if attn_mask is not None:
        mask = "padding" if attn_mask.dtype == torch.bool else "bias"
    shapes = {"q": query.shape[1:], "k": key.shape[1:], "mask": mask}
    return {"family": "attention", "lead": len(query), **shapes}


DESCRIPTIONS: dict[Any, Callable[..., dict[str, Any]]] = {
    functional.linear: linear,
    torch.addmm: lambda bias, input, weight: linear(input, weight.T, bias),
    functional.scaled_dot_product_attention: attention,
    **dict.fromkeys((torch.conv1d, torch.conv2d, torch.conv3d), convolution),
}


class Recorder(TorchFunctionMode):
    def __init__(self) -> None:
        self.calls: list[dict[str, Any]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in DESCRIPTIONS:
            self.calls.append(DESCRIPTIONS[func](*args, **kwargs or {}))
        return func(*args, **kwargs or {})


def lines_of(model: Model) -> Iterator[str]:
    with torch.device("meta"), Recorder() as recorder:
        model.run()
    for call in recorder.calls:
        if call["lead"] % SAMPLES == 0:
            call["lead"] //= SAMPLES
            yield json.dumps({"model": model.name, "batch": model.batch, **call})


if __name__ == "__main__":
    for model in MODELS:
        print(*dict.fromkeys(lines_of(model)), sep="\n")
