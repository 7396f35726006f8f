// Chooses how the main loop of gpu/gemm/gemm.h reads its operands and tiles its result.
#pragma once

#include <vector>

#include "engines/step.hpp"
#include "gpu/gemm/launch.h"
#include "runtime/config_text.hpp"
#include "runtime/target.hpp"

namespace hipdnn::gpu {

struct Dimension {
  i64 size, stride;
  bool breaks_chunks = false;  // padding or routing may come between any two of its elements
};

// Innermost first.
using Dimensions = std::vector<Dimension>;

// The dimensions that an operand's outer and depth indices run over.
struct OperandLayout {
  DataType type;
  Dimensions outer, depth;
  Dimensions others = {};                  // those that tell one GEMM's operand from another's
  bool has_large_places = false;           // a thread has registers for only half as many
  DataType scaled_type = DataType::UNSET;  // holds its values, if it is scaled as it is read
};

// Whether each aligned run of `length` indices over `along` is contiguous and aligned in memory,
// wherever it lies in the `others`.
bool has_aligned_runs(DataType type, int length, const Dimensions& along, const Dimensions& others);

// INT32 accumulates in doubles, which hold it exactly.
DataType real_type(DataType accumulator_type);

struct GemmShape {
  i64 gemms;
  int rows, columns, depth;
};

struct Gemm {
  struct Reading {
    DataType type;
    bool along_depth, in_chunks;
  };

  // The tile is chosen for `rows` and `columns`.
  Gemm(const OperandLayout& left, const OperandLayout& right, DataType accumulator_type, int rows,
       int columns, const Target& target, const Knobs& knobs);

  // Splits the depth as far as it takes to fill the GPU, which may be not at all.
  SplitK split_k_for(const GemmShape& shape, const Target& target, const Knobs& knobs,
                     Choices& choices) const;

  ConfigText config() const;

  DataType operand_type;
  bool tf32;  // FLOAT operands are rounded for the tensor cores
  Reading a, b;
  int block_m, block_n, block_k;
  int warps, stages;
  int shared_bytes;
  bool always_splits = false;  // always
  bool may_split = false;      // if the launch has several splits
};

// A shorter split costs more in partial sums than it gains in parallelism.
constexpr int kLeastSplitDepth = 512;

// A tile size that suits any number of rows, for those that grow with the batch.
constexpr int kAnyRows = 128;
// The smallest side of a tile.
constexpr int kLeastTileSide = 32;

}  // namespace hipdnn::gpu
