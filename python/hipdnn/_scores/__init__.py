"""Turns a user's `score_mod` and `mask_mod` into the score program that attention's kernels run.

`tracing` records what the functions do, `functions` says what each operation means, `instructions`
types and differentiates them, and `program` joins the three.
"""
