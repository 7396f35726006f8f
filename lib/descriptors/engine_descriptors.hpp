// The descriptors that choose how a graph runs: a heuristic ranks the engines, and an engine with
// its knob choices makes an engine config.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "descriptors/graph_descriptors.hpp"

namespace hipdnn {

class EngineDescriptor final : public Descriptor {
 public:
  static constexpr auto kType = HIPDNN_BACKEND_ENGINE_DESCRIPTOR;

  EngineDescriptor() = default;
  // For an engine that is known to take the graph.
  EngineDescriptor(std::shared_ptr<GraphDescriptor> graph, const Engine& engine)
      : Descriptor(true), graph_(std::move(graph)), id_(engine.id()) {}

  hipdnnBackendDescriptorType_t type() const override { return kType; }
  Device& device() const { return graph_->device(); }
  std::shared_ptr<Plan> plan(const Knobs& knobs) const;

 private:
  bool on_set(const SetCall& call) override;
  bool on_get(const GetCall& call) const override;
  void on_finalize() override;

  std::shared_ptr<GraphDescriptor> graph_;
  std::optional<int64_t> id_;
};

class KnobChoiceDescriptor final : public Descriptor {
 public:
  static constexpr auto kType = HIPDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR;

  hipdnnBackendDescriptorType_t type() const override { return kType; }
  // Refuses a knob that engines do not have, or a value that it does not take.
  void apply_to(Knobs& knobs) const;

 private:
  bool on_set(const SetCall& call) override;
  bool on_get(const GetCall& call) const override;
  void on_finalize() override;

  std::string name_;
  std::variant<std::monostate, int64_t, double, std::string> value_;
};

class EngineConfigDescriptor final : public Descriptor {
 public:
  static constexpr auto kType = HIPDNN_BACKEND_ENGINECFG_DESCRIPTOR;

  hipdnnBackendDescriptorType_t type() const override { return kType; }
  void set_engine(std::shared_ptr<EngineDescriptor> engine) { engine_ = std::move(engine); }
  Device& device() const { return engine_->device(); }
  std::shared_ptr<Plan> plan() const { return engine_->plan(knobs_); }

 private:
  bool on_set(const SetCall& call) override;
  bool on_get(const GetCall& call) const override;
  void on_finalize() override;

  std::shared_ptr<EngineDescriptor> engine_;
  Knobs knobs_;
  int64_t workspace_size_ = 0;
};

class HeuristicDescriptor final : public Descriptor {
 public:
  static constexpr auto kType = HIPDNN_BACKEND_ENGINEHEUR_DESCRIPTOR;

  hipdnnBackendDescriptorType_t type() const override { return kType; }

 private:
  bool on_set(const SetCall& call) override;
  bool on_get(const GetCall& call) const override;
  void on_finalize() override;
  hipdnnStatus_t early_get_status() const override { return HIPDNN_STATUS_BAD_PARAM_NOT_FINALIZED; }
  void fill_configs(const GetCall& call) const;

  std::shared_ptr<GraphDescriptor> graph_;
  bool has_mode_ = false;
  bool find_first_ = false;
  std::vector<const Engine*> engines_;
};

}  // namespace hipdnn
