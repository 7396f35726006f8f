// The descriptors of an execution: a loaded plan, and a variant pack with the pointers it runs on.
#pragma once

#include <atomic>
#include <memory>
#include <memory_resource>
#include <span>
#include <vector>

#include "descriptors/engine_descriptors.hpp"

namespace hipdnn {

class VariantPackDescriptor final : public DescriptorOf<HIPDNN_BACKEND_VARIANT_PACK_DESCRIPTOR> {
 public:
  void set_sizes(std::span<const int64_t> sizes);
  // Adds a pointer for each uid, and a size if the pack has sizes. A uid that the pack lacks gets
  // null and kUnknownSize.
  void look_up(const Numbers& uids, std::pmr::vector<void*>& pointers,
               std::pmr::vector<int64_t>& sizes) const;
  void* workspace() const { return workspace_; }
  std::span<const ShapeOverride> overrides() const { return overrides_; }

  // The serial number of the last plan that could access these pointers, which need not ask again.
  mutable std::atomic<uint64_t> checked_by = 0;

 private:
  void on_set(const SetCall& call) override;
  void on_get(const GetCall& call) const override;
  void on_finalize() override;
  hipdnnStatus_t second_finalize_status() const override { return HIPDNN_STATUS_SUCCESS; }
  static void access_list(const auto& call, auto& pack);
  std::vector<ShapeOverride> checked_overrides() const;

  std::vector<int64_t> uids_;
  std::vector<void*> pointers_;
  Numbers sizes_;
  UidMap<size_t> index_of_uid_;
  void* workspace_ = nullptr;
  Numbers override_uids_, override_ranks_, override_dims_, override_strides_;  // as they were set
  std::vector<ShapeOverride> overrides_;
};

class PlanDescriptor final : public DescriptorOf<HIPDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR> {
 public:
  PlanDescriptor() = default;
  explicit PlanDescriptor(std::shared_ptr<const Executable> loaded)
      : DescriptorOf(true), plan_(std::move(loaded)) {}

  const Executable& executable() const { return *plan_; }  // once finalized

  void execute(const hipdnnHandle& handle, const VariantPackDescriptor& pack) const;
  // Trusts that the pointers are memory of the plan's device.
  void execute(const hipdnnHandle& handle, std::span<void* const> pointers,
               std::span<const int64_t> sizes, void* workspace, Stream stream) const;

 private:
  void on_set(const SetCall& call) override;
  void on_get(const GetCall& call) const override;
  void on_finalize() override;
  const Executable& plan_for(const hipdnnHandle& handle) const;

  static inline std::atomic<uint64_t> plans_made_ = 0;
  std::shared_ptr<EngineConfigDescriptor> config_;  // null in a plan that was loaded
  std::shared_ptr<const Executable> plan_;
  const uint64_t serial_ = ++plans_made_;  // unlike its address, never that of a later plan
};

}  // namespace hipdnn
