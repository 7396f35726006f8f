#include "runtime/compiler.hpp"

#include <memory>

#include "support/error.hpp"

namespace hipdnn {

Compilation RtcApi::compile(const std::string& text,
                            const std::vector<std::string>& options) const {
  const auto describe = import<GetErrorString>("GetErrorString");
  const auto check = [&](Result result) {
    if (result != 0) fail(HIPDNN_STATUS_INTERNAL_ERROR, prefix, " failed: ", describe(result));
  };

  Program program = nullptr;
  check(import<Create>("CreateProgram")(&program, text.c_str(), "source.hip", 0, nullptr, nullptr));
  const std::unique_ptr<Program, Destroy*> owner(&program, import<Destroy>("DestroyProgram"));
  const auto fetch = [&](const std::string& what) {
    size_t size = 0;
    check(import<GetSize>("Get" + what + "Size")(program, &size));
    std::string bytes(size, '\0');
    if (size > 0) check(import<GetBytes>("Get" + what)(program, bytes.data()));
    return bytes;
  };

  std::vector<const char*> arguments;
  for (const std::string& option : options) arguments.push_back(option.c_str());
  const Result result =
      import<Compile>("CompileProgram")(program, int(arguments.size()), arguments.data());
  const std::string log = fetch("ProgramLog").c_str();  // without its NUL
  if (result != 0) return {.log = log + describe(result)};
  return {.binary = fetch(binary_name), .log = log};
}

std::string identity_of(const Path& library) {
  const Path file = std::filesystem::canonical(library);
  return concat(file.filename().string(), " of ", std::filesystem::file_size(file), " bytes");
}

}  // namespace hipdnn
