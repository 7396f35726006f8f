// A shorter way than results.cuh's, for a cheap epilogue that writes one tensor. It runs on the
// accumulators where they lie, so that only the finished values pass through the EpilogueTile.
//
// It may read row vectors, such as a bias, and one residual: a tensor whose elements are as wide as
// the result's. That is copied ahead of time into the EpilogueTile, where the result replaces it.
#pragma once

#include "gpu/ptx.h"
#include "hopper/gemm/results.cuh"

namespace hipdnn::hopper {

constexpr bool kHasResidual = Config::residual_tensor >= 0;

// A gpu::Run over a lane's eight values of a piece of 16 x 16.
struct PieceRun : gpu::Run<8, 1> {
  const RowVectors& vectors;
  EpilogueTile epilogue_tile;
  int across, piece;

  template <DataType kType>
  HIPDNN_INLINE gpu::Values<float, 8> result(const float* values) const {
    const auto& sums = *reinterpret_cast<const gpu::Values<float, 8>*>(values);
    return gpu::decoded<kType>(gpu::encoded<kType>(sums));
  }

  template <DataType kType, class Code = gpu::Unsigned<bits_of(kType)>>
  HIPDNN_INLINE gpu::Words<Code, 8> load(int tensor) const {
    if constexpr (sizeof(gpu::Words<Code, 8>) == sizeof(StagedRun)) {
      if (tensor == Config::residual_tensor) return epilogue_tile.piece(piece);
    }
    constexpr int kWords = sizeof(Code) / 2;  // of a pair
    const uint2 own = vectors.words[tensor][across];
    gpu::Words<Code, 8> words;
    HIPDNN_UNROLL
    for (int i = 0; i < 2 * kWords; ++i) {
      const int half = i / kWords, word = i % kWords;
      words.at[2 * half * kWords + word] = words.at[(2 * half + 1) * kWords + word] =
          __shfl_sync(kAllLanes, word ? own.y : own.x, 8 * piece + 4 * half + lane_index() % 4);
    }
    return words;
  }

  template <DataType kType>
  HIPDNN_INLINE void write(int, const gpu::Values<float, 8>& values) const {
    StagedRun words;
    HIPDNN_UNROLL
    for (int i = 0; i < sizeof words / 4; ++i) {
      if constexpr (kType == DataType::FLOAT) {
        words.at[i] = bits_as<u32>(values.at[i]);
      } else {
        words.at[i] = gpu::pair_code<kType>(values.at[2 * i], values.at[2 * i + 1]);
      }
    }
    epilogue_tile.put_piece(piece, words);
  }
};

// A warp's kSlabs x kAcross parts of 16 x 64, which are numbered along the rows. The members are
// as store_results has them.
template <class Program, int kSlabs, int kN, class ResultRow>
struct DirectResults {
  static constexpr int kAcross = kN / kSlab, kParts = kSlabs * kAcross;
  static constexpr int kAhead = EpilogueTile::kBuffers;
  // A lane moves chunks of 16 bytes, and a warp kRows whole rows at once.
  static constexpr int kChunks = EpilogueTile::kRowBytes / 16, kChunkColumns = kSlab / kChunks;
  static constexpr int kRows = 32 / kChunks, kMoves = EpilogueTile::kRows / kRows;

  const EpilogueArgs& args;
  EpilogueTile epilogue_tile;
  ResultRow result_row;
  Columns columns;
  u32 lane = pinned(lane_index());  // or its addresses would be kept through the main loop

  // Lane l gets two columns of each row vector, 2 l and the next, of every 64.
  HIPDNN_INLINE RowVectors start_reads() const {
    RowVectors vectors;
    HIPDNN_UNROLL
    for (int across = 0; across < kAcross; ++across) {
      const int column = across * kSlab + 2 * lane;
      const u32 pair = (column < columns.count ? columns.first + column : 0) / 2u;
      HIPDNN_UNROLL
      for (int t = 0; t < Program::kTensors; ++t) {
        if (!is_row_vector(t)) continue;
        const void* const from = args.tensors[t].data;
        uint2& words = vectors.words[t][across];
        if (read_bytes(t) == 2) words.x = static_cast<const u32*>(from)[pair];
        if (read_bytes(t) == 4) words = static_cast<const uint2*>(from)[pair];
      }
    }
    HIPDNN_UNROLL
    for (int part = 0; part < kAhead; ++part) start_copy(part);
    if (kParts > kAhead) prefetch_inputs<Program, kSlabs>(args, result_row, columns);
    return vectors;
  }

