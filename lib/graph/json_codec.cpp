// Reads graphs in upstream's current form of JSON, and in the older ones found in published files.
// Drafts and the data of our custom ops are read here too.
#include <charconv>
#include <cstring>
#include <functional>

#include "graph/codec.hpp"
#include "graph/draft.hpp"
#include "graph/json_reader.hpp"
#include "graph/operations.hpp"
#include "graph/rules.hpp"
#include "graph/stored.hpp"
#include "support/text.hpp"

namespace hipdnn {
namespace {

DataType read_type(const JsonValue& json) { return DataType(json.member_of(data_type_enum())); }

// Nothing unless the text is pairs of hexadecimal digits.
std::optional<std::string> bytes_of_hex(std::string_view text) {
  if (text.size() % 2 != 0) return std::nullopt;
  std::string bytes;
  for (const char* digits = text.data(); digits != text.data() + text.size(); digits += 2) {
    uint8_t byte = 0;
    if (std::from_chars(digits, digits + 2, byte, 16).ptr != digits + 2) return std::nullopt;
    bytes += char(byte);
  }
  return bytes;
}

std::string read_hex(const JsonValue& json) {
  std::optional<std::string> bytes = bytes_of_hex(json.string());
  if (!bytes) json.refuse("pairs of hexadecimal digits");
  return std::move(*bytes);
}

Uuid read_uuid(const JsonValue& json) {
  std::string digits = json.string();
  std::erase(digits, '-');
  Uuid id{};
  bytes_of_hex(digits).value_or("").copy(reinterpret_cast<char*>(id.data()), id.size());
  if (!equal_ignoring_case(uuid_text(id), json.string()))
    json.refuse("a UUID: xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx in hexadecimal");
  return id;
}

// Any field but a tensor or a list of them.
Value read_parameter(const JsonValue& json, const FieldSchema& field, JsonDialect dialect) {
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
    case FieldKind::float32: {
      // An extension field has no float32 slot to fit, and a draft's node may be stored with none.
      const bool is_exact = field.is_extension || dialect == JsonDialect::draft;
      return is_exact ? json.real() : double{json.real<float>()};
    }
    case FieldKind::int32_list:
      return json.integers<int32_t>();
    case FieldKind::int64_list:
      return json.integers();
    case FieldKind::bytes:
      return dialect == JsonDialect::draft ? read_hex(json) : json.integers<uint8_t, std::string>();
    default:
      return json.string();
  }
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
  const JsonObject& node() const { return objects_.front(); }

  std::optional<JsonValue> find(const FieldSchema& field) const {
    std::optional<JsonValue> first;
    for (const JsonObject& object : objects_) {
      for (const std::string_view key : {field.wire_name, field.json_alias}) {
        if (key.empty()) continue;
        std::optional<JsonValue> found = object.find(key);
        if (found && first && !found->equals(*first))
          invalid(first->path(), " and ", found->path(), " are one field, but differ");
        if (!first) first = std::move(found);
      }
    }
    return first;
  }

  [[noreturn]] void refuse_missing(const FieldSchema& field) const {
    const char* dot = field.json_group.empty() ? "" : ".";
    JsonObject::refuse_missing(node().path_of(concat(field.json_group, dot, field.wire_name)));
  }

  void refuse_unknown_keys(std::vector<std::string_view> field_keys) const {
    for (const JsonObject& group : std::span(objects_).subspan(1))
      group.refuse_unknown_keys(field_keys);
    field_keys.insert(field_keys.end(), {"type", "name", "compute_data_type"});
    field_keys.insert(field_keys.end(), std::begin(kGroups), std::end(kGroups));
    node().refuse_unknown_keys(field_keys);
  }

 private:
  static constexpr const char* kGroups[] = {"inputs", "outputs", "attributes", "parameters"};

