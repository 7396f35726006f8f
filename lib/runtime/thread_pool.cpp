#include "runtime/thread_pool.hpp"

#include <pthread.h>
#include <sched.h>
#include <signal.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <thread>

#include "runtime/cpus.hpp"
#include "runtime/openmp.hpp"
#include "runtime/shared_library.hpp"
#include "support/error.hpp"

namespace hipdnn {
namespace {

constexpr int kMaxThreads = 1024;

// Waking a sleeping thread takes tens of microseconds, so a thread polls for about as long as a few
// wake-ups before it sleeps. That bridges the phases of a kernel, and calls made back to back.
constexpr std::chrono::microseconds kPollTime{100};

template <class Condition>
bool poll(const Condition& condition) {
  const auto deadline = std::chrono::steady_clock::now() + kPollTime;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }
  return true;
}

// Linux often wakes a thread on its waker's processor, and takes milliseconds to move it to an idle
// one. That halves the speed of a short call, so a helper steps off by itself.
void leave_processor(int processor) {
  cpu_set_t allowed;
  if (processor < 0 || sched_getcpu() != processor) return;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(processor, &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0)
    sched_setaffinity(0, sizeof allowed, &allowed);
}

// One call of parallel_for. It lives on its caller's stack.
struct Job {
  TaskFunction function;
  const void* context;
  int64_t tasks;
  int workers;

  std::atomic<int64_t> next_task = 0;
  std::atomic<int> helping = 0;  // pool threads that are inside work(), or OpenMP's that came
  int joined = 1;                // workers so far; the caller is worker 0
  Job* next_open = nullptr;
  int callers_processor = -1;
  pthread_t caller = pthread_self();

  void work(int worker) {
    for (int64_t task; (task = next_task.fetch_add(1, std::memory_order_relaxed)) < tasks;) {
      function(context, task, worker);
    }
  }
};

// A caller works on its own job and waits only for tasks that a helper has begun, so it finishes
// even when the pool's threads are all busy, or could not be started.
class Pool {
 public:
  void run(Job& job) {
    open(job);
    job.work(0);
    {
      const std::lock_guard lock(mutex_);
      close(job);
    }
    const auto done = [&] { return job.helping == 0; };
    if (poll(done)) return;
    std::unique_lock lock(mutex_);
    helper_left_.wait(lock, done);
  }

 private:
  void open(Job& job) {
    {
      const std::lock_guard lock(mutex_);
      if (threads_ < job.workers - 1) grow(job.workers - 1);
      job.next_open = open_jobs_;
      open_jobs_ = &job;
    }
    for (int helper = 1; helper < job.workers; ++helper) job_opened_.notify_one();
  }

  // Lets no more helpers join. The caller holds the mutex.
  void close(const Job& job) {
    if (open_jobs_ == &job) open_jobs_ = job.next_open;
    for (Job* other = open_jobs_; other; other = other->next_open) {
      if (other->next_open == &job) other->next_open = job.next_open;
    }
  }

  void grow(int threads) {
    // New threads inherit the signal mask, which leaves signals to the application's threads.
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    try {
      const cpu_set_t cpus = usable_cpus();
      for (; threads_ < threads; ++threads_) {
        std::thread worker([this] { serve(); });
        pthread_setaffinity_np(worker.native_handle(), sizeof cpus, &cpus);
        worker.detach();
      }
    } catch (const std::exception&) {
      // The system has no more threads to give. Those that exist do the same work.
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  }

  [[noreturn]] void serve() {
    const auto job_is_open = [this] { return open_jobs_ != nullptr; };
    for (;;) {
      std::unique_lock lock(mutex_, std::defer_lock);
      if (!poll([&] { return job_is_open() && lock.try_lock(); })) lock.lock();
      job_opened_.wait(lock, job_is_open);
      Job& job = *open_jobs_;
      const int worker = job.joined++;
      ++job.helping;
      if (job.joined == job.workers) close(job);
      lock.unlock();

      leave_processor(job.callers_processor);
      job.work(worker);

      lock.lock();
      close(job);
      if (--job.helping == 0) helper_left_.notify_all();  // from here on, the job may be gone
    }
  }

  std::mutex mutex_;
  std::condition_variable job_opened_, helper_left_;
  std::atomic<Job*> open_jobs_ = nullptr;  // written under the mutex, and polled without it
  int threads_ = 0;
};

// Never destroyed, since its threads outlive main(). A forked child has none of those threads and
// may have inherited a locked mutex, so it abandons its parent's pool.
std::atomic<Pool*> current_pool = nullptr;
[[maybe_unused]] const int fork_handler =
    pthread_atfork(nullptr, nullptr, [] { current_pool = nullptr; });

Pool& pool() {
  Pool* existing = current_pool;
  if (existing) return *existing;
  auto fresh = std::make_unique<Pool>();
  return current_pool.compare_exchange_strong(existing, fresh.get()) ? *fresh.release() : *existing;
}

std::atomic<int> chosen_count = 0;
thread_local int local_count = 0;

int checked_count(int64_t count) {
  if (count < 0 || count > kMaxThreads)
    invalid("the number of threads is ", count, ", but must be from 0 to ", kMaxThreads);
  return int(count);
}

// The variable is OpenMP's, so a value that it would ignore is no error. A list's first entry
// counts.
int default_count() {
  const char* setting = std::getenv("OMP_NUM_THREADS");
  const long count = setting ? std::strtol(setting, nullptr, 10) : 0;
  return int(std::min<long>(count > 0 ? count : usable_cpu_count(), kMaxThreads));
}

}  // namespace

void set_thread_count(int64_t count) { chosen_count = checked_count(count); }
void set_local_thread_count(int64_t count) { local_count = checked_count(count); }

int thread_count() {
  const int chosen = chosen_count;
  const int own = chosen ? chosen : int(environment_count("HIPDNN_NUM_THREADS", kMaxThreads));
  if (local_count) return own ? std::min(local_count, own) : local_count;
  return own ? own : default_count();
}

void parallel_for(int64_t tasks, int workers, TaskFunction function, const void* context) {
  Job job{function, context, tasks, int(std::min<int64_t>(workers, tasks))};
  if (job.workers <= 1) return job.work(0);
  job.callers_processor = sched_getcpu();
  const auto join = [](void* data) {
    Job& shared = *static_cast<Job*>(data);
    if (!pthread_equal(pthread_self(), shared.caller)) leave_processor(shared.callers_processor);
    if (const int worker = shared.helping++; worker < shared.workers) shared.work(worker);
  };
  if (!run_on_openmp_threads(job.workers, join, &job)) pool().run(job);
}

}  // namespace hipdnn
