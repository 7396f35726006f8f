// The binary format: a FlatBuffer with root Graph, laid out as the installed graph.fbs says.
#include "graph/codec.hpp"
#include "graph/container.hpp"
#include "graph/flat_table.hpp"
#include "graph/rules.hpp"
#include "graph/stored.hpp"
#include "support/log.hpp"

namespace hipdnn {
namespace {

using flatbuffers::FlatBufferBuilder;

// The slots of the tables that are not operations. A union takes two: its type, then its value.
namespace graph_slot {
enum {
  name,
  compute_type,
  intermediate_type,
  io_type,
  tensors,
  nodes,
  preferred_engine_id,
  is_override_shape_enabled,
  required_version,
  id,
  count,
};
}
namespace node_slot {
enum { name, compute_type, attributes_type, attributes, count };
}
namespace tensor_slot {
enum {
  uid,
  name,
  type,
  strides,
  dims,
  is_virtual,
  value_type,
  value,
  is_runtime_pass_by_value,
  ragged_offsets_uid,
  alignment,
  ragged_multiplier,
  count,
};
}

// Writing

template <class Stored, class Held>
void write_scalar(TableWriter& table, const FieldSchema& field, const Value& value) {
  const Held* held = std::get_if<Held>(&value);
  if (held && (field.need == Need::nullable || *held != 0)) table.scalar(field.slot, Stored(*held));
}

void write_field(TableWriter& table, const FieldSchema& field, const Value& value) {
  switch (field.kind) {
    case FieldKind::tensor:
      if (const auto* tensor = std::get_if<TensorPtr>(&value))
        write_scalar<int64_t, int64_t>(table, field, (*tensor)->uid);
      return;
    case FieldKind::tensor_list: {
      Numbers uids;
      for (const TensorPtr& tensor : std::get<TensorList>(value)) uids.push_back(tensor->uid);
      return table.vector(field.slot, uids);
    }
    case FieldKind::boolean:
    case FieldKind::enumeration:
      return write_scalar<uint8_t, int64_t>(table, field, value);
    case FieldKind::int32:
      return write_scalar<int32_t, int64_t>(table, field, value);
    case FieldKind::int64:
      return write_scalar<int64_t, int64_t>(table, field, value);
    case FieldKind::float32:
      return write_scalar<float, double>(table, field, value);
    case FieldKind::int32_list: {
      const Numbers& numbers = std::get<Numbers>(value);
      return table.vector(field.slot, std::vector<int32_t>(numbers.begin(), numbers.end()));
    }
    case FieldKind::int64_list:
      return table.vector(field.slot, std::get<Numbers>(value));
    case FieldKind::string:
      return table.string(field.slot, std::get<std::string>(value));
    case FieldKind::bytes: {
      const std::string& bytes = std::get<std::string>(value);
      return table.vector(field.slot, std::vector<uint8_t>(bytes.begin(), bytes.end()));
    }
  }
}

FlatOffset write_node(FlatBufferBuilder& builder, const Node& node) {
  TableWriter table(builder), attributes(builder);
  table.string(node_slot::name, node.name);
  table.byte(node_slot::compute_type, node.compute_type);
  for (size_t index = 0; index < node.values.size(); ++index) {
    const FieldSchema& field = node.schema->fields[index];
    if (!field.is_extension) write_field(attributes, field, node.values[index]);
  }
  table.byte(node_slot::attributes_type, node.schema->union_tag);
  table.offset(node_slot::attributes, attributes.finish());
  return table.finish();
}

FlatOffset write_tensor(FlatBufferBuilder& builder, const Tensor& tensor) {
  TableWriter table(builder);
  table.scalar_unless(tensor_slot::uid, tensor.uid, int64_t{0});
  table.string(tensor_slot::name, tensor.name);
  table.byte(tensor_slot::type, tensor.type);
  table.vector(tensor_slot::strides, tensor.strides);
  table.vector(tensor_slot::dims, tensor.dims);
  table.byte(tensor_slot::is_virtual, tensor.is_virtual);
  if (tensor.value) {
    const ValueMember& member = *value_member_of(tensor.type);
    const Element stored = stored_value(tensor);
    builder.Align(element_bytes(member.stored_as));
    builder.PushBytes(reinterpret_cast<const uint8_t*>(&stored), element_bytes(member.stored_as));
    table.offset(tensor_slot::value, builder.GetSize());
    table.byte(tensor_slot::value_type, member.tag);
  }
  table.byte(tensor_slot::is_runtime_pass_by_value, tensor.is_runtime_pass_by_value);
  if (tensor.ragged_offsets)
    table.scalar(tensor_slot::ragged_offsets_uid, tensor.ragged_offsets->uid);
  table.scalar_unless(tensor_slot::alignment, tensor.alignment, kDefaultAlignment);
  table.scalar_unless(tensor_slot::ragged_multiplier, tensor.ragged_multiplier, int64_t{1});
  return table.finish();
}

// Reading

void warn_of_later_slots(const TableReader& table, int known_slots, const std::string& owner) {
  if (table.has_slots_from(known_slots))
    log(HIPDNN_SEV_WARN, owner, " has fields from a later schema, which are ignored");
}

int64_t checked_member(const EnumSchema& enumeration, int64_t stored) {
  if (!enumeration.find_stored(stored))
    invalid("the graph holds an unknown ", enumeration.name, ", number ", stored);
  return stored;
}

DataType read_data_type(const TableReader& table, int slot) {
  return DataType(checked_member(data_type_enum(), table.scalar<int8_t>(slot)));
}

template <class Stored, class Held>
Value read_scalar(const TableReader& table, const FieldSchema& field) {
  const std::optional<Stored> stored = table.field<Stored>(field.slot);
  if (!stored && field.need == Need::nullable) return Unset{};
  return Held(stored.value_or(0));
}

Value read_field(const TableReader& table, const Node& node, const FieldSchema& field,
                 TensorTable& tensors) {
  switch (field.kind) {
    case FieldKind::tensor: {
      const Value uid = read_scalar<int64_t, int64_t>(table, field);
      if (std::holds_alternative<Unset>(uid)) return uid;
      return tensors.find(node, field, std::get<int64_t>(uid));
    }
    case FieldKind::tensor_list: {
      TensorList list;
      for (const int64_t uid : table.vector<int64_t>(field.slot))
        list.push_back(tensors.find(node, field, uid));
      return list;
    }
    case FieldKind::boolean:
    case FieldKind::enumeration: {
      Value value = read_scalar<int8_t, int64_t>(table, field);
      if (int64_t* byte = std::get_if<int64_t>(&value))
        *byte = field.enumeration ? checked_member(*field.enumeration, *byte) : *byte != 0;
      return value;
    }
    case FieldKind::int32:
      return read_scalar<int32_t, int64_t>(table, field);
    case FieldKind::int64:
      return read_scalar<int64_t, int64_t>(table, field);
    case FieldKind::float32:
      return read_scalar<float, double>(table, field);
    case FieldKind::int32_list: {
      const std::vector<int32_t> numbers = table.vector<int32_t>(field.slot);
      return Numbers(numbers.begin(), numbers.end());
    }
    case FieldKind::int64_list:
      return table.vector<int64_t>(field.slot);
    case FieldKind::string:
      return table.string(field.slot);
    case FieldKind::bytes: {
      const std::vector<char> bytes = table.vector<char>(field.slot);
      return std::string(bytes.begin(), bytes.end());
    }
  }
  return Unset{};
}

NodePtr read_node(const TableReader& table, TensorTable& tensors) {
  const int tag = table.scalar<uint8_t>(node_slot::attributes_type);
  const auto node = std::make_shared<Node>(operation_with_tag(tag));
  node->name = table.string(node_slot::name);
  node->compute_type = read_data_type(table, node_slot::compute_type);
  const TableReader attributes = table.union_table(node_slot::attributes, node->schema->table);
  int slots = 0;
  for (size_t index = 0; index < node->values.size(); ++index) {
    const FieldSchema& field = node->schema->fields[index];
    if (field.is_extension) continue;
    node->values[index] = read_field(attributes, *node, field, tensors);
    ++slots;
  }
  check_at_finalize(*node);
  warn_of_later_slots(table, node_slot::count, describe(*node));
  warn_of_later_slots(attributes, slots, describe(*node));
  return node;
}

void read_value(const TableReader& table, Tensor& tensor) {
  const size_t tag = table.scalar<uint8_t>(tensor_slot::value_type);
  if (tag == 0) return;
  if (tag > value_members().size()) invalid(describe(tensor), ": value type ", tag, " is unknown");
  const ValueMember& member = value_members()[tag - 1];
  const std::span<const uint8_t> bytes =
      table.union_struct(tensor_slot::value, element_bytes(member.stored_as));
  Element stored;
  std::memcpy(stored.bytes.data(), bytes.data(), bytes.size());
  set_stored_value(tensor, member, stored);
}

void read_tensor(const TableReader& table, TensorTable& tensors) {
  Tensor tensor{
      .uid = table.scalar<int64_t>(tensor_slot::uid),
      .name = table.string(tensor_slot::name),
      .type = read_data_type(table, tensor_slot::type),
      .dims = table.vector<int64_t>(tensor_slot::dims),
      .strides = table.vector<int64_t>(tensor_slot::strides),
      .is_virtual = table.flag(tensor_slot::is_virtual),
      .is_runtime_pass_by_value = table.flag(tensor_slot::is_runtime_pass_by_value),
      .alignment = table.field<int64_t>(tensor_slot::alignment).value_or(kDefaultAlignment),
      .ragged_multiplier = table.field<int64_t>(tensor_slot::ragged_multiplier).value_or(1),
  };
  read_value(table, tensor);
  warn_of_later_slots(table, tensor_slot::count, describe(tensor));
  check_complete(tensor);
  tensors.add(std::move(tensor), table.field<int64_t>(tensor_slot::ragged_offsets_uid));
}

Graph read_graph(std::span<const uint8_t> bytes) {
  FlatBuffer buffer(bytes);
  const TableReader table = TableReader::root(buffer, "Graph");
  if (const auto version = table.field<ApiVersion>(graph_slot::required_version))
    check_readable(*version);
  check_node_count(table.table_count(graph_slot::nodes));
  GraphAttributes attributes{
      .name = table.string(graph_slot::name),
      .compute_type = read_data_type(table, graph_slot::compute_type),
      .intermediate_type = read_data_type(table, graph_slot::intermediate_type),
      .io_type = read_data_type(table, graph_slot::io_type),
      .preferred_engine_id = table.field<int64_t>(graph_slot::preferred_engine_id),
      .is_override_shape_enabled = table.flag(graph_slot::is_override_shape_enabled),
      .id = table.field<Uuid>(graph_slot::id),
  };
  TensorTable tensors;
  table.for_each_table(graph_slot::tensors, "TensorAttributes",
                       [&](const TableReader& tensor) { read_tensor(tensor, tensors); });
  std::vector<NodePtr> nodes;
  table.for_each_table(graph_slot::nodes, "Node",
                       [&](const TableReader& node) { nodes.push_back(read_node(node, tensors)); });
  warn_of_later_slots(table, graph_slot::count, "the graph");
  return {std::move(attributes), std::move(nodes)};
}

}  // namespace

std::vector<uint8_t> to_binary(const Graph& graph) {
  const GraphAttributes& attributes = graph.attributes;
  FlatBufferBuilder builder;
  TableWriter table(builder);
  table.string(graph_slot::name, attributes.name);
  table.byte(graph_slot::compute_type, attributes.compute_type);
  table.byte(graph_slot::intermediate_type, attributes.intermediate_type);
  table.byte(graph_slot::io_type, attributes.io_type);
  std::vector<FlatOffset> tensors, nodes;
  for (const TensorPtr& tensor : graph.tensors) tensors.push_back(write_tensor(builder, *tensor));
  table.vector(graph_slot::tensors, tensors);
  for (const NodePtr& node : graph.nodes) nodes.push_back(write_node(builder, *node));
  table.vector(graph_slot::nodes, nodes);
  if (attributes.preferred_engine_id)
    table.scalar(graph_slot::preferred_engine_id, *attributes.preferred_engine_id);
  table.byte(graph_slot::is_override_shape_enabled, attributes.is_override_shape_enabled);
  table.inline_struct(graph_slot::required_version, required_version(graph));
  if (attributes.id) table.inline_struct(graph_slot::id, *attributes.id);
  return table.finish_as_root();
}

Graph from_binary(std::span<const uint8_t> bytes) {
  check_serialized_size(bytes.size());
  if (!is_container(bytes)) return read_graph(bytes);
  FlatBuffer container(bytes);
  return read_graph(TableReader::root(container, "SerializedGraphAndPlan")
                        .vector<uint8_t>(container_slot::graph));
}

}  // namespace hipdnn
