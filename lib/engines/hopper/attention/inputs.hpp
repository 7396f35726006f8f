// Rewrites in the workspace the inputs that the Hopper kernels would read slowly or not at all:
// FLOAT operands, a small bias with unaligned rows, and a mask of keys.
#pragma once

#include "engines/step.hpp"
#include "hopper/attention/params.h"
#include "problems/attention.hpp"

namespace hipdnn::hopper {

class RewrittenInputs {
 public:
  // Rewrites nothing.
  explicit RewrittenInputs(const AttentionProblem& given) : problem_(given) {}
  RewrittenInputs(const AttentionProblem& given, const Knobs& knobs);

  // With the types, strides and features that attention then has.
  const AttentionProblem& problem() const { return problem_; }
  size_t workspace_size() const { return bytes_; }
  std::vector<KernelSource> sources() const;

  // Takes the arguments of the given problem, and returns those of problem().
  AttentionArgs run(Gpu& gpu, std::span<const Kernel> kernels, const AttentionArgs& given,
                    const Invocation& invocation) const;

 private:
  struct Copy {
    TensorArg AttentionArgs::* field;
    RowsCopy rows;
    size_t offset;
  };

  // Each row becomes `pitch` 16-bit elements, of which `written` are not padding.
  Copy plan_copy(TensorArg AttentionArgs::* field, std::array<int, 4> dims, int written, int pitch);
  void split_floats();
  void align_bias();
  void survey_keys();

  AttentionProblem problem_;
  std::vector<Copy> floats_;
  std::optional<Copy> bias_;
  size_t bytes_ = 0, key_mask_offset_ = 0;
};

}  // namespace hipdnn::hopper
