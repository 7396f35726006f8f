// How a GPU kernel hands over its main result: see common/epilogue.h. The planner writes the type
// `Epilogue` in front of the kernel, which uses it so:
//
//   const Epilogue::Row row = Epilogue::row(launch.epilogue, row_index);
//   Epilogue::store(launch.epilogue, row, first_column, values, count);
//
// Each call of store() is a copy of the fused code, so call it from a loop that is not unrolled.
#pragma once

#include "common/formulas.h"
#include "gpu/numbers.h"

namespace hipdnn::gpu {

template <DataType kType>
using Held = Choose<held_type(kType) == DataType::INT64, i64, Stored<held_type(kType)>>;

template <class T, int kCount>
struct Values {
  T at[kCount];
};

// value_of() and code_of(), with the hardware's conversions where it has them.
template <DataType kType>
HIPDNN_INLINE Held<kType> held_value(u64 code) {
  if constexpr (kType == DataType::HALF || is_fp8(kType)) {
    return to_real<float, kType>(Stored<kType>(code));
  } else {
    return value_of<Held<kType>>(code, kType);
  }
}

template <DataType kType, class T>
HIPDNN_INLINE Unsigned<bits_of(kType)> element_code(T value) {
  if constexpr (kIs16Bit<kType>) {
    return from_real<kType>(value);
  } else {
    return Unsigned<bits_of(kType)>(code_of(value, kType));
  }
}

// The compiler would contract one node's product and the next node's sum, and skip the rounding
// between them. It cannot see through this.
template <class T>
HIPDNN_INLINE T settled(T value) {
  if constexpr (T(0.5) != T(0)) {
#if defined(__CUDACC__)
    value = sizeof(T) == 4 ? T(__fadd_rn(value, -0.f)) : T(__dadd_rn(value, -0.));
#elif defined(__AMDGCN__)
    asm("" : "+v"(value));
#else
    asm("" : "+m"(value));
#endif
  }
  return value;
}

template <DataType kType, class T>
HIPDNN_INLINE Held<kType> rounded(T value) {
  return held_value<kType>(element_code<kType>(settled(value)));
}

HIPDNN_INLINE bool is_plain_relu(FormulaParameters parameters) {
  return parameters.factor == 0 && parameters.low == 0 && parameters.high == infinity();
}

// NaN if `a` is. Where that is one instruction, the formula's own comparisons take three.
HIPDNN_INLINE float max_or_nan(float a, float b) {
#if defined(__CUDACC__) && __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a <= b ? b : a;
#endif
}

// Two values that have been rounded to a 16-bit type, as one word.
template <DataType kType>
HIPDNN_INLINE u32 pair_code(float low, float high) {
  if constexpr (kType == DataType::HALF) return pack<kType>(low, high);
  return bits_as<u32>(low) >> 16 | (bits_as<u32>(high) & 0xffff0000);
}

// Opcode::compute
template <Formula kFormula, DataType kArithmetic, DataType kType, class A, class B, class C,
          int kCount>
HIPDNN_INLINE Values<Held<kType>, kCount> compute(const Values<A, kCount>& a,
                                                  const Values<B, kCount>& b,
                                                  const Values<C, kCount>& c,
                                                  FormulaParameters parameters = {}) {
  using T = Held<kArithmetic>;
  const auto value = [&](int i) {
    if constexpr (kArithmetic == DataType::INT64) {
      return integer_formula<kFormula>(to_integer(a.at[i]), to_integer(b.at[i]),
                                       to_integer(c.at[i]));
    } else {
      if constexpr (kFormula == Formula::RELU_FWD && kArithmetic == DataType::FLOAT) {
        if (is_plain_relu(parameters)) return max_or_nan(T(a.at[i]), 0.f);
      }
      using Formulas = RealFormulas<T, T, Unsigned<8 * sizeof(T)>>;
      const T result =
          Formulas::template apply<kFormula>(T(a.at[i]), T(b.at[i]), T(c.at[i]), parameters);
      return kFormula == Formula::ADD || kFormula == Formula::SUB ? result : settled(result);
    }
  };
  Values<Held<kType>, kCount> out;
  if constexpr (kIs16Bit<kType> && kCount % 2 == 0) {
    // One instruction rounds two values, and pair_code() finds its word again.
    HIPDNN_UNROLL
    for (int i = 0; i < kCount; i += 2) {
      const u32 pair = pack<kType>(float(value(i)), float(value(i + 1)));
      out.at[i] = held_value<kType>(pair & 0xffff);
      out.at[i + 1] = held_value<kType>(pair >> 16);
    }
  } else {
    HIPDNN_UNROLL
    for (int i = 0; i < kCount; ++i) out.at[i] = held_value<kType>(element_code<kType>(value(i)));
  }
  return out;
}

// Consecutive elements as the words that move them, up to 16 bytes at a time.
template <class Code, int kCount>
struct Words {
  static constexpr int kBytes = sizeof(Code) * kCount;
  static constexpr int kAlignment = lesser(16, kBytes & -kBytes);
  using Word = Unsigned<8 * lesser(4, kAlignment)>;

