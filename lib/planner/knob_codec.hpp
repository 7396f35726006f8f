// Knobs in upstream's FlatBuffers tables. The readers take untrusted input, and throw invalid().
#pragma once

#include "planner/knobs.hpp"

namespace hipdnn {

std::vector<uint8_t> knob_to_binary(const KnobInfo& knob);        // a Knob
KnobSetting setting_from_binary(std::span<const uint8_t> bytes);  // a KnobSetting

// An EngineConfig.
struct EngineChoice {
  int64_t engine_id;
  KnobSettings settings;
};

std::vector<uint8_t> engine_config_to_binary(int64_t engine_id, const KnobSettings& settings);
EngineChoice engine_config_from_binary(std::span<const uint8_t> bytes);

struct EngineDetails {
  int64_t engine_id;
  std::vector<KnobInfo> knobs;
  std::vector<int32_t> behavior_notes;
};

EngineDetails engine_details_from_binary(std::span<const uint8_t> bytes);

}  // namespace hipdnn
