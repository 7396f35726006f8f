// A tensor's description. Once it is shared it never changes, and its address is its identity.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "common/data_type.h"

namespace hipdnn {

// The default alignment is a hint. Only a larger one binds the caller.
constexpr int64_t kDefaultAlignment = 16;

// One element, as it would lie in memory.
struct alignas(8) Element {
  std::array<std::byte, 8> bytes{};
};

struct Tensor {
  int64_t uid = 0;
  std::string name;
  DataType type = DataType::UNSET;
  std::vector<int64_t> dims, strides;  // strides count elements
  bool is_virtual = false;
  std::optional<Element> value;
  bool is_runtime_pass_by_value = false;
  int64_t alignment = kDefaultAlignment;
  std::shared_ptr<const Tensor> ragged_offsets;
  int64_t ragged_multiplier = 1;  // the elements that one unit of those offsets stands for

  size_t rank() const { return dims.size(); }
  bool is_by_value() const { return value || is_runtime_pass_by_value; }
  bool has_one_element() const;
};

using TensorPtr = std::shared_ptr<const Tensor>;

// Keyed afresh in each process, so that a file cannot choose uids that all share a bucket.
struct UidHash {
  size_t operator()(int64_t uid) const noexcept;
};

template <class T>
using UidMap = std::unordered_map<int64_t, T, UidHash>;

// A name from a graph, in quotes for a message. A long one is cut short, to leave room for the
// cause.
std::string quoted_name(std::string_view name);

// As in `tensor "Q" (uid 1)`.
std::string describe(const Tensor& tensor);

// Refuses a tensor that cannot be stored. The values of its dims and strides are left to the rules.
void check_complete(const Tensor& tensor);

// The elements that each batch entry of a ragged tensor adds to its extent. Its first stride is
// never used for addressing, so it only counts if it has room for the longest entry.
int64_t ragged_entry_elements(const Tensor& tensor);

// The bytes from the lowest element to the end of the highest. Refuses a size past int64.
int64_t extent_bytes(const Tensor& tensor);

constexpr size_t element_bytes(DataType type) { return size_t(bits_of(type) + 7) / 8; }

constexpr bool is_float(DataType type) {
  return type == DataType::FLOAT || type == DataType::DOUBLE || type == DataType::HALF ||
         type == DataType::BFLOAT16 || is_fp8(type);
}

// Whether load_element reads the type, and so whether a tensor of it can hold a value.
constexpr bool is_loadable(DataType type) {
  return bits_of(type) >= 8 && type != DataType::FP8_E8M0;
}

std::ostream& operator<<(std::ostream& stream, DataType type);

}  // namespace hipdnn
