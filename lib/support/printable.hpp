// Keeps control characters out of errors and the log. A message may quote text from a file, which
// could otherwise drive a terminal or forge a line of the log.
#pragma once

#include <string>
#include <string_view>

#include "support/error.hpp"

namespace hipdnn {

// The text with its control characters escaped, as in \n and \x1b. The constructor of Error and
// write_log() both apply it, so no other code needs to.
std::string printable(std::string_view text);

// The only error with more than one line. `details`, such as a compiler's log, follow the message
// and keep their line breaks.
class DetailedError : public Error {
 public:
  DetailedError(hipdnnStatus_t status, const std::string& message, std::string_view details);
  const char* what() const noexcept override { return whole_.what(); }

 private:
  std::runtime_error whole_;  // unlike a string, it is copied without throwing
};

}  // namespace hipdnn
