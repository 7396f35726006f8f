"""Runs the operation of cumsum_plugin.c from Python: python run_cumsum.py libcumsum_plugin.so"""

import sys
from pathlib import Path

import hipdnn
import numpy as np

# Before the first handle. A relative path would start at the library's folder.
hipdnn.set_engine_plugin_paths([Path(sys.argv[1]).resolve()])
handle = hipdnn.Handle("cpu")

x = np.arange(1, 9, dtype=np.float32).reshape(2, 4)
graph = hipdnn.Graph(io_data_type=hipdnn.DataType.FLOAT)
X = graph.tensor_like(x)
(Y,) = graph.custom_op([X], 1, custom_op_id="example.cumsum", data=b"reverse")
Y.set_dim(X.get_dim()).set_stride(X.get_stride()).set_output(True)

plan = graph.build(handle)
print(handle.get_engine_info(plan.engine_id))
print(plan({X: x})[Y])
