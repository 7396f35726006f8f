// How each type of field is written to a draft, and read from one.
#pragma once

#include <hipdnn_frontend/attributes/TensorAttributes.hpp>
#include <hipdnn_frontend/detail/Json.hpp>
#include <unordered_map>

namespace hipdnn_frontend::detail {

using TensorsByUid = std::unordered_map<int64_t, TensorPtr>;

// The text is empty for a value that is unset.
template <class T>
std::string encode(const T& value) {
  if constexpr (std::is_same_v<T, bool>) {
    return value ? "true" : "false";
  } else if constexpr (std::is_arithmetic_v<T>) {
    return json_number(value);
  } else if constexpr (std::is_enum_v<T>) {
    return json_string(find_member(members(value), int(value)).json_name);
  } else if constexpr (std::is_same_v<T, std::string>) {
    return json_string(value);
  } else if constexpr (std::is_same_v<T, std::vector<uint8_t>>) {
    return json_string(hex_text(value.data(), value.size()));
  } else if constexpr (std::is_same_v<T, TensorPtr>) {
    return value ? json_number(value->get_uid()) : "";
  } else if constexpr (std::is_same_v<T, std::optional<typename T::value_type>>) {
    return value ? encode(*value) : "";
  } else {
    std::string list;
    for (const auto& each : value) append(list, encode(each));
    return list.empty() ? "" : '[' + list + ']';
  }
}

// A key that is absent gives the zero of the type.
template <class T>
T decode(const Json* json, [[maybe_unused]] const TensorsByUid& tensors = {}) {
  if (!json) return T{};
  if constexpr (std::is_same_v<T, bool>) {
    return json->text == "true";
  } else if constexpr (std::is_floating_point_v<T>) {
    return T(json->number<double>());
  } else if constexpr (std::is_integral_v<T>) {
    return json->number<T>();
  } else if constexpr (std::is_enum_v<T>) {
    return T(value_of(members(T{}), json->text));
  } else if constexpr (std::is_same_v<T, std::string>) {
    return json->text;
  } else if constexpr (std::is_same_v<T, std::vector<uint8_t>>) {
    return hex_bytes(json->text);
  } else if constexpr (std::is_same_v<T, TensorPtr>) {
    return tensors.at(json->number());
  } else if constexpr (std::is_same_v<T, std::optional<typename T::value_type>>) {
    return decode<typename T::value_type>(json);
  } else {
    T list;
    for (const Json& item : json->items)
      list.push_back(decode<typename T::value_type>(&item, tensors));
    return list;
  }
}

// Adds a member to those of an object, unless it is unset.
template <class T>
void put(std::string& object, const char* key, const T& value) {
  if (const std::string text = encode(value); !text.empty())
    append(object, json_string(key) + ':' + text);
}

// A member of a node or a graph, under its key in a draft.
class Field {
 public:
  // `role` names a port's unnamed tensors.
  template <class T>
  Field(const char* key, T& member, const char* role = "")
      : key_(key), role_(role), member_(&member), write_(write_as<T>), read_(read_as<T>) {
    if constexpr (std::is_same_v<T, TensorPtr>) port_ = &member;
    if constexpr (std::is_same_v<T, std::vector<TensorPtr>>) list_ = &member;
  }

  const char* key() const { return key_; }
  const char* role() const { return role_; }
  bool is_list() const { return list_ != nullptr; }

  std::vector<TensorPtr> tensors() const {
    if (port_ && *port_) return {*port_};
    return list_ ? *list_ : std::vector<TensorPtr>();
  }

  void write(std::string& object) const { write_(*this, object); }
  void read(const Json& object, const TensorsByUid& tensors = {}) const {
    read_(*this, object, tensors);
  }

 private:
  template <class T>
  static void write_as(const Field& field, std::string& object) {
    put(object, field.key_, *static_cast<const T*>(field.member_));
  }
  template <class T>
  static void read_as(const Field& field, const Json& object, const TensorsByUid& tensors) {
    *static_cast<T*>(field.member_) = decode<T>(object.find(field.key_), tensors);
  }

  const char *key_, *role_;
  void* member_;
  void (*write_)(const Field&, std::string&);
  void (*read_)(const Field&, const Json&, const TensorsByUid&);
  const TensorPtr* port_ = nullptr;
  const std::vector<TensorPtr>* list_ = nullptr;
};

}  // namespace hipdnn_frontend::detail
