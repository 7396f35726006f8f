// Entry points that keep what autotuning found, as entries of the kernel cache.
#include <cstring>

#include "api/boundary.hpp"
#include "hipdnn_ext.h"
#include "runtime/cache_folder.hpp"
#include "runtime/kernel_cache.hpp"
#include "runtime/thread_pool.hpp"

using namespace hipdnn;

namespace {

std::string limited(const char* text, const char* name) {
  const size_t length = strnlen(non_null(text, name), HIPDNN_TUNING_MAX_LENGTH_EXT);
  if (length == 0 || length == HIPDNN_TUNING_MAX_LENGTH_EXT)
    invalid(name, " must have from 1 to ", HIPDNN_TUNING_MAX_LENGTH_EXT - 1, " characters");
  return {text, length};
}

// What decides a timing, beside the caller's key.
std::string conditions(const Target& target) {
  if (target.platform == Platform::cpu) return concat("a CPU with ", thread_count(), " threads");
  return concat(target.arch, " with ", target.multiprocessors, " multiprocessors and ",
                target.l2_bytes, " bytes of L2");
}

struct Tuning {
  Tuning(const Target& target, const char* key)
      : text(concat("// hipdnn ", hipdnnVersionString_ext(), " on ", conditions(target), "\n// ",
                    limited(key, "key"), "\n")),
        entry(cache_folder(), "tuning-" + (target.arch.empty() ? "cpu" : target.arch), text) {}

  const std::string text;
  CacheEntry entry;
};

}  // namespace

hipdnnStatus_t hipdnnStoreTuning_ext(hipdnnHandle_t handle, const char* key, const char* record) {
  return guarded([&] {
    const Tuning tuning(non_null(handle, "handle")->device.target(), key);
    if (!tuning.entry.write({.binary = limited(record, "record")}))
      fail(HIPDNN_STATUS_EXECUTION_FAILED, unwritable_cache_message());
    trim_cache(cache_folder(), cache_limit_bytes());
  });
}

hipdnnStatus_t hipdnnFindTuning_ext(hipdnnHandle_t handle, const char* key, size_t capacity,
                                    size_t* size, char* record) {
  return guarded([&] {
    const Tuning tuning(non_null(handle, "handle")->device.target(), key);
    copy_out(tuning.entry.read().value_or(Compilation{}).binary, capacity, size, record);
  });
}
