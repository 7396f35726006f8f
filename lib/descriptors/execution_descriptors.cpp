#include "descriptors/execution_descriptors.hpp"

#include <algorithm>
#include <unordered_set>

#include "descriptors/attribute.hpp"
#include "graph/limits.hpp"
#include "planner/builtin.hpp"
#include "planner/small_vector.hpp"
#include "support/log.hpp"

namespace hipdnn {
namespace {

constexpr size_t kUsualTensors = 256;  // an execution with no more allocates nothing

void check_sizes(std::span<const int64_t> sizes) {
  for (const int64_t size : sizes) {
    if (size < 0) invalid("a buffer's size is ", size, ", and must not be negative");
  }
}

// AMD's batchnorm engines need no workspace, so programs written for them give none. A plugin
// sees what the caller gave.
void run(const Executable& plan, Execution execution) {
  const size_t bytes = plan.header.workspace_size;
  if (execution.workspace || bytes == 0 || !builtin_plan(plan)) return plan.execute(execution);
  log(HIPDNN_SEV_WARN, "the plan was given no workspace, so this call allocates its ", bytes,
      " bytes and waits for the device");
  execution.workspace = plan.device.allocate(bytes);
  try {
    plan.execute(execution);
    plan.device.synchronize();
  } catch (...) {
    plan.device.release(execution.workspace);
    throw;
  }
  plan.device.release(execution.workspace);
}

}  // namespace

void VariantPackDescriptor::set_sizes(std::span<const int64_t> sizes) {
  if (is_finalized()) fail(HIPDNN_STATUS_NOT_INITIALIZED, "the variant pack is already finalized");
  check_sizes(sizes);
  sizes_.assign(sizes.begin(), sizes.end());
}

void VariantPackDescriptor::look_up(const Numbers& uids, std::pmr::vector<void*>& pointers,
                                    std::pmr::vector<int64_t>& sizes) const {
  for (const int64_t uid : uids) {
    const auto found = index_of_uid_.find(uid);
    const bool is_missing = found == index_of_uid_.end();
    pointers.push_back(is_missing ? nullptr : pointers_[found->second]);
    if (!sizes_.empty()) sizes.push_back(is_missing ? kUnknownSize : sizes_[found->second]);
  }
}

void VariantPackDescriptor::access_list(const auto& call, auto& pack) {
  switch (call.name) {
    case HIPDNN_ATTR_VARIANT_PACK_UNIQUE_IDS:
      return call.numbers(pack.uids_);
    case HIPDNN_ATTR_VARIANT_PACK_OVERRIDE_UNIQUE_IDS_EXT:
      return call.numbers(pack.override_uids_);
    case HIPDNN_ATTR_VARIANT_PACK_OVERRIDE_LENGTHS_EXT:
      return call.numbers(pack.override_ranks_);
    case HIPDNN_ATTR_VARIANT_PACK_OVERRIDE_SHAPES_EXT:
      return call.numbers(pack.override_dims_);
    case HIPDNN_ATTR_VARIANT_PACK_OVERRIDE_STRIDES_EXT:
      return call.numbers(pack.override_strides_);
    default:
      call.refuse();
  }
}

void VariantPackDescriptor::on_set(const SetCall& call) {
  call.require_pointer(call.elements, "the array");
  if (call.name == HIPDNN_ATTR_VARIANT_PACK_DATA_POINTERS) {
    pointers_ = call.array<void*>(HIPDNN_TYPE_VOID_PTR);
  } else if (call.name == HIPDNN_ATTR_VARIANT_PACK_WORKSPACE) {
    workspace_ = call.scalar<void*>(HIPDNN_TYPE_VOID_PTR);
  } else {
    access_list(call, *this);
  }
}

void VariantPackDescriptor::on_get(const GetCall& call) const {
  call.require_pointer(call.elements, "the array");
  if (call.name == HIPDNN_ATTR_VARIANT_PACK_DATA_POINTERS)
    return call.array<void*>(HIPDNN_TYPE_VOID_PTR, pointers_);
  if (call.name == HIPDNN_ATTR_VARIANT_PACK_WORKSPACE)
    return call.strict(HIPDNN_TYPE_VOID_PTR).scalar(HIPDNN_TYPE_VOID_PTR, workspace_);
  access_list(call, *this);
}

void VariantPackDescriptor::on_finalize() {
  require(!uids_.empty(), HIPDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  require(!pointers_.empty(), HIPDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  if (uids_.size() != pointers_.size())
    invalid("the variant pack has ", uids_.size(), " uids but ", pointers_.size(), " pointers");
  if (!sizes_.empty() && uids_.size() != sizes_.size())
    invalid("the variant pack has ", uids_.size(), " uids but ", sizes_.size(), " sizes");
  index_of_uid_.clear();
  for (size_t index = 0; index < uids_.size(); ++index) {
    if (pointers_[index_of_uid_.emplace(uids_[index], index).first->second] != pointers_[index])
      invalid("the variant pack has two different pointers for uid ", uids_[index]);
  }
  overrides_ = checked_overrides();
}

std::vector<ShapeOverride> VariantPackDescriptor::checked_overrides() const {
  if (override_ranks_.size() != override_uids_.size()) {
    invalid("the variant pack overrides ", override_uids_.size(), " uids, but has ",
            override_ranks_.size(), " lengths");
  }
  size_t total = 0;
  for (const int64_t rank : override_ranks_) {
    if (rank < 1 || rank > int64_t(kMaxRank))
      invalid("an override has rank ", rank, ", which must be from 1 to the limit of ", kMaxRank);
    total += rank;
  }
  if (override_dims_.size() != total || override_strides_.size() != total) {
    invalid("the overrides' ranks add up to ", total, ", but there are ", override_dims_.size(),
            " dims and ", override_strides_.size(), " strides");
  }

  std::vector<ShapeOverride> overrides;
  std::unordered_set<int64_t, UidHash> seen;
  auto dims = override_dims_.begin(), strides = override_strides_.begin();
  for (size_t index = 0; index < override_uids_.size(); ++index) {
    const int64_t uid = override_uids_[index], rank = override_ranks_[index];
    if (!index_of_uid_.contains(uid))
      invalid("the variant pack overrides uid ", uid, ", which is not among its uids");
    if (!seen.insert(uid).second) invalid("the variant pack overrides uid ", uid, " twice");
    overrides.push_back({uid, {dims, dims + rank}, {strides, strides + rank}});
    dims += rank;
    strides += rank;
  }
  return overrides;
}

const Executable& PlanDescriptor::plan_for(const hipdnnHandle& handle) const {
  if (!is_finalized()) invalid("the execution plan is not finalized");
  if (&handle.device != &plan_->device) {
    invalid("the plan was built for ", plan_->device.name(), ", but the handle is on ",
            handle.device.name());
  }
  return *plan_;
}

void PlanDescriptor::execute(const hipdnnHandle& handle, const VariantPackDescriptor& pack) const {
  const Executable& plan = plan_for(handle);
  if (!pack.is_finalized()) invalid("the variant pack is not finalized");
  if (!pack.overrides().empty() && !plan.header.is_override_shape_enabled) {
    unsupported("the variant pack overrides shapes, but the graph did not set ",
                HIPDNN_ATTR_OPERATIONGRAPH_IS_OVERRIDE_SHAPE_ENABLED_EXT);
  }
  SmallVector<void*, kUsualTensors> pointers;
  SmallVector<int64_t, kUsualTensors> sizes;
  pack.look_up(plan.header.tensor_uids, *pointers, *sizes);
  if (pack.checked_by != serial_) {
    plan.check_access(*pointers, pack.workspace());
    pack.checked_by = serial_;
  }
  run(plan, {handle, *pointers, *sizes, pack.workspace(), handle.stream, pack.overrides()});
}

void PlanDescriptor::execute(const hipdnnHandle& handle, std::span<void* const> pointers,
                             std::span<const int64_t> sizes, void* workspace, Stream stream) const {
  const Executable& plan = plan_for(handle);
  if (const size_t tensors = plan.header.tensor_uids.size(); pointers.size() != tensors)
    invalid("the plan has ", tensors, " tensors, but was given ", pointers.size(), " pointers");
  check_sizes(sizes);
  SmallVector<void*, kUsualTensors> copy;
  copy->assign(pointers.begin(), pointers.end());
  run(plan, {handle, *copy, sizes, workspace, stream});
}

void PlanDescriptor::on_set(const SetCall& call) {
  switch (call.name) {
    case HIPDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG:
      config_ = call.descriptor<EngineConfigDescriptor>();
      return;
    case HIPDNN_ATTR_EXECUTION_PLAN_HANDLE:
      call.handle();  // the graph's handle chose the device, and executing checks it
      return;
    default:
      call.refuse();
  }
}

void PlanDescriptor::on_get(const GetCall& call) const {
  switch (call.name) {
    case HIPDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG:
      call.strict(HIPDNN_TYPE_BACKEND_DESCRIPTOR);
      call.require_pointer(config_.get(), "the config of a plan that was loaded");
      return call.descriptors({config_});
    case HIPDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE:
      return call.strict(HIPDNN_TYPE_INT64).int64(plan_->header.workspace_size);
    case HIPDNN_ATTR_EXECUTION_PLAN_TENSOR_UIDS_EXT:
      return call.whole_array<int64_t>(HIPDNN_TYPE_INT64, plan_->header.tensor_uids);
    case HIPDNN_ATTR_EXECUTION_PLAN_ENGINE_GLOBAL_INDEX_EXT:
      return call.int64(plan_->header.engine_id);
    case HIPDNN_ATTR_EXECUTION_PLAN_IS_OVERRIDE_SHAPE_ENABLED_EXT:
      return call.boolean(plan_->header.is_override_shape_enabled);
    default:
      call.refuse();
  }
}

void PlanDescriptor::on_finalize() {
  require(config_ != nullptr, HIPDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
  plan_ = config_->build();
}

}  // namespace hipdnn
