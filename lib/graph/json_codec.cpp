// Reads graphs in upstream's current form of JSON, and in the older ones found in published files.
#include <charconv>
#include <cstring>

#include "graph/codec.hpp"
#include "graph/json_reader.hpp"
#include "graph/limits.hpp"
#include "graph/operations.hpp"
#include "graph/rules.hpp"
#include "graph/stored.hpp"
#include "support/text.hpp"

namespace hipdnn {
namespace {

constexpr int kExtensionVersion = 1;

DataType read_type(const JsonValue& json) { return DataType(json.member_of(data_type_enum())); }

Uuid read_uuid(const JsonValue& json) {
  const std::string text = json.string();
  const auto refuse = [&] { json.refuse(concat("a UUID: ", kUuidPattern, " in hexadecimal")); };
  if (text.size() != kUuidPattern.size()) refuse();
  Uuid id;
  size_t at = 0;
  for (uint8_t& byte : id) {
    if (kUuidPattern[at] == '-' && text[at++] != '-') refuse();
    const char* digits = &text[at];
    if (std::from_chars(digits, digits + 2, byte, 16).ptr != digits + 2) refuse();
    at += 2;
  }
  return id;
}

// Any field but a tensor or a list of them.
Value read_parameter(const JsonValue& json, const FieldSchema& field) {
  switch (field.kind) {
    case FieldKind::boolean:
      return int64_t{json.boolean()};
    case FieldKind::enumeration:
      if (field.json_as_number && json.is_number() &&
          field.enumeration->find_stored(json.integer()))
        return json.integer();
      return json.member_of(*field.enumeration);
    case FieldKind::int32:
      return int64_t{json.integer<int32_t>()};
    case FieldKind::int64:
      return json.integer();
    case FieldKind::float32:  // an extension field has no float32 slot to fit
      return field.is_extension ? json.real() : double{json.real<float>()};
    case FieldKind::int32_list:
      return json.integers<int32_t>();
    case FieldKind::int64_list:
      return json.integers();
    case FieldKind::bytes:
      return json.integers<uint8_t, std::string>();
    default:
      return json.string();
  }
}

Value read_field(const JsonValue& json, const Node& node, const FieldSchema& field,
                 TensorTable& tensors) {
  if (field.kind == FieldKind::tensor) return tensors.find(node, field, json.integer());
  if (field.kind != FieldKind::tensor_list) return read_parameter(json, field);
  TensorList list;
  for (const int64_t uid : json.integers()) list.push_back(tensors.find(node, field, uid));
  return list;
}

// A node and the objects inside it. Dialects disagree on which of them holds a key, and some write
// it twice, so a field is looked for in all.
class NodeObjects {
 public:
  explicit NodeObjects(const JsonValue& json) {
    objects_.reserve(1 + std::size(kGroups));
    objects_.emplace_back(json);
    for (const char* name : kGroups) {
      if (const auto group = node().find(name)) objects_.emplace_back(*group);
    }
  }

  JsonObject& node() { return objects_.front(); }

  std::optional<JsonValue> find(const FieldSchema& field) {
    std::optional<JsonValue> first;
    for (JsonObject& object : objects_) {
      for (const std::string_view key : {field.wire_name, field.json_alias}) {
        if (key.empty()) continue;
        const std::optional<JsonValue> found = object.find(key);
        if (found && first && !found->equals(*first))
          invalid(first->path(), " and ", found->path(), " are one field, but differ");
        if (!first) first = found;
      }
    }
    if (!first && field.json_rule == JsonRule::required) {
      const char* dot = field.json_group.empty() ? "" : ".";
      JsonObject::refuse_missing(node().path_of(concat(field.json_group, dot, field.wire_name)));
    }
    return first;
  }

  void warn_of_unknown_keys() const {
    for (const JsonObject& object : objects_) object.warn_of_unknown_keys();
  }

 private:
  static constexpr const char* kGroups[] = {"inputs", "outputs", "attributes", "parameters"};

