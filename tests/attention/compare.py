"""How close an engine must come: within twice the error of a plain implementation."""

import ml_dtypes
import numpy as np

from attention import reference

# Outputs that pass through a product whose operands are rounded to the inputs' type.
ROUNDED_OPERANDS = {"o", "amax_o", "dq", "dk", "dv", "dbias"}

# Beyond this, a number stands for a mask: it is compared by itself and left out of the norms.
HUGE = 1e30

NORMS = {
    "largest": lambda error: np.abs(error).max(initial=0),
    "root-mean-square": lambda error: np.sqrt(np.square(error).sum() / max(error.size, 1)),
}


def epsilon(dtype):
    return float(ml_dtypes.finfo(dtype).eps)


def sum_epsilon(dtype):
    """What sums in a different order may lose, as a share of their terms' size."""
    if np.dtype(dtype).itemsize == 1:
        return 2.0**-11  # FP8 tensor cores keep about 13 bits of a sum
    return 4 * min(epsilon(dtype), epsilon(np.float32))


class Expectation:
    """A problem's exact outputs, and those of a plain implementation in its precision."""

    def __init__(self, problem):
        formula = reference.forward if problem.do is None else reference.backward
        self.dtype = problem.q.dtype.type
        self.exact = formula(problem)
        plain = formula(problem, reference.plain(self.dtype))
        self.plain = {name: result.value for name, result in plain.items()}
        if self.dtype == np.float64:
            # Nothing wider measures float64's error, so it is float32's scaled down, and counted
            # twice because the reference has it too.
            factor = 2 * epsilon(np.float64) / epsilon(np.float32)
            for name, (exact, _) in self.exact.items():
                self.plain[name] = exact + factor * (_finite(self.plain[name]) - _finite(exact))

    def check(self, name, actual, where=True):
        """Asserts that an output is right, in the elements that `where` selects."""
        exact, term_size = self.exact[name]
        assert actual.shape == exact.shape, f"{name} has shape {actual.shape}, not {exact.shape}"
        stored = actual.dtype
        plain = reference.round_to(self.plain[name], stored).astype(np.float64)
        if stored.itemsize == 1:
            exact = np.clip(exact, *(float(x) for x in _range_of(stored)))
        actual = actual.astype(np.float64)

        ordinary = where & (abs(exact) < HUGE)
        special = where & ~ordinary
        wrong = ordinary & ~np.isfinite(actual)
        wrong[special] = ~np.isclose(actual[special], exact[special], rtol=4 * epsilon(stored))
        assert not wrong.any(), f"{name} {_describe(wrong, actual, exact)}"

        # A plain implementation can be lucky on a small output, so it is never taken to be
        # better than one rounding.
        rounding = epsilon(stored) / 2
        if name in ROUNDED_OPERANDS:
            rounding = max(rounding, epsilon(self.dtype) / 2)
        exact, plain, actual = (np.where(ordinary, x, 0) for x in (exact, plain, actual))
        error = actual - exact
        for norm_name, norm in NORMS.items():
            plain_error = max(norm(plain - exact), rounding * norm(exact))
            limit = 2 * plain_error + sum_epsilon(self.dtype) * term_size
            assert norm(error) <= limit, (
                f"{name} has a {norm_name} error of {norm(error):.3g}, over the limit of "
                f"{limit:.3g}: it {_describe(abs(error) > limit, actual, exact)}"
            )


def _finite(array):
    return np.where(np.isfinite(array), array, 0)


def _range_of(dtype):
    info = ml_dtypes.finfo(dtype)
    return info.min, info.max


def _describe(wrong, actual, exact):
    places = np.argwhere(wrong)
    first = tuple(places[0].tolist())
    spans = ", ".join(f"{a}..{b}" for a, b in zip(places.min(0), places.max(0), strict=True))
    return (
        f"is wrong in {len(places)} of {wrong.size} elements, within [{spans}]; "
        f"at {list(first)} it is {actual[first]:.6g}, not {exact[first]:.6g}"
    )
