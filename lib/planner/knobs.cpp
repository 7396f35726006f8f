#include "planner/knobs.hpp"

#include <algorithm>

#include "support/error.hpp"
#include "support/text.hpp"

namespace hipdnn {
namespace {

// Every one is an INT64 from 0 to `most`.
struct BuiltinKnob {
  const char* name;
  const char* description;
  int64_t Knobs::* member;
  int64_t most;
};

constexpr BuiltinKnob kKnobs[] = {
    {"deterministic", "1 makes gradients bit-identical from run to run", &Knobs::deterministic, 1},
    {"fuse", "0 gives each node kernels of its own", &Knobs::fuse, 1},
    {"tile", "0 leaves tiles to the cost model; n takes each kernel's nth candidate", &Knobs::tile,
     INT64_MAX},
    {"splits", "0 leaves it to the cost model; n splits each long reduction at most n ways",
     &Knobs::splits, INT64_MAX},
    {"global.workspace_size_limit", "The most bytes of workspace that the plan may need",
     &Knobs::workspace_limit, INT64_MAX},
    {"approximate", "1 lets kernels use faster, less accurate formulas", &Knobs::approximate, 1},
    {"tf32", "1 lets matmul and convolution round FLOAT operands to TF32", &Knobs::tf32, 1},
    {"lazy", "1 compiles only the kernels that this shape launches", &Knobs::lazy, 1},
};

KnobInfo describe(const BuiltinKnob& knob, int64_t least, int64_t most) {
  return {.name = knob.name,
          .description = knob.description,
          .default_value = Knobs{}.*knob.member,
          .minimum = least,
          .maximum = most,
          .step = 1};
}

const char* kind_of(const KnobValue& value) {
  constexpr const char* kKinds[] = {"an INT64", "a DOUBLE", "a string"};
  return kKinds[value.index()];
}

std::string text_of(const KnobValue& value) {
  return std::visit([](const auto& held) { return concat(held); }, value);
}

template <class... Parts>
[[noreturn]] void refuse(const KnobInfo& knob, const Parts&... parts) {
  invalid("the knob \"", knob.name.c_str(), "\" ", parts...);
}

template <class T>
bool is_listed(const std::vector<T>& list, const T& value) {
  return list.empty() || std::ranges::count(list, value) > 0;
}

void check_value(const KnobInfo& knob, const KnobValue& value) {
  if (value.index() != knob.default_value.index())
    refuse(knob, "takes ", kind_of(knob.default_value), ", not ", kind_of(value));
  if (knob.minimum && !(*knob.minimum <= value && value <= *knob.maximum)) {
    refuse(knob, "takes ", kind_of(value), " from ", text_of(*knob.minimum), " to ",
           text_of(*knob.maximum), ", not ", text_of(value));
  }
  if (const auto* number = std::get_if<int64_t>(&value)) {
    if (!is_listed(knob.valid_numbers, *number))
      refuse(knob, "takes one of ", list_text(knob.valid_numbers), ", not ", *number);
    if (!knob.minimum || !knob.step) return;
    const int64_t least = std::get<int64_t>(*knob.minimum);
    if ((uint64_t(*number) - uint64_t(least)) % uint64_t(*knob.step) != 0)
      refuse(knob, "goes in steps of ", *knob.step, " from ", least, ", which miss ", *number);
  } else if (const auto* text = std::get_if<std::string>(&value)) {
    if (!is_listed(knob.valid_strings, *text))
      refuse(knob, "does not list \"", text->c_str(), "\" among its values");
    if (knob.max_length && text->size() > size_t(*knob.max_length))
      refuse(knob, "takes at most ", *knob.max_length, " characters, not ", text->size());
  }
}

}  // namespace

void check_complete(const KnobInfo& knob) {
  if (knob.name.empty()) invalid("a knob has no name");
  const size_t kind = knob.default_value.index();
  const bool is_string = std::holds_alternative<std::string>(knob.default_value);
  if (knob.minimum.has_value() != knob.maximum.has_value())
    refuse(knob, "must have both a minimum and a maximum, or neither");
  if (knob.minimum) {
    if (is_string || knob.minimum->index() != kind || knob.maximum->index() != kind)
      refuse(knob, "takes ", kind_of(knob.default_value), ", which its range does not suit");
    if (!(*knob.minimum <= *knob.maximum)) refuse(knob, "has a minimum above its maximum");
  }
  if ((knob.step || !knob.valid_numbers.empty()) &&
      !std::holds_alternative<int64_t>(knob.default_value))
    refuse(knob, "has a stride or a list of integers, but takes ", kind_of(knob.default_value));
  if ((knob.max_length || !knob.valid_strings.empty()) && !is_string)
    refuse(knob, "has a length or a list of strings, but takes ", kind_of(knob.default_value));
  if (knob.step.value_or(1) < 1 || knob.max_length.value_or(1) < 1)
    refuse(knob, "has a stride or a length that is not positive");
  check_value(knob, knob.default_value);
}

void check_setting(std::span<const KnobInfo> knobs, const KnobSetting& setting) {
  const auto found = std::ranges::find(knobs, setting.name, &KnobInfo::name);
  if (found != knobs.end()) return check_value(*found, setting.value);
  const std::string known = joined(knobs, [](const KnobInfo& knob) { return knob.name.c_str(); });
  invalid("there is no knob \"", setting.name.c_str(),
          setting.name.ends_with('\0') ? "\" ending in a NUL" : "\"",
          "; the engine has: ", known.empty() ? "none" : known);
}

Knobs knobs_from(const KnobSettings& settings) {
  Knobs knobs;
  if (settings.empty()) return knobs;
  std::vector<KnobInfo> widest;
  for (const BuiltinKnob& knob : kKnobs) widest.push_back(describe(knob, 0, knob.most));
  for (const KnobSetting& setting : settings) {
    check_setting(widest, setting);
    for (const BuiltinKnob& knob : kKnobs) {
      if (setting.name == knob.name) knobs.*knob.member = std::get<int64_t>(setting.value);
    }
  }
  return knobs;
}

KnobSettings settings_of(const Knobs& knobs) {
  KnobSettings settings;
  for (const BuiltinKnob& knob : kKnobs) {
    const int64_t value = knobs.*knob.member;
    if (value != Knobs{}.*knob.member) settings.push_back({knob.name, value});
  }
  return settings;
}

std::vector<KnobInfo> describe_knobs(const Choices& choices, size_t least_workspace) {
  std::vector<KnobInfo> knobs;
  for (const BuiltinKnob& knob : kKnobs) {
    const int64_t least = knob.member == &Knobs::workspace_limit ? int64_t(least_workspace) : 0;
    const int64_t most = knob.member == &Knobs::tile     ? choices.tiles
                         : knob.member == &Knobs::splits ? choices.most_splits
                                                         : knob.most;
    knobs.push_back(describe(knob, least, most));
  }
  return knobs;
}

}  // namespace hipdnn
