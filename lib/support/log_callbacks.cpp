#include "support/log_callbacks.hpp"

#include <pthread.h>
#include <signal.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>

#include "support/error.hpp"

namespace hipdnn {
namespace {

// A slow callback never holds up the library: past this many, messages are counted and dropped.
constexpr size_t kMaxQueued = 65536;
constexpr std::chrono::seconds kWaitAtExit{2};

struct Subscriber {
  const LogCallback callback;
  hipdnnSeverity_t level = HIPDNN_SEV_OFF;
  bool is_async = false;
  bool is_cancelled = false;  // calls that have not begun are dropped
  size_t unfinished_calls = 0;
  size_t dropped_messages = 0;
};

struct Call {
  std::shared_ptr<Subscriber> subscriber;
  hipdnnSeverity_t severity;
  std::string message;
};

thread_local const Subscriber* running_callback = nullptr;
thread_local DeferredCallbacks* deferral = nullptr;

// No callback runs under its lock.
class Dispatcher {
 public:
  // Never destroyed, since other threads and exit handlers log after main().
  static Dispatcher& instance() {
    static Dispatcher* const dispatcher = new Dispatcher;
    return *dispatcher;
  }

  void add(LogCallback callback, hipdnnSeverity_t level, bool is_async) {
    const Lock lock(mutex_);
    if (is_async) start_worker();
    auto found = find(callback);
    if (found == subscribers_.end())
      found = subscribers_.insert(found, std::make_shared<Subscriber>(Subscriber{callback}));
    (*found)->level = level;
    (*found)->is_async = is_async;
  }

  void remove(LogCallback callback) {
    Lock lock(mutex_);
    const auto found = find(callback);
    if (found == subscribers_.end()) invalid("that callback and user pointer are not registered");
    const std::shared_ptr<Subscriber> subscriber = *found;
    subscribers_.erase(found);
    subscriber->level = HIPDNN_SEV_OFF;
    if (running_callback) {
      subscriber->is_cancelled = true;
    } else {
      call_ended_.wait(lock, [&] { return subscriber->unfinished_calls == 0; });
    }
  }

  void send(hipdnnSeverity_t severity, std::string_view message) {
    Lock lock(mutex_);
    // A copy, since the list may change while a callback runs.
    for (const std::shared_ptr<Subscriber>& subscriber : Subscribers(subscribers_)) {
      if (severity < subscriber->level) continue;
      Call call{subscriber, severity, std::string(message)};
      if (subscriber->is_async) {
        enqueue(std::move(call));
      } else {
        ++subscriber->unfinished_calls;
        run(call, lock);
      }
    }
  }

 private:
  using Lock = std::unique_lock<std::mutex>;
  using Subscribers = std::vector<std::shared_ptr<Subscriber>>;

  Dispatcher() {
    pthread_atfork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); },
                   [] { instance().restart_in_child(); });
  }

  Subscribers::iterator find(LogCallback callback) {
    return std::find_if(subscribers_.begin(), subscribers_.end(),
                        [&](const auto& each) { return each->callback == callback; });
  }

  void run(const Call& call, Lock& lock) {
    Subscriber& subscriber = *call.subscriber;
    if (!subscriber.is_cancelled) {
      lock.unlock();
      running_callback = &subscriber;
      try {
        subscriber.callback.function(subscriber.callback.user, call.severity, call.message.c_str());
      } catch (...) {  // The library's call is not at fault.
      }
      running_callback = nullptr;
      lock.lock();
    }
    --subscriber.unfinished_calls;
    call_ended_.notify_all();
  }

  void enqueue(Call call) {
    if (is_exiting_) return;
    Subscriber& subscriber = *call.subscriber;
    if (queue_.size() >= kMaxQueued) {
      ++subscriber.dropped_messages;
      return;
    }
    start_worker();
    if (const size_t dropped = std::exchange(subscriber.dropped_messages, 0))
      call.message += concat(" (", dropped, " earlier messages were dropped: the queue was full)");
    queue_.push_back(std::move(call));
    ++subscriber.unfinished_calls;
    call_queued_.notify_one();
  }

  void start_worker() {
    if (has_worker_) return;
    std::thread([this] { work(); }).detach();
    has_worker_ = true;
    std::atexit([] { instance().finish(); });
  }

  void work() {
    sigset_t all;  // Signals are for the program's own threads.
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    for (Lock lock(mutex_);;) {
      call_queued_.wait(lock, [&] { return !queue_.empty(); });
      const Call call = std::move(queue_.front());
      queue_.pop_front();
      run(call, lock);
    }
  }

  // Delivers what is queued. Nothing follows, since the callbacks' data is about to be destroyed.
  void finish() {
    Lock lock(mutex_);
    is_exiting_ = true;
    const auto is_busy = [](const auto& each) { return each->is_async && each->unfinished_calls; };
    if (!running_callback) {
      call_ended_.wait_for(lock, kWaitAtExit, [&] {
        return std::none_of(subscribers_.begin(), subscribers_.end(), is_busy);
      });
    }
    for (const Call& call : queue_) call.subscriber->is_cancelled = true;
  }

  // The child keeps the callbacks, but has none of the threads that ran or awaited their calls.
  void restart_in_child() {
    queue_.clear();
    has_worker_ = false;
    for (const auto& each : subscribers_) each->unfinished_calls = each.get() == running_callback;
    std::construct_at(&call_queued_);
    std::construct_at(&call_ended_);
    mutex_.unlock();
  }

  std::mutex mutex_;
  std::condition_variable call_queued_, call_ended_;
  Subscribers subscribers_;
  std::deque<Call> queue_;
  bool has_worker_ = false;
  bool is_exiting_ = false;
};

}  // namespace

void add_log_callback(LogCallback callback, hipdnnSeverity_t level, bool is_async) {
  Dispatcher::instance().add(callback, level, is_async);
}

void remove_log_callback(LogCallback callback) { Dispatcher::instance().remove(callback); }

void send_to_callbacks(hipdnnSeverity_t severity, std::string_view message) noexcept {
  if (running_callback) return;
  try {
    if (deferral) {
      deferral->messages_.emplace_back(severity, message);
    } else {
      Dispatcher::instance().send(severity, message);
    }
  } catch (...) {  // Out of memory or of threads, and with nowhere to say so.
  }
}

DeferredCallbacks::DeferredCallbacks() {
  if (!deferral) deferral = this;
}

DeferredCallbacks::~DeferredCallbacks() {
  if (deferral != this) return;
  deferral = nullptr;
  for (const auto& [severity, message] : messages_) send_to_callbacks(severity, message);
}

}  // namespace hipdnn
