// The OpenMP threads of a host such as PyTorch. They spin for milliseconds after each of its
// operations, so threads of our own would share the cores with them.
#pragma once

namespace hipdnn {

// For the calling thread. `library` links OpenMP, and null stops the sharing. A forked child never
// shares.
void share_openmp_threads(const char* library);

// Calls body(data) on each thread of the caller's OpenMP team. Returns false, having done nothing,
// unless the threads are shared and there are at least `threads` of them.
bool run_on_openmp_threads(int threads, void (*body)(void*), void* data);

}  // namespace hipdnn
