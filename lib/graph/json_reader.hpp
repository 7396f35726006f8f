// Checked access to untrusted JSON. Every error gives the path of the value at fault.
#pragma once

#include <cmath>
#include <cstdint>
#include <deque>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/schema.hpp"
#include "support/error.hpp"

namespace hipdnn {

// A parsed text, as one flat list of its keys and values in the order written. nlohmann's own tree
// does not keep to the limits:
// - It takes 17 times the text's bytes for a list of 0s, and 33 times for one of empty objects
//   (version 3.12, 16 MiB of text). That is 2 GiB at the limit on size. This list takes 8 at most.
// - Its destructor allocates, which ends the process when memory has run out.
struct Json {
  enum class Kind { null, boolean, integer, real, string, array, object };

  struct Token {
    Kind kind;
    uint32_t size;  // a string's bytes, an array's items or an object's members
    union {
      int64_t integer;  // or a boolean
      double real;
      size_t start;  // of a string, in `strings`
      size_t end;    // of an array or an object: the token after all that it holds
    };
  };

  std::string_view string_at(size_t index) const;
  // The token that follows the value at `index` and all that it holds.
  size_t after(size_t index) const;

  std::deque<Token> tokens;
  std::string strings;
};

// The caller holds the text to a limit on its size.
Json parse_json(std::string_view text);

// JSON has no number for these, so they are strings.
inline constexpr char kJsonNan[] = "NaN", kJsonInfinity[] = "Infinity",
                      kJsonMinusInfinity[] = "-Infinity";

class JsonValue {
 public:
  JsonValue(const Json& json, std::string path, size_t index = 0)
      : json_(&json), index_(index), path_(std::move(path)) {}

  const std::string& path() const { return path_; }
  bool is_number() const { return is(Json::Kind::integer) || is(Json::Kind::real); }
  // Whether the two say the same, wherever they stand.
  bool equals(const JsonValue& other) const;

  [[noreturn]] void refuse(std::string_view expected) const;

  bool boolean() const;
  std::string string() const;
  int64_t member_of(const EnumSchema& enumeration) const;

  template <class T = int64_t>
  T integer() const {
    return T(integer_within(std::numeric_limits<T>::min(), std::numeric_limits<T>::max()));
  }

  template <class T = double>
  T real() const {
    const double wide = number();
    if (std::isinf(T(wide)) && !std::isinf(wide)) refuse("within the range of float32");
    return T(wide);
  }

  // These three are for an array.
  size_t size() const;

  template <class Visit>
  void for_each(Visit visit) const {
    for (size_t place = 0, at = index_ + 1; place < size(); ++place, at = json_->after(at))
      visit(item(place, at));
  }

  // Each must fit a T. Only one that does not is given a path, since there may be millions.
  template <class T = int64_t, class List = std::vector<int64_t>>
  List integers() const {
    List numbers(size(), 0);
    for (size_t place = 0; place < numbers.size(); ++place) {
      const size_t at = index_ + 1 + place;
      const Json::Token& token = json_->tokens[at];
      const bool fits = token.kind == Json::Kind::integer && token.integer == T(token.integer);
      numbers[place] = fits ? T(token.integer) : item(place, at).integer<T>();
    }
    return numbers;
  }

 private:
  friend class JsonObject;

  const Json::Token& token() const { return json_->tokens[index_]; }
  bool is(Json::Kind kind) const { return token().kind == kind; }
  JsonValue item(size_t place, size_t index) const;
  int64_t integer_within(int64_t low, int64_t high) const;
  double number() const;
  std::string shown() const;

  const Json* json_;
  size_t index_;
  std::string path_;
};

// An object. It refuses a repeated key.
class JsonObject {
 public:
  using Keys = std::span<const std::string_view>;

  explicit JsonObject(JsonValue value);

  // Gives messages another name for it than its path.
  void rename(std::string name) { value_.path_ = std::move(name); }
  std::string path_of(std::string_view key) const;

  // Nothing if the key is missing or null.
  std::optional<JsonValue> find(std::string_view key) const;
  JsonValue at(std::string_view key) const;
  [[noreturn]] static void refuse_missing(const std::string& path);

  // Both name the nearest known key, and pass a key that is null or begins with "_".
  void refuse_unknown_keys(Keys known, hipdnnStatus_t status = HIPDNN_STATUS_BAD_PARAM) const;
  void warn_of_unknown_keys(Keys known) const;

 private:
  struct Member {
    std::string_view key;
    uint32_t value;  // its token
  };

  bool is_null(const Member& member) const;
  bool is_unknown(const Member& member, Keys known) const;
  std::string unknown_key_message(const Member& member, Keys known) const;

  JsonValue value_;
  std::vector<Member> members_;  // sorted by key
};

}  // namespace hipdnn
