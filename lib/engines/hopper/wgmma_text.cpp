#include "engines/hopper/wgmma_text.hpp"

#include <map>
#include <mutex>
#include <tuple>

#include "support/error.hpp"

namespace hipdnn::hopper {
namespace {

const char* ptx_name(DataType type) {
  switch (type) {
    case DataType::FLOAT:
      return "tf32";
    case DataType::HALF:
      return "f16";
    case DataType::BFLOAT16:
      return "bf16";
    case DataType::FP8_E4M3:
      return "e4m3";
    default:
      return "e5m2";
  }
}

std::string issue_text(DataType type, DataType b_type, int width, bool a_in_registers) {
  const int size = width / 2;
  std::string places, outputs;
  for (int i = 0; i < size; ++i) {
    const std::string separator = i == 0 ? "" : ", ", index = std::to_string(i);
    places += separator + "%" + index;
    outputs += separator + "\"+f\"(d[" + index + "])";
  }
  auto input = [size](int number) { return concat("%", size + number); };
  const std::string a =
      a_in_registers ? concat("{", input(4), ", ", input(5), ", ", input(6), ", ", input(7), "}")
                     : input(4);
  // Only 16-bit operands in shared memory can be transposed.
  const std::string transposes =
      bits_of(type) != 16 ? "" : concat(a_in_registers ? "" : ", " + input(2), ", ", input(3));
  return concat("  template <int kTransposeA, int kTransposeB>\n",
                "  static HIPDNN_INLINE void issue(float (&d)[", size, "], ",
                a_in_registers ? "const u32 (&a)[4]" : "u64 a", ", u64 b, int accumulate) {\n",
                "    asm volatile(\"{ .reg .pred p; setp.ne.b32 p, ", input(1), ", 0;\\n\"\n",
                "        \"wgmma.mma_async.sync.aligned.m64n", width, "k", 256 / bits_of(type),
                ".f32.", ptx_name(type), ".", ptx_name(b_type), " {", places, "}, ", a, ", ",
                input(0), ", p, 1, 1", transposes, "; }\"\n", "        : ", outputs, "\n",
                R"(        : "l"(b), "r"(accumulate), "n"(kTransposeA), "n"(kTransposeB), )",
                a_in_registers ? R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))" : R"("l"(a))",
                ");\n  }\n");
}

// Kept, since writing these would be half of the library's time for a plan whose kernels are
// loaded.
const std::string& wrapper_text(DataType type, DataType b_type, int width) {
  static std::mutex mutex;
  static auto& texts = *new std::map<std::tuple<DataType, DataType, int>, std::string>;
  const std::lock_guard lock(mutex);
  std::string& text = texts[{type, b_type, width}];
  if (text.empty()) {
    text = concat("template <>\nstruct Wgmma<DataType(", int(type), "), ", width, "> {\n",
                  issue_text(type, b_type, width, false), issue_text(type, b_type, width, true),
                  "};\n");
  }
  return text;
}

}  // namespace

std::string wgmma_text(DataType type, const std::set<int>& widths, DataType b_type) {
  if (b_type == DataType::UNSET) b_type = type;
  std::string text = "#include \"hopper/wgmma.cuh\"\nnamespace hipdnn::hopper {\n";
  for (int width : widths) text += wrapper_text(type, b_type, width);
  return text + "}\n";
}

}  // namespace hipdnn::hopper
