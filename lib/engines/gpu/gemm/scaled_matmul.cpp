#include "engines/gpu/gemm/scaled_matmul.hpp"

#include <algorithm>

#include "graph/operations.hpp"
#include "problems/gemm_operands.hpp"

namespace hipdnn::gpu {
namespace {

using Dequantize = BlockScaleDequantize;
using Nodes = std::span<const NodePtr>;
using Port = Field<const Tensor*>;

const Node* dequantization_of(const Work& work, Nodes dequantizations, Port port) {
  for (const NodePtr& node : dequantizations) {
    if (node->get(Dequantize::y) == work.node.get(port)) return node.get();
  }
  return nullptr;
}

Operand stored_operand(const Work& work, Nodes dequantizations, Port port) {
  const Node* const node = dequantization_of(work, dequantizations, port);
  return node ? Operand(work.graph, node->get(Dequantize::x)) : work.operand(port);
}

// `depth_axis` counts from the last.
ScaledMatmul::Scale scale_of(const Work& work, Nodes dequantizations, Port port,
                             size_t depth_axis) {
  using enum DataType;
  const Node* const node = dequantization_of(work, dequantizations, port);
  const Tensor& y = *work.node.get(port);
  if (!node) return {.value_type = y.type};

  ScaledMatmul::Scale scale{.tensor = Operand(work.graph, node->get(Dequantize::scale)),
                            .is_negative = node->get(Dequantize::is_negative_scale),
                            .value_type = y.type};
  const DataType x_type = node->get(Dequantize::x)->type, scale_type = scale.tensor.type;
  const DataType compute =
      node->compute_type == UNSET ? work.graph.attributes.compute_type : node->compute_type;
  if (compute == DOUBLE || held_type(x_type) != FLOAT || held_type(scale_type) != FLOAT ||
      (y.type != FLOAT && y.type != HALF && y.type != BFLOAT16))
    unsupported("only a dequantization in FLOAT, to FLOAT, HALF or BFLOAT16, can be fused");

  const Numbers& sizes = node->get(Dequantize::block_size);
  for (size_t back = 0; back < sizes.size(); ++back) {
    const int64_t size = sizes[sizes.size() - 1 - back], dim = y.dims[y.rank() - 1 - back];
    if (back < 2) {
      (back == depth_axis ? scale.depth_block : scale.outer_block) =
          size > 1 && size >= dim ? kMaxMatmulSize : int(size);
    } else if (size > 1 && dim > 1) {
      unsupported("a block spans several matrices");
    }
  }

  // Eight significant bits times a power of two, in the range of FLOAT.
  const bool is_power_of_two = scale.is_negative ? is_integer(scale_type) : scale_type == FP8_E8M0;
  if (y.type == FLOAT && is_power_of_two && bits_of(x_type) <= 8) scale.value_type = BFLOAT16;
  scale.rounds = y.type != FLOAT;
  return scale;
}

}  // namespace

ScaledMatmul::ScaledMatmul(const Work& work, Nodes dequantizations)
    : MatmulProblem(work, stored_operand(work, dequantizations, Matmul::a),
                    stored_operand(work, dequantizations, Matmul::b)),
      a_scale(scale_of(work, dequantizations, Matmul::a, 0)),
      b_scale(scale_of(work, dequantizations, Matmul::b, 1)),
      scale_args_(args) {
  if (a_scale.tensor.present()) scale_args_.a = matrix_of(a_scale.tensor);
  if (b_scale.tensor.present()) scale_args_.b = matrix_of(b_scale.tensor);
  for (int axis = 0; axis < args.batch_axes; ++axis) {
    BatchAxis& along = scale_args_.batch_axis[axis];
    if (a_scale.tensor.present()) along.a_stride = a_scale.tensor.strides[axis];
    if (b_scale.tensor.present()) along.b_stride = b_scale.tensor.strides[axis];
  }

  // A batch axis becomes more rows only if it does so for the scales too.
  while (args.batch_axes > 0) {
    MatmulArgs values = args, scales = scale_args_;
    if (a_scale.outer_block > 1 && args.batch_axis[args.batch_axes - 1].size > 1) break;
    if (!fold_last_batch_axis(values) || !fold_last_batch_axis(scales)) break;
    args = values;
    scale_args_ = scales;
  }
}

void ScaledMatmul::transpose() {
  MatmulProblem::transpose();
  std::swap(a_scale, b_scale);
  scale_args_ = transposed(scale_args_);
}

BlockScales ScaledMatmul::scales() const {
  const auto arguments = [](const Scale& scale, const MatrixArg& matrix) {
    return BlockScale{nullptr,
                      matrix.row_stride,
                      matrix.column_stride,
                      Divisor::of(scale.outer_block),
                      Divisor::of(scale.depth_block),
                      scale.is_negative};
  };
  return {arguments(a_scale, scale_args_.a), arguments(b_scale, transposed(scale_args_).a),
          scale_args_};
}

BlockScales ScaledMatmul::bind_scales(const Invocation& invocation) const {
  if (!is_scaled()) return {};
  BlockScales bound = scales();
  bound.a.data = a_scale.tensor.pointer(invocation);
  bound.b.data = b_scale.tensor.pointer(invocation);
  return bound;
}

}  // namespace hipdnn::gpu
