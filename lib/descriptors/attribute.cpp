#include "descriptors/attribute.hpp"

namespace hipdnn {

std::string SetCall::string() const {
  const std::vector<char> text = array<char>(HIPDNN_TYPE_CHAR, /*least=*/0);
  return {text.begin(), text.end()};
}

int64_t SetCall::enumeration(const EnumSchema& schema) const {
  const int value = scalar<int>(schema.attribute_type);
  const EnumMember* member = schema.find_in_c(value);
  if (!member) invalid(name, ": ", value, " is not a value of ", schema.attribute_type);
  return member->stored;
}

hipdnnHandle& SetCall::handle() const {
  const hipdnnHandle_t handle = strict_scalar<hipdnnHandle_t>(HIPDNN_TYPE_HANDLE);
  require_pointer(handle, "the handle");
  return *handle;
}

void SetCall::require_finalized(const Descriptor& value) const {
  if (!value.is_finalized())
    fail(HIPDNN_STATUS_BAD_PARAM_NOT_FINALIZED, name, ": the ", value.type(), " is not finalized");
}

void SetCall::require_one() const {
  if (count != 1) invalid(name, ": the count is ", count, ", and must be 1");
}

void GetCall::string(const std::string& text) const {
  if (answer_query(HIPDNN_TYPE_CHAR, text.size() + 1)) return;
  const size_t copied = text.copy(static_cast<char*>(elements), requested - 1);
  static_cast<char*>(elements)[copied] = '\0';
  report(copied + 1);
}

void GetCall::enumeration(const EnumSchema& schema, std::optional<int64_t> stored) const {
  require_type(schema.attribute_type);
  const int in_c = stored ? schema.find_stored(*stored)->in_c : EnumMember::kNotInC;
  if (in_c != EnumMember::kNotInC) return scalar(schema.attribute_type, in_c);
  require_pointer(count, "the count of an unset value");
  nullable<int>(schema.attribute_type, std::nullopt);
}

void GetCall::descriptors(const Descriptors& objects) const {
  if (answer_query(HIPDNN_TYPE_BACKEND_DESCRIPTOR, objects.size())) return;
  std::vector<std::unique_ptr<HipdnnBackendDescriptor>> wrappers;
  for (size_t index = 0; index < std::min(objects.size(), size_t(requested)); ++index)
    wrappers.emplace_back(std::make_unique<HipdnnBackendDescriptor>())->object = objects[index];
  auto* slot = static_cast<hipdnnBackendDescriptor_t*>(elements);
  for (auto& wrapper : wrappers) *slot++ = wrapper.release();
  report(objects.size());
}

void GetCall::whole_descriptors(const Descriptors& objects) const {
  if (answer_query(HIPDNN_TYPE_BACKEND_DESCRIPTOR, objects.size())) return;
  require_room(objects.size());
  descriptors(objects);
}

const GetCall& GetCall::strict(hipdnnBackendAttributeType_t expected) const {
  require_type(expected);
  if (requested != 1) invalid(name, ": the requested count is ", requested, ", and must be 1");
  require_pointer(elements, "the array");
  return *this;
}

bool GetCall::answer_query(hipdnnBackendAttributeType_t expected, size_t length) const {
  require_type(expected);
  if (requested < 0) invalid(name, ": the requested count is negative: ", requested);
  if (elements && requested > 0) return false;
  require_pointer(count, "the count");
  report(length);
  return true;
}

void GetCall::require_room(size_t length) const {
  if (size_t(requested) < length)
    invalid(name, " has ", length, " elements, but the requested count is ", requested);
}

}  // namespace hipdnn
