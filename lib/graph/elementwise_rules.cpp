// The rules of pointwise functions, reductions, softmax and block scaling.
#include <algorithm>

#include "graph/results.hpp"

namespace hipdnn {
namespace {

int input_count(PointwiseMode mode) {
  switch (mode) {
    using enum PointwiseMode;
    case BINARY_SELECT:
      return 3;
    case ADD:
    case ADD_SQUARE:
    case SUB:
    case MUL:
    case DIV:
    case MAX_OP:
    case MIN_OP:
    case CMP_EQ:
    case CMP_GE:
    case CMP_GT:
    case CMP_LE:
    case CMP_LT:
    case CMP_NEQ:
    case LOGICAL_AND:
    case LOGICAL_OR:
    case ELU_BWD:
    case GELU_APPROX_TANH_BWD:
    case GELU_BWD:
    case RELU_BWD:
    case SIGMOID_BWD:
    case SOFTPLUS_BWD:
    case SWISH_BWD:
    case TANH_BWD:
      return 2;
    default:
      return 1;
  }
}

void require_axis(const Node& node, int64_t axis, TensorField field) {
  if (const int64_t rank = node.get(field)->rank(); axis < 0 || axis >= rank) {
    invalid_node(node, "axis is ", axis, ", and must be an axis of ", node.name_of(field),
                 ", from 0 to ", rank - 1);
  }
}

constexpr TensorField kPointwiseInputs[] = {Pointwise::in_0, Pointwise::in_1, Pointwise::in_2};

// As in NumPy. Where sizes disagree it takes the larger, and the rule then refuses the other.
Numbers broadcast_dims(const Node& node) {
  Numbers dims;
  for (const TensorField field : kPointwiseInputs) {
    const Tensor* input = node.get(field);
    if (!input) continue;
    if (input->rank() > dims.size()) dims.insert(dims.begin(), input->rank() - dims.size(), 1);
    std::transform(input->dims.rbegin(), input->dims.rend(), dims.rbegin(), dims.rbegin(),
                   std::ranges::max);
  }
  return dims;
}

// The result is laid out as the first input that is not broadcast, or else row-major.
void infer_pointwise(const Node& node) {
  const Numbers& given = node.get(Pointwise::out_0)->dims;
  const Numbers dims = given.empty() ? broadcast_dims(node) : given;
  for (const TensorField field : kPointwiseInputs) {
    if (node.get(field) && node.get(field)->dims == dims) infer_copy(node, Pointwise::out_0, field);
  }
  infer_shape(node, Pointwise::out_0, dims);
}

}  // namespace

void check_pointwise(const Node& node, Strictness strictness) {
  using Op = Pointwise;
  infer_pointwise(node);
  const int count = input_count(node.get(Op::mode));
  int position = 0;
  for (const TensorField input : kPointwiseInputs) {
    if (const bool is_needed = position++ < count; is_needed != bool(node.get(input))) {
      invalid_node(node, node.name_of(input), is_needed ? " is not set" : " is set", ", but mode ",
                   member_name(node, Op::mode), " takes ", count,
                   count == 1 ? " input" : " inputs");
    }
    require_broadcast(node, input, node.get(Op::out_0)->dims);
  }
  if (strictness == Strictness::runnable && node.get(Op::mode) == PointwiseMode::GEN_INDEX) {
    if (!node.get(Op::axis)) invalid_node(node, "axis is not set, and mode GEN_INDEX needs one");
    require_axis(node, *node.get(Op::axis), Op::out_0);
  }
}

void check_reduction(const Node& node, Strictness) {
  infer_shape(node, Reduction::y, {}, axis_order(node, Reduction::x));
  require_rank_of(node, Reduction::y, Reduction::x);
  const Numbers &x = node.get(Reduction::x)->dims, &y = node.get(Reduction::y)->dims;
  const auto is_kept_or_reduced = [](int64_t from, int64_t to) { return to == from || to == 1; };
  if (x == y || !std::equal(x.begin(), x.end(), y.begin(), is_kept_or_reduced)) {
    refuse_dims(node, Reduction::y,
                concat("be x's ", list_text(x), " with one or more axes reduced to 1"));
  }
}

void check_softmax(const Node& node, Strictness) {
  require_copy(node, Softmax::y, Softmax::x);
  checked_axis(node, node.get(Softmax::axis).value_or(-1), *node.get(Softmax::x), "x");
}

void check_block_scale_quantize(const Node& node, Strictness) {
  using Op = BlockScaleQuantize;
  Numbers blocks = node.get(Op::x)->dims;
  const int64_t axis = node.get(Op::axis).value_or(std::ssize(blocks) - 1);
  const int64_t block_size = node.get(Op::block_size);
  require_axis(node, axis, Op::x);
  if (blocks[axis] % block_size != 0) {
    invalid_node(node, "block_size is ", block_size, ", and must divide x's ", blocks[axis],
                 " on axis ", axis);
  }
  blocks[axis] /= block_size;
  AxisOrder order = axis_order(node, Op::x);
  if (node.get(Op::transpose)) {
    std::rotate(order.begin(), std::ranges::find(order, size_t(axis)) + 1, order.end());
    infer_shape(node, Op::y, node.get(Op::x)->dims, order);
  }
  require_copy(node, Op::y, Op::x);
  require_shape(node, Op::scale, blocks, order, "an entry for each block of x");
}

void check_block_scale_dequantize(const Node& node, Strictness strictness) {
  using Op = BlockScaleDequantize;
  require_copy(node, Op::y, Op::x);
  Numbers blocks = node.get(Op::x)->dims;
  const Numbers& sizes = node.get(Op::block_size);
  if (sizes.size() > blocks.size() || *std::min_element(sizes.begin(), sizes.end()) < 1) {
    invalid_node(node, "block_size is ", list_text(sizes), ", and must have at most ",
                 blocks.size(), " entries, each at least 1");
  }
  if (!node.get(Op::y)->is_virtual) {
    invalid_node(node,
                 "y is an output of the graph, and must be virtual: to store it, pass it through "
                 "an IDENTITY");
  }
  if (strictness != Strictness::runnable) return;
  std::transform(sizes.rbegin(), sizes.rend(), blocks.rbegin(), blocks.rbegin(),
                 [](int64_t size, int64_t dim) { return (dim - 1) / size + 1; });
  require_dims(node, Op::scale, blocks, "an entry for each block of x");
}

}  // namespace hipdnn
