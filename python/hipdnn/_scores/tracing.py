"""Calls a user's function on symbols, and records its steps.

Every call of attention traces anew, since a closure may have changed. So this only records, and
`program` does the rest once for each list of steps.
"""

from __future__ import annotations

import functools
import inspect
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from .._errors import InvalidGraphError
from .functions import FUNCTIONS
from .instructions import Kind

MOST_STEPS = 4096

# Frames of these modules are not the user's.
_LIBRARIES = (__name__, "torch.overrides", "torch._tensor", "torch.nn.functional", "numpy")


class Step(NamedTuple):
    """An operation on earlier steps, which operands name by their numbers."""

    name: str  # In FUNCTIONS, or "argument", "number", "literal" or "gather".
    detail: Any = None
    operands: tuple[int, ...] = ()
    keywords: tuple[tuple[str, int], ...] = ()
    place: tuple[str, int] = ("", 0)


class Trace:
    """The steps of one function, whose last is its result, and the arrays that it reads."""

    def __init__(self, describe: Callable[[Trace, int, str], Any] | None = None) -> None:
        self.steps: list[Step] = []
        self.captures: list[Any] = []
        self.describe = describe  # Gives the "dtype" or "device" of a step.

    def run(self, function: Callable[..., Any], first_argument: int) -> Trace:
        """A score_mod starts at argument 0, the score, and a mask_mod at 1."""
        arguments = [self.add(Step("argument", position)) for position in range(first_argument, 5)]
        result = function(*arguments)
        if result is None or isinstance(result, (str, tuple)):
            raise InvalidGraphError(f"a score_mod or mask_mod must return a value, not {result!r}")
        self.add(Step("pos", None, (self.number_of(result),)))
        self.describe = None
        return self

    def add(self, step: Step) -> Symbol:
        if len(self.steps) == MOST_STEPS:
            refuse(f"the function has more than {MOST_STEPS} operations")
        self.steps.append(step)
        return Symbol(self, len(self.steps) - 1)

    def call(self, name: str, operands: Iterable[Any], keywords: Mapping[str, Any]) -> Symbol:
        if name not in FUNCTIONS:
            refuse(f"the operation {name} is not supported")
        numbered = tuple(map(self.number_of, operands))
        named = tuple((key, self.number_of(value)) for key, value in keywords.items())
        return self.add(Step(name, None, numbered, named, _place()))

    def gather(self, array: Any, indices: Sequence[Any]) -> Symbol:
        dims = dims_of(array)
        if 0 in dims:
            refuse(f"a captured tensor is empty, with dims {dims}")
        for index, size in zip(indices, dims, strict=True):
            if isinstance(index, int) and not -size <= index < size:
                refuse(f"index {index} is outside a captured tensor with dims {dims}")
        detail = capture_number(self.captures, array), _type_name(array)
        return self.add(
            Step("gather", detail, tuple(map(self.number_of, indices or [0])), (), _place())
        )

    def number_of(self, operand: Any) -> int:
        if isinstance(operand, Symbol):
            if operand.trace is not self:
                refuse("a value is left over from an earlier call of the function")
            return operand.number
        if isinstance(operand, (bool, np.bool_)):
            step = Step("number", (bool, bool(operand)))
        elif isinstance(operand, (int, np.integer)):
            step = Step("number", (int, int(operand)))
        elif isinstance(operand, numbers.Real):  # As text, so that NaN equals itself.
            step = Step("number", (float, repr(float(operand))))
        elif (
            operand is None or isinstance(operand, str) or (type(operand) is tuple and not operand)
        ):
            step = Step("literal", operand)
        elif type(operand).__name__ == "device":
            step = Step("literal")
        elif isinstance(operand, (type, np.dtype)) or type(operand).__name__ == "dtype":
            step = Step("literal", kind_named(getattr(operand, "__name__", str(operand))))
        else:
            return captured(operand).only_element(self).number
        return self.add(step).number


def capture_number(captures: list[Any], array: Any) -> int:
    """Adds the array if the list lacks it."""
    for number, each in enumerate(captures):
        if each is array:
            return number
    captures.append(array)
    return len(captures) - 1


def dims_of(array: Any) -> list[int]:
    if hasattr(array, "shape"):
        return list(array.shape)
    if not hasattr(array, "data_type"):
        refuse(f"a {type(array).__name__} is no number, array or tensor")
    return list(array.dim)


def _type_name(array: Any) -> str:
    name = str(array.dtype) if hasattr(array, "dtype") else array.data_type.name
    return name.lower().removeprefix("torch.")


@functools.cache
def kind_named(name: str) -> Kind:
    if "bool" in name or "int" in name:
        return bool if "bool" in name else int
    if not any(word in name for word in ("float", "half", "double", "fp8")):
        refuse(f"the type {name} is not supported")
    return float


def _place() -> tuple[str, int]:
    frame: Any = inspect.currentframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_LIBRARIES):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def refuse(reason: str, place: tuple[str, int] | None = None) -> NoReturn:
    file, line = place or _place()
    raise InvalidGraphError(f"cannot trace {file}, line {line}: {reason}") from None


