#include "descriptors/names.hpp"

#include <ostream>
#include <span>

#include "graph/enumerator_names.hpp"

namespace hipdnn {
namespace {

const char* find_name(std::span<const table::Enumerator> enumerators, int value) {
  for (const table::Enumerator& enumerator : enumerators) {
    if (enumerator.value == value) return enumerator.name;
  }
  return nullptr;
}

std::ostream& print(std::ostream& stream, std::span<const table::Enumerator> enumerators,
                    const char* kind, int value) {
  const char* name = find_name(enumerators, value);
  return name ? stream << name : stream << kind << " " << value;
}

}  // namespace

const char* status_name(hipdnnStatus_t status) {
  const char* name = find_name(table::kStatusNames, status);
  return name ? name : "HIPDNN_STATUS_UNKNOWN";
}

}  // namespace hipdnn

std::ostream& operator<<(std::ostream& stream, hipdnnBackendAttributeName_t name) {
  return hipdnn::print(stream, hipdnn::table::kBackendAttributeNameNames, "attribute", name);
}

std::ostream& operator<<(std::ostream& stream, hipdnnBackendAttributeType_t type) {
  return hipdnn::print(stream, hipdnn::table::kBackendAttributeTypeNames, "type", type);
}

std::ostream& operator<<(std::ostream& stream, hipdnnBackendDescriptorType_t type) {
  return hipdnn::print(stream, hipdnn::table::kBackendDescriptorTypeNames, "descriptor type", type);
}
