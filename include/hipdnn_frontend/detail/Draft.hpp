// Lowering and lifting: from nodes and tensors to a graph descriptor, and back, by way of a draft.
#pragma once

#include <hipdnn_frontend/attributes/GraphAttributes.hpp>
#include <hipdnn_frontend/detail/ScopedHipdnnBackendDescriptor.hpp>
#include <hipdnn_frontend/detail/TensorDraft.hpp>
#include <hipdnn_frontend/generated/Operations.hpp>
#include <unordered_set>

namespace hipdnn_frontend::detail {

// Each tensor once, in order of first use, followed by its ragged offsets.
inline std::vector<TensorPtr> tensors_of(const Nodes& nodes) {
  std::vector<TensorPtr> tensors;
  std::unordered_set<const void*> seen;
  for (const auto& node : nodes) {
    for (const Field& field : node->fields()) {
      for (TensorPtr tensor : field.tensors()) {
        for (; tensor && seen.insert(tensor.get()).second; tensor = tensor->get_ragged_offset())
          tensors.push_back(tensor);
      }
    }
  }
  return tensors;
}

inline std::string node_draft(graph::INode& node) {
  const auto refuse = [&](const std::string& why) {
    invalid("node " + json_string(node.getNodeName()) + ": " + why);
  };
  if (node.common().hasUnsupportedUsage()) refuse(node.common().getUnsupportedReason());
  std::string object = "\"type\":" + json_string(node.table());
  for (const Field& field : node.fields()) {
    for (const TensorPtr& tensor : field.tensors()) {
      if (!tensor) refuse(field.key() + std::string(" holds a null tensor"));
    }
    field.write(object);
  }
  return '{' + object + '}';
}

// Gives each tensor that has no uid the smallest free one, and takes those back unless it is told
// to keep them.
class Draft {
 public:
  explicit Draft(const Nodes& nodes) : nodes_(nodes), tensors_(tensors_of(nodes)) {
    for (const TensorPtr& tensor : tensors_) {
      if (!tensor->has_uid()) {
        numbered_.push_back(tensor);
      } else if (const auto [owner, is_new] = by_uid_.emplace(tensor->get_uid(), tensor); !is_new) {
        invalid("tensors " + json_string(owner->second->get_name()) + " and " +
                json_string(tensor->get_name()) + " both have uid " + encode(tensor));
      }
    }
    int64_t uid = 0;
    for (const TensorPtr& tensor : numbered_) {
      while (!by_uid_.emplace(uid, tensor).second) ++uid;
      tensor->set_uid(uid);
    }
  }
  Draft(const Draft&) = delete;
  ~Draft() {
    for (const TensorPtr& tensor : numbered_) tensor->clear_uid();
  }

  void keep_uids() { numbered_.clear(); }

  std::string text(graph::GraphAttributes attributes) const {
    std::string object, tensors, nodes;
    for (const Field& field : attributes.fields()) field.write(object);
    for (const TensorPtr& tensor : tensors_) append(tensors, tensor_draft(*tensor));
    for (const auto& node : nodes_) append(nodes, node_draft(*node));
    return '{' + object + ",\"tensors\":[" + tensors + "],\"nodes\":[" + nodes + "]}";
  }

  Nodes sorted() const {
    std::vector<int64_t> order(nodes_.size());
    if (order.empty()) return {};
    const auto sort = HIPDNN_FRONTEND_EXTENSION(hipdnnBackendSortDraft_ext);
    check(sort(text({}).c_str(), order.size(), order.data()));
    Nodes nodes;
    for (const int64_t index : order) nodes.push_back(nodes_[index]);
    return nodes;
  }

  // Copies what the library infers onto the nodes and tensors. Gives a descriptor that is not
  // finalized, and the nodes in its order.
  std::pair<Descriptor, Nodes> infer(const std::string& draft) const {
    size_t size = (nodes_.size() + tensors_.size() + 1) * HIPDNN_INFERRED_ENTRY_LENGTH_EXT;
    std::vector<char> inferred(size);
    Descriptor graph;
    const auto create = HIPDNN_FRONTEND_EXTENSION(hipdnnBackendCreateAndInferGraph_ext);
    check(create(graph.receiver(), draft.c_str(), size, &size, inferred.data()));
    const char* at = inferred.data();
    const Json json(at);
    for (const Json& each : json.find("tensors")->items)
      read_shape(each, *decode<TensorPtr>(each.find("uid"), by_uid_));
    Nodes nodes;
    for (const Json& each : json.find("nodes")->items) {
      nodes.push_back(nodes_[each.find("index")->number()]);
      for (const Field& field : nodes.back()->fields()) {
        if (each.find(field.key())) field.read(each);
      }
    }
    return {std::move(graph), nodes};
  }

 private:
  const Nodes nodes_;
  std::vector<TensorPtr> tensors_, numbered_;
  TensorsByUid by_uid_;
};

// There is one TensorAttributes for each uid.
inline Nodes lift(hipdnnBackendDescriptor_t graph, graph::GraphAttributes& attributes) {
  const auto draft = read_sized<char>(HIPDNN_FRONTEND_EXTENSION(hipdnnBackendGetDraft_ext), graph);
  const char* at = draft.data();
  const Json json(at);
  for (const Field& field : attributes.fields()) field.read(json);
  TensorsByUid tensors;
  for (const Json& each : json.find("tensors")->items)
    tensors[each.find("uid")->number()] = std::make_shared<graph::TensorAttributes>();
  for (const Json& each : json.find("tensors")->items) read_tensor(each, tensors);
  Nodes nodes;
  for (const Json& each : json.find("nodes")->items) {
    nodes.push_back(std::shared_ptr<graph::INode>(new_node(each.find("type")->text)));
    for (const Field& field : nodes.back()->fields()) field.read(each, tensors);
  }
  return nodes;
}

}  // namespace hipdnn_frontend::detail
