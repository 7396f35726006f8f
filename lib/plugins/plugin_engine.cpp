#include "plugins/plugin_engine.hpp"

#include <algorithm>

#include "graph/codec.hpp"
#include "graph/limits.hpp"
#include "planner/knob_codec.hpp"
#include "planner/overlap.hpp"

namespace hipdnn {
namespace {

using Context = hipdnnEnginePluginExecutionContext_t;
using Data = hipdnnPluginConstData_t;
using Bytes = std::vector<uint8_t>;

Data data_of(std::span<const uint8_t> bytes) { return {bytes.data(), bytes.size()}; }

// Copies what `get` allocates, and hands it back to `destroy`.
template <class Get, class Destroy, class... Arguments>
Bytes fetch(PluginSession& session, const Get& get, const Destroy& destroy,
            Arguments... arguments) {
  const Plugin& plugin = session.plugin();
  const PluginLock lock = session.lock();
  Data data{};
  plugin.call(get, session.handle(), arguments..., &data);
  const auto release = [&](Data* each) { plugin.call_or_warn(destroy, session.handle(), each); };
  const std::unique_ptr<Data, decltype(release)> owner(data.ptr ? &data : nullptr, release);
  if (!data.ptr || data.size == 0) plugin.blame(get.name, " gave no bytes");
  if (data.size > kMaxSerializedBytes)
    plugin.blame(get.name, " gave more than the limit of ", kMaxSerializedBytes >> 20, " MiB");
  const auto* bytes = static_cast<const uint8_t*>(data.ptr);
  return {bytes, bytes + data.size};
}

template <class Get, class... Arguments>
size_t workspace_from(PluginSession& session, const Get& get, Arguments... arguments) {
  const PluginLock lock = session.lock();
  size_t bytes = 0;
  session.plugin().call(get, session.handle(), arguments..., &bytes);
  if (bytes > size_t(INT64_MAX)) session.plugin().blame(get.name, " gave ", bytes, " bytes");
  return bytes;
}

struct ContextDeleter {
  std::shared_ptr<PluginSession> session;

  void operator()(Context context) const {
    const PluginLock lock = session->lock();
    session->plugin().call_or_warn(session->plugin().destroy_context, session->handle(), context);
  }
};

using OwnedContext = std::unique_ptr<HipdnnEnginePluginExecutionContext, ContextDeleter>;

template <class Create, class... Arguments>
OwnedContext make_context(const std::shared_ptr<PluginSession>& session, const Create& create,
                          Arguments... arguments) {
  const PluginLock lock = session->lock();
  Context context = nullptr;
  session->plugin().call(create, session->handle(), arguments..., &context);
  if (!context) session->plugin().blame(create.name, " gave a null context");
  return {context, {session}};
}

void require_saving(const Plugin& plugin) {
  if (!plugin.saves_plans())
    unsupported("the plugin ", plugin.name, " lacks the functions that save and load plans");
}

// Gives a plugin handle another stream than its own for one execution, after which the caller may
// destroy that stream. It needs the session's lock.
class LentStream {
 public:
  LentStream(PluginSession& session, Stream stream)
      : session_(session), is_lent_(stream != session.stream()) {
    const Plugin& plugin = session.plugin();
    if (is_lent_) plugin.call(plugin.set_stream, session.handle(), hipStream_t(stream));
  }
  LentStream(const LentStream&) = delete;
  ~LentStream() {
    const Plugin& plugin = session_.plugin();
    if (is_lent_)
      plugin.call_or_warn(plugin.set_stream, session_.handle(), hipStream_t(session_.stream()));
  }

 private:
  PluginSession& session_;
  const bool is_lent_;
};

// It runs through the plugin handle that made it, whichever hipdnn handle it is executed with.
class PluginExecutable final : public Executable {
 public:
  // `graph` is null for a plan that was loaded.
  PluginExecutable(PlanHeader plan_header, Device& plan_device, OwnedContext context,
                   std::shared_ptr<const Graph> graph)
      : Executable(std::move(plan_header), plan_device),
        context_(std::move(context)),
        session_(*context_.get_deleter().session),
        graph_(std::move(graph)) {
    buffers_.reserve(header.tensor_uids.size());
    if (graph_) overlaps_.emplace(*graph_, header.workspace_size);
  }

