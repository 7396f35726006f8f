// The rules of matmul, plain and grouped.
#include <algorithm>

#include "graph/results.hpp"

namespace hipdnn {
namespace {

// The dims of a tensor of rank 3 that has size 1 on `unit_axes`. `form` spells that out.
const Numbers& dims_in_form(const Node& node, TensorField field, const char* form,
                            std::initializer_list<int> unit_axes) {
  const Numbers& dims = node.get(field)->dims;
  const auto is_unit = [&](int axis) { return dims[axis] == 1; };
  if (dims.size() != 3 || !std::all_of(unit_axes.begin(), unit_axes.end(), is_unit))
    refuse_dims(node, field, concat("be ", form));
  return dims;
}

}  // namespace

void check_matmul(const Node& node, Strictness strictness) {
  require_min_rank(node, Matmul::a, 2);
  require_rank_of(node, Matmul::b, Matmul::a);
  const Numbers &a = node.get(Matmul::a)->dims, &b = node.get(Matmul::b)->dims;
  const size_t row_axis = a.size() - 2;
  if (b[row_axis] != a.back())
    refuse_dims(node, Matmul::b, concat("have ", a.back(), " rows, one for each column of a"));
  Numbers c = a;
  c.back() = b.back();
  for (size_t axis = 0; axis < row_axis; ++axis) {
    c[axis] = std::max(a[axis], b[axis]);
    if (c[axis] % std::min(a[axis], b[axis]) != 0) {
      invalid_node(node, "on batch axis ", axis, " a has size ", a[axis], " and b ", b[axis],
                   ", and one must divide the other");
    }
  }
  infer_shape(node, Matmul::c, c);
  if (strictness == Strictness::runnable) require_dims(node, Matmul::c, c, "the dims of a @ b");
}

void check_moe_grouped_matmul(const Node& node, Strictness strictness) {
  using Op = MoeGroupedMatmul;
  const Numbers& token = dims_in_form(node, Op::token, "[1, tokens, K]", {0});
  const Numbers& weight = dims_in_form(node, Op::weight, "[experts, K, N]", {});
  const Numbers& offsets = dims_in_form(node, Op::first_token_offset, "[groups, 1, 1]", {1, 2});
  if (weight[1] != token[2])
    refuse_dims(node, Op::weight, concat("have ", token[2], " rows, one for each column of token"));
  if (offsets[0] % weight[0] != 0) {
    refuse_dims(node, Op::first_token_offset,
                concat("list a multiple of weight's ", weight[0], " experts"));
  }
  int64_t rows = token[1];
  const MoeGroupedMatmulMode mode = node.get(Op::mode);
  if (mode != MoeGroupedMatmulMode::NONE) {
    const Numbers& index = dims_in_form(node, Op::token_index, "[1, rows, 1]", {0, 2});
    require_dims_of(node, Op::token_ks, Op::token_index);
    if (mode == MoeGroupedMatmulMode::GATHER) rows = index[1];
    if (strictness == Strictness::runnable)
      require_dims(node, Op::token_index, Numbers{1, rows, 1}, "an entry for each row of token");
  }
  require_shape(node, Op::output, Numbers{1, rows, weight[2]});
}

void check_moe_grouped_matmul_bwd(const Node& node, Strictness) {
  using Op = MoeGroupedMatmulBwd;
  const Numbers& token = dims_in_form(node, Op::token, "[1, tokens, K]", {0});
  const Numbers& doutput = dims_in_form(node, Op::doutput, "[1, tokens, N]", {0});
  const Numbers& offsets = dims_in_form(node, Op::first_token_offset, "[experts, 1, 1]", {1, 2});
  if (doutput[1] != token[1])
    refuse_dims(node, Op::doutput, concat("have ", token[1], " rows, as token has"));
  require_shape(node, Op::dweight, Numbers{offsets[0], token[2], doutput[2]}, {0, 2, 1},
                "[experts, K, N]");
}

}  // namespace hipdnn
