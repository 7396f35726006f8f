// The routines of common/indexing.h. Compiled once for each instruction set.
#include "cpu/indexing.h"

#include "cpu/convert.h"
#include "cpu/epilogue.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {
namespace {

using indexing::Args;
using indexing::Routine;

template <class Value>
struct Device {
  using T = Value;
  static constexpr int kRun = 256;

  template <indexing::Input kInput>
  static HIPDNN_INLINE void read(const Args& args, T* to, i64 offset, i64 stride, int count) {
    void* const data = const_cast<void*>(args.inputs[kInput]);
    const DataType type = args.types[kInput];
    if constexpr (std::is_same_v<T, float>) {
      if (count > 1 && is_float(type)) return read_row(to, {data, type, offset, stride}, count);
    }
    for (int c = 0; c < count; ++c) to[c] = load_any<T>(data, type, offset + c * stride);
  }
  static HIPDNN_INLINE i64 read_index(const Args& args, i64 offset) {
    return load_element<i64>(args.inputs[indexing::kIndex], args.types[indexing::kIndex], offset);
  }

  static constexpr int lanes(int count) { return count; }
  static bool is_interleaved(const Args& args) { return args.is_interleaved; }
  static bool has_entry_per_pair(const Args& args) { return args.has_entry_per_pair; }

 private:
  static constexpr bool is_float(DataType type) {
    return type == DataType::FLOAT || bits_of(type) == 16;
  }
};

template <Routine kRoutine, class T>
__attribute__((noinline)) void run_tile(const Args& args, const ResultTile& tile) {
  constexpr int kRun = Device<T>::kRun;
  alignas(kCacheLineBytes) T values[kIndexingTileElements + kRun];  // a run may write past its end
  for (i64 row = 0; row < tile.rows; ++row) {
    const indexing::Offsets offsets = row_offsets(args, tile.row + row);
    for (i64 done = 0; done < tile.columns;) {
      const i64 column = tile.column + done, room = args.period - column % args.period;
      const int count = int(lesser<i64>(kRun, lesser(room, tile.columns - done)));
      indexing::compute<kRoutine, Device<T>>(args, {tile.row + row, column, count, offsets},
                                             values + row * tile.columns + done);
      done += count;
    }
  }
  store_result(args.epilogue, tile, values, tile.columns);
}

template <Routine kRoutine>
void run_in(DataType held, const Args& args, const ResultTile& tile) {
  if constexpr (kRoutine == Routine::gather) {
    if (held == DataType::INT64) return run_tile<kRoutine, i64>(args, tile);
  }
  (held == DataType::FLOAT ? run_tile<kRoutine, float> : run_tile<kRoutine, double>)(args, tile);
}

void run(Routine routine, DataType held, const Args& args, const IndexingTile& tile) {
  constexpr decltype(&run_in<Routine::gather>) kRoutines[] = {
      run_in<Routine::gather>, run_in<Routine::rotary>, run_in<Routine::average_pool>,
      run_in<Routine::max_pool>};
  kRoutines[int(routine)](held, args, {tile.row, tile.column, tile.rows, tile.columns});
}

}  // namespace

extern const IndexingKernels kIndexingKernels = {.run = run};

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
