"""The formula of each pointwise mode."""

import math

import numpy as np

from operations.tracked import Tracked, where

_erf = np.vectorize(math.erf, otypes=[np.float64])


def _logistic(x):
    return np.exp(-np.logaddexp(0, -x))


def exp(x):
    return x.apply(np.exp, np.exp)


def erf(x):
    return x.apply(_erf, lambda x: 2 / math.sqrt(math.pi) * np.exp(-x * x))


def tanh(x):
    return x.apply(np.tanh, lambda x: 1 - np.tanh(x) ** 2)


def sigmoid(x):
    return x.apply(_logistic, lambda x: _logistic(x) * _logistic(-x))


def normal_distribution(x):
    return (1 + erf(x / math.sqrt(2))) / 2


def normal_density(x):
    return exp(-x * x / 2) / math.sqrt(2 * math.pi)


def gelu_tanh(x):
    return tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))


def gelu_tanh_slope(x):
    t = gelu_tanh(x)
    return (1 + t + x * (1 - t * t) * math.sqrt(2 / math.pi) * (1 + 0.134145 * x * x)) / 2


def softplus(x):
    return x.apply(lambda x: np.logaddexp(0, x), _logistic)


def formulas(node):
    """Each mode's function of its inputs, with the node's parameters."""

    def parameter(name, default):
        value = getattr(node, name)
        return default if value is None else float(np.float32(value))

    low, slope = parameter("relu_lower_clip", 0.0), parameter("relu_lower_clip_slope", 0.0)
    high = parameter("relu_upper_clip", math.inf)
    alpha, beta, gamma = (parameter(x, 1.0) for x in ("elu_alpha", "swish_beta", "softplus_beta"))

    def relu(x):
        below = low + slope * (x - low) if slope else low
        result = where(x.value <= low, below, where(x.value >= high, high, x))
        return Tracked(result.value, np.maximum(result.size, x.size))  # x may be over the bend

    def swish_slope(x):
        s = sigmoid(beta * x)
        return s * (1 + beta * x * (1 - s))

    def exact(function):
        return lambda *inputs: Tracked(function(*(x.value for x in inputs)))

    return {
        "ABS": abs,
        "NEG": lambda x: -x,
        "IDENTITY": lambda x: x,
        "CEIL": exact(np.ceil),
        "FLOOR": exact(np.floor),
        "ERF": erf,
        "EXP": exp,
        "LOG": lambda x: x.apply(np.log, np.reciprocal),
        "SIN": lambda x: x.apply(np.sin, np.cos),
        "TAN": lambda x: x.apply(np.tan, lambda x: np.cos(x) ** -2),
        "SQRT": Tracked.sqrt,
        "RSQRT": Tracked.rsqrt,
        "RECIPROCAL": lambda x: Tracked(1) / x,
        "LOGICAL_NOT": exact(np.logical_not),
        "GEN_INDEX": lambda x: Tracked(np.indices(node.out_0.dim, sparse=True)[node.axis]),
        "RELU_FWD": relu,
        "SIGMOID_FWD": sigmoid,
        "TANH_FWD": tanh,
        "ELU_FWD": lambda x: where(x.value > 0, x, alpha * (exp(x) - 1)),
        "GELU_FWD": lambda x: x * normal_distribution(x),
        "GELU_APPROX_TANH_FWD": lambda x: x * (1 + gelu_tanh(x)) / 2,
        "SOFTPLUS_FWD": lambda x: softplus(gamma * x) / gamma,
        "SWISH_FWD": lambda x: x * sigmoid(beta * x),
        "RELU_BWD": lambda dy, x: where(x.value <= low, dy * slope, where(x.value > high, 0, dy)),
        "SIGMOID_BWD": lambda dy, x: dy * sigmoid(x) * (1 - sigmoid(x)),
        "TANH_BWD": lambda dy, x: dy * (1 - tanh(x) * tanh(x)),
        "ELU_BWD": lambda dy, x: where(x.value > 0, dy, dy * alpha * exp(x)),
        "GELU_BWD": lambda dy, x: dy * (normal_distribution(x) + x * normal_density(x)),
        "GELU_APPROX_TANH_BWD": lambda dy, x: dy * gelu_tanh_slope(x),
        "SOFTPLUS_BWD": lambda dy, x: dy * sigmoid(gamma * x),
        "SWISH_BWD": lambda dy, x: dy * swish_slope(x),
        "ADD": lambda a, b: a + b,
        "SUB": lambda a, b: a - b,
        "MUL": lambda a, b: a * b,
        "DIV": lambda a, b: a / b,
        "ADD_SQUARE": lambda a, b: a + b * b,
        "MAX": lambda a, b: Tracked(np.maximum(a.value, b.value), np.maximum(a.size, b.size)),
        "MIN": lambda a, b: Tracked(np.minimum(a.value, b.value), np.maximum(a.size, b.size)),
        "CMP_EQ": exact(np.equal),
        "CMP_NEQ": exact(np.not_equal),
        "CMP_GE": exact(np.greater_equal),
        "CMP_GT": exact(np.greater),
        "CMP_LE": exact(np.less_equal),
        "CMP_LT": exact(np.less),
        "LOGICAL_AND": exact(np.logical_and),
        "LOGICAL_OR": exact(np.logical_or),
        "BINARY_SELECT": lambda a, b, condition: where(condition.value != 0, a, b),
    }


def arity(mode):
    if mode == "BINARY_SELECT":
        return 3
    binary = ("ADD", "SUB", "MUL", "DIV", "MAX", "MIN", "CMP_", "LOGICAL_AND", "LOGICAL_OR")
    return 2 if mode.startswith(binary) or mode.endswith("_BWD") else 1
