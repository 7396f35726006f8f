#include "problems/moe.hpp"

#include "graph/operations.hpp"
#include "problems/gemm_operands.hpp"

namespace hipdnn {

MoeProblem::MoeProblem(const Work& work)
    : backward(work.node.schema->kind == OperationKind::moe_grouped_matmul_bwd) {
  if (backward) {
    using Op = MoeGroupedMatmulBwd;
    result = work.node.get(Op::dweight);
    token = work.operand(Op::token);
    output = work.operand(Op::doutput);
    first_token_offset = work.operand(Op::first_token_offset);
    args.output = matrix_of(output);
  } else {
    using Op = MoeGroupedMatmul;
    result = work.node.get(Op::output);
    token = work.operand(Op::token);
    weight = work.operand(Op::weight);
    first_token_offset = work.operand(Op::first_token_offset);
    args.weight = matrix_of(weight);
    args.expert_stride = weight.strides[0];
    args.top_k = int(work.node.get(Op::top_k));
    const MoeGroupedMatmulMode mode = work.node.get(Op::mode);
    if (mode == MoeGroupedMatmulMode::GATHER) args.routing = MoeRouting::gather;
    if (mode == MoeGroupedMatmulMode::SCATTER) args.routing = MoeRouting::scatter;
    if (args.routing != MoeRouting::none) token_index = work.operand(Op::token_index);
    if (args.routing == MoeRouting::scatter) token_ks = work.operand(Op::token_ks);
  }
  accumulator_type = accumulator_type_of(work, token, backward ? output : weight);

  args.tokens = limited_size("the number of tokens", token.dims[1]);
  args.output_rows = backward ? args.tokens : limited_size("the output's length", result->dims[1]);
  args.rows = args.output_rows;
  if (token_index.present()) args.rows = int(lesser<i64>(args.rows, token_index.dims[1]));
  args.depth = limited_size("a token's length", token.dims[2]);
  args.columns = limited_size("the number of an expert's columns", result->dims[2]);
  args.groups = limited_size("the number of groups", first_token_offset.dims[0]);
  args.experts = backward ? args.groups : int(weight.dims[0]);
  args.token = matrix_of(token);
  args.first_token_offset.stride = first_token_offset.strides[0];
  args.token_index.stride = token_index.strides[1];
  args.token_ks.stride = token_ks.strides[1];
}

MoeArgs MoeProblem::bind(const Invocation& invocation) const {
  MoeArgs bound = args;
  bound.token.data = token.pointer(invocation);
  bound.weight.data = weight.pointer(invocation);
  bound.output.data = output.pointer(invocation);
  bound.first_token_offset.data = first_token_offset.pointer(invocation);
  bound.token_index.data = token_index.pointer(invocation);
  bound.token_ks.data = token_ks.pointer(invocation);
  return bound;
}

}  // namespace hipdnn
