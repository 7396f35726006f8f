// How a warp's accumulators reach memory. It has 16 rows of each slab, and passes them through its
// EpilogueTile. From there each lane takes neighbouring columns through the epilogue, so that the
// warp's loads and stores are whole lines.
#pragma once

#include "hopper/gemm/epilogue_tile.cuh"

namespace hipdnn::hopper {

constexpr int kNoRow = -1;

// A tile's first column in the epilogue, and how many it has.
struct Columns {
  int first, count;
};

// The compiler would branch around a plain store, and sink all that leads to it into the branch.
template <class Words>
HIPDNN_INLINE void store_if(bool condition, void* to, const Words& words) {
  const u32* const from = words.at;
  if constexpr (sizeof(Words) == 8) {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v2.b32 [%1], {%2, %3}; }" ::"r"(
            int(condition)),
        "l"(to), "r"(from[0]), "r"(from[1]));
  } else {
    HIPDNN_UNROLL
    for (int i = 0; i < int(sizeof(Words)) / 4; i += 4) {
      asm volatile(
          "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v4.b32 [%1], {%2, %3, %4, %5}; }" ::
              "r"(int(condition)),
          "l"(static_cast<u32*>(to) + i), "r"(from[i]), "r"(from[i + 1]), "r"(from[i + 2]),
          "r"(from[i + 3]));
    }
  }
}

HIPDNN_INLINE constexpr bool is_contiguous(int tensor) { return Config::contiguous >> tensor & 1; }

// Of an element of a contiguous tensor that the epilogue reads. For any other tensor it is 0.
HIPDNN_INLINE constexpr int read_bytes(int tensor) { return Config::read_bytes >> 4 * tensor & 15; }
HIPDNN_INLINE constexpr bool is_row_vector(int tensor) { return Config::row_vectors >> tensor & 1; }

// The tensors that are the same in every row, such as a bias. Lane l has the tile's run l of each.
struct RowVectors {
  uint2 words[kMaxEpilogueTensors][sizeof(float)];
};

// Brings the warp's rows of the inputs into L2, but for the row vectors.
template <class Program, int kSlabs, class ResultRow>
HIPDNN_INLINE void prefetch_inputs(const EpilogueArgs& args, ResultRow result_row,
                                   Columns columns) {
  bool reads_rows = false;
  HIPDNN_UNROLL
  for (int t = 0; t < Program::kTensors; ++t) reads_rows |= read_bytes(t) > 0 && !is_row_vector(t);
  HIPDNN_NO_UNROLL
  for (int slab = 0; slab < (reads_rows ? kSlabs : 0); ++slab) {
    const int own_row = result_row(slab, lane_index() % EpilogueTile::kRows);
    if (own_row == kNoRow) continue;
    const auto row = gpu::EpilogueOf<Program>::row(args, own_row);
    HIPDNN_UNROLL
    for (int t = 0; t < Program::kTensors; ++t) {
      if (read_bytes(t) == 0 || is_row_vector(t)) continue;
      const u8* const first = static_cast<const u8*>(args.tensors[t].data) +
                              (row.at[t] + columns.first) * read_bytes(t);
      constexpr int kSector = 32;
      for (int byte = lane_index() / EpilogueTile::kRows * kSector;
           byte < columns.count * read_bytes(t); byte += 2 * kSector)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(first + byte));
    }
  }
  __syncwarp();
}

// A load in the epilogue would wait behind its stores. So this comes before a tile's main loop.
template <class Program, int kSlabs, class ResultRow>
HIPDNN_INLINE RowVectors start_reads(const EpilogueArgs& args, ResultRow result_row,
                                     Columns columns) {
  RowVectors vectors;
  const int own_column = lane_index() * kResultRun;
  const int run = (own_column < columns.count ? columns.first + own_column : 0) / kResultRun;
  HIPDNN_UNROLL
  for (int t = 0; t < Program::kTensors; ++t) {
    const uint2* const from =
        static_cast<const uint2*>(args.tensors[t].data) + i64(run) * read_bytes(t);
    HIPDNN_UNROLL
    for (int word = 0; word < sizeof(float); ++word) {
      if (is_row_vector(t) && word < read_bytes(t)) vectors.words[t][word] = from[word];
    }
  }
  prefetch_inputs<Program, kSlabs>(args, result_row, columns);
  return vectors;
}

// A gpu::Run with no branches, over the same columns of kRows rows. In each tensor a run is either
// contiguous and aligned, or one element. A run outside the result reads one inside it, and writes
// nothing.
template <int kRows, int kTensors>
struct AlignedRuns : gpu::Run<kRows * kResultRun, 1> {
  static constexpr int kCount = kRows * kResultRun;
  using Base = gpu::Run<kCount, 1>;

