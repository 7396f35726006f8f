import json
import runpy
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="needs PyTorch: make tools")
files = pytest.importorskip(
    "safetensors.numpy", reason="needs safetensors: pip install --group examples"
)
F = torch.nn.functional

BENCHMARKS = Path(__file__).resolve().parents[2] / "benchmarks"
SETTINGS = {
    "input_size": [3, 64, 64],
    "crop_pct": 0.5,
    "mean": [0.5, 0.4, 0.3],
    "std": [0.2, 0.3, 0.4],
}


def their_logits(weights_file, images):
    weights = {name: torch.tensor(x) for name, x in files.load_file(weights_file).items()}

    def layer(x, convolution, norm, stride=1):
        w = weights[f"{convolution}.weight"]
        names = ("running_mean", "running_var", "weight", "bias")
        y = F.conv2d(x, w, stride=stride, padding=w.shape[-1] // 2)
        return F.batch_norm(y, *(weights[f"{norm}.{name}"] for name in names))

    x = F.max_pool2d(layer(torch.tensor(images), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for name in (f"layer{stage}.{block}" for stage in "1234" for block in "01"):
        stride = 2 if f"{name}.downsample.0.weight" in weights else 1
        y = layer(x, f"{name}.conv1", f"{name}.bn1", stride).relu()
        if stride == 2:
            x = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", 2)
        x = (x + layer(y, f"{name}.conv2", f"{name}.bn2")).relu()
    return F.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"]).numpy()


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """The folder of a narrow model with random weights."""
    folder = tmp_path_factory.mktemp("resnet18")
    save = runpy.run_path(str(BENCHMARKS / "resnet18_weights.py"))["save_random_weights"]
    save(folder / "model.safetensors", width=8, classes=10)
    labels = {index: f"thing {index}" for index in range(10)}
    (folder / "config.json").write_text(
        json.dumps({"pretrained_cfg": SETTINGS, "id2label": labels})
    )
    return folder


def check_logits(example, weights_file, shape, device):
    images = np.random.default_rng(1).standard_normal(shape, np.float32)
    logits = example("resnet18").ResNet18(weights_file, shape, device)(images)
    np.testing.assert_allclose(logits, their_logits(weights_file, images), rtol=0, atol=1e-3)


def test_logits_of_a_small_model_agree(example, small, device):
    check_logits(example, small / "model.safetensors", (2, 3, 75, 64), device)


@pytest.mark.full
def test_logits_of_the_real_model_agree(example, device):
    [weights_file] = example("model_files").find("timm/resnet18.a1_in1k", "model.safetensors")
    check_logits(example, weights_file, (2, 3, 224, 224), device)


def test_the_command_classifies_the_centre_of_an_image(run_example, small, tmp_path):
    pillow = pytest.importorskip("PIL.Image", reason="needs Pillow: pip install --group examples")
    pixels = np.random.default_rng(2).integers(256, size=(128, 200, 3), dtype=np.uint8)
    pillow.fromarray(pixels).save(tmp_path / "image.png")
    centre = (pixels[32:96, 68:132] / 255 - SETTINGS["mean"]) / SETTINGS["std"]
    [logits] = their_logits(
        small / "model.safetensors", np.float32(centre.transpose(2, 0, 1)[None])
    )
    shares = torch.tensor(logits).softmax(0).topk(5)

    options = "--model", small, "--labels", small, "--device", "cpu"
    done = run_example("resnet18.py", tmp_path / "image.png", *options)
    assert done.returncode == 0, done.stderr
    printed = [line.split("%  ") for line in done.stdout.splitlines()]
    assert [label for _, label in printed] == [
        f"thing {index}" for index in shares.indices.tolist()
    ]
    assert [float(share) for share, _ in printed] == pytest.approx(100 * shares.values, abs=0.06)
    assert "No such file" in run_example("resnet18.py", tmp_path / "absent.png", *options).stderr
