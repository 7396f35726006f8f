"""Joins the traces of a `score_mod` and a `mask_mod` into the words of one program."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from .._errors import InvalidGraphError
from .functions import FUNCTIONS
from .instructions import SPAN_32, SPAN_64, Code, Kind, Op, Value
from .tracing import Step, Trace, capture_number, kind_named, refuse

VERSION = 1
MOST_CAPTURES, MOST_INSTRUCTIONS, MOST_TERMS = 8, 512, 8

_NONE = -1
_SPANS = {"int64": SPAN_64, "int32": SPAN_32, "int8": (-128, 127), "uint8": (0, 255)}

Steps = tuple[Step, ...]


class Program(NamedTuple):
    words: tuple[int, ...]  # Empty if the functions change nothing.
    captures: list[Any]
    differentiated: tuple[int, ...]  # The captures that have gradient terms.

    def gradient_order(self, arrays: Iterable[Any]) -> list[int]:
        """Where each array is among the captures that have gradients."""
        places = {id(self.captures[number]): at for at, number in enumerate(self.differentiated)}
        try:
            return [places[id(array)] for array in arrays]
        except KeyError:
            raise InvalidGraphError(
                "a gradient is asked for a tensor by which the score_mod has no derivative"
            ) from None


def trace(function: Callable[..., Any] | None, is_mask: bool, describe: Any = None) -> Trace | None:
    if function is None:
        return None
    if not callable(function):
        name = "mask_mod" if is_mask else "score_mod"
        raise InvalidGraphError(f"{name} must be a function, not a {type(function).__name__}")
    return Trace(describe).run(function, int(is_mask))


def link(
    score: Trace | None, mask: Trace | None, wants_gradient: Callable[[Any], bool] = lambda _: False
) -> Program:
    captures = list(score.captures) if score else []
    wanted = tuple(number for number, each in enumerate(captures) if wants_gradient(each))
    of_mask = tuple(capture_number(captures, each) for each in (mask.captures if mask else ()))
    if len(captures) > MOST_CAPTURES:
        raise InvalidGraphError(
            f"the functions read {len(captures)} tensors, over the limit of {MOST_CAPTURES}"
        )
    steps = (tuple(each.steps) if each else () for each in (score, mask))
    words, differentiated = _compile(*steps, of_mask, wanted)
    return Program(words, captures if words else [], differentiated)


@functools.lru_cache(maxsize=256)
def kind_of(steps: Steps) -> Kind:
    """Of the last step."""
    return _build(Code(), steps, range(len(steps))).kind


@functools.lru_cache(maxsize=256)
def _compile(
    score_steps: Steps, mask_steps: Steps, mask_captures: tuple[int, ...], wanted: tuple[int, ...]
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    code = Code()
    score = derivative = mask = _NONE
    terms: dict[int, Value] = {}
    if score_steps:
        result = _build(code, score_steps, range(MOST_CAPTURES)).to(float)
        if result.number != (given := code.argument(0).number):
            score, terms = result.number, code.differentiate(result, wanted)
            slope = terms.pop(given, None) or code.value(0.0)
            derivative = _NONE if slope.constant == 1 else slope.number
    if mask_steps:
        result = _build(code, mask_steps, mask_captures)
        if result.kind is float:
            raise InvalidGraphError("a mask_mod must return a truth value, not a float")
        mask = _NONE if result.constant else result.to(bool).number
    if score == mask == _NONE:
        return (), ()

    for count, limit, what in (
        (len(code.numbers), MOST_INSTRUCTIONS, "instructions, with their derivatives"),
        (len(terms), MOST_TERMS, "look-ups that need a gradient"),
    ):
        if count > limit:
            raise InvalidGraphError(f"the functions have {count} {what}. The limit is {limit}")
    words, differentiated = [VERSION, len(code.numbers)], set()
    for number, (op, type, immediate, inputs) in enumerate(code.numbers):
        words += [int(op), type, *immediate, *inputs]
        if op is Op.GATHER and number in terms:
            differentiated.add(immediate[0])
    words += [score, derivative, mask, len(terms)]
    for gather, factor in terms.items():
        words += [gather, factor.number]
    return tuple(words), tuple(sorted(differentiated))


def _build(code: Code, steps: Steps, captures: Sequence[int]) -> Value:
    made: list[Any] = []
    for step in steps:
        try:
            made.append(_build_step(code, step, made, captures))
        except (TypeError, AttributeError) as error:
            name = "indexing" if step.name == "gather" else step.name
            refuse(f"{name}: {error}", step.place if step.place[0] else None)
    return code.value(made[-1])


def _build_step(code: Code, step: Step, made: Sequence[Any], captures: Sequence[int]) -> Any:
    operands = [made[number] for number in step.operands]
    if step.name == "argument":
        return code.argument(step.detail)
    if step.name == "literal":
        return step.detail
    if step.name == "number":
        kind, value = step.detail
        return code.value(kind(value))
    if step.name != "gather":
        return FUNCTIONS[step.name](*operands, **{key: made[at] for key, at in step.keywords})
    capture, type_name = step.detail
    kind = kind_named(type_name)
    span = (0, 1) if kind is bool else _SPANS.get(type_name, SPAN_64)
    return code.gather(captures[capture], kind, span, operands)
