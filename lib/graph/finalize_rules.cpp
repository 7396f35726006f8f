// The few rules that upstream applies as early as finalizing a descriptor or reading a file.
#include "graph/requirements.hpp"
#include "graph/rules.hpp"

namespace hipdnn {
namespace {

void check_routing(const Node& node) {
  using Op = MoeGroupedMatmul;
  const MoeGroupedMatmulMode mode = node.get(Op::mode);
  const bool scatters = mode == MoeGroupedMatmulMode::SCATTER;
  const auto require_if = [&](TensorField field, bool is_needed) {
    if (is_needed == bool(node.get(field))) return;
    invalid_node(node, node.name_of(field), is_needed ? " is not set" : " is set", ", but mode ",
                 member_name(node, Op::mode), is_needed ? " needs it" : " takes none");
  };
  require_if(Op::token_index, mode != MoeGroupedMatmulMode::NONE);
  require_if(Op::token_ks, scatters);
  for (const TensorField field : {Op::first_token_offset, Op::token_index, Op::token_ks})
    require_type(node, field, DataType::INT32);

  const int64_t top_k = node.get(Op::top_k), experts = node.get(Op::weight)->dims[0];
  if (!scatters && top_k != 0)
    invalid_node(node, "top_k is ", top_k, ", and must be 0 in mode ", member_name(node, Op::mode));
  if (scatters && (top_k < 1 || top_k > experts))
    invalid_node(node, "top_k is ", top_k, ", and must be from 1 to weight's ", experts,
                 " experts");
}

}  // namespace

void check_at_finalize(const Node& node) {
  check_complete(node);
  switch (node.schema->kind) {
    case OperationKind::block_scale_quantize:
      if (const int64_t size = node.get(BlockScaleQuantize::block_size); size < 1)
        invalid_node(node, "block_size is ", size, ", and must be positive");
      return;
    case OperationKind::moe_grouped_matmul:
      return check_routing(node);
    case OperationKind::moe_grouped_matmul_bwd:
      return require_type(node, MoeGroupedMatmulBwd::first_token_offset, DataType::INT32);
    default:
      return;
  }
}

}  // namespace hipdnn