  const RowVectors& vectors;
  int tile_run;
  int offsets[kRows][kTensors];  // counted in runs where they are contiguous
  bool exists[kRows];

  HIPDNN_INLINE i64 offset(int tensor, int row) const {
    return i64(offsets[row][tensor]) * (is_contiguous(tensor) ? kResultRun : 1);
  }

  template <class Code>
  HIPDNN_INLINE Code* address(int tensor, int row) const {
    return static_cast<Code*>(this->args.tensors[tensor].data) + offset(tensor, row);
  }

  template <DataType kType>
  HIPDNN_INLINE auto result(const float* values) const {
    if constexpr (kType == kStaged) {
      return *reinterpret_cast<const gpu::Values<float, kCount>*>(values);
    } else {
      return Base::template result<kType>(values);
    }
  }

  template <DataType kType, class Code = gpu::Unsigned<bits_of(kType)>>
  HIPDNN_INLINE gpu::Words<Code, kCount> load(int tensor) const {
    using Words = gpu::Words<Code, kResultRun>;
    gpu::Values<Words, kRows> runs;
    if (is_row_vector(tensor)) {
      HIPDNN_UNROLL
      for (int i = 0; i < lesser(sizeof(Words), sizeof vectors.words[0]) / 4; ++i) {
        const uint2 pair = vectors.words[tensor][i / 2];
        const u32 word = __shfl_sync(kAllLanes, i % 2 ? pair.y : pair.x, tile_run);
        HIPDNN_UNROLL
        for (Words& run : runs.at) run.at[i] = word;
      }
      return bits_as<gpu::Words<Code, kCount>>(runs);
    }
    HIPDNN_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Code* const from = address<Code>(tensor, row);
      if (is_contiguous(tensor)) {
        runs.at[row] = *reinterpret_cast<const Words*>(from);
      } else {
        gpu::Values<Code, kResultRun> codes;
        HIPDNN_UNROLL
        for (Code& code : codes.at) code = *from;
        runs.at[row] = bits_as<Words>(codes);
      }
    }
    return bits_as<gpu::Words<Code, kCount>>(runs);
  }

  HIPDNN_INLINE gpu::Values<i64, kCount> index(int tensor) const {
    gpu::Values<i64, kCount> out;
    HIPDNN_UNROLL
    for (int i = 0; i < kCount; ++i)
      out.at[i] = offset(tensor, i / kResultRun) + (is_contiguous(tensor) ? i % kResultRun : 0);
    return out;
  }

  template <DataType kType>
  HIPDNN_INLINE void write(int tensor, const gpu::Values<gpu::Held<kType>, kCount>& values) const {
    using Code = gpu::Unsigned<bits_of(kType)>;
    using Words = gpu::Words<Code, kResultRun>;
    HIPDNN_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const auto* const run = values.at + row * kResultRun;
      Words words;
      if constexpr (gpu::kIs16Bit<kType>) {
        HIPDNN_UNROLL
        for (int c = 0; c < kResultRun; c += 2)
          words.at[c / 2] = gpu::pair_code<kType>(run[c], run[c + 1]);
      } else {
        gpu::Values<Code, kResultRun> codes;
        HIPDNN_UNROLL
        for (int c = 0; c < kResultRun; ++c) codes.at[c] = gpu::element_code<kType>(run[c]);
        words = bits_as<Words>(codes);
      }
      if constexpr (sizeof(Words) == 2 * sizeof(Chunk)) {
        store_sectors(tensor, row, bits_as<gpu::Values<Chunk, 2>>(words));
      } else {
        store_if(exists[row], address<Code>(tensor, row), words);
      }
    }
  }

  // Stores of half a sector take L2 as long as whole ones. So two lanes trade halves of their runs,
  // and store first one run and then the other. The first run exists if the second does.
  HIPDNN_INLINE void store_sectors(int tensor, int row, const gpu::Values<Chunk, 2>& own) const {
    const bool is_odd = lane_index() % 2;
    Chunk first, second;
    HIPDNN_UNROLL
    for (int i = 0; i < 4; ++i) {
      const u32 low = own.at[0].at[i], high = own.at[1].at[i];
      const u32 traded = __shfl_xor_sync(kAllLanes, is_odd ? low : high, 1);
      first.at[i] = is_odd ? traded : low;
      second.at[i] = is_odd ? high : traded;
    }
    const u32 pair = __ballot_sync(kAllLanes, exists[row]) >> (lane_index() & 30);
    const int run = __shfl_sync(kAllLanes, offsets[row][tensor], lane_index() & 30);
    Chunk* const to = static_cast<Chunk*>(this->args.tensors[tensor].data) + 2 * i64(run) + is_odd;
    store_if(pair & 1, to, first);
    store_if(pair & 2, to + 2, second);
  }
};

