#include "graph/json_reader.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "graph/limits.hpp"
#include "graph/tensor.hpp"
#include "support/log.hpp"
#include "support/text.hpp"

namespace hipdnn {
namespace {

using Kind = Json::Kind;

// Takes the events of nlohmann's parser.
class TokenWriter {
 public:
  explicit TokenWriter(Json& json) : json_(json) {}

  bool null() { return add({.kind = Kind::null, .size = 0, .integer = 0}); }
  bool boolean(bool value) { return add({.kind = Kind::boolean, .size = 0, .integer = value}); }
  bool number_integer(int64_t value) {
    return add({.kind = Kind::integer, .size = 0, .integer = value});
  }
  bool number_unsigned(uint64_t value) {
    return value >> 63 ? number_float(double(value), {}) : number_integer(int64_t(value));
  }
  bool number_float(double value, const std::string&) {
    return add({.kind = Kind::real, .size = 0, .real = value});
  }
  bool string(const std::string& text) { return add(stored(text)); }
  bool binary(const nlohmann::json::binary_t&) { return false; }  // text has none

  bool key(const std::string& text) {
    json_.tokens.push_back(stored(text));
    return true;
  }
  bool start_object(size_t) { return open(Kind::object); }
  bool start_array(size_t) { return open(Kind::array); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool parse_error(size_t, const std::string&, const std::exception& error) {
    const std::string_view message = error.what();
    invalid("the text is not valid JSON:", message.substr(message.find(']') + 1));
  }

 private:
  Json::Token stored(const std::string& text) {
    const size_t start = json_.strings.size();
    json_.strings += text;
    return {.kind = Kind::string, .size = uint32_t(text.size()), .start = start};
  }
  bool add(const Json::Token& token) {
    if (!open_.empty()) ++open_.back()->size;
    json_.tokens.push_back(token);
    return true;
  }
  bool open(Kind kind) {
    if (open_.size() == kMaxJsonDepth)
      invalid("the JSON nests deeper than the limit of ", kMaxJsonDepth);
    add({.kind = kind, .size = 0, .end = 0});
    open_.push_back(&json_.tokens.back());
    return true;
  }
  bool close() {
    open_.back()->end = json_.tokens.size();
    open_.pop_back();
    return true;
  }

  Json& json_;
  std::vector<Json::Token*> open_;  // the arrays and objects that have not ended
};

// Some writers spell 16 as 16.0. Past 2^53 a double may have lost digits.
std::optional<int64_t> whole_number(const Json::Token& token) {
  if (token.kind == Kind::integer) return token.integer;
  if (token.kind != Kind::real) return std::nullopt;
  if (token.real != std::trunc(token.real) || std::abs(token.real) >= 0x1p53) return std::nullopt;
  return int64_t(token.real);
}

bool same_token(const Json& json, size_t first, size_t second) {
  const Json::Token &a = json.tokens[first], &b = json.tokens[second];
  if (whole_number(a) || whole_number(b)) return whole_number(a) == whole_number(b);
  if (a.kind != b.kind || a.size != b.size) return false;
  if (a.kind == Kind::string) return json.string_at(first) == json.string_at(second);
  if (a.kind == Kind::real) return a.real == b.real;
  return a.kind != Kind::boolean || a.integer == b.integer;
}

constexpr size_t kLongestKey = 100;  // in a message

// From 0 to 1: the share of both texts that lies in their longest common subsequence.
double similarity(std::string_view a, std::string_view b) {
  std::vector<int> above(b.size() + 1), row(b.size() + 1);
  for (const char letter : a) {
    std::swap(above, row);
    for (size_t at = 0; at < b.size(); ++at)
      row[at + 1] = letter == b[at] ? above[at] + 1 : std::max(row[at], above[at + 1]);
  }
  return 2.0 * row.back() / double(a.size() + b.size());
}

}  // namespace

std::string_view Json::string_at(size_t index) const {
  return std::string_view(strings).substr(tokens[index].start, tokens[index].size);
}

size_t Json::after(size_t index) const {
  const Token& token = tokens[index];
  return token.kind == Kind::array || token.kind == Kind::object ? token.end : index + 1;
}

Json parse_json(std::string_view text) {
  // The parser would stop at a NUL and take the rest for granted.
  if (text.find('\0') != text.npos)
    invalid("the text is not valid JSON: it holds a NUL byte, as UTF-16 and binary graphs do");
  Json json;
  TokenWriter writer(json);
  nlohmann::json::sax_parse(text, &writer);
  return json;
}

bool JsonValue::equals(const JsonValue& other) const {
  // Sizes are compared too, so the other value cannot end before this one does.
  for (size_t at = index_; at < json_->after(index_); ++at) {
    if (!same_token(*json_, at, other.index_ + (at - index_))) return false;
  }
  return true;
}

std::string JsonValue::shown() const {
  switch (token().kind) {
    case Kind::null:
      return "null";
    case Kind::boolean:
      return token().integer ? "true" : "false";
    case Kind::integer:
      return std::to_string(token().integer);
    case Kind::real:
      return nlohmann::json(token().real).dump();
    case Kind::string:
      return quoted_name(json_->string_at(index_));
    default:
      return is(Kind::array) ? "an array" : "an object";
  }
}

void JsonValue::refuse(std::string_view expected) const {
  invalid(path_.empty() ? "the JSON" : path_, " is ", shown(), ", and must be ", expected);
}

bool JsonValue::boolean() const {
  if (!is(Kind::boolean)) refuse("true or false");
  return token().integer;
}

std::string JsonValue::string() const {
  if (!is(Kind::string)) refuse("a string");
  return std::string(json_->string_at(index_));
}

int64_t JsonValue::member_of(const EnumSchema& enumeration) const {
  if (is(Kind::string)) {
    if (const EnumMember* member = enumeration.find_name(string())) return member->stored;
  }
  refuse(concat("a ", enumeration.name, ": one of ",
                joined(enumeration.members, &EnumMember::json_name)));
}

size_t JsonValue::size() const {
  if (!is(Kind::array)) refuse("an array");
  return token().size;
}

JsonValue JsonValue::item(size_t place, size_t index) const {
  return {*json_, path_ + "[" + std::to_string(place) + "]", index};
}

int64_t JsonValue::integer_within(int64_t low, int64_t high) const {
  const std::optional<int64_t> value = whole_number(token());
  if (!value || *value < low || *value > high)
    refuse(high == INT64_MAX ? "an integer that fits 64 bits"
                             : concat("an integer from ", low, " to ", high));
  return *value;
}

double JsonValue::number() const {
  using Limits = std::numeric_limits<double>;
  if (is_number()) return is(Kind::real) ? token().real : double(token().integer);
  const std::string_view text = is(Kind::string) ? json_->string_at(index_) : "";
  if (text == kJsonNan) return Limits::quiet_NaN();
  if (text == kJsonInfinity) return Limits::infinity();
  if (text == kJsonMinusInfinity) return -Limits::infinity();
  refuse("a number");
}

JsonObject::JsonObject(JsonValue value) : value_(std::move(value)) {
  if (!value_.is(Kind::object)) value_.refuse("an object");
  const Json& json = *value_.json_;
  members_.reserve(value_.token().size);
  for (size_t at = value_.index_ + 1; at < value_.token().end; at = json.after(at + 1))
    members_.push_back({json.string_at(at), uint32_t(at + 1)});
  std::ranges::sort(members_, {}, &Member::key);
  if (const auto twice = std::ranges::adjacent_find(members_, {}, &Member::key);
      twice != members_.end())
    invalid("a JSON object repeats the key ", quoted_name(twice->key));
}

std::string JsonObject::path_of(std::string_view key) const {
  return (value_.path().empty() ? "" : value_.path() + ".").append(key);
}

bool JsonObject::is_null(const Member& member) const {
  return value_.json_->tokens[member.value].kind == Kind::null;
}

std::optional<JsonValue> JsonObject::find(std::string_view key) const {
  const auto found = std::ranges::lower_bound(members_, key, {}, &Member::key);
  if (found == members_.end() || found->key != key || is_null(*found)) return std::nullopt;
  return JsonValue(*value_.json_, path_of(key), found->value);
}

JsonValue JsonObject::at(std::string_view key) const {
  std::optional<JsonValue> found = find(key);
  if (!found) refuse_missing(path_of(key));
  return std::move(*found);
}

void JsonObject::refuse_missing(const std::string& path) {
  invalid("the JSON has no value for ", path, ", which is required");
}

bool JsonObject::is_unknown(const Member& member, Keys known) const {
  return std::ranges::find(known, member.key) == known.end() && !is_null(member) &&
         !member.key.starts_with('_');
}

std::string JsonObject::unknown_key_message(const Member& member, Keys known) const {
  const std::string_view key = member.key.substr(0, kLongestKey);
  const std::string_view nearest = *std::ranges::max_element(
      known, {}, [&](std::string_view candidate) { return similarity(key, candidate); });
  return concat("the JSON key ", path_of(key), " is unknown (the nearest is ", nearest, ")");
}

void JsonObject::refuse_unknown_keys(Keys known, hipdnnStatus_t status) const {
  for (const Member& member : members_) {
    if (is_unknown(member, known)) {
      fail(status, unknown_key_message(member, known),
           ". To keep a key as a note, begin it with \"_\"");
    }
  }
}

void JsonObject::warn_of_unknown_keys(Keys known) const {
  if (!is_logged(HIPDNN_SEV_WARN)) return;
  for (const Member& member : members_) {
    if (is_unknown(member, known))
      log(HIPDNN_SEV_WARN, unknown_key_message(member, known), ", and is ignored");
  }
}

}  // namespace hipdnn
