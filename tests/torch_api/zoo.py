"""Tiny models of many architectures, with random weights and inputs.

    example = zoo.build("bert")
    tensors = example.run(torch.compile(example.model))

Nothing drops out, so a model gives the same answer at every call, in training too. `build` skips
the test if the model's library is missing.
"""

import functools
from typing import Any, NamedTuple

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils import _pytree

BATCH, LENGTH, WIDTH, VOCABULARY = 2, 12, 32, 64

# Each builder returns a model, and its inputs as a tuple or as keywords.
BUILDERS = {}


class Example(NamedTuple):
    model: nn.Module
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    def run(self, forward):
        """The floating-point tensors that the model, or a compiled form of it, returns."""
        leaves = _pytree.tree_leaves(forward(*self.arguments, **self.keywords))
        return [x for x in leaves if isinstance(x, torch.Tensor) and x.is_floating_point()]


def build(name, device="cpu", training=False):
    torch.manual_seed(0)
    model, inputs = BUILDERS[name]()
    _unsettle(model)
    inputs = _pytree.tree_map_only(torch.Tensor, lambda x: x.to(device), inputs)
    model.to(device).train(training)
    return Example(model, (), inputs) if isinstance(inputs, dict) else Example(model, inputs, {})


@torch.no_grad()
def _unsettle(model):
    """Biases, scales and statistics start as zeros or ones, which would hide a mistake."""
    for weight in model.parameters():
        if weight.min() == weight.max():
            weight.add_(torch.randn_like(weight), alpha=0.2)
    for module in model.modules():
        if getattr(module, "running_var", None) is not None:
            module.running_mean.normal_(0, 0.2)
            module.running_var.uniform_(0.5, 1.5)
        if isinstance(module, nn.Dropout) or type(module).__name__ == "StochasticDepth":
            module.p = 0.0


def model(builder):
    BUILDERS[builder.__name__] = builder
    return builder


def library(name):
    return pytest.importorskip(name, reason=f"needs {name}: pip install {name}")


def images(size=32):
    return torch.randn(BATCH, 3, size, size)


def tokens():
    return torch.randint(3, VOCABULARY, (BATCH, LENGTH))


def sequences(length=LENGTH):
    return torch.randn(BATCH, length, WIDTH)


def is_token():
    """The second sequence is padded."""
    return torch.arange(LENGTH) < torch.tensor([[LENGTH], [LENGTH - 4]])


# torch.nn


@model
def mlp():
    layers = nn.Linear(WIDTH, 48), nn.GELU(), nn.Linear(48, 48), nn.Tanh(), nn.Linear(48, 10)
    return nn.Sequential(*layers), (sequences(),)


@model
def lenet():
    first = nn.Conv2d(3, 6, 5), nn.ReLU(), nn.MaxPool2d(2)
    second = nn.Conv2d(6, 16, 5), nn.Sigmoid(), nn.AvgPool2d(2)
    return nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(400, 10)), (images(),)


@model
def dcgan_generator():
    first = nn.ConvTranspose2d(16, 16, 4, bias=False), nn.BatchNorm2d(16), nn.LeakyReLU(0.2)
    layers = *first, nn.ConvTranspose2d(16, 3, 4, 2, 1), nn.Tanh()
    return nn.Sequential(*layers), (torch.randn(BATCH, 16, 1, 1),)


@model
def video_cnn():
    layers = nn.Conv3d(3, 8, 3, padding=1), nn.BatchNorm3d(8), nn.ReLU(), nn.MaxPool3d(2)
    head = nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(8, 10)
    return nn.Sequential(*layers, *head), (torch.randn(BATCH, 3, 4, 8, 8),)


@model
def temporal_cnn():
    first = nn.Conv1d(LENGTH, 16, 3, padding=2, dilation=2), nn.BatchNorm1d(16), nn.GLU(1)
    return nn.Sequential(*first, nn.Conv1d(8, 8, 5, groups=4), nn.ELU()), (sequences(),)


@model
def transformer_encoder():
    layer = nn.TransformerEncoderLayer(WIDTH, 2, 48, 0.0, "gelu", batch_first=True, norm_first=True)
    encoder = nn.TransformerEncoder(layer, 1, enable_nested_tensor=False)
    return encoder, {"src": sequences(), "src_key_padding_mask": ~is_token()}


@model
def transformer_decoder():
    mask = nn.Transformer.generate_square_subsequent_mask(LENGTH)
    inputs = {"tgt": sequences().transpose(0, 1), "memory": sequences(7).transpose(0, 1)}
    layer = nn.TransformerDecoderLayer(WIDTH, 2, 48, 0.0)
    return layer, inputs | {"tgt_mask": mask, "tgt_is_causal": True}


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.middle, self.merge = self.block(3, 8), self.block(8, 16), self.block(16, 8)
        self.up, self.out = nn.ConvTranspose2d(16, 8, 2, 2), nn.Conv2d(8, 2, 1)

    @staticmethod
    def block(given, channels):
        convolution = nn.Conv2d(given, channels, 3, padding=1, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(channels), nn.ReLU(inplace=True))

    def forward(self, x):
        skip = self.down(x)
        x = self.up(self.middle(functional.max_pool2d(skip, 2)))
        return self.out(self.merge(torch.cat([skip, x], 1)))