  HIPDNN_INLINE void store(const RowVectors& vectors,
                           const Accumulator<kN> (&accumulators)[kSlabs]) const {
    HIPDNN_UNROLL
    for (int slab = 0; slab < kSlabs; ++slab) {
      const Places places = places_of(Config::result_tensor, slab);
      HIPDNN_UNROLL
      for (int across = 0; across < kAcross; ++across) {
        const int part = slab * kAcross + across;
        const EpilogueTile buffer = epilogue_tile.buffer(part);
        if (kHasResidual) gpu::ptx::cp_async_wait_group<kAhead - 1>();
        if (places.existing != 0 && across * kSlab < columns.count) {
          __syncwarp();  // the buffer's last part has been read, or its residual is in
          HIPDNN_UNROLL
          for (int piece = 0; piece < kSlab / 16; ++piece) {
            Program::apply(PieceRun{{args}, vectors, buffer, across, piece},
                           accumulators[slab].at + 32 * across + 8 * piece);
          }
          __syncwarp();
          Chunk staged[kMoves];
          HIPDNN_UNROLL
          for (int i = 0; i < kMoves; ++i) staged[i] = buffer.chunk(row_of(i), lane % kChunks);
          HIPDNN_UNROLL
          for (int i = 0; i < kMoves; ++i)
            store_if(exists(places, across, i), address(places, across, i), staged[i]);
        }
        start_copy(part + kAhead);
      }
    }
  }

 private:
  // Of the rows that a lane moves, in one tensor.
  struct Places {
    Chunk* first;
    int runs[kMoves];
    u32 existing;  // a bit for each of the warp's rows
  };

  HIPDNN_INLINE int row_of(int move) const { return lane / kChunks + move * kRows; }

  HIPDNN_INLINE Places places_of(int tensor, int slab) const {
    const int own_row = result_row(slab, lane % EpilogueTile::kRows);
    const auto row = gpu::EpilogueOf<Program>::row(args, greater(own_row, 0));
    Places places{static_cast<Chunk*>(args.tensors[tensor].data) +
                  u32(columns.first) / kChunkColumns + lane % kChunks};
    HIPDNN_UNROLL
    for (int i = 0; i < kMoves; ++i)
      places.runs[i] = __shfl_sync(kAllLanes, int(row.at[tensor] >> 3), row_of(i));
    places.existing = __ballot_sync(kAllLanes, own_row != kNoRow);
    return places;
  }

  HIPDNN_INLINE bool exists(const Places& places, int across, int move) const {
    const bool has_columns = across * kSlab + int(lane % kChunks) * kChunkColumns < columns.count;
    return (has_columns ? places.existing >> row_of(0) : 0) >> move * kRows & 1;
  }

  static HIPDNN_INLINE Chunk* address(const Places& places, int across, int move) {
    return places.first + i64(places.runs[move]) * (kResultRun / kChunkColumns) + across * kChunks;
  }

  // A lane's copies replace the chunks that it has just read itself.
  HIPDNN_INLINE void start_copy(int part) const {
    if constexpr (kHasResidual) {
      if (part < kParts) {
        const Places places = places_of(Config::residual_tensor, part / kAcross);
        HIPDNN_UNROLL
        for (int i = 0; i < kMoves; ++i) {
          epilogue_tile.buffer(part).start_copy(row_of(i), lane % kChunks,
                                                address(places, part % kAcross, i),
                                                exists(places, part % kAcross, i));
        }
      }
      gpu::ptx::cp_async_commit_group();
    }
  }
};

}  // namespace hipdnn::hopper
