#include "engines/gpu/config.hpp"

#include "graph/tensor.hpp"
#include "support/error.hpp"

namespace hipdnn::gpu {
namespace {

std::string member(std::string_view name, unsigned bits) {
  return concat("  static constexpr u32 ", name, " = 0x", std::hex, bits, ";\n");
}
std::string member(std::string_view name, int value) {
  return concat("  static constexpr int ", name, " = ", value, ";\n");
}
std::string member(std::string_view name, bool value) {
  return concat("  static constexpr bool ", name, " = ", std::boolalpha, value, ";\n");
}
std::string member(std::string_view name, DataType type) {
  return concat("  static constexpr DataType ", name, " = DataType::", type, ";\n");
}

}  // namespace

KernelSource Config::source(std::string_view name) const {
#define MEMBER(field) member(#field, field)
  const std::string members = concat(
      MEMBER(features), MEMBER(operand_type), MEMBER(q_type), MEMBER(k_type), MEMBER(v_type),
      MEMBER(o_type), MEMBER(stats_type), MEMBER(d_o_type), MEMBER(dq_type), MEMBER(dk_type),
      MEMBER(dv_type), MEMBER(bias_type), MEMBER(d_bias_type), MEMBER(mask_type), MEMBER(warps),
      MEMBER(resident_blocks), MEMBER(block_m), MEMBER(block_n), MEMBER(width_qk), MEMBER(width_v),
      MEMBER(stages), MEMBER(streams), MEMBER(crowded), MEMBER(sliced), MEMBER(splits_keys),
      MEMBER(with_dq), MEMBER(with_dk), MEMBER(with_dv), MEMBER(shared_bytes));
#undef MEMBER
  return {concat("attention_", name),
          concat("#include \"common/data_type.h\"\n\nnamespace hipdnn::gpu {\nstruct Config {\n",
                 members, "};\n}\n\n#include \"gpu/attention/", name, ".h\"\n"),
          unsigned(shared_bytes)};
}

}  // namespace hipdnn::gpu
