"""Each path of convolution compiles without spills."""

import re
from typing import NamedTuple

import pytest
from operations import nodes
from operations.case import Style

from compile import save
from compile.test_targets import through_clang, through_nvrtc


class Layer(NamedTuple):
    call: str
    x: tuple[int, ...]
    filters: int
    taps: int = 3
    stride: int = 1
    groups: int = 1
    layout: str = "channels_last"

    def __str__(self):
        return "-".join(map(str, (self.call, *self.x, *self[2:])))

    def graph(self):
        case = nodes.convolution(
            self.call, Style("BFLOAT16", layout=self.layout), list(self.x), self.filters, self.taps,
            stride=self.stride, groups=self.groups, pre=self.taps // 2,
        )  # fmt: skip
        if self.call == "conv_fprop":
            bias = [1, self.filters, *[1] * len(self.x[2:])]
            nodes.then(nodes.then(case, "ADD", operand=bias), "RELU_FWD")
        case.graph.validate()
        return case.graph

    def save(self, folder):
        return save(self, folder)


def cases(quick, *others):
    marked = [(quick, ()), *((layer, pytest.mark.full) for layer in others)]
    return [pytest.param(layer, id=str(layer), marks=marks) for layer, marks in marked]


ON_HOPPER = cases(
    Layer("conv_fprop", (32, 256, 14, 14), 256),
    Layer("conv_fprop", (32, 128, 28, 28), 128, layout="packed"),
    Layer("conv_fprop", (32, 128, 28, 28), 128, 1, layout="packed"),
    Layer("conv_fprop", (32, 256, 28, 28), 512, groups=32),
    Layer("conv_fprop", (32, 64, 56, 56), 64),
    Layer("conv_dgrad", (4, 32, 8, 56, 56), 32),
    Layer("conv_dgrad", (32, 128, 28, 28), 128, stride=2),
    Layer("conv_dgrad", (4, 320, 8, 28, 28), 320, stride=2, groups=2),
    Layer("conv_dgrad", (4, 128, 8, 28, 28), 128, stride=2),
    Layer("conv_wgrad", (32, 256, 14, 14), 256),
    Layer("conv_wgrad", (32, 64, 4000), 64),
)
DEPTHWISE = cases(
    Layer("conv_fprop", (32, 96, 56, 56), 96, groups=96),
    Layer("conv_fprop", (32, 96, 56, 56), 96, 5, stride=2, groups=96),
    Layer("conv_fprop", (32, 96, 56, 56), 96, 7, groups=96, layout="packed"),
    Layer("conv_dgrad", (32, 96, 56, 56), 96, 7, groups=96),
    Layer("conv_dgrad", (32, 96, 56, 56), 96, stride=2, groups=96),
    Layer("conv_wgrad", (32, 96, 56, 56), 96, 7, groups=96),
    Layer("conv_wgrad", (4, 96, 8, 28, 28), 96, stride=2, groups=96),
)
NARROW_GROUPS = cases(
    Layer("conv_fprop", (32, 256, 28, 28), 256, groups=32),
    Layer("conv_dgrad", (32, 256, 28, 28), 256, stride=2, groups=64),
    Layer("conv_wgrad", (32, 256, 28, 28), 256, groups=16),
    Layer("conv_fprop", (32, 3, 224, 224), 64, 7, stride=2),
)


@pytest.mark.parametrize("layer", ON_HOPPER)
def test_hopper(layer, tmp_path):
    engine, code, log = through_nvrtc(layer, "sm_90", tmp_path)
    assert engine == "HOPPER_ENGINE"
    assert "HGMMA" in code
    assert ("IM2COL" in code) == (layer.taps > 1)
    assert not re.search(r"C75\d\d", log), "ptxas serialised wgmma, or ignored setmaxnreg"


@pytest.mark.parametrize("layer", DEPTHWISE)
def test_depthwise(layer, tmp_path):
    engine, code, _ = through_nvrtc(layer, "sm_90", tmp_path)
    assert engine == "GPU_ENGINE"
    assert ("LDGSTS" in code) == (layer.layout == "channels_last" and len(layer.x) == 4)


@pytest.mark.parametrize("layer", NARROW_GROUPS)
def test_narrow_groups(layer, tmp_path):
    _, code, _ = through_nvrtc(layer, "sm_90", tmp_path)
    assert "HMMA" in code
    assert "HGMMA" not in code


@pytest.mark.parametrize("layer", [NARROW_GROUPS[0], NARROW_GROUPS[2], DEPTHWISE[0], DEPTHWISE[5]])
def test_patches_compile_for_amd(layer, tmp_path):
    assert "_patches" in through_clang(layer, "gfx942", tmp_path)
