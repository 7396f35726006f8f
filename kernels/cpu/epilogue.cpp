// Interprets a pointwise program, a few hundred elements at a time: each instruction is one vector
// loop from registers to a register, and all of them stay in the first-level cache. Compiled once
// for each instruction set.
#include "cpu/epilogue.h"

#include "cpu/convert.h"
#include "cpu/epilogue_direct.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {
namespace {

// One value of each element of a chunk. Loops run on to the end of their last vector.
struct alignas(kCacheLineBytes) Register {
  static constexpr int kBytes = 1024;

  template <class T>
  T* as() {
    return reinterpret_cast<T*>(bytes);
  }

  unsigned char bytes[kBytes];
};

// Calls use(T()) for the T that holds `type` in a register.
template <class Use>
HIPDNN_INLINE void with_held(DataType type, const Use& use) {
  const DataType held = held_type(type);
  held == DataType::FLOAT ? use(float()) : held == DataType::DOUBLE ? use(double()) : use(i64());
}

// Calls use(Code()) for the unsigned integer that has the bits of one element.
template <class Use>
HIPDNN_INLINE void with_code(DataType type, const Use& use) {
  const int bits = bits_of(type);
  bits == 32 ? use(u32()) : bits == 16 ? use(u16()) : bits == 64 ? use(u64()) : use(u8());
}

// Whether a value's bits in a register are those that it has in memory.
HIPDNN_INLINE bool is_held_as_stored(DataType type) { return held_type(type) == type; }

// From elements' bits, each in a whole number of bytes, to their held values.
void decode_all(Register& values, Register& codes, DataType type, int count) {
  const auto each_vector = [&](const auto& decode_at) {
    for (int i = 0; i < count; i += kLanes<float>) store(values.as<float>() + i, decode_at(i));
  };
  const auto widened = [&](auto code) {
    for (int i = 0; i < count; ++i) values.as<float>()[i] = codes.as<decltype(code)>()[i];
  };
  if (has_16_bits(type)) {
    with_16_bits(type, [&](auto widen, auto) {
      each_vector([&](int i) { return widen(codes.as<u16>() + i); });
    });
  } else if (type == DataType::BOOLEAN) {
    each_vector([&](int i) {
      return load_codes(codes.as<u8>() + i) != 0 ? broadcast(1.f) : broadcast(0.f);
    });
  } else if (type == DataType::UINT8) {
    widened(u8());
  } else if (type == DataType::INT8) {
    widened(static_cast<signed char>(0));
  } else if (type == DataType::INT32) {
    for (int i = 0; i < count; ++i) values.as<i64>()[i] = codes.as<int>()[i];
  } else if (type == DataType::INT4 || type == DataType::FP8_E8M0) {
    for (int i = 0; i < count; ++i)
      values.as<float>()[i] = value_of<float>(codes.as<u8>()[i], type);
  } else {
    const NarrowFormat format = any_format_of(type);
    each_vector([&](int i) { return decode_lanes(load_codes(codes.as<u8>() + i), format); });
  }
}

// encode() of common/data_type.h, on every lane, for a format that saturates.
HIPDNN_INLINE Vector<u32> encode_lanes(Vector<float> value, NarrowFormat format) {
  using Codes = Vector<u32>;
  const u32 sign_bit = 1u << (format.bits - 1);
  const int dropped = 23 - format.mantissa_bits;
  const Codes magnitude = Codes(value) & 0x7fffffffu;
  const Vector<float> anchor = broadcast(power_of_two(1 - format.bias + dropped));
  const Codes subnormal = Codes(Vector<float>(magnitude) + anchor) - Codes(anchor);
  const Codes rebiased = magnitude - (u32(127 - format.bias) << 23);
  const Codes normal =
      (rebiased + ((1u << (dropped - 1)) - 1) + (rebiased >> dropped & 1)) >> dropped;
  const Codes code =
      min(Vector<float>(magnitude) < power_of_two(1 - format.bias) ? subnormal : normal,
          broadcast(format.largest));
  const Codes sign = Codes(value) >> (32 - format.bits) & sign_bit;
  const Codes number = code | (code == 0 ? sign & (format.fnuz ? 0 : sign_bit) : sign);
  return value == value ? number : broadcast(format.fnuz ? sign_bit : sign_bit - 1);
}

// From any numbers to the bits of the nearest elements.
template <class T>
void encode_all(Register& codes, const T* values, DataType type, int count) {
  if constexpr (std::is_same_v<T, float>) {
    if (has_16_bits(type)) {
      return with_16_bits(type, [&](auto, auto narrow) {
        for (int i = 0; i < count; i += kLanes<float>)
          narrow(codes.as<u16>() + i, load(values + i));
      });
    }
    if (is_fp8(type) || (is_sub_byte(type) && type != DataType::INT4)) {
      const NarrowFormat format = any_format_of(type);
      for (int i = 0; i < count; i += kLanes<float>) {
        const Vector<u32> lanes = encode_lanes(load(values + i), format);
        store(codes.as<u8>() + i, __builtin_convertvector(lanes, Vector<u8, kLanes<u32>>));
      }
      return;
    }
  }
  const auto each = [&](auto code, DataType known) __attribute__((always_inline)) {
    using Code = decltype(code);
    for (int i = 0; i < count; ++i) codes.as<Code>()[i] = Code(code_of(values[i], known));
  };
  switch (type) {
    case DataType::BOOLEAN:
      return each(u8(), DataType::BOOLEAN);
    case DataType::FLOAT:
      return each(u32(), DataType::FLOAT);
    case DataType::INT32:
      return each(u32(), DataType::INT32);
    default:
      return with_code(type, [&](auto code) { each(code, type); });
  }
}

// Rows of `count` elements. The rows, and the elements of each, are evenly spaced in every tensor.
struct Segment {
  i64 offsets[kMaxEpilogueTensors];  // of the first
  i64 result_offset;
  int rows, count;
};

class Interpreter {
 public:
  // `result` has the type `result_type`, which is FLOAT, DOUBLE, INT32 or INT64.
  Interpreter(const EpilogueArgs& args, const void* result, DataType result_type)
      : args_(args), result_(result), result_type_(result_type) {
    bool is_wide = result_type != DataType::FLOAT;
    for (int i = 0; i < args.instruction_count; ++i) {
      const Instruction& instruction = args.program[i];
      is_wide |=
          held_type(instruction.type) != DataType::FLOAT || bits_of(instruction.arithmetic) == 64;
    }
    only_copies_ = args.instruction_count == 2 && args.program[0].opcode == Opcode::result &&
                   args.program[0].type == result_type && is_held_as_stored(result_type);
    capacity_ = only_copies_ ? 1 << 30 : Register::kBytes / (is_wide ? 8 : 4);
  }

