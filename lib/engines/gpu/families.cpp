// The operations that have portable GPU kernels.
#include "engines/every_family.hpp"
#include "engines/gpu/attention/attention.hpp"
#include "engines/gpu/convolution/convolution.hpp"
#include "engines/gpu/gemm/step.hpp"
#include "engines/gpu/indexing.hpp"
#include "engines/gpu/pointwise.hpp"
#include "engines/gpu/reduce/step.hpp"

namespace hipdnn::gpu {
namespace {

std::unique_ptr<Step> plan_sdpa(const Work& work) {
  return plan_attention(AttentionProblem::from(work.graph, work.node), work.target, work.knobs);
}

}  // namespace

std::span<const Family> families() {
  static const std::vector<Family> kFamilies = every_family({
      .attention = plan_sdpa,
      .matmul = plan_matmul,
      .convolution = plan_convolution,
      .moe = plan_moe,
      .reduce = plan_reduce,
      .indexing = plan_indexing,
      .pointwise = plan_pointwise,
  });
  return kFamilies;
}

}  // namespace hipdnn::gpu
