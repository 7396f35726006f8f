// The choice of tiles: the fastest that we know for a target, shrunk until they fit its shared
// memory. Each function completes a Config that has its types, features and outputs.
#pragma once

#include <vector>

#include "engines/gpu/attention/config.hpp"
#include "runtime/target.hpp"

namespace hipdnn::gpu {

struct HeadDims {
  int qk, v;
};

// The type of every GEMM's operands. It holds every value of Q, K and V exactly.
DataType operand_type(const AttentionArgs& args);

// Whether several warps share each row of a wide head. That spares passes and slices, and FLOAT is
// then multiplied in TF32 parts. It changes the bits of a score.
enum class Columns { whole, split };
Columns columns_for(DataType operand_type, HeadDims dims, bool has_few_queries,
                    const Target& target);

// Every one that fits, the fastest that we know first.
std::vector<Config> forward_tiles(const Config& config, HeadDims dims, const Target& target);
constexpr int kMostRowsOfOneWarp = 16;
// `rows` is the number of queries in all the heads that are packed together.
Config with_decoding_tiles(Config config, HeadDims dims, int rows, const Target& target);

Config with_stats_tiles(Config config, HeadDims dims, Columns columns, const Target& target);

// Whether a warp's registers hold whole rows of dK and dV at once.
bool holds_dk_and_dv(const Config& config, HeadDims dims, const Target& target);
Config with_backward_tiles(Config config, HeadDims dims, Columns columns, const Target& target);

// About how many blocks the whole GPU runs at once.
i64 concurrent_blocks(const Config& config, const Target& target);

// The shared memory through which a block writes a tile of `type`.
int staging_bytes(const Config& config, DataType type, int rows, int columns);

}  // namespace hipdnn::gpu
