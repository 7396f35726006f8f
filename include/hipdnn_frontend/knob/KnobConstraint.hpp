// The values that a knob takes. A set of valid values, unless it is empty, replaces the range.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <unordered_set>

namespace hipdnn_frontend {

struct IConstraint {
  virtual ~IConstraint() = default;
};

struct IntConstraint : IConstraint {
  int64_t minimum = INT64_MIN, maximum = INT64_MAX, step = 1;
  std::unordered_set<int64_t> valid_values;

  int64_t getMinValue() const { return minimum; }
  int64_t getMaxValue() const { return maximum; }
  int64_t getStep() const { return step; }
  const std::unordered_set<int64_t>& getValidValues() const { return valid_values; }
};

struct FloatConstraint : IConstraint {
  double minimum = -HUGE_VAL, maximum = HUGE_VAL;

  double getMinValue() const { return minimum; }
  double getMaxValue() const { return maximum; }
};

struct StringConstraint : IConstraint {
  int32_t max_length = INT32_MAX;
  std::unordered_set<std::string> valid_values;

  int32_t getMaxLength() const { return max_length; }
  const std::unordered_set<std::string>& getValidValues() const { return valid_values; }
};

}  // namespace hipdnn_frontend
