#include "support/error.hpp"

namespace hipdnn {

Error::Error(hipdnnStatus_t status, const std::string& message)
    : std::runtime_error(message), status_(status) {}

}  // namespace hipdnn
