// The nodes of a graph.
#pragma once

#include <hipdnn_frontend/attributes/Attributes.hpp>

namespace hipdnn_frontend::graph {

class INode {
 public:
  virtual ~INode() = default;

  std::string getNodeName() const { return common().name; }

  virtual const detail::CommonAttributes& common() const = 0;
  virtual const char* table() const = 0;
  virtual std::vector<detail::Field> fields() = 0;
};

// Changes to `attributes` count when the graph is next validated, built or saved.
template <class Attributes>
class Node final : public INode {
 public:
  Attributes attributes;

  const detail::CommonAttributes& common() const override { return attributes; }
  const char* table() const override { return Attributes::kTable; }
  std::vector<detail::Field> fields() override { return attributes.fields(); }
};

}  // namespace hipdnn_frontend::graph

namespace hipdnn_frontend::detail {

using Nodes = std::vector<std::shared_ptr<graph::INode>>;

// What the generated methods of Graph are written with.
class NodeList {
 protected:
  // Gives a port that is wanted a virtual tensor, unless it has one.
  static TensorPtr result(TensorPtr& port, bool is_wanted = true) {
    if (is_wanted && !port) {
      port = std::make_shared<graph::TensorAttributes>();
      port->set_is_virtual(true);
    }
    return port;
  }

  template <class Attributes>
  void add(const Attributes& attributes, const char* kind) {
    auto* node = new graph::Node<Attributes>;
    // Not make_shared, which for each class would add to every client's compile time.
    _sub_nodes.push_back(std::shared_ptr<graph::INode>(static_cast<graph::INode*>(node)));
    node->attributes = attributes;
    if (attributes.name.empty())
      node->attributes.name = kind + ('_' + std::to_string(_sub_nodes.size() - 1));
    name_tensors(*node);
  }

  Nodes _sub_nodes;

 private:
  static void name_tensors(graph::INode& node) {
    int index = 0;
    for (const Field& field : node.fields()) {
      for (const TensorPtr& tensor : field.tensors()) {
        const std::string suffix = field.is_list() ? '_' + std::to_string(index) : "";
        if (tensor && tensor->get_name().empty())
          tensor->set_name(node.getNodeName() + "::" + field.role() + suffix);
        ++index;
      }
    }
  }
};

}  // namespace hipdnn_frontend::detail
