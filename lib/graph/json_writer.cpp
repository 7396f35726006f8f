// Writes upstream's current form of JSON: one line, with sorted keys. Each value becomes text at
// once, so a graph that is over the limit on size is refused before it has cost much more.
#include <map>
#include <nlohmann/json.hpp>

#include "graph/codec.hpp"
#include "graph/json_reader.hpp"
#include "graph/limits.hpp"
#include "graph/stored.hpp"

namespace hipdnn {
namespace {

using Members = std::map<std::string_view, std::string>;  // keys are ours, and need no escapes

std::string string_json(std::string_view text) {
  check_serialized_size(text.size());
  try {
    return nlohmann::json(text).dump();
  } catch (const nlohmann::json::type_error&) {
    invalid("a name in the graph is not UTF-8, so only the binary format can hold it");
  }
}

std::string integer_json(int64_t value) { return std::to_string(value); }
std::string boolean_json(bool value) { return value ? "true" : "false"; }

std::string real_json(double value) {
  if (std::isnan(value)) return string_json(kJsonNan);
  if (std::isinf(value)) return string_json(value > 0 ? kJsonInfinity : kJsonMinusInfinity);
  return nlohmann::json(value).dump();
}

template <class Items, class Write>
std::string array_json(const Items& items, Write write) {
  std::string text = "[";
  for (const auto& item : items) {
    text.append(text.size() > 1 ? "," : "").append(write(item));
    check_serialized_size(text.size());
  }
  text += ']';
  return text;
}

std::string object_json(const Members& members) {
  std::string text = "{";
  for (const auto& [key, value] : members)
    text.append(text.size() > 1 ? ",\"" : "\"").append(key).append("\":").append(value);
  text += '}';
  check_serialized_size(text.size());
  return text;
}

std::string enum_json(const EnumSchema& enumeration, int64_t stored) {
  return string_json(enumeration.find_stored(stored)->json_name);
}

std::string type_json(DataType type) { return enum_json(data_type_enum(), int(type)); }
std::string uid_json(const TensorPtr& tensor) { return integer_json(tensor->uid); }

std::string field_json(const FieldSchema& field, const Value& value) {
  if (std::holds_alternative<Unset>(value)) return "null";
  switch (field.kind) {
    case FieldKind::tensor:
      return uid_json(std::get<TensorPtr>(value));
    case FieldKind::tensor_list:
      return array_json(std::get<TensorList>(value), uid_json);
    case FieldKind::boolean:
      return boolean_json(std::get<int64_t>(value));
    case FieldKind::enumeration:
      if (!field.json_as_number) return enum_json(*field.enumeration, std::get<int64_t>(value));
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
      return string_json(std::get<std::string>(value));
    case FieldKind::bytes:
      return array_json(std::get<std::string>(value),
                        [](uint8_t byte) { return integer_json(byte); });
  }
  return "null";
}

std::string node_json(const NodePtr& node) {
  Members members{{"name", string_json(node->name)},
                  {"type", string_json(node->schema->table)},
                  {"compute_data_type", type_json(node->compute_type)}};
  std::map<std::string_view, Members> groups;
  for (size_t index = 0; index < node->values.size(); ++index) {
    const FieldSchema& field = node->schema->fields[index];
    const Value& value = node->values[index];
    if (field.is_extension) continue;
    if (field.json_rule == JsonRule::omitted && value == initial_value(field)) continue;
    Members& group = field.json_group.empty() ? members : groups[field.json_group];
    group[field.wire_name] = field_json(field, value);
  }
  for (const auto& [name, group] : groups) members[name] = object_json(group);
  return object_json(members);
}

std::string element_json(const Element& element, DataType type) {
  if (is_float(type)) return real_json(load_element<double>(&element, type, 0));
  const int64_t number = load_element<int64_t>(&element, type, 0);
  return type == DataType::BOOLEAN ? boolean_json(number) : integer_json(number);
}

std::string tensor_json(const TensorPtr& tensor) {
  Members members{{"uid", uid_json(tensor)},
                  {"name", string_json(tensor->name)},
                  {"data_type", type_json(tensor->type)},
                  {"dims", array_json(tensor->dims, integer_json)},
                  {"strides", array_json(tensor->strides, integer_json)},
                  {"virtual", boolean_json(tensor->is_virtual)},
                  {"alignment", integer_json(tensor->alignment)},
                  {"is_runtime_pass_by_value", boolean_json(tensor->is_runtime_pass_by_value)}};
  if (tensor->ragged_offsets)
    members["ragged_offset_tensor_uid"] = uid_json(tensor->ragged_offsets);
  if (tensor->value) {
    const ValueMember& member = *value_member_of(tensor->type);
    members["value_type"] = string_json(member.name);
    members["value"] = element_json(stored_value(*tensor), member.stored_as);
  }
  return object_json(members);
}

std::string version_json(ApiVersion version) {
  return object_json({{"major", integer_json(version.major)},
                      {"minor", integer_json(version.minor)},
                      {"patch", integer_json(version.patch)}});
}

}  // namespace

std::string to_json(const Graph& graph) {
  const GraphAttributes& attributes = graph.attributes;
  Members members{{"name", string_json(attributes.name)},
                  {"compute_data_type", type_json(attributes.compute_type)},
                  {"intermediate_data_type", type_json(attributes.intermediate_type)},
                  {"io_data_type", type_json(attributes.io_type)},
                  {"is_override_shape_enabled", boolean_json(attributes.is_override_shape_enabled)},
                  {"min_required_engine_api_version", version_json(required_version(graph))}};
  if (attributes.preferred_engine_id)
    members["preferred_engine_id"] = integer_json(*attributes.preferred_engine_id);
  if (attributes.id) members["id"] = string_json(uuid_text(*attributes.id));
  members["tensors"] = array_json(graph.tensors, tensor_json);
  members["nodes"] = array_json(graph.nodes, node_json);
  return object_json(members);
}

std::string json_quoted(std::string_view text) {
  using nlohmann::json;
  return json(text).dump(-1, ' ', /*ensure_ascii=*/false, json::error_handler_t::replace);
}

}  // namespace hipdnn
