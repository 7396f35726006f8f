// Nodes and graphs. Like tensors they are filled in once and then shared, read-only, by
// descriptors, codecs and plans.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

#include "graph/schema.hpp"
#include "graph/tensor.hpp"
#include "support/error.hpp"

namespace hipdnn {

using Unset = std::monostate;
using Numbers = std::vector<int64_t>;
using TensorList = std::vector<TensorPtr>;

// The value of one field. Booleans, enums and integers are int64_t; bytes are a string.
using Value = std::variant<Unset, int64_t, double, Numbers, std::string, TensorPtr, TensorList>;

// What a field holds until it is set.
Value initial_value(const FieldSchema& field);

struct Node {
  explicit Node(const OperationSchema& operation);

  const OperationSchema* schema;
  std::string name;
  DataType compute_type = DataType::UNSET;
  std::vector<Value> values;  // one for each of schema->fields

  // Typed access, with the fields of graph/operations.hpp: node.get(Sdpa::causal_mask).
  const Tensor* get(Field<const Tensor*> field) const {
    const TensorPtr* tensor = std::get_if<TensorPtr>(&values[field.index]);
    return tensor ? tensor->get() : nullptr;
  }
  template <class T>
  std::optional<T> get(Field<std::optional<T>> field) const {
    if (std::holds_alternative<Unset>(values[field.index])) return std::nullopt;
    return get(Field<T>{field.index});
  }
  template <class T>
  decltype(auto) get(Field<T> field) const {
    if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      return T(std::get<int64_t>(values[field.index]));
    } else {
      return std::get<T>(values[field.index]);
    }
  }

  template <class T>
  std::string_view name_of(Field<T> field) const {
    return schema->fields[field.index].name;
  }

  // Calls visit(field, tensor) for each of its tensors, in the order of a graph's tensor list.
  template <class Visit>
  void for_each_tensor(Visit visit) const {
    for (const int index : schema->tensor_order) {
      if (const auto* tensor = std::get_if<TensorPtr>(&values[index])) {
        visit(schema->fields[index], *tensor);
      } else if (const auto* tensors = std::get_if<TensorList>(&values[index])) {
        for (const TensorPtr& item : *tensors) visit(schema->fields[index], item);
      }
    }
  }
};

using NodePtr = std::shared_ptr<const Node>;

// As in `sdpa "attn0"`.
std::string describe(const Node& node);

// invalid(), with the node named first.
template <class... Parts>
[[noreturn]] void invalid_node(const Node& node, const Parts&... parts) {
  invalid(describe(node), ": ", parts...);
}

// Refuses a node that lacks a required field. Shapes and types are left to the rules.
void check_complete(const Node& node);

using Uuid = std::array<uint8_t, 16>;

struct GraphAttributes {
  std::string name;
  DataType compute_type = DataType::UNSET;
  DataType intermediate_type = DataType::UNSET;
  DataType io_type = DataType::UNSET;
  std::optional<int64_t> preferred_engine_id;
  bool is_override_shape_enabled = false;
  std::optional<Uuid> id;  // kept from a file; we never make one, so equal graphs give equal bytes
};

struct Graph {
  // Lists the nodes' tensors, and refuses two that share a uid.
  Graph(GraphAttributes attributes, std::vector<NodePtr> nodes);

  // The tensor's place in `tensors`, and so among the pointers of an execution.
  int slot_of(const Tensor& tensor) const { return slots.at(tensor.uid); }

  GraphAttributes attributes;
  std::vector<NodePtr> nodes;  // in the order given, which need not be the order of execution
  TensorList tensors;          // in order of first use
  UidMap<int> slots;
};

}  // namespace hipdnn
