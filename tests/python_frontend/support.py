"""A small graph, and buffers for it, through hipdnn_frontend alone."""

import hipdnn_frontend as fe
import numpy as np
from python.support import assert_close, random

FLOAT = fe.DataType.FLOAT
_MODES = "ADD", "RELU_FWD"


def ok(error):
    assert error.is_good(), error.get_message()


def upload(array):
    buffer = fe.DeviceBuffer(array.nbytes)
    buffer.copy_from_host(array.tobytes())
    return buffer


def download(buffer, dims):
    return np.frombuffer(buffer.copy_to_host(), np.float32).reshape(dims)


class Dense:
    """y = relu(a b + bias), with uids 1 to 4, and 5 for the virtual product."""

    def __init__(self, columns=24):
        self.arrays = random(16, 32), random(32, columns, seed=1), random(1, columns, seed=2)
        self.graph = graph = fe.Graph().set_io_data_type(FLOAT).set_compute_data_type(FLOAT)
        a, b, bias = (
            fe.Tensor.create(x.shape, FLOAT).set_uid(uid) for uid, x in enumerate(self.arrays, 1)
        )
        product = graph.matmul(a, b, fe.MatmulAttributes()).set_uid(5)
        add, relu = (fe.PointwiseAttributes().set_mode(fe.PointwiseMode[m]) for m in _MODES)
        self.y = graph.pointwise(graph.pointwise(product, bias, add), relu)
        self.y.set_uid(4).set_output(True)
        self.buffers = [*map(upload, self.arrays), fe.DeviceBuffer(4 * 16 * columns)]
        self.pack = {uid: buffer.ptr() for uid, buffer in enumerate(self.buffers, 1)}

    def lowered(self):
        self.handle = fe.create_handle()
        ok(self.graph.build_operation_graph(self.handle))
        return self

    def check(self):
        """Compares y with the formula, and then clears it."""
        a, b, bias = (each.astype(np.float64) for each in self.arrays)
        expected = np.maximum(a @ b + bias, 0)
        assert_close(download(self.buffers[3], expected.shape), expected)
        self.buffers[3].zeros()
        assert not any(self.buffers[3].copy_to_host())
