// The descriptors that say which knobs an engine has, and that choose a value for one.
#pragma once

#include <mutex>
#include <optional>

#include "descriptors/descriptor.hpp"
#include "planner/executable.hpp"

namespace hipdnn {

class KnobInfoDescriptor final : public DescriptorOf<HIPDNN_BACKEND_KNOB_INFO_DESCRIPTOR> {
 public:
  KnobInfoDescriptor() = default;
  explicit KnobInfoDescriptor(KnobInfo knob) : DescriptorOf(true), knob_(std::move(knob)) {}

 private:
  void on_set(const SetCall& call) override;
  void on_get(const GetCall& call) const override;
  void on_finalize() override;

  KnobInfo knob_;
  bool has_default_ = false;
};

class KnobChoiceDescriptor final : public DescriptorOf<HIPDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR> {
 public:
  KnobSetting setting() const { return {name_, *value_}; }

 private:
  void on_set(const SetCall& call) override;
  void on_get(const GetCall& call) const override;
  void on_finalize() override;

  std::string name_;
  std::optional<KnobValue> value_;
};

// An engine descriptor's knobs. Their ranges take planning, so they wait for the first read.
class KnobList {
 public:
  // Serves ENGINE_KNOB_INFO and KNOB_INFO_SERIALIZED_VALUE, whose bytes live as long as this.
  void get(const GetCall& call, const Offer& offer) const;

 private:
  mutable std::mutex mutex_;
  mutable std::vector<std::shared_ptr<Descriptor>> descriptors_;
  mutable std::vector<std::vector<uint8_t>> serialized_;
};

// What a set of ENGINECFG_KNOB_CHOICES or of KNOB_CHOICE_SERIALIZED_VALUE holds.
KnobSettings knob_settings(const SetCall& call);

}  // namespace hipdnn