  void run(const ResultTile& tile, i64 row_stride) {
    if (tile.columns == 0) return;
    row_step_ = tile.row_step;
    column_step_ = tile.column_step;
    result_row_stride_ = row_stride;
    const bool rows_are_whole =
        tile.columns <= capacity_ && even_columns(args_, tile, 0) == tile.columns;
    for (i64 r = 0, rows; r < tile.rows; r += rows) {
      Segment first{.result_offset = r * row_stride};
      args_.advance(first.offsets, args_.tensor_count, tile.row + r * row_step_, args_.column_axes,
                    args_.axes);
      rows = rows_are_whole ? even_rows(args_, tile, r) : 1;
      rows_are_whole ? add_rows(first, tile, rows) : add_parts_of_row(first, tile);
    }
    if (count_ > 0) finish_chunk();
  }

 private:
  static constexpr int kMaxSegments = 32;

  i64 row_stride_of(int tensor) const { return row_stride_in(args_, tensor) * row_step_; }

  void add_rows(Segment first, const ResultTile& tile, i64 rows) {
    args_.advance(first.offsets, args_.tensor_count, tile.column, 0, args_.column_axes);
    const int count = int(tile.columns);
    for (i64 r = 0; r < rows;) {
      if (count_ + count > capacity_) finish_chunk();
      Segment& segment = segments_[segment_count_];
      for (int t = 0; t < args_.tensor_count; ++t)
        segment.offsets[t] = first.offsets[t] + r * row_stride_of(t);
      segment.result_offset = first.result_offset + r * result_row_stride_;
      segment.rows = int(lesser<i64>(rows - r, (capacity_ - count_) / count));
      segment.count = count;
      r += segment.rows;
      close_segment();
    }
  }

  void add_parts_of_row(const Segment& row, const ResultTile& tile) {
    for (i64 c = 0; c < tile.columns;) {
      Segment& segment = segments_[segment_count_] = row;
      args_.advance(segment.offsets, args_.tensor_count, tile.column + c * column_step_, 0,
                    args_.column_axes);
      segment.result_offset += c;
      segment.rows = 1;
      segment.count = int(lesser<i64>(even_columns(args_, tile, c), capacity_ - count_));
      c += segment.count;
      close_segment();
    }
  }

  void close_segment() {
    const Segment& segment = segments_[segment_count_++];
    count_ += segment.rows * segment.count;
    if (count_ == capacity_ || segment_count_ == kMaxSegments) finish_chunk();
  }

