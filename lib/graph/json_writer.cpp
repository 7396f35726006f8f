// Writes upstream's current form of JSON, and drafts: one line, with sorted keys. Each node becomes
// text at once, so a graph that is over the limit on size is refused before it has cost much more.
#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "graph/codec.hpp"
#include "graph/draft.hpp"
#include "graph/json_reader.hpp"
#include "graph/operations.hpp"
#include "graph/stored.hpp"

namespace hipdnn {
namespace {

using Members = std::map<std::string_view, std::string>;  // keys are ours, and need no escapes

std::string string_json(std::string_view text, JsonDialect dialect) {
  check_json_size(text.size(), dialect);
  if (dialect == JsonDialect::draft) return json_quoted(text);
  try {
    return nlohmann::json(text).dump();
  } catch (const nlohmann::json::type_error&) {
    invalid("a name in the graph is not UTF-8, so only the binary format can hold it");
  }
}

// For our own words, which need no escapes.
std::string word_json(std::string_view word) { return std::string("\"").append(word) + '"'; }

std::string hex_json(std::string_view bytes) { return word_json(hex_text(bytes)); }
std::string integer_json(int64_t value) { return std::to_string(value); }
std::string boolean_json(bool value) { return value ? "true" : "false"; }

std::string real_json(double value) {
  if (std::isnan(value)) return word_json(kJsonNan);
  if (std::isinf(value)) return word_json(value > 0 ? kJsonInfinity : kJsonMinusInfinity);
  return nlohmann::json(value).dump();
}

// Only the lists that can be long need to be held to a file's limit, which is the lower.
template <class Items, class Write>
std::string array_json(const Items& items, Write write, JsonDialect dialect = JsonDialect::draft) {
  std::string text = "[";
  for (const auto& item : items) {
    text.append(text.size() > 1 ? "," : "").append(write(item));
    check_json_size(text.size(), dialect);
  }
  text += ']';
  return text;
}

std::string object_json(const Members& members) {
  std::string text = "{";
  for (const auto& [key, value] : members)
    text.append(text.size() > 1 ? ",\"" : "\"").append(key).append("\":").append(value);
  text += '}';
  return text;
}

std::string enum_json(const EnumSchema& enumeration, int64_t stored) {
  return word_json(enumeration.find_stored(stored)->json_name);
}

std::string type_json(DataType type) { return enum_json(data_type_enum(), int(type)); }
std::string uid_json(const TensorPtr& tensor) { return integer_json(tensor->uid); }

std::string field_json(const FieldSchema& field, const Value& value, JsonDialect dialect) {
  if (std::holds_alternative<Unset>(value)) return "null";
  switch (field.kind) {
    case FieldKind::tensor:
      return uid_json(std::get<TensorPtr>(value));
    case FieldKind::tensor_list:
      return array_json(std::get<TensorList>(value), uid_json);
    case FieldKind::boolean:
      return boolean_json(std::get<int64_t>(value));
    case FieldKind::enumeration:
      if (!field.json_as_number || dialect == JsonDialect::draft)
        return enum_json(*field.enumeration, std::get<int64_t>(value));
      [[fallthrough]];
    case FieldKind::int32:
    case FieldKind::int64:
      return integer_json(std::get<int64_t>(value));
    case FieldKind::float32:
      return real_json(std::get<double>(value));
    case FieldKind::int32_list:
    case FieldKind::int64_list:
      return array_json(std::get<Numbers>(value), integer_json);
    case FieldKind::string:
      return string_json(std::get<std::string>(value), dialect);
    case FieldKind::bytes:
      if (dialect == JsonDialect::draft) return hex_json(std::get<std::string>(value));
      return array_json(
          std::get<std::string>(value), [](uint8_t byte) { return integer_json(byte); }, dialect);
  }
  return "null";
}

bool is_initial(const Node& node, size_t index) {
  return node.values[index] == initial_value(node.schema->fields[index]);
}

std::string node_json(const Node& node, JsonDialect dialect) {
  const bool is_draft = dialect == JsonDialect::draft;
  Members members{{"name", string_json(node.name, dialect)},
                  {"type", word_json(node.schema->table)},
                  {"compute_data_type", type_json(node.compute_type)}};
  std::map<std::string_view, Members> groups;
  for (size_t index = 0; index < node.values.size(); ++index) {
    const FieldSchema& field = node.schema->fields[index];
    const bool is_optional = is_draft || field.is_extension || field.json_rule == JsonRule::omitted;
    if (is_optional && is_initial(node, index)) continue;
    Members& group = is_draft || field.json_group.empty() ? members : groups[field.json_group];
    group[field.wire_name] = field_json(field, node.values[index], dialect);
  }
  for (const auto& [name, group] : groups) members[name] = object_json(group);
  return object_json(members);
}

std::string element_json(const Element& element, DataType type) {
  if (is_float(type)) return real_json(load_element<double>(&element, type, 0));
  const int64_t number = load_element<int64_t>(&element, type, 0);
  return type == DataType::BOOLEAN ? boolean_json(number) : integer_json(number);
}

// What inference can fill in.
Members shape_members(const TensorPtr& tensor) {
  return {{"uid", uid_json(tensor)},
          {"data_type", type_json(tensor->type)},
          {"dims", array_json(tensor->dims, integer_json)},
          {"strides", array_json(tensor->strides, integer_json)}};
}

std::string tensor_json(const TensorPtr& tensor, JsonDialect dialect) {
  Members members = shape_members(tensor);
  members["name"] = string_json(tensor->name, dialect);
  members["virtual"] = boolean_json(tensor->is_virtual);
  members["alignment"] = integer_json(tensor->alignment);
  members["is_runtime_pass_by_value"] = boolean_json(tensor->is_runtime_pass_by_value);
  if (tensor->ragged_offsets)
    members["ragged_offset_tensor_uid"] = uid_json(tensor->ragged_offsets);
  if (tensor->ragged_multiplier != 1)
    members["ragged_offset_multiplier"] = integer_json(tensor->ragged_multiplier);
  if (tensor->value && dialect == JsonDialect::draft) {
    const auto* bytes = reinterpret_cast<const char*>(tensor->value->bytes.data());
    members["value_bytes"] = hex_json({bytes, element_bytes(tensor->type)});
  } else if (tensor->value) {
    const ValueMember& member = *value_member_of(tensor->type);
    members["value_type"] = word_json(member.name);
    members["value"] = element_json(stored_value(*tensor), member.stored_as);
  }
  return object_json(members);
}

std::string version_json(ApiVersion version) {
  return object_json({{"major", integer_json(version.major)},
                      {"minor", integer_json(version.minor)},
                      {"patch", integer_json(version.patch)}});
}

std::string graph_json(const Graph& graph, JsonDialect dialect) {
  const GraphAttributes& attributes = graph.attributes;
  Members members{{"name", string_json(attributes.name, dialect)},
                  {"compute_data_type", type_json(attributes.compute_type)},
                  {"intermediate_data_type", type_json(attributes.intermediate_type)},
                  {"io_data_type", type_json(attributes.io_type)},
                  {"is_override_shape_enabled", boolean_json(attributes.is_override_shape_enabled)},
                  {"min_required_engine_api_version", version_json(required_version(graph))}};
  if (attributes.preferred_engine_id)
    members["preferred_engine_id"] = integer_json(*attributes.preferred_engine_id);
  if (attributes.id) members["id"] = word_json(uuid_text(*attributes.id));
  const auto write_tensor = [&](const TensorPtr& tensor) { return tensor_json(tensor, dialect); };
  const auto write_node = [&](const NodePtr& node) {
    return node_json(dialect == JsonDialect::draft ? *expand_extension(node, dialect) : *node,
                     dialect);
  };
  members["tensors"] = array_json(graph.tensors, write_tensor, dialect);
  members["nodes"] = array_json(graph.nodes, write_node, dialect);
  std::string text = object_json(members);
  check_json_size(text.size(), dialect);
  return text;
}

std::string inferred_node_json(const Inference::Entry& entry) {
  const Node& node = *entry.node;
  Members members{{"index", integer_json(entry.index)},
                  {"compute_data_type", type_json(node.compute_type)}};
  for (const int index : entry.fields) {
    const FieldSchema& field = node.schema->fields[index];
    members[field.wire_name] = field_json(field, node.values[index], JsonDialect::draft);
  }
  return object_json(members);
}

}  // namespace

std::string to_json(const Graph& graph) { return graph_json(graph, JsonDialect::file); }

std::string to_draft(const Graph& graph) { return graph_json(graph, JsonDialect::draft); }

std::string inference_json(const Inference& inference) {
  const auto write_tensor = [](const TensorPtr& tensor) {
    return object_json(shape_members(tensor));
  };
  return object_json({{"nodes", array_json(inference.nodes, inferred_node_json)},
                      {"tensors", array_json(inference.tensors, write_tensor)}});
}

bool uses_extension(const Node& node) {
  for (size_t index = 0; index < node.values.size(); ++index) {
    if (node.schema->fields[index].is_extension && !is_initial(node, index)) return true;
  }
  return node.schema->is_own;
}

NodePtr fold_extension(const NodePtr& node) {
  if (!uses_extension(*node)) return node;
  Members attributes;
  TensorList inputs, outputs;
  std::vector<std::string_view> input_roles, output_roles;
  for (size_t index = 0; index < node->values.size(); ++index) {
    const FieldSchema& field = node->schema->fields[index];
    const auto add = [&](const TensorPtr& tensor) {
      (field.is_output ? outputs : inputs).push_back(tensor);
      (field.is_output ? output_roles : input_roles).push_back(field.name);
    };
    if (const auto* tensor = std::get_if<TensorPtr>(&node->values[index])) {
      add(*tensor);
    } else if (const auto* tensors = std::get_if<TensorList>(&node->values[index])) {
      std::ranges::for_each(*tensors, add);
    } else if (!is_initial(*node, index)) {
      attributes[field.wire_name] = field_json(field, node->values[index], JsonDialect::file);
    }
  }
  const auto custom = std::make_shared<Node>(all_operations()[size_t(OperationKind::custom_op)]);
  custom->name = node->name;
  custom->compute_type = node->compute_type;
  custom->values[CustomOp::custom_op_id.index] = std::string(node->schema->extension_id);
  custom->values[CustomOp::inputs.index] = std::move(inputs);
  custom->values[CustomOp::outputs.index] = std::move(outputs);
  custom->values[CustomOp::data.index] =
      object_json({{"attributes", object_json(attributes)},
                   {"inputs", array_json(input_roles, word_json)},
                   {"outputs", array_json(output_roles, word_json)},
                   {"version", integer_json(kExtensionVersion)}});
  return custom;
}

std::string json_quoted(std::string_view text) {
  using nlohmann::json;
  return json(text).dump(-1, ' ', /*ensure_ascii=*/false, json::error_handler_t::replace);
}

}  // namespace hipdnn
