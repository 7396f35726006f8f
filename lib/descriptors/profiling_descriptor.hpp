// Times the work that is queued on a handle's stream between two sets.
#pragma once

#include "descriptors/descriptor.hpp"

namespace hipdnn {

std::unique_ptr<Event> record_event(Device& device, Stream stream);

class ProfilingDescriptor final : public DescriptorOf<HIPDNN_BACKEND_PROFILING_CONTROL_EXT> {
  void on_set(const SetCall& call) override;
  void on_get(const GetCall& call) const override;
  void on_finalize() override;
  Device& device_for(const SetCall& call) const;

  Device* device_ = nullptr;
  Stream stream_ = nullptr;
  std::unique_ptr<Event> start_, stop_;
  float milliseconds_ = 0;
};

}  // namespace hipdnn
