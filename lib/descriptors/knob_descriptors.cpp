#include "descriptors/knob_descriptors.hpp"

#include "descriptors/attribute.hpp"
#include "planner/knob_codec.hpp"

namespace hipdnn {
namespace {

// In the order of a KnobValue's kinds.
constexpr hipdnnBackendAttributeType_t kValueTypes[] = {HIPDNN_TYPE_INT64, HIPDNN_TYPE_DOUBLE,
                                                        HIPDNN_TYPE_CHAR};

std::string limited_string(const SetCall& call, int64_t least, int64_t most) {
  call.require_type(HIPDNN_TYPE_CHAR);
  call.require_pointer(call.elements, "the array");
  if (call.count < least || call.count > most)
    invalid(call.name, ": the count is ", call.count, ", and must be from ", least, " to ", most);
  return call.string();
}

KnobValue number_of(const SetCall& call) {
  if (call.type == HIPDNN_TYPE_DOUBLE) return call.scalar<double>(HIPDNN_TYPE_DOUBLE);
  return call.int64();
}

KnobValue value_of(const SetCall& call) {
  return call.type == HIPDNN_TYPE_CHAR ? limited_string(call, 0, kMaxKnobText) : number_of(call);
}

void get_value(const GetCall& call, const KnobValue& value) {
  if (const auto* text = std::get_if<std::string>(&value)) return call.string(*text);
  if (const auto* real = std::get_if<double>(&value)) return call.scalar(HIPDNN_TYPE_DOUBLE, *real);
  call.int64(std::get<int64_t>(value));
}

void get_bound(const GetCall& call, const std::optional<KnobValue>& bound) {
  if (bound) return get_value(call, *bound);
  call.array<int64_t>(call.type == HIPDNN_TYPE_DOUBLE ? call.type : HIPDNN_TYPE_INT64, {});
}

// Each string ends in a NUL, which the last may lack.
std::vector<std::string> split_strings(std::string_view text) {
  std::vector<std::string> strings;
  while (!text.empty()) {
    strings.emplace_back(text.substr(0, text.find('\0')));
    text.remove_prefix(std::min(text.size(), strings.back().size() + 1));
  }
  return strings;
}

std::string joined_strings(const std::vector<std::string>& strings) {
  std::string text;
  for (const std::string& each : strings) text.append(each).push_back('\0');
  return text;
}

}  // namespace

void KnobInfoDescriptor::on_set(const SetCall& call) {
  switch (call.name) {
    case HIPDNN_ATTR_KNOB_INFO_TYPE:
      knob_.name = limited_string(call, 1, kMaxKnobName);
      return;
    case HIPDNN_ATTR_KNOB_INFO_DESCRIPTION:
      knob_.description = limited_string(call, 0, kMaxKnobText);
      return;
    case HIPDNN_ATTR_KNOB_INFO_DEFAULT_VALUE:
      knob_.default_value = value_of(call);
      has_default_ = true;
      return;
    case HIPDNN_ATTR_KNOB_INFO_DEPRECATED:
      return call.boolean(knob_.is_deprecated);
    case HIPDNN_ATTR_KNOB_INFO_MINIMUM_VALUE:
      knob_.minimum = number_of(call);
      return;
    case HIPDNN_ATTR_KNOB_INFO_MAXIMUM_VALUE:
      knob_.maximum = number_of(call);
      return;
    case HIPDNN_ATTR_KNOB_INFO_STRIDE:
      return call.int64(knob_.step);
    case HIPDNN_ATTR_KNOB_INFO_VALID_VALUES_INT:
      knob_.valid_numbers = call.array<int64_t>(HIPDNN_TYPE_INT64, /*least=*/0);
      return;
    case HIPDNN_ATTR_KNOB_INFO_VALID_VALUES_STRING:
      knob_.valid_strings = split_strings(limited_string(call, 0, kMaxKnobText));
      return;
    case HIPDNN_ATTR_KNOB_INFO_STRING_MAX_LENGTH:
      knob_.max_length = call.scalar<int32_t>(HIPDNN_TYPE_INT32);
      return;
    default:
      call.refuse();
  }
}

void KnobInfoDescriptor::on_get(const GetCall& call) const {
  switch (call.name) {
    case HIPDNN_ATTR_KNOB_INFO_TYPE:
      return call.string(knob_.name);
    case HIPDNN_ATTR_KNOB_INFO_DESCRIPTION:
      return call.string(knob_.description);
    case HIPDNN_ATTR_KNOB_INFO_DEFAULT_VALUE_TYPE:
      return call.int64(kValueTypes[knob_.default_value.index()]);
    case HIPDNN_ATTR_KNOB_INFO_DEFAULT_VALUE:
      return get_value(call, knob_.default_value);
    case HIPDNN_ATTR_KNOB_INFO_DEPRECATED:
      return call.boolean(knob_.is_deprecated);
    case HIPDNN_ATTR_KNOB_INFO_MINIMUM_VALUE:
      return get_bound(call, knob_.minimum);
    case HIPDNN_ATTR_KNOB_INFO_MAXIMUM_VALUE:
      return get_bound(call, knob_.maximum);
    case HIPDNN_ATTR_KNOB_INFO_STRIDE:
      return call.int64(knob_.step);
    case HIPDNN_ATTR_KNOB_INFO_VALID_VALUES_INT:
      return call.numbers(knob_.valid_numbers);
    case HIPDNN_ATTR_KNOB_INFO_VALID_VALUES_STRING:
      return call.array<char>(HIPDNN_TYPE_CHAR, joined_strings(knob_.valid_strings));
    case HIPDNN_ATTR_KNOB_INFO_STRING_MAX_LENGTH:
      return call.nullable(HIPDNN_TYPE_INT32, knob_.max_length);
    default:
      call.refuse();
  }
}

void KnobInfoDescriptor::on_finalize() {
  require(!knob_.name.empty(), HIPDNN_ATTR_KNOB_INFO_TYPE);
  require(has_default_, HIPDNN_ATTR_KNOB_INFO_DEFAULT_VALUE);
  check_complete(knob_);
}

void KnobChoiceDescriptor::on_set(const SetCall& call) {
  switch (call.name) {
    case HIPDNN_ATTR_KNOB_CHOICE_KNOB_TYPE:
      name_ = limited_string(call, 1, kMaxKnobName);
      return;
    case HIPDNN_ATTR_KNOB_CHOICE_KNOB_VALUE:
      value_ = value_of(call);
      return;
    default:
      call.refuse();
  }
}

void KnobChoiceDescriptor::on_get(const GetCall& call) const {
  switch (call.name) {
    case HIPDNN_ATTR_KNOB_CHOICE_KNOB_TYPE:
      return call.string(name_);
    case HIPDNN_ATTR_KNOB_CHOICE_KNOB_VALUE:
      return get_value(call, *value_);
    default:
      call.refuse();
  }
}

void KnobChoiceDescriptor::on_finalize() {
  require(!name_.empty(), HIPDNN_ATTR_KNOB_CHOICE_KNOB_TYPE);
  require(value_.has_value(), HIPDNN_ATTR_KNOB_CHOICE_KNOB_VALUE);
}

void KnobList::get(const GetCall& call, const Offer& offer) const {
  const std::lock_guard lock(mutex_);
  if (descriptors_.empty()) {
    Descriptors descriptors;
    serialized_.clear();
    for (const KnobInfo& knob : offer.knobs()) {
      descriptors.push_back(std::make_shared<KnobInfoDescriptor>(knob));
      serialized_.push_back(knob_to_binary(knob));
    }
    descriptors_ = std::move(descriptors);
  }
  if (call.name == HIPDNN_ATTR_ENGINE_KNOB_INFO) return call.whole_descriptors(descriptors_);

  call.require_type(HIPDNN_TYPE_FLATBUFFER_DATA_STRUCT_EXT);
  if (call.requested > 0) call.require_pointer(call.elements, "the array");
  std::vector<hipdnnBackendFlatbufferData_t> views;
  for (const std::vector<uint8_t>& bytes : serialized_)
    views.push_back({bytes.data(), bytes.size()});
  call.array<hipdnnBackendFlatbufferData_t>(HIPDNN_TYPE_FLATBUFFER_DATA_STRUCT_EXT, views);
}

KnobSettings knob_settings(const SetCall& call) {
  const bool is_serialized = call.name == HIPDNN_ATTR_KNOB_CHOICE_SERIALIZED_VALUE;
  const auto type =
      is_serialized ? HIPDNN_TYPE_FLATBUFFER_DATA_STRUCT_EXT : HIPDNN_TYPE_BACKEND_DESCRIPTOR;
  call.require_type(type);
  if (call.count < 1 || call.count > int64_t(kMaxKnobs))
    invalid(call.name, ": the count is ", call.count, ", and must be from 1 to ", kMaxKnobs);

  KnobSettings settings;
  if (is_serialized) {
    for (const auto& data : call.array<hipdnnBackendFlatbufferData_t>(type)) {
      call.require_pointer(data.ptr, "a buffer");
      settings.push_back(setting_from_binary({static_cast<const uint8_t*>(data.ptr), data.size}));
    }
  } else {
    for (const hipdnnBackendDescriptor_t choice : call.wrappers())
      settings.push_back(call.finalized<KnobChoiceDescriptor>(choice)->setting());
  }
  return settings;
}

}  // namespace hipdnn
