#include "support/printable.hpp"

#include <cstdint>
#include <cstdio>

namespace hipdnn {
namespace {

struct Character {
  char32_t code;
  size_t bytes;
};

// A byte that begins no UTF-8 sequence stands for itself.
Character first_character(std::string_view text) {
  const uint8_t lead = text[0];
  const size_t bytes = lead < 0xc2 ? 1 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  if (bytes == 1 || bytes > text.size()) return {lead, 1};
  char32_t code = lead & (0x7f >> bytes);
  for (const uint8_t next : text.substr(1, bytes - 1)) {
    if (next >> 6 != 2) return {lead, 1};
    code = code << 6 | (next & 0x3f);
  }
  return {code, bytes};
}

// C0, DEL and C1, then Unicode's line separators and its controls of writing direction.
bool is_control(char32_t code) {
  return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069);
}

// As Python spells it.
std::string escape(char32_t code) {
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  if (code == '\t') return "\\t";
  char text[12];
  std::snprintf(text, sizeof text, code < 0x100 ? "\\x%02x" : "\\u%04x", unsigned(code));
  return text;
}

std::string escaped(std::string_view text, bool keeps_lines) {
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) {
    const auto [code, bytes] = first_character(text);
    if (is_control(code) && !(keeps_lines && code == '\n')) {
      result += escape(code);
    } else {
      result += text.substr(0, bytes);
    }
    text.remove_prefix(bytes);
  }
  return result;
}

}  // namespace

std::string printable(std::string_view text) { return escaped(text, /*keeps_lines=*/false); }

DetailedError::DetailedError(hipdnnStatus_t status, const std::string& message,
                             std::string_view details)
    : Error(status, message),
      whole_(printable(message) + "\n" + escaped(details, /*keeps_lines=*/true)) {}

}  // namespace hipdnn
