// Runs a kernel's threads as fibers of the calling thread, one block at a time.
//
// Each wave runs alone from one barrier to the next, so one that misses a barrier gets as far ahead
// as it can. Odd blocks run their waves and lanes in reverse, to show races in either direction.
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <array>
#include <cstring>
#include <mutex>
#include <vector>

#include "machine.hpp"

namespace simulator {
namespace {

constexpr unsigned most_threads = 1024;
constexpr size_t stack_bytes = 256 << 10;
constexpr size_t shared_space = 1 << 20;
constexpr std::array fault_signals = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE};

enum class State { at_barrier, at_wave_operation, done };

struct PendingCopy {
  void* destination;
  std::array<unsigned char, 16> bytes;
  unsigned groups_closed = 0;  // since it started
};

struct Thread {
  jmp_buf context;
  State state;
  WaveOperation* operation;
  std::vector<PendingCopy> copies;
};

// Everything below belongs to the launch that holds the mutex.
std::mutex mutex;
std::array<Thread, most_threads> threads;
std::array<void*, most_threads> operands;
const Entry* entry;
Launch launch;
unsigned block, current;
unsigned char* shared;
jmp_buf scheduler;
sigjmp_buf on_fault;
const char* fault_message;
const void* fault_address;

// `bytes` of memory between unmapped stretches of the same size.
unsigned char* map_guarded(size_t bytes) {
  auto* start = static_cast<unsigned char*>(
      mmap(nullptr, 3 * bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  mprotect(start + bytes, bytes, PROT_READ | PROT_WRITE);
  return start + bytes;
}

// swapcontext would make a system call at every switch, so it only starts the fibers.
void park(State state) {
  threads[current].state = state;
  if (!_setjmp(threads[current].context)) _longjmp(scheduler, 1);
}

void resume(unsigned thread) {
  current = thread;
  if (!_setjmp(scheduler)) _longjmp(threads[thread].context, 1);
}

void thread_main() {
  for (;;) {
    park(State::done);
    threads[current].copies.clear();
    entry->call(launch.argument);
  }
}

void start_fiber(unsigned thread) {
  static std::array<unsigned char*, most_threads> stacks;
  if (!stacks[thread]) stacks[thread] = map_guarded(stack_bytes);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stacks[thread];
  context.uc_stack.ss_size =
      stack_bytes - thread % 64 * 1088;  // spreads them over the cache's sets
  makecontext(&context, thread_main, 0);
  current = thread;
  if (!_setjmp(scheduler)) setcontext(&context);
}

unsigned in_order(unsigned index, unsigned count) { return block % 2 ? count - 1 - index : index; }

// Runs a wave until it is done or at a barrier.
State run_wave(unsigned first) {
  const unsigned lanes = model().lanes;
  const Thread& leader = threads[first];
  for (;;) {
    for (unsigned lane = 0; lane < lanes; ++lane) resume(first + in_order(lane, lanes));
    for (current = first; current < first + lanes; ++current) {
      const Thread& thread = threads[current];
      if (thread.state != leader.state ||
          (thread.state == State::at_wave_operation && thread.operation != leader.operation)) {
        fault("divergence: only part of a wave reached a barrier, shuffle or matrix instruction");
      }
    }
    if (leader.state != State::at_wave_operation) return leader.state;
    current = first;
    leader.operation({&operands[first], lanes});
  }
}

void run_block() {
  std::memset(shared - 4096, poison, 4096 + launch.shared_bytes);
  const unsigned waves = launch.threads / model().lanes;
  for (unsigned done = 0; done < waves;) {
    for (unsigned wave = 0; wave < waves; ++wave) {
      done += run_wave(in_order(wave, waves) * model().lanes) == State::done;
    }
    if (done != 0 && done != waves) fault("divergence: only part of a block reached a barrier");
  }
}

// Turns the signals of a faulting kernel into a jump to `on_fault`.
class FaultHandlers {
 public:
  FaultHandlers() {
    static unsigned char* const stack = map_guarded(stack_bytes);
    const stack_t ours{.ss_sp = stack, .ss_flags = 0, .ss_size = stack_bytes};
    sigaltstack(&ours, &previous_stack_);
    struct sigaction action = {};
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    action.sa_sigaction = [](int signal, siginfo_t* info, void*) {
      fault_address = info->si_addr;
      fault(signal == SIGSEGV  ? nullptr
            : signal == SIGFPE ? "integer division by zero"
                               : "a misaligned access, or an index outside an array");
    };
    for (int signal : fault_signals) sigaction(signal, &action, &previous_[signal]);
  }
  ~FaultHandlers() {
    for (int signal : fault_signals) sigaction(signal, &previous_[signal], nullptr);
    sigaltstack(&previous_stack_, nullptr);
  }

 private:
  stack_t previous_stack_;
  struct sigaction previous_[NSIG];
};

std::string describe_fault() {
  const auto offset = static_cast<const unsigned char*>(fault_address) - shared;
  const std::string what =
      fault_message ? fault_message
      : offset >= 0 && size_t(offset) < shared_space
          ? "out-of-bounds access at byte " + std::to_string(offset) + " of shared memory"
          : "out-of-bounds access at " + describe_address(fault_address);
  return what + " (block " + std::to_string(block) + ", thread " + std::to_string(current) + ")";
}

}  // namespace

std::string run(const Function& function, const Launch& requested, int current_gpu) {
  if (function.gpu != current_gpu) return "the kernel belongs to another GPU than the current one";
  if (requested.blocks == 0 || requested.blocks >> 31) return "the grid's size is out of range";
  if (requested.threads == 0 || requested.threads % model().lanes) return "a wave is incomplete";
  if (requested.threads > std::min(most_threads, function.entry->max_threads)) {
    return "more threads than the kernel's launch bounds";
  }
  if (requested.shared_bytes > unsigned(function.shared_limit)) return "too much shared memory";

  const std::lock_guard lock(mutex);
  static unsigned char* const shared_end = map_guarded(shared_space) + shared_space;
  entry = function.entry;
  launch = requested;
  shared = shared_end - (launch.shared_bytes + 15) / 16 * 16;
  const FaultHandlers handlers;
  if (sigsetjmp(on_fault, 1)) return describe_fault();
  for (unsigned thread = 0; thread < launch.threads; ++thread) start_fiber(thread);
  for (block = 0; block < launch.blocks; ++block) run_block();
  return find_overrun();
}

void fault(const char* message) {
  fault_message = message;
  siglongjmp(on_fault, 1);
}

void join_wave(WaveOperation* operation, void* lane_operands) {
  threads[current].operation = operation;
  operands[current] = lane_operands;
  park(State::at_wave_operation);
}

void require_shared(const void* address, size_t bytes) {
  const auto* first = static_cast<const unsigned char*>(address);
  if (first < shared || first + bytes > shared + launch.shared_bytes) {
    fault("out-of-bounds access to shared memory");
  }
  if (size_t(address) % bytes != 0) fault("a misaligned access to shared memory");
}

unsigned thread_index() { return current; }
unsigned block_index() { return block; }
unsigned char* shared_memory() { return shared; }
void barrier() { park(State::at_barrier); }

void start_copy(void* destination, const void* source) {
  PendingCopy copy{destination, {}};
  require_shared(destination, copy.bytes.size());
  if (size_t(source) % copy.bytes.size() != 0) fault("a misaligned asynchronous copy");
  if (source) std::memcpy(copy.bytes.data(), source, copy.bytes.size());
  std::memset(destination, poison, copy.bytes.size());  // it may land at any time from now
  threads[current].copies.push_back(copy);
}

void finish_copies() {
  for (const PendingCopy& copy : threads[current].copies) {
    std::memcpy(copy.destination, copy.bytes.data(), copy.bytes.size());
  }
  threads[current].copies.clear();
}

void close_copy_group() {
  for (PendingCopy& copy : threads[current].copies) ++copy.groups_closed;
}

void finish_copy_groups(unsigned pending) {
  std::erase_if(threads[current].copies, [&](const PendingCopy& copy) {
    if (copy.groups_closed <= pending) return false;
    std::memcpy(copy.destination, copy.bytes.data(), copy.bytes.size());
    return true;
  });
}

}  // namespace simulator
