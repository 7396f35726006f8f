"""The operations that a `score_mod` or `mask_mod` may use, under PyTorch's and NumPy's names."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from .instructions import Kind, Op, Value, cos, sign

_LN2 = math.log(2)


def _plain(op: Op) -> Callable[[Value, Value], Value]:
    return lambda a, b: a.code.apply(op, a, b)


def _logical(op: Op) -> Callable[[Value, Value], Value]:
    return lambda a, b: a.code.apply(op, a.to(bool), b.to(bool))


def _of_real(op: Op) -> Callable[[Value], Value]:
    return lambda x: x.then(op)


def _add(a: Value, b: Value, alpha: Value | None = None) -> Value:
    if a.kind is b.kind is bool:
        return a.code.apply(Op.BIT_OR, a, b)
    return a + (b if alpha is None else b * alpha)


def _floor(x: Value) -> Value:
    return x.then(Op.FLOOR) if x.kind is float else x


def _trunc(x: Value) -> Value:
    return (x < 0).where(-_floor(-x), _floor(x))


def _round(x: Value) -> Value:
    """Halfway goes to the even neighbour."""
    if x.kind is not float:
        return x
    low = _floor(x)
    is_odd = _floor(low * 0.5) * 2 < low
    return low + (x - low).equals(0.5).where(is_odd, x - low > 0.5)


def _power_of_two(x: Value) -> int | None:
    """n, if x is the constant 2^n."""
    number = int(x.constant or 0)
    return number.bit_length() - 1 if number > 0 and number.bit_count() == 1 else None


def _floor_divide(a: Value, b: Value) -> Value:
    if float in (a.kind, b.kind):
        return _floor(a.code.apply(Op.DIVIDE, a, b))
    if (bits := _power_of_two(b)) is not None:
        return a.code.apply(Op.SHIFT_RIGHT, a, bits)
    return a.code.apply(Op.DIVIDE, a, b)


def _remainder(a: Value, b: Value) -> Value:
    if float in (a.kind, b.kind):
        return a - _floor_divide(a, b) * b
    if (bits := _power_of_two(b)) is not None:
        return a.code.apply(Op.BIT_AND, a, 2**bits - 1)
    return a.code.apply(Op.REMAINDER, a, b)


def _divide(a: Value, b: Value, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "trunc":
        return _floor_divide(abs(a), abs(b)) * (sign(a) * sign(b))
    return _floor_divide(a, b) if rounding_mode == "floor" else a / b


def _power(base: Value, exponent: Value) -> Value:
    is_real, times = float in (base.kind, exponent.kind), exponent.constant
    base = base.to(float if is_real else int)
    if times is not None and abs(times) <= 64 and times == int(times) and (is_real or times >= 0):
        one = base.code.value(1).to(base.kind)
        product = functools.reduce(Value.__mul__, [base] * abs(int(times)) or [one])
        return product if times >= 0 else 1 / product
    if times in (0.5, -0.5):
        return base.then(Op.SQRT) if times > 0 else 1 / base.then(Op.SQRT)
    if base.constant is not None and base.constant > 0:
        size = (exponent * math.log2(base.constant)).then(Op.EXP2)
    else:
        is_whole = _floor(exponent).equals(exponent)
        logarithm = _log2(is_whole.where(abs(base), base).to(float))
        size = exponent.equals(0).where(1.0, (exponent * logarithm).then(Op.EXP2))
        is_odd = _remainder(exponent, base.code.value(2)).equals(1)
        size = ((base < 0) * is_odd).where(-size, size)
    return size if is_real else _round(size).to(int)


def _log2(x: Value) -> Value:
    """It is exact at the powers of two, where buckets have their edges."""
    whole = _floor(x.then(Op.LOG) * (1 / _LN2) + 0.5)
    whole = (abs(whole) < 120).where(whole, 0.0)
    return whole + (x * (-whole).then(Op.EXP2)).then(Op.LOG) * (1 / _LN2)


def _log1p(x: Value) -> Value:
    total = x + 1.0
    return total.then(Op.LOG) + (abs(x) < 0.5).where((x - (total - 1)) / (abs(total) + 1e-30), 0.0)


def _expm1(x: Value) -> Value:
    is_small = abs(x) < 0.5
    half = (is_small.where(x, 0.0) * 0.5).then(Op.TANH)
    return is_small.where(half * 2 / (1 - half), x.then(Op.EXP) - 1)


def _softplus(x: Value, beta: Value | float = 1.0, threshold: Value | float = 20.0) -> Value:
    is_linear = x * beta > threshold
    return is_linear.where(x, _log1p(is_linear.where(0.0, x * beta).then(Op.EXP)) / beta)


def _clamp(x: Value, min: Value | None = None, max: Value | None = None) -> Value:
    """At a bound the gradient goes to x."""
    if min is not None:
        x = (x < min).where(min, x) if x.kind is float else x.code.apply(Op.MAXIMUM, x, min)
    if max is not None:
        x = (x > max).where(max, x) if x.kind is float else x.code.apply(Op.MINIMUM, x, max)
    return x


def _leaky_relu(x: Value, negative_slope: Value | float = 0.01, inplace: object = False) -> Value:
    return (x > 0).where(x, x * negative_slope)


def _elu(x: Value, alpha: Value | float = 1.0, inplace: object = False) -> Value:
    return (x > 0).where(x, _expm1((x > 0).where(0.0, x)) * alpha)


def _gelu(x: Value, approximate: str = "none") -> Value:
    if approximate == "tanh":
        return x * ((x + x * x * x * 0.044715) * 1.5957691216057308).then(Op.SIGMOID)
    return x * 0.5 * ((x * math.sqrt(0.5)).then(Op.ERF) + 1)


def _convert(x: Value, *targets: object, dtype: Kind | None = None, **_: object) -> Value:
    """A device, and any other argument that is no type, changes nothing."""
    for target in (*targets, dtype):
        if isinstance(target, Value):
            x = x.to(target.kind)
        elif isinstance(target, type):
            x = x.to(target)
    return x


def _filled(like: Value, value: Value | int, dtype: Kind | None = None, **_: object) -> Value:
    return like.code.value(value).to(dtype or like.kind)


_TABLE: dict[str, Callable[..., Value]] = {
    "add": _add,
    "sub subtract": lambda a, b, alpha=None: a - (b if alpha is None else b * alpha),
    "mul multiply": Value.__mul__,
    "div divide truediv true_divide": _divide,
    "floordiv floor_divide": _floor_divide,
    "mod remainder": _remainder,
    "fmod": lambda a, b: a - _divide(a, b, "trunc") * b,
    "pow power": _power,
    "neg negative": Value.__neg__,
    "pos positive clone contiguous copy": lambda x: x,
    "abs absolute": abs,
    "sign sgn": sign,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "floor": _floor,
    "ceil": lambda x: -_floor(-x),
    "trunc": _trunc,
    "round rint": _round,
    "max maximum": _plain(Op.MAXIMUM),
    "min minimum": _plain(Op.MINIMUM),
    "clamp clip": _clamp,
    "clamp_min": lambda x, min: _clamp(x, min),
    "clamp_max": lambda x, max: _clamp(x, None, max),
    "lerp": lambda a, b, weight: a + (b - a) * weight,
    "eq equal": _plain(Op.EQUAL),
    "ne not_equal": _plain(Op.NOT_EQUAL),
    "lt less": Value.__lt__,
    "gt greater": Value.__gt__,
    "le less_equal": _plain(Op.LESS_EQUAL),
    "ge greater_equal": lambda a, b: a.code.apply(Op.LESS_EQUAL, b, a),
    "isnan": lambda x: x.code.apply(Op.NOT_EQUAL, x, x),
    "isinf": lambda x: abs(x).equals(math.inf),
    "isfinite": lambda x: abs(x) < math.inf,
    "where": lambda condition, input, other: condition.where(input, other),
    "masked_fill": lambda x, mask, value: mask.where(value.to(x.kind), x),
    "and bitwise_and": _plain(Op.BIT_AND),
    "or bitwise_or": _plain(Op.BIT_OR),
    "xor bitwise_xor": _plain(Op.BIT_XOR),
    "invert bitwise_not": lambda x: x.code.apply(Op.BIT_XOR, x, True if x.kind is bool else -1),
    "lshift left_shift bitwise_left_shift": _plain(Op.SHIFT_LEFT),
    "rshift right_shift bitwise_right_shift": _plain(Op.SHIFT_RIGHT),
    "logical_and": _logical(Op.BIT_AND),
    "logical_or": _logical(Op.BIT_OR),
    "logical_xor": _logical(Op.BIT_XOR),
    "logical_not": lambda x: x.equals(0),
    "exp": _of_real(Op.EXP),
    "exp2": _of_real(Op.EXP2),
    "expm1": _expm1,
    "log": _of_real(Op.LOG),
    "log2": _log2,
    "log10": lambda x: x.then(Op.LOG) / math.log(10),
    "log1p": _log1p,
    "sqrt": _of_real(Op.SQRT),
    "rsqrt": lambda x: 1 / x.then(Op.SQRT),
    "hypot": lambda a, b: (a * a + b * b).then(Op.SQRT),
    "sin": _of_real(Op.SIN),
    "cos": cos,
    "tan": _of_real(Op.TAN),
    "tanh": _of_real(Op.TANH),
    "sinh": lambda x: (_expm1(x) - _expm1(-x)) * 0.5,
    "cosh": lambda x: (x.then(Op.EXP) + (-x).then(Op.EXP)) * 0.5,
    "erf": _of_real(Op.ERF),
    "sigmoid expit": _of_real(Op.SIGMOID),
    "log_sigmoid": lambda x: -_softplus(-x, 1.0, 40.0),
    "softplus": _softplus,
    "relu": lambda x, inplace=False: x.code.apply(Op.LESS_EQUAL, x, 0).where(0, x),
    "leaky_relu": _leaky_relu,
    "elu": _elu,
    "silu": lambda x, inplace=False: x * x.then(Op.SIGMOID),
    "gelu": _gelu,
    "to type type_as astype": _convert,
    "float double half bfloat16": lambda x: x.to(float),
    "int long": lambda x: x.to(int),
    "bool": lambda x: x.to(bool),
    "zeros_like": lambda x, **options: _filled(x, 0, **options),
    "ones_like": lambda x, **options: _filled(x, 1, **options),
    "full_like": lambda x, fill_value, **options: _filled(x, fill_value, **options),
    "new_zeros": lambda x, size, **options: _filled(x, 0, **options),
    "new_ones": lambda x, size, **options: _filled(x, 1, **options),
    "new_full": lambda x, size, fill_value, **options: _filled(x, fill_value, **options),
}
FUNCTIONS = {name: function for names, function in _TABLE.items() for name in names.split()}