  alignas(kAlignment) Word at[kBytes / sizeof(Word)];
};

// Two 16-bit elements convert together, and come apart with one instruction each.
template <DataType kType, class Code = Unsigned<bits_of(kType)>, int kCount, class T>
HIPDNN_INLINE Words<Code, kCount> encoded(const Values<T, kCount>& values) {
  if constexpr (kIs16Bit<kType> && kCount % 2 == 0) {
    Words<Code, kCount> words;
    HIPDNN_UNROLL
    for (int c = 0; c < kCount; c += 2)
      words.at[c / 2] = pack<kType>(values.at[c], values.at[c + 1]);
    return words;
  } else {
    Values<Code, kCount> codes;
    HIPDNN_UNROLL
    for (int c = 0; c < kCount; ++c) codes.at[c] = element_code<kType>(values.at[c]);
    return bits_as<Words<Code, kCount>>(codes);
  }
}

template <DataType kType, class Code, int kCount>
HIPDNN_INLINE Values<Held<kType>, kCount> decoded(const Words<Code, kCount>& words) {
  const auto codes = bits_as<Values<Code, kCount>>(words);
  Values<Held<kType>, kCount> values;
  HIPDNN_UNROLL
  for (int c = 0; c < kCount; ++c) {
    if constexpr (kType == DataType::BFLOAT16 && kCount % 2 == 0) {
      values.at[c] = bits_as<float>(c % 2 ? words.at[c / 2] & 0xffff0000u : words.at[c / 2] << 16);
    } else {
      values.at[c] = held_value<kType>(codes.at[c]);
    }
  }
  return values;
}

// kCount columns of one row, of which first..end - 1 take part. Those are evenly spaced in every
// tensor. It has a method for each other Opcode.
template <int kCount, int kTensors>
struct Run {
  const EpilogueArgs& args;
  Values<i64, kTensors> offsets;  // of column `first`
  int first, end;

  template <DataType kType, class T>
  HIPDNN_INLINE Values<Held<kType>, kCount> result(const T* values) const {
    Values<Held<kType>, kCount> out;
    HIPDNN_UNROLL
    for (int c = 0; c < kCount; ++c) out.at[c] = rounded<kType>(values[c]);
    return out;
  }

  // The first half of a read. It does not wait, so all of a program's loads are in flight together.
  template <DataType kType, class Code = Unsigned<bits_of(kType)>>
  HIPDNN_INLINE Words<Code, kCount> load(int tensor) const {
    const void* const data = args.tensors[tensor].data;
    const Code* const from = static_cast<const Code*>(data) + offsets.at[tensor];
    if (!is_sub_byte(kType) && moves_as_words(tensor, from))
      return *reinterpret_cast<const Words<Code, kCount>*>(from);
    Values<Code, kCount> codes;
    if (stride(tensor) == 0) {
      const Code code = Code(load_code(data, kType, offsets.at[tensor]));
      HIPDNN_UNROLL
      for (int c = 0; c < kCount; ++c) codes.at[c] = code;
    } else {
      HIPDNN_UNROLL
      for (int c = 0; c < kCount; ++c)
        codes.at[c] = takes_part(c) ? Code(load_code(data, kType, offset(tensor, c))) : 0;
    }
    return bits_as<Words<Code, kCount>>(codes);
  }

  template <DataType kType, class Code>
  HIPDNN_INLINE Values<Held<kType>, kCount> read(const Words<Code, kCount>& loaded) const {
    const auto codes = bits_as<Values<Code, kCount>>(loaded);
    Values<Held<kType>, kCount> out;
    HIPDNN_UNROLL
    for (int c = 0; c < kCount; ++c) out.at[c] = held_value<kType>(codes.at[c]);
    return out;
  }

  template <DataType kType>
  HIPDNN_INLINE Values<Held<kType>, kCount> scalar(int number) const {
    Values<Held<kType>, kCount> out;
    HIPDNN_UNROLL
    for (int c = 0; c < kCount; ++c) out.at[c] = held_value<kType>(args.scalars[number]);
    return out;
  }

