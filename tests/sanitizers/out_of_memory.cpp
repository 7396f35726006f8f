// Makes each allocation of each call fail in turn. The call must report that, and leave its handle
// and descriptors so that it can be made again. Usage: out_of_memory GRAPH...
#include <new>

#include "exercise.hpp"

using namespace client;

namespace {

constexpr int64_t kNever = -1;

thread_local int64_t allocations_left = kNever;
bool recovers = false;  // after one failure; otherwise every later allocation fails too
int64_t failures = 0;

hipdnnStatus_t call_with_ever_more_memory(const std::function<hipdnnStatus_t()>& function) {
  for (int64_t allowed = 0;; ++allowed) {
    allocations_left = allowed;
    const hipdnnStatus_t status = function();
    allocations_left = kNever;
    if (status != HIPDNN_STATUS_ALLOC_FAILED) return status;
    require(last_error().find("out of memory") != std::string::npos, "the error says why");
    ++failures;
  }
}

// All that the library gives for a graph.
std::vector<std::string> use(const std::string& binary) {
  const Handle handle = cpu_handle();
  const std::string text = json_of(from_binary(binary));
  const Descriptor graph = from_json(text);
  const std::string draft = written_by<char>(hipdnnBackendGetDraft_ext, graph);
  const Descriptor plan = load_plan(handle, saved_plan(best_plan(handle, graph)));
  std::vector<std::string> results{text, binary_of(graph), binary_of(from_draft(draft)),
                                   written_by<char>(hipdnnBackendExplainGraph_ext, handle, graph)};
  Tensors tensors(graph_in(binary));
  tensors.execute(handle, plan);
  for (const auto& bytes : tensors.contents()) results.emplace_back(bytes.begin(), bytes.end());
  return results;
}

}  // namespace

void* operator new(size_t bytes) {
  if (allocations_left == 0) {
    if (recovers) allocations_left = kNever;
    throw std::bad_alloc();
  }
  if (allocations_left > 0) --allocations_left;
  return std::malloc(bytes);
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }

int main(int count, char** words) try {
  for (int index = 1; index < count; ++index) {
    const std::string binary = contents_of(words[index]);
    make_call = call_with_ever_more_memory;
    recovers = false;
    const std::vector<std::string> first = use(binary);
    recovers = true;
    const std::vector<std::string> second = use(binary);
    make_call = call_once;
    require(use(binary) == first && first == second, "failures on the way change no result");
  }
  require(failures > 0, "some allocations failed");
  std::printf("%lld calls ran out of memory\n", static_cast<long long>(failures));
} catch (const Refusal&) {
  require(false, "running out of memory gives ALLOC_FAILED, and the next try succeeds");
}
