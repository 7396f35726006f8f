// The stand-ins for hipRTC and NVRTC, and the loading of what they build: a shared library for the
// host, after eight bytes that give its size.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "machine.hpp"

namespace simulator {
namespace {

struct Program {
  std::string source, log, image;
};

std::string read_file(const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

int compile(Program* program) {
  std::string folder = std::filesystem::temp_directory_path() / "hipdnn-simulator-XXXXXX";
  if (!mkdtemp(folder.data())) return 1;
  std::ofstream(folder + "/source") << program->source;
  const std::string command =
      "cd '" + folder + "' && " + std::getenv("SIMULATOR_COMPILE") + " source library >log 2>&1";
  const int status = std::system(command.c_str());
  program->log = read_file(folder + "/log");
  const std::string library = read_file(folder + "/library");
  const uint64_t size = library.size();
  program->image.assign(reinterpret_cast<const char*>(&size), sizeof size).append(library);
  std::filesystem::remove_all(folder);
  return status == 0 ? 0 : 6;
}

int destroy(Program** program) {
  delete *program;
  return 0;
}

int give_size(const std::string& text, size_t* size) {
  *size = text.size() + 1;
  return 0;
}

int give_bytes(const std::string& text, char* bytes) {
  std::memcpy(bytes, text.c_str(), text.size() + 1);
  return 0;
}

}  // namespace

const Model& model() {
  static const Model chosen = [] {
    Model read;
    std::istringstream(std::getenv("SIMULATOR_TARGET")) >> read.arch >> read.lanes >>
        read.multiprocessors >> read.shared_bytes >> read.l2_bytes;
    return read;
  }();
  return chosen;
}

void* load_module(const void* image) {
  uint64_t size;
  std::memcpy(&size, image, sizeof size);
  const int file = memfd_create("kernel", MFD_CLOEXEC);  // left open, so no two share a name
  if (write(file, static_cast<const char*>(image) + sizeof size, size) < 0) return nullptr;
  return dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW | RTLD_LOCAL);
}

const Entry* find_entry(void* module, const std::string& name) {
  return static_cast<const Entry*>(dlsym(module, ("simulated_" + name).c_str()));
}

#define COMPILER(rtc, Binary)                                                                \
  int rtc##CreateProgram(Program** p, const char* text, const char*, int, const char**,      \
                         const char**) {                                                     \
    *p = new Program{text, {}, {}};                                                          \
    return 0;                                                                                \
  }                                                                                          \
  int rtc##DestroyProgram(Program** p) { return destroy(p); }                                \
  int rtc##CompileProgram(Program* p, int, const char**) { return compile(p); }              \
  int rtc##GetProgramLogSize(Program* p, size_t* size) { return give_size(p->log, size); }   \
  int rtc##GetProgramLog(Program* p, char* bytes) { return give_bytes(p->log, bytes); }      \
  int rtc##Get##Binary##Size(Program* p, size_t* size) { return give_size(p->image, size); } \
  int rtc##Get##Binary(Program* p, char* bytes) { return give_bytes(p->image, bytes); }      \
  const char* rtc##GetErrorString(int) { return "the simulator's compiler failed"; }

extern "C" {
COMPILER(hiprtc, Code)
COMPILER(nvrtc, CUBIN)

int nvrtcVersion(int* major, int* minor) {
  *major = 13;
  *minor = 0;
  return 0;
}
}

}  // namespace simulator
