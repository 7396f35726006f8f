"""Loads a graph file, writes it back and plans it, with 1 GiB of address space in all.

Usage: python reader.py LIBRARY FILE. It prints the outcome and its cost as JSON.
"""

import ctypes
import json
import re
import resource
import sys
import time
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path


def resident_bytes(which):
    return int(re.search(rf"{which}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


def main(library, path):
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
    lib, data = ctypes.CDLL(library), Path(path).read_bytes()
    handle, graph, size = c_void_p(), c_void_p(), c_size_t()
    lib.hipdnnCreateOnDevice_ext(byref(handle), b"cpu")
    if path.endswith(".json"):
        load = lib.hipdnnBackendCreateAndDeserializeJsonGraph_ext
        write = lib.hipdnnBackendGetSerializedJsonGraph_ext
    else:
        load = lib.hipdnnBackendCreateAndDeserializeGraph_ext
        write = lib.hipdnnBackendGetSerializedBinaryGraph_ext

    bytes_before, start = resident_bytes("VmRSS"), time.process_time()
    status = (
        load(byref(graph), data, c_size_t(len(data)))
        or write(graph, c_size_t(0), byref(size), None)
        or lib.hipdnnBackendValidateGraph_ext(graph)
        or lib.hipdnnBackendExplainGraph_ext(handle, graph, c_size_t(0), byref(size), None)
    )
    seconds, used = time.process_time() - start, resident_bytes("VmHWM") - bytes_before
    error = ctypes.create_string_buffer(2048)
    lib.hipdnnGetLastErrorString(error, c_size_t(len(error)))
    outcome = {"status": status, "error": error.value.decode(), "seconds": seconds, "bytes": used}
    print(json.dumps(outcome))


if __name__ == "__main__":
    main(*sys.argv[1:])
