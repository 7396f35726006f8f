#include "graph/graph.hpp"

#include "graph/limits.hpp"

namespace hipdnn {
namespace {

bool is_set(const FieldSchema& field, const Value& value) {
  if (field.kind == FieldKind::enumeration && std::holds_alternative<int64_t>(value))
    return field.enumeration->find_stored(std::get<int64_t>(value))->in_c != EnumMember::kNotInC;
  return value != initial_value(field);
}

void add_tensor(Graph& graph, const TensorPtr& tensor) {
  const auto [entry, is_new] = graph.slots.try_emplace(tensor->uid, int(graph.tensors.size()));
  if (!is_new) {
    const TensorPtr& listed = graph.tensors[entry->second];
    if (listed == tensor) return;
    invalid("two different tensors have uid ", tensor->uid, " (named ", quoted_name(listed->name),
            " and ", quoted_name(tensor->name),
            "); give each its own uid, or use one tensor in both places");
  }
  graph.tensors.push_back(tensor);
  if (const TensorPtr& offsets = tensor->ragged_offsets) {
    if (offsets->is_virtual || offsets->ragged_offsets) {
      invalid(describe(*tensor), ": its ragged offsets, ", describe(*offsets),
              ", may be neither virtual nor ragged");
    }
    add_tensor(graph, offsets);
  }
}

}  // namespace

Value initial_value(const FieldSchema& field) {
  switch (field.kind) {
    case FieldKind::tensor:
      return Unset{};
    case FieldKind::tensor_list:
      return TensorList{};
    case FieldKind::int32_list:
    case FieldKind::int64_list:
      return Numbers{};
    case FieldKind::string:
    case FieldKind::bytes:
      return std::string{};
    case FieldKind::float32:
      return field.need == Need::defaulted ? Value{0.0} : Unset{};
    default:
      return field.need == Need::defaulted ? Value{int64_t{0}} : Unset{};
  }
}

Node::Node(const OperationSchema& operation) : schema(&operation) {
  values.reserve(operation.fields.size());
  for (const FieldSchema& field : operation.fields) values.push_back(initial_value(field));
}

std::string describe(const Node& node) {
  return node.name.empty() ? std::string(node.schema->name)
                           : concat(node.schema->name, " ", quoted_name(node.name));
}

void check_complete(const Node& node) {
  const std::span<const FieldSchema> fields = node.schema->fields;
  for (size_t index = 0; index < fields.size(); ++index) {
    const FieldSchema& field = fields[index];
    if (is_set(field, node.values[index])) continue;
    if (field.need == Need::required)
      invalid_node(node, field.name, " is not set, and is required");
    for (size_t other = 0; field.together && other < fields.size(); ++other) {
      if (fields[other].together == field.together && is_set(fields[other], node.values[other]))
        invalid_node(node, field.name, " must be set when ", fields[other].name, " is");
    }
  }
}

Graph::Graph(GraphAttributes graph_attributes, std::vector<NodePtr> graph_nodes)
    : attributes(std::move(graph_attributes)), nodes(std::move(graph_nodes)) {
  check_node_count(nodes.size());
  for (const NodePtr& node : nodes) {
    node->for_each_tensor(
        [&](const FieldSchema&, const TensorPtr& tensor) { add_tensor(*this, tensor); });
  }
}

}  // namespace hipdnn
