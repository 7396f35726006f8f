"""The kernels for a server's cache compile without spills."""

from typing import NamedTuple

import hipdnn
import pytest
from hipdnn import DataType

from compile import hipdnn_compile, report_of, save

pytestmark = pytest.mark.full


class Step(NamedTuple):
    page_size: int = 16
    cache_type: str = "BFLOAT16"
    dim: int = 128
    dim_v: int = 128

    def __str__(self):
        return "-".join(map(str, self))

    def graph(self):
        graph = hipdnn.Graph(io_data_type=DataType.BFLOAT16)
        rows, strides = [100, 2, self.page_size], [2 * self.dim * self.page_size, self.dim]
        k, v = (
            graph.tensor(dim=[*rows, dim], stride=[*strides, 2 * self.dim, 1]).set_data_type(
                DataType[self.cache_type]
            )
            for dim in (self.dim, self.dim_v)
        )
        starts, lengths, table = (
            graph.tensor(dim=dim, data_type=DataType.INT32)
            for dim in ([5, 1, 1, 1], [4, 1, 1, 1], [4, 1, 900, 1])
        )
        o, _ = graph.sdpa(
            graph.tensor(dim=[1, 8, 300, self.dim]),
            k,
            v,
            cu_seqlens_q=starts,
            seq_len_kv=lengths,
            page_table_k=table,
            page_table_v=table,
            k_new=graph.tensor(dim=[1, 2, 300, self.dim]),
            causal_mask_bottom_right=True,
        )
        o.set_output(True)
        graph.validate()
        return graph

    def save(self, folder):
        return save(self, folder)


STEPS = [Step(), Step(page_size=1), Step(cache_type="FP8_E4M3"), Step(64, dim=576, dim_v=512)]


@pytest.mark.parametrize("step", STEPS, ids=str)
def test_hopper(step, tmp_path):
    engine, kernels = report_of(hipdnn_compile(step.save(tmp_path), "--target", "sm_90"))
    assert engine == "HOPPER_ENGINE"
    own = {name: row["spill bytes"] for name, row in kernels.items() if "serving" in name}
    assert own
    assert not any(own.values())
