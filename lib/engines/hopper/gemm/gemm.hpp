// The host's side of kernels/hopper/gemm/gemm.cuh: its tiles, its kernels and their launch.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "engines/family.hpp"
#include "engines/hopper/gemm/tiles.hpp"
#include "runtime/config_text.hpp"

namespace hipdnn::hopper {

// In a shorter sum of FLOAT terms, FMA is much more accurate than three TF32 products.
constexpr int kLeastFullPrecisionDepth = 64;

// Throws unsupported() for such a sum, unless the knob `tf32` is on.
void check_precision(DataType operand_type, i64 depth, const Knobs& knobs);

inline bool is_wgmma_fp8(DataType type) {
  return type == DataType::FP8_E4M3 || type == DataType::FP8_E5M2;
}

// What the main loop asks of an operand's tensor map.
struct SlabFormat {
  int lines;  // of a box that lies along the depth
  bool rounds_to_tf32;
};

// A tensor whose slabs load_box() loads: up to five axes, of which the first is contiguous.
struct SlabLayout {
  struct Axis {
    i64 size = 1, stride = 0;  // in elements
    int box = 1;
  };

  // A matrix for load_matrix_slab(), whose slabs lie along its depth if that axis is contiguous.
  // Its type may be narrower than the one that wgmma reads.
  static SlabLayout of_matrix(DataType type, Axis outer, Axis depth,
                              DataType operand_type = DataType::UNSET);

  bool suits_tma() const;
  bool splits_lines() const { return axes[1].stride * bits_of(type) % (8 * kStepBytes) != 0; }
  // Throws unsupported(), about the tensor `name`, if it does not.
  void check(std::string_view name) const;
  SlabMap map(const void* data, SlabFormat format) const;

  DataType type;
  std::array<Axis, 5> axes;
  bool along_depth = true;
};

struct GemmProblem {
  std::string name;         // "x/y" is the kernel hipdnn_hopper_y, from hopper/x/y.cuh
  ConfigText config;        // what it reads from Config, beyond what the main loop does
  DataType a_type, b_type;  // an a of 4 or 8 bits is widened to a b of 16
  bool a_along_depth, b_along_depth;
  GemmShape shape;

  Epilogue epilogue;
  i64 result_rows;               // of the epilogue
  int result_columns;            // likewise
  bool only_partials = false;    // the caller reduces split_k(), and gives no epilogue
  bool clears_result = false;    // first, since the GEMMs may leave rows out
  bool may_start_early = false;  // see gemm/producer.cuh, and engines/early_starter.hpp

  int shifts = 1, step_bytes = kStepBytes;  // see gemm.cuh. Shifts take at most kSlab columns

  int a_scales = 0, b_scales = 0;  // for each step: see consumer.cuh
  bool a_scale_fits = false;       // b's type holds each of them exactly
  int b_scale_columns = 1;         // that share one
};

// One launch of the main loop, and of the split-K kernel if the depth is split.
class Gemm {
 public:
  // Throws unsupported() for sizes past 2^31.
  Gemm(GemmProblem problem, const Work& work, Choices& choices);

  const GemmTile& tile() const { return choices_.tile(); }
  SlabFormat slabs_of_a() const { return slabs_of(Multicast::a, tile().block_m); }
  SlabFormat slabs_of_b() const { return slabs_of(Multicast::b, choices_.width); }
  int row_tiles() const { return problem_.shape.row_tiles(tile().block_m); }

  // Makes it also sum a, or b, over the depth: see operand_sums.cuh. Call it before the rest.
  void sum_operand(bool of_a, const Epilogue& result);

  size_t workspace_size() const;
  std::vector<KernelSource> sources() const;
  size_t kernel_count() const {
    return choices_.tiles.size() + sums_.has_value() + reduces_splits();
  }
  // Takes the first kernel_count() of `kernels`.
  void load(Gpu& gpu, std::span<const Kernel> kernels);

  // The partial sums that launch() leaves in this workspace.
  gpu::SplitK split_k(std::byte* workspace) const;

  // Whether the epilogue's pointers are aligned as the kernel was compiled to expect.
  bool accepts(const Invocation& invocation) const;

  // `argument` derives from GemmLaunch, and the caller has filled in the rest of it.
  template <class Argument>
  void launch(Argument& argument, const Invocation& invocation, std::byte* workspace) const {
    launch(argument, sizeof argument, invocation, workspace);
  }

 private:
  void launch(GemmLaunch& argument, size_t bytes, const Invocation& invocation,
              std::byte* workspace) const;
  SlabFormat slabs_of(Multicast operand, int lines) const {
    return {choices_.multicast == operand ? lines / 2 : lines,
            format_.is_float() && !format_.full_precision};
  }
  KernelSource source_of(const GemmTile& tile) const;
  bool reduces_splits() const {
    return (problem_.shape.may_split && !problem_.only_partials) || problem_.clears_result;
  }
  size_t partials_bytes() const;
  void reduce(Kernel kernel, const EpilogueArgs& epilogue, gpu::SplitK partials, int count,
              Stream stream) const;

  const GemmProblem problem_;
  const Target target_;
  const GemmFormat format_;
  const GemmChoices choices_;
  GemmLaunch unbound_{};
  std::optional<Epilogue> sums_;
  bool sums_a_ = false;

  Gpu* gpu_ = nullptr;
  std::vector<Kernel> kernels_;
};

}  // namespace hipdnn::hopper
