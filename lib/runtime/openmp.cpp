#include "runtime/openmp.hpp"

#include <pthread.h>

#include <atomic>

#include "runtime/shared_library.hpp"

namespace hipdnn {
namespace {

// GCC's entry point, which LLVM's and Intel's runtimes have too.
using Parallel = void(void (*body)(void*), void* data, unsigned threads, unsigned flags);
using MaxThreads = int();

std::atomic<Parallel*> parallel = nullptr;
std::atomic<MaxThreads*> max_threads = nullptr;

// libgomp hangs in a child whose parent has used it.
[[maybe_unused]] const int fork_handler =
    pthread_atfork(nullptr, nullptr, [] { parallel = nullptr; });

}  // namespace

void share_openmp_threads(const char* library) {
  parallel = nullptr;
  if (!library) return;
  const SharedLibrary host({library}, "Name a library that links OpenMP.");
  max_threads = host.function<MaxThreads>("omp_get_max_threads");
  parallel = host.function<Parallel>("GOMP_parallel");
}

bool run_on_openmp_threads(int threads, void (*body)(void*), void* data) {
  Parallel* const run = parallel;
  if (!run || max_threads.load()() < threads) return false;
  run(body, data, 0, 0);  // The whole team: a smaller one would end the other threads.
  return true;
}

}  // namespace hipdnn