// Takes tiles of the same 16 rows through the epilogue, eight lanes to a row. Each lane finds where
// row lane % 16 lies, and tells the others.
template <class Program>
struct AlignedRows {
  static constexpr int kTensors = Program::kTensors, kRows = Config::runs_at_once;
  const EpilogueArgs& args;
  const u32 existing;  // a bit for each row
  int own_offsets[kTensors];

  HIPDNN_INLINE AlignedRows(const EpilogueArgs& args, int own_row)
      : args(args), existing(__ballot_sync(kAllLanes, own_row != kNoRow)) {
    const auto row = gpu::EpilogueOf<Program>::row(args, greater(own_row, 0));
    HIPDNN_UNROLL
    for (int t = 0; t < kTensors; ++t)
      own_offsets[t] = int(row.at[t] >> (is_contiguous(t) ? 3 : 0));
    static_assert(kResultRun == 1 << 3);
  }

  HIPDNN_INLINE void finish(EpilogueTile epilogue_tile, int across, Columns columns,
                            const RowVectors& vectors) const {
    const u32 lane = lane_index(), run = lane % 8;
    const int tile_run = across * 8 + run;
    const bool has_columns = tile_run * kResultRun < columns.count;
    const int row_run = u32(columns.first) / kResultRun + (has_columns ? tile_run : 0);
    const u32 own_rows = has_columns ? existing >> lane / 8 : 0;
    HIPDNN_NO_UNROLL
    for (int first = 0; first < EpilogueTile::kRows; first += 4 * kRows) {
      AlignedRuns<kRows, kTensors> runs{{args}, vectors, tile_run};
      StagedRun staged[kRows];
      HIPDNN_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const int row = first + 4 * r + lane / 8;
        HIPDNN_UNROLL
        for (int t = 0; t < kTensors; ++t) {
          if (is_row_vector(t)) continue;
          runs.offsets[r][t] =
              __shfl_sync(kAllLanes, own_offsets[t], row) + (is_contiguous(t) ? row_run : 0);
        }
        runs.exists[r] = own_rows >> (first + 4 * r) & 1;
        staged[r] = epilogue_tile.run(row, run);
      }
      Program::apply(runs, values_of(staged).at);
    }
  }
};

// A gpu::Run over two columns, anywhere, of kRows rows. Its elements are whole bytes.
template <int kRows, int kTensors>
struct LooseRuns : gpu::Run<2 * kRows, 1> {
  static constexpr int kCount = 2 * kRows;

  gpu::Values<i64, kTensors> columns[2], rows[kRows];
  bool exists[kCount];

  HIPDNN_INLINE gpu::Values<i64, kCount> index(int tensor) const {
    gpu::Values<i64, kCount> out;
    HIPDNN_UNROLL
    for (int i = 0; i < kCount; ++i) out.at[i] = rows[i / 2].at[tensor] + columns[i % 2].at[tensor];
    return out;
  }

  template <DataType kType, class Code = gpu::Unsigned<bits_of(kType)>>
  HIPDNN_INLINE gpu::Words<Code, kCount> load(int tensor) const {
    const Code* const from = static_cast<const Code*>(this->args.tensors[tensor].data);
    gpu::Values<Code, kCount> codes;
    HIPDNN_UNROLL
    for (int i = 0; i < kCount; ++i) codes.at[i] = exists[i] ? from[index(tensor).at[i]] : 0;
    return bits_as<gpu::Words<Code, kCount>>(codes);
  }

  template <DataType kType, class Code = gpu::Unsigned<bits_of(kType)>>
  HIPDNN_INLINE void write(int tensor, const gpu::Values<gpu::Held<kType>, kCount>& values) const {
    const auto codes = bits_as<gpu::Values<Code, kCount>>(gpu::encoded<kType>(values));
    Code* const to = static_cast<Code*>(this->args.tensors[tensor].data);
    HIPDNN_UNROLL
    for (int i = 0; i < kCount; ++i) {
      if (exists[i]) to[index(tensor).at[i]] = codes.at[i];
    }
  }
};

// The same as AlignedRows, for any layout. Neighbouring lanes take whichever lie closer together in
// the result: columns, or rows.
template <class Program>
struct AnyRows {
  using Epilogue = gpu::EpilogueOf<Program>;
  static constexpr int kTensors = Program::kTensors, kRows = Config::runs_at_once;
  const EpilogueArgs& args;
  const u32 existing;  // a bit for each row
  const typename Epilogue::Row row;

