// Completes a draft: a graph whose tensors may lack dims, strides and types, and whose nodes may
// lack a compute type. Shapes come from each operation's rule, through results.hpp.
#include <algorithm>

#include "graph/codec.hpp"
#include "graph/draft.hpp"
#include "graph/results.hpp"
#include "graph/views.hpp"

namespace hipdnn {
namespace {

void infer_statistics_type(const Node& node, TensorField q, TensorFields statistics) {
  const bool is_double = node.get(q)->type == DataType::DOUBLE;
  for (const TensorField field : statistics)
    infer_type(node.get(field), is_double ? DataType::DOUBLE : DataType::FLOAT);
}

// A tensor takes the graph's type, unless it holds indices or attention's statistics, or is a
// virtual result that only moves elements.
void infer_types(const Node& node, const GraphAttributes& graph) {
  const auto infer_default = [&](const Tensor* tensor) {
    infer_type(tensor, tensor->is_virtual ? graph.intermediate_type : graph.io_type);
  };
  const auto infer_moved = [&](const Tensor* from, const Tensor* to) {
    infer_default(from);
    if (to->is_virtual || graph.io_type == DataType::UNSET) infer_type(to, from->type);
  };
  if (is_view(node)) infer_moved(node.get(View::x), node.get(View::y));
  switch (node.schema->kind) {
    case OperationKind::concatenate: {
      const TensorList& inputs = node.get(Concatenate::inputs);
      for (const TensorPtr& input : inputs) infer_default(input.get());
      const auto is_alike = [&](const TensorPtr& input) { return input->type == inputs[0]->type; };
      if (std::ranges::all_of(inputs, is_alike))
        infer_moved(inputs[0].get(), node.get(Concatenate::y));
      break;
    }
    case OperationKind::gather:
      infer_type(node.get(Gather::index), DataType::INT32);
      infer_moved(node.get(Gather::x), node.get(Gather::y));
      break;
    case OperationKind::sdpa:
      infer_default(node.get(Sdpa::q));
      infer_statistics_type(node, Sdpa::q, {Sdpa::stats, Sdpa::max, Sdpa::sum_exp});
      break;
    case OperationKind::sdpa_backward:
      infer_default(node.get(SdpaBackward::q));
      infer_statistics_type(node, SdpaBackward::q, {SdpaBackward::stats, SdpaBackward::dstats});
      break;
    case OperationKind::resample_fwd:
      infer_type(node.get(ResampleFwd::index), DataType::INT32);
      break;
    case OperationKind::resample_bwd:
      infer_type(node.get(ResampleBwd::index), DataType::INT32);
      break;
    default:
      break;
  }
  node.for_each_tensor(
      [&](const FieldSchema&, const TensorPtr& tensor) { infer_default(tensor.get()); });
}

// Upstream stores the count of axes that a layer normalization works over.
std::vector<int> infer_parameters(Node& node) {
  const OperationKind kind = node.schema->kind;
  if (kind != OperationKind::layernorm && kind != OperationKind::layernorm_backward) return {};
  const Field<int64_t> count = kind == OperationKind::layernorm
                                   ? Layernorm::normalized_dim_count
                                   : LayernormBackward::normalized_dim_count;
  if (node.get(count) > 0) return {};
  node.values[count.index] = int64_t{normalized_axes(node)};
  return {count.index};
}

bool has_all_shapes(const Node& node) {
  bool all = true;
  node.for_each_tensor(
      [&](const FieldSchema&, const TensorPtr& tensor) { all = all && has_shape(*tensor); });
  return all;
}

void infer_shapes(const NodePtr& node) {
  node->for_each_tensor([](const FieldSchema& field, const TensorPtr& tensor) {
    if (tensor->ragged_offsets) check_inferred(*tensor->ragged_offsets);
    if (!field.is_output || has_shape(*tensor)) check_inferred(*tensor);
  });
  check_at_finalize(*node);
  if (has_all_shapes(*node)) return;
  try {
    apply_rule(*expand_extension(node), Strictness::valid);
  } catch (const Error&) {
    if (!has_all_shapes(*node)) throw;
  }
  node->for_each_tensor([](const FieldSchema& field, const TensorPtr& tensor) {
    if (field.is_output) check_inferred(*tensor);
  });
}

void require_fields(const Node& node) {
  try {
    check_complete(node);
    if (node.compute_type == DataType::UNSET)
      invalid(describe(node), " has no compute_data_type, and nor has the graph");
  } catch (const Error& error) {
    fail(HIPDNN_STATUS_BAD_PARAM_NOT_FINALIZED, error.what());
  }
}

}  // namespace

Inference infer(const Graph& draft) {
  Inference inference;
  for (const TensorPtr& tensor : draft.tensors) {
    if (tensor->type == DataType::UNSET || !has_shape(*tensor)) inference.tensors.push_back(tensor);
  }
  for (const int index : execution_order(draft, draft.nodes)) {
    const auto node = std::make_shared<Node>(*draft.nodes[index]);
    if (node->compute_type == DataType::UNSET) node->compute_type = draft.attributes.compute_type;
    require_fields(*node);
    infer_types(*node, draft.attributes);
    infer_shapes(node);
    inference.nodes.push_back({index, node, infer_parameters(*node)});
  }
  return inference;
}

}  // namespace hipdnn
