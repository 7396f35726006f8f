// Just enough JSON for drafts, so that a client needs no other headers. The reader is only for the
// library's own output: users' files are parsed by the library.
#pragma once

#include <charconv>
#include <cmath>
#include <cstring>
#include <string>
#include <vector>

namespace hipdnn_frontend::detail {

inline std::string hex_text(const void* data, size_t size) {
  std::string text;
  for (const char byte : std::string_view(static_cast<const char*>(data), size))
    text += {"0123456789abcdef"[byte >> 4 & 15], "0123456789abcdef"[byte & 15]};
  return text;
}

inline std::vector<uint8_t> hex_bytes(std::string_view text) {
  std::vector<uint8_t> bytes(text.size() / 2);
  for (size_t index = 0; index < bytes.size(); ++index)
    std::from_chars(text.data() + 2 * index, text.data() + 2 * index + 2, bytes[index], 16);
  return bytes;
}

inline std::string json_string(std::string_view text) {
  std::string json = "\"";
  for (const char each : text) {
    const bool is_plain = uint8_t(each) >= ' ' && each != '"' && each != '\\';
    json += is_plain ? std::string(1, each) : "\\u00" + hex_text(&each, 1);
  }
  return json + '"';
}

template <class Number>
std::string json_number(Number number) {
  if (std::isnan(number)) return json_string("NaN");
  if (std::isinf(number)) return json_string(number > 0 ? "Infinity" : "-Infinity");
  if (number == 0 && std::signbit(number)) return "-0.0";  // -0 would be read as an integer
  char text[32];
  return {text, std::to_chars(text, std::end(text), number).ptr};
}

// Adds to a comma-separated list.
inline void append(std::string& list, const std::string& item) {
  list.append(list.empty() ? "" : ",").append(item);
}

struct Json {
  std::string key;          // in the object that holds it
  std::string text;         // of a string, number or boolean
  std::vector<Json> items;  // of an array or object

  // Reads one value, which must have no white space, and moves `at` past it.
  explicit Json(const char*& at) {
    if (*at == '"') {
      text = read_string(at);
    } else if (*at == '[' || *at == '{') {
      const char end = *at++ == '[' ? ']' : '}';
      for (; *at != end; at += *at == ',') {
        std::string name = end == '}' ? read_string(at) : "";
        at += *at == ':';
        items.emplace_back(at).key = std::move(name);
      }
      ++at;
    } else {
      text.assign(at, std::strcspn(at, ",]}"));
      at += text.size();
    }
  }

  const Json* find(std::string_view name) const {
    for (const Json& item : items) {
      if (item.key == name) return &item;
    }
    return nullptr;
  }

  template <class Number = int64_t>
  Number number() const {
    Number value = 0;
    std::from_chars(text.data(), text.data() + text.size(), value);
    return value;
  }

 private:
  // The library escapes only ASCII.
  static std::string read_string(const char*& at) {
    std::string value;
    for (++at; *at != '"'; ++at) {
      if (*at != '\\') {
        value += *at;
      } else if (*++at == 'u') {
        value += char(hex_bytes({at + 3, 2})[0]);
        at += 4;
      } else {
        value += "\b\f\n\r\t\"\\"[std::string_view("bfnrt\"\\").find(*at)];
      }
    }
    ++at;
    return value;
  }
};

}  // namespace hipdnn_frontend::detail
