"""Turns the masks of Transformers into bands and lengths, wherever they are that simple.

Transformers builds a mask once for each forward pass, from a function of the indices and the keys'
padding, and hands it to every layer.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx.node import map_aggregate
from transformers import masking_utils

from ..._arrays import torch_private
from .packing import keep_samples_apart

NOT_ON_HIPDNN = "a layer that does not use Transformers' attention interface does not run on hipdnn"

# Methods that do not read a tensor's elements, unless they return another tensor.
_METADATA_METHODS = (
    *("__get__", "__set__", "dim", "size", "numel", "stride", "storage_offset"),
    *("element_size", "untyped_storage", "get_device", "to"),
)


@dataclasses.dataclass
class Band:
    """A mask as the options of `attention`."""

    options: dict[str, Any]
    keys: slice | None = None  # The only keys that any query sees. The other fields index these.
    mask: Tensor | None = None  # What no option says, such as [B, 1, 1, keys] for left padding.

    def packed(self, starts: Tensor, longest: int) -> Band:
        """The same band inside each of the sequences that begin at `starts`."""
        sequences = {"cu_seqlens_q": starts, "cu_seqlens_kv": starts}
        return Band(self.options | sequences | {"max_seqlen_q": longest, "max_seqlen_kv": longest})


class BandMask(Tensor):  # type: ignore[misc]
    """A `Band` in the shape of a dense mask, which it becomes if anything computes with it."""

    band: Band
    dense: Callable[[], Tensor]

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name in ("contiguous", "detach"):
            return args[0]
        if name in _METADATA_METHODS or name.startswith(("is_", "_is_")):
            result = super().__torch_function__(function, (), args, kwargs)
            if result is args[0] or not isinstance(result, Tensor):
                return result
        warnings.warn(
            "the model computes with the attention mask itself, so the mask is made dense, and "
            + NOT_ON_HIPDNN,
            stacklevel=2,
        )
        args, kwargs = map_aggregate(
            (args, kwargs), lambda each: each.dense() if isinstance(each, BandMask) else each
        )
        return function(*args, **kwargs)


@dataclasses.dataclass
class _Rule:
    """A mask function as a window and packed sequences. Bounds count from the query's position."""

    left: int | None = None
    right: int | None = None
    sequences: Tensor | None = None  # [B, S]: which of the packed sequences each token is in.
    counts_by_position_ids: bool = False  # Within a packed sequence, that is only a shift.

    def narrow(self, left: int | None, right: int | None) -> None:
        self.left, self.right = _tighter(self.left, left), _tighter(self.right, right)

    def include(self, function: Any) -> bool:
        """Adds what a mask function hides. False for one that we do not know."""
        if function is masking_utils.bidirectional_mask_function:
            return True
        if function is masking_utils.causal_mask_function:
            self.narrow(None, 0)
            return True
        if (
            torch.compiler.is_compiling()
            or getattr(function, "__module__", "") != masking_utils.__name__
        ):
            return False
        held = inspect.getclosurevars(function).nonlocals
        match function.__qualname__.partition(".")[0]:
            case "and_masks":
                return all(map(self.include, held["mask_functions"]))
            case "sliding_window_overlay":
                self.narrow(held["sliding_window"] - 1, None)
            case "sliding_window_bidirectional_overlay":
                self.narrow(held["sliding_window"], held["sliding_window"])
            case "packed_sequence_mask_function":
                # Both numberings rise along the row, so their sum changes wherever either does.
                sequences = held["packed_sequence_mask"]
                self.sequences = sequences if self.sequences is None else self.sequences + sequences
            case "remap_positions_for_packed_sequence":
                self.counts_by_position_ids = True
                return self.include(held["mask_function"])
            case _:
                return False
        return True


def _tighter(bound: int | None, other: int | None) -> int | None:
    return other if bound is None else bound if other is None else min(bound, other)


