#include "graph/tensor.hpp"

#include <algorithm>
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

std::string describe(const Tensor& tensor) {
  return tensor.name.empty() ? concat("tensor with uid ", tensor.uid)
                             : concat("tensor \"", tensor.name, "\" (uid ", tensor.uid, ")");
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
