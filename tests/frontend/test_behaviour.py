import re

import ml_dtypes
import numpy as np
import pytest

from frontend import HERE

CASES = re.findall(r"^inline void (\w+)\(", (HERE / "behaviour.hpp").read_text(), re.M)


@pytest.mark.parametrize("case", [name for name in CASES if name != "narrow_floats"])
def test_behaviour(program, tmp_path, case):
    program(case, tmp_path)


def test_16_bit_floats_round_as_numpys(program, tmp_path):
    """Bits that are multiples of 2^12, as those of ties are, and their two neighbours."""
    bits = np.arange(2**20, dtype=np.uint32)[::3, None] << 12
    floats = (bits + np.array([0, 1, 2**32 - 1], np.uint32)).view(np.float32).ravel()
    floats.tofile(tmp_path / "floats")
    program("narrow_floats", tmp_path)
    for dtype in map(np.dtype, [np.float16, ml_dtypes.bfloat16]):
        with np.errstate(over="ignore", invalid="ignore"):
            expected = floats.astype(dtype).astype(np.float32)
        narrowed = np.fromfile(tmp_path / dtype.name, dtype).astype(np.float32)
        np.testing.assert_array_equal(narrowed, expected)
        patterns = np.arange(2**16, dtype=np.uint16).view(dtype).astype(np.float32)
        widened = np.fromfile(tmp_path / f"{dtype.name}-widened", np.float32)
        np.testing.assert_array_equal(widened, patterns)
