// What the CPU engine sees of the routines of common/indexing.h.
#pragma once

#include "common/indexing.h"

namespace hipdnn::cpu {

constexpr i64 kIndexingTileElements = 4096;

// A rectangle of the result, of at most that many elements.
struct IndexingTile {
  i64 row, column, rows, columns;
};

struct IndexingKernels {
  void (*run)(indexing::Routine routine, DataType held, const indexing::Args& args,
              const IndexingTile& tile);
};

}  // namespace hipdnn::cpu
