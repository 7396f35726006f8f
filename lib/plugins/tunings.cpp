#include "plugins/tunings.hpp"

#include "graph/codec.hpp"
#include "runtime/cache_folder.hpp"
#include "runtime/kernel_cache.hpp"
#include "runtime/shared_library.hpp"
#include "runtime/thread_pool.hpp"
#include "support/hash.hpp"
#include "support/log.hpp"

namespace hipdnn {
namespace {

// What decides a timing, beside the caller's key.
std::string conditions(const Target& target) {
  if (target.platform == Platform::cpu) return concat("a CPU with ", thread_count(), " threads");
  return concat(target.arch, " with ", target.multiprocessors, " multiprocessors and ",
                target.l2_bytes, " bytes of L2");
}

struct Tuning {
  Tuning(const Target& target, const std::string& key)
      : text(concat("// hipdnn ", hipdnnVersionString_ext(), " on ", conditions(target), "\n// ",
                    key, "\n")),
        entry(cache_folder(), "tuning-" + (target.arch.empty() ? "cpu" : target.arch), text) {}

  const std::string text;
  CacheEntry entry;
};

bool are_rankings_disabled() {
  const std::string value = environment("HIPDNN_DISABLE_EXACT_ENGINE_CACHE");
  return !value.empty() && value != "0";
}

// AMD's library gives each copy of a graph a random id. Two graphs that shared a hash would only
// share an order of engines.
std::string ranking_key(Graph graph) {
  graph.attributes.id.reset();
  const std::vector<uint8_t> bytes = to_binary(graph);
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return "the engines of the graph " + hex_id(id_of(text));
}

}  // namespace

bool store_tuning(const Target& target, const std::string& key, const std::string& record) {
  if (!Tuning(target, key).entry.write({.binary = record})) return false;
  trim_cache(cache_folder(), cache_limit_bytes());
  return true;
}

std::string find_tuning(const Target& target, const std::string& key) {
  return Tuning(target, key).entry.read().value_or(Compilation{}).binary;
}

hipdnnAutotuneCacheWriteOutcome_ext_t store_ranking(const Target& target, const Graph& graph,
                                                    const Numbers& engine_ids) {
  if (are_rankings_disabled()) return HIPDNN_AUTOTUNE_CACHE_WRITE_DECLINED_DISABLED;
  if (find_ranking(target, graph) == engine_ids) return HIPDNN_AUTOTUNE_CACHE_WRITE_UNCHANGED;
  std::string record;
  for (const int64_t id : engine_ids) record += concat(id, "\n");
  if (store_tuning(target, ranking_key(graph), record)) return HIPDNN_AUTOTUNE_CACHE_WRITE_WRITTEN;
  log(HIPDNN_SEV_WARN, "a ranking of engines is not kept: ", unwritable_cache_message());
  return HIPDNN_AUTOTUNE_CACHE_WRITE_DECLINED_DISABLED;
}

Numbers find_ranking(const Target& target, const Graph& graph) {
  if (are_rankings_disabled()) return {};
  std::istringstream record(find_tuning(target, ranking_key(graph)));
  Numbers ids;
  for (int64_t id; record >> id;) ids.push_back(id);
  return ids;
}

}  // namespace hipdnn