  HIPDNN_INLINE Values<i64, kCount> index(int tensor) const {
    Values<i64, kCount> out;
    HIPDNN_UNROLL
    for (int c = 0; c < kCount; ++c) out.at[c] = offset(tensor, c);
    return out;
  }

  template <DataType kType>
  HIPDNN_INLINE void write(int tensor, const Values<Held<kType>, kCount>& values) const {
    using Code = Unsigned<bits_of(kType)>;
    Values<Code, kCount> codes;
    HIPDNN_UNROLL
    for (int c = 0; c < kCount; ++c) codes.at[c] = element_code<kType>(values.at[c]);
    if constexpr (is_sub_byte(kType)) return write_packed<kType>(tensor, codes);
    Code* const to = static_cast<Code*>(args.tensors[tensor].data) + offsets.at[tensor];
    if (moves_as_words(tensor, to)) {
      *reinterpret_cast<Words<Code, kCount>*>(to) = bits_as<Words<Code, kCount>>(codes);
      return;
    }
    HIPDNN_UNROLL
    for (int c = 0; c < kCount; ++c) {
      if (takes_part(c)) to[(c - first) * stride(tensor)] = codes.at[c];
    }
  }

  // A run that fills whole bytes stores them. Any other may share its bytes with other threads.
  template <DataType kType>
  HIPDNN_INLINE void write_packed(int tensor, const Values<u8, kCount>& codes) const {
    constexpr int kBits = bits_of(kType), kBytes = kCount * kBits / 8;
    void* const data = args.tensors[tensor].data;
    if constexpr (kCount * kBits % 8 == 0) {
      if (end - first == kCount && stride(tensor) == 1 && offsets.at[tensor] * kBits % 8 == 0) {
        u8 bytes[kBytes + 1] = {};
        HIPDNN_UNROLL
        for (int c = 0; c < kCount; ++c) store_code(bytes, kType, c, codes.at[c]);
        u8* const to = static_cast<u8*>(data) + offsets.at[tensor] * kBits / 8;
        HIPDNN_UNROLL
        for (int byte = 0; byte < kBytes; ++byte) to[byte] = bytes[byte];
        return;
      }
    }
    const auto flip = [](u8* byte, u8 bits) {
      const u64 within_word = u64(byte) % 4;
      atomic_xor(reinterpret_cast<u32*>(byte - within_word), u32(bits) << 8 * within_word);
    };
    HIPDNN_UNROLL
    for (int c = 0; c < kCount; ++c) {
      if (takes_part(c)) store_shared_code(data, kType, offset(tensor, c), codes.at[c], flip);
    }
  }

  HIPDNN_INLINE i64 stride(int tensor) const { return args.tensors[tensor].strides[0]; }
  HIPDNN_INLINE i64 offset(int tensor, int c) const {
    return offsets.at[tensor] + (c - first) * stride(tensor);
  }
  HIPDNN_INLINE bool takes_part(int c) const { return c >= first && c < end; }

  template <class Code>
  HIPDNN_INLINE bool moves_as_words(int tensor, const Code* address) const {
    return kCount > 1 && end - first == kCount && stride(tensor) == 1 &&
           u64(address) % Words<Code, kCount>::kAlignment == 0;
  }
};

template <class Program>
struct EpilogueOf {
  static constexpr int kTensors = Program::kTensors;
  using Row = Values<i64, kTensors>;

  // Costs a division for each of the rows' axes, past the first, that the strides keep apart.
  static HIPDNN_INLINE Row row(const EpilogueArgs& args, i64 index) {
    Row row{};
    args.advance(row.at, kTensors, index, args.column_axes, args.axes);
    return row;
  }

  // Finishes and stores the first `count` values, which are consecutive columns. T is float,
  // double, int or i64. Whole runs move as 16-byte words wherever strides and alignment allow.
  template <class T, int kCount>
  static HIPDNN_INLINE void store(const EpilogueArgs& args, const Row& row, i64 column,
                                  const T (&values)[kCount], int count = kCount) {
    HIPDNN_NO_UNROLL
    for (int first = 0; first < count;) {
      Run<kCount, kTensors> run{args, row, first, count};
      i64 inner = column + first;
      if (args.column_axes > 1) {
        const i64 outer = i64(u64(inner) / u64(args.sizes[0]));
        inner -= outer * args.sizes[0];
        args.advance(run.offsets.at, kTensors, outer, 1, args.column_axes);
        run.end = int(lesser<i64>(count, first + args.sizes[0] - inner));
      }
      HIPDNN_UNROLL
      for (int t = 0; t < kTensors; ++t) run.offsets.at[t] += inner * run.stride(t);
      Program::apply(run, values);
      first = run.end;
    }
  }
};

}  // namespace hipdnn::gpu
