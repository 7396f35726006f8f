// The C header's enumerators as text. One that the header lacks prints as its number.
#pragma once

#include <iosfwd>

#include "hipdnn_backend.h"

std::ostream& operator<<(std::ostream& stream, hipdnnBackendAttributeName_t name);
std::ostream& operator<<(std::ostream& stream, hipdnnBackendAttributeType_t type);
std::ostream& operator<<(std::ostream& stream, hipdnnBackendDescriptorType_t type);

namespace hipdnn {

const char* status_name(hipdnnStatus_t status);

}  // namespace hipdnn
