"""What HOPPER_ENGINE would run, which needs no GPU."""

import json

from hipdnn.backend import lib
from hipdnn.backend._library import read_sized


def sources_of(case, target="sm_90"):
    """The engine that takes the case, and the name and text of each of its kernels."""
    case.graph.validate()
    descriptor = case.graph.descriptor
    text = read_sized(lib.hipdnnBackendGetKernelSources_ext, descriptor.pointer, target.encode())
    answer = json.loads(text[:-1])
    return answer["engine"], [(kernel["name"], kernel["source"]) for kernel in answer["kernels"]]


def kernels_of(case):
    """The same, with only the names."""
    engine, sources = sources_of(case)
    return engine, {name for name, _ in sources}
