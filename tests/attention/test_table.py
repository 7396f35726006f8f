import pytest

from attention import table


@pytest.mark.parametrize("cases", table.FORWARD)
def test_forward(engine, cases):
    engine.check(*cases)


@pytest.mark.parametrize("cases", table.BACKWARD)
def test_backward(engine, cases):
    engine.check(*cases)


@pytest.mark.parametrize("engine", table.GPU_ENGINES[1:], indirect=True)
@pytest.mark.parametrize("cases", table.ROUTES)
def test_each_of_hoppers_routes_to_dq(engine, cases):
    """A pass of its own, atomic sums, and one block for each head. The first two may split."""
    routes = [{"tile": 1, "splits": 1}, {"tile": 2, "splits": 1}, {"tile": 3}]
    splits = [{"tile": tile, "splits": 2} for tile in (1, 2)]
    engine.check(
        *(
            case.but(knobs=knobs)
            for case in cases
            for knobs in routes + splits * (case.seq[0] > 128)
        )
    )


@pytest.mark.parametrize("engine", table.GPU_ENGINES[1:], indirect=True)
@pytest.mark.parametrize("batching", ["padded", "packed"])
def test_a_large_group_adds_up_its_heads_in_sequences_of_any_length(engine, batching):
    case = table.backward(table.PACKED.but(heads=(12, 2, 2), batching=batching, knobs={"tile": 2}))
    engine.check(*table.at_shapes(case), table.sized(case, (150, 200), wild=batching == "packed"))
