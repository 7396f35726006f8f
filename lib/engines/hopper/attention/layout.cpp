#include "engines/hopper/attention/layout.hpp"

#include <algorithm>
#include <numeric>

#include "program/score_program.hpp"
#include "runtime/tensor_map.hpp"
#include "support/error.hpp"

namespace hipdnn::hopper {
namespace {

constexpr uint64_t kLargestExtent = 0x7fff0000;
constexpr int64_t kLargestStrideBytes = int64_t(1) << 34;

// The rest are read from the arguments at run time, so they share a kernel.
constexpr unsigned kSpecialised = ~(kStats | kDstats | kDsink);

// Such batch entries run side by side, so that the bias is read from memory once.
bool batch_shares_bias(const AttentionProblem& problem) {
  const TensorArg& bias = problem.args.bias;
  return problem.has(kBias) && bias.stride[0] == 0 && bias.stride[2] != 0;
}

}  // namespace

bool has_aligned_rows(const TensorArg& tensor) {
  const int64_t bytes = bits_of(tensor.type) / 8;
  return tensor.stride[3] == 1 &&
         std::all_of(tensor.stride, tensor.stride + 3, [&](int64_t stride) {
           return stride >= 0 && stride < kLargestStrideBytes / bytes && stride * bytes % 16 == 0;
         });
}

bool fills_lines(const AttentionArgs& args) {
  return std::gcd(args.head_dim_qk, args.head_dim_v) * bits_of(args.k.type) % 1024 == 0;
}

void RowsLayout::check(const TensorArg& tensor) const {
  const double elements = double(batch - 1) * tensor.stride[0] + double(rows) * tensor.stride[2];
  if (elements * bits_of(tensor.type) / 8 >= 16.0 * kLargestExtent) {
    unsupported("the batch entries of a tensor span 32 GiB or more");
  }
}

RowsPitches RowsLayout::encode(const TensorArg& tensor, RowsTensorMap& result) const {
  const int bytes = bits_of(tensor.type) / 8;
  const uint64_t batch_bytes = tensor.stride[0] * bytes, head_bytes = tensor.stride[1] * bytes,
                 row_bytes = tensor.stride[2] * bytes;
  const TensorMap map = encode_tensor_map(
      {.base = tensor.data,
       .span_bytes = (batch - 1) * batch_bytes + (heads - 1) * head_bytes + (rows - 1) * row_bytes +
                     columns * bytes,
       .element_bytes = bytes,
       .rank = 5,
       .extent = {uint64_t(columns), uint64_t(heads), kRowsBeforeEnd, kLargestExtent,
                  kLargestExtent},
       .stride_bytes = {0, head_bytes, row_bytes, 16, kLargestStrideBytes - row_bytes},
       .box = {uint32_t(128 / bytes), uint32_t(box_heads), uint32_t(box_rows), 1, 1},
       .swizzle_bytes = 128});
  std::ranges::copy(map.words, result.words);
  return {int(batch_bytes / 16), int(row_bytes / 16), l2_use};
}

int stored_columns(const AttentionProblem& problem, int head_dim) {
  return problem.has(kInParts) ? kFloatParts * round_up(head_dim, 64) : head_dim;
}

int shared_row_bytes(const AttentionProblem& problem, int head_dim) {
  return 2 * round_up(stored_columns(problem, head_dim), 64);
}

RowsLayout query_rows(const AttentionProblem& problem, int columns, int box_rows) {
  const AttentionArgs& args = problem.args;
  return {stored_columns(problem, columns), args.heads_q, args.batch, args.tokens_q, box_rows};
}

RowsLayout key_rows(const AttentionProblem& problem, int heads, int columns, int box_rows) {
  const AttentionArgs& args = problem.args;
  return {stored_columns(problem, columns), heads, args.batch, args.tokens_kv, box_rows};
}

RowsLayout bias_rows(const AttentionArgs& args, int box_rows) {
  return {args.seq_len_kv, args.heads_q, args.batch, args.seq_len_q, box_rows};
}

bool has_room_for_bias(const AttentionProblem& problem) {
  const AttentionArgs& args = problem.args;
  return problem.has(kBias) && bits_of(args.bias.type) == 16 && !problem.has(kInParts) &&
         std::max(args.head_dim_qk, args.head_dim_v) <= 128;
}

bool loads_bias_by_tma(const AttentionProblem& problem) {
  return has_room_for_bias(problem) && has_aligned_rows(problem.args.bias);
}

int staged_slots(const AttentionProblem& problem) {
  // A bias leaves no shared memory for them.
  return problem.program && !loads_bias_by_tma(problem) ? problem.program->staged_slots() : 0;
}

ConfigText attention_config(const AttentionProblem& problem, const Target& target) {
  const AttentionArgs& args = problem.args;
  return ConfigText()
      .set("has_tanh", problem.program && problem.program->first_tanh() != ScoreCode::kNone)
      .set("masks_by_distance", problem.program && problem.program->masks_by_distance())
      .set("type", args.q.type)
      .set("bias_type", args.bias.type)
      .set("head_dim_qk", args.head_dim_qk)
      .set("head_dim_v", args.head_dim_v)
      .set("features", problem.features & kSpecialised)
      .set("shared_bytes", target.shared_bytes);
}

bool has_even_tiles(const AttentionProblem& problem) {
  return !problem.has(kBand | kLengths | kPacked | kBlockMask | kKeyMask) &&
         !batch_shares_bias(problem);
}

Schedule make_schedule(const AttentionProblem& problem, const Target& target,
                       const TiledLines& work) {
  const AttentionArgs& args = problem.args;
  const int64_t lines = int64_t(args.batch) * work.heads;
  const double items =
      work.whole_tiles + (double(lines) * work.tiles_per_line - work.whole_tiles) * work.splits;
  if (items > 1 << 30) {
    unsupported("attention has more than 2^30 tiles of work");
  }
  const bool shares_bias = batch_shares_bias(problem);
  // Tiles of one length are best taken a line at a time. On an H100 at 1k, causal forward ran
  // 11% faster with sections of a third of L2 than with two thirds.
  const int64_t lines_in_l2 = target.l2_bytes / 3 / work.streamed_bytes_per_line;
  int64_t section = shares_bias ? std::min<int64_t>(lines_in_l2, args.batch) : 1;
  int64_t last_section = section;
  const bool narrow_band = 2 * (int64_t(args.left_bound) + args.right_bound) < args.seq_len_kv;
  // Most block masks are nearly causal.
  if (problem.has(kBand | kBlockKinds) && !narrow_band) {
    // Short lines, of 512 to 1k tokens, gained up to 5% more with a quarter of that.
    section = lines_in_l2 / (lines > lines_in_l2 && work.tiles_per_line <= 8 ? 4 : 1);
    // The last section must keep every block busy for about as long as its longest tile runs.
    last_section = std::max<int64_t>(
        section, ceil_div(3 * target.multiprocessors, 2 * work.tiles_per_line * work.splits));
  }
  section = std::clamp<int64_t>(section, 1, lines);
  last_section = std::clamp<int64_t>(last_section, 1, lines);
  const auto divisor = [](int64_t value) { return gpu::Divisor::of(u32(value)); };
  return {.batch = args.batch,
          .heads = work.heads,
          .tiles_per_line = divisor(work.tiles_per_line),
          .whole_tiles = work.whole_tiles,
          .splits = divisor(work.splits),
          .first_section_lines = divisor(std::max<int64_t>((lines - last_section) % section, 1)),
          .section_lines = divisor(section),
          .last_section_lines = divisor(last_section),
          .fast_extent = divisor(shares_bias ? args.batch : work.heads),
          .total = int(items),
          .descending = problem.has(work.rows_are_queries ? kRightBound | kBlockKinds : kLeftBound),
          .batch_fastest = shares_bias};
}

bool is_dynamic(const AttentionProblem& problem, const Target& target, const Schedule& schedule) {
  if (schedule.total <= target.multiprocessors) return false;
  const bool lengths_fall_steadily =
      int(schedule.last_section_lines.value) == schedule.batch * schedule.heads;
  return problem.has(kLengths | kPacked | kBlockMask | kKeyMask) ||
         (problem.has(kBand) && !lengths_fall_steadily);
}

}  // namespace hipdnn::hopper
