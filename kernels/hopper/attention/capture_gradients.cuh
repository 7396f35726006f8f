// Adds a key pass's tile of dS to the gradients of a score program's captures.
//
// A table of relative positions has one element for a whole diagonal of the tile. For such a term a
// warp first sums its diagonals in shared memory, which leaves a thirteenth of the atomic
// additions.
#pragma once

#include "hopper/attention/scores.cuh"

namespace hipdnn::hopper {

// A warp's 16 rows, with row r + 8 moved 8 columns to the left and added to row r.
template <int kN>
struct alignas(8) FoldedRows {
  float at[8][kN + 8];  // column c of row r is at c + 8
};

// Of the terms from kTerm on. `qk` has the unscaled scores. `factor` multiplies dS.
template <int kTerm = 0, int kN, class Program>
HIPDNN_INLINE void add_capture_gradients(const Program& program, const Accumulator<kN>& qk,
                                         float scale, const Accumulator<kN>& ds, float factor,
                                         FoldedRows<kN>& folded) {
  const auto term_at = [&](int element) {
    return program(element, qk.at[element] * scale).terms[kTerm];
  };
  const Captures& captures = program.args.captures;
  GradientAdder<float> adder{static_cast<float*>(captures.gradients[term_at(0).capture])};
  if constexpr (Config::diagonal_terms >> kTerm & 1) {
    const auto part = [&](int e) {
      return e < 0 || e >= kN / 2 ? 0 : choose(ds.at[e] != 0, ds.at[e] * term_at(e).factor, 0);
    };
    __syncwarp();
    HIPDNN_UNROLL
    for (int n = 0; n <= kN / 8; ++n) {
      reinterpret_cast<float2&>(folded.at[lane_index() / 4][8 * n + first_lane_column()]) = {
          part(4 * n - 4) + part(4 * n + 2), part(4 * n - 3) + part(4 * n + 3)};
    }
    __syncwarp();
    // Diagonal d starts in the warp's last row, at column d.
    const int last_key = program.rows.index[0] - lane_index() / 4 + 15;
    HIPDNN_UNROLL
    for (int first = 0; first < kN + 15; first += 32) {
      const int diagonal = first + lane_index();
      float sum = 0;
      HIPDNN_UNROLL
      for (int row = 0; row < 8; ++row) {
        if (const u32 column = diagonal - 7 + row; column < kN + 8) sum += folded.at[row][column];
      }
      const auto results =
          run_score_program<float, u32>(captures, 0, program.batch, program.rows.head[0],
                                        program.first_column + diagonal, last_key);
      if (sum != 0)
        adder.add_atomically(adder.gradient + results.terms[kTerm].number, sum * factor);
    }
  } else {
    HIPDNN_UNROLL
    for (int e = 0; e < kN / 2; ++e) {
      const auto term = term_at(e);
      adder.add(term.number, ds.at[e] * factor, term.factor);
    }
    adder.flush();
  }
  if constexpr (kTerm + 1 < Config::gradient_terms)
    add_capture_gradients<kTerm + 1>(program, qk, scale, ds, factor, folded);
}

}  // namespace hipdnn::hopper
