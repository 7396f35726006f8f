#include "graph/tensor.hpp"

#include <algorithm>
#include <chrono>
#include <limits>

#include "graph/limits.hpp"
#include "graph/schema.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace hipdnn {
namespace {

using Wide = __int128;

int64_t narrowed(const Tensor& tensor, Wide size) {
  if (size > std::numeric_limits<int64_t>::max()) {
    invalid(describe(tensor), ": dims ", list_text(tensor.dims), " with strides ",
            list_text(tensor.strides), " span more bytes than the limit of int64");
  }
  return int64_t(size);
}

// The elements that the axes from `first_axis` on span.
int64_t span_from(const Tensor& tensor, size_t first_axis) {
  int64_t span = 1;
  for (size_t axis = first_axis; axis < tensor.rank(); ++axis) {
    const Wide stride = tensor.strides[axis];
    span = narrowed(tensor, span + (tensor.dims[axis] - 1) * (stride < 0 ? -stride : stride));
  }
  return span;
}

}  // namespace

bool Tensor::has_one_element() const {
  return std::all_of(dims.begin(), dims.end(), [](int64_t dim) { return dim == 1; });
}

// Neighbouring uids, the usual case, stay in neighbouring buckets. The rest of a uid is mixed as
// in SplitMix64.
size_t UidHash::operator()(int64_t uid) const noexcept {
  static const uint64_t key = std::chrono::steady_clock::now().time_since_epoch().count();
  uint64_t mixed = (uint64_t(uid) >> 4) + key;
  mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
  mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
  return (mixed ^ (mixed >> 31)) + (uid & 15);
}

std::string quoted_name(std::string_view name) {
  constexpr size_t kLongest = 200;
  const std::string_view shown = name.substr(0, kLongest);
  std::string text = "\"";
  for (const char c : shown) text += c ? c : '?';  // a NUL would end the message
  return text + (shown.size() < name.size() ? "...\"" : "\"");
}

std::string describe(const Tensor& tensor) {
  return tensor.name.empty()
             ? concat("tensor with uid ", tensor.uid)
             : concat("tensor ", quoted_name(tensor.name), " (uid ", tensor.uid, ")");
}

void check_complete(const Tensor& tensor) {
  if (tensor.type == DataType::UNSET) invalid(describe(tensor), ": the data type is not set");
  if (tensor.dims.empty()) invalid(describe(tensor), ": the dims are not set");
  if (tensor.rank() > kMaxRank)
    invalid(describe(tensor), ": rank ", tensor.rank(), " is over the limit of ", kMaxRank);
  if (tensor.strides.size() != tensor.rank()) {
    invalid(describe(tensor), ": it has ", tensor.rank(), " dims but ", tensor.strides.size(),
            " strides");
  }
  // Offsets that are ragged are refused when the graph is built, as upstream refuses them. A longer
  // chain is stopped here, since freeing it would recurse once for each link.
  const Tensor* link = &tensor;
  for (int depth = 0; link && depth < 3; ++depth) link = link->ragged_offsets.get();
  if (link) invalid(describe(tensor), ": its ragged offsets may not be ragged themselves");
}

int64_t ragged_entry_elements(const Tensor& tensor) {
  constexpr size_t kRowAxis = 2;
  const int64_t rows =
      tensor.rank() > kRowAxis && tensor.dims[kRowAxis] > 1
          ? narrowed(tensor, Wide(tensor.dims[kRowAxis]) * tensor.strides[kRowAxis])
          : span_from(tensor, 1);
  return tensor.strides[0] >= rows ? tensor.strides[0] : std::max(rows, span_from(tensor, 1));
}

int64_t extent_bytes(const Tensor& tensor) {
  const int64_t elements =
      tensor.ragged_offsets
          ? narrowed(tensor, Wide(tensor.dims[0] - 1) * ragged_entry_elements(tensor) +
                                 span_from(tensor, 1))
          : span_from(tensor, 0);
  return narrowed(tensor, (Wide(elements) * bits_of(tensor.type) + 7) / 8);
}

std::ostream& operator<<(std::ostream& stream, DataType type) {
  return stream << data_type_enum().find_stored(int(type))->name;
}

}  // namespace hipdnn
