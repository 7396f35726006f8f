"""One small valid node of each operation, which a test changes by keyword."""

import copy

import hipdnn
from hipdnn import DataType, Graph, NormFwdPhase, PointwiseMode, ReductionMode, ResampleMode, Tensor


def tensor(*dim, data_type=DataType.FLOAT, **fields):
    return Graph.tensor(dim=dim, data_type=data_type, **fields)


def indices(*dim):
    return tensor(*dim, data_type=DataType.INT32)


IMAGE, FILTERS, FEATURES, CHANNELS = (2, 6, 8, 8), (4, 3, 3, 3), (2, 4, 6, 6), (1, 6, 1, 1)
ROWS, ROW, STATISTIC = (2, 3, 4), (1, 1, 4), (2, 3, 1)
STEPS = {"padding": [0, 0], "stride": [1, 1]}
CONVOLUTION = {**STEPS, "dilation": [1, 1]}
POOLING = {**STEPS, "window": [3, 3]}
TRAINING = {"epsilon": 1e-5, "forward_phase": NormFwdPhase.TRAINING}

# The keywords of each Graph method. A tuple stands for a FLOAT tensor with those dims.
VALID = {
    "conv_fprop": {"x": IMAGE, "w": FILTERS, **CONVOLUTION},
    "conv_dgrad": {"dy": FEATURES, "w": FILTERS, "dx": IMAGE, **CONVOLUTION},
    "conv_wgrad": {"dy": FEATURES, "x": IMAGE, "dw": FILTERS, **CONVOLUTION},
    "matmul": {"a": (6, 3, 4), "b": (2, 4, 5)},
    "moe_grouped_matmul": {
        "token": (1, 7, 4),
        "weight": (2, 4, 5),
        "first_token_offset": indices(4, 1, 1),
    },
    "moe_grouped_matmul_bwd": {
        "doutput": (1, 7, 5),
        "token": (1, 7, 4),
        "first_token_offset": indices(2, 1, 1),
    },
    "pointwise": {"a": ROWS, "b": (4,), "mode": PointwiseMode.ADD},
    "reduction": {"x": ROWS, "y": STATISTIC, "mode": ReductionMode.ADD},
    "batchnorm": {"x": IMAGE, "scale": CHANNELS, "bias": CHANNELS, "epsilon": 1e-5},
    "batchnorm_inference": {
        "x": IMAGE,
        **dict.fromkeys(["mean", "inv_variance", "scale", "bias"], CHANNELS),
    },
    "batchnorm_inference_variance_ext": {
        "x": IMAGE,
        **dict.fromkeys(["mean", "variance", "scale", "bias"], CHANNELS),
        "epsilon": 1e-5,
    },
    "batchnorm_backward": {"dy": IMAGE, "x": IMAGE, "scale": CHANNELS},
    "layernorm": {"x": ROWS, "scale": (4,), "bias": (4,), **TRAINING},
    "layernorm_backward": {"dy": ROWS, "x": ROWS, "scale": ROW},
    "rmsnorm": {"x": ROWS, "scale": ROW, **TRAINING},
    "rmsnorm_backward": {"dy": ROWS, "x": ROWS, "scale": ROW, "inv_rms": STATISTIC},
    "resample": {"x": IMAGE, "resample_mode": ResampleMode.MAXPOOL, **POOLING},
    "resample_bwd": {
        "dy": (2, 6, 6, 6),
        "resample_mode": ResampleMode.AVGPOOL_INCLUDE_PADDING,
        **POOLING,
    },
    "block_scale_quantize": {"x": (2, 64, 32, 32), "block_size": 32},
    "block_scale_dequantize": {"x": (2, 65), "scale": (2, 3), "block_size": [32]},
    "reshape": {"x": ROWS, "shape": [-1, 6]},
    "permute": {"x": ROWS, "axes": [2, 0, 1]},
    "slice": {"x": ROWS, "index": [..., slice(1, None, 2)]},
    "broadcast": {"x": STATISTIC, "shape": list(ROWS)},
    "as_strided": {"x": ROWS, "shape": [3, 3], "stride": [8, 2], "offset": 1},
    "concatenate": {"inputs": [ROWS, STATISTIC], "axis": -1},
    "softmax": {"x": ROWS},
    "gather": {"x": ROWS, "index": indices(5, 2), "axis": 1},
    "rotary": {"x": ROWS, "cos": (3, 2), "sin": (3, 2)},
    "groupnorm": {"x": IMAGE, "scale": (6,), "bias": CHANNELS, "groups": 2},
    "adaptive_pool": {"x": IMAGE, "size": [3, 5]},
}


def one_node(call, **changes):
    """A graph with a node named "it", and what the call returned."""

    def value_of(value):
        if isinstance(value, Tensor):
            return copy.copy(value)
        if isinstance(value, list):
            return list(map(value_of, value))
        return tensor(*value) if isinstance(value, tuple) else value

    graph = hipdnn.Graph(io_data_type=DataType.FLOAT)
    keywords = {name: value_of(value) for name, value in (VALID[call] | changes).items()}
    return graph, getattr(graph, call)(name="it", **keywords)
