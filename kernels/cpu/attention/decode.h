// Attention's two GEMMs for a few rows of queries, as in decoding.
//
// Each key is used only a few times, so converting a tile would cost more than the GEMMs do, and
// memory sets the pace. These read K and V where they lie, a chunk of keys at a time, and with each
// load they prefetch the same place in the next chunk.
#pragma once

#include "cpu/attention/tensors.h"
#include "cpu/gemm/microkernel.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

constexpr int kChunkKeys = kKeyAlignment;
constexpr int kDecodeRows = 4;  // rows that share each load

// The rows of some keys, as contiguous Elements. A short chunk repeats its last key.
template <class Element>
struct Chunk {
  int first, count;  // among the keys that were asked for
  const Element* rows[kChunkKeys];
  const Element* ahead[kChunkKeys];
};

// Calls visit(chunk, read) for each chunk of `keys`, where read(pointer) gives a Vector<T>. Rows
// that no vector load suits go through `staging`.
template <class T, class Visit>
void for_each_chunk(const KeyRows& source, Range keys, int head_dim, Matrix<T> staging,
                    const Visit& visit) {
  const auto in_place = [&]<class Element>(const Element*, auto read) {
    Chunk<Element> chunk;
    for (int j = 0; j < kChunkKeys; ++j) {
      chunk.ahead[j] = source(lesser(keys.begin + j, keys.end - 1)).begin<Element>();
    }
    for (chunk.first = 0; chunk.first < size_of(keys); chunk.first += kChunkKeys) {
      chunk.count = lesser(kChunkKeys, size_of(keys) - chunk.first);
      const int next = keys.begin + chunk.first + kChunkKeys;
      for (int j = 0; j < kChunkKeys; ++j) {
        chunk.rows[j] = chunk.ahead[j];
        chunk.ahead[j] = source(lesser(next + j, source.length() - 1)).begin<Element>();
      }
      visit(chunk, read);
    }
  };
  const TensorRow sample = source(keys.begin);
  if (sample.stride == 1 && head_dim % kLanes<T> == 0 && with_reader<T>(sample.type, in_place)) {
    return;
  }
  Chunk<T> chunk;
  for (chunk.first = 0; chunk.first < size_of(keys); chunk.first += kChunkKeys) {
    chunk.count = lesser(kChunkKeys, size_of(keys) - chunk.first);
    const int key = keys.begin + chunk.first;
    source.read(staging, {key, key + chunk.count}, head_dim);
    for (int j = 0; j < kChunkKeys; ++j) {
      chunk.rows[j] = chunk.ahead[j] = staging[lesser(j, chunk.count - 1)];
    }
    visit(chunk, ReadNative<T>());
  }
}

template <int kRows, class T, class Element, class Read>
__attribute__((noinline)) void dot_chunk(Matrix<T> scores, Matrix<T> q, int rows, int head_dim,
                                         const Chunk<Element>& chunk, Read read) {
  for (; rows >= kRows; rows -= kRows, scores = scores.from(kRows), q = q.from(kRows)) {
    Vector<T> products[kRows][kChunkKeys];
    for (int j = 0; j < kChunkKeys; j += 2) {
      Vector<T> sum[kRows][2] = {};
      for (int c = 0; c < head_dim; c += kLanes<T>) {
        HIPDNN_UNROLL
        for (int pair = 0; pair < 2; ++pair) {
          prefetch(chunk.ahead[j + pair] + c);
          const Vector<T> key = read(chunk.rows[j + pair] + c);
          HIPDNN_UNROLL
          for (int r = 0; r < kRows; ++r) sum[r][pair] += load(q[r] + c) * key;
        }
      }
      HIPDNN_UNROLL
      for (int r = 0; r < kRows; ++r) {
        products[r][j] = sum[r][0];
        products[r][j + 1] = sum[r][1];
      }
    }
    for (int r = 0; r < kRows; ++r) {
      for (int j = 0; j < kChunkKeys; j += kLanes<T>) {
        store(scores[r] + j, sum_each(products[r] + j));
      }
    }
  }
  if constexpr (kRows > 1) {
    if (rows > 0) dot_chunk<kRows / 2>(scores, q, rows, head_dim, chunk, read);
  }
}

template <int kRows, int kVectors, class T, class Element, class Read>
HIPDNN_INLINE void weigh_columns(Matrix<T> result, Matrix<T> weights, int column,
                                 const Chunk<Element>& chunk, Read read) {
  Vector<T> sum[kRows][kVectors] = {};
  for (int j = 0; j < chunk.count; ++j) {
    HIPDNN_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      prefetch(chunk.ahead[j] + column + v * kLanes<T>);
      const Vector<T> value = read(chunk.rows[j] + column + v * kLanes<T>);
      HIPDNN_UNROLL
      for (int r = 0; r < kRows; ++r) sum[r][v] += weights[r][j] * value;
    }
  }
  HIPDNN_UNROLL
  for (int r = 0; r < kRows; ++r) {
    HIPDNN_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      T* const to = result[r] + column + v * kLanes<T>;
      store(to, load(to) + sum[r][v]);
    }
  }
}

template <int kRows, class T, class Element, class Read>
__attribute__((noinline)) void weigh_chunk(Matrix<T> result, Matrix<T> weights, int rows,
                                           int head_dim, const Chunk<Element>& chunk, Read read) {
  constexpr int kWide = kMicroVectors * kLanes<T>;
  for (; rows >= kRows; rows -= kRows, result = result.from(kRows), weights = weights.from(kRows)) {
    int c = 0;
    for (; c + kWide <= head_dim; c += kWide) {
      weigh_columns<kRows, kMicroVectors>(result, weights, c, chunk, read);
    }
    for (; c < head_dim; c += kLanes<T>) weigh_columns<kRows, 1>(result, weights, c, chunk, read);
  }
  if constexpr (kRows > 1) {
    if (rows > 0) weigh_chunk<kRows / 2>(result, weights, rows, head_dim, chunk, read);
  }
}

// scores = q K^T. `staging` has kChunkKeys rows.
template <class T>
void dot_keys(Matrix<T> scores, Matrix<T> q, int rows, const KeyRows& k, Range keys, int head_dim,
              Matrix<T> staging) {
  for_each_chunk(k, keys, head_dim, staging, [&](const auto& chunk, auto read) {
    dot_chunk<kDecodeRows>(scores.from(0, chunk.first), q, rows, head_dim, chunk, read);
  });
}

// result = weights V
template <class T>
void weigh_values(Matrix<T> result, Matrix<T> weights, int rows, const KeyRows& v, Range keys,
                  int head_dim, Matrix<T> staging) {
  for (int r = 0; r < rows; ++r) fill_row(result[r], head_dim, T(0));
  for_each_chunk(v, keys, head_dim, staging, [&](const auto& chunk, auto read) {
    weigh_chunk<kDecodeRows>(result, weights.from(0, chunk.first), rows, head_dim, chunk, read);
  });
}

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