  std::vector<JsonObject> objects_;
};

const OperationSchema& read_operation(const JsonValue& json) {
  const std::string table = json.string();
  try {
    return operation_with_table(table);
  } catch (const Error& error) {
    fail(error.status(), json.path(), ": ", error.what());
  }
}

NodePtr read_node(const JsonValue& json, TensorTable& tensors) {
  NodeObjects objects(json);
  const auto node = std::make_shared<Node>(read_operation(objects.node().at("type")));
  node->name = objects.node().at("name").string();
  node->compute_type = read_type(objects.node().at("compute_data_type"));
  for (size_t index = 0; index < node->values.size(); ++index) {
    const FieldSchema& field = node->schema->fields[index];
    if (field.is_extension) continue;
    if (const auto value = objects.find(field))
      node->values[index] = read_field(*value, *node, field, tensors);
  }
  check_at_finalize(*node);
  objects.warn_of_unknown_keys();
  return node;
}

template <class T>
Element element_of(T value) {
  Element element;
  std::memcpy(element.bytes.data(), &value, sizeof value);
  return element;
}

Element read_element(const JsonValue& json, DataType type) {
  switch (type) {
    case DataType::FLOAT:
      return element_of(json.real<float>());
    case DataType::DOUBLE:
      return element_of(json.real());
    case DataType::INT32:
      return element_of(json.integer<int32_t>());
    case DataType::INT64:
      return element_of(json.integer());
    case DataType::BOOLEAN:
      return element_of(json.boolean());
    default:
      return element_of(json.integer<uint8_t>());
  }
}

const ValueMember& read_value_member(const JsonValue& json) {
  for (const ValueMember& member : value_members()) {
    if (equal_ignoring_case(json.string(), member.name)) return member;
  }
  json.refuse("a member of TensorValue, such as Float32Value");
}

std::optional<int64_t> find_integer(JsonObject& object, std::string_view key) {
  const std::optional<JsonValue> found = object.find(key);
  return found ? std::optional(found->integer()) : std::nullopt;
}

bool find_flag(JsonObject& object, std::string_view key) {
  const std::optional<JsonValue> found = object.find(key);
  return found && found->boolean();
}

Numbers read_axes(const JsonValue& json) {
  if (json.size() > kMaxRank)
    invalid(json.path(), ": rank ", json.size(), " is over the limit of ", kMaxRank);
  return json.integers();
}

void read_tensor(const JsonValue& json, TensorTable& tensors) {
  JsonObject object(json);
  Tensor tensor{
      .uid = object.at("uid").integer(),
      .name = object.at("name").string(),
      .type = read_type(object.at("data_type")),
      .dims = read_axes(object.at("dims")),
      .strides = read_axes(object.at("strides")),
      .is_virtual = object.at("virtual").boolean(),
      .is_runtime_pass_by_value = find_flag(object, "is_runtime_pass_by_value"),
      .alignment = find_integer(object, "alignment").value_or(kDefaultAlignment),
  };
  if (const auto value_type = object.find("value_type")) {
    const ValueMember& member = read_value_member(*value_type);
    set_stored_value(tensor, member, read_element(object.at("value"), member.stored_as));
  }
  tensors.add(std::move(tensor), find_integer(object, "ragged_offset_tensor_uid"),
              find_integer(object, "ragged_offset_multiplier").value_or(1));
  object.warn_of_unknown_keys();
}

ApiVersion read_version(const JsonValue& json) {
  JsonObject object(json);
  return {object.at("major").integer<uint32_t>(), object.at("minor").integer<uint32_t>(),
          object.at("patch").integer<uint32_t>()};
}

// Extensions

void read_roles(Node& node, const JsonValue& roles, const TensorList& tensors, bool are_outputs) {
  if (roles.size() != tensors.size())
    invalid(roles.path(), " has ", roles.size(), " roles for ", tensors.size(), " tensors");
  auto tensor = tensors.begin();
  roles.for_each([&](const JsonValue& role) {
    for (const int index : node.schema->tensor_order) {
      const FieldSchema& field = node.schema->fields[index];
      if (field.name != role.string() || field.is_output != are_outputs) continue;
      if (!std::holds_alternative<Unset>(node.values[index])) role.refuse("listed only once");
      node.values[index] = *tensor++;
      return;
    }
    role.refuse(concat(are_outputs ? "an output" : "an input", " of ", node.schema->name));
  });
}

// Unlike a graph's own keys, an unknown one here is an error: it would change the mathematics.
void refuse_unknown_keys(const JsonObject& object) {
  for (const std::string& path : object.unknown_keys()) unsupported(path, " is unknown");
}

void read_extension(Node& node, const Node& custom) {
  const Json json = parse_json(custom.get(CustomOp::data));
  JsonObject data({json, "data"});
  if (const int64_t version = data.at("version").integer(); version != kExtensionVersion)
    unsupported("data.version is ", version, ", and this library reads ", kExtensionVersion);
  read_roles(node, data.at("inputs"), custom.get(CustomOp::inputs), /*are_outputs=*/false);
  read_roles(node, data.at("outputs"), custom.get(CustomOp::outputs), /*are_outputs=*/true);
  JsonObject attributes(data.at("attributes"));
  for (size_t index = 0; index < node.values.size(); ++index) {
    const FieldSchema& field = node.schema->fields[index];
    if (field.kind == FieldKind::tensor || field.kind == FieldKind::tensor_list) continue;
    if (const auto value = attributes.find(field.wire_name))
      node.values[index] = read_parameter(*value, field);
  }
  refuse_unknown_keys(attributes);
  refuse_unknown_keys(data);
}

}  // namespace

Graph from_json(std::string_view text) {
  const Json json = parse_json(text);
  JsonObject object({json, ""});
  if (const auto version = object.find("min_required_engine_api_version"))
    check_readable(read_version(*version));
  check_node_count(object.at("nodes").size());
  GraphAttributes attributes{
      .name = object.at("name").string(),
      .compute_type = read_type(object.at("compute_data_type")),
      .intermediate_type = read_type(object.at("intermediate_data_type")),
      .io_type = read_type(object.at("io_data_type")),
      .preferred_engine_id = find_integer(object, "preferred_engine_id"),
      .is_override_shape_enabled = find_flag(object, "is_override_shape_enabled"),
  };
  if (const auto id = object.find("id")) attributes.id = read_uuid(*id);
  TensorTable tensors;
  object.at("tensors").for_each([&](const JsonValue& tensor) { read_tensor(tensor, tensors); });
  std::vector<NodePtr> nodes;
  object.at("nodes").for_each(
      [&](const JsonValue& node) { nodes.push_back(read_node(node, tensors)); });
  object.warn_of_unknown_keys();
  return {std::move(attributes), std::move(nodes)};
}

NodePtr expand_extension(const NodePtr& custom) {
  if (custom->schema->kind != OperationKind::custom_op) return custom;
  for (const OperationSchema& operation : all_operations()) {
    if (operation.extension_id != custom->get(CustomOp::custom_op_id)) continue;
    const auto node = std::make_shared<Node>(operation);
    node->name = custom->name;
    node->compute_type = custom->compute_type;
    try {
      read_extension(*node, *custom);
    } catch (const Error& error) {
      fail(error.status(), describe(*custom), " (", operation.extension_id, "): ", error.what());
    }
    check_at_finalize(*node);
    return node;
  }
  return custom;
}

}  // namespace hipdnn
