"""A case laid out in memory, run on an engine, and checked against the formula."""

import functools

import hipdnn
import numpy as np
from buffers import spread

from attention import reference, storage
from attention.case import add_forward_results, draw_problem
from attention.compare import Expectation
from attention.job import Job

KEY_ROLES = ("k", "v", "dk", "dv")
ROW_ROLES = ("q", "o", "do", "dq", *KEY_ROLES)
SPARE_TOKENS = 3  # rows at the end of a packed tensor that no sequence owns


class Experiment:
    """`job` is what an engine is given, and `check` judges what it leaves in memory."""

    def __init__(self, case):
        self.case = case
        self.problem = draw_problem(case)
        self.job = Job(case.backward, deterministic=case.deterministic, knobs=case.knobs)
        self.stored = {}

        self._add_inputs()
        self._add_lengths()
        self._add_dropout()
        self._add_attributes()
        if case.backward:
            add_forward_results(case, self.problem)
            for role in ("o", "stats", "do", "dstats"):
                self._add_row_input(role)
        self._add_outputs()
        self.job.attributes.update(case.attributes)

    @functools.cached_property
    def expectation(self):
        return Expectation(self.problem)

    def check(self, memories):
        for role, stored in self.stored.items():
            stored.check_no_stray_writes(role, memories[role])
        for role, actual in self.outputs(memories).items():
            if role == "rng_dump":
                mask = self.problem.dropout_mask
                np.testing.assert_array_equal(actual, 1 if mask is None else mask, "rng_dump")
            else:
                self.expectation.check(role, actual, self.stored[role].live)

    def outputs(self, memories):
        return {
            role: stored.read(memories[role])
            for role, stored in self.stored.items()
            if stored.buffer.output
        }

    def _add(self, role, stored):
        if role == "stats" and self.case.stats_rank == 3:
            buffer = stored.buffer
            buffer.dims, buffer.strides = buffer.dims[:3], buffer.strides[:3]
        self.stored[role] = stored
        self.job.buffers[role] = stored.buffer
        return stored

    def add_input(self, role, values):
        """Returns the values as the engine sees them, since strides of 0 make some equal."""
        layout = self.case.layout_of(role)
        stored = self._add(role, storage.strided(values.shape, values.dtype, layout))
        stored.write(values)
        return stored.read()

    def _add_indices(self, role, values, dtype=np.int32):
        self.add_input(role, np.array(values, dtype).reshape(-1, 1, 1, 1))

    def _add_scalar(self, role, value):
        if self.case.scalars == "constant":
            self.job.constants[role] = value
        elif self.case.scalars == "runtime":
            self.job.runtime_scalars[role] = value
        else:
            self.add_input(role, np.full((1, 1, 1, 1), value))

    def _rows_of(self, role):
        """The lengths that apply to a tensor, and an input with the same rows."""
        p = self.problem
        return (p.lengths_kv, p.k) if role in KEY_ROLES else (p.lengths_q, p.q)

    def _starts(self, role):
        return np.append(0, reference.clamped_lengths(*self._rows_of(role)).cumsum())

    def _add_rows(self, role, shape, output):
        """Lays out a tensor that has a row for each query or key."""
        case, dtype, layout = self.case, self.case.type_of(role), self.case.layout_of(role)
        live = reference.live_rows(*self._rows_of(role))
        page_size = dict(zip("kv", case.page_size, strict=True)).get(role)
        if page_size:
            table, pages = self._add_page_table(role, page_size)
            stored = storage.paged(shape, dtype, layout, live, table, pages, page_size)
        elif case.batching == "packed":
            starts = self._starts(role)
            tokens = starts[-1] + (0 if case.wild else SPARE_TOKENS)
            stored = storage.packed(shape, dtype, layout, live, output, starts, int(tokens))
        elif case.batching.startswith("ragged"):
            stored, offsets = storage.ragged(shape, dtype, layout, live, output, self._starts(role))
            stored.buffer.ragged_offsets = f"{role}_offsets"
            self._add_indices(f"{role}_offsets", offsets, np.int64 if output else np.int32)
        elif case.far and role in ROW_ROLES:
            axis = "bhsd".index(layout.order[0])
            stride = (2**31 // (case.shape_of("q")[axis] - 1) // 256 + 1) * 256
            stored = spread(
                shape, dtype, layout.strides(shape), live | output, output, axis, stride
            )
        else:
            stored = storage.strided(shape, dtype, layout, live | output, output)
        return self._add(role, stored)

    def _add_row_input(self, role):
        values = getattr(self.problem, role)
        if values is not None:
            stored = self._add_rows(role, values.shape, output=False)
            stored.write(values)
            setattr(self.problem, role, stored.read())

    def _add_page_table(self, role, page_size):
        """Pages in random order, with two that nobody uses."""
        case = self.case
        columns = -(-case.seq[1] // page_size)
        pages = case.batch * columns + 2
        rng = np.random.default_rng([case.seed, ord(role)])
        table = rng.permutation(pages)[:-2].reshape(case.batch, columns).astype(np.int32)
        if case.wild:
            table[0, 0], table[-1, columns // 2] = -(2**31), pages
            table[-1, 0] = 2**31 - 1
        lengths = reference.clamped_lengths(*self._rows_of(role)).reshape(-1, 1)
        table[np.arange(columns) * page_size >= lengths] = 2**31 - 1
        self.add_input(f"page_table_{role}", table.reshape(case.batch, 1, columns, 1))
        return table, pages

    def _add_inputs(self):
        p = self.problem
        for role in "qkv":
            self._add_row_input(role)
        if p.bias is not None:
            p.bias = self.add_input("bias", p.bias)
        if p.slopes is not None:
            p.slopes = self.add_input("alibi_slopes", p.slopes)
        if p.sink is not None:
            p.sink = self.add_input("sink" if self.case.backward else "sink_token", p.sink)
        if p.block_mask is not None:
            p.block_mask = self.add_input("block_mask", p.block_mask)
        for role, value in p.scales.items():
            self._add_scalar(role, np.float32(value))

    def _add_lengths(self):
        case = self.case
        hints = case.hints or case.seq
        sides = ("q", "q", case.lengths_q, hints[0]), ("kv", "k", case.lengths_kv, hints[1])
        for side, role, lengths, longest in sides:
            paged = case.paged and side == "kv"
            if case.batching == "packed" and not paged:
                starts = self._starts(role)
                if case.wild:
                    starts[0], starts[-1] = -7, 2**31 - 1
                self._add_indices(f"cu_seqlens_{side}", starts)
                self.job.attributes[f"max_seqlen_{side}"] = longest
            elif lengths is not None and (case.batching != "ragged" or case.paged):
                self._add_indices(f"seq_len_{side}", lengths)
        if case.paged:
            self.job.attributes["paged_attention_max_seq_len_kv"] = case.seq[1]

    def _add_dropout(self):
        case, p = self.case, self.problem
        if case.dropout is not None:
            self.job.attributes["dropout_probability"] = case.dropout
            for role, value in zip(("seed", "offset"), case.dropout_seed, strict=True):
                self._add_scalar(role, np.int64(value))
        if case.dropout_mask:
            p.dropout_mask = self.add_input("dropout_mask", p.dropout_mask)
        scale, inverse = case.dropout_scales
        if scale is not None:
            self._add_scalar("dropout_scale", np.float32(scale))
        if inverse is not None and case.backward:
            self._add_scalar("dropout_scale_inv", np.float32(inverse))

    def _add_attributes(self):
        case = self.case
        scale = case.scale
        if scale is not None and case.scalars != "value":
            self._add_scalar("attn_scale", np.float32(scale))
            scale = 7.0  # the tensor must win
        alignment = hipdnn.DiagonalAlignment.BOTTOM_RIGHT if case.bottom_right else None
        attributes = {
            "attn_scale": scale,
            "softcap": case.softcap,
            "alibi_mask": case.alibi or None,
            "causal_mask": case.causal or None,
            "diagonal_band_left_bound": case.left,
            "diagonal_band_right_bound": case.right,
            "diagonal_alignment": alignment,
            "generate_stats": ("stats" in case.extras and not case.backward) or None,
        }
        self.job.attributes.update({k: v for k, v in attributes.items() if v is not None})

    def _add_outputs(self):
        case = self.case
        for role in ("dq", "dk", "dv") if case.backward else ("o",):
            self._add_rows(role, case.shape_of(role), output=True)
        letters = {
            "rng_dump": "bhqk",
            "amax_s": "1111",
            "amax_o": "1111",
            "dbias": case.bias,
            "dsink": "1h11",
        }
        for role in case.extras:
            if role in letters:
                shape, layout = case.score_shape(letters[role]), case.layout_of(role)
                self._add(role, storage.strided(shape, case.type_of(role), layout, output=True))
            elif role != "dstats" and not case.backward:
                self._add_rows(role, case.score_shape("bhq1"), output=True)
