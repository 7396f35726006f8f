// The names of an enum's members. generated/Enums.hpp has a table of these for each enum.
#pragma once

#include <initializer_list>
#include <string_view>

namespace hipdnn_frontend::detail {

struct EnumMember {
  int value;
  const char* name;
  const char* json_name;
};

using EnumMembers = std::initializer_list<EnumMember>;

inline EnumMember find_member(EnumMembers members, int value) {
  for (const EnumMember& member : members) {
    if (member.value == value) return member;
  }
  return {value, "UNKNOWN", "unknown"};
}

inline int value_of(EnumMembers members, std::string_view json_name) {
  for (const EnumMember& member : members) {
    if (member.json_name == json_name) return member.value;
  }
  return -1;
}

}  // namespace hipdnn_frontend::detail
