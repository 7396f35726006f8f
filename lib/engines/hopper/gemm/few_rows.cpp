#include "engines/hopper/gemm/few_rows.hpp"

#include "engines/hopper/gemm/result_access.hpp"
#include "runtime/config_text.hpp"

namespace hipdnn::hopper {
namespace {

constexpr int kTurnBytes = 4096;  // of b, that a warp has in flight

bool is_along_depth(const MatrixArg& b) { return b.row_stride == 1; }
i64 pitch_of(const MatrixArg& b) { return is_along_depth(b) ? b.column_stride : b.row_stride; }

}  // namespace

bool FewRows::can_read(const MatmulArgs& args) {
  const DataType type = args.a.type;
  if (args.b.type != type || (bits_of(type) != 16 && type != DataType::FLOAT)) return false;
  const int chunk = 128 / bits_of(type);
  const bool has_whole_chunks =
      is_along_depth(args.b) || (args.b.column_stride == 1 && args.columns % chunk == 0);
  return args.batch == 1 && args.depth % chunk == 0 && args.a.column_stride == 1 &&
         args.a.row_stride % chunk == 0 && has_whole_chunks && pitch_of(args.b) % chunk == 0;
}

FewRows::FewRows(const MatmulProblem& problem, const Work& work)
    : epilogue_(work.fusion->over(problem.row_axes, problem.column_axes)),
      type_(problem.a.type),
      b_along_depth_(is_along_depth(problem.args.b)) {
  const MatmulArgs& args = problem.args;
  // Timed on an H100 and an H200. Narrow blocks fill the GPU, or even out several waves of long
  // ones. It takes 16 warps on each multiprocessor to keep the memory busy.
  const int multiprocessors = work.target.multiprocessors;
  const i64 depth_bytes = i64(args.depth) * bits_of(type_) / 8;
  const bool has_long_waves =
      b_along_depth_ && args.columns > 48 * multiprocessors && depth_bytes > 2048;
  block_columns_ = args.columns <= 16 * multiprocessors || has_long_waves ? 16 : 32;
  const int blocks = ceil_div(args.columns, block_columns_);
  const i64 turns = depth_bytes * block_columns_ / kTurnBytes;
  warps_ = blocks <= multiprocessors && turns > 8        ? 16
           : blocks > 3 * multiprocessors && turns <= 12 ? 4
                                                         : 8;

  // The main loop is quicker for a long depth with few columns, which it splits. In 16 bits it is
  // also quicker where many blocks would each read a large a.
  const bool rereads_much =
      args.rows > block_columns_ / 4 && blocks > multiprocessors && type_ != DataType::FLOAT;
  is_chosen_ = args.rows <= kFewRows && args.depth <= 16 * i64(args.columns) && !rereads_much &&
               work.knobs.tile == 0 && work.knobs.splits == 0;
  unbound_ = {.a_pitch = args.a.row_stride,
              .b_pitch = pitch_of(args.b),
              .rows = args.rows,
              .columns = args.columns,
              .depth = args.depth};
}

KernelSource FewRows::source() const {
  ConfigText config;
  config.set("operand_type", type_).set("b_along_depth", b_along_depth_);
  config.set("columns", block_columns_).set("warps", warps_);
  config.set("read_bytes", ResultAccess(epilogue_, unbound_.columns).read_bytes);
  return {"hipdnn_hopper_few_rows",
          epilogue_.gpu_text() + config.including("hopper/gemm/few_rows.cuh")};
}

void FewRows::load(Gpu& gpu, Kernel kernel) {
  gpu_ = &gpu;
  kernel_ = kernel;
}

void FewRows::run(const MatmulArgs& args, CompleteOperands complete,
                  const Invocation& invocation) const {
  FewRowsLaunch argument = unbound_;
  argument.epilogue = epilogue_.bind(invocation);
  argument.complete = complete;
  argument.a = args.a.data;
  argument.b = args.b.data;
  gpu_->launch(kernel_, {u32(ceil_div(args.columns, block_columns_)), 32u * warps_}, argument,
               invocation.stream);
}

}  // namespace hipdnn::hopper
