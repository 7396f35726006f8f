// Stands in for the constants of upstream's test SDK.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace hipdnn_tests {

template <class Element, size_t kCount>
std::vector<Element> toVec(const std::array<Element, kCount>& elements) {
  return {elements.begin(), elements.end()};
}

namespace constants {

using Four = std::array<int64_t, 4>;

constexpr Four packed(Four dims) {
  return {dims[1] * dims[2] * dims[3], dims[2] * dims[3], dims[3], 1};
}

constexpr Four kTokens{2, 4, 128, 64}, kRows{2, 4, 128, 1}, kScores{2, 4, 128, 128};
constexpr Four kImage{1, 3, 32, 32}, kFeatures{1, 64, 32, 32}, kMoreFeatures{1, 128, 32, 32};
constexpr Four kFilters{64, 3, 3, 3}, kMoreFilters{128, 64, 3, 3};
constexpr Four kLengths{2, 1, 1, 1}, kOne{1, 1, 1, 1};

#define UID(name, uid) constexpr int64_t K_##name##_UID = uid
#define SHAPE(name, dims) constexpr Four K_##name##_DIMS = dims, K_##name##_STRIDES = packed(dims)
#define TENSOR(name, uid, dims) \
  UID(name, uid);               \
  SHAPE(name, dims)

TENSOR(SDPA_TENSOR_Q, 1800, kTokens);
TENSOR(SDPA_TENSOR_K, 1801, kTokens);
TENSOR(SDPA_TENSOR_V, 1802, kTokens);
TENSOR(SDPA_TENSOR_O, 1803, kTokens);
TENSOR(SDPA_TENSOR_ATTN_MASK, 1804, kScores);
TENSOR(SDPA_TENSOR_STATS, 1822, kRows);
SHAPE(SDPA_TENSOR_SCALAR, kOne);
UID(SDPA_TENSOR_SEED, 1808);
UID(SDPA_TENSOR_OFFSET, 1809);
UID(SDPA_TENSOR_DROPOUT_MASK, 1810);
UID(SDPA_TENSOR_DESCALE_Q, 1816);
UID(SDPA_TENSOR_DESCALE_K, 1817);
UID(SDPA_TENSOR_DESCALE_V, 1818);
UID(SDPA_TENSOR_DESCALE_S, 1819);
UID(SDPA_TENSOR_SCALE_S, 1820);
UID(SDPA_TENSOR_SCALE_O, 1821);
UID(SDPA_TENSOR_AMAX_S, 1826);
UID(SDPA_TENSOR_AMAX_O, 1827);

TENSOR(SDPA_BWD_TENSOR_Q, 90, kTokens);
TENSOR(SDPA_BWD_TENSOR_K, 91, kTokens);
TENSOR(SDPA_BWD_TENSOR_V, 92, kTokens);
TENSOR(SDPA_BWD_TENSOR_O, 93, kTokens);
TENSOR(SDPA_BWD_TENSOR_DO, 94, kTokens);
TENSOR(SDPA_BWD_TENSOR_STATS, 95, kRows);
TENSOR(SDPA_BWD_TENSOR_DQ, 96, kTokens);
TENSOR(SDPA_BWD_TENSOR_DK, 97, kTokens);
TENSOR(SDPA_BWD_TENSOR_DV, 98, kTokens);
TENSOR(SDPA_BWD_TENSOR_ATTN_MASK, 101, kScores);
TENSOR(SDPA_BWD_TENSOR_DROPOUT_MASK, 106, kScores);
TENSOR(SDPA_BWD_TENSOR_DBIAS, 109, kScores);
SHAPE(SDPA_BWD_TENSOR_SEQ_LEN, kLengths);
UID(SDPA_BWD_TENSOR_SCALE, 100);
UID(SDPA_BWD_TENSOR_SEQ_LEN_Q, 102);
UID(SDPA_BWD_TENSOR_SEQ_LEN_KV, 103);
UID(SDPA_BWD_TENSOR_SEED, 104);
UID(SDPA_BWD_TENSOR_OFFSET, 105);
UID(SDPA_BWD_TENSOR_DROPOUT_SCALE, 107);
UID(SDPA_BWD_TENSOR_DROPOUT_SCALE_INV, 108);
constexpr std::array<int64_t, 1> K_SDPA_BWD_TENSOR_SCALAR_DIMS{1},
    K_SDPA_BWD_TENSOR_SCALAR_STRIDES{1};

TENSOR(FPROP_TENSOR_X, 1000, kImage);
TENSOR(FPROP_TENSOR_W, 1001, kFilters);
TENSOR(FPROP_TENSOR_Y, 1002, kFeatures);
TENSOR(FPROP_TENSOR_X2, 1003, kFeatures);
TENSOR(FPROP_TENSOR_W2, 1004, kMoreFilters);
TENSOR(FPROP_TENSOR_Y2, 1005, kMoreFeatures);
constexpr std::array<int64_t, 2> K_FPROP_CONV_PADDING{1, 1}, K_FPROP_CONV_STRIDE{1, 1},
    K_FPROP_CONV_DILATION{1, 1};

#undef TENSOR
#undef SHAPE
#undef UID

}  // namespace constants
}  // namespace hipdnn_tests
