// The library's own threads. They start on first use, serve any number of calling threads at once,
// and start afresh in a forked child.
#pragma once

#include <cstdint>

namespace hipdnn {

// The threads for a plan that the calling thread makes now: see hipdnnGetNumThreads_ext. Throws
// invalid() for a bad HIPDNN_NUM_THREADS.
int thread_count();

// A count of 0 unsets each. The local one is the calling thread's.
void set_thread_count(int64_t count);
void set_local_thread_count(int64_t count);

using TaskFunction = void (*)(const void* context, int64_t task, int worker);

void parallel_for(int64_t tasks, int workers, TaskFunction function, const void* context);

// Calls body(task, worker) for each task, and returns when all are done. Tasks are handed out in
// order to at most `workers` threads, the caller among them. Each thread has its own `worker` below
// that number, which can index scratch memory. The body must not throw.
template <class Body>
void parallel_for(int64_t tasks, int workers, const Body& body) {
  const TaskFunction function = [](const void* context, int64_t task, int worker) {
    (*static_cast<const Body*>(context))(task, worker);
  };
  parallel_for(tasks, workers, function, &body);
}

}  // namespace hipdnn