  void execute(const Execution& run) const override {
    const Plugin& plugin = session_.plugin();
    const PluginLock lock = session_.lock();
    buffers_.clear();
    for (size_t slot = 0; slot < run.pointers.size(); ++slot) {
      if (!run.pointers[slot]) continue;
      if (graph_) check_alignment(*graph_->tensors[slot], run.pointers[slot]);
      buffers_.push_back({header.tensor_uids[slot], run.pointers[slot]});
    }
    const LentStream lent(session_, run.stream);
    if (!run.overrides.empty()) return execute_with_overrides(run);
    if (const auto slots = overlaps_ ? overlaps_->check(run) : std::vector<int>(); !slots.empty()) {
      unsupported("an output is in place on ", describe(*graph_->tensors[slots.front()]),
                  ", which the plugin ", plugin.name, " may still need for another node");
    }
    plugin.call(plugin.execute, session_.handle(), context_.get(), run.workspace, buffers_.data(),
                uint32_t(buffers_.size()));
  }

  Bytes payload() const override {
    const Plugin& plugin = session_.plugin();
    require_saving(plugin);
    return fetch(session_, plugin.serialize, plugin.destroy_serialized, context_.get());
  }

 private:
  static void check_alignment(const Tensor& tensor, const void* pointer) {
    if (tensor.alignment <= kDefaultAlignment || tensor.is_by_value()) return;
    if (uintptr_t(pointer) % tensor.alignment != 0) {
      invalid("the pointer of ", describe(tensor), " is ", pointer, ", and must be aligned to ",
              tensor.alignment, " bytes");
    }
  }

  void execute_with_overrides(const Execution& run) const {
    const Plugin& plugin = session_.plugin();
    if (!plugin.execute_with_overrides)
      unsupported("the plugin ", plugin.name, " lacks ", plugin.execute_with_overrides.name);
    Numbers uids;
    std::vector<uint32_t> ranks;
    std::vector<const int64_t*> dims, strides;
    for (const ShapeOverride& each : run.overrides) {
      uids.push_back(each.uid);
      ranks.push_back(uint32_t(each.dims.size()));
      dims.push_back(each.dims.data());
      strides.push_back(each.strides.data());
    }
    plugin.call(plugin.execute_with_overrides, session_.handle(), context_.get(), run.workspace,
                buffers_.data(), uint32_t(buffers_.size()), uint32_t(uids.size()), uids.data(),
                ranks.data(), dims.data(), strides.data());
  }

  const OwnedContext context_;
  PluginSession& session_;
  const std::shared_ptr<const Graph> graph_;
  std::optional<OverlapChecker> overlaps_;
  mutable std::vector<hipdnnPluginDeviceBuffer_t> buffers_;  // under the session's lock
};

// What the offers of one answer share.
struct Question {
  std::shared_ptr<PluginSession> session;
  Device& device;
  std::shared_ptr<const Graph> graph;
  Bytes graph_bytes;
};

class PluginOffer final : public Offer {
 public:
  PluginOffer(std::shared_ptr<const Question> question, int64_t engine_id)
      : question_(std::move(question)),
        session_(*question_->session),
        plugin_(session_.plugin()),
        graph_(data_of(question_->graph_bytes)),
        engine_id_(engine_id) {}

  int64_t engine_id() const override { return engine_id_; }
  std::vector<KnobInfo> knobs() const override { return details().knobs; }
  std::vector<int32_t> behavior_notes() const override { return details().behavior_notes; }

  size_t workspace_size(const KnobSettings& settings) const override {
    const Bytes bytes = engine_config_to_binary(engine_id_, settings);
    const Data config = data_of(bytes);
    return workspace_from(session_, plugin_.get_workspace_bound, &config, &graph_);
  }

