"""Float64 arrays that carry a bound on the error of computing them in a lower precision.

`size` is, to first order, the sum of the magnitudes that were rounded on the way to `value`. An
engine may be off by a few roundings of that size, and no more. So the tolerance of each element
follows from its formula: it is wide where terms cancel, and 0 where nothing is rounded.
"""

import ml_dtypes
import numpy as np

ROUNDINGS = 4  # in units of the precision's epsilon


class Tracked:
    __array_ufunc__ = None  # so that `array * tracked` comes here

    def __init__(self, value, size=0.0):
        self.value = np.asarray(value, np.float64)
        self.size = np.broadcast_to(np.where(np.isnan(size), 0.0, size), self.value.shape)

    @property
    def shape(self):
        return self.value.shape

    def moved(self, function):
        """Through a function that only picks or rearranges elements."""
        return Tracked(function(self.value), function(self.size))

    def reshape(self, shape):
        return self.moved(lambda array: array.reshape(shape))

    def summed(self, function):
        """Through a function that only adds elements, and widely enough to judge DOUBLE."""
        value = function(self.value.astype(np.longdouble))
        return Tracked(value, function(self.size + abs(self.value)))

    def sum(self, axes):
        return self.summed(lambda array: array.sum(tuple(axes), keepdims=True))

    def mean(self, axes):
        return self.summed(lambda array: array.mean(tuple(axes), keepdims=True))

    def apply(self, function, slope):
        """Through a smooth function, whose argument may be rounded too."""
        value = function(self.value)
        moved = np.nan_to_num(abs(slope(self.value)) * (self.size + abs(self.value)))
        return Tracked(value, moved + abs(value))

    def sqrt(self):
        return self.apply(np.sqrt, lambda x: 0.5 / np.sqrt(x))

    def rsqrt(self):
        return self.apply(lambda x: 1 / np.sqrt(x), lambda x: 0.5 * x**-1.5)

    def __neg__(self):
        return Tracked(-self.value, self.size)

    def __abs__(self):
        return Tracked(abs(self.value), self.size)

    def __add__(self, other):
        other = track(other)
        size = self.size + other.size + abs(self.value) + abs(other.value)
        return Tracked(self.value + other.value, size)

    def __sub__(self, other):
        return self + -track(other)

    def __rsub__(self, other):
        return -self + other

    def __mul__(self, other):
        return product(np.multiply, self, track(other))

    def __truediv__(self, other):
        other = track(other)
        value = self.value / other.value
        return Tracked(value, (self.size + abs(value) * other.size) / abs(other.value) + abs(value))

    __radd__, __rmul__ = __add__, __mul__


def track(x):
    return x if isinstance(x, Tracked) else Tracked(x)


def where(condition, a, b):
    a, b = track(a), track(b)
    return Tracked(np.where(condition, a.value, b.value), np.where(condition, a.size, b.size))


def product(function, a, b, roundings=1):
    """Through a function that only adds products of an element of a and one of b."""
    size = function(a.size + roundings * abs(a.value), abs(b.value))
    if b.size.any():
        size = size + function(abs(a.value), b.size)
    return Tracked(function(a.value, b.value), size)


def is_integer(dtype):
    return np.dtype(dtype).kind in "iub" or np.dtype(dtype) == ml_dtypes.int4


def largest_of(dtype):
    if np.dtype(dtype).kind == "b":
        return 1.0
    return float((ml_dtypes.iinfo if is_integer(dtype) else ml_dtypes.finfo)(dtype).max)


def round_to(value, dtype):
    """What a tensor of the type stores. Types of a byte or less saturate, and so do integers."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return (value != 0).astype(np.float64)
    if is_integer(dtype):
        return np.clip(np.rint(value), ml_dtypes.iinfo(dtype).min, largest_of(dtype))
    if dtype == ml_dtypes.float8_e8m0fnu:
        value = np.maximum(abs(value), 2.0**-127)  # it has no sign, and no 0
    if dtype.itemsize == 1:
        value = np.clip(value, -largest_of(dtype), largest_of(dtype))
    with np.errstate(over="ignore"):
        return np.asarray(value).astype(dtype).astype(np.float64)


def bounds(result, dtype, precision):
    """The least and the most that a tensor of `dtype` may hold, if computed in `precision`."""
    slack = 0.0
    if not is_integer(precision):
        info = np.finfo(precision)
        flushed = np.where(result.size > 0, float(info.tiny), 0)  # a GPU may drop subnormals
        slack = ROUNDINGS * float(info.eps) * result.size + flushed
        slack = np.where(np.isfinite(result.value), slack, 0)
    return round_to(result.value - slack, dtype), round_to(result.value + slack, dtype)


def stored_as(result, dtype, precision):
    """The result as the next operation reads it."""
    low, high = bounds(result, dtype, precision)
    value = round_to(result.value, dtype)
    if is_integer(precision):
        return Tracked(value)
    error = np.maximum(high - value, value - low)
    return Tracked(value, error / (ROUNDINGS * float(np.finfo(precision).eps)))
