// Drives lib/runtime directly, with kernels of a test's own. Usage: probe COMMAND DEVICE ...
// An error is printed with its status, and ends the program with 1.
#include <linux/capability.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <future>
#include <iostream>
#include <iterator>

#include "runtime/cache_folder.hpp"
#include "runtime/cpus.hpp"
#include "runtime/device.hpp"
#include "runtime/kernel_cache.hpp"
#include "runtime/tensor_map.hpp"
#include "support/error.hpp"

namespace probe {

using namespace hipdnn;

constexpr int buffer_floats = 1000;

Gpu& open_gpu(const char* name) { return dynamic_cast<Gpu&>(open_device(name)); }

// The kernel on standard input: `probe(struct { float* buffer; })`.
KernelSource read_kernel() { return {"probe", {std::istreambuf_iterator<char>(std::cin), {}}}; }

// Loads the kernel from several threads at once, runs it on a zeroed buffer and prints the buffer.
void run(Gpu& gpu, const LaunchShape& shape) {
  const KernelSource source = read_kernel();
  std::vector<std::future<std::vector<Kernel>>> loads;
  for (int i = 0; i < 4; ++i) {
    loads.push_back(std::async(std::launch::async, [&] { return gpu.load({&source, 1}); }));
  }
  const Kernel kernel = gpu.load({&source, 1})[0];
  for (auto& load : loads) {
    if (load.get()[0].function != kernel.function) invalid("one kernel was loaded twice");
  }

  float values[buffer_floats];
  void* buffer = gpu.allocate(sizeof values);
  if (!gpu.can_access(buffer)) invalid("memory is misjudged");
  const auto start = gpu.record_event(nullptr);
  gpu.fill_zero(buffer, sizeof values, nullptr);
  gpu.launch(kernel, shape, buffer, nullptr);
  if (!(gpu.record_event(nullptr)->milliseconds_since(*start) > 0)) invalid("no time has passed");
  gpu.copy(values, buffer, sizeof values, nullptr);
  gpu.release(buffer);
  gpu.synchronize();
  for (float value : values) std::cout << value << ' ';
}

// Prints the kinds of memory that GPU 0 takes.
void list_readable(std::string name) {
  Gpu& gpu = open_gpu(name.c_str());
  name.back() = '1';
  const std::pair<const char*, const void*> kinds[] = {{"own", gpu.allocate(1)},
                                                       {"peer", open_gpu(name.c_str()).allocate(1)},
                                                       {"pageable", &name},
                                                       {"unmapped", reinterpret_cast<void*>(8)}};
  for (const auto& [kind, pointer] : kinds) {
    if (gpu.can_access(pointer)) std::cout << kind << ' ';
  }
}

// Encodes a map on a thread that has never touched the GPU, and prints the address in it.
void tensor_map(Gpu& gpu) {
  void* base = gpu.allocate(64 * 128);
  const TensorMapSpec spec{base, 64 * 128, 2, 2, {64, 64}, {0, 128}, {64, 64}, 128};
  const TensorMap map = std::async(std::launch::async, encode_tensor_map, spec).get();
  std::cout << (map.words[0] == uint64_t(base) ? "holds its address" : "lacks its address");
}

// Takes no time: a kernel's binary is a hundred thousand copies of its text's last letter.
struct InstantCompiler : Compiler {
  static std::string binary_of(std::string_view text) {
    return std::string(100'000, text[text.find_last_not_of('\n')]);
  }
  const std::string& identity() const override { return name; }
  std::vector<std::string> options(const Target&) const override { return {}; }
  Compilation compile(const std::string& text, const Target&) const override {
    std::cout << "compiled\n";
    return {binary_of(text), "a log"};
  }

  const std::string name = "instant";
};

// Fetches a kernel for each word on standard input. The word "clear" clears the cache instead,
// and "nobody" makes root that user.
void use_cache() {
  // Root heeds permissions from here on, as other users do.
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct capabilities[2]{{1u << CAP_SETUID, 1u << CAP_SETUID, 0}};
  syscall(SYS_capset, &header, capabilities);
  for (KernelSource source{"probe", ""}; std::cin >> source.text;) {
    if (source.text == "clear") {
      clear_cache(cache_folder());
    } else if (source.text == "nobody") {
      if (setuid(65534) != 0) invalid("the user cannot be changed");
    } else if (compile_cached({&source, 1}, named_target("sm_80"), InstantCompiler())[0].binary !=
               InstantCompiler::binary_of(source.text)) {
      invalid("the cache gave a wrong binary");
    }
  }
}

int main(int count, char** words) try {
  const std::string command = words[1];
  if (command == "run" && count == 6) {
    const auto number = [&](int index) { return unsigned(std::stoul(words[index])); };
    run(open_gpu(words[2]), {number(3), number(4), number(5)});
    // Working on one GPU must not have made it the current one.
    std::cerr
        << open_device(std::string(words[2]).substr(0, std::string(words[2]).find(':'))).name();
  } else if (command == "fork") {
    Gpu& gpu = open_gpu(words[2]);
    if (int status = 0; fork() != 0) return wait(&status), WEXITSTATUS(status);
    std::cout << open_device("cpu").name();
    gpu.allocate(1);
  } else if (command == "access") {
    list_readable(words[2]);
  } else if (command == "tensor-map") {
    tensor_map(open_gpu(words[2]));
  } else if (command == "cache") {
    use_cache();
  } else if (command == "cpu-quota") {
    std::cout << cpu_quota(words[2]).value_or(0);
  } else if (command == "expand") {
    std::cout << self_contained(read_kernel());
  }
  return 0;
} catch (const Error& error) {
  std::cerr << "status " << error.status() << ": " << error.what();
  return 1;
}

}  // namespace probe

int main(int count, char** words) { return probe::main(count, words); }
