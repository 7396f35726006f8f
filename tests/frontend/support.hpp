// What the cases share. Files are in the current folder.
#pragma once

#include <cstdlib>
#include <fstream>
#include <hipdnn_frontend.hpp>
#include <iostream>
#include <iterator>

using namespace hipdnn_frontend;
using namespace hipdnn_frontend::graph;
using T = std::shared_ptr<TensorAttributes>;
using Dims = std::vector<int64_t>;
using Bytes = std::vector<uint8_t>;
using Pack = std::unordered_map<int64_t, void*>;

inline void expect(bool holds, const std::string& what, const char* file, int line) {
  if (holds) return;
  std::cerr << file << ':' << line << ": " << what << '\n';
  std::exit(1);
}

inline void expect(const Error& error, ErrorCode code, const char* part, const char* file,
                   int line) {
  const bool holds = error == code && error.err_msg.find(part) != std::string::npos;
  expect(holds, to_string(error.code) + ": " + error.err_msg, file, line);
}

#define EXPECT(...) expect(bool(__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)
#define EXPECT_OK(...) expect(__VA_ARGS__, ErrorCode::OK, "", __FILE__, __LINE__)
#define EXPECT_ERROR(step, code, part) expect(step, ErrorCode::code, part, __FILE__, __LINE__)

template <class Contents>
void write_file(const std::string& name, const Contents& contents) {
  std::ofstream(name, std::ios::binary)
      .write(reinterpret_cast<const char*>(contents.data()), contents.size() * sizeof contents[0]);
}

inline Bytes read_file(const std::string& name) {
  std::ifstream file(name, std::ios::binary);
  expect(bool(file), "no file " + name, __FILE__, __LINE__);
  return Bytes(std::istreambuf_iterator<char>(file), {});
}

inline Dims row_major(const Dims& dims) {
  Dims strides(dims.size(), 1);
  for (size_t axis = dims.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * dims[axis];
  return strides;
}

inline Dims channels_last(const Dims& dims) {
  return {dims[1] * dims[2] * dims[3], 1, dims[3] * dims[1], dims[1]};
}

inline T packed(const Dims& dims, DataType type = DataType::FLOAT, const std::string& name = "") {
  return Graph::tensor(TensorAttributes()
                           .set_name(name)
                           .set_dim(dims)
                           .set_stride(row_major(dims))
                           .set_data_type(type));
}

inline void set_types(Graph& graph, DataType io, DataType others = DataType::FLOAT) {
  graph.set_io_data_type(io).set_intermediate_data_type(others).set_compute_data_type(others);
}

inline HipdnnHandlePtr new_handle() {
  auto [handle, error] = createHipdnnHandle();
  EXPECT_OK(error);
  return std::move(handle);
}

// Memory on the handle's device.
class Buffer {
 public:
  Buffer(hipdnnHandle_t handle, const Bytes& contents) : handle_(handle), size_(contents.size()) {
    detail::check(HIPDNN_FRONTEND_EXTENSION(hipdnnAllocate_ext)(handle, size_, &pointer_));
    if (size_) copy(pointer_, contents.data());
  }
  Buffer(const Buffer&) = delete;
  ~Buffer() { HIPDNN_FRONTEND_EXTENSION(hipdnnFree_ext)(handle_, pointer_); }

  void* get() const { return pointer_; }
  Bytes read() const {
    Bytes contents(size_);
    copy(contents.data(), pointer_);
    return contents;
  }

 private:
  void copy(void* to, const void* from) const {
    detail::check(HIPDNN_FRONTEND_EXTENSION(hipdnnCopy_ext)(handle_, to, from, size_));
  }

  hipdnnHandle_t handle_;
  size_t size_;
  void* pointer_ = nullptr;
};
