// The descriptors that describe work: tensors, operations and graphs. Each fills in an object of
// graph/, and shares it once finalized.
#pragma once

#include <memory>
#include <vector>

#include "descriptors/descriptor.hpp"
#include "plugins/offers.hpp"

namespace hipdnn {

class TensorDescriptor final : public DescriptorOf<HIPDNN_BACKEND_TENSOR_DESCRIPTOR> {
 public:
  TensorDescriptor() = default;
  explicit TensorDescriptor(TensorPtr tensor) : DescriptorOf(true), tensor_(std::move(tensor)) {}

  const TensorPtr& tensor() const { return tensor_; }

 private:
  void on_set(const SetCall& call) override;
  void on_get(const GetCall& call) const override;
  void on_finalize() override;
  hipdnnStatus_t second_finalize_status() const override { return HIPDNN_STATUS_SUCCESS; }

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
  void on_set(const SetCall& call) override;
  void on_get(const GetCall& call) const override;
  void on_finalize() override;
  hipdnnStatus_t second_finalize_status() const override { return HIPDNN_STATUS_SUCCESS; }

  std::shared_ptr<Node> draft_;  // node_, while it may still change
  NodePtr node_;
};

class GraphDescriptor final : public DescriptorOf<HIPDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR> {
 public:
  GraphDescriptor() = default;
  explicit GraphDescriptor(Graph graph)
      : attributes_(std::move(graph.attributes)), nodes_(std::move(graph.nodes)) {}

  // The graph so far; it need not be finalized.
  std::shared_ptr<const Graph> graph() const;
  // Of the handle that was set, which may go first. Null until the graph is finalized.
  const std::shared_ptr<const Offers>& offers() const { return offers_; }

 private:
  void on_set(const SetCall& call) override;
  void on_get(const GetCall& call) const override;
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

inline std::shared_ptr<const Graph> graph_of(hipdnnBackendDescriptor_t graph) {
  return descriptor_as<GraphDescriptor>(graph, "graph").graph();
}

}  // namespace hipdnn
