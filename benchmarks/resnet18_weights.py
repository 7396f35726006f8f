"""Random weights for examples/resnet18.py, under the names of timm and torchvision."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import safetensors.numpy


def save_random_weights(path: Path, width: int = 64, classes: int = 1000) -> None:
    """`width` counts the first stage's channels, which each later one doubles."""
    rng, features = np.random.default_rng(0), 8 * width
    weights = {
        "fc.weight": rng.normal(0, features**-0.5, (classes, features)),
        "fc.bias": rng.normal(size=classes),
    }

    def add_layer(convolution: str, norm: str, c: int, k: int, taps: int) -> None:
        weights[f"{convolution}.weight"] = rng.normal(0, c**-0.5 / taps, (k, c, taps, taps))
        for name, mean in (("weight", 1), ("bias", 0), ("running_mean", 0), ("running_var", 1)):
            weights[f"{norm}.{name}"] = mean + rng.uniform(-0.5, 0.5, k)

    add_layer("conv1", "bn1", 3, c := width, 7)
    for stage, k in enumerate((width, 2 * width, 4 * width, features), 1):
        for name in (f"layer{stage}.0", f"layer{stage}.1"):
            add_layer(f"{name}.conv1", f"{name}.bn1", c, k, 3)
            add_layer(f"{name}.conv2", f"{name}.bn2", k, k, 3)
            if c != k:
                add_layer(f"{name}.downsample.0", f"{name}.downsample.1", c, k, 1)
            c = k
    safetensors.numpy.save_file({name: np.float32(x) for name, x in weights.items()}, path)