def _operator(name: str, is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: Symbol, *others: Any) -> Any:
        return self.trace.call(name, (*others, self) if is_reflected else (self, *others), {})

    return method


class Symbol:
    """A scalar whose value only the kernel knows. PyTorch's and NumPy's functions take it."""

    __slots__ = "number", "trace"
    shape, ndim = (), 0

    def __init__(self, trace: Trace, number: int) -> None:
        self.trace, self.number = trace, number

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("dtype", "device") and self.trace.describe:
            return self.trace.describe(self.trace, self.number, name)
        if name not in FUNCTIONS:
            refuse(f"the operation {name} is not supported")
        return lambda *others, **keywords: self.trace.call(name, (self, *others), keywords)

    def where(self, condition: Any, other: Any) -> Symbol:
        return self.trace.call("where", (condition, self, other), {})

    def __bool__(self) -> NoReturn:
        refuse(
            "Python's if, and, or, not, min and max need a value that only the kernel knows: "
            "use where, &, |, ~, minimum and maximum"
        )

    def __float__(self) -> NoReturn:
        refuse("int(), float(), math's functions and a list's index need a Python number")

    __int__ = __float__

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        refuse("an index of a NumPy or CuPy array: write hipdnn.captured(array)[index]")

    def __array_ufunc__(self, function: Any, method: str, *operands: Any, **keywords: Any) -> Any:
        name = function.__name__ if method == "__call__" else f"{function.__name__}.{method}"
        return self.trace.call(name, operands, keywords)

    def __array_function__(self, function: Any, _: Any, operands: Any, keywords: Any) -> Any:
        return self.trace.call(function.__name__, operands, keywords)

    @classmethod
    def __torch_function__(
        cls, function: Any, _: Any, operands: Sequence[Any] = (), keywords: Any = None
    ) -> Any:
        name = function.__name__.strip("_").removeprefix("special_")
        keywords = dict(keywords or {})
        if name == "getitem":
            return captured(operands[0])[operands[1]]
        if not operands and "input" in keywords:
            operands = [keywords.pop("input")]
        if name != "where" and len(operands) == 1 and "other" in keywords:
            operands = [*operands, keywords.pop("other")]
        if name[0] == "r" and name not in FUNCTIONS and name[1:] in FUNCTIONS:
            name, operands = name[1:], operands[::-1]
        elif function.__qualname__ == "TensorBase.where":
            operands = [operands[1], operands[0], *operands[2:]]
        symbols = [each for each in (*operands, *keywords.values()) if isinstance(each, Symbol)]
        if not symbols:  # They are in a list.
            refuse(f"the operation {name} is not supported")
        return symbols[0].trace.call(name, operands, keywords)


for _name in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split():  # noqa: SIM905
    setattr(Symbol, f"__{_name}__", _operator(_name))
    setattr(Symbol, f"__r{_name}__", _operator(_name, is_reflected=True))
for _name in "eq ne lt le gt ge neg pos abs invert round".split():  # noqa: SIM905
    setattr(Symbol, f"__{_name}__", _operator(_name))


class Captured:
    """An array that symbols can index. None marks each axis that has no index yet."""

    def __init__(self, array: Any, indices: Sequence[Any]) -> None:
        self._array, self._indices = array, indices

    @property
    def shape(self) -> tuple[int, ...]:
        pairs = zip(dims_of(self._array), self._indices, strict=True)
        return tuple(size for size, index in pairs if index is None)

    def __getitem__(self, given: Any) -> Any:
        given = [*given] if isinstance(given, tuple) else [given]
        axes = [axis for axis, index in enumerate(self._indices) if index is None]
        if given and given[0] is Ellipsis:
            given[:1] = [slice(None)] * (len(axes) - len(given) + 1)
        if len(given) > len(axes):
            refuse(f"{len(given)} indices are too many for dims {list(self.shape)}")
        indices = list(self._indices)
        for axis, index in zip(axes, given, strict=False):
            is_slice = isinstance(index, slice)
            if index is None or index is Ellipsis or (is_slice and index != slice(None)):
                refuse("an index must be one integer: slice the tensor outside the function")
            indices[axis] = None if is_slice else index
        if all(index is not None for index in indices):
            for index in indices:
                if isinstance(index, Symbol):
                    return index.trace.gather(self._array, indices)
            if any(getattr(index, "ndim", 0) for index in indices):  # From create_block_mask.
                return self._array[tuple(indices)]
        return Captured(self._array, indices)

    def only_element(self, trace: Trace) -> Symbol:
        if any(size != 1 for size in self.shape):
            refuse(f"a tensor with dims {list(self.shape)} must be indexed down to one element")
        return trace.gather(self._array, [0 if each is None else each for each in self._indices])


def captured(array: Any) -> Captured:
    """Lets a `score_mod` or `mask_mod` index an array, or a graph's tensor, by its arguments.

    `captured(table)[h, i - j]` reads one element. A negative index counts from the end, and one
    that is still outside reads the last element of its axis. PyTorch's tensors need no such call.
    """
    return array if isinstance(array, Captured) else Captured(array, [None] * len(dims_of(array)))
