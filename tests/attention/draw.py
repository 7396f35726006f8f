"""Random cases. A configuration needs its own GPU kernels; its shapes are free."""

import random

from attention.case import Case
from attention.engines import hopper_must_take
from attention.storage import BHSD, BSHD, Layout

FP8_TYPES = ["FP8_E4M3", "FP8_E5M2", "FP8_E4M3_FNUZ", "FP8_E5M2_FNUZ"]


class Draw(random.Random):
    def chance(self, probability=0.25):
        return self.random() < probability

    def maybe(self, *values, probability=0.25):
        return self.choice(values) if self.chance(probability) else None

    def configuration(self):
        backward = self.chance(0.5)
        dtype = self.choice(["HALF", "BFLOAT16"] * 3 + ["FLOAT"] * 3 + ["DOUBLE"])
        fp8 = not backward and self.chance(0.1)
        dims = [1, 3, 8, 16, 20, 32, 50, 64, 64, 80, 96, 128, 128, 129, 192, 256]
        dim = self.choice(dims)
        case = Case(
            self.choice(FP8_TYPES) if fp8 else dtype,
            backward,
            dim=(dim, self.maybe(*dims) or dim),
            scale=self.maybe(0.07, 0.3, -0.2, probability=0.4),
            scalars=self.choice(["value", "value", "device", "constant", "runtime"]),
            softcap=self.maybe(0.75, 3.0, 30.0),
            alibi=self.chance(),
            sink=self.chance(),
            causal=self.chance(0.35),
            left=self.maybe(0),
            right=self.maybe(0),
            block_mask=not backward and self.chance(0.15),
            fp8_scales=fp8,
            out_type=self.maybe("HALF", "BFLOAT16", "FLOAT", probability=0.7) if fp8 else None,
            deterministic=backward and self.chance(),
        )
        case = self._with_batching(case)
        if self.chance(0.3):
            bias_type = self.choice(["BOOLEAN", "FLOAT", "FLOAT" if fp8 else None])
            case = case.but(bias="bhqk", bias_type=bias_type)
        if not fp8 and self.chance():
            case = case.but(dropout=self.choice([0.1, 0.5]))
        elif not fp8 and self.chance(0.1):
            mask_type = self.choice(["UINT8", "FLOAT"])
            scales = self.maybe(1.25, probability=0.5), None
            case = case.but(dropout_mask="bhqk", dropout_mask_type=mask_type, dropout_scales=scales)
        return self._with_extras(case)

    def _with_batching(self, case):
        batching = self.maybe("packed", "packed", "ragged", "ragged with lengths") or "padded"
        paged = not case.backward and not batching.startswith("ragged") and self.chance(0.2)
        both = paged or batching != "padded"
        return case.but(
            batching=batching,
            page_size=(1, 1) if paged else (None, None),
            lengths_q=() if both or self.chance() else None,
            lengths_kv=() if both or self.chance() else None,
        )

    def _with_extras(self, case):
        if case.backward:
            additive = case.bias and case.bias_type != "BOOLEAN"
            odds = {"dstats": 0.25, "dbias": 0.7 * bool(additive), "dsink": 0.7 * case.sink}
        else:
            odds = {"stats": 0.7, "max": 0.1, "sum_exp": 0.1, "rng_dump": 0.3 * bool(case.dropout)}
            odds |= dict.fromkeys(("amax_s", "amax_o"), 0.5 * case.fp8_scales)
        return case.but(extras=tuple(name for name, p in odds.items() if self.chance(p)))

    def length(self, longest):
        near_a_tile = self.randrange(16, longest + 1, 16) + self.choice([-1, 0, 1])
        return self.choice([self.randint(1, 4), self.randint(1, longest), *[near_a_tile] * 2])

    def layout(self, input_only):
        return Layout(
            order="".join(self.sample("bhsd", 4))
            if self.chance()
            else self.choice(["bhsd", "bshd"]),
            gap=self.choice([0, 0, 1, 8]),
            step=self.maybe(2, probability=0.1) or 1,
            shift=self.maybe(1, 3, probability=0.15) or 0,
            shared=(self.maybe("b", "h", probability=0.1) or "") if input_only else "",
        )

    def aligned_layout(self, input_only):
        return self.choice([BHSD, BSHD, Layout("sbhd"), Layout("bshd", gap=8)])

    def shaped(self, case, longest, layout):
        batch, group, kv_heads = self.randint(1, 3), self.choice([1, 1, 2, 3]), self.randint(1, 2)
        heads = group * kv_heads
        seq = self.length(longest), self.length(longest)

        def lengths(given, size):
            if given is None:
                return None
            rest = (
                self.choice([0, 1, size, *[self.randint(0, size)] * 3]) for _ in range(batch - 1)
            )
            return tuple(self.sample([self.randint(1, size), *rest], batch))

        def letters(given, optional):
            return given and "".join(
                "1" if x in optional and self.chance(0.4) else x for x in given
            )

        def bound(given):
            return None if given is None else self.choice([0, 1, self.randint(2, longest)])

        padded = case.batching == "padded" and not case.paged
        outputs = ("dq", "dk", "dv", "dbias") if case.backward else ("o",)
        inputs = ("q", "k", "v", "bias", "dropout_mask", *(("o", "do") if case.backward else ()))
        # A stride of 0 on O would make it differ from what its stats belong to.
        layouts = {role: layout(padded and role != "o") for role in inputs}
        layouts |= {role: layout(False) for role in (*outputs, "stats")}
        absent = {"bias": not case.bias, "dropout_mask": not case.dropout_mask}
        absent["dbias"] = "dbias" not in case.extras
        layouts = {role: x for role, x in layouts.items() if x != BHSD and not absent.get(role)}
        return case.but(
            batch=batch,
            heads=(heads, kv_heads, self.maybe(1, heads, probability=0.1) or kv_heads),
            seq=seq,
            left=bound(case.left),
            right=bound(case.right),
            bottom_right=self.chance(0.5),
            lengths_q=lengths(case.lengths_q, seq[0]),
            lengths_kv=lengths(case.lengths_kv, seq[1]),
            page_size=(self.choice([1, 5, 16, 64, 128]),) * 2 if case.paged else case.page_size,
            bias=case.bias and letters(case.bias, "bhq")[self.maybe(1, 2, 3) or 0 :],
            dropout_mask=letters(case.dropout_mask, "bh"),
            dropout_seed=(self.getrandbits(63), self.getrandbits(40)),
            layouts=layouts,
            seed=self.getrandbits(32),
        )


def any_cases(seed, count=4):
    """One configuration at several shapes, of which the first is small."""
    draw = Draw(seed)
    case = draw.configuration()
    return [draw.shaped(case, 200 if n else 48, draw.layout) for n in range(count)]


def hopper_cases(seed, count=6):
    """The same, among the cases that HOPPER_ENGINE must take, and several tiles long."""
    draw = Draw(f"hopper {seed}")
    while True:
        case = draw.configuration()
        if hopper_must_take(case):
            cases = (draw.shaped(case, 520 if n else 48, draw.aligned_layout) for n in range(count))
            return list(cases)
