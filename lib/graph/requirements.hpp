// What the rules of many operations ask of a field. Each refusal names the node, the field, its
// value and the rule. Each function passes a tensor field that is not set.
#pragma once

#include <span>
#include <string_view>

#include "graph/operations.hpp"
#include "graph/rules.hpp"
#include "support/text.hpp"

namespace hipdnn {

using TensorField = Field<const Tensor*>;
using TensorFields = std::initializer_list<TensorField>;
using DimsView = std::span<const int64_t>;

// Refuses a tensor's dims, as in `x is [2, 3], and must <rule>`.
[[noreturn]] void refuse_dims(const Node& node, TensorField field, std::string_view rule);

// `why` ends the message, to say where the dims come from.
void require_dims(const Node& node, TensorField field, DimsView dims, std::string_view why = "");
void require_dims_of(const Node& node, TensorField field, TensorField model);
void require_min_rank(const Node& node, TensorField field, size_t rank);
void require_rank_of(const Node& node, TensorField field, TensorField model);
void require_one_element(const Node& node, TensorField field);
// Right-aligned against `dims`, each axis from `first_axis` on must match or be 1.
void require_broadcast(const Node& node, TensorField field, DimsView dims, int first_axis = 0);
void require_type(const Node& node, TensorField field, DataType type);

// An axis of `tensor` that may count from the last, as one that counts from the first.
size_t checked_axis(const Node& node, int64_t axis, const Tensor& tensor, std::string_view label);

// The name of the member that an enum field holds.
template <class Enum>
std::string_view member_name(const Node& node, Field<Enum> field) {
  return node.schema->fields[field.index].enumeration->find_stored(int(node.get(field)))->name;
}

}  // namespace hipdnn
