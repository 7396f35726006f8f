// How a CPU kernel hands over its main result: see common/epilogue.h.
#pragma once

#include "common/epilogue.h"
#include "cpu/convert.h"
#include "cpu/region.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

// A rectangle of the result.
struct ResultTile {
  i64 row, column;  // its first
  i64 rows, columns;
  i64 row_step = 1, column_step = 1;  // from one of its rows, or columns, to the next
};

// Finishes and stores a tile, whose element (r, c) is values[r * row_stride + c]. It reads nothing
// else of `values`. Each call has a fixed cost, so hand over a few hundred elements or more; narrow
// tiles are fine. T is float, double, int or i64.
template <class T>
void store_result(const EpilogueArgs& args, const ResultTile& tile, const T* values,
                  i64 row_stride);

// Where a tile lies, if store_result() would only store it there in evenly spaced rows, perhaps
// after adding one row to each in float. A kernel may then do that itself.
struct PlainResult {
  void* data;  // or else null
  DataType type;
  i64 row_stride;
  TensorRow bias;  // with no data if there is none

  // The data is null unless the result has that type. Element is float, double or u16.
  template <class Element>
  Matrix<Element> as(DataType wanted) const {
    return {static_cast<Element*>(type == wanted ? data : nullptr), row_stride};
  }
};

PlainResult plain_result(const EpilogueArgs& args, const ResultTile& tile);

// The same for a kernel that adds no bias.
template <class Element>
Matrix<Element> result_in_place(const EpilogueArgs& args, const ResultTile& tile, DataType type) {
  const PlainResult result = plain_result(args, tile);
  return result.bias.data ? Matrix<Element>{} : result.as<Element>(type);
}

// Lists what to prefetch for store_result(), and gives the number of regions: at most one for each
// tensor.
int list_regions(const EpilogueArgs& args, const ResultTile& tile, Region* to);

// Runs a program that has no main result and no rows, over the columns first..first + count - 1.
void run_pointwise(const EpilogueArgs& args, i64 first, i64 count);

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
