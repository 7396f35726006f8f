// Small helpers for names and messages.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace hipdnn {

// ASCII only, so the process's locale has no say.
inline bool equal_ignoring_case(std::string_view a, std::string_view b) {
  const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? char(c - 'A' + 'a') : c; };
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [&](char x, char y) { return lower(x) == lower(y); });
}

// The text of each item, with commas between them.
template <class Items, class Text = std::identity>
std::string joined(const Items& items, Text text_of = {}) {
  std::string text;
  const char* separator = "";
  for (const auto& item : items)
    text.append(std::exchange(separator, ", ")).append(std::invoke(text_of, item));
  return text;
}

// As in "[2, 4, 128]".
inline std::string list_text(std::span<const int64_t> numbers) {
  const std::string text = joined(numbers, [](int64_t number) { return std::to_string(number); });
  return '[' + text + ']';
}

}  // namespace hipdnn
