// Rewrites a graph into one that engines can run. They see no view and no operation that is made of
// others: only tensors with strides, some of which lie in another's memory.
#pragma once

#include <initializer_list>
#include <memory>
#include <vector>

#include "graph/views.hpp"
#include "runtime/target.hpp"

namespace hipdnn {

// The tensor in whose memory another lies, and where the other's first element is.
struct Alias {
  int base;  // a slot that is its own base
  int64_t offset_bytes = 0;
};

struct Rewritten {
  // It begins with the slots of the caller's graph. Virtual tensors may have other strides, and one
  // that lies in the caller's memory is not virtual.
  std::shared_ptr<const Graph> graph;
  std::vector<NodePtr> nodes;  // in the order of execution
  std::vector<Alias> aliases;  // for each slot; empty if the graph is the caller's

  Alias alias_of(int slot) const { return aliases.empty() ? Alias{slot} : aliases[slot]; }
  int base_of(const Tensor& tensor) const { return alias_of(graph->slot_of(tensor)).base; }
};

// `nodes` are the graph's: expanded, valid and in the order of execution. With `fuse`, pointwise
// nodes move to where they can join an epilogue. It takes time linear in the nodes.
Rewritten rewrite(std::shared_ptr<const Graph> graph, std::vector<NodePtr> nodes,
                  const Target& target, bool fuse);

// A link runs nothing. It says that its output is in the memory that its inputs' producers write,
// so that whatever orders nodes or counts a tensor's readers need not know of aliases.
inline bool is_link(const Node& node) { return node.schema->kind == OperationKind::concatenate; }

// The rest serves the passes.

// A field, with its value.
struct Setting {
  template <class T>
  Setting(Field<T> field, Value given) : index(field.index), value(std::move(given)) {}

  int index;
  Value value;
};

// A graph that gains tensors, and the nodes that a pass has made so far.
class Rewriter {
 public:
  explicit Rewriter(const Graph& original);

  int slot_of(const Tensor& tensor) const { return graph.slot_of(tensor); }
  TensorPtr shared(const Tensor* tensor) const {
    return tensor ? graph.tensors[slot_of(*tensor)] : nullptr;
  }

  // Gives the tensor a uid of its own.
  TensorPtr add(Tensor tensor);
  // A virtual tensor with the name and type of `like`. The strides default to row-major.
  TensorPtr temporary(const Tensor& like, Numbers dims, Numbers strides = {});

  // Each appends a node with the name and compute type of `origin`.
  void emit(const Node& origin, OperationKind kind, std::initializer_list<Setting> settings);
  void copy(const Node& origin, const TensorPtr& x, const TensorPtr& y);
  // These two make y, and return it.
  TensorPtr reshape(const Node& origin, const TensorPtr& x, Numbers dims);
  TensorPtr permute(const Node& origin, const TensorPtr& x, Numbers axes);

  Graph graph;
  std::vector<NodePtr> nodes;

 private:
  int64_t next_uid_ = -1;
};

// The node, with replace(tensor) for each of its tensors.
template <class Replace>
NodePtr with_tensors(const Node& node, Replace replace) {
  const auto result = std::make_shared<Node>(node);
  for (Value& value : result->values) {
    if (auto* tensor = std::get_if<TensorPtr>(&value)) *tensor = replace(*tensor);
    if (auto* tensors = std::get_if<TensorList>(&value)) {
      for (TensorPtr& each : *tensors) each = replace(each);
    }
  }
  return result;
}

// The passes, in order. Each replaces the rewriter's nodes.

// Spells out the operations that are made of others. Views then keep their type.
void expand_operations(Rewriter& rewriter, const Target& target);
void expand_groupnorm(Rewriter& rewriter, const Node& node, const Target& target);
// Moves a pointwise node in front of the reshapes and permutes that part it from an epilogue.
void hoist_pointwise(Rewriter& rewriter);
// Turns views and concatenations into aliases, links and, where it must, copies.
std::vector<Alias> resolve_views(Rewriter& rewriter);

}  // namespace hipdnn
