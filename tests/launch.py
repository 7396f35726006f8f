"""Runs a graph through the public API, on memory that a test laid out.

A job has `buffers` and `runtime_scalars` by role, the flag `deterministic`, and `make_graph()`,
which gives the graph and its tensors by role. It may have the flag `fuse`, `knobs`, and
`workspace_byte`.
"""

import contextlib
import functools

import hipdnn
import numpy as np
from buffers import GUARD_BYTES
from hipdnn.backend import check, ffi, lib


@functools.cache
def handle_on(device):
    return hipdnn.Handle(device)


class DeviceMemory(contextlib.ExitStack):
    """Allocations that are freed together."""

    def __init__(self, handle):
        super().__init__()
        self.handle = handle.pointer

    def _call(self, function, *arguments):
        check(function(self.handle, *arguments))

    def allocate(self, size):
        pointer = ffi.new("void**")
        self._call(lib.hipdnnAllocate_ext, size, pointer)
        self.callback(lib.hipdnnFree_ext, self.handle, pointer[0])
        return int(ffi.cast("uintptr_t", pointer[0]))

    def copy(self, destination, source, size):
        addresses = (ffi.cast("void*", address) for address in (destination, source))
        self._call(lib.hipdnnCopy_ext, *addresses, size)

    def upload(self, address, array):
        self.copy(address, array.ctypes.data, array.nbytes)

    def download(self, address, array):
        self.copy(array.ctypes.data, address, array.nbytes)


class Launch(DeviceMemory):
    """A job that is planned, with its buffers on the device and a workspace full of NaN."""

    def __init__(self, handle, engine, job):
        super().__init__(handle)
        self.job = job
        self.graph, tensors = job.make_graph()
        flags = {"deterministic": job.deterministic, "fuse": getattr(job, "fuse", True)}
        knobs = getattr(job, "knobs", None)
        self.plan = self.graph.build(handle, engine=engine, knobs=knobs, **flags)
        assert self.plan.engine == engine

        self.pieces = self._place(job.buffers)
        pointers = {}
        for role, buffer in job.buffers.items():
            self.write(role, buffer.memory)
            pointers[role] = self.pieces[role][0] + buffer.start * buffer.width // 8
        self.host_scalars = {role: np.array(x) for role, x in job.runtime_scalars.items()}
        pointers.update({role: x.ctypes.data for role, x in self.host_scalars.items()})
        variant_pack = {tensors[role].get_uid(): pointer for role, pointer in pointers.items()}

        self.workspace = np.full(self.plan.workspace_size + 2 * GUARD_BYTES, 0xFF, np.uint8)
        self.workspace[GUARD_BYTES:-GUARD_BYTES] = getattr(job, "workspace_byte", 0xFF)
        self.workspace_address = self.allocate(self.workspace.nbytes)
        self.upload(self.workspace_address, self.workspace)
        self.execute = functools.partial(
            self.graph.execute, handle, variant_pack, self.workspace_address + GUARD_BYTES
        )

    def _place(self, buffers):
        """The address of each piece of each buffer.

        Only a buffer with a pitch has several pieces. Those buffers share one allocation of some
        gigabytes, of which only the pieces are touched.
        """
        pieces, column = {}, 0
        spread = [buffer for buffer in buffers.values() if buffer.pitch]
        if spread:
            [pitch] = {buffer.pitch for buffer in spread}
            rows = max(len(buffer.memory) for buffer in spread)
            width = sum(buffer.memory[0].nbytes + GUARD_BYTES for buffer in spread)
            shared = self.allocate((rows - 1) * pitch + width)
        for role, buffer in buffers.items():
            if buffer.pitch:
                pieces[role] = [
                    shared + column + row * buffer.pitch for row in range(len(buffer.memory))
                ]
                column += -(-buffer.memory[0].nbytes // GUARD_BYTES) * GUARD_BYTES
            else:
                pieces[role] = [self.allocate(-(-buffer.memory.size * buffer.width // 8))]
        return pieces

    def write(self, role, memory):
        rows = self.job.buffers[role].pack(memory)
        for address, row in zip(self.pieces[role], rows, strict=True):
            self.upload(address, row)

    def read(self, role):
        buffer = self.job.buffers[role]
        rows = np.empty_like(buffer.pack(buffer.memory))
        for address, row in zip(self.pieces[role], rows, strict=True):
            self.download(address, row)
        return buffer.unpack(rows)

    def read_all(self):
        """Every buffer's memory as it is now."""
        memories = {role: self.read(role) for role in self.job.buffers}
        self.download(self.workspace_address, self.workspace)
        guards = self.workspace[:GUARD_BYTES], self.workspace[-GUARD_BYTES:]
        assert (np.concatenate(guards) == 0xFF).all(), "wrote outside the workspace"
        return memories


def run(device, engine, job, times=1):
    """Every buffer's memory after each run. Later runs find what earlier ones left."""
    with Launch(handle_on(device), engine, job) as launch:
        results = []
        for _ in range(times):
            launch.execute()
            results.append(launch.read_all())
        return results


def workspace_size(device, engine, job):
    graph, _ = job.make_graph()
    plan = graph.build(handle_on(device), engine=engine, deterministic=job.deterministic)
    return plan.workspace_size