  void finish_chunk() {
    if (only_copies_) {
      copy_result(args_.program[1].operand);
    } else {
      for (int i = 0; i < args_.instruction_count; ++i) execute(args_.program[i], registers_[i]);
    }
    count_ = segment_count_ = 0;
    has_scalars_ = true;
  }

  void execute(const Instruction& instruction, Register& out) {
    const DataType type = instruction.type;
    switch (instruction.opcode) {
      case Opcode::result:
        return take_result(out, type);
      case Opcode::read:
        return read(out, type, instruction.operand);
      case Opcode::scalar:
        if (has_scalars_) return;
        return with_held(type, [&]<class T>(T) {
          const T value = value_of<T>(args_.scalars[instruction.operand], type);
          for (int i = 0; i < capacity_; ++i) out.as<T>()[i] = value;
        });
      case Opcode::index:
        return each_segment(instruction.operand, out.as<i64>(),
                            [](i64* to, i64 offset, i64 stride, int count) {
                              for (int i = 0; i < count; ++i) to[i] = offset + i * stride;
                            });
      case Opcode::compute:
        return with_held(instruction.arithmetic, [&]<class T>(T) { compute<T>(instruction, out); });
      case Opcode::write:
        return write(registers_[instruction.inputs[0]], type, instruction.operand);
    }
  }

  // Calls visit(its part of `lanes`, offset, stride, count) for each row of a tensor's segments.
  template <class Lane, class Visit>
  HIPDNN_INLINE void each_segment(int tensor, Lane* lanes, const Visit& visit) {
    const i64 stride = args_.tensors[tensor].strides[0] * column_step_;
    const i64 row_stride = row_stride_of(tensor);
    for (int s = 0; s < segment_count_; ++s) {
      const i64 offset = segments_[s].offsets[tensor];
      const int rows = segments_[s].rows, count = segments_[s].count;
      for (int r = 0; r < rows; ++r, lanes += count)
        visit(lanes, offset + r * row_stride, stride, count);
    }
  }

  template <class Code>
  static HIPDNN_INLINE void scatter(Code* to, i64 stride, const Code* from, int count) {
    if (stride == 1) return copy(to, from, count);
    for (int i = 0; i < count; ++i) to[i * stride] = from[i];
  }

  // Straight from the kernel's tile, with no register between.
  void copy_result(int tensor) {
    const i64 stride = args_.tensors[tensor].strides[0] * column_step_;
    const i64 row_stride = row_stride_of(tensor), result_row_stride = result_row_stride_;
    void* const data = args_.tensors[tensor].data;
    with_held(result_type_, [&]<class T>(T) {
      for (int s = 0; s < segment_count_; ++s) {
        const T* from = static_cast<const T*>(result_) + segments_[s].result_offset;
        const int rows = segments_[s].rows, count = segments_[s].count;
        for (int r = 0; r < rows; ++r, from += result_row_stride) {
          const i64 offset = segments_[s].offsets[tensor] + r * row_stride;
          scatter(static_cast<T*>(data) + offset, stride, from, count);
        }
      }
    });
  }

  // Rounds `from`, which holds T, into `out`.
  template <class T>
  void round(Register& out, Register& from, DataType type) {
    encode_all(is_held_as_stored(type) ? out : codes_, from.as<T>(), type, count_);
    if (!is_held_as_stored(type)) decode_all(out, codes_, type, count_);
  }

  void take_result(Register& out, DataType type) {
    const bool is_exact = type == result_type_ && is_held_as_stored(type);
    Register& taken = is_exact ? out : unrounded_;
    const auto take = [&]<class T>(T) {
      T* to = taken.as<T>();
      for (int s = 0; s < segment_count_; ++s) {
        const T* from = static_cast<const T*>(result_) + segments_[s].result_offset;
        const int rows = segments_[s].rows, count = segments_[s].count;
        for (int r = 0; r < rows; ++r, from += result_row_stride_, to += count)
          copy(to, from, count);
      }
      if (!is_exact) round<T>(out, taken, type);
    };
    result_type_ == DataType::INT32 ? take(int()) : with_held(result_type_, take);
  }

