// The rules of gather and rotary.
#include <algorithm>

#include "graph/limits.hpp"
#include "graph/results.hpp"

namespace hipdnn {

void check_gather(const Node& node, Strictness) {
  const Tensor &x = *node.get(Gather::x), &index = *node.get(Gather::index);
  const size_t axis = checked_axis(node, node.get(Gather::axis), x, "x");
  Numbers dims = x.dims;
  dims.insert(dims.erase(dims.begin() + axis), index.dims.begin(), index.dims.end());
  if (dims.size() > kMaxRank)
    invalid_node(node, "y would have rank ", dims.size(), ", over the limit of ", kMaxRank);
  require_shape(node, Gather::y, dims, {}, "x's dims with index's in place of the axis");
  if (index.type != DataType::INT32 && index.type != DataType::INT64)
    invalid_node(node, "index has type ", index.type, ", and must be INT32 or INT64");
}

int64_t rotary_dim(const Node& node) {
  const int64_t features = node.get(Rotary::x)->dims.back();
  const int64_t entries = node.get(Rotary::cos)->dims.back();
  return node.get(Rotary::rotary_dim).value_or(entries > features / 2 ? features : 2 * entries);
}

void check_rotary(const Node& node, Strictness) {
  using Op = Rotary;
  Numbers dims = node.get(Op::x)->dims;
  require_shape(node, Op::y, dims, axis_order(node, Op::x), "as x is");
  const int64_t turned = rotary_dim(node), entries = node.get(Op::cos)->dims.back();
  if (turned < 2 || turned % 2 != 0 || turned > dims.back()) {
    invalid_node(node, "rotary_dim is ", turned, ", and must be even, from 2 to x's ", dims.back(),
                 " features");
  }
  if (entries != turned / 2 && entries != turned) {
    refuse_dims(node, Op::cos,
                concat("end in ", turned / 2, " or ", turned,
                       ": an entry for each pair, or for each feature that turns"));
  }
  dims.back() = entries;
  require_broadcast(node, Op::cos, dims);
  require_dims_of(node, Op::sin, Op::cos);
}

}  // namespace hipdnn
