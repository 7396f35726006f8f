#include "graph/stored.hpp"

#include <algorithm>

namespace hipdnn {
namespace {

constexpr ApiVersion kNewestVersion{1, 4, 0};

constexpr ValueMember kValueMembers[] = {
    {1, "Float32Value", DataType::FLOAT},  {2, "Float16Value", DataType::FLOAT},
    {3, "BFloat16Value", DataType::FLOAT}, {4, "Float8Value", DataType::UINT8},
    {5, "Int32Value", DataType::INT32},    {6, "Float64Value", DataType::DOUBLE},
    {7, "Int64Value", DataType::INT64},    {8, "BoolValue", DataType::BOOLEAN},
};

// The type of tensor that each member serves. Float8Value also serves the other one-byte types.
constexpr DataType kMemberTypes[] = {DataType::FLOAT, DataType::HALF,   DataType::BFLOAT16,
                                     DataType::UINT8, DataType::INT32,  DataType::DOUBLE,
                                     DataType::INT64, DataType::BOOLEAN};

Element converted(const Element& element, DataType from, DataType to) {
  if (bits_of(from) == bits_of(to)) return element;
  Element result;
  store_element(&result, to, 0, load_element<float>(&element, from, 0));
  return result;
}

}  // namespace

std::string hex_text(std::string_view bytes) {
  constexpr char kDigits[] = "0123456789abcdef";
  std::string text;
  for (const uint8_t byte : bytes) text += {kDigits[byte >> 4], kDigits[byte & 15]};
  return text;
}

std::string uuid_text(const Uuid& id) {
  std::string text = hex_text(std::string(id.begin(), id.end()));
  for (const size_t dash : {8, 13, 18, 23}) text.insert(text.begin() + dash, '-');
  return text;
}

ApiVersion required_version(const Graph& graph) {
  uint32_t minor = graph.attributes.is_override_shape_enabled ? 1 : 0;
  for (const TensorPtr& tensor : graph.tensors) {
    if (tensor->is_runtime_pass_by_value) minor = std::max(minor, 2u);
    if (tensor->ragged_offsets || tensor->alignment != kDefaultAlignment)
      minor = std::max(minor, 3u);
    if (tensor->ragged_multiplier != 1) minor = 4;
  }
  return {1, minor, 0};
}

void check_readable(ApiVersion version) {
  if (version > kNewestVersion) {
    unsupported("the graph needs engine API version ", version.major, ".", version.minor, ".",
                version.patch, ", and this library knows up to ", kNewestVersion.major, ".",
                kNewestVersion.minor, ".", kNewestVersion.patch);
  }
}

std::span<const ValueMember> value_members() { return kValueMembers; }

const ValueMember* value_member_of(DataType type) {
  if (type == DataType::INT8 || is_fp8(type)) type = DataType::UINT8;
  const DataType* found = std::find(std::begin(kMemberTypes), std::end(kMemberTypes), type);
  return found == std::end(kMemberTypes) ? nullptr : &kValueMembers[found - kMemberTypes];
}

Element stored_value(const Tensor& tensor) {
  return converted(*tensor.value, tensor.type, value_member_of(tensor.type)->stored_as);
}

void set_stored_value(Tensor& tensor, const ValueMember& member, const Element& stored) {
  const ValueMember* expected = value_member_of(tensor.type);
  if (!expected) invalid(describe(tensor), ": type ", tensor.type, " cannot hold a value");
  if (expected != &member) {
    invalid(describe(tensor), ": the value of a ", tensor.type, " tensor is a ", expected->name,
            ", not a ", member.name);
  }
  tensor.value = converted(stored, member.stored_as, tensor.type);
}

// Upstream's readers report a repeated or missing uid as INTERNAL_ERROR, so these two do.

void TensorTable::add(Tensor tensor, std::optional<int64_t> ragged_offsets_uid) {
  const int64_t uid = tensor.uid;
  Entry entry{std::make_shared<Tensor>(std::move(tensor)), ragged_offsets_uid};
  if (!entries_.emplace(uid, std::move(entry)).second)
    fail(HIPDNN_STATUS_INTERNAL_ERROR, "the graph lists two tensors with uid ", uid);
}

TensorPtr TensorTable::find(const Node& node, const FieldSchema& field, int64_t uid) {
  const auto found = entries_.find(uid);
  if (found == entries_.end()) {
    fail(HIPDNN_STATUS_INTERNAL_ERROR, describe(node), ": ", field.wire_name, " is ", uid,
         ", and the graph has no tensor with that uid");
  }
  const auto& [tensor, offsets_uid] = found->second;
  if (offsets_uid) {
    const auto offsets = entries_.find(*offsets_uid);
    if (offsets == entries_.end() || offsets->second.ragged_offsets_uid) {
      invalid(describe(*tensor), ": its ragged offsets, uid ", *offsets_uid,
              ", must be a tensor of the graph that is not ragged itself");
    }
    tensor->ragged_offsets = offsets->second.tensor;
  }
  return tensor;
}

}  // namespace hipdnn
