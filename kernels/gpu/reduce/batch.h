// A batch is Config::depth packs that one thread loads before it uses any of them. That keeps
// enough loads in flight to fill the memory bus. The host has checked that every pack is whole, and
// that in each tensor its elements are contiguous or broadcast.
#pragma once

#include "gpu/epilogue.h"

namespace hipdnn::gpu {

constexpr int kBatchLanes = Config::depth * Config::width;

// Where the packs lie, on two axes. One that is past the end repeats another, and is never stored.
struct BatchPlaces {
  int position[Config::depth], line[Config::depth];
  bool is_inside[Config::depth];
};

// Left alone, NVIDIA's compiler widens a stride once, and then takes four instructions for this.
HIPDNN_INLINE i64 wide_product(int a, int b) {
#if defined(__CUDACC__)
  i64 product;
  asm("mul.wide.s32 %0, %1, %2;" : "=l"(product) : "r"(a), "r"(b));
  return product;
#else
  return i64(a) * b;
#endif
}

// Where a batch lies in one tensor.
template <class Code>
struct BatchView {
  using Pack = Words<Code, Config::width>;
  using Codes = Values<Code, Config::width>;
  using Batch = Values<Pack, Config::depth>;

  Code* origin;
  int position_stride, line_stride;
  bool is_aligned;

  HIPDNN_INLINE Code* address(const BatchPlaces& places, int k) const {
    // In bytes, each term is one instruction.
    constexpr int kBytes = sizeof(Code);
    const i64 offset = Config::across ? wide_product(places.position[k], position_stride * kBytes)
                                      : i64(places.line[k]) * (line_stride * kBytes) +
                                            i64(places.position[k]) * (position_stride * kBytes);
    return reinterpret_cast<Code*>(reinterpret_cast<u8*>(origin) + offset);
  }

  template <bool kRepeats>
  HIPDNN_INLINE Batch load(const BatchPlaces& places) const {
    Batch batch;
    if (!kRepeats && is_aligned) {
      HIPDNN_UNROLL
      for (int k = 0; k < Config::depth; ++k)
        batch.at[k] = *reinterpret_cast<const Pack*>(address(places, k));
      return batch;
    }
    HIPDNN_UNROLL
    for (int k = 0; k < Config::depth; ++k) {
      Codes codes;
      HIPDNN_UNROLL
      for (int c = 0; c < Config::width; ++c) codes.at[c] = address(places, k)[kRepeats ? 0 : c];
      batch.at[k] = bits_as<Pack>(codes);
    }
    return batch;
  }

  HIPDNN_INLINE void store(const BatchPlaces& places, const Batch& batch) const {
    if (is_aligned) {
      HIPDNN_UNROLL
      for (int k = 0; k < Config::depth; ++k) {
        if (places.is_inside[k]) *reinterpret_cast<Pack*>(address(places, k)) = batch.at[k];
      }
      return;
    }
    HIPDNN_UNROLL
    for (int k = 0; k < Config::depth; ++k) {
      if (!places.is_inside[k]) continue;
      const Codes codes = bits_as<Codes>(batch.at[k]);
      HIPDNN_UNROLL
      for (int c = 0; c < Config::width; ++c) address(places, k)[c] = codes.at[c];
    }
  }
};

template <DataType kType, class T>
HIPDNN_INLINE auto encoded_batch(const Values<T, kBatchLanes>& lanes) {
  const auto packs = bits_as<Values<Values<T, Config::width>, Config::depth>>(lanes);
  typename BatchView<Unsigned<bits_of(kType)>>::Batch batch;
  HIPDNN_UNROLL
  for (int k = 0; k < Config::depth; ++k) batch.at[k] = encoded<kType>(packs.at[k]);
  return batch;
}

// What a pointwise program sees of a batch, in place of a Run. Bit t of kRepeats says that tensor t
// has one element for a whole pack, and of kRowVectors that it has one pack for the whole batch.
template <int kTensors, u32 kRepeats, u32 kRowVectors = 0>
struct BatchRun {
  template <DataType kType>
  using View = BatchView<Unsigned<bits_of(kType)>>;
  template <DataType kType>
  using Lanes = Values<Held<kType>, kBatchLanes>;
  template <DataType kType>
  using Packs = Values<Values<Held<kType>, Config::width>, Config::depth>;

