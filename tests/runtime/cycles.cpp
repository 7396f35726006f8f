// Creates and destroys a handle and all that leads to a plan, 100,000 times, and prints how many
// more bytes of the heap are then in use. A leak checker would miss what a growing table holds.
// Usage: cycles GRAPH
#include <malloc.h>

#include "../sanitizers/client.hpp"

using namespace client;

namespace {

void cycle(const std::string& graph, int times) {
  for (int done = 0; done < times; ++done) {
    const Handle handle = cpu_handle();
    load_plan(handle, saved_plan(best_plan(handle, from_binary(graph))));
  }
}

long long bytes_in_use() { return mallinfo2().uordblks + mallinfo2().hblkhd; }

}  // namespace

int main(int, char** words) {
  std::set_terminate([] { require(false, "every call succeeds"); });
  const std::string graph = contents_of(words[1]);
  cycle(graph, 100);
  const long long before = bytes_in_use();
  cycle(graph, 100'000);
  std::printf("%lld\n", bytes_in_use() - before);
}
