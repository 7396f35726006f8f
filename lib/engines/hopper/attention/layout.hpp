// What both directions of Hopper attention share on the host: tensor maps and the order of work.
#pragma once

#include <cstdint>

#include "hopper/attention/params.h"
#include "problems/attention.hpp"
#include "runtime/config_text.hpp"
#include "runtime/target.hpp"

namespace hipdnn::hopper {

// Whether each row is contiguous and starts on 16 bytes if the first does, as TMA needs.
bool has_aligned_rows(const TensorArg& tensor);

// Whether rows of K and V are whole lines of L2. If heads share lines, a hint to evict those early
// makes decoding up to 15% slower on an H100.
bool fills_lines(const AttentionArgs& args);

// A RowsMap but for the tensor's address.
struct RowsLayout {
  int columns, heads, batch;
  int rows;  // of a batch entry or page, or of all entries if they are packed
  int box_rows, box_heads = 1;
  L2Use l2_use = L2Use::normal;

  // Throws unsupported() for a tensor that a RowsMap cannot span.
  void check(const TensorArg& tensor) const;
  template <int kCount>
  void map(const TensorArg& tensor, RowsMaps<kCount>& maps, int index) const {
    maps.pitches[index] = encode(tensor, maps.tensor_maps[index]);
  }
  RowsPitches encode(const TensorArg& tensor, RowsTensorMap& result) const;
};

// The columns that TMA loads for a row of Q, K, V or dO, parts included.
int stored_columns(const AttentionProblem& problem, int head_dim);
// What such a row of a 16-bit type takes in shared memory.
int shared_row_bytes(const AttentionProblem& problem, int head_dim);

RowsLayout query_rows(const AttentionProblem& problem, int columns, int box_rows);
RowsLayout key_rows(const AttentionProblem& problem, int heads, int columns, int box_rows);
RowsLayout bias_rows(const AttentionArgs& args, int box_rows);

// Whether the bias could come through shared memory rather than element by element, and whether it
// does.
bool has_room_for_bias(const AttentionProblem& problem);
bool loads_bias_by_tma(const AttentionProblem& problem);

// The slots that a kernel needs if it stages a score program's values.
int staged_slots(const AttentionProblem& problem);

// The members of a kernel's Config that do not depend on its direction or tiles.
ConfigText attention_config(const AttentionProblem& problem, const Target& target);

// Whether every tile has as many keys as the next, and a Schedule takes them in order of their
// rows.
bool has_even_tiles(const AttentionProblem& problem);

struct TiledLines {
  int heads, tiles_per_line;
  int whole_tiles = 0, splits = 1;  // as in Schedule
  int64_t streamed_bytes_per_line;  // what a line's tiles read again and again
  bool rows_are_queries = true;
};

// It has no counter: is_dynamic says whether a launch should give it one.
Schedule make_schedule(const AttentionProblem& problem, const Target& target,
                       const TiledLines& work);
bool is_dynamic(const AttentionProblem& problem, const Target& target, const Schedule& schedule);

}  // namespace hipdnn::hopper
