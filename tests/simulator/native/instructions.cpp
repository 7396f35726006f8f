// The cross-lane instructions, modelled from the vendors' descriptions and from nothing under
// kernels/. A matrix instruction is D = A B + C, with A[i][k], B[k][j] and C[i][j] spread over the
// wave. A slot counts elements through a lane's registers: 16-bit element `slot` is half
// `slot % 2` of register `slot / 2`.
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "machine.hpp"

namespace simulator {
namespace {

struct Place {
  int lane;
  int slot;
};

constexpr int bit(int value, int index) { return value >> index & 1; }

// v_mfma_f32_16x16x16 with f16 or bf16, on 64 lanes. From the table "Matrix element to register
// mapping with no modifiers" that AMD's Matrix Instruction Calculator prints for the instruction.
struct CdnaMfma {
  static constexpr int columns = 16, depth = 16;
  static Place a(int i, int k) { return {16 * (k / 4) + i, 2 * (k / 2 % 2) + k % 2}; }
  static Place b(int k, int j) { return {16 * (k / 4) + j, 2 * (k / 2 % 2) + k % 2}; }
  static Place c(int i, int j) { return {16 * (i / 4) + j, i % 4}; }
};

// The same on gfx90a, where it reads subnormal operands as zeros. From MIOpen's page "MI200 MFMA
// behavior specifics".
struct Cdna2Mfma : CdnaMfma {};

// v_mfma_f32_16x16x8bf16, from the calculator's table for CDNA1.
struct CdnaMfmaK8 : CdnaMfma {
  static constexpr int depth = 8;
  static Place a(int i, int k) { return {16 * (k / 2) + i, k % 2}; }
  static Place b(int k, int j) { return {16 * (k / 2) + j, k % 2}; }
};

// v_wmma_f32_16x16x16 on 32 lanes of gfx11. From the same table, whose formulas are in the gfx11
// class of the calculator's matrix_calculator.py. Lanes 16 to 31 must repeat A and B.
struct Rdna3Wmma {
  static constexpr int columns = 16, depth = 16;
  static Place a(int i, int k) { return {i, k}; }
  static Place b(int k, int j) { return {j, k}; }
  static Place c(int i, int j) { return {16 * i % 32 + j, 16 * i / 32}; }
};

// v_wmma_f32_16x16x16 on 32 lanes of gfx12. From the Wave32 column of the table in section 7.12.2,
// "Matrix Element Storage in VGPRs", of AMD's RDNA4 instruction set guide.
struct Rdna4Wmma {
  static constexpr int columns = 16, depth = 16;
  static int slot(int k) { return 2 * (bit(k, 3) << 1 | bit(k, 1)) + bit(k, 0); }
  static Place a(int i, int k) { return {bit(k, 2) << 4 | i, slot(k)}; }
  static Place b(int k, int j) { return {bit(k, 2) << 4 | j, slot(k)}; }
  static Place c(int i, int j) { return {bit(i, 3) << 4 | j, i & 7}; }
};

// mma.m16n8k16. The inverse of the formulas under figures 79, 81 and 83 in NVIDIA's PTX manual,
// "Matrix Fragments for mma.m16n8k16 with floating point type".
struct NvidiaMma {
  static constexpr int columns = 8, depth = 16;
  static Place a(int i, int k) { return {i % 8 * 4 + k % 8 / 2, k / 8 * 4 + i / 8 * 2 + k % 2}; }
  static Place b(int k, int j) { return {j * 4 + k % 8 / 2, k / 8 * 2 + k % 2}; }
  static Place c(int i, int j) { return {i % 8 * 4 + j / 2, i / 8 * 2 + j % 2}; }
};

// mma.m16n8k8 with .f16. The inverse of the formulas in the same manual's "Matrix Fragments for
// mma.m16n8k8".
struct NvidiaMmaK8 : NvidiaMma {
  static constexpr int depth = 8;
  static Place a(int i, int k) { return {i % 8 * 4 + k / 2, i / 8 * 2 + k % 2}; }
  static Place b(int k, int j) { return {j * 4 + k / 2, k % 2}; }
};

struct MatrixOperands {
  const uint16_t* a;
  const uint16_t* b;
  float* c;
};

template <class Layout, Format format>
float widen(uint16_t bits) {
  constexpr uint16_t exponent = format == Format::f16 ? 0x7c00 : 0x7f80;
  if (std::is_same_v<Layout, Cdna2Mfma> && (bits & exponent) == 0) bits &= 0x8000;
  if (format == Format::f16) return std::bit_cast<_Float16>(bits);
  return std::bit_cast<float>(uint32_t{bits} << 16);
}

template <class Layout, Format format>
void multiply_in_wave(std::span<void* const> operands) {
  const auto lane = [&](int index) { return *static_cast<MatrixOperands*>(operands[index]); };
  if constexpr (std::is_same_v<Layout, Rdna3Wmma>) {
    for (int low = 0; low < 16; ++low) {
      if (std::memcmp(lane(low).a, lane(low + 16).a, 32) != 0 ||
          std::memcmp(lane(low).b, lane(low + 16).b, 32) != 0) {
        fault("the two halves of a gfx11 wave hold different WMMA operands");
      }
    }
  }
  float b[Layout::depth][Layout::columns];
  for (int k = 0; k < Layout::depth; ++k) {
    for (int j = 0; j < Layout::columns; ++j) {
      const Place place = Layout::b(k, j);
      b[k][j] = widen<Layout, format>(lane(place.lane).b[place.slot]);
    }
  }
  for (int i = 0; i < 16; ++i) {
    float row[Layout::columns] = {};
    for (int k = 0; k < Layout::depth; ++k) {
      const Place place = Layout::a(i, k);
      const float a = widen<Layout, format>(lane(place.lane).a[place.slot]);
      for (int j = 0; j < Layout::columns; ++j) row[j] += a * b[k][j];
    }
    for (int j = 0; j < Layout::columns; ++j) {
      const Place place = Layout::c(i, j);
      lane(place.lane).c[place.slot] += row[j];
    }
  }
}

// v_mfma_f32_16x16x4f32, from the calculator's table. Lane 16k + i has A[i][k] and B[k][i].
void multiply_floats_in_wave(std::span<void* const> operands) {
  const auto lane = [&](int index) { return *static_cast<MatrixOperands*>(operands[index]); };
  const auto element = [](const void* operand) { return *static_cast<const float*>(operand); };
  for (int i = 0; i < 16; ++i) {
    for (int j = 0; j < 16; ++j) {
      const Place place = CdnaMfma::c(i, j);
      for (int k = 0; k < 4; ++k)
        lane(place.lane).c[place.slot] += element(lane(16 * k + i).a) * element(lane(16 * k + j).b);
    }
  }
}

template <class Layout>
void join_multiply(Format format, MatrixOperands operands) {
  if (format == Format::f32) return join_wave(multiply_floats_in_wave, &operands);
  join_wave(format == Format::f16 ? multiply_in_wave<Layout, Format::f16>
                                  : multiply_in_wave<Layout, Format::bf16>,
            &operands);
}

struct ShuffleOperands {
  unsigned value, source, result;
};

void shuffle_in_wave(std::span<void* const> operands) {
  for (void* mine : operands) {
    auto& lane = *static_cast<ShuffleOperands*>(mine);
    lane.result = static_cast<ShuffleOperands*>(operands[lane.source % operands.size()])->value;
  }
}

// Each lane gives 0 or 1, and receives them all.
void ballot_in_wave(std::span<void* const> operands) {
  unsigned long all = 0;
  for (size_t lane = 0; lane < operands.size(); ++lane)
    all |= *static_cast<unsigned long*>(operands[lane]) << lane;
  for (void* mine : operands) *static_cast<unsigned long*>(mine) = all;
}

struct LoadOperands {
  unsigned* registers;
  const uint16_t* row;
};

// ldmatrix.m8n8.x4.b16. Lanes 8m to 8m + 7 give the rows of matrix m, which goes to register m.
// Each group of four lanes receives one row, or one column if transposed, two elements a lane.
template <bool transposed>
void load_in_wave(std::span<void* const> operands) {
  const auto lane = [&](int index) { return *static_cast<LoadOperands*>(operands[index]); };
  for (int m = 0; m < 4; ++m) {
    const auto element = [&](int i, int j) -> unsigned {
      return transposed ? lane(8 * m + j).row[i] : lane(8 * m + i).row[j];
    };
    for (int l = 0; l < 32; ++l) {
      lane(l).registers[m] = element(l / 4, l % 4 * 2) | element(l / 4, l % 4 * 2 + 1) << 16;
    }
  }
}

float flushed(float x) { return std::fabs(x) < FLT_MIN ? std::copysign(0.0f, x) : x; }

}  // namespace

void multiply(Matrix instruction, Format format, const void* a, const void* b, float* accumulator) {
  const MatrixOperands operands{static_cast<const uint16_t*>(a), static_cast<const uint16_t*>(b),
                                accumulator};
  switch (instruction) {
    case Matrix::cdna2_mfma:
      return join_multiply<Cdna2Mfma>(format, operands);
    case Matrix::cdna_mfma:
      return join_multiply<CdnaMfma>(format, operands);
    case Matrix::cdna_mfma_k8:
      return join_multiply<CdnaMfmaK8>(format, operands);
    case Matrix::nvidia_mma_k8:
      return join_multiply<NvidiaMmaK8>(format, operands);
    case Matrix::rdna3_wmma:
      return join_multiply<Rdna3Wmma>(format, operands);
    case Matrix::rdna4_wmma:
      return join_multiply<Rdna4Wmma>(format, operands);
    case Matrix::nvidia_mma:
      return join_multiply<NvidiaMma>(format, operands);
  }
}

unsigned read_lane(unsigned value, unsigned lane) {
  ShuffleOperands operands{value, lane, 0};
  join_wave(shuffle_in_wave, &operands);
  return operands.result;
}

unsigned long ballot(bool condition) {
  unsigned long bits = condition;
  join_wave(ballot_in_wave, &bits);
  return bits;
}

void load_matrices(unsigned* four_registers, const void* shared_row, bool transposed) {
  require_shared(shared_row, 16);
  LoadOperands operands{four_registers, static_cast<const uint16_t*>(shared_row)};
  join_wave(transposed ? load_in_wave<true> : load_in_wave<false>, &operands);
}

float fast_exp2(float x) { return flushed(std::exp2(x)); }
float fast_log2(float x) { return std::log2(flushed(x)); }
float fast_reciprocal(float x) { return flushed(1 / flushed(x)); }

}  // namespace simulator