  void read(Register& out, DataType type, int tensor) {
    const void* const data = args_.tensors[tensor].data;
    Register& codes = is_held_as_stored(type) ? out : codes_;
    if (is_sub_byte(type)) {
      each_segment(tensor, codes.as<u8>(), [&](u8* to, i64 offset, i64 stride, int count) {
        for (int i = 0; i < count; ++i) to[i] = u8(load_code(data, type, offset + i * stride));
      });
    } else {
      with_code(type, [&]<class Code>(Code) {
        each_segment(tensor, codes.as<Code>(), [&](Code* to, i64 offset, i64 stride, int count) {
          const Code* const from = static_cast<const Code*>(data) + offset;
          if (stride == 1) return copy(to, from, count);
          if (stride == 0) {
            const Vector<Code> same = broadcast(*from);
            for (int i = 0; i + kLanes<Code> < count; i += kLanes<Code>) store(to + i, same);
            if (count >= kLanes<Code>) return store(to + count - kLanes<Code>, same);
          }
          for (int i = 0; i < count; ++i) to[i] = from[i * stride];
        });
      });
    }
    if (!is_held_as_stored(type)) decode_all(out, codes, type, count_);
  }

  void write(Register& values, DataType type, int tensor) {
    Register& codes = is_held_as_stored(type) ? values : codes_;
    if (!is_held_as_stored(type))
      with_held(type, [&]<class T>(T) { encode_all(codes, values.as<T>(), type, count_); });
    if (is_sub_byte(type)) return write_packed(codes, type, tensor);
    with_code(type, [&]<class Code>(Code) {
      each_segment(tensor, codes.as<Code>(), [&](Code* from, i64 offset, i64 stride, int count) {
        scatter(static_cast<Code*>(args_.tensors[tensor].data) + offset, stride, from, count);
      });
    });
  }

  // Only the ends of a contiguous segment can share a byte with another thread's elements.
  void write_packed(Register& codes, DataType type, int tensor) {
    void* const data = args_.tensors[tensor].data;
    const auto flip = [](u8* byte, u8 bits) { __atomic_fetch_xor(byte, bits, __ATOMIC_RELAXED); };
    each_segment(tensor, codes.as<u8>(), [&](u8* from, i64 offset, i64 stride, int count) {
      for (int i = 0; i < count; ++i) {
        if (stride == 1 && i > 0 && i < count - 1) {
          store_code(data, type, offset + i, from[i]);
        } else {
          store_shared_code(data, type, offset + i * stride, from[i], flip);
        }
      }
    });
  }

  // Input number `input` as T.
  template <class T>
  Register& converted(const Instruction& instruction, int input) {
    Register &from = registers_[instruction.inputs[input]], &to = converted_[input];
    const DataType type = args_.program[instruction.inputs[input]].type;
    if (held_type(type) == instruction.arithmetic) return from;
    if (input > 0 && instruction.inputs[input] == instruction.inputs[0]) return converted_[0];
    with_held(type, [&]<class From>(From) {
      for (int i = 0; i < count_; ++i) {
        const From value = from.as<From>()[i];
        to.as<T>()[i] = std::is_same_v<T, i64> ? T(to_integer(value)) : T(value);
      }
    });
    return to;
  }

  template <class T>
  void compute(const Instruction& instruction, Register& out) {
    Register &a = converted<T>(instruction, 0), &b = converted<T>(instruction, 1);
    Register& c = converted<T>(instruction, 2);
    const bool is_exact = instruction.type == instruction.arithmetic;
    const u64 own_line = u64(&out);
    Prefetches none{&own_line};
    loop_of<T>(instruction.formula, kEveryFormula)({(is_exact ? out : unrounded_).as<T>()},
                                                   {a.as<T>()}, {b.as<T>()}, {c.as<T>()},
                                                   instruction.parameters, 1, count_, none);
    if (!is_exact) round<T>(out, unrounded_, instruction.type);
  }

  const EpilogueArgs& args_;
  const void* const result_;
  const DataType result_type_;
  int capacity_;  // the elements in a full chunk
  bool only_copies_;
  i64 row_step_ = 1, column_step_ = 1, result_row_stride_ = 0;
  bool has_scalars_ = false;  // their registers are filled once

