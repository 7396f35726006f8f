#include "graph/schema.hpp"

#include <algorithm>

#include "graph/operation_table.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace hipdnn {
namespace {

template <class T, class Test>
const T* first_where(std::span<const T> items, Test test) {
  const auto found = std::find_if(items.begin(), items.end(), test);
  return found == items.end() ? nullptr : &*found;
}

std::string our_tables() {
  const auto operations = all_operations();
  const auto own = std::ranges::find_if(operations, &OperationSchema::is_own);
  return joined(std::span(operations.begin(), own), &OperationSchema::table);
}

}  // namespace

const EnumMember* EnumSchema::find_stored(int64_t stored) const {
  return first_where(members, [&](const EnumMember& member) { return member.stored == stored; });
}

const EnumMember* EnumSchema::find_in_c(int in_c) const {
  if (in_c == EnumMember::kNotInC) return nullptr;
  return first_where(members, [&](const EnumMember& member) { return member.in_c == in_c; });
}

const EnumMember* EnumSchema::find_name(std::string_view text) const {
  return first_where(members, [&](const EnumMember& member) {
    return equal_ignoring_case(text, member.name) || equal_ignoring_case(text, member.json_name);
  });
}

std::span<const OperationSchema> all_operations() { return table::kOperations; }

const EnumSchema& data_type_enum() { return table::kDataType; }

const OperationSchema& operation_with_tag(int union_tag) {
  for (const OperationSchema& operation : all_operations()) {
    if (operation.union_tag == union_tag) return operation;
  }
  unsupported("node type ", union_tag, " is unknown; this version has ", our_tables());
}

const OperationSchema& operation_with_table(std::string_view table, bool may_be_own) {
  for (const OperationSchema& operation : all_operations()) {
    if (equal_ignoring_case(operation.table, table) && (may_be_own || !operation.is_own))
      return operation;
  }
  invalid("node type \"", table, "\" is unknown; this version has ", our_tables());
}

}  // namespace hipdnn
