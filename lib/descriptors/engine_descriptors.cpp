#include "descriptors/engine_descriptors.hpp"

#include "descriptors/attribute.hpp"

namespace hipdnn {
namespace {

// Every engine has these knobs. Each is an INT64 that is 0 or 1.
struct Switch {
  const char* name;
  const char* description;
  bool Knobs::* member;
};

constexpr Switch kSwitches[] = {
    {"deterministic", "1 makes gradients bit-identical from run to run", &Knobs::deterministic},
    {"fuse", "0 gives each node kernels of its own", &Knobs::fuse},
};

constexpr size_t kMaxKnobName = 4096, kMaxKnobText = 65536;

// Only engines make these, already finalized.
class KnobInfoDescriptor final : public Descriptor {
 public:
  explicit KnobInfoDescriptor(const Switch& knob) : Descriptor(true), knob_(knob) {}

  hipdnnBackendDescriptorType_t type() const override {
    return HIPDNN_BACKEND_KNOB_INFO_DESCRIPTOR;
  }

 private:
  bool on_set(const SetCall&) override { return false; }
  void on_finalize() override {}

  bool on_get(const GetCall& call) const override {
    switch (call.name) {
      case HIPDNN_ATTR_KNOB_INFO_TYPE:
        call.string(knob_.name);
        return true;
      case HIPDNN_ATTR_KNOB_INFO_DESCRIPTION:
        call.string(knob_.description);
        return true;
      case HIPDNN_ATTR_KNOB_INFO_DEFAULT_VALUE_TYPE:
        call.int64(HIPDNN_TYPE_INT64);
        return true;
      case HIPDNN_ATTR_KNOB_INFO_DEFAULT_VALUE:
        call.int64(Knobs{}.*knob_.member);
        return true;
      case HIPDNN_ATTR_KNOB_INFO_MINIMUM_VALUE:
        call.int64(0);
        return true;
      case HIPDNN_ATTR_KNOB_INFO_MAXIMUM_VALUE:
      case HIPDNN_ATTR_KNOB_INFO_STRIDE:
        call.int64(1);
        return true;
      case HIPDNN_ATTR_KNOB_INFO_VALID_VALUES_INT:
        call.array<int64_t>(HIPDNN_TYPE_INT64, {});
        return true;
      case HIPDNN_ATTR_KNOB_INFO_DEPRECATED:
        call.boolean(false);
        return true;
      default:
        return false;
    }
  }

