// Reads a kernel's registers, shared memory and spills out of what its compiler gave.
#include <string_view>

#include "runtime/compiler.hpp"
#include "support/error.hpp"

namespace hipdnn {
namespace {

size_t found(size_t position, std::string_view what) {
  if (position != std::string_view::npos) return position;
  fail(HIPDNN_STATUS_INTERNAL_ERROR, "the compiler's report on a kernel lacks \"", what, "\"");
}

// ptxas prints, for each kernel:
//   Function properties for NAME
//   0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
//   Used 168 registers, used 1 barriers, 16 bytes smem
KernelUsage from_ptxas_log(std::string log, const std::string& name) {
  const std::string heading = concat("Function properties for ", name, "\n");
  log.erase(0, found(log.find(heading), heading) + heading.size());
  log = log.substr(0, log.find('\n', log.find(" registers")));
  const auto number_before = [&](std::string_view unit) -> unsigned {
    return std::stoul(log.substr(log.rfind(' ', found(log.find(unit), unit) - 1)));
  };
  return {
      .registers = number_before(" registers"),
      .static_shared_bytes = log.find(" bytes smem") == log.npos ? 0 : number_before(" bytes smem"),
      .spill_bytes = number_before(" bytes spill stores"),
      .stack_bytes = number_before(" bytes stack frame")};
}

// A MessagePack unsigned integer: one byte under 128, or a tag and 1, 2 or 4 big-endian bytes.
unsigned read_unsigned(std::string_view bytes) {
  const unsigned char tag = bytes.at(0);
  if (tag < 0x80) return tag;
  unsigned value = 0;
  for (unsigned char byte : bytes.substr(1, tag == 0xcc ? 1 : tag == 0xcd ? 2 : 4)) {
    value = value << 8 | byte;
  }
  return value;
}

// A code object's note holds one MessagePack map for each kernel, with its keys in order.
KernelUsage from_code_object(std::string_view binary, const std::string& name) {
  const std::string symbol = name + ".kd";
  const char length = char(symbol.size() < 32 ? 0xa0 | symbol.size() : symbol.size());
  const size_t at = found(binary.find(concat(length, symbol)), symbol);
  const auto value_of = [&](std::string_view key) {
    const size_t position = key < ".symbol" ? binary.rfind(key, at) : binary.find(key, at);
    return read_unsigned(binary.substr(found(position, key) + key.size()));
  };
  return {.registers = value_of(".vgpr_count"),
          .static_shared_bytes = value_of(".group_segment_fixed_size"),
          .spill_bytes = 4 * value_of(".vgpr_spill_count"),
          .stack_bytes = value_of(".private_segment_fixed_size")};
}

}  // namespace

KernelUsage usage_of(const Compilation& compilation, const std::string& name, Platform platform) {
  return platform == Platform::cuda ? from_ptxas_log(compilation.log, name)
                                    : from_code_object(compilation.binary, name);
}

}  // namespace hipdnn
