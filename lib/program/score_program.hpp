// The host's side of a score program: see common/score_program.h, and docs/formats.md for its
// words.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "common/score_program.h"
#include "graph/graph.hpp"
#include "runtime/invocation.hpp"

namespace hipdnn {

class ScoreProgram {
 public:
  // Throws invalid() for words that are no program of these captures, and unsupported() for a later
  // version. `gradients` are those of the captures that have terms, or none.
  ScoreProgram(const Graph& graph, const Node& node, std::span<const int64_t> words,
               const TensorList& captures, const TensorList& gradients, DataType real_type);

  // The result must not outlive this object.
  ScoreCode code() const;
  // The AttentionFeature bits that it adds.
  unsigned features() const;
  // A bit for each gradient term whose element depends on the query and key only by their distance.
  unsigned diagonal_terms() const;
  // What its staged values take: see gpu/attention/program.h.
  int staged_slots() const;
  bool masks_by_distance() const;
  Captures bind(const Invocation& invocation) const;
  // Kernels add to these, so each execution must clear them first.
  std::vector<std::span<std::byte>> gradients(const Invocation& invocation) const;

  // Defines run_score_program(). It is made of numbers alone, and holds no size.
  std::string gpu_text() const;
  // The instruction that has the place TanhOf, or ScoreCode::kNone.
  int first_tanh() const;

 private:
  class Reader;

  struct GradientSlot {
    int capture, slot;
    size_t bytes;
  };

  std::vector<ScoreInstruction> instructions_;
  ScoreCode code_{};
  Captures layout_{};
  std::vector<int> capture_slots_;
  std::vector<GradientSlot> gradient_slots_;
};

}  // namespace hipdnn
