// Checked access to untrusted JSON. Every error gives the path of the value at fault.
#pragma once

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "graph/limits.hpp"
#include "graph/schema.hpp"
#include "support/log.hpp"

namespace hipdnn {

using Json = nlohmann::json;

// A pass that builds nothing, and refuses what the parser proper would let through: nesting deep
// enough to overflow the stack, and a repeated key, of which it would keep only the last.
class JsonScreen final : public Json::json_sax_t {
 public:
  bool start_object(size_t) override { return open(); }
  bool start_array(size_t) override { return open(); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }
  bool key(std::string& key) override {
    if (!keys_.back().insert(key).second) invalid("a JSON object repeats the key \"", key, "\"");
    return true;
  }
  bool parse_error(size_t, const std::string&, const Json::exception& error) override {
    const std::string_view message = error.what();
    invalid("the text is not valid JSON:", message.substr(message.find(']') + 1));
  }

  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(int64_t) override { return true; }
  bool number_unsigned(uint64_t) override { return true; }
  bool number_float(double, const std::string&) override { return true; }
  bool string(std::string&) override { return true; }
  bool binary(Json::binary_t&) override { return true; }

 private:
  bool open() {
    if (keys_.size() == kMaxJsonDepth)
      invalid("the JSON nests deeper than the limit of ", kMaxJsonDepth);
    keys_.emplace_back();
    return true;
  }
  bool close() {
    keys_.pop_back();
    return true;
  }

  std::vector<std::set<std::string>> keys_;  // of each open object or array
};

inline Json parse_json(std::string_view text) {
  check_serialized_size(text.size());
  // The parser would stop at a NUL and take the rest for granted.
  if (text.find('\0') != text.npos)
    invalid("the text is not valid JSON: it holds a NUL byte, as UTF-16 and binary graphs do");
  JsonScreen screen;
  Json::sax_parse(text, &screen);
  return Json::parse(text);
}

// JSON has no number for these, so they are strings.
inline constexpr char kJsonNan[] = "NaN", kJsonInfinity[] = "Infinity",
                      kJsonMinusInfinity[] = "-Infinity";

class JsonValue {
 public:
  JsonValue(const Json& json, std::string path) : json_(&json), path_(std::move(path)) {}

  const Json& json() const { return *json_; }
  const std::string& path() const { return path_; }

  [[noreturn]] void refuse(std::string_view expected) const {
    constexpr size_t kLongestShown = 60;
    const std::string shown = json_->is_structured() ? concat("an ", json_->type_name())
                                                     : json_->dump(-1, ' ', /*ensure_ascii=*/true);
    invalid(path_.empty() ? "the JSON" : path_, " is ", shown.substr(0, kLongestShown),
            ", and must be ", expected);
  }

  bool boolean() const {
    if (!json_->is_boolean()) refuse("true or false");
    return json_->get<bool>();
  }

  const std::string& string() const {
    if (!json_->is_string()) refuse("a string");
    return json_->get_ref<const std::string&>();
  }

  template <class T = int64_t>
  T integer() const {
    constexpr int64_t low = std::numeric_limits<T>::min(), high = std::numeric_limits<T>::max();
    const std::optional<int64_t> value = whole_number();
    if (!value || *value < low || *value > high)
      refuse(concat("an integer from ", low, " to ", high));
    return T(*value);
  }

  template <class T = double>
  T real() const {
    using Limits = std::numeric_limits<T>;
    if (*json_ == kJsonNan) return Limits::quiet_NaN();
    if (*json_ == kJsonInfinity) return Limits::infinity();
    if (*json_ == kJsonMinusInfinity) return -Limits::infinity();
    if (!json_->is_number()) refuse("a number");
    const T value = T(json_->get<double>());
    if (std::isinf(value)) refuse("within the range of float32");
    return value;
  }

  int64_t member_of(const EnumSchema& enumeration) const {
    const EnumMember* member = json_->is_string() ? enumeration.find_name(string()) : nullptr;
    if (member) return member->stored;
    std::string names;
    for (const EnumMember& known : enumeration.members)
      names += concat(names.empty() ? "" : ", ", known.json_name);
    refuse(concat("a ", enumeration.name, ": one of ", names));
  }

  size_t size() const {
    if (!json_->is_array()) refuse("an array");
    return json_->size();
  }

  template <class Visit>
  void for_each(Visit visit) const {
    for (size_t index = 0; index < size(); ++index)
      visit(JsonValue((*json_)[index], path_ + "[" + std::to_string(index) + "]"));
  }

  template <class T = int64_t>
  std::vector<int64_t> integers() const {
    std::vector<int64_t> numbers;
    for_each([&](const JsonValue& item) { numbers.push_back(item.integer<T>()); });
    return numbers;
  }

 private:
  // Some writers spell 16 as 16.0. Past 2^53 a double may have lost digits.
  std::optional<int64_t> whole_number() const {
    if (json_->is_number_unsigned() && json_->get<uint64_t>() >> 63) return std::nullopt;
    if (json_->is_number_integer()) return json_->get<int64_t>();
    if (!json_->is_number_float()) return std::nullopt;
    const double value = json_->get<double>();
    if (value != std::trunc(value) || std::abs(value) >= 0x1p53) return std::nullopt;
    return int64_t(value);
  }

  const Json* json_;
  std::string path_;
};

// An object that remembers which of its keys were asked for.
class JsonObject {
 public:
  explicit JsonObject(JsonValue value) : value_(std::move(value)) {
    if (!value_.json().is_object()) value_.refuse("an object");
  }

  std::string path_of(std::string_view key) const {
    return (value_.path().empty() ? "" : value_.path() + ".").append(key);
  }

  // Nothing if the key is missing or null.
  std::optional<JsonValue> find(std::string_view key) {
    const auto found = value_.json().find(key);
    if (found == value_.json().end()) return std::nullopt;
    asked_.insert(&*found);
    if (found->is_null()) return std::nullopt;
    return JsonValue(*found, path_of(key));
  }

  JsonValue at(std::string_view key) {
    std::optional<JsonValue> found = find(key);
    if (!found) refuse_missing(path_of(key));
    return std::move(*found);
  }

  [[noreturn]] static void refuse_missing(const std::string& path) {
    invalid("the JSON has no value for ", path, ", which is required");
  }

  // The paths of the keys that nothing asked for.
  std::vector<std::string> unknown_keys() const {
    std::vector<std::string> paths;
    for (const auto& item : value_.json().items()) {
      if (!asked_.contains(&item.value())) paths.push_back(path_of(item.key()));
    }
    return paths;
  }

  void warn_of_unknown_keys() const {
    for (const std::string& path : unknown_keys())
      log(HIPDNN_SEV_WARN, "the JSON key ", path, " is unknown, and is ignored");
  }

 private:
  JsonValue value_;
  std::set<const Json*> asked_;
};

}  // namespace hipdnn
