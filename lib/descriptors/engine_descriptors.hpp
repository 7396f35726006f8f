// The descriptors that choose how a graph runs: a heuristic ranks the engines, and an engine with
// its knob choices makes an engine config.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "descriptors/graph_descriptors.hpp"
#include "descriptors/knob_descriptors.hpp"

namespace hipdnn {

class EngineDescriptor final : public DescriptorOf<HIPDNN_BACKEND_ENGINE_DESCRIPTOR> {
 public:
  EngineDescriptor() = default;
  // For an engine that is known to take the graph.
  EngineDescriptor(std::shared_ptr<GraphDescriptor> graph, std::shared_ptr<const Offer> offer)
      : DescriptorOf(true),
        graph_(std::move(graph)),
        id_(offer->engine_id()),
        offer_(std::move(offer)) {}

  const Offer& offer() const { return *offer_; }

 private:
  void on_set(const SetCall& call) override;
  void on_get(const GetCall& call) const override;
  void on_finalize() override;

  std::shared_ptr<GraphDescriptor> graph_;
  std::optional<int64_t> id_;
  std::shared_ptr<const Offer> offer_;
  KnobList knobs_;
};

class EngineConfigDescriptor final : public DescriptorOf<HIPDNN_BACKEND_ENGINECFG_DESCRIPTOR> {
 public:
  void set_engine(std::shared_ptr<EngineDescriptor> engine) { engine_ = std::move(engine); }
  std::shared_ptr<const Executable> build() const { return engine_->offer().build(settings_); }

 private:
  void on_set(const SetCall& call) override;
  void on_get(const GetCall& call) const override;
  void on_finalize() override;
  void add_settings(const SetCall& call);

  std::shared_ptr<EngineDescriptor> engine_;
  KnobSettings settings_;
  int64_t workspace_size_ = 0;
};

class HeuristicDescriptor final : public DescriptorOf<HIPDNN_BACKEND_ENGINEHEUR_DESCRIPTOR> {
  void on_set(const SetCall& call) override;
  void on_get(const GetCall& call) const override;
  void on_finalize() override;
  hipdnnStatus_t early_get_status() const override { return HIPDNN_STATUS_BAD_PARAM_NOT_FINALIZED; }
  void fill_configs(const GetCall& call) const;

  std::shared_ptr<GraphDescriptor> graph_;
  bool has_mode_ = false;
  bool find_first_ = false;
  std::optional<Numbers> policy_order_;  // once finalized, the one that was used
  OfferList offers_;
};

}  // namespace hipdnn
