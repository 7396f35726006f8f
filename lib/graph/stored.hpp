// What the binary and JSON codecs share: both formats store the same things, spelled differently.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "graph/graph.hpp"

namespace hipdnn {

// The plugin API version that a graph needs. The layout is that of the stored struct.
struct ApiVersion {
  uint32_t major, minor, patch;

  auto operator<=>(const ApiVersion&) const = default;
};

ApiVersion required_version(const Graph& graph);
void check_readable(ApiVersion version);

// How JSON spells a draft's bytes, and a graph's id.
std::string hex_text(std::string_view bytes);
std::string uuid_text(const Uuid& id);

// A member of the union that holds a by-value tensor's element.
struct ValueMember {
  int tag;
  std::string_view name;
  DataType stored_as;
};

std::span<const ValueMember> value_members();

// Null for a type that cannot hold a value.
const ValueMember* value_member_of(DataType type);

// A tensor's value in its member's type, and back. They differ only for the 16-bit floats, which
// are stored as float32.
Element stored_value(const Tensor& tensor);
void set_stored_value(Tensor& tensor, const ValueMember& member, const Element& stored);

// The tensors of a file being read. They name their ragged offsets by uid, in any order.
class TensorTable {
 public:
  void add(Tensor tensor, std::optional<int64_t> ragged_offsets_uid);
  // Call it after the last add().
  TensorPtr find(const Node& node, const FieldSchema& field, int64_t uid);

 private:
  struct Entry {
    std::shared_ptr<Tensor> tensor;
    std::optional<int64_t> ragged_offsets_uid;
  };
  UidMap<Entry> entries_;
};

}  // namespace hipdnn
