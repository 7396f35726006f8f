"""Every operation but attention, on every device, against float64 formulas.

tracked.py     numbers that carry a bound on their rounding error
reference.py   the formula of each operation; test_reference.py holds them to PyTorch
pointwise.py   the formula of each pointwise mode
case.py        a graph with its types, layouts and inputs
nodes.py       a case for each operation, from its sizes
draw.py        random cases
harness.py     a case laid out in memory, the check of what an engine left there, and who runs it

With SIMULATE_ALL=1, every test runs on each simulated GPU. Pick some with -k.
"""