  const Switch& knob_;
};

std::string limited_string(const SetCall& call, size_t least, size_t most) {
  std::string text = call.string();
  if (text.size() < least || text.size() > most)
    invalid(call.name, ": the count is ", text.size(), ", and must be from ", least, " to ", most);
  return text;
}

void get_strict(const GetCall& call, std::shared_ptr<Descriptor> object) {
  call.strict(HIPDNN_TYPE_BACKEND_DESCRIPTOR).descriptors({std::move(object)});
}

}  // namespace

std::shared_ptr<Plan> EngineDescriptor::plan(const Knobs& knobs) const {
  return graph_->planner()->plan(engine_with_id(*id_), knobs);
}

bool EngineDescriptor::on_set(const SetCall& call) {
  switch (call.name) {
    case HIPDNN_ATTR_ENGINE_OPERATION_GRAPH:
      graph_ = call.descriptor<GraphDescriptor>();
      return true;
    case HIPDNN_ATTR_ENGINE_GLOBAL_INDEX:
      id_ = call.strict_scalar<int64_t>(HIPDNN_TYPE_INT64);
      return true;
    default:
      return false;
  }
}

bool EngineDescriptor::on_get(const GetCall& call) const {
  switch (call.name) {
    case HIPDNN_ATTR_ENGINE_OPERATION_GRAPH:
      get_strict(call, graph_);
      return true;
    case HIPDNN_ATTR_ENGINE_GLOBAL_INDEX:
      call.strict(HIPDNN_TYPE_INT64).int64(*id_);
      return true;
    case HIPDNN_ATTR_ENGINE_KNOB_INFO: {
      Descriptors knobs;
      for (const Switch& knob : kSwitches)
        knobs.push_back(std::make_shared<KnobInfoDescriptor>(knob));
      call.whole_descriptors(knobs);
      return true;
    }
    case HIPDNN_ATTR_ENGINE_BEHAVIOR_NOTE: {
      std::vector<hipdnnBackendBehaviorNote_t> notes;
      if (device().target().platform != Platform::cpu) {
        notes = {HIPDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION,
                 HIPDNN_BEHAVIOR_NOTE_SUPPORTS_GRAPH_CAPTURE};
      }
      call.whole_array<hipdnnBackendBehaviorNote_t>(HIPDNN_TYPE_BEHAVIOR_NOTE, notes);
      return true;
    }
    default:
      return false;
  }
}

void EngineDescriptor::on_finalize() {
  require(graph_ != nullptr, HIPDNN_ATTR_ENGINE_OPERATION_GRAPH);
  require(id_.has_value(), HIPDNN_ATTR_ENGINE_GLOBAL_INDEX);
  const Engine& engine = engine_with_id(*id_);
  try {
    plan(Knobs{});
  } catch (const Error& error) {
    invalid(engine.name, " does not take the graph: ", error.what());
  }
}

void KnobChoiceDescriptor::apply_to(Knobs& knobs) const {
  std::string known;
  for (const Switch& knob : kSwitches) {
    known += concat(known.empty() ? "" : ", ", knob.name);
    if (name_ != knob.name) continue;
    const int64_t* value = std::get_if<int64_t>(&value_);
    if (!value || (*value != 0 && *value != 1))
      invalid("the knob \"", name_, "\" takes an INT64 that is 0 or 1");
    knobs.*knob.member = *value;
    return;
  }
  invalid("there is no knob \"", name_.c_str(), name_.back() ? "\"" : "\" ending in a NUL",
          "; the engines have: ", known);
}

bool KnobChoiceDescriptor::on_set(const SetCall& call) {
  if (call.name == HIPDNN_ATTR_KNOB_CHOICE_KNOB_TYPE) {
    name_ = limited_string(call, 1, kMaxKnobName);
  } else if (call.name != HIPDNN_ATTR_KNOB_CHOICE_KNOB_VALUE) {
    return false;
  } else if (call.type == HIPDNN_TYPE_DOUBLE) {
    value_ = call.scalar<double>(HIPDNN_TYPE_DOUBLE);
  } else if (call.type == HIPDNN_TYPE_CHAR) {
    value_ = limited_string(call, 0, kMaxKnobText);
  } else {
    value_ = call.int64();
  }
  return true;
}

bool KnobChoiceDescriptor::on_get(const GetCall& call) const {
  if (call.name == HIPDNN_ATTR_KNOB_CHOICE_KNOB_TYPE) {
    call.string(name_);
  } else if (call.name != HIPDNN_ATTR_KNOB_CHOICE_KNOB_VALUE) {
    return false;
  } else if (const auto* real = std::get_if<double>(&value_)) {
    call.scalar(HIPDNN_TYPE_DOUBLE, *real);
  } else if (const auto* text = std::get_if<std::string>(&value_)) {
    call.string(*text);
  } else {
    call.int64(std::get<int64_t>(value_));
  }
  return true;
}

void KnobChoiceDescriptor::on_finalize() {
  require(!name_.empty(), HIPDNN_ATTR_KNOB_CHOICE_KNOB_TYPE);
  require(!std::holds_alternative<std::monostate>(value_), HIPDNN_ATTR_KNOB_CHOICE_KNOB_VALUE);
}

bool EngineConfigDescriptor::on_set(const SetCall& call) {
  switch (call.name) {
    case HIPDNN_ATTR_ENGINECFG_ENGINE:
      engine_ = call.descriptor<EngineDescriptor>();
      return true;
    case HIPDNN_ATTR_ENGINECFG_KNOB_CHOICES: {
      Knobs knobs = knobs_;
      for (const hipdnnBackendDescriptor_t choice : call.wrappers())
        call.finalized<KnobChoiceDescriptor>(choice)->apply_to(knobs);
      knobs_ = knobs;
      return true;
    }
    default:
      return false;
  }
}

bool EngineConfigDescriptor::on_get(const GetCall& call) const {
  switch (call.name) {
    case HIPDNN_ATTR_ENGINECFG_ENGINE:
      get_strict(call, engine_);
      return true;
    case HIPDNN_ATTR_ENGINECFG_WORKSPACE_SIZE:
      call.strict(HIPDNN_TYPE_INT64).int64(workspace_size_);
      return true;
    default:
      return false;
  }
}

void EngineConfigDescriptor::on_finalize() {
  require(engine_ != nullptr, HIPDNN_ATTR_ENGINECFG_ENGINE);
  workspace_size_ = int64_t(plan()->workspace_size());
}

bool HeuristicDescriptor::on_set(const SetCall& call) {
  switch (call.name) {
    case HIPDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH:
      graph_ = call.descriptor<GraphDescriptor>();
      return true;
    case HIPDNN_ATTR_ENGINEHEUR_MODE:
      if (call.strict_scalar<int>(HIPDNN_TYPE_HEUR_MODE) != HIPDNN_HEUR_MODE_FALLBACK)
        unsupported(call.name, ": only HIPDNN_HEUR_MODE_FALLBACK is supported");
      has_mode_ = true;
      return true;
    case HIPDNN_ATTR_ENGINEHEUR_FIND_FIRST_EXT:
      find_first_ = call.strict_scalar<uint8_t>(HIPDNN_TYPE_BOOLEAN) != 0;
      return true;
    default:
      return false;
  }
}

bool HeuristicDescriptor::on_get(const GetCall& call) const {
  switch (call.name) {
    case HIPDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH:
      get_strict(call, graph_);
      return true;
    case HIPDNN_ATTR_ENGINEHEUR_MODE:
      call.strict(HIPDNN_TYPE_HEUR_MODE).scalar(HIPDNN_TYPE_HEUR_MODE, HIPDNN_HEUR_MODE_FALLBACK);
      return true;
    case HIPDNN_ATTR_ENGINEHEUR_FIND_FIRST_EXT:
      call.boolean(find_first_);
      return true;
    case HIPDNN_ATTR_ENGINEHEUR_RESULTS:
      fill_configs(call);
      return true;
    default:
      return false;
  }
}

// The one get that writes into descriptors which the caller made.
void HeuristicDescriptor::fill_configs(const GetCall& call) const {
  call.require_type(HIPDNN_TYPE_BACKEND_DESCRIPTOR);
  call.require_pointer(call.count, "the count");
  if (call.requested > 0) call.require_pointer(call.elements, "the array");
  if (call.answer_query(HIPDNN_TYPE_BACKEND_DESCRIPTOR, engines_.size())) return;

  const auto* wrappers = static_cast<const hipdnnBackendDescriptor_t*>(call.elements);
  std::vector<std::shared_ptr<EngineConfigDescriptor>> configs;
  for (size_t index = 0; index < std::min(engines_.size(), size_t(call.requested)); ++index) {
    configs.push_back(call.element_as<EngineConfigDescriptor>(wrappers[index]));
    if (configs.back()->is_finalized())
      fail(HIPDNN_STATUS_NOT_INITIALIZED, call.name, " fills configs that are not yet finalized");
  }
  for (size_t index = 0; index < configs.size(); ++index)
    configs[index]->set_engine(std::make_shared<EngineDescriptor>(graph_, *engines_[index]));
  call.report(configs.size());
}

void HeuristicDescriptor::on_finalize() {
  require(graph_ != nullptr, HIPDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
  require(has_mode_, HIPDNN_ATTR_ENGINEHEUR_MODE);
  engines_ = willing_engines(graph_->planner()->ask_engines());
  while (find_first_ && engines_.size() > 1) engines_.pop_back();
}

}  // namespace hipdnn
