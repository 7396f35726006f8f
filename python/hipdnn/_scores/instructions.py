"""The instructions of a score program, and their derivatives: see kernels/common/score_program.h.

Integers act as 64-bit ones. Each carries the range of its values, and is INT32 where that fits.
"""

from __future__ import annotations

import enum
import itertools
import operator
import struct
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

Kind = type[bool] | type[int] | type[float]
Span = tuple[int, int]

REAL, INT32, INT64 = 1, 6, 15  # DataType's numbers in files.
SPAN_32, SPAN_64 = (-(2**31), 2**31 - 1), (-(2**63), 2**63 - 1)
_INDEX_SPAN = 0, 2**28 - 1  # Attention's limit on any size.


class Op(enum.IntEnum):
    ABS = 1
    ADD = 2
    SELECT = 4
    EQUAL = 6
    LESS_EQUAL = 9
    LESS = 10
    NOT_EQUAL = 11
    DIVIDE = 12
    ERF = 15
    EXP = 16
    FLOOR = 17
    LOG = 24
    MAXIMUM = 28
    MINIMUM = 29
    MULTIPLY = 30
    NEGATE = 31
    SIGMOID = 37
    SIN = 38
    SQRT = 41
    SUBTRACT = 42
    TAN = 45
    TANH = 47
    ARGUMENT = 64
    CONSTANT = 65
    CONVERT = 66
    GATHER = 67
    EXP2 = 68
    REMAINDER = 69
    BIT_AND = 70
    BIT_OR = 71
    BIT_XOR = 72
    SHIFT_LEFT = 73
    SHIFT_RIGHT = 74


_COMPARISONS = Op.EQUAL, Op.NOT_EQUAL, Op.LESS, Op.LESS_EQUAL


class Instruction(NamedTuple):
    op: Op
    type: int
    immediate: tuple[int, ...]
    inputs: tuple[int, ...]


