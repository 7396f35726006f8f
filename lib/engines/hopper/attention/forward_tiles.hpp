// The tiles of Hopper attention forward, and the cost model that cuts a shape into them.
#pragma once

#include <vector>

#include "engines/hopper/attention/layout.hpp"
#include "engines/step.hpp"
#include "problems/attention.hpp"
#include "runtime/config_text.hpp"
#include "runtime/target.hpp"

namespace hipdnn::hopper {

// What a kernel is compiled for.
struct ForwardTiles {
  int consumers = 2;
  int column_splits = 1;  // consumers that share 64 rows, each taking width_o of O's columns
  int block_n = 128;
  int width_o = 0;
  int stages = 2;
  bool one_ring = false;  // K and V share their barriers
  int query_stages = 1;
  int bias_stages = 0;
  int staged_slots = 0;        // of a score program. With any, heads are not packed.
  bool stages_output = false;  // O goes through shared memory to TMA
  bool quick_steps = false;
  bool shares_kv = false;                 // V is the first columns of K
  DataType value_type = DataType::UNSET;  // of P V
  // For an FP8 P V. The approximate exponentials are quicker, and too coarse for stats.
  bool approximates_exp = false, carries_in_shared = false;
  // The time for 128 keys, if it is 1 for two consumers. It was measured on an H100.
  double step_time = 1;

  int block_m() const { return 64 * consumers / column_splits; }
};

// Whether blocks that need no mask can skip all but the softmax.
bool takes_quick_steps(const AttentionProblem& problem);

// At least the size of forward_shared.cuh's Shared, for a 16-bit P V.
int forward_shared_bytes(const AttentionProblem& problem, const ForwardTiles& tiles);
// In `room` bytes of shared memory.
void stage_output_if_it_fits(const AttentionProblem& problem, int room, ForwardTiles& tiles);

// Fills in how a launch's tiles hold Q and O. `q` is Q's layout.
void set_query_rows(const AttentionProblem& problem, const ForwardTiles& tiles, const RowsLayout& q,
                    ForwardParams& params);

// What the text of either forward kernel has: its consumers' Config, and their GEMMs.
ConfigText forward_config(const AttentionProblem& problem, const Target& target,
                          const ForwardTiles& tiles);
std::string forward_wgmma(const AttentionProblem& problem, const ForwardTiles& tiles);

constexpr char kForwardHelpers[] = "#include \"hopper/attention/forward_helpers.cuh\"\n";

// The kernels for a problem's types, head dims and features. All are compiled together, so that no
// later batch size or length has to wait for one.
std::vector<ForwardTiles> forward_variants(const AttentionProblem& problem, const Target& target,
                                           const Knobs& knobs);

// How one shape is run. Packing heads fills tiles that have few queries, and splitting keys fills
// the GPU when there are few tiles, or few left for the last wave.
struct Partition {
  size_t variant;
  int packed_heads, tiles_per_line;
  int whole_tiles = 0, splits = 1;  // as in Schedule
};

Partition choose_partition(const AttentionProblem& problem, const Target& target,
                           const std::vector<ForwardTiles>& variants, const Knobs& knobs,
                           Choices& choices);

}  // namespace hipdnn::hopper
