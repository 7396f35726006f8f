// The descriptors of an execution: a loaded plan, and a variant pack with the pointers it runs on.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "descriptors/engine_descriptors.hpp"

namespace hipdnn {

class VariantPackDescriptor final : public Descriptor {
 public:
  static constexpr auto kType = HIPDNN_BACKEND_VARIANT_PACK_DESCRIPTOR;

  hipdnnBackendDescriptorType_t type() const override { return kType; }
  void set_sizes(std::span<const int64_t> sizes);
  bool has_sizes() const { return !sizes_.empty(); }
  // Null and kUnknownSize for a uid that the pack lacks.
  void* pointer_of(int64_t uid) const;
  int64_t size_of(int64_t uid) const;
  void* workspace() const { return workspace_; }
  std::span<const ShapeOverride> overrides() const { return overrides_; }

  // The serial number of the last plan that could access these pointers, which need not ask again.
  mutable std::atomic<uint64_t> checked_by = 0;

 private:
  bool on_set(const SetCall& call) override;
  bool on_get(const GetCall& call) const override;
  void on_finalize() override;
  hipdnnStatus_t second_finalize_status() const override { return HIPDNN_STATUS_SUCCESS; }
  std::vector<ShapeOverride> checked_overrides() const;

  std::vector<int64_t> uids_;
  std::vector<void*> pointers_;
  Numbers sizes_;
  UidMap<size_t> index_of_uid_;
  void* workspace_ = nullptr;
  Numbers override_uids_, override_ranks_, override_dims_, override_strides_;  // as they were set
  std::vector<ShapeOverride> overrides_;
};

class PlanDescriptor final : public Descriptor {
 public:
  static constexpr auto kType = HIPDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR;

  PlanDescriptor() = default;
  explicit PlanDescriptor(std::shared_ptr<const Executable> loaded)
      : Descriptor(true), plan_(std::move(loaded)) {}

  hipdnnBackendDescriptorType_t type() const override { return kType; }
  const Executable& executable() const { return *plan_; }  // once finalized

  void execute(const hipdnnHandle& handle, const VariantPackDescriptor& pack) const;
  // Trusts that the pointers are memory of the plan's device.
  void execute(const hipdnnHandle& handle, std::span<void* const> pointers,
               std::span<const int64_t> sizes, void* workspace, Stream stream) const;

 private:
  bool on_set(const SetCall& call) override;
  bool on_get(const GetCall& call) const override;
  void on_finalize() override;
  const Executable& plan_for(const hipdnnHandle& handle) const;
  static uint64_t next_serial();

  std::shared_ptr<EngineConfigDescriptor> config_;  // null in a plan that was loaded
  std::shared_ptr<const Executable> plan_;
  const uint64_t serial_ = next_serial();  // unlike its address, never that of a later plan
};

}  // namespace hipdnn
