#include "plugins/heuristic_plugin.hpp"

#include <set>

#include "graph/codec.hpp"
#include "graph/flat_table.hpp"
#include "runtime/thread_pool.hpp"
#include "support/hash.hpp"

namespace hipdnn {
namespace {

using Data = hipdnnPluginConstData_t;
using Descriptor = hipdnnHeuristicPolicyDescriptor_t;

std::vector<uint8_t> properties_of(const Device& device) {
  enum { kDeviceId, kMultiprocessors, kMemoryBytes, kArchitecture };
  const Target& target = device.target();
  const std::string& name = device.name();
  const bool is_cpu = target.platform == Platform::cpu;
  flatbuffers::FlatBufferBuilder builder;
  TableWriter table(builder);
  if (!is_cpu) table.scalar<int32_t>(kDeviceId, std::stoi(name.substr(name.find(':') + 1)));
  table.scalar<int32_t>(kMultiprocessors, is_cpu ? thread_count() : target.multiprocessors);
  table.string(kArchitecture, is_cpu ? name : target.arch);
  return table.finish_as_root("HDDP");
}

Numbers sorted_ids(const HeuristicPlugin& plugin, Descriptor descriptor, const Numbers& offered) {
  size_t count = 0;
  plugin.call(plugin.get_sorted_ids, descriptor, nullptr, &count);
  if (count == 0 || count > offered.size())
    plugin.blame("it ranks ", count, " engines, and must rank from 1 to ", offered.size());
  Numbers ids(count);
  plugin.call(plugin.get_sorted_ids, descriptor, ids.data(), &count);
  if (count != ids.size()) plugin.blame("it counts ", ids.size(), " engines, but lists ", count);
  std::set<int64_t> left(offered.begin(), offered.end());
  for (const int64_t id : ids) {
    if (!left.erase(id))
      plugin.blame("it ranks the engine ", hex_id(id), ", which it repeats or was not given");
  }
  return ids;
}

}  // namespace

HeuristicPlugin::HeuristicPlugin(const std::filesystem::path& file)
    : PluginLibrary(file, HIPDNN_PLUGIN_TYPE_HEURISTIC) {
  if (name.empty()) invalid("its name is empty");
  for (const int64_t id : ids_from(get_all_ids, "policies")) {
    const std::string policy = text_from(get_policy_name, id);
    if (policy.empty() || id_of(policy) != id)
      invalid("the policy name ", quoted_name(policy), " does not hash to its id, ", hex_id(id));
    entries.push_back({id, policy});
  }
}

HeuristicSession::HeuristicSession(std::shared_ptr<const HeuristicPlugin> plugin)
    : plugin_(std::move(plugin)) {
  plugin_->call(plugin_->create, &handle_);
  if (!handle_) plugin_->blame(plugin_->create.name, " gave a null handle");
}

HeuristicSession::~HeuristicSession() { plugin_->call_or_warn(plugin_->destroy, handle_); }

void HeuristicSession::set_device(const Device& device) {
  const std::vector<uint8_t> bytes = properties_of(device);
  const Data properties{bytes.data(), bytes.size()};
  plugin_->call(plugin_->set_device_properties, handle_, &properties);
}

Numbers HeuristicSession::rank(int64_t policy_id, const Graph& graph, const Numbers& engine_ids) {
  const HeuristicPlugin& plugin = *plugin_;
  const std::vector<uint8_t> bytes = to_binary(graph);
  const Data data{bytes.data(), bytes.size()};
  const Numbers lent = engine_ids;  // A plugin that sorts in place must not change the check.

  const PluginLock lock(mutex_);
  Descriptor descriptor = nullptr;
  plugin.call(plugin.create_policy, handle_, policy_id, &descriptor);
  if (!descriptor) plugin.blame(plugin.create_policy.name, " gave a null descriptor");
  const auto destroy = [&](Descriptor each) { plugin.call_or_warn(plugin.destroy_policy, each); };
  const std::unique_ptr<hipdnnHeuristicPolicyDescriptor_opaque, decltype(destroy)> owner(descriptor,
                                                                                         destroy);

  plugin.call(plugin.set_engine_ids, descriptor, lent.data(), lent.size());
  plugin.call(plugin.set_graph, descriptor, &data);
  int32_t applied = 0;
  plugin.call(plugin.finalize, descriptor, &applied);
  return applied ? sorted_ids(plugin, descriptor, engine_ids) : Numbers();
}

}  // namespace hipdnn
