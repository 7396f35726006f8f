// Brings the operands of a GEMM into shared memory. An operand is indexed [outer][depth], where
// `outer` is the result's row on the left and its column on the right. Each operation describes its
// operands by a struct with these members:
//
//   data                     the tensor
//   outer(i), depth(k)       places, whose two `offset`s add up to that of element [i][k]
//   exists(outer, depth)     false where the element is padding, which reads as zero
//
// A thread finds its outer places once, and its depth places once for each tile.
#pragma once

#include "gpu/epilogue.h"
#include "gpu/matrix.h"

namespace hipdnn::gpu {

struct Place {
  i64 offset;
};

// NVRTC would save a few registers by working a place out again for every tile, which doubles the
// instructions that a convolution spends on loads. It cannot see through this.
template <class AnyPlace>
HIPDNN_INLINE AnyPlace pinned(AnyPlace place) {
#if defined(__CUDACC__)
  auto words = bits_as<Values<u32, sizeof(AnyPlace) / 4>>(place);
  HIPDNN_UNROLL
  for (u32& word : words.at) asm volatile("" : "+r"(word));
  place = bits_as<AnyPlace>(words);
#endif
  return place;
}

struct StridedOperand {
  const void* data;
  i64 origin, outer_stride, depth_stride;

  HIPDNN_INLINE Place outer(int i) const { return {origin + i * outer_stride}; }
  HIPDNN_INLINE Place depth(int k) const { return {k * depth_stride}; }
  HIPDNN_INLINE bool exists(Place, Place) const { return true; }
};

// One element of any type, as a kTo.
template <DataType kTo, DataType kFrom>
HIPDNN_INLINE Stored<kTo> read_as(const void* data, i64 offset) {
  if constexpr (kTo == kFrom) {
    return static_cast<const Stored<kTo>*>(data)[offset];
  } else {
    return from_real<kTo>(held_value<kFrom>(load_code(data, kFrom, offset)));
  }
}

// Element [outer][depth] of an operand. One that is not simply read has an overload.
template <DataType kTo, DataType kFrom, class GemmOperand, class Outer, class Depth>
HIPDNN_INLINE Stored<kTo> read_element(const GemmOperand& operand, const Outer& outer,
                                       const Depth& depth) {
  return read_as<kTo, kFrom>(operand.data, outer.offset + depth.offset);
}

// A copy of one element through a register.
template <DataType kType>
struct ElementCopy {
  Stored<kType> element;
  Stored<kType>* shared;

  HIPDNN_INLINE void commit() const { *shared = element; }
};

// Fills kOuter x kDepth tiles of kType from a tensor of kFrom. A tile's lines run the way that
// memory does, along the depth or across it, and are copied in pieces: whole chunks if the strides
// allow it, and else single elements.
template <DataType kType, DataType kFrom, int kOuter, int kDepth, bool kAlongDepth, bool kInChunks,
          int kThreads, class GemmOperand>
struct Loader {
  static constexpr int kLines = kAlongDepth ? kOuter : kDepth;
  static constexpr int kLength = kAlongDepth ? kDepth : kOuter;
  static constexpr int kPiece = kInChunks ? Matrix<kType>::kChunk : 1;

  // Neighbouring threads share a line. Each has kSteps pieces of each of kPasses lines.
  static constexpr int kLineThreads = lesser(kLength / kPiece, kAlongDepth || kInChunks ? 8 : 32);
  static constexpr int kPassLines = kThreads / kLineThreads, kStepLength = kLineThreads * kPiece;
  static constexpr int kPasses = ceil_div(kLines, kPassLines), kSteps = kLength / kStepLength;
  static constexpr int kOuterPlaces = kAlongDepth ? kPasses : kSteps;
  static constexpr int kDepthPlaces = kAlongDepth ? kSteps : kPasses;

  using Shared = SharedTile<kType, kLines, kLength>;
  using ChunkCopy = Choose<kType == kFrom, Copy, Conversion<kType, kFrom>>;

  const GemmOperand operand;
  const int first, end;  // the outer indices that exist
  decltype(operand.outer(0)) outer_places[kOuterPlaces];
  Choose<kInChunks, ChunkCopy, ElementCopy<kType>> copies[kOuterPlaces][kDepthPlaces];

  // Past the end it repeats the last piece, whose results are never stored.
  HIPDNN_INLINE Loader(const GemmOperand& of, int first_outer, int end_outer)
      : operand(of), first(first_outer), end(end_outer) {
    repeat<kOuterPlaces>([&](int o) {
      outer_places[o] =
          pinned(operand.outer(lesser(first + own_outer(o), end - (kAlongDepth ? 1 : kPiece))));
    });
  }

  static HIPDNN_INLINE auto view(Shared& tile) {
    if constexpr (kAlongDepth) {
      return tile.view();
    } else {
      return tile.view().transposed();
    }
  }

  static HIPDNN_INLINE int own_line(int pass) {
    return u32(thread_index()) / kLineThreads + pass * kPassLines;
  }
  static HIPDNN_INLINE int own_piece(int step) {
    return u32(thread_index()) % kLineThreads * kPiece + step * kStepLength;
  }
  static HIPDNN_INLINE int own_outer(int o) { return kAlongDepth ? own_line(o) : own_piece(o); }
  static HIPDNN_INLINE int own_depth(int d) { return kAlongDepth ? own_piece(d) : own_line(d); }
  static HIPDNN_INLINE bool takes_part() { return kLines >= kPassLines || own_line(0) < kLines; }

  // Starts to copy the tile that begins at `depth`, with zeros from `end_depth` on.
  HIPDNN_INLINE void start(Shared& tile, int depth, int end_depth) {
    if (!takes_part()) return;
    repeat<kDepthPlaces>([&](int d) {
      const int k = depth + own_depth(d);
      const auto place = operand.depth(k);
      repeat<kOuterPlaces>([&](int o) {
        const bool exists = (k < end_depth) & operand.exists(outer_places[o], place);
        Stored<kType>* shared = &view(tile)(own_outer(o), own_depth(d));
        if constexpr (kInChunks) {
          const auto* global = static_cast<const Stored<kFrom>*>(operand.data) +
                               (outer_places[o].offset + place.offset);
          copies[o][d] = start_chunk<kType, kFrom>(shared, global, exists);
        } else {
          copies[o][d] = {exists ? read_element<kType, kFrom>(operand, outer_places[o], place)
                                 : Stored<kType>(0),
                          shared};
        }
      });
    });
  }

  HIPDNN_INLINE void commit() const {
    if (!takes_part()) return;
    repeat<kOuterPlaces>(
        [&](int o) { repeat<kDepthPlaces>([&](int d) { copies[o][d].commit(); }); });
  }

  // Both steps at once, for a tensor whose strides suit chunks but whose address does not.
  HIPDNN_INLINE void copy_slowly(Shared& tile, int depth, int end_depth) const {
    HIPDNN_NO_UNROLL
    for (u32 element = thread_index(); element < kOuter * kDepth; element += kThreads) {
      const int line = element / kLength, along = element % kLength;
      const int k = depth + (kAlongDepth ? along : line);
      const auto outer = operand.outer(lesser(first + (kAlongDepth ? line : along), end - 1));
      const auto place = operand.depth(k);
      const bool exists = k < end_depth && operand.exists(outer, place);
      tile.view()(line, along) = exists ? read_element<kType, kFrom>(operand, outer, place) : 0;
    }
  }
};

}  // namespace hipdnn::gpu
