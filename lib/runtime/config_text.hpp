// The `struct Config` of constants that specialises a GPU kernel.
#pragma once

#include <string>
#include <string_view>

#include "graph/schema.hpp"
#include "graph/tensor.hpp"

namespace hipdnn {

// As a kernel spells it.
inline std::string type_text(DataType type) {
  return "hipdnn::DataType::" + std::string(data_type_enum().find_stored(int(type))->name);
}

class ConfigText {
 public:
  ConfigText& set(std::string_view name, int value) {
    return add("int", name, std::to_string(value));
  }
  ConfigText& set(std::string_view name, unsigned value) {
    return add("unsigned", name, std::to_string(value));
  }
  ConfigText& set(std::string_view name, bool value) {
    return add("bool", name, value ? "true" : "false");
  }
  ConfigText& set(std::string_view name, DataType value) {
    return add("hipdnn::DataType", name, type_text(value));
  }
  ConfigText& set(std::string_view name, const std::vector<DataType>& values) {
    std::string list;
    for (const DataType value : values) list += type_text(value) + ", ";
    return add("hipdnn::DataType", std::string(name) + "[]", "{" + list + "}");
  }

  // The struct, and then the file under kernels/ that it specialises. Other generated text, such as
  // an epilogue's, goes in front.
  std::string including(std::string_view file) const {
    return "#include \"common/data_type.h\"\nstruct Config {\n" + members_ + "};\n#include \"" +
           std::string(file) + "\"\n";
  }

 private:
  ConfigText& add(std::string_view type, std::string_view name, const std::string& value) {
    members_.append("  static constexpr ").append(type).append(" ").append(name);
    members_.append(" = ").append(value).append(";\n");
    return *this;
  }

  std::string members_;
};

}  // namespace hipdnn
