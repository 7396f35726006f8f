// A score program as GPU kernels run it.
//
// Many of a program's values are the same along a row, a column or a diagonal of the scores. A
// kernel may stage those: find each once for a tile, and read it back for every score.
#pragma once

#include "common/score_program.h"

namespace hipdnn {

// What a value depends on, beside the batch entry and the head.
enum class Follows { nothing, query, key, distance };

// A staged value takes a slot for each 32 bits.
template <int kSlot, Follows kFollows, bool kOnlyForMask>
struct Staged {};

// The place of a score's first tanh, which a kernel may find for a whole tile at once.
template <class T>
struct TanhOf {
  T argument;
};

// Finds every value where it is used.
struct Unstaged {
  template <class Place, class Value>
  HIPDNN_INLINE Value stage(Place, Value value) const {
    return value;
  }
};

// program/score_program.cpp writes its definition. `hooks` has a stage() like Unstaged's.
template <class T, class Bits, class Hooks>
HIPDNN_INLINE ScoreResults<T> run_score_program(const Captures& captures, T score, int batch,
                                                int head, int query, int key, const Hooks& hooks);

template <class T, class Bits>
HIPDNN_INLINE ScoreResults<T> run_score_program(const Captures& captures, T score, int batch,
                                                int head, int query, int key) {
  return run_score_program<T, Bits>(captures, score, batch, head, query, key, Unstaged());
}

// A product that is never fused into a sum, so a score has the same bits if it is staged or not.
template <class T>
HIPDNN_INLINE T rounded_product(T a, T b) {
#if defined(__CUDACC__)
  if constexpr (sizeof(T) == 4) return __fmul_rn(a, b);
#endif
  return a * b;
}

}  // namespace hipdnn
