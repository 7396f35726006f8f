#include "descriptors/graph_dump.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "graph/codec.hpp"
#include "graph/stored.hpp"
#include "runtime/shared_library.hpp"
#include "support/hash.hpp"
#include "support/log.hpp"

namespace hipdnn {
namespace {

namespace fs = std::filesystem;

// The graph's UUID if it has one, else a hash of its text, so that equal graphs share a file.
std::string file_name(const Graph& graph, const std::string& json) {
  const std::optional<Uuid>& id = graph.attributes.id;
  return concat("graph_", id ? uuid_text(*id) : hex_id(id_of(json)).substr(2), ".json");
}

// Renamed into place, since other threads and processes may be writing the same graph.
void write_whole(const fs::path& file, const std::string& text) {
  const fs::path draft = concat(file.string(), ".", syscall(SYS_gettid), ".tmp");
  std::ofstream stream(draft);
  stream << text;
  stream.close();
  std::error_code error;
  if (stream) fs::rename(draft, file, error);
  if (stream && !error) return;
  fs::remove(draft, error);
  invalid("cannot write ", file);
}

}  // namespace

void dump_graph(const Graph& graph) {
  const fs::path folder = environment("HIPDNN_LOG_GRAPH_DIR");
  if (folder.empty()) return;
  try {
    const std::string json = to_json(graph);
    const fs::path file = folder / file_name(graph, json);
    fs::create_directories(folder);
    write_whole(file, json);
    log(HIPDNN_SEV_INFO, "wrote the graph to ", file);
  } catch (const std::runtime_error& error) {
    log(HIPDNN_SEV_WARN, "the graph is not written to HIPDNN_LOG_GRAPH_DIR: ", error.what());
  }
}

}  // namespace hipdnn
