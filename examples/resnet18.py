"""ResNet-18 classifies an image, as one graph and with no framework.

    pip install --group examples
    python examples/resnet18.py photo.jpg --device cpu

Each batch normalization is folded into the convolution before it. The planner then makes one step
of a convolution, its bias, the residual and the ReLU.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import hipdnn
import numpy as np
import safetensors.numpy
from hipdnn import DeviceArray, PointwiseMode, Tensor
from model_files import find
from numpy.typing import DTypeLike

MODEL = "timm/resnet18.a1_in1k"
LABELS = "microsoft/resnet-50"  # Its config names ImageNet's classes, which MODEL's does not.
EPSILON = 1e-5


def channels_last(array: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Still [N, C, H, W], but with C innermost in memory."""
    return np.ascontiguousarray(array.transpose(0, 2, 3, 1), dtype).transpose(0, 3, 1, 2)


class ResNet18:
    """For images of the dims `shape`. The weights have the names of timm and torchvision."""

    def __init__(
        self,
        weights_file: Path,
        shape: tuple[int, ...],
        device: str | None = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self.stored = safetensors.numpy.load_file(weights_file)
        self.handle, self.dtype = hipdnn.Handle(device), dtype
        self.graph = graph = hipdnn.Graph(name="resnet18")
        self.weights: dict[Tensor, DeviceArray] = {}

        x = graph.tensor_like(channels_last(np.zeros(shape), dtype), "images")
        graph.set_io_data_type(x.data_type).set_intermediate_data_type(x.data_type)
        x = graph.resample_fwd(
            self._relu(self._layer(x, "conv1", "bn1", stride=2)),
            resample_mode=hipdnn.ResampleMode.MAXPOOL,
            padding_mode=hipdnn.PaddingMode.NEG_INF_PAD,
            window=[3, 3],
            stride=[2, 2],
            padding=[1, 1],
        )
        for stage in range(1, 5):
            x = self._block(x, f"layer{stage}.0", stride=1 if stage == 1 else 2)
            x = self._block(x, f"layer{stage}.1", stride=1)
        weight, bias = self.stored["fc.weight"], self.stored["fc.bias"]
        features = graph.tensor(dim=[shape[0], weight.shape[1], 1, 1], is_virtual=True)
        graph.reduction(x, features, mode=hipdnn.ReductionMode.AVG)
        self._convolve(features, weight[..., None, None], bias).set_name("logits").set_output(True)
        self.plan = graph.build(self.handle)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """The logits, [N, classes]."""
        uploaded = DeviceArray.from_numpy(channels_last(images, self.dtype), self.handle.device)
        return self.plan({**self.weights, "images": uploaded})["logits"].numpy()[:, :, 0, 0]

    def _constant(self, array: np.ndarray) -> Tensor:
        uploaded = DeviceArray.from_numpy(channels_last(array, self.dtype), self.handle.device)
        tensor = self.graph.tensor_like(uploaded)
        self.weights[tensor] = uploaded
        return tensor

    def _convolve(self, x: Tensor, weight: np.ndarray, bias: np.ndarray, stride: int = 1) -> Tensor:
        padding = [taps // 2 for taps in weight.shape[2:]]
        y = self.graph.conv_fprop(
            x, self._constant(weight), padding=padding, stride=[stride] * 2, dilation=[1, 1]
        )
        return self._add(y, self._constant(bias.reshape(1, -1, 1, 1)))

    def _layer(self, x: Tensor, convolution: str, norm: str, stride: int = 1) -> Tensor:
        scale, bias, mean, variance = (
            self.stored[f"{norm}.{name}"].astype(np.float64)
            for name in ("weight", "bias", "running_mean", "running_var")
        )
        factor = scale / np.sqrt(variance + EPSILON)
        weight = self.stored[f"{convolution}.weight"] * factor.reshape(-1, 1, 1, 1)
        return self._convolve(x, weight, bias - mean * factor, stride)

    def _add(self, a: Tensor, b: Tensor) -> Tensor:
        return self.graph.pointwise(a, b, mode=PointwiseMode.ADD)

    def _relu(self, x: Tensor) -> Tensor:
        return self.graph.pointwise(x, mode=PointwiseMode.RELU_FWD)

    def _block(self, x: Tensor, name: str, stride: int) -> Tensor:
        y = self._relu(self._layer(x, f"{name}.conv1", f"{name}.bn1", stride))
        if stride > 1:
            x = self._layer(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return self._relu(self._add(self._layer(y, f"{name}.conv2", f"{name}.bn2"), x))


def read_image(path: Path, settings: dict[str, Any]) -> np.ndarray:
    """The image's centre as [1, 3, H, W], scaled and normalized as in the model's training."""
    from PIL import Image, ImageOps

    size = settings["input_size"][-1]
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file).convert("RGB")
    side = min(image.size) * settings["crop_pct"]
    left, top = (image.width - side) / 2, (image.height - side) / 2
    image = image.resize(
        (size, size), Image.Resampling.BICUBIC, (left, top, left + side, top + side)
    )
    pixels = (np.asarray(image) / 255 - settings["mean"]) / settings["std"]
    return pixels.transpose(2, 0, 1)[None].astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("image", type=Path)
    parser.add_argument("--model", default=MODEL, help="a name or a folder")
    parser.add_argument("--labels", help="a name or a folder whose config.json has id2label")
    parser.add_argument("--device", help="cpu, cuda:0 or hip:0; by default the best one present")
    arguments = parser.parse_args()

    config, weights = find(arguments.model, "config.json", "model.safetensors")
    try:
        image = read_image(arguments.image, json.loads(config.read_text())["pretrained_cfg"])
    except OSError as error:
        parser.error(str(error))
    labels = {}
    if source := arguments.labels or (arguments.model == MODEL and LABELS):
        labels = json.loads(find(source, "config.json")[0].read_text())["id2label"]

    [logits] = ResNet18(weights, image.shape, arguments.device)(image)
    odds = np.exp(logits - logits.max())
    for index in np.argsort(-logits)[:5]:
        print(f"{odds[index] / odds.sum():6.1%}  {labels.get(str(index), f'class {index}')}")


if __name__ == "__main__":
    main()
