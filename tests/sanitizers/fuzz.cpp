// The fuzzers, for libFuzzer. Usage: fuzz --NAME [libFuzzer's flags] [corpus folders or inputs]
#include <random>

#include "calls.hpp"
#include "planner/saved_plan.hpp"
#include "exercise.hpp"
#include "graph/codec.hpp"
#include "mutate.hpp"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);

namespace client {
namespace {

const Handle& cpu() {
  static const Handle& handle = *new Handle(cpu_handle());
  return handle;
}

void read_binary(std::string_view data) { exercise_graph(cpu(), from_binary(data)); }
void read_json(std::string_view data) { exercise_graph(cpu(), from_json(data)); }
void read_plan(std::string_view data) { exercise_plan(cpu(), data); }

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
    {"--calls", make_calls, nullptr},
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
