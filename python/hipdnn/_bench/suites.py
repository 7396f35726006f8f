"""The named suites of `hipdnn bench`. Their modules import PyTorch, so each is imported on use."""

from __future__ import annotations

import importlib
import warnings
from typing import NamedTuple

import hipdnn

from .._errors import HipdnnError, InvalidGraphError
from .contest import Entry, Options


class Suite(NamedTuple):
    function: str  # As module.name. It takes the options, and returns the entries.
    devices: tuple[str, ...] = ("CPU", "GPU")
    is_in_all: bool = True  # False for a part of another suite.

    @property
    def takes_engine(self) -> bool:
        return self.function.startswith("attention")


_PEERS = ("cuDNN", "flash", "efficient", "flex")
_CPU, _GPU = ("CPU",), ("GPU",)
SUITES = {
    "wide": Suite("wide.wide"),
    "attention": Suite("attention.forward"),
    "attention-backward": Suite("attention.backward"),
    "decode": Suite("attention.decode"),
    "features": Suite("attention_features.features", _GPU),
    "ragged-kernels": Suite("attention_features.ragged_kernels", _GPU),
    "window": Suite("attention_features.window"),
    "deterministic": Suite("attention_features.deterministic", _GPU),
    "fp8": Suite("attention_features.fp8", _GPU),
    "paged": Suite("attention_features.paged", _GPU),
    "serving": Suite("serving.beside_flash_attention_3", _GPU),
    "serving-features": Suite("serving.features", _GPU),
    "latent-decode": Suite("serving.latent_decode", _GPU),
    "flex": Suite("flex.beside_flex_attention"),
    "flex-options": Suite("flex.beside_options"),
    "attention-memory": Suite("attention_features.memory", _CPU),
    "matmul": Suite("matmul.matmul"),
    "convolution": Suite("convolution.beside_pytorch"),
    "convolution-compiled": Suite("convolution.beside_torch_compile", _GPU),
    "convolution-workspace": Suite("convolution.workspace", _GPU),
    "norms": Suite("norms.beside_pytorch"),
    "norms-bandwidth": Suite("norms.beside_a_copy"),
    "host-costs": Suite("host_costs.host_costs", _GPU),
    "models": Suite("models.models"),
    "model-steps": Suite("models.steps", is_in_all=False),
    "planning": Suite("planning.planning", _CPU),
}


def suites_for(device: str) -> list[str]:
    kind = "CPU" if device == "cpu" else "GPU"
    return [name for name, suite in SUITES.items() if kind in suite.devices]


def entries_of(name: str, options: Options) -> list[Entry]:
    suite = SUITES[name]
    if name not in suites_for(options.device):
        raise InvalidGraphError(f"the suite {name} is only for a {suite.devices[0]}: see --device")
    if options.engine and not suite.takes_engine:
        raise InvalidGraphError(f"--engine is for graphs and attention's suites, not for {name}")
    if options.sides and not suite.function.startswith("models"):
        raise InvalidGraphError(f"--side is for the suites of whole models, not for {name}")
    if unknown := set(options.peers) - set(() if options.on_cpu else _PEERS):
        raise InvalidGraphError(f"--peer {min(unknown)}: on a GPU it takes {', '.join(_PEERS)}")
    module, function = suite.function.split(".")
    try:
        list_entries = getattr(importlib.import_module(f"{__package__}.{module}"), function)
    except ModuleNotFoundError as error:
        raise HipdnnError(f"the suite {name} needs: pip install {error.name}") from None
    return list(list_entries(options))


def prepare_pytorch(device: str) -> str:
    """Readies PyTorch to be timed on a device. Returns why it cannot be, or an empty string."""
    try:
        import torch
    except ImportError:
        return "PyTorch is not installed (pip install torch)"
    if device != "cpu":
        kind, _, index = device.partition(":")
        if not torch.cuda.is_available() or (kind == "hip") != bool(torch.version.hip):
            return f"PyTorch {torch.__version__} cannot use {device} (install a build that can)"
        torch.cuda.set_device(int(index))
        torch.autograd.set_multithreading_enabled(False)
        torch.backends.cudnn.allow_tf32 = False  # As the knob `tf32` is off by default.
    else:
        torch.set_num_threads(hipdnn.get_num_threads())
    warnings.simplefilter("ignore", UserWarning)  # PyTorch's reasons for each back end it skips.
    return ""
