#include "runtime/openmp.hpp"

#include <pthread.h>

#include <string>

#include "runtime/shared_library.hpp"

namespace hipdnn {
namespace {

struct OpenMp {
  std::string library;
  // GCC's entry point, which LLVM's and Intel's runtimes have too.
  void (*parallel)(void (*body)(void*), void* data, unsigned threads, unsigned flags) = nullptr;
  int (*max_threads)() = nullptr;
};

thread_local OpenMp last_named;
thread_local bool is_shared = false;

// libgomp hangs in a child whose parent has used it.
bool is_forked = false;
[[maybe_unused]] const int openmp_fork_handler =
    pthread_atfork(nullptr, nullptr, [] { is_forked = true; });

}  // namespace

void share_openmp_threads(const char* library) {
  is_shared = false;
  if (!library || is_forked) return;
  if (!last_named.parallel || last_named.library != library) {
    const SharedLibrary host({library}, "Name a library that links OpenMP.");
    last_named = {library,
                  host.function<void(void (*)(void*), void*, unsigned, unsigned)>("GOMP_parallel"),
                  host.function<int()>("omp_get_max_threads")};
  }
  is_shared = true;
}

bool run_on_openmp_threads(int threads, void (*body)(void*), void* data) {
  if (!is_shared || last_named.max_threads() < threads) return false;
  last_named.parallel(body, data, 0, 0);  // The whole team: a smaller one would end the others.
  return true;
}

}  // namespace hipdnn
