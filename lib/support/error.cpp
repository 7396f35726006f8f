#include "support/error.hpp"

#include "support/printable.hpp"

namespace hipdnn {

Error::Error(hipdnnStatus_t status, const std::string& message)
    : std::runtime_error(printable(message)), status_(status) {}

std::ostringstream text_stream() {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text.exceptions(std::ios::badbit);
  return text;
}

}  // namespace hipdnn
