// Eight threads, each with its own handle, plan and run at once. Usage: threads GRAPH...
#include <barrier>
#include <thread>

#include "exercise.hpp"

using namespace client;

namespace {

using Results = std::vector<std::vector<std::vector<uint8_t>>>;  // each graph's tensors

// On the default device. A GPU, which is simulated, only loads its kernels.
Results plan_and_run(const std::vector<std::string>& graphs) {
  hipdnnHandle_t made;
  call(hipdnnCreate, &made);
  const Handle handle(made);
  const char* device;
  call(hipdnnGetDevice_ext, made, &device);
  Results results;
  for (const std::string& binary : graphs) {
    const Descriptor plan = best_plan(handle, from_binary(binary));
    Tensors tensors(graph_in(binary));
    if (device == std::string_view("cpu")) tensors.execute(handle, plan);
    results.push_back(tensors.contents());
  }
  return results;
}

// The threads go first, so that they race for all that the library sets up on first use.
void race(const std::vector<std::string>& graphs) {
  constexpr int kThreads = 8;
  std::vector<Results> results(kThreads);
  std::barrier start(kThreads);
  std::vector<std::thread> threads;
  for (Results& own : results) {
    threads.emplace_back([&] {
      start.arrive_and_wait();
      own = plan_and_run(graphs);
    });
  }
  for (std::thread& thread : threads) thread.join();
  const Results serial = plan_and_run(graphs);
  for (const Results& own : results) require(own == serial, "results equal the serial ones");
}

}  // namespace

int main(int count, char** words) {
  std::set_terminate([] { require(false, "every call succeeds"); });
  std::vector<std::string> graphs;
  for (int index = 1; index < count; ++index) graphs.push_back(contents_of(words[index]));
  race(graphs);
}
