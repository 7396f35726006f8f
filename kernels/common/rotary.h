// Rotary position embedding turns each pair of features (a, b) into (a cos - b sin, b cos + a sin).
#pragma once

#include "common/platform.h"

namespace hipdnn {

// What becomes of one feature of a pair.
template <class T>
HIPDNN_INLINE T rotated(T own, T partner, T cos, T sin, bool is_first) {
  return own * cos + partner * (is_first ? -sin : sin);
}

}  // namespace hipdnn
