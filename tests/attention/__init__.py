"""Attention on every engine, against a float64 formula.

reference.py   the formula, and a plain implementation in each precision
philox.py      the dropout mask
compare.py     how close an engine must come
case.py        what a test asks for, and its random inputs
storage.py     strided, packed, ragged and paged tensors
harness.py     a case laid out in memory, and the check of what an engine left there
job.py         a node built through the public Graph API
engines.py     the engines under test, and what HOPPER_ENGINE must take
table.py       the table of cases
draw.py        random cases

On a GPU, `pytest tests/attention -m "gpu and not full" -n 12` is the usual run, and
`-m "gpu and smoke"` is small enough for compute-sanitizer.
"""
