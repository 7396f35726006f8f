// The operations that the CPU has kernels for.
#include "engines/cpu/attention/step.hpp"
#include "engines/cpu/convolution/step.hpp"
#include "engines/cpu/gemm/steps.hpp"
#include "engines/cpu/indexing.hpp"
#include "engines/cpu/pointwise.hpp"
#include "engines/cpu/reduce/step.hpp"
#include "engines/every_family.hpp"

namespace hipdnn::cpu {
namespace {

std::unique_ptr<Step> plan_sdpa(const Work& work) {
  return plan_attention(AttentionProblem::from(work.graph, work.node), work.knobs);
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

}  // namespace hipdnn::cpu
