// What the library knows about each operation's fields. tools/generate_schema.py fills these types
// from the classes in python/hipdnn/ops. Descriptors and both codecs are written once over them.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "hipdnn_backend.h"

namespace hipdnn {

// An enum's stored numbers differ from its C ones. Inside the library a value is the stored number.
struct EnumMember {
  static constexpr int kNotInC = -1;  // such as UNSET

  int stored;
  int in_c;
  std::string_view name;
  std::string_view json_name;
};

struct EnumSchema {
  std::string_view name;
  hipdnnBackendAttributeType_t attribute_type;
  std::span<const EnumMember> members;

  // Each gives null when there is no such member.
  const EnumMember* find_stored(int64_t stored) const;
  const EnumMember* find_in_c(int in_c) const;
  const EnumMember* find_name(std::string_view name) const;  // either spelling, in any case
};

enum class FieldKind {
  tensor,
  tensor_list,
  boolean,
  int32,
  int64,
  float32,
  enumeration,
  int32_list,
  int64_list,
  string,
  bytes,
};

enum class Need {
  required,
  nullable,   // may be unset, which is not the same as 0
  defaulted,  // 0, false or empty until it is set
};

// What JSON holds for a field that is unset or at its default, and whether a reader insists on it.
enum class JsonRule {
  required,   // the value; the key must be there
  nullable,   // null
  omitted,    // no key
  defaulted,  // the value; the key may be missing
};

struct FieldSchema {
  std::string_view name;       // "q"
  std::string_view wire_name;  // "q_tensor_uid": its name in graph.fbs, and its key in JSON
  FieldKind kind;
  Need need;
  bool is_output = false;
  const EnumSchema* enumeration = nullptr;
  // Fields with the same number above 0 are set together or not at all.
  int together = 0;

  // Upstream has no attribute, slot or JSON key for an extension field: see expand_extension().
  bool is_extension = false;
  hipdnnBackendAttributeName_t attribute{};
  int slot = -1;
  std::string_view json_group;  // the object that holds the key; empty for the node itself
  std::string_view json_alias;  // another key that readers accept, if not empty
  JsonRule json_rule = JsonRule::required;
  bool json_as_number = false;  // an enum that is written as its stored number
};

enum class OperationKind;  // graph/operations.hpp, which the build writes, lists them

struct OperationSchema {
  OperationKind kind;
  std::string_view name;   // "sdpa"
  std::string_view table;  // "SdpaAttributes"
  int union_tag;
  hipdnnBackendDescriptorType_t descriptor_type;
  hipdnnOperationType_ext_t operation_type;
  hipdnnBackendAttributeName_t compute_type_attribute;
  bool is_own;  // upstream lacks it, so it is always stored as a custom op, whose numbers it has
  std::string_view extension_id;  // the custom op that stores it with extension fields, if any
  std::span<const FieldSchema> fields;
  std::span<const int> tensor_order;  // its tensor fields, as they enter a graph's tensor list
};

// The place of a field in its operation, with the type that Node::get gives for it.
template <class T>
struct Field {
  int index;
};

std::span<const OperationSchema> all_operations();
const EnumSchema& data_type_enum();

// These refuse an unknown operation, and name it.
const OperationSchema& operation_with_tag(int union_tag);
const OperationSchema& operation_with_table(std::string_view table, bool may_be_own);

}  // namespace hipdnn
