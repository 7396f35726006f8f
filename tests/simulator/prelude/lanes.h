// What a simulated lane can ask of the machine. Kernels include this, so it includes nothing.
#pragma once

namespace simulator {

// A kernel, as compile_kernel.py exports it under the name simulated_NAME.
struct Entry {
  void (*call)(const void* argument);
  unsigned long argument_bytes;
  unsigned max_threads;
};

template <auto kernel, class Argument>
constexpr Entry make_entry(void (*)(Argument), unsigned max_threads, unsigned /* blocks */) {
  return {[](const void* argument) { kernel(*static_cast<const Argument*>(argument)); },
          sizeof(Argument), max_threads};
}

unsigned thread_index();
unsigned block_index();
unsigned char* shared_memory();

// Every thread of the block must arrive.
void barrier();

// Every lane of the wave must arrive at these.
enum class Matrix {
  cdna2_mfma,
  cdna_mfma,
  cdna_mfma_k8,
  rdna3_wmma,
  rdna4_wmma,
  nvidia_mma,
  nvidia_mma_k8
};
enum class Format { f16, bf16, f32 };
void multiply(Matrix instruction, Format format, const void* a, const void* b, float* accumulator);
unsigned read_lane(unsigned value, unsigned lane);  // `lane` wraps at the wave's width
unsigned long ballot(bool condition);               // a bit for each lane
void load_matrices(unsigned* four_registers, const void* shared_row, bool transposed);

// A 16-byte copy that lands when this thread calls finish_copies(). A null source gives zeros.
void start_copy(void* shared, const void* global);
void finish_copies();
// The same for the copies of every closed group but the last `pending`.
void close_copy_group();
void finish_copy_groups(unsigned pending);

// The hardware's fast functions, which flush subnormal inputs and results to zero.
float fast_exp2(float x);
float fast_log2(float x);
float fast_reciprocal(float x);

// Lanes run one at a time, so every update is atomic.
template <class T>
T atomic_add(T* address, T value) {
  const T old = *address;
  *address = old + value;
  return old;
}

template <class T>
T atomic_max(T* address, T value) {
  const T old = *address;
  *address = old < value ? value : old;
  return old;
}

}  // namespace simulator

#define HIPDNN_KERNEL(threads, blocks)
#define HIPDNN_GRID_CONSTANT
#define HIPDNN_SHARED_MEMORY(name) unsigned char* name = simulator::shared_memory()