  std::vector<JsonObject> objects_;
};

const OperationSchema& read_operation(const JsonValue& json, JsonDialect dialect) {
  const std::string table = json.string();
  try {
    return operation_with_table(table, dialect == JsonDialect::draft);
  } catch (const Error& error) {
    fail(error.status(), json.path(), ": ", error.what());
  }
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

std::optional<int64_t> find_integer(const JsonObject& object, std::string_view key) {
  const std::optional<JsonValue> found = object.find(key);
  return found ? std::optional(found->integer()) : std::nullopt;
}

bool find_flag(const JsonObject& object, std::string_view key) {
  const std::optional<JsonValue> found = object.find(key);
  return found && found->boolean();
}

Numbers read_axes(const JsonValue& json) {
  if (json.size() > kMaxRank)
    invalid(json.path(), ": rank ", json.size(), " is over the limit of ", kMaxRank);
  return json.integers();
}

void read_value(const JsonObject& object, Tensor& tensor) {
  if (const auto json = object.find("value_bytes")) {
    const std::string bytes = read_hex(*json);
    if (!value_member_of(tensor.type) || bytes.size() != element_bytes(tensor.type))
      invalid(describe(tensor), ": type ", tensor.type, " cannot hold a value of ", bytes.size(),
              " bytes");
    std::memcpy(tensor.value.emplace().bytes.data(), bytes.data(), bytes.size());
  } else if (object.find("value_type") || object.find("value")) {
    const ValueMember& member = read_value_member(object.at("value_type"));
    set_stored_value(tensor, member, read_element(object.at("value"), member.stored_as));
  }
}

ApiVersion read_version(const JsonValue& json) {
  const JsonObject object(json);
  return {object.at("major").integer<uint32_t>(), object.at("minor").integer<uint32_t>(),
          object.at("patch").integer<uint32_t>()};
}

// As a descriptor's attribute would be, even to infinity.
void round_to_float32(Node& node) {
  for (Value& value : node.values) {
    if (double* real = std::get_if<double>(&value)) *real = float(*real);
  }
}

constexpr std::string_view kGraphKeys[] = {
    "name",
    "compute_data_type",
    "intermediate_data_type",
    "io_data_type",
    "compute_type",
    "intermediate_type",
    "io_type",
    "preferred_engine_id",
    "is_override_shape_enabled",
    "min_required_engine_api_version",
    "id",
    "tensors",
    "nodes",
};

// The last is only a draft's.
constexpr std::string_view kTensorKeys[] = {
    "uid",
    "name",
    "data_type",
    "dims",
    "strides",
    "virtual",
    "is_runtime_pass_by_value",
    "alignment",
    "value_type",
    "value",
    "ragged_offset_tensor_uid",
    "ragged_offset_multiplier",
    "value_bytes",
};

class GraphReader {
 public:
  explicit GraphReader(JsonDialect dialect) : dialect_(dialect) {}

  Graph read(std::string_view text) {
    check_json_size(text.size(), dialect_);
    const Json json = parse_json(text);
    const JsonObject object({json, ""});
    if (const auto version = object.find("min_required_engine_api_version"))
      check_readable(read_version(*version));
    check_node_count(object.at("nodes").size());
    has_older_keys_ = object.find("compute_type").has_value();
    GraphAttributes attributes{
        .name = required(object, "name", &JsonValue::string),
        .compute_type = graph_type(object, "compute_data_type", "compute_type"),
        .intermediate_type = graph_type(object, "intermediate_data_type", "intermediate_type"),
        .io_type = graph_type(object, "io_data_type", "io_type"),
        .preferred_engine_id = find_integer(object, "preferred_engine_id"),
        .is_override_shape_enabled = find_flag(object, "is_override_shape_enabled"),
    };
    if (const auto id = object.find("id")) attributes.id = read_uuid(*id);
    object.at("tensors").for_each([&](const JsonValue& tensor) { read_tensor(tensor); });
    std::vector<NodePtr> nodes;
    object.at("nodes").for_each([&](const JsonValue& node) { nodes.push_back(read_node(node)); });
    object.warn_of_unknown_keys(kGraphKeys);
    return {std::move(attributes), std::move(nodes)};
  }

 private:
  bool is_draft() const { return dialect_ == JsonDialect::draft; }

  // A key that a file must have. In a draft it defaults to empty, false or unset.
  template <class Read, class T = std::invoke_result_t<Read, JsonValue>>
  T required(const JsonObject& object, std::string_view key, Read read) const {
    const std::optional<JsonValue> found = is_draft() ? object.find(key) : object.at(key);
    return found ? std::invoke(read, *found) : T{};
  }

  DataType graph_type(const JsonObject& object, std::string_view key,
                      std::string_view older_key) const {
    const std::optional<JsonValue> current = object.find(key), older = object.find(older_key);
    if (!older) return required(object, key, read_type);
    if (current && read_type(*current) != read_type(*older))
      invalid(key, " and ", older_key, " are one field, but differ");
    return read_type(*older);
  }

  void read_tensor(const JsonValue& json) {
    JsonObject object(json);
    object.refuse_unknown_keys(std::span(kTensorKeys).first(std::size(kTensorKeys) - !is_draft()));
    const std::string name = required(object, "name", &JsonValue::string);
    // Whoever built the graph has never seen its draft, so a path would tell them nothing.
    if (is_draft() && !name.empty()) object.rename("tensor " + quoted_name(name));
    Tensor tensor{
        .uid = object.at("uid").integer(),
        .name = name,
        .type = required(object, "data_type", read_type),
        .dims = required(object, "dims", read_axes),
        .strides = required(object, "strides", read_axes),
        .is_virtual = required(object, "virtual", &JsonValue::boolean),
        .is_runtime_pass_by_value = find_flag(object, "is_runtime_pass_by_value"),
        .alignment = find_integer(object, "alignment").value_or(kDefaultAlignment),
        .ragged_multiplier = find_integer(object, "ragged_offset_multiplier").value_or(1),
    };
    read_value(object, tensor);
    if (!is_draft()) check_complete(tensor);
    tensors_.add(std::move(tensor), find_integer(object, "ragged_offset_tensor_uid"));
  }

  bool has_key(const FieldSchema& field) const { return is_draft() || !field.is_extension; }

  std::vector<std::string_view> keys_of(const OperationSchema& operation) const {
    std::vector<std::string_view> keys;
    for (const FieldSchema& field : operation.fields) {
      if (has_key(field)) keys.push_back(field.wire_name);
      if (!field.json_alias.empty()) keys.push_back(field.json_alias);
    }
    return keys;
  }

  Value read_field(const JsonValue& json, const Node& node, const FieldSchema& field) {
    if (field.kind == FieldKind::tensor) return tensors_.find(node, field, json.integer());
    if (field.kind != FieldKind::tensor_list) return read_parameter(json, field, dialect_);
    TensorList list;
    for (const int64_t uid : json.integers()) list.push_back(tensors_.find(node, field, uid));
    return list;
  }

  NodePtr read_node(const JsonValue& json) {
    NodeObjects objects(json);
    const auto node = std::make_shared<Node>(read_operation(objects.node().at("type"), dialect_));
    objects.refuse_unknown_keys(keys_of(*node->schema));
    node->name = required(objects.node(), "name", &JsonValue::string);
    if (is_draft() && !node->name.empty())
      objects.node().rename(std::string(node->schema->name) + " " + quoted_name(node->name));
    if (!has_older_keys_ || objects.node().find("compute_data_type"))
      node->compute_type = required(objects.node(), "compute_data_type", read_type);
    for (size_t index = 0; index < node->values.size(); ++index) {
      const FieldSchema& field = node->schema->fields[index];
      if (!has_key(field)) continue;
      if (const auto value = objects.find(field)) {
        node->values[index] = read_field(*value, *node, field);
      } else if (field.json_rule == JsonRule::required && !is_draft()) {
        objects.refuse_missing(field);
      }
    }
    if (!is_draft()) check_at_finalize(*node);
    if (is_draft() && !uses_extension(*node)) round_to_float32(*node);
    return node;
  }

  const JsonDialect dialect_;
  bool has_older_keys_ = false;  // Such a file's nodes have no compute type.
  TensorTable tensors_;
};

// Extensions

void read_roles(Node& node, const JsonValue& roles, const TensorList& tensors, bool are_outputs) {
  if (roles.size() != tensors.size())
    invalid(roles.path(), " has ", roles.size(), " roles for ", tensors.size(), " tensors");
  auto tensor = tensors.begin();
  roles.for_each([&](const JsonValue& role) {
    for (const int index : node.schema->tensor_order) {
      const FieldSchema& field = node.schema->fields[index];
      if (field.name != role.string() || field.is_output != are_outputs) continue;
      if (auto* list = std::get_if<TensorList>(&node.values[index]); list && field.is_extension)
        return list->push_back(*tensor++);
      if (!std::holds_alternative<Unset>(node.values[index])) role.refuse("listed only once");
      node.values[index] = *tensor++;
      return;
    }
    role.refuse(concat(are_outputs ? "an output" : "an input", " of ", node.schema->name));
  });
}

// An unknown key may be a later version's, so it is unsupported and not invalid.
void read_extension(Node& node, const Node& custom, JsonDialect dialect) {
  constexpr std::string_view kKeys[] = {"attributes", "inputs", "outputs", "version"};
  check_serialized_size(custom.get(CustomOp::data).size());
  const Json json = parse_json(custom.get(CustomOp::data));
  const JsonObject data({json, "data"});
  if (const int64_t version = data.at("version").integer(); version != kExtensionVersion)
    unsupported("data.version is ", version, ", and this library reads ", kExtensionVersion);
  data.refuse_unknown_keys(kKeys, HIPDNN_STATUS_NOT_SUPPORTED);
  read_roles(node, data.at("inputs"), custom.get(CustomOp::inputs), /*are_outputs=*/false);
  read_roles(node, data.at("outputs"), custom.get(CustomOp::outputs), /*are_outputs=*/true);
  const JsonObject attributes(data.at("attributes"));
  std::vector<std::string_view> keys;
  for (size_t index = 0; index < node.values.size(); ++index) {
    const FieldSchema& field = node.schema->fields[index];
    if (field.kind == FieldKind::tensor || field.kind == FieldKind::tensor_list) continue;
    keys.push_back(field.wire_name);
    if (const auto value = attributes.find(field.wire_name))
      node.values[index] = read_parameter(*value, field, dialect);
  }
  attributes.refuse_unknown_keys(keys, HIPDNN_STATUS_NOT_SUPPORTED);
}

}  // namespace

Graph from_json(std::string_view text) { return GraphReader(JsonDialect::file).read(text); }

Graph from_draft(std::string_view text) { return GraphReader(JsonDialect::draft).read(text); }

NodePtr expand_extension(const NodePtr& node) { return expand_extension(node, JsonDialect::file); }

NodePtr expand_extension(const NodePtr& custom, JsonDialect dialect) {
  if (custom->schema->kind != OperationKind::custom_op) return custom;
  for (const OperationSchema& operation : all_operations()) {
    if (operation.extension_id != custom->get(CustomOp::custom_op_id)) continue;
    const auto node = std::make_shared<Node>(operation);
    node->name = custom->name;
    node->compute_type = custom->compute_type;
    try {
      read_extension(*node, *custom, dialect);
    } catch (const Error& error) {
      fail(error.status(), operation.extension_id, " ", quoted_name(custom->name), ": ",
           error.what());
    }
    check_at_finalize(*node);
    return node;
  }
  return custom;
}

}  // namespace hipdnn
