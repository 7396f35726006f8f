// A handle that destroys itself.
#pragma once

#include <hipdnn_frontend/detail/ScopedHipdnnBackendDescriptor.hpp>
#include <memory>

namespace hipdnn_frontend {

struct HipdnnHandleDeleter {
  void operator()(hipdnnHandle_t* handle) const {
    if (*handle) hipdnnDestroy(*handle);
    delete handle;
  }
};

// `*pointer` is the handle.
using HipdnnHandlePtr = std::unique_ptr<hipdnnHandle_t, HipdnnHandleDeleter>;

inline Error setHipdnnHandleStream(const HipdnnHandlePtr& handle, hipStream_t stream) {
  return detail::error_of(hipdnnSetStream(handle ? *handle : nullptr, stream));
}

inline Error getHipdnnHandleStream(const HipdnnHandlePtr& handle, hipStream_t* stream) {
  return detail::error_of(hipdnnGetStream(handle ? *handle : nullptr, stream));
}

// On the device that HIPDNN_DEVICE names, else the current GPU, else the CPU.
inline Error createHipdnnHandle(HipdnnHandlePtr& handle, hipStream_t stream = nullptr) {
  HipdnnHandlePtr created(new hipdnnHandle_t());
  HIPDNN_CHECK_ERROR(detail::error_of(hipdnnCreate(created.get())));
  HIPDNN_CHECK_ERROR(setHipdnnHandleStream(created, stream));
  handle = std::move(created);
  return {};
}

inline std::pair<HipdnnHandlePtr, Error> createHipdnnHandle(hipStream_t stream = nullptr) {
  HipdnnHandlePtr handle;
  Error error = createHipdnnHandle(handle, stream);
  return {std::move(handle), std::move(error)};
}

inline Error create_hipdnn_handle(HipdnnHandlePtr& handle, hipStream_t stream = nullptr) {
  return createHipdnnHandle(handle, stream);
}

inline std::pair<HipdnnHandlePtr, Error> create_hipdnn_handle(hipStream_t stream = nullptr) {
  return createHipdnnHandle(stream);
}

inline constexpr auto& set_hipdnn_handle_stream = setHipdnnHandleStream;
inline constexpr auto& get_hipdnn_handle_stream = getHipdnnHandleStream;

}  // namespace hipdnn_frontend
