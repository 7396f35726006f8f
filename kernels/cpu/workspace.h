// Lays out a kernel's workspace, and runs its tasks on it. A layout is a class whose constructor
// takes its pieces from an Arena.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/attention/kernels.h"
#include "cpu/matrix.h"
#include "runtime/thread_pool.hpp"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

// Hands out consecutive pieces of a workspace, each aligned to a cache line. Laying out a null
// workspace measures it, so one piece of code gives both the size and the addresses.
class Arena {
 public:
  explicit Arena(std::byte* base = nullptr) : base_(reinterpret_cast<uintptr_t>(base)) {}

  size_t used() const { return used_; }

  template <class T>
  T* array(i64 count) {
    T* const piece = reinterpret_cast<T*>(base_ + used_);
    used_ += round_up(count * sizeof(T), kCacheLineBytes);
    return piece;
  }

  // Rows hold whole vectors, and are an odd number of cache lines apart so that a column spreads
  // over all of the cache's sets.
  template <class T>
  Matrix<T> matrix(i64 rows, int columns) {
    constexpr int kPerLine = kCacheLineBytes / sizeof(T);
    const i64 stride = i64(ceil_div(columns, kPerLine) | 1) * kPerLine;
    return {array<T>(rows * stride), stride};
  }

 private:
  uintptr_t base_;
  size_t used_ = 0;
};

template <class Layout, class Job>
size_t bytes_of(const Job& job) {
  Arena arena;
  [[maybe_unused]] const Layout layout(arena, job);
  return arena.used();
}

template <class Layout, class Job>
Layout lay_out(std::byte* memory, const Job& job) {
  Arena arena(memory);
  return Layout(arena, job);
}

// In place of FlushSubnormals, for a kernel whose results may well be subnormal.
struct KeepSubnormals {};

// A workspace: what all workers share, and then the scratch memory of each.
template <class Shared, class Scratch, class Job, class Subnormals = FlushSubnormals>
class Workspace {
 public:
  static WorkspaceBytes measure(const Job& job) {
    return {bytes_of<Shared>(job), bytes_of<Scratch>(job)};
  }

  Workspace(const Job& job, std::byte* memory)
      : shared(lay_out<Shared>(memory, job)), job_(job), memory_(memory), bytes_(measure(job)) {}

  // Calls body(task, worker, scratch) for each task, and returns when all are done.
  template <class Body>
  void run(i64 tasks, const Body& body) const {
    parallel_for(tasks, job_.tiling.workers, [&](i64 task, int worker) {
      [[maybe_unused]] const Subnormals subnormals{};
      std::byte* const scratch = memory_ + bytes_.shared + worker * bytes_.per_worker;
      body(task, worker, lay_out<Scratch>(scratch, job_));
    });
  }

  const Shared shared;

 private:
  const Job& job_;
  std::byte* memory_;
  WorkspaceBytes bytes_;
};

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
