#include "support/error.hpp"

#include "support/printable.hpp"

namespace hipdnn {

Error::Error(hipdnnStatus_t status, const std::string& message)
    : std::runtime_error(printable(message)), status_(status) {}

void TextPart::print_text(std::ostream& stream, const void* text) {
  stream << static_cast<const char*>(text);
}

std::string join_parts(std::initializer_list<TextPart> parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text.exceptions(std::ios::badbit);
  for (const TextPart& part : parts) part.print(text);
  return text.str();
}

void fail_with_parts(hipdnnStatus_t status, std::initializer_list<TextPart> parts) {
  throw Error(status, join_parts(parts));
}

}  // namespace hipdnn
