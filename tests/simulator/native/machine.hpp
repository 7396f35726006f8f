// The simulated GPUs, as the stand-in CUDA and HIP libraries see them.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

#include "lanes.h"

namespace simulator {

constexpr int gpu_count = 2;
constexpr unsigned char poison = 0xff;  // NaN in every float format

struct Model {
  std::string arch;
  int lanes;
  int multiprocessors;
  int shared_bytes;
  int l2_bytes;
};

// The GPU that SIMULATOR_TARGET names.
const Model& model();

// Memory starts as poison, and has poison and then unmapped pages on both sides.
void* allocate(size_t bytes, int gpu);
bool release(void* pointer);
std::optional<int> gpu_of(const void* pointer);
// False for a range that starts in an allocation and runs past its end.
bool in_bounds(const void* pointer, size_t bytes);
// Describes and repairs any write to the poison after an allocation. Empty if there was none.
std::string find_overrun();
// Where an address lies relative to the nearest allocation.
std::string describe_address(const void* address);

struct Function {
  const Entry* entry;
  int gpu;
  int shared_limit;
};

// `image` is what the stand-in compiler returned.
void* load_module(const void* image);
const Entry* find_entry(void* module, const std::string& name);

struct Launch {
  unsigned blocks, threads, shared_bytes;
  const void* argument;
};

// Runs the kernel to its end. Returns what went wrong, or nothing.
std::string run(const Function& function, const Launch& launch, int current_gpu);

// For the instruction models. join_wave() parks the lane until its whole wave has joined with the
// same operation, which is then applied once to every lane's operands.
using WaveOperation = void(std::span<void* const> operands);
void join_wave(WaveOperation* operation, void* operands);
void require_shared(const void* address, size_t bytes);
[[noreturn]] void fault(const char* message);

}  // namespace simulator
