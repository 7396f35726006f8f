// Runs a score program over a strip of scores.
#pragma once

#include "common/score_program.h"
#include "cpu/attention/tensors.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

// The interpreter takes a piece of this size at a time, and keeps one for each instruction.
constexpr int kPieceRows = 8, kPieceColumns = 128, kPieceBytes = kPieceRows * kPieceColumns * 8;

// Where a strip lies. Column 0 of its matrices is its first key.
struct ProgramPlace {
  const AttentionJob& job;
  std::byte* pieces;
  int batch, rows;
  const Query* queries;
  Range keys;
};

template <class T>
struct StripProgram {
  // Replaces each score, with -inf if the mask hides it. `derivatives` may have no memory.
  static void apply(const ProgramPlace& place, Matrix<T> scores, Matrix<T> derivatives);
  // `scores` are as they were before apply().
  static void add_gradients(const ProgramPlace& place, Matrix<T> scores, Matrix<T> d_scores);
};

extern template struct StripProgram<float>;
extern template struct StripProgram<double>;

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
