// The descriptors that describe work: tensors, operations and graphs. Each fills in an object of
// graph/, and shares it once finalized.
#pragma once

#include <memory>
#include <vector>

#include "descriptors/descriptor.hpp"
#include "plugins/offers.hpp"

namespace hipdnn {

class TensorDescriptor final : public Descriptor {
 public:
  static constexpr auto kType = HIPDNN_BACKEND_TENSOR_DESCRIPTOR;

  TensorDescriptor() = default;
  explicit TensorDescriptor(TensorPtr tensor) : Descriptor(true), tensor_(std::move(tensor)) {}

  hipdnnBackendDescriptorType_t type() const override { return kType; }
  const TensorPtr& tensor() const { return tensor_; }

 private:
  bool on_set(const SetCall& call) override;
  bool on_get(const GetCall& call) const override;
  void on_finalize() override;
  hipdnnStatus_t second_finalize_status() const override { return HIPDNN_STATUS_SUCCESS; }
  void set_value(const SetCall& call);

  Tensor draft_;
  DataType value_type_ = DataType::UNSET;  // the draft's type when its value was set
  TensorPtr tensor_;
};

// Any operation: its schema says which attributes it has.
class OperationDescriptor final : public Descriptor {
 public:
  explicit OperationDescriptor(const OperationSchema& operation)
      : draft_(std::make_shared<Node>(operation)), node_(draft_) {}
  explicit OperationDescriptor(NodePtr node) : Descriptor(true), node_(std::move(node)) {}

  hipdnnBackendDescriptorType_t type() const override { return node_->schema->descriptor_type; }
  const NodePtr& node() const { return node_; }

 private:
  bool on_set(const SetCall& call) override;
  bool on_get(const GetCall& call) const override;
  void on_finalize() override;
  hipdnnStatus_t second_finalize_status() const override { return HIPDNN_STATUS_SUCCESS; }

  std::shared_ptr<Node> draft_;  // node_, while it may still change
  NodePtr node_;
};

class GraphDescriptor final : public Descriptor {
 public:
  static constexpr auto kType = HIPDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR;

  GraphDescriptor() = default;
  explicit GraphDescriptor(Graph graph)
      : attributes_(std::move(graph.attributes)), nodes_(std::move(graph.nodes)) {}

  hipdnnBackendDescriptorType_t type() const override { return kType; }
  // The graph so far; it need not be finalized.
  std::shared_ptr<const Graph> graph() const;
  // Of the handle that was set, which may go first. Null until the graph is finalized.
  const std::shared_ptr<const Offers>& offers() const { return offers_; }

 private:
  bool on_set(const SetCall& call) override;
  bool on_get(const GetCall& call) const override;
  void on_finalize() override;
  hipdnnStatus_t early_get_status() const override { return HIPDNN_STATUS_SUCCESS; }
  hipdnnStatus_t second_finalize_status() const override { return HIPDNN_STATUS_SUCCESS; }
  void append_operations(const SetCall& call);

  GraphAttributes attributes_;
  std::vector<NodePtr> nodes_;
  std::shared_ptr<const EngineSet> engines_;
  std::shared_ptr<const Graph> graph_;
  std::shared_ptr<const Offers> offers_;
};

}  // namespace hipdnn