  std::shared_ptr<const Executable> build(const KnobSettings& settings) const override {
    const Bytes bytes = engine_config_to_binary(engine_id_, settings);
    const Data config = data_of(bytes);
    OwnedContext context =
        make_context(question_->session, plugin_.create_context, &config, &graph_);
    const size_t workspace = workspace_from(session_, plugin_.get_workspace_size, context.get());
    return std::make_shared<PluginExecutable>(header_for(*question_->graph, engine_id_, workspace),
                                              question_->device, std::move(context),
                                              question_->graph);
  }

 private:
  EngineDetails details() const {
    const Bytes bytes =
        fetch(session_, plugin_.get_details, plugin_.destroy_details, engine_id_, &graph_);
    try {
      return engine_details_from_binary(bytes);
    } catch (const Error& error) {
      plugin_.blame(plugin_.get_details.name, " gave no valid EngineDetails: ", error.what());
    }
  }

  const std::shared_ptr<const Question> question_;
  PluginSession& session_;
  const Plugin& plugin_;
  const Data graph_;
  const int64_t engine_id_;
};

// Empty if the plugin may be shown the graph.
std::string why_not_shown(const Plugin& plugin, const Graph& graph) {
  const ApiVersion has = plugin.api_version, needs = required_version(graph);
  if (has < needs) {
    return concat("the graph needs plugin API ", needs.major, ".", needs.minor, ", and the plugin ",
                  plugin.name, " has ", has.major, ".", has.minor);
  }
  if (graph.attributes.is_override_shape_enabled && !plugin.execute_with_overrides)
    return concat("the graph overrides shapes, and the plugin lacks ",
                  plugin.execute_with_overrides.name);
  return "";
}

Numbers applicable_ids(PluginSession& session, const Data& graph) {
  const Plugin& plugin = session.plugin();
  const PluginLock lock = session.lock();
  Numbers ids(plugin.entries.size());
  uint32_t count = 0;
  plugin.call(plugin.get_applicable_ids, session.handle(), &graph, ids.data(), uint32_t(ids.size()),
              &count);
  if (count > ids.size()) plugin.blame("it offers ", count, " engines, and has ", ids.size());
  ids.resize(count);
  return ids;
}

}  // namespace

std::shared_ptr<const Offer> PluginAnswer::offer_of(int64_t engine_id) const {
  const auto found = std::ranges::find(offers, engine_id, &Offer::engine_id);
  return found == offers.end() ? nullptr : *found;
}

PluginAnswer ask_plugin(const std::shared_ptr<PluginSession>& session,
                        const std::shared_ptr<const Graph>& graph, Device& device) {
  const Plugin& plugin = session->plugin();
  PluginAnswer answer{.reason = why_not_shown(plugin, *graph)};
  if (!answer.reason.empty()) return answer;
  answer.reason = concat("the plugin ", plugin.name, " does not offer it for this graph");
  const auto question =
      std::make_shared<const Question>(Question{session, device, graph, to_binary(*graph)});
  for (const int64_t id : applicable_ids(*session, data_of(question->graph_bytes))) {
    if (!plugin.entry_with(id)) plugin.blame("it offers the engine ", id, ", which is not its own");
    if (!answer.offer_of(id)) answer.offers.push_back(std::make_shared<PluginOffer>(question, id));
  }
  return answer;
}

std::shared_ptr<const Executable> restore_plugin_plan(std::shared_ptr<PluginSession> session,
                                                      Device& device, PlanHeader header,
                                                      std::span<const uint8_t> payload) {
  const Plugin& plugin = session->plugin();
  require_saving(plugin);
  const Data data = data_of(payload);
  OwnedContext context = make_context(session, plugin.create_from_serialized, &data);
  // Another version of the plugin, or another device, may need more than the one that saved it.
  const size_t needed = workspace_from(*session, plugin.get_workspace_size, context.get());
  header.workspace_size = std::max(header.workspace_size, int64_t(needed));
  return std::make_shared<PluginExecutable>(std::move(header), device, std::move(context), nullptr);
}

}  // namespace hipdnn
