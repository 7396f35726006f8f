// Entry points that keep what autotuning found.
#include <cstring>

#include "api/boundary.hpp"
#include "descriptors/graph_descriptors.hpp"
#include "hipdnn_ext.h"
#include "plugins/tunings.hpp"
#include "runtime/kernel_cache.hpp"

using namespace hipdnn;

namespace {

std::string limited(const char* text, const char* name) {
  const size_t length = strnlen(non_null(text, name), HIPDNN_TUNING_MAX_LENGTH_EXT);
  if (length == 0 || length == HIPDNN_TUNING_MAX_LENGTH_EXT)
    invalid(name, " must have from 1 to ", HIPDNN_TUNING_MAX_LENGTH_EXT - 1, " characters");
  return {text, length};
}

const Target& target_of(hipdnnHandle_t handle) {
  return non_null(handle, "handle")->device.target();
}

hipdnnAutotuneCacheWriteOutcome_ext_t write_ranking(const Target& target,
                                                    const GraphDescriptor& graph,
                                                    const int64_t* ids, size_t count) {
  constexpr size_t kMaxRanked = 65536;
  if (!graph.is_finalized()) return HIPDNN_AUTOTUNE_CACHE_WRITE_DECLINED_UNKEYABLE_OR_UNFINALIZED;
  if (!ids || count == 0) return HIPDNN_AUTOTUNE_CACHE_WRITE_DECLINED_NO_ENGINES;
  if (count > kMaxRanked) invalid("count is ", count, ", over the limit of ", kMaxRanked);
  return store_ranking(target, *graph.graph(), {ids, ids + count});
}

}  // namespace

hipdnnStatus_t hipdnnStoreTuning_ext(hipdnnHandle_t handle, const char* key, const char* record) {
  return guarded([&] {
    if (!store_tuning(target_of(handle), limited(key, "key"), limited(record, "record")))
      fail(HIPDNN_STATUS_EXECUTION_FAILED, unwritable_cache_message());
  });
}

hipdnnStatus_t hipdnnFindTuning_ext(hipdnnHandle_t handle, const char* key, size_t capacity,
                                    size_t* size, char* record) {
  return guarded([&] {
    copy_out(find_tuning(target_of(handle), limited(key, "key")), capacity, size, record);
  });
}

hipdnnStatus_t hipdnnBackendWriteEngineRankingResults_ext(
    hipdnnHandle_t handle, hipdnnBackendDescriptor_t graph, const int64_t* ids, size_t count,
    hipdnnAutotuneCacheWriteOutcome_ext_t* outcome) {
  return guarded([&] {
    const Target& target = target_of(handle);
    const auto result =
        write_ranking(target, descriptor_as<GraphDescriptor>(graph, "graph"), ids, count);
    if (outcome) *outcome = result;
  });
}
