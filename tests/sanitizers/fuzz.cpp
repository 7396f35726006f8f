// The fuzzers, for libFuzzer. Usage: fuzz --NAME [libFuzzer's flags] [corpus folders or inputs]
#include <random>

#include "api/boundary.hpp"
#include "calls.hpp"
#include "exercise.hpp"
#include "graph/codec.hpp"
#include "graph/draft.hpp"
#include "mutate.hpp"
#include "planner/saved_plan.hpp"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);

namespace client {
namespace {

const Handle& cpu() {
  static const Handle& handle = *new Handle(cpu_handle());
  return handle;
}

void read_binary(std::string_view data) { exercise_graph(cpu(), from_binary(data)); }
void read_json(std::string_view data) { exercise_graph(cpu(), from_json(data)); }

void read_plan(std::string_view data) {
  size_t size;
  succeeded(hipdnnBackendDescribeSavedPlan_ext(bytes_of(data), data.size(), 0, &size, nullptr));
  exercise_plan(cpu(), data);
}

void read_draft(std::string_view data) {
  const std::string draft = std::string(data).c_str();  // the entry points stop at a NUL
  size_t nodes = 0, tensors = 0;
  succeeded(hipdnn::guarded([&] {
    const hipdnn::Graph given = hipdnn::from_draft(draft);
    nodes = given.nodes.size();
    tensors = given.tensors.size();
  }));
  std::vector<int64_t> order(std::max<size_t>(nodes, 1));
  const bool is_sorted = succeeded(hipdnnBackendSortDraft_ext(draft.c_str(), nodes, order.data()));

  const Descriptor graph = from_draft(draft);
  require(is_sorted, "a draft that can be completed can be sorted");
  std::vector<char> report(HIPDNN_INFERRED_ENTRY_LENGTH_EXT * (nodes + tensors + 1));
  hipdnnBackendDescriptor_t made;
  size_t size;
  require(succeeded(hipdnnBackendCreateAndInferGraph_ext(&made, draft.c_str(), report.size(), &size,
                                                         report.data())),
          "the report fits the room that the header asks for");
  require(binary_of(Descriptor(made)) == binary_of(graph), "the report changes nothing");
  written_by<char>(hipdnnBackendGetDraft_ext, graph);
  exercise_graph(cpu(), graph);
}

// Each of its three readers is tried, whatever the others say.
void read_container(std::string_view data) {
  int flags;
  succeeded(hipdnnBackendGetSerializedBinaryContents_ext(bytes_of(data), data.size(), &flags));
  try {
    read_plan(data);
  } catch (const Refusal&) {
  }
  read_binary(data);
}

std::string text_of(const hipdnn::Bytes& bytes) { return {bytes.begin(), bytes.end()}; }

hipdnn::Graph mutate_graph(const hipdnn::Graph& graph, unsigned seed) {
  return hipdnn::from_json(mutated(to_json(graph), seed));
}

std::string mutate_json(std::string_view data, unsigned seed) {
  return mutated(to_json(hipdnn::from_json(data)), seed);
}

std::string mutate_binary(std::string_view data, unsigned seed) {
  return text_of(to_binary(mutate_graph(graph_in(data), seed)));
}

std::string mutate_draft(std::string_view data, unsigned seed) {
  const hipdnn::Graph draft = hipdnn::from_draft(data);
  std::vector<hipdnn::NodePtr> nodes;
  const hipdnn::Inference inference = infer(draft);
  for (const auto& entry : inference.nodes) nodes.push_back(fold_extension(entry.node));
  return with_gaps(to_draft(mutate_graph({draft.attributes, nodes}, seed)), seed);
}

// Changes the graph or a knob, and keeps the header in step.
std::string mutate_plan(std::string_view data, unsigned seed) {
  using namespace hipdnn;
  Recipe recipe = recipe_from_binary(plan_from_binary(span_of(data)).payload);
  if (std::mt19937 random(seed); random() % 2) {
    recipe.graph = std::make_shared<Graph>(mutate_graph(*recipe.graph, seed));
  } else {
    const std::vector<KnobInfo> knobs = describe_knobs({}, 0);
    const int64_t value =
        random() % 2 ? random() % 5 : (int64_t{1} << random() % 63) - random() % 2;
    recipe.settings.resize(random() % (recipe.settings.size() + 1));
    recipe.settings.push_back({knobs[random() % knobs.size()].name, value});
  }
  return text_of(
      plan_to_binary({header_for(*recipe.graph, recipe.engine_id, 0), recipe_to_binary(recipe)}));
}

std::string mutate_container(std::string_view data, unsigned seed) {
  const std::string plan = mutate_plan(data, seed);
  return text_of(hipdnn::container_of(to_binary(mutate_graph(graph_in(data), seed)),
                                      {plan.begin(), plan.end()}));
}

struct Fuzzer {
  std::string_view flag;
  void (*run)(std::string_view data);
  // Changes the graph inside the data, if the library takes it. Otherwise bytes are changed.
  std::string (*mutate)(std::string_view data, unsigned seed);
};

constexpr Fuzzer kFuzzers[] = {
    {"--binary", read_binary, mutate_binary}, {"--json", read_json, mutate_json},
    {"--plan", read_plan, mutate_plan},       {"--container", read_container, mutate_container},
    {"--draft", read_draft, mutate_draft},    {"--calls", make_calls, nullptr},
};

const Fuzzer* chosen = nullptr;

std::string_view view(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

}  // namespace
}  // namespace client

using namespace client;

// The default, in the library's small allocations, holds a gigabyte and slows every run.
extern "C" const char* __asan_default_options() { return "quarantine_size_mb=32"; }

extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  for (const Fuzzer& fuzzer : kFuzzers) {
    if (*count > 1 && fuzzer.flag == (*arguments)[1]) chosen = &fuzzer;
  }
  require(chosen, "the first argument names a fuzzer, as --binary does");
  setenv("HIPDNN_NUM_THREADS", "1", /*overwrite=*/false);  // so that a finding repeats
  call(hipdnnSetLogToStderr_ext, false);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    chosen->run(view(data, size));
  } catch (const Refusal&) {
    require(!last_error().empty(), "a refusal says why");
  }
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  if (chosen->mutate && seed % 3 == 0) {
    try {
      const std::string changed = chosen->mutate(view(data, size), seed);
      if (changed.size() <= room) return changed.copy(reinterpret_cast<char*>(data), room);
    } catch (const hipdnn::Error&) {
    }
  }
  return LLVMFuzzerMutate(data, size, room);
}
