// A value for one of an engine's knobs.
#pragma once

#include <cstdint>
#include <string>
#include <variant>

namespace hipdnn_frontend {

using KnobType_t = std::string;
using KnobValueVariant = std::variant<int64_t, double, std::string>;

class KnobSetting {
 public:
  KnobSetting(std::string id, KnobValueVariant value)
      : id_(std::move(id)), value_(std::move(value)) {}

  const std::string& knobId() const { return id_; }
  const KnobValueVariant& value() const { return value_; }
  void setValue(KnobValueVariant value) { value_ = std::move(value); }

 private:
  std::string id_;
  KnobValueVariant value_;
};

}  // namespace hipdnn_frontend