@model
def unet():
    return UNet(), (images(16),)


class DiffusionUNet(nn.Module):
    """Group norms, a time embedding, cross-attention to text, and upsampling."""

    def __init__(self):
        super().__init__()
        self.stem, self.time = nn.Conv2d(3, WIDTH, 3, padding=1), nn.Linear(8, WIDTH)
        self.norms = nn.ModuleList(nn.GroupNorm(4, each) for each in (WIDTH, WIDTH, 2 * WIDTH))
        self.down = nn.Conv2d(WIDTH, WIDTH, 3, 2, 1)
        self.attention = nn.MultiheadAttention(WIDTH, 2, batch_first=True)
        self.out = nn.Conv2d(2 * WIDTH, 3, 3, padding=1)

    def forward(self, x, time, text):
        skip = self.stem(x) + self.time(time)[..., None, None]
        x = self.down(functional.silu(self.norms[0](skip)))
        queries = self.norms[1](x).flatten(2).mT
        x = x + self.attention(queries, text, text, need_weights=False)[0].mT.reshape(x.shape)
        x = torch.cat([skip, functional.interpolate(x, scale_factor=2)], 1)
        return self.out(functional.silu(self.norms[2](x)))


@model
def diffusion_unet():
    return DiffusionUNet(), (images(8), torch.randn(BATCH, 8), sequences(5))


# Transformers


def _transformers(name, inputs, settings):
    model_type = getattr(library("transformers"), name)
    config = model_type.config_class(**settings)
    for key, value in config.to_dict().items():
        if isinstance(value, float) and ("drop" in key or "mask_time" in key):
            setattr(config, key, 0.0)
    config.use_cache = False
    return model_type(config), inputs()


def from_transformers(key, name, inputs, **settings):
    BUILDERS[key] = functools.partial(_transformers, name, inputs, settings)


def text():
    return {"input_ids": tokens()}


def padded_text():
    return text() | {"attention_mask": is_token().long()}


def translation():
    return padded_text() | {"decoder_input_ids": tokens()[:, :7]}


def pixels():
    return {"pixel_values": images()}


def spectrogram():
    return {"input_features": torch.randn(BATCH, 8, 2 * LENGTH), "decoder_input_ids": tokens()}


def waveform():
    return {"input_values": torch.randn(BATCH, 200)}


WORDS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
BLOCK = {"hidden_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 2}
ENCODER = BLOCK | {"intermediate_size": 48}
BERT = ENCODER | WORDS
LLAMA = BERT | {"num_key_value_heads": 1, "head_dim": 16}
VIT = ENCODER | {"image_size": 32, "patch_size": 8}
T5 = {"d_kv": 16, "d_ff": 48, "num_decoder_layers": 1}
SEQ2SEQ = WORDS | {"d_model": WIDTH, "decoder_start_token_id": 1}
for side in ("encoder", "decoder"):
    SEQ2SEQ |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 48}

