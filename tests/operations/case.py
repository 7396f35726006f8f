"""A graph under test, with its types, its layouts and the way to draw its inputs."""

import zlib
from dataclasses import dataclass, replace

import hipdnn
import numpy as np
from buffers import NARROW_BITS, TYPES, BriefRepr

FAR = 2**30 + 256  # a stride that fits 32 bits, though twice it does not


@dataclass(frozen=True, repr=False)
class Style(BriefRepr):
    """All that a case is but its operation and sizes."""

    dtype: str = "FLOAT"
    second_type: str | None = None  # of the second operand
    out_type: str | None = None
    parameter_type: str | None = None  # of scales, biases and statistics; by default FLOAT
    compute_type: str | None = None
    # "packed", "channels_last" or "transposed" for all tensors; "permuted" gives each an order of
    # its own; "any" adds gaps and, on inputs, strides that are 0 or negative.
    layout: str = "packed"
    shifted: bool = False  # pointers are aligned only to the element
    far: bool = False  # in tensors of `dtype`, an axis 0 of size 3 has the stride FAR
    scalars: str = "constant"  # or "runtime", or "device"
    seed: int = 0

    def but(self, **changes):
        return replace(self, **changes)

    def type_of(self, kind):
        wide = "DOUBLE" if self.dtype == "DOUBLE" else "FLOAT"
        types = {
            "first": self.dtype,
            "second": self.second_type or self.dtype,
            "out": self.out_type or self.dtype,
            "parameter": self.parameter_type or wide,
            "compute": self.compute_type or wide,
        }
        return types.get(kind, kind)


def strides_of(dims, order, step=1, gap=0):
    """`order` lists the axes from the outermost. The gap follows each run of the innermost."""
    strides = [0] * len(dims)
    for axis in reversed(order):
        strides[axis] = step
        step, gap = step * dims[axis] + gap, 0
    return strides


def normal(rng, dims):
    return rng.standard_normal(dims)


def positive(rng, dims):
    return rng.uniform(0.3, 3, dims)


def small_integers(rng, dims):
    """With many ties and zeros."""
    return rng.integers(-3, 4, dims)


def with_non_finite(rng, dims):
    """Normal, but for infinities in the first and last elements, and an infinity and a NaN more."""
    values = normal(rng, dims)
    places = [0, -1, *rng.integers(values.size, size=2)]
    values.flat[places] = np.inf, -np.inf, np.inf, np.nan
    return values


class Case:
    """Tensors are known by name. `values` holds an array, or function(rng, dims), for an input."""

    def __init__(self, style=None, graph=None):
        self.style = style or Style()
        compute_type = hipdnn.DataType[self.style.type_of("compute")]
        self.graph = graph or hipdnn.Graph(compute_data_type=compute_type)
        self.values, self.knobs = {}, {}

    def rng(self, name):
        return np.random.default_rng([self.style.seed, zlib.crc32(name.encode())])

    def input(self, name, dims, kind="first", values=None):
        """`kind` is a type's name, or one that `Style.type_of` knows."""
        if values is not None:
            self.values[name] = values
        may_repeat = not isinstance(values, np.ndarray)
        return self._describe(hipdnn.Tensor(), name, dims, kind, may_repeat)

    def output(self, tensor, name, dims, kind="out"):
        return self._describe(tensor, name, dims, kind, may_repeat=False).set_output(True)

    def scalar(self, name, value):
        kind = "DOUBLE" if self.rng(name).random() < 0.5 else self.style.type_of("compute")
        self.values[name] = np.array([value], TYPES[kind])
        tensor = hipdnn.Tensor.create([1], hipdnn.DataType[kind]).set_name(name)
        if self.style.scalars == "constant":
            tensor.set_value(self.values[name][0])
        elif self.style.scalars == "runtime":
            tensor.set_as_runtime_parameter()
        return tensor

    def _describe(self, tensor, name, dims, kind, may_repeat):
        dims, dtype = [int(size) for size in dims], self.style.type_of(kind)
        strides = self._strides(name, dims, dtype, may_repeat)
        if self.style.far and dims[0] == 3 and dtype == self.style.dtype:
            strides[0] = FAR
        tensor.set_name(name).set_data_type(hipdnn.DataType[dtype])
        return tensor.set_dim(dims).set_stride(strides)

    def _strides(self, name, dims, dtype, may_repeat):
        layout, rng, order = self.style.layout, self.rng(name), list(range(len(dims)))
        if layout == "channels_last" and len(dims) > 2:
            order.append(order.pop(1))
        elif layout == "transposed":
            order[-2:] = reversed(order[-2:])
        elif layout in ("permuted", "any"):
            rng.shuffle(order)
        if layout != "any" or dtype in NARROW_BITS:
            return strides_of(dims, order)
        strides = strides_of(dims, order, int(rng.choice([1, 1, 2])), int(rng.choice([0, 1, 8])))
        for axis, size in enumerate(dims):
            unit, factor = rng.choice([0, 1, 7, 2**33]), rng.choice([1, 1, 1, 1, 1, 1, -1, 0])
            if size == 1:
                strides[axis] = int(unit)
            elif may_repeat:
                strides[axis] *= int(factor)
        return strides

    def __repr__(self):
        """Enough to write the graph again by hand."""
        lines = [repr(self.style) + f" with {self.knobs}" * bool(self.knobs)]
        for node in self.graph.nodes:
            ports = {field.name: tensor for field, tensor in node.ports()}
            settings = {field.name: getattr(node, field.name) for field in node.fields()}
            shown = [
                f"{name}={getattr(value, 'name', value)}"
                for name, value in settings.items()
                if name not in ports and value not in (None, [])
            ]
            lines.append(f"  {node.schema.call}({', '.join(shown)})")
            lines += [
                f"    {port}: {x.data_type.name} {x.dim} strides {x.stride}"
                + " virtual" * x.is_virtual
                for port, x in ports.items()
            ]
        return "\n".join(lines)