  int count_ = 0, segment_count_ = 0;
  Segment segments_[kMaxSegments];
  Register codes_, unrounded_, converted_[3], registers_[kMaxInstructions];
};

// The instruction that reads a bias, if the program only adds that to each row of the result and
// stores the sums, all in float or as 16-bit floats. Else it is null.
const Instruction* bias_of(const EpilogueArgs& args) {
  if (args.instruction_count != 4 || args.tensor_count != 2) return nullptr;
  const auto is_float = [](DataType type) { return type == DataType::FLOAT || has_16_bits(type); };
  const Instruction &result = args.program[0], &read = args.program[1], &sum = args.program[2];
  const bool adds = sum.formula == Formula::ADD && sum.arithmetic == DataType::FLOAT &&
                    sum.inputs[0] != sum.inputs[1] && args.program[3].inputs[0] == 2;
  return adds && result.opcode == Opcode::result && result.type == DataType::FLOAT &&
                 read.opcode == Opcode::read && is_float(read.type) && is_float(sum.type) &&
                 row_stride_in(args, read.operand) == 0
             ? &read
             : nullptr;
}

// Returns false unless the program only stores 16-bit floats. After a shallow GEMM, interpreting
// even that would take a fifth of the time.
bool store_narrowed(const EpilogueArgs& args, const ResultTile& tile, Matrix<const float> values) {
  const DataType type = args.program[0].type;
  if (!has_16_bits(type) || tile.columns % kLanes<float> != 0) return false;
  const Matrix<u16> to = result_in_place<u16>(args, tile, type);
  const i64 rows = to.data ? tile.rows : 0, columns = tile.columns;
  with_16_bits(type, [=](auto, auto narrow) {
    for (i64 r = 0; r < rows; ++r) {
      for (i64 c = 0; c < columns; c += kLanes<float>) narrow(to[r] + c, load(values[r] + c));
    }
  });
  return to.data;
}

}  // namespace

template <class T>
void store_result(const EpilogueArgs& args, const ResultTile& tile, const T* values,
                  i64 row_stride) {
  if constexpr (std::is_same_v<T, float>) {
    if (store_narrowed(args, tile, {values, row_stride})) return;
    if (DirectInterpreter::takes(args, tile)) {
      const auto run_narrow = [&](const ResultTile& part, const float* result) {
        Interpreter(args, result, DataType::FLOAT).run(part, row_stride);
      };
      return DirectInterpreter(args).run(tile, {const_cast<float*>(values), row_stride},
                                         run_narrow);
    }
  }
  constexpr DataType kInteger = sizeof(T) == 4 ? DataType::INT32 : DataType::INT64;
  Interpreter(args, values, std::is_integral_v<T> ? kInteger : kTypeOf<T>).run(tile, row_stride);
}

template void store_result(const EpilogueArgs&, const ResultTile&, const float*, i64);
template void store_result(const EpilogueArgs&, const ResultTile&, const double*, i64);
template void store_result(const EpilogueArgs&, const ResultTile&, const int*, i64);
template void store_result(const EpilogueArgs&, const ResultTile&, const i64*, i64);

PlainResult plain_result(const EpilogueArgs& args, const ResultTile& tile) {
  const Instruction* const bias = bias_of(args);
  const bool only_stores = args.instruction_count == 2 && args.program[0].opcode == Opcode::result;
  if (!only_stores && !bias) return {};
  const Instruction& write = args.program[args.instruction_count - 1];
  const EpilogueArgs::Tensor& tensor = args.tensors[write.operand];
  if (tensor.strides[0] != 1 || tile.column_step != 1 ||
      tile.column % args.sizes[0] + tile.columns > args.sizes[0] ||
      even_rows(args, tile, 0) < tile.rows)
    return {};
  i64 offsets[2] = {};
  args.advance(offsets, args.tensor_count, tile.row, args.column_axes, args.axes);
  args.advance(offsets, args.tensor_count, tile.column, 0, args.column_axes);
  PlainResult result{
      static_cast<char*>(tensor.data) + offsets[write.operand] * (bits_of(write.type) / 8),
      write.type, row_stride_in(args, write.operand) * tile.row_step};
  if (bias) {
    const EpilogueArgs::Tensor& row = args.tensors[bias->operand];
    result.bias = {row.data, bias->type, offsets[bias->operand], row.strides[0]};
  }
  return result;
}

int list_regions(const EpilogueArgs& args, const ResultTile& tile, Region* to) {
  i64 offsets[kMaxEpilogueTensors] = {};
  args.advance(offsets, args.tensor_count, tile.row, args.column_axes, args.axes);
  args.advance(offsets, args.tensor_count, tile.column, 0, args.column_axes);
  int count = 0;
  for (int i = 0; i < args.instruction_count && count < kMaxEpilogueTensors; ++i) {
    const Instruction& instruction = args.program[i];
    if (instruction.opcode != Opcode::read && instruction.opcode != Opcode::write) continue;
    const int t = instruction.operand;
    if (args.tensors[t].strides[0] != 1 || row_stride_in(args, t) == 0) continue;
    to[count++] = Region::of(args.tensors[t].data, bits_of(instruction.type) / 8, offsets[t],
                             row_stride_in(args, t), int(even_rows(args, tile, 0)),
                             int(even_columns(args, tile, 0)));
  }
  return count;
}

void run_pointwise(const EpilogueArgs& args, i64 first, i64 count) {
  store_result<float>(args, {0, first, 1, count}, nullptr, 0);
}

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