  const EpilogueArgs& args;
  Values<i64, kTensors> origin;
  const BatchPlaces& places;
  bool is_aligned;

  // Most programs only store the main result, and then need not round it a second time.
  template <DataType kType>
  struct Result : Lanes<kType> {
    typename View<kType>::Batch batch;
  };

  template <DataType kType>
  HIPDNN_INLINE Result<kType> result(const float* values) const {
    Values<float, kBatchLanes> lanes;
    HIPDNN_UNROLL
    for (int c = 0; c < kBatchLanes; ++c)
      lanes.at[c] = kIs16Bit<kType> ? values[c] : settled(values[c]);
    const auto batch = encoded_batch<kType>(lanes);
    return {read<kType>(batch), batch};
  }

  template <DataType kType>
  HIPDNN_INLINE typename View<kType>::Batch load(int tensor) const {
    const BatchPlaces own = kRowVectors >> tensor & 1 ? BatchPlaces{} : places;
    return kRepeats >> tensor & 1 ? view<kType>(tensor).template load<true>(own)
                                  : view<kType>(tensor).template load<false>(own);
  }

  template <DataType kType>
  HIPDNN_INLINE Lanes<kType> read(const typename View<kType>::Batch& batch) const {
    Packs<kType> packs;
    HIPDNN_UNROLL
    for (int k = 0; k < Config::depth; ++k) packs.at[k] = decoded<kType>(batch.at[k]);
    return bits_as<Lanes<kType>>(packs);
  }

  template <DataType kType>
  HIPDNN_INLINE Lanes<kType> scalar(int number) const {
    return Run<kBatchLanes, kTensors>{args}.template scalar<kType>(number);
  }

  template <DataType kType>
  HIPDNN_INLINE void write(int tensor, const Lanes<kType>& lanes) const {
    view<kType>(tensor).store(places, encoded_batch<kType>(lanes));
  }

  template <DataType kType>
  HIPDNN_INLINE void write(int tensor, const Result<kType>& result) const {
    view<kType>(tensor).store(places, result.batch);
  }

  template <DataType kType>
  HIPDNN_INLINE View<kType> view(int tensor) const {
    const EpilogueArgs::Tensor& own = args.tensors[tensor];
    return {static_cast<Unsigned<bits_of(kType)>*>(own.data) + origin.at[tensor],
            Config::across ? int(own.strides[1]) : !(kRepeats >> tensor & 1), int(own.strides[1]),
            is_aligned};
  }
};

// Hands a batch to an epilogue whose rows are the positions. Its packs start at `column`. An
// epilogue that cannot take the whole batch takes them one by one.
template <class Program, class Packs, class Options = Config>
HIPDNN_INLINE void store_across(const EpilogueArgs& args, const BatchPlaces& places, int column,
                                const Packs& packs, bool is_aligned) {
  if constexpr (Options::batches_epilogue) {
    Values<i64, Program::kTensors> origin{};
    args.advance(origin.at, Program::kTensors, column, 0, 1);
    using Run = BatchRun<Program::kTensors, Options::repeats, Options::row_vectors>;
    Program::apply(Run{args, origin, places, is_aligned},
                   bits_as<Values<float, kBatchLanes>>(packs).at);
  } else {
    using Epilogue = EpilogueOf<Program>;
    HIPDNN_UNROLL
    for (int k = 0; k < Config::depth; ++k) {
      if (places.is_inside[k])
        Epilogue::store(args, Epilogue::row(args, places.position[k]), column, packs.at[k].at);
    }
  }
}

}  // namespace hipdnn::gpu
