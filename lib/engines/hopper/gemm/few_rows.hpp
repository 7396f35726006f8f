// The host's side of kernels/hopper/gemm/few_rows.cuh.
#pragma once

#include "engines/step.hpp"
#include "hopper/gemm/launch.h"
#include "problems/matmul.hpp"

namespace hipdnn::hopper {

class FewRows {
 public:
  // Whether the kernel can read these operands. That does not depend on the number of rows, so that
  // a new one compiles nothing.
  static bool can_read(const MatmulArgs& args);

  FewRows(const MatmulProblem& problem, const Work& work);

  bool is_chosen() const { return is_chosen_; }
  KernelSource source() const;
  void load(Gpu& gpu, Kernel kernel);
  // The operands are aligned to 16 bytes.
  void run(const MatmulArgs& args, CompleteOperands complete, const Invocation& invocation) const;

 private:
  const Epilogue epilogue_;
  const DataType type_;
  const bool b_along_depth_;
  int block_columns_, warps_;
  bool is_chosen_;
  FewRowsLaunch unbound_;

  Gpu* gpu_ = nullptr;
  Kernel kernel_;
};

}  // namespace hipdnn::hopper