  HIPDNN_INLINE AnyRows(const EpilogueArgs& args, int own_row)
      : args(args),
        existing(__ballot_sync(kAllLanes, own_row != kNoRow)),
        row(Epilogue::row(args, greater(own_row, 0))) {}

  HIPDNN_INLINE void finish(EpilogueTile epilogue_tile, int across, Columns columns,
                            const RowVectors&) const {
    const int first = columns.first + across * kSlab;
    const int end = lesser(kSlab, columns.count - across * kSlab);
    if constexpr (Config::lanes_take_columns) {
      LooseRuns<kRows, kTensors> runs{{args}};
      HIPDNN_UNROLL
      for (int c = 0; c < 2; ++c)
        args.advance(runs.columns[c].at, kTensors, first + 32 * c + lane_index(), 0,
                     args.column_axes);
      HIPDNN_NO_UNROLL
      for (int first_row = 0; first_row < EpilogueTile::kRows; first_row += kRows) {
        float values[2 * kRows];
        HIPDNN_UNROLL
        for (int i = 0; i < 2 * kRows; ++i) {
          const int r = first_row + i / 2, column = i % 2 * 32 + lane_index();
          HIPDNN_UNROLL
          for (int t = 0; t < (i % 2 == 0 ? kTensors : 0); ++t)
            runs.rows[i / 2].at[t] = __shfl_sync(kAllLanes, row.at[t], r);
          runs.exists[i] = existing >> r & (column < end);
          values[i] = epilogue_tile.value(r, column);
        }
        Program::apply(runs, values);
      }
    } else {
      HIPDNN_NO_UNROLL
      for (int column = lane_index() / 16 * kResultRun; existing >> lane_index() & (column < end);
           column += 2 * kResultRun) {
        const StagedRun staged[] = {epilogue_tile.run(lane_index() % 16, column / kResultRun)};
        Epilogue::store(args, row, first + column, values_of(staged).at,
                        lesser(kResultRun, end - column));
      }
    }
  }
};

// result_row(slab, i) is the epilogue's row for the warp's row i of that slab, or kNoRow.
template <class Program, int kSlabs, int kN, class ResultRow>
HIPDNN_INLINE void store_results(const EpilogueArgs& args, const RowVectors& vectors,
                                 EpilogueTile epilogue_tile,
                                 const Accumulator<kN> (&accumulators)[kSlabs],
                                 ResultRow result_row, Columns columns) {
  constexpr int kColumnTiles = kN / kSlab;
  // These loops stay rolled so that there is one copy of the epilogue. Registers cannot be indexed,
  // so only the choice among them is unrolled.
  HIPDNN_NO_UNROLL
  for (int slab = 0; slab < kSlabs; ++slab) {
    const int own_row = result_row(slab, lane_index() % EpilogueTile::kRows);
    if (__all_sync(kAllLanes, own_row == kNoRow)) continue;
    const gpu::Choose<Config::in_runs, AlignedRows<Program>, AnyRows<Program>> rows(args, own_row);
    HIPDNN_NO_UNROLL
    for (int across = 0; across * kSlab < columns.count; ++across) {
      __syncwarp();  // the last tile has been read
      const u32 chosen = 1 << (slab * kColumnTiles + across);
      HIPDNN_UNROLL
      for (int p = 0; p < kSlabs * kColumnTiles; ++p) {
        if (chosen >> p & 1) epilogue_tile.put(accumulators[p / kColumnTiles], p % kColumnTiles);
      }
      __syncwarp();
      rows.finish(epilogue_tile, across, columns, vectors);
    }
  }
}

// Leaves partial sums in the workspace, for split_k.h. Four lanes fill a sector.
template <int kSlabs, int kN, class ResultRow>
HIPDNN_INLINE void store_partials(const gpu::SplitK& split_k, int split,
                                  const Accumulator<kN> (&accumulators)[kSlabs],
                                  ResultRow result_row, Columns columns) {
  HIPDNN_UNROLL
  for (int half = 0; half < 2 * kSlabs; ++half) {
    const int row = result_row(half / 2, lane_index() / 4 + half % 2 * 8);
    if (row == kNoRow) continue;
    float* const to = static_cast<float*>(split_k.partials) +
                      split_k.offset(split, row, columns.first + first_lane_column());
    HIPDNN_UNROLL
    for (int column = 0; column < kN; column += 8) {
      const float* const pair = accumulators[half / 2].at + column / 2 + half % 2 * 2;
      if (column < columns.count - first_lane_column())
        *reinterpret_cast<float2*>(to + column) = {pair[0], pair[1]};
    }
  }
}

}  // namespace hipdnn::hopper
