#include "engines/gpu/attention.hpp"

#include "support/error.hpp"

namespace hipdnn::gpu {

std::unique_ptr<Step> plan_attention(const AttentionProblem&, const Target& target, const Knobs&) {
  unsupported("there is no attention kernel for ", target.arch);
}

}  // namespace hipdnn::gpu
