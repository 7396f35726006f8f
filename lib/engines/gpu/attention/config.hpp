// What a portable attention kernel is specialised on, and the source text that says so.
#pragma once

#include <string>
#include <string_view>

#include "common/attention.h"
#include "runtime/kernel_source.hpp"

namespace hipdnn::gpu {

// The kernels read each field under the same name, as Config::field.
struct Config {
  unsigned features = 0;  // AttentionFeature bits

  DataType operand_type = DataType::FLOAT;  // of every GEMM
  // Types in memory. One that a kernel never touches keeps its default.
  DataType q_type = DataType::FLOAT, k_type = DataType::FLOAT, v_type = DataType::FLOAT;
  DataType o_type = DataType::FLOAT, stats_type = DataType::FLOAT, d_o_type = DataType::FLOAT;
  DataType dq_type = DataType::FLOAT, dk_type = DataType::FLOAT, dv_type = DataType::FLOAT;
  DataType bias_type = DataType::FLOAT, d_bias_type = DataType::FLOAT;
  DataType mask_type = DataType::UINT8;

  int warps = 4;
  int column_splits = 1;       // the warps that share each row
  bool in_tf32_parts = false;  // see products.h

  int block_m = 64, block_n = 64;    // queries and keys in a tile
  int width_qk = 32, width_v = 32;   // columns in a tile
  int stages = 1;                    // backward: buffers for tiles of queries
  bool streams = false;              // a head dim that a GEMM reduces over is wider than its tile
  bool sliced = false;               // forward: V is wider than its tile
  bool few_spare_registers = false;  // forward
  bool stats_only = false;           // forward, without V
  bool splits_keys = false;          // forward: the decoding schedule
  bool with_dq = false, with_dk = false, with_dv = false;
  int shared_bytes = 0;
  std::string program;  // the score program's text, which is no member of the kernel's Config

  bool operator==(const Config&) const = default;

  int real_bytes() const { return operand_type == DataType::DOUBLE ? 8 : 4; }

  // The kernel attention_`name`, from gpu/attention/`name`.h.
  KernelSource source(std::string_view name) const;
};

}  // namespace hipdnn::gpu
