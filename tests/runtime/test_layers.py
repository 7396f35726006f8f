"""The folders of lib/ include one another in one direction only."""

import re

from runtime import ROOT

ORDER = "api descriptors plugins planner engines problems program runtime graph support pch"
LAYERS = ORDER.split()


def test_no_file_includes_a_higher_layer():
    upward = []
    for path in ROOT.glob("lib/*/**/*.[ch]pp"):
        name = path.relative_to(ROOT / "lib")
        higher = LAYERS[: LAYERS.index(name.parts[0])]
        included = re.findall(r'^#include "(\w+)/', path.read_text(), re.MULTILINE)
        upward += [f"{name} includes {folder}/" for folder in included if folder in higher]
    assert upward == []
