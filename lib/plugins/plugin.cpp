#include "plugins/plugin.hpp"

#include "support/hash.hpp"

namespace hipdnn {
namespace {

// AMD's plugins leave the naming of their engines to the library.
constexpr std::string_view kUpstreamEngines[] = {"ASM_SDPA_ENGINE", "HIPBLASLT_ENGINE",
                                                 "HIP_MLOPS_ENGINE", "MIOPEN_ENGINE",
                                                 "MIOPEN_ENGINE_DETERMINISTIC"};

}  // namespace

Plugin::Plugin(const std::filesystem::path& file) : PluginLibrary(file, HIPDNN_PLUGIN_TYPE_ENGINE) {
  for (const int64_t id : ids_from(get_all_ids, "engines"))
    entries.push_back({id, name_of_engine(id)});
}

std::string Plugin::name_of_engine(int64_t id) const {
  const char* text = nullptr;
  if (get_engine_name && call_if_applicable(get_engine_name, id, &text) && text) {
    const std::string given = bounded(text);
    if (id_of(given) == id) return given;
    log(HIPDNN_SEV_WARN, "the plugin ", name, " calls the engine ", hex_id(id), " \"", given,
        "\", which does not hash to that id, and is ignored");
  }
  for (const std::string_view known : kUpstreamEngines) {
    if (id_of(known) == id) return std::string(known);
  }
  return hex_id(id);
}

}  // namespace hipdnn