from_transformers("bert", "BertForMaskedLM", padded_text, **BERT)
from_transformers("albert", "AlbertModel", text, **BERT, embedding_size=16)
from_transformers("distilbert", "DistilBertModel", padded_text, **BLOCK, **WORDS, hidden_dim=48)
from_transformers("deberta", "DebertaV2Model", padded_text, **BERT)
from_transformers("mpnet", "MPNetModel", padded_text, **BERT)
from_transformers(
    "modernbert", "ModernBertModel", padded_text, **BERT, cls_token_id=1, sep_token_id=2
)
from_transformers("gpt2", "GPT2LMHeadModel", text, **BLOCK, **WORDS)
from_transformers("gpt_neox", "GPTNeoXForCausalLM", text, **BERT)
from_transformers("gptj", "GPTJForCausalLM", text, **BLOCK, **WORDS, rotary_dim=8)
from_transformers("opt", "OPTForCausalLM", padded_text, **BLOCK, **WORDS, ffn_dim=48)
from_transformers("bloom", "BloomForCausalLM", padded_text, **BLOCK, **WORDS)
from_transformers("falcon", "FalconForCausalLM", text, **BLOCK, **WORDS)
from_transformers("llama", "LlamaForCausalLM", text, **LLAMA)
from_transformers("mistral", "MistralForCausalLM", padded_text, **LLAMA, sliding_window=5)
from_transformers("qwen2", "Qwen2ForCausalLM", text, **LLAMA)
from_transformers("qwen3", "Qwen3ForCausalLM", text, **LLAMA)
from_transformers("gemma2", "Gemma2ForCausalLM", text, **LLAMA)
from_transformers("phi", "PhiForCausalLM", text, **BERT)
from_transformers("phi3", "Phi3ForCausalLM", text, **BERT)
from_transformers("t5", "T5Model", translation, **BLOCK, **WORDS, **T5)
from_transformers("bart", "BartModel", translation, **SEQ2SEQ)
from_transformers(
    "whisper", "WhisperModel", spectrogram, **SEQ2SEQ, num_mel_bins=8, max_source_positions=LENGTH
)
from_transformers(
    "wav2vec2",
    "Wav2Vec2Model",
    waveform,
    **ENCODER,
    conv_dim=(16, 16),
    conv_stride=(5, 2),
    conv_kernel=(10, 3),
    num_conv_pos_embeddings=8,
    num_conv_pos_embedding_groups=2,
)
from_transformers("clip_vision", "CLIPVisionModel", pixels, **VIT)
from_transformers("siglip_vision", "SiglipVisionModel", pixels, **VIT)
from_transformers("dinov2", "Dinov2Model", pixels, **BLOCK, image_size=32, patch_size=8)
from_transformers("beit", "BeitModel", pixels, **VIT, use_relative_position_bias=True)
from_transformers(
    "segformer",
    "SegformerModel",
    pixels,
    num_encoder_blocks=1,
    depths=[1],
    hidden_sizes=[WIDTH],
    sr_ratios=[2],
    num_attention_heads=[2],
)
STAGES = {"hidden_sizes": [16, 32], "depths": [1, 1]}
from_transformers("resnet", "ResNetModel", pixels, **STAGES, embedding_size=8)
from_transformers("regnet", "RegNetModel", pixels, **STAGES, embedding_size=8, groups_width=8)
from_transformers("convnext_v2", "ConvNextV2Model", pixels, **STAGES, num_stages=2)
from_transformers("poolformer", "PoolFormerModel", pixels, **STAGES, num_encoder_blocks=2)


# timm


def _timm(name, settings):
    return getattr(library("timm").models, name)(num_classes=10, **settings), (images(),)


def from_timm(key, name, **settings):
    BUILDERS[key] = functools.partial(_timm, name, settings)


PATCHES = {"img_size": 32, "patch_size": 8, "embed_dim": WIDTH}
WINDOWS = {"img_size": 32, "window_size": 4, "embed_dim": 16, "drop_path_rate": 0}
from_timm("vit", "VisionTransformer", **PATCHES, depth=1, num_heads=2)
from_timm("eva", "eva02_tiny_patch14_224", **PATCHES, depth=1, num_heads=2)
from_timm("cait", "Cait", **PATCHES, depth=1, num_heads=2, depth_token_only=1)
from_timm("swin", "SwinTransformer", **WINDOWS, depths=(2,), num_heads=(2,))
from_timm("mlp_mixer", "MlpMixer", **PATCHES, num_blocks=1)
from_timm("convmixer", "ConvMixer", dim=16, depth=1, kernel_size=5, patch_size=4)
from_timm("convnext", "ConvNeXt", depths=(1, 0, 0, 0), dims=(16, 16, 16, 32))


# torchvision


def vision_models():
    return library("torchvision").models


@model
def mobilenet_v2():
    blocks = [[1, 64, 1, 1], [4, 64, 1, 1], [4, 128, 1, 2]]
    return vision_models().MobileNetV2(10, 0.25, blocks), (images(),)


@model
def mobilenet_v3():
    v3 = vision_models().mobilenetv3
    block = v3.InvertedResidualConfig(16, 5, 32, 16, True, "HS", 1, 1, 1.0)
    return v3.MobileNetV3([block], 32, 10), (images(),)


@model
def efficientnet():
    nets = vision_models().efficientnet
    blocks = [nets.FusedMBConvConfig(2, 3, 1, 8, 8, 1), nets.MBConvConfig(4, 3, 2, 8, 16, 1)]
    return nets.EfficientNet(blocks, 0.0, 0.0, 10, last_channel=32), (images(),)


@model
def densenet():
    return vision_models().DenseNet(8, (2, 1), 16, 2, num_classes=10), (images(),)


@model
def shufflenet():
    unit = vision_models().shufflenetv2.InvertedResidual
    return nn.Sequential(unit(3, 16, 2), unit(16, 16, 1)), (images(16),)


@model
def squeezenet():
    fire = vision_models().squeezenet.Fire(16, 4, 8, 8)
    layers = nn.Conv2d(3, 16, 3, 2), nn.ReLU(), nn.MaxPool2d(3, 2, ceil_mode=True), fire
    return nn.Sequential(*layers), (images(),)


@model
def inception():
    return vision_models().inception.InceptionC(3, 8), (images(8),)


@model
def deeplab():
    """Its pooled branch normalizes over the batch alone, so two images would be too few."""
    return vision_models().segmentation.deeplabv3.ASPP(3, [2], 16), (torch.randn(8, 3, 8, 8),)
