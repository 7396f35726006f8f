"""The engines under test, and what HOPPER_ENGINE must take."""

import contextlib
import math

import devices
import hipdnn
import launch
import pytest

from attention.harness import ROW_ROLES, Experiment

# HOPPER_ENGINE may refuse a case that uses anything else. See features_of() for the names.
HOPPER_COMMON = {"band", "stats", "grouped heads", "lengths", "alibi", "softcap", "sink"}
HOPPER_16_BIT = HOPPER_COMMON | {"packed", "bias", "boolean bias", "dropout", "deterministic"}
HOPPER_BACKWARD = HOPPER_16_BIT | {"backward", "dstats", "dsink", "dbias"}
HOPPER_FORWARD = HOPPER_16_BIT | {
    "unequal key and value heads",
    "block mask",
    "paged",
    "other output type",
}
HOPPER_FP8 = HOPPER_COMMON | {"fp8 scales", "amax_s", "amax_o", "other output type"}
FNUZ_TYPES = ("FP8_E4M3_FNUZ", "FP8_E5M2_FNUZ")


def hopper_must_take(case):
    if case.dtype in ("HALF", "BFLOAT16"):
        features, multiple = HOPPER_BACKWARD if case.backward else HOPPER_FORWARD, 8
        widest = (256, 256) if case.backward else (576, 512)
    elif case.dtype == "FLOAT" and case.seq[0] >= 96 and case.batching == "padded":
        features = HOPPER_BACKWARD if case.backward else HOPPER_16_BIT - {"deterministic"}
        multiple, widest = (
            8,
            (128, 128) if case.backward else (256, 256 if case.dim[1] > 192 else 128),
        )
    elif case.dtype in ("FP8_E4M3", "FP8_E5M2") and case.seq[0] >= 64:
        features, multiple, widest = HOPPER_FP8, 16, (256, 256)
    else:
        return False
    return (
        all(dim % multiple == 0 and dim <= most for dim, most in zip(case.dim, widest, strict=True))
        and all(_suits_tma(case, role, multiple) for role in ROW_ROLES)
        and case.bias_type != "DOUBLE"
        and (not case.paged or (all(case.page_size) and not case.block_mask))
        and features_of(case) <= features
    )


def _suits_tma(case, role, multiple):
    *outer, inner = case.layout_of(role).strides(case.shape_of(role))
    return inner == 1 and all(stride > 0 and stride % multiple == 0 for stride in outer)


def features_of(case):
    used = {
        "backward": case.backward,
        "deterministic": case.deterministic,
        "band": case.causal or case.left is not None or case.right is not None,
        "grouped heads": case.heads[0] != case.heads[1],
        "unequal key and value heads": case.heads[1] != case.heads[2],
        "lengths": case.batching == "padded" and (case.lengths_q, case.lengths_kv) != (None, None),
        "packed": case.batching == "packed",
        "ragged": case.batching.startswith("ragged"),
        "paged": case.paged,
        "bias": case.bias and case.bias_type != "BOOLEAN",
        "boolean bias": case.bias and case.bias_type == "BOOLEAN",
        "dbias in order, or summed over rows": "dbias" in case.extras
        and (case.deterministic or case.batching == "packed" or not case.bias.endswith("qk")),
        "alibi": case.alibi or case.slopes,
        "softcap": case.softcap,
        "sink": case.sink,
        "dropout": case.dropout and not case.dropout_mask,
        "dropout mask": case.dropout_mask,
        "block mask": case.block_mask,
        "fp8 scales": case.fp8_scales,
        "other output type": case.out_type in ("HALF", "BFLOAT16", "FLOAT", "FP8_E4M3", "FP8_E5M2"),
        "rare output type": case.stats_type or case.out_type in ("DOUBLE", *FNUZ_TYPES),
    }
    return {name for name, value in used.items() if value} | set(case.extras)


class Engine(devices.Engine):
    """One that checks cases of attention."""

    def affords(self, case):
        """The largest cases are there to fill a GPU, and their references are slow."""
        return self.device != "cpu" or math.prod(case.score_shape()) <= 3_000_000

    def run(self, experiment, times=1):
        """The memory after each run. It skips if the engine refuses, and has the right to."""
        with self.may_refuse(experiment.case):
            return self.call(launch.run, experiment.job, times)

    @contextlib.contextmanager
    def may_refuse(self, case):
        try:
            yield
        except hipdnn.UnsupportedGraphError as error:
            if self.name != "HOPPER_ENGINE" or hopper_must_take(case):
                raise
            if len(str(error).partition(self.name)[2].split()) < 3:
                pytest.fail(f"a refusal without a reason: {error}")
            pytest.skip(f"left to GPU_ENGINE: {error}")

    def check(self, *cases):
        """Runs the cases that it can afford, or else the smallest, and reports each failure."""
        cases = [case for case in cases if self.affords(case)] or [min(cases, key=lambda c: c.work)]

        def check_one(case):
            experiment = Experiment(case)
            experiment.check(*self.run(experiment))

        self.for_each(cases, check_one)


class SimulatedEngine(devices.SimulatedEngine, Engine):
    MOST_WORK = 2**24  # of a case, as Case.work counts it

    def affords(self, case):
        return case.work <= self.MOST_WORK