def make_mask(**arguments: Any) -> Any:
    """Transformers' mask interface. What is no band gets the dense mask of eager attention."""
    arguments = keep_samples_apart(arguments)
    dense = functools.partial(
        masking_utils.eager_mask, **{**arguments, "allow_is_bidirectional_skip": False}
    )
    band = _band(**arguments)
    if band is None:
        return dense()
    if torch.compiler.is_compiling():
        return band
    size = arguments["batch_size"], 1, arguments["q_length"], arguments["kv_length"]
    # NaN, so that code which bypasses __torch_function__ cannot take the memory for a valid mask.
    blank = torch.full((), torch.nan, dtype=arguments.get("dtype"), device=arguments.get("device"))
    mask = torch_private.make_subclass(BandMask, blank.expand(size))
    mask.band, mask.dense = band, functools.cache(dense)
    return mask


def _band(
    q_length: int,
    kv_length: int,
    mask_function: Any,
    q_offset: int | Tensor = 0,
    kv_offset: int = 0,
    attention_mask: Tensor | None = None,
    allow_is_causal_skip: bool = False,
    allow_is_bidirectional_skip: bool = False,
    **_: Any,
) -> Band | None:
    rule = _Rule()
    if not rule.include(mask_function):
        return None
    if rule.sequences is not None:
        is_plain = attention_mask is None and q_length == kv_length
        is_known = is_plain and not masking_utils.is_tracing(rule.sequences)
        return _packed(rule, rule.sequences) if is_known else None
    if rule.counts_by_position_ids:
        return None
    # The model wants a real tensor: to change it, or to pass it to a compiled decoding step.
    if not (allow_is_causal_skip or allow_is_bidirectional_skip):
        return None
    padding = masking_utils.prepare_padding_mask(attention_mask, kv_length, kv_offset)
    band, first, stop, diagonal = Band({}), 0, kv_length, 0
    if (rule.left, rule.right) != (None, None):
        if isinstance(q_offset, Tensor) and masking_utils.is_tracing(q_offset):
            return None
        diagonal = (int(q_offset) if isinstance(q_offset, Tensor) else q_offset) - kv_offset
        if rule.left is not None:
            first = max(0, diagonal - rule.left)
        if rule.right is not None:
            stop = min(kv_length, diagonal + q_length + rule.right)
        if stop <= first:
            return None
        if stop - first < kv_length:
            band.keys = slice(first, stop)
        diagonal -= first
        if q_length > 1:  # One query sees all the keys that are left.
            if diagonal not in (0, stop - first - q_length):
                return None
            band.options = _window(rule, "bottom_right" if diagonal else "top_left")
    if padding is not None:
        # Lengths would move a diagonal that runs through the bottom right corner.
        _add_padding(
            band, padding[:, kv_offset + first : kv_offset + stop], q_length == 1 or not diagonal
        )
    return band


def _window(rule: _Rule, alignment: str) -> dict[str, Any]:
    if rule.right == 0:
        return {"causal": True, "window": (rule.left, None), "alignment": alignment}
    return {"window": (rule.left, rule.right), "alignment": alignment}


def _add_padding(band: Band, kept: Tensor, takes_lengths: bool) -> None:
    """Reads two flags from the device, unless the pass is being traced or captured."""
    if not masking_utils.is_tracing(kept):
        rises = (kept[:, 1:] > kept[:, :-1]).any()
        is_full, is_on_the_right = torch.stack([kept.all(), ~rises]).tolist()
        if is_full:
            return
        if is_on_the_right and takes_lengths:
            band.options["seq_len_kv"] = kept.sum(1, dtype=torch.int32)
            return
    band.mask = kept[:, None, None, :].contiguous()


def _packed(rule: _Rule, sequences: Tensor) -> Band:
    """Lays the rows of the batch end to end too."""
    is_first = sequences.diff(prepend=sequences[:, :1] - 1) != 0
    starts = torch.cat([is_first.flatten(), is_first.new_ones(1)]).nonzero().flatten().int()
    return Band(_window(rule, "top_left")).packed(starts, int(starts.diff().max()))
