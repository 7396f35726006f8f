#include "descriptors/engine_descriptors.hpp"

#include "descriptors/attribute.hpp"
#include "plugins/policies.hpp"
#include "plugins/session.hpp"

namespace hipdnn {
namespace {

void get_strict(const GetCall& call, std::shared_ptr<Descriptor> object) {
  call.strict(HIPDNN_TYPE_BACKEND_DESCRIPTOR).descriptors({std::move(object)});
}

OfferList ranked(const GraphDescriptor& graph, const OfferList& offers, const Numbers& policy_ids) {
  Numbers ids;
  for (const auto& offer : offers) ids.push_back(offer->engine_id());
  OfferList best_first;
  for (const int64_t id :
       rank_engines({*graph.graph(), *graph.offers()->engines(), ids}, policy_ids))
    best_first.push_back(*std::ranges::find(offers, id, &Offer::engine_id));
  return best_first;
}

}  // namespace

void EngineDescriptor::on_set(const SetCall& call) {
  switch (call.name) {
    case HIPDNN_ATTR_ENGINE_OPERATION_GRAPH:
      graph_ = call.descriptor<GraphDescriptor>();
      return;
    case HIPDNN_ATTR_ENGINE_GLOBAL_INDEX:
      id_ = call.strict_scalar<int64_t>(HIPDNN_TYPE_INT64);
      return;
    default:
      call.refuse();
  }
}

void EngineDescriptor::on_get(const GetCall& call) const {
  switch (call.name) {
    case HIPDNN_ATTR_ENGINE_OPERATION_GRAPH:
      return get_strict(call, graph_);
    case HIPDNN_ATTR_ENGINE_GLOBAL_INDEX:
      return call.strict(HIPDNN_TYPE_INT64).int64(*id_);
    case HIPDNN_ATTR_ENGINE_NAME_EXT:
      return call.string(graph_->offers()->engines()->name_of(*id_));
    case HIPDNN_ATTR_ENGINE_KNOB_INFO:
    case HIPDNN_ATTR_KNOB_INFO_SERIALIZED_VALUE:
      return knobs_.get(call, *offer_);
    case HIPDNN_ATTR_ENGINE_BEHAVIOR_NOTE:
      return call.whole_array<int32_t>(HIPDNN_TYPE_BEHAVIOR_NOTE, offer_->behavior_notes());
    default:
      call.refuse();
  }
}

void EngineDescriptor::on_finalize() {
  require(graph_ != nullptr, HIPDNN_ATTR_ENGINE_OPERATION_GRAPH);
  require(id_.has_value(), HIPDNN_ATTR_ENGINE_GLOBAL_INDEX);
  offer_ = graph_->offers()->of(*id_);
}

// A later choice for a knob takes the place of an earlier one.
void EngineConfigDescriptor::add_settings(const SetCall& call) {
  KnobSettings settings = settings_;
  for (const KnobSetting& setting : knob_settings(call)) {
    if (engine_) engine_->offer().check(setting);
    std::erase_if(settings, [&](const KnobSetting& each) { return each.name == setting.name; });
    settings.push_back(setting);
  }
  if (settings.size() > kMaxKnobs)
    invalid(call.name, ": a config's limit is ", kMaxKnobs, " knobs");
  settings_ = std::move(settings);
}

void EngineConfigDescriptor::on_set(const SetCall& call) {
  switch (call.name) {
    case HIPDNN_ATTR_ENGINECFG_ENGINE:
      engine_ = call.descriptor<EngineDescriptor>();
      return;
    case HIPDNN_ATTR_ENGINECFG_KNOB_CHOICES:
    case HIPDNN_ATTR_KNOB_CHOICE_SERIALIZED_VALUE:
      return add_settings(call);
    default:
      call.refuse();
  }
}

void EngineConfigDescriptor::on_get(const GetCall& call) const {
  switch (call.name) {
    case HIPDNN_ATTR_ENGINECFG_ENGINE:
      return get_strict(call, engine_);
    case HIPDNN_ATTR_ENGINECFG_WORKSPACE_SIZE:
      return call.strict(HIPDNN_TYPE_INT64).int64(workspace_size_);
    default:
      call.refuse();
  }
}

void EngineConfigDescriptor::on_finalize() {
  require(engine_ != nullptr, HIPDNN_ATTR_ENGINECFG_ENGINE);
  for (const KnobSetting& setting : settings_) engine_->offer().check(setting);
  workspace_size_ = int64_t(engine_->offer().workspace_size(settings_));
}

void HeuristicDescriptor::on_set(const SetCall& call) {
  switch (call.name) {
    case HIPDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH:
      graph_ = call.descriptor<GraphDescriptor>();
      return;
    case HIPDNN_ATTR_ENGINEHEUR_MODE:
      if (call.strict_scalar<int>(HIPDNN_TYPE_HEUR_MODE) != HIPDNN_HEUR_MODE_FALLBACK)
        unsupported(call.name, ": only HIPDNN_HEUR_MODE_FALLBACK is supported");
      has_mode_ = true;
      return;
    case HIPDNN_ATTR_ENGINEHEUR_FIND_FIRST_EXT:
      find_first_ = call.strict_scalar<uint8_t>(HIPDNN_TYPE_BOOLEAN) != 0;
      return;
    case HIPDNN_ATTR_ENGINEHEUR_POLICY_ORDER_EXT:
      call.require_type(HIPDNN_TYPE_INT64);
      policy_order_ =
          call.count == 0 ? Numbers() : call.array<int64_t>(HIPDNN_TYPE_INT64, /*least=*/0);
      return;
    default:
      call.refuse();
  }
}

void HeuristicDescriptor::on_get(const GetCall& call) const {
  switch (call.name) {
    case HIPDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH:
      return get_strict(call, graph_);
    case HIPDNN_ATTR_ENGINEHEUR_MODE:
      return call.strict(HIPDNN_TYPE_HEUR_MODE)
          .scalar(HIPDNN_TYPE_HEUR_MODE, HIPDNN_HEUR_MODE_FALLBACK);
    case HIPDNN_ATTR_ENGINEHEUR_FIND_FIRST_EXT:
      return call.boolean(find_first_);
    case HIPDNN_ATTR_ENGINEHEUR_POLICY_ORDER_EXT:
      call.require_type(HIPDNN_TYPE_INT64);
      if (call.requested > 0) call.require_pointer(call.elements, "the array");
      return call.numbers(*policy_order_);
    case HIPDNN_ATTR_ENGINEHEUR_RESULTS:
      return fill_configs(call);
    default:
      call.refuse();
  }
}

// The one get that writes into descriptors which the caller made.
void HeuristicDescriptor::fill_configs(const GetCall& call) const {
  call.require_type(HIPDNN_TYPE_BACKEND_DESCRIPTOR);
  call.require_pointer(call.count, "the count");
  if (call.requested > 0) call.require_pointer(call.elements, "the array");
  if (call.answer_query(HIPDNN_TYPE_BACKEND_DESCRIPTOR, offers_.size())) return;

  const auto* wrappers = static_cast<const hipdnnBackendDescriptor_t*>(call.elements);
  std::vector<std::shared_ptr<EngineConfigDescriptor>> configs;
  for (size_t index = 0; index < std::min(offers_.size(), size_t(call.requested)); ++index) {
    configs.push_back(call.element_as<EngineConfigDescriptor>(wrappers[index]));
    if (configs.back()->is_finalized())
      fail(HIPDNN_STATUS_NOT_INITIALIZED, call.name, " fills configs that are not yet finalized");
  }
  for (size_t index = 0; index < configs.size(); ++index)
    configs[index]->set_engine(std::make_shared<EngineDescriptor>(graph_, offers_[index]));
  call.report(configs.size());
}

void HeuristicDescriptor::on_finalize() {
  require(graph_ != nullptr, HIPDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
  require(has_mode_, HIPDNN_ATTR_ENGINEHEUR_MODE);
  Numbers order = policy_order(policy_order_);
  OfferList offers = graph_->offers()->all(find_first_);
  if (!find_first_ && !offers.empty()) offers = ranked(*graph_, offers, order);
  offers_ = std::move(offers);
  policy_order_ = std::move(order);
}

}  // namespace hipdnn
