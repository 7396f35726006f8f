from ..ops import Operation
from ..ops.operation import tensors_of as tensors_of


def node_label(node: Operation) -> str:
    return node.label
