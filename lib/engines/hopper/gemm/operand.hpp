// A batch of matrices as an operand of the main loop: where they lie, or a copy in the workspace.
#pragma once

#include <optional>

#include "engines/hopper/gemm/gemm.hpp"

namespace hipdnn::hopper {

// What hopper/gemm/copy_operand.cuh makes of an operand.
struct OperandCopy {
  DataType type;
  DataType scale_type = DataType::UNSET;
  gpu::BlockScale scale{};
  MatmulArgs scale_matrices{};  // whose a they are
  int gathered_from = 0;        // the number of rows, if an index list picks among them
};

class GemmOperand {
 public:
  // The a of `args`, for a wgmma on `operand_type`. It is copied to the workspace if `copy` says
  // how, or if it is FP8 and not contiguous along the depth. With strides that TMA cannot follow,
  // it is copied if `copies_odd_strides`. Otherwise this throws unsupported(), about `name`.
  GemmOperand(std::string_view name, MatmulArgs args, DataType operand_type,
              std::optional<OperandCopy> copy = std::nullopt, bool copies_odd_strides = false);

  DataType type() const { return layout_.type; }
  bool along_depth() const { return layout_.along_depth; }
  bool splits_lines() const { return layout_.splits_lines(); }
  bool is_copied() const { return copy_.has_value(); }

  size_t workspace_size() const { return copy_bytes_; }  // a multiple of 256
  void add_sources(std::vector<KernelSource>& sources) const;
  // Takes its kernel from the front, if it has one, and returns the rest.
  std::span<const Kernel> load(Gpu& gpu, std::span<const Kernel> kernels);

  struct Pointers {
    const void* data;
    const void* scale = nullptr;
    IndexList index{};
  };
  // Starts the copy, if there is one.
  MatricesMap prepare(const Pointers& pointers, std::byte* workspace, Stream stream,
                      SlabFormat format) const;

 private:
  // Makes `args` describe the copy.
  void plan_copy(MatmulArgs& args, const OperandCopy& copy, bool only_pads);
  void plan_batch(const MatmulArgs& args);

  SlabLayout layout_;
  MatricesMap unbound_{};

  std::optional<CopyLaunch> copy_;
  ConfigText copy_config_;
  size_t copy_bytes_ = 0;
  unsigned copy_blocks_ = 0;
  Gpu* gpu_ = nullptr;
  Kernel kernel_;
};

// Copying an operand only to change its layout pays if the other operand has at least so many rows
// or columns.
constexpr int kLeastReuseOfCopy = 64;

}  // namespace hipdnn::hopper
