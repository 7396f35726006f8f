// Knobs as callers meet them: by name, with a description and the values that they take.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "engines/step.hpp"

namespace hipdnn {

using KnobValue = std::variant<int64_t, double, std::string>;

struct KnobSetting {
  std::string name;
  KnobValue value;
};

using KnobSettings = std::vector<KnobSetting>;

constexpr size_t kMaxKnobs = 1024;  // of one engine, config or saved plan
constexpr size_t kMaxKnobName = 4096, kMaxKnobText = 65536;

struct KnobInfo {
  std::string name, description;
  KnobValue default_value;  // its kind is the knob's
  bool is_deprecated = false;

  std::optional<KnobValue> minimum, maximum;  // both or neither, and only for numbers
  std::optional<int64_t> step;                // counted from the minimum
  std::vector<int64_t> valid_numbers;         // if empty, any in the range
  std::vector<std::string> valid_strings;     // if empty, any
  std::optional<int32_t> max_length;
};

// Each throws invalid(), naming the knob and the rule.
void check_complete(const KnobInfo& knob);
void check_setting(std::span<const KnobInfo> knobs, const KnobSetting& setting);

// The rest is about the built-in engines, which all have the same knobs.

// Throws invalid() for an unknown name, or for a value that no graph could take.
Knobs knobs_from(const KnobSettings& settings);

// Those that differ from their defaults.
KnobSettings settings_of(const Knobs& knobs);

// For a graph whose steps had these choices, and which cannot run in less than `least_workspace`.
std::vector<KnobInfo> describe_knobs(const Choices& choices, size_t least_workspace);

}  // namespace hipdnn
