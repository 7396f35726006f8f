// A choice that an engine leaves to its caller, with the values that it takes for one graph.
#pragma once

#include <hipdnn_frontend/detail/Engines.hpp>
#include <hipdnn_frontend/knob/KnobConstraint.hpp>
#include <memory>

namespace hipdnn_frontend {

class Knob {
 public:
  Knob(std::shared_ptr<const detail::Descriptor> engine, const detail::Descriptor& info)
      : engine_(std::move(engine)),
        id_(text(info, HIPDNN_ATTR_KNOB_INFO_TYPE)),
        description_(text(info, HIPDNN_ATTR_KNOB_INFO_DESCRIPTION)),
        is_deprecated_(info.one<bool>(HIPDNN_ATTR_KNOB_INFO_DEPRECATED, HIPDNN_TYPE_BOOLEAN)) {
    const int64_t type = info.one(HIPDNN_ATTR_KNOB_INFO_DEFAULT_VALUE_TYPE);
    if (type == HIPDNN_TYPE_INT64) read_integer(info);
    if (type == HIPDNN_TYPE_DOUBLE) read_real(info);
    if (type == HIPDNN_TYPE_CHAR) read_string(info);
  }

  const std::string& knobId() const { return id_; }
  const std::string& description() const { return description_; }
  bool isDeprecated() const { return is_deprecated_; }
  KnobValueType valueType() const { return KnobValueType(default_.index() + 1); }
  const KnobValueVariant& defaultValue() const { return default_; }
  const IConstraint* constraint() const { return constraint_.get(); }

  // The engine judges the value.
  Error validate(const KnobSetting& setting) const {
    return detail::guarded([&] { detail::config_of(*engine_, {{id_, setting.value()}}); });
  }

 private:
  static std::string text(const detail::Descriptor& info, hipdnnBackendAttributeName_t name) {
    return info.list<char>(name, HIPDNN_TYPE_CHAR).data();
  }

  // Reading a bound that the knob lacks writes nothing.
  template <class Constraint>
  Constraint& read_range(const detail::Descriptor& info, hipdnnBackendAttributeType_t type) {
    auto* range = new Constraint;
    constraint_.reset(static_cast<IConstraint*>(range));
    info.read(HIPDNN_ATTR_KNOB_INFO_MINIMUM_VALUE, type, 1, &range->minimum);
    info.read(HIPDNN_ATTR_KNOB_INFO_MAXIMUM_VALUE, type, 1, &range->maximum);
    default_ = info.one<decltype(range->minimum)>(HIPDNN_ATTR_KNOB_INFO_DEFAULT_VALUE, type);
    return *range;
  }

  void read_real(const detail::Descriptor& info) {
    read_range<FloatConstraint>(info, HIPDNN_TYPE_DOUBLE);
  }

  void read_integer(const detail::Descriptor& info) {
    IntConstraint& range = read_range<IntConstraint>(info, HIPDNN_TYPE_INT64);
    info.read(HIPDNN_ATTR_KNOB_INFO_STRIDE, HIPDNN_TYPE_INT64, 1, &range.step);
    for (auto value : info.list<int64_t>(HIPDNN_ATTR_KNOB_INFO_VALID_VALUES_INT, HIPDNN_TYPE_INT64))
      range.valid_values.insert(value);
  }

  void read_string(const detail::Descriptor& info) {
    auto* limits = new StringConstraint;
    constraint_.reset(static_cast<IConstraint*>(limits));
    info.read(HIPDNN_ATTR_KNOB_INFO_STRING_MAX_LENGTH, HIPDNN_TYPE_INT32, 1, &limits->max_length);
    const auto all = info.list<char>(HIPDNN_ATTR_KNOB_INFO_VALID_VALUES_STRING, HIPDNN_TYPE_CHAR);
    for (size_t at = 0; at < all.size(); at += std::string_view(&all[at]).size() + 1)
      limits->valid_values.insert(&all[at]);
    default_ = text(info, HIPDNN_ATTR_KNOB_INFO_DEFAULT_VALUE);
  }

  std::shared_ptr<const detail::Descriptor> engine_;
  std::string id_, description_;
  bool is_deprecated_;
  KnobValueVariant default_;
  std::shared_ptr<IConstraint> constraint_;
};

namespace detail {

inline std::vector<Knob> knobs_of(Descriptor engine) {
  std::vector<Descriptor> infos;
  for (const auto info : engine.list<hipdnnBackendDescriptor_t>(HIPDNN_ATTR_ENGINE_KNOB_INFO,
                                                                HIPDNN_TYPE_BACKEND_DESCRIPTOR))
    infos.emplace_back(info);
  const auto shared = std::make_shared<const Descriptor>(std::move(engine));
  std::vector<Knob> knobs;
  for (const Descriptor& info : infos) knobs.emplace_back(shared, info);
  return knobs;
}

}  // namespace detail
}  // namespace hipdnn_frontend
