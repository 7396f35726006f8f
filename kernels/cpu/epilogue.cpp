// Compiled once for each instruction set.
#include "cpu/epilogue.h"

#include "common/pointwise.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

template <class T>
void store_result(const EpilogueArgs& args, const ResultTile& tile, const T* values,
                  i64 row_stride) {
  const DataType type = args.program[0].type;
  for (i64 r = 0; r < tile.rows; ++r) {
    for (i64 c = 0; c < tile.columns; ++c) {
      i64 offset = 0;
      args.advance(&offset, 1, tile.row + r, args.column_axes, args.axes);
      args.advance(&offset, 1, tile.column + c, 0, args.column_axes);
      store_any(args.tensors[0].data, type, offset, values[r * row_stride + c]);
    }
  }
}

template void store_result(const EpilogueArgs&, const ResultTile&, const float*, i64);
template void store_result(const EpilogueArgs&, const ResultTile&, const double*, i64);
template void store_result(const EpilogueArgs&, const ResultTile&, const int*, i64);
template void store_result(const EpilogueArgs&, const ResultTile&, const i64*, i64);

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
