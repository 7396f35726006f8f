#include "engines/gpu/attention/config.hpp"

#include "runtime/config_text.hpp"

namespace hipdnn::gpu {

KernelSource Config::source(std::string_view name) const {
  ConfigText text;
#define SET(field) set(#field, field)
  text.SET(features);
  text.SET(operand_type).SET(q_type).SET(k_type).SET(v_type);
  text.SET(o_type).SET(stats_type).SET(d_o_type).SET(dq_type);
  text.SET(dk_type).SET(dv_type).SET(bias_type).SET(d_bias_type);
  text.SET(mask_type).SET(warps).SET(block_m);
  text.SET(block_n).SET(width_qk).SET(width_v).SET(stages);
  text.SET(streams).SET(sliced).SET(splits_keys).SET(stats_only);
  text.SET(few_spare_registers).SET(column_splits).SET(in_tf32_parts);
  text.SET(with_dq).SET(with_dk).SET(with_dv).SET(shared_bytes);
#undef SET
  return {"attention_" + std::string(name),
          program + text.including("gpu/attention/" + std::string(name) + ".h"),
          unsigned(shared_bytes)};
}

}  // namespace hipdnn::gpu