class Value:
    """What an instruction makes. Its operators take numbers too."""

    def __init__(self, code: Code, number: int, kind: Kind, span: Span) -> None:
        self.code, self.number, self.kind, self.span = code, number, kind, span

    @property
    def constant(self) -> float | None:
        return self.code.constants.get(self.number)

    @property
    def follows_score(self) -> bool:
        return self.number in self.code.following_score

    def to(self, kind: Kind) -> Value:
        if kind is self.kind:
            return self
        if kind is bool:
            return self.code.apply(Op.NOT_EQUAL, self, 0)
        if kind is float:
            return Value(self.code, self.code.as_type(self, REAL), float, SPAN_64)
        number = self.code.as_type(self, INT64) if self.kind is float else self.number
        return Value(self.code, number, int, self.span)

    def then(self, op: Op) -> Value:
        """A function of a real."""
        return self.code.apply(op, self.to(float))

    def where(self, chosen: Operand, otherwise: Operand) -> Value:
        return self.code.apply(Op.SELECT, chosen, otherwise, self.to(bool))

    def __add__(self, other: Operand) -> Value:
        return self.code.apply(Op.ADD, self, other)

    def __sub__(self, other: Operand) -> Value:
        return self.code.apply(Op.SUBTRACT, self, other)

    def __rsub__(self, other: Operand) -> Value:
        return self.code.apply(Op.SUBTRACT, other, self)

    def __mul__(self, other: Operand) -> Value:
        other = self.code.value(other)
        if other.constant == 1 and self.kind is float:
            return self
        if self.constant == 1 and other.kind is float:
            return other
        return self.code.apply(Op.MULTIPLY, self, other)

    def __truediv__(self, other: Operand) -> Value:
        # A reciprocal is found once for many scores. It would misplace the edges of index buckets.
        if self.follows_score and not self.code.value(other).follows_score:
            return self * (1 / self.code.value(other))
        return self.code.apply(Op.DIVIDE, self.to(float), other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self.code.value(other) / self

    def __neg__(self) -> Value:
        return self.code.apply(Op.NEGATE, self)

    def __abs__(self) -> Value:
        return self.code.apply(Op.ABS, self)

    def __lt__(self, other: Operand) -> Value:
        return self.code.apply(Op.LESS, self, other)

    def __gt__(self, other: Operand) -> Value:
        return self.code.apply(Op.LESS, other, self)

    def equals(self, other: Operand) -> Value:
        return self.code.apply(Op.EQUAL, self, other)


Operand = Value | float


class Code:
    """A list of instructions in which none appears twice."""

    def __init__(self) -> None:
        self.numbers: dict[Instruction, int] = {}
        self.constants: dict[int, float] = {}
        self.following_score: set[int] = set()

    def emit(self, op: Op, type: int, inputs: Sequence[int] = (), *immediate: int) -> int:
        instruction = Instruction(op, type, immediate, tuple(inputs))
        number = self.numbers.setdefault(instruction, len(self.numbers))
        if (op, type) == (Op.ARGUMENT, REAL) or self.following_score.intersection(inputs):
            self.following_score.add(number)
        return number

    def argument(self, position: int) -> Value:
        """0 is the score, and 1 to 4 are the batch entry, head, query and key."""
        if position == 0:
            return Value(self, self.emit(Op.ARGUMENT, REAL, (), 0), float, SPAN_64)
        return Value(self, self.emit(Op.ARGUMENT, INT32, (), position), int, _INDEX_SPAN)

    def value(self, operand: Operand) -> Value:
        if isinstance(operand, Value):
            return operand
        if isinstance(operand, float):
            return Value(self, self._constant(operand, REAL), float, SPAN_64)
        span = int(operand), int(operand)
        if not _within(span, SPAN_64):
            raise TypeError(f"{operand} does not fit 64 bits")
        return Value(self, self._constant(operand, _type_of(span)), type(operand), span)

    def _constant(self, number: float, type: int) -> int:
        word = struct.unpack("q", struct.pack("d", number))[0] if type == REAL else int(number)
        made = self.emit(Op.CONSTANT, type, (), word)
        self.constants[made] = number
        return made

    def as_type(self, value: Value, type: int) -> int:
        if type == (REAL if value.kind is float else _type_of(value.span)):
            return value.number
        if value.constant is not None and value.kind is not float:
            return self._constant(value.constant, type)
        return self.emit(Op.CONVERT, type, [value.number])

    def apply(self, op: Op, *operands: Operand) -> Value:
        """The operands are converted to the widest of their kinds."""
        values = [*map(self.value, operands)]
        kinds = {value.kind for value in values}
        if float in kinds:
            if op >= Op.REMAINDER:
                raise TypeError("it takes integers, not floats")
            type, span = REAL, SPAN_64
        else:
            span = _span_of(op, *(value.span for value in values))
            span = span if _within(span, SPAN_64) else SPAN_64
            type = max(map(_type_of, [span, *(value.span for value in values)]))
        number = self.emit(op, type, [self.as_type(value, type) for value in values])
        kind: Kind = float if type == REAL else int
        if op in _COMPARISONS or (kinds == {bool} and _within(span, (0, 1))):
            kind, span = bool, (0, 1)
        if kind is not float and type != _type_of(span):
            number = self.emit(Op.CONVERT, INT32, [number])
        return Value(self, number, kind, span)

    def gather(self, capture: int, kind: Kind, span: Span, indices: Sequence[Value]) -> Value:
        inputs = []
        for index in indices:
            if index.kind is not int:
                raise TypeError(f"an index must be an integer, not a {index.kind.__name__}")
            if not _within(index.span, SPAN_32):
                index = self.apply(Op.MAXIMUM, self.apply(Op.MINIMUM, index, 2**31 - 1), -(2**31))
            inputs.append(index.number)
        type = REAL if kind is float else _type_of(span)
        return Value(self, self.emit(Op.GATHER, type, inputs, capture), kind, span)

    def differentiate(self, result: Value, captures: Collection[int]) -> dict[int, Value]:
        """The derivatives of `result` by the score and by the gathers from `captures`."""
        instructions = [*self.numbers][: result.number + 1]
        sources, varying = set[int](), set[int]()
        for number, (op, type, immediate, inputs) in enumerate(instructions):
            is_source = op is Op.ARGUMENT or (op is Op.GATHER and immediate[0] in captures)
            if type == REAL and is_source:
                sources.add(number)
            if type == REAL and (is_source or varying.intersection(inputs)):
                varying.add(number)

        derivatives = {result.number: self.value(1.0)}
        for number in sorted(varying - sources, reverse=True):
            op, _, _, inputs = instructions[number]
            if number not in derivatives:
                continue
            values = [Value(self, each, float, SPAN_64) for each in (number, *inputs)]
            for source, rule in zip(inputs, _DERIVATIVES.get(op, ()), strict=False):
                if source in varying:
                    term, others = rule(derivatives[number], *values), derivatives.get(source)
                    derivatives[source] = term if others is None else others + term
        return {number: derivatives[number] for number in sorted(sources & derivatives.keys())}


def cos(x: Value) -> Value:
    half = (x * 0.5).then(Op.SIN)
    return 1 - half * half * 2


def sign(x: Value) -> Value:
    return ((x > 0) - (x < 0)).to(x.kind)


def _share(g: Value, wins: Value, ties: Value) -> Value:
    return wins.where(g, ties.where(g * 0.5, 0.0))


# For each input, its part of the derivative g by the result y.
_DERIVATIVES: dict[Op, tuple[Callable[..., Value], ...]] = {
    Op.ADD: (lambda g, y, a, b: g, lambda g, y, a, b: g),
    Op.SUBTRACT: (lambda g, y, a, b: g, lambda g, y, a, b: -g),
    Op.MULTIPLY: (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    Op.DIVIDE: (lambda g, y, a, b: g / b, lambda g, y, a, b: -(g * y / b)),
    Op.SELECT: (lambda g, y, a, b, c: c.where(g, 0.0), lambda g, y, a, b, c: c.where(0.0, g)),
    Op.MAXIMUM: (
        lambda g, y, a, b: _share(g, a > b, a.equals(b)),
        lambda g, y, a, b: _share(g, b > a, a.equals(b)),
    ),
    Op.MINIMUM: (
        lambda g, y, a, b: _share(g, a < b, a.equals(b)),
        lambda g, y, a, b: _share(g, b < a, a.equals(b)),
    ),
    Op.NEGATE: (lambda g, y, a: -g,),
    Op.ABS: (lambda g, y, a: g * sign(a),),
    Op.EXP: (lambda g, y, a: g * y,),
    Op.EXP2: (lambda g, y, a: g * y * 0.6931471805599453,),
    Op.LOG: (lambda g, y, a: g / a,),
    Op.SQRT: (lambda g, y, a: g * 0.5 / y,),
    Op.SIN: (lambda g, y, a: g * cos(a),),
    Op.TAN: (lambda g, y, a: g * (y * y + 1),),
    Op.TANH: (lambda g, y, a: g * (1 - y * y),),
    Op.SIGMOID: (lambda g, y, a: g * y * (1 - y),),
    Op.ERF: (lambda g, y, a: g * (-(a * a)).then(Op.EXP) * 1.1283791670955126,),
}

# These take their extremes where their operands do.
_MONOTONIC: dict[Op, Callable[..., int]] = {
    Op.ADD: operator.add,
    Op.SUBTRACT: operator.sub,
    Op.MULTIPLY: operator.mul,
    Op.NEGATE: operator.neg,
    Op.MAXIMUM: max,
    Op.MINIMUM: min,
    Op.SHIFT_LEFT: operator.lshift,
    Op.SHIFT_RIGHT: operator.rshift,
    Op.DIVIDE: operator.floordiv,
}


def _within(span: Span, outer: Span) -> bool:
    return outer[0] <= span[0] and span[1] <= outer[1]


def _type_of(span: Span) -> int:
    return INT32 if _within(span, SPAN_32) else INT64


def _span_of(op: Op, *spans: Span) -> Span:
    """Bounds on the result of an operation on integers."""
    largest = max(abs(end) for span in spans for end in span)
    if op in _COMPARISONS:
        return 0, 1
    if op is Op.ABS:
        return 0, largest
    if op is Op.SELECT:
        return min(spans[0][0], spans[1][0]), max(spans[0][1], spans[1][1])
    if op is Op.REMAINDER and spans[1][0] > 0:
        return 0, spans[1][1] - 1
    if op is Op.REMAINDER or (op is Op.DIVIDE and spans[1][0] <= 0):
        return -largest, largest
    if op in (Op.SHIFT_LEFT, Op.SHIFT_RIGHT) and not _within(spans[1], (0, 63)):
        return SPAN_64
    if op in _MONOTONIC:
        corners = [*itertools.starmap(_MONOTONIC[op], itertools.product(*spans))]
        return min(corners), max(corners)
    tops = [high for low, high in spans if low >= 0]
    if op is Op.BIT_AND and tops:
        return 0, min(tops)
    bits = max((end if end >= 0 else ~end).bit_length() for span in spans for end in span)
    return 0 if len(tops) == 2 else -(2**bits), 2**bits - 1
