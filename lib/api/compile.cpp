// Entry points that need no handle: planning a graph for a GPU that need not be present, and the
// kernel cache.
#include <iomanip>
#include <set>

#include "api/boundary.hpp"
#include "descriptors/graph_descriptors.hpp"
#include "graph/codec.hpp"
#include "hipdnn_ext.h"
#include "planner/planner.hpp"
#include "runtime/cache_folder.hpp"
#include "runtime/kernel_cache.hpp"

using namespace hipdnn;

namespace {

// The best engine's kernels for a graph, each once.
struct Kernels {
  Kernels(hipdnnBackendDescriptor_t graph, const char* arch)
      : target(named_target(non_null(arch, "target"))) {
    const auto plan = Planner(graph_of(graph), target).best();
    engine = plan->engine().name;
    std::set<std::pair<std::string, std::string>> seen;
    for (const KernelSource& source : plan->sources()) {
      if (seen.emplace(source.name, source.text).second) sources.push_back(source);
    }
  }

  // `members(i)` gives the JSON members that follow the name of kernel i.
  template <class Members>
  std::string json(Members members) const {
    std::string list;
    for (size_t i = 0; i < sources.size(); ++i) {
      list +=
          concat(i ? ", " : "", "{\"name\": ", json_quoted(sources[i].name), ", ", members(i), "}");
    }
    return concat("{\"engine\": ", json_quoted(engine), ", \"kernels\": [", list, "]}");
  }

  Target target;
  std::string_view engine;
  std::vector<KernelSource> sources;
};

}  // namespace

hipdnnStatus_t hipdnnBackendGetKernelSources_ext(hipdnnBackendDescriptor_t graph,
                                                 const char* target, size_t capacity, size_t* size,
                                                 char* json) {
  return guarded([&] {
    const Kernels kernels(graph, target);
    const auto source = [&](size_t i) {
      return concat("\"source\": ", json_quoted(self_contained(kernels.sources[i])));
    };
    copy_out(kernels.json(source), capacity, size, json);
  });
}

hipdnnStatus_t hipdnnBackendCompileGraph_ext(hipdnnBackendDescriptor_t graph, const char* target,
                                             size_t capacity, size_t* size, char* json) {
  return guarded([&] {
    const Kernels kernels(graph, target);
    const Platform platform = kernels.target.platform;
    const std::vector<Compilation> compilations = compile_cached(
        kernels.sources, kernels.target, platform == Platform::cuda ? nvrtc() : hiprtc());
    for (const Compilation& compilation : compilations) {
      if (!compilation.is_cached) fail(HIPDNN_STATUS_EXECUTION_FAILED, unwritable_cache_message());
    }
    const auto usage = [&](size_t i) {
      const KernelSource& source = kernels.sources[i];
      const KernelUsage used = usage_of(compilations[i], source.name, platform);
      return concat("\"registers\": ", used.registers,
                    ", \"shared_bytes\": ", used.static_shared_bytes + source.shared_bytes,
                    ", \"spill_bytes\": ", used.spill_bytes,
                    ", \"stack_bytes\": ", used.stack_bytes);
    };
    copy_out(kernels.json(usage), capacity, size, json);
  });
}

hipdnnStatus_t hipdnnGetKernelCacheInfo_ext(size_t capacity, size_t* size, char* json) {
  return guarded([&] {
    const Path folder = cache_folder();
    const CacheUsage usage = cache_usage(folder);
    // The counts are padded, since other processes may change them between a caller's two calls.
    const auto width = std::setw(20);
    copy_out(concat("{\"folder\": ", json_quoted(folder.string()), ", \"entries\": ", width,
                    usage.entries, ", \"bytes\": ", width, usage.bytes,
                    ", \"limit_bytes\": ", cache_limit_bytes(), "}"),
             capacity, size, json);
  });
}

hipdnnStatus_t hipdnnClearKernelCache_ext(void) {
  return guarded([] { clear_cache(cache_folder()); });
}
