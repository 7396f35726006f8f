"""The cases and the timing that `hipdnn bench` and the scripts in benchmarks/ share."""
