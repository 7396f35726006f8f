#include "descriptors/execution_descriptors.hpp"

#include <array>

#include "descriptors/attribute.hpp"

namespace hipdnn {
namespace {

// The pointers of one execution. Only a large graph's come from the heap.
class PointerBuffer {
 public:
  explicit PointerBuffer(size_t count)
      : on_heap_(count > kOnStack ? count : 0),
        pointers(count > kOnStack ? on_heap_.data() : on_stack_.data(), count) {}

 private:
  static constexpr size_t kOnStack = 256;

  std::array<void*, kOnStack> on_stack_;
  std::vector<void*> on_heap_;

 public:
  const std::span<void*> pointers;
};

}  // namespace

void* VariantPackDescriptor::pointer_of(int64_t uid) const {
  const auto found = pointers_by_uid_.find(uid);
  return found == pointers_by_uid_.end() ? nullptr : found->second;
}

bool VariantPackDescriptor::on_set(const SetCall& call) {
  call.require_pointer(call.elements, "the array");
  switch (call.name) {
    case HIPDNN_ATTR_VARIANT_PACK_UNIQUE_IDS:
      uids_ = call.array<int64_t>(HIPDNN_TYPE_INT64);
      return true;
    case HIPDNN_ATTR_VARIANT_PACK_DATA_POINTERS:
      pointers_ = call.array<void*>(HIPDNN_TYPE_VOID_PTR);
      return true;
    case HIPDNN_ATTR_VARIANT_PACK_WORKSPACE:
      workspace_ = call.scalar<void*>(HIPDNN_TYPE_VOID_PTR);
      return true;
    default:
      return false;
  }
}

bool VariantPackDescriptor::on_get(const GetCall& call) const {
  call.require_pointer(call.elements, "the array");
  switch (call.name) {
    case HIPDNN_ATTR_VARIANT_PACK_UNIQUE_IDS:
      call.array<int64_t>(HIPDNN_TYPE_INT64, uids_);
      return true;
    case HIPDNN_ATTR_VARIANT_PACK_DATA_POINTERS:
      call.array<void*>(HIPDNN_TYPE_VOID_PTR, pointers_);
      return true;
    case HIPDNN_ATTR_VARIANT_PACK_WORKSPACE:
      call.strict(HIPDNN_TYPE_VOID_PTR).scalar(HIPDNN_TYPE_VOID_PTR, workspace_);
      return true;
    default:
      return false;
  }
}

void VariantPackDescriptor::on_finalize() {
  require(!uids_.empty(), HIPDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  require(!pointers_.empty(), HIPDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  if (uids_.size() != pointers_.size())
    invalid("the variant pack has ", uids_.size(), " uids but ", pointers_.size(), " pointers");
  pointers_by_uid_.clear();
  for (size_t index = 0; index < uids_.size(); ++index) {
    if (pointers_by_uid_.emplace(uids_[index], pointers_[index]).first->second != pointers_[index])
      invalid("the variant pack has two different pointers for uid ", uids_[index]);
  }
}

const Plan& PlanDescriptor::plan_for(const hipdnnHandle& handle) const {
  if (!is_finalized()) invalid("the execution plan is not finalized");
  if (&handle.device != &plan_->device()) {
    invalid("the plan was built for ", plan_->device().name(), ", but the handle is on ",
            handle.device.name());
  }
  return *plan_;
}

void PlanDescriptor::execute(const hipdnnHandle& handle, const VariantPackDescriptor& pack) const {
  const Plan& plan = plan_for(handle);
  if (!pack.is_finalized()) invalid("the variant pack is not finalized");
  const TensorList& tensors = plan.graph().tensors;
  PointerBuffer buffer(tensors.size());
  for (size_t slot = 0; slot < tensors.size(); ++slot)
    buffer.pointers[slot] = pack.pointer_of(tensors[slot]->uid);
  if (pack.checked_by != serial_) {
    plan.check_access(buffer.pointers, pack.workspace());
    pack.checked_by = serial_;
  }
  plan.execute(buffer.pointers, pack.workspace(), handle.stream);
}

void PlanDescriptor::execute(const hipdnnHandle& handle, std::span<void* const> pointers,
                             void* workspace, Stream stream) const {
  const Plan& plan = plan_for(handle);
  if (const size_t tensors = plan.graph().tensors.size(); pointers.size() != tensors)
    invalid("the plan has ", tensors, " tensors, but was given ", pointers.size(), " pointers");
  PointerBuffer buffer(pointers.size());
  std::copy(pointers.begin(), pointers.end(), buffer.pointers.begin());
  plan.execute(buffer.pointers, workspace, stream);
}

bool PlanDescriptor::on_set(const SetCall& call) {
  switch (call.name) {
    case HIPDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG:
      config_ = call.descriptor<EngineConfigDescriptor>();
      return true;
    case HIPDNN_ATTR_EXECUTION_PLAN_HANDLE:
      call.handle();  // the graph's handle chose the device, and executing checks it
      return true;
    default:
      return false;
  }
}

bool PlanDescriptor::on_get(const GetCall& call) const {
  switch (call.name) {
    case HIPDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG:
      call.strict(HIPDNN_TYPE_BACKEND_DESCRIPTOR).descriptors({config_});
      return true;
    case HIPDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE:
      call.strict(HIPDNN_TYPE_INT64).int64(int64_t(plan_->workspace_size()));
      return true;
    case HIPDNN_ATTR_EXECUTION_PLAN_TENSOR_UIDS_EXT: {
      Numbers uids;
      for (const TensorPtr& tensor : plan_->graph().tensors) uids.push_back(tensor->uid);
      call.whole_array<int64_t>(HIPDNN_TYPE_INT64, uids);
      return true;
    }
    case HIPDNN_ATTR_EXECUTION_PLAN_ENGINE_GLOBAL_INDEX_EXT:
      call.int64(plan_->engine().id());
      return true;
    case HIPDNN_ATTR_EXECUTION_PLAN_IS_OVERRIDE_SHAPE_ENABLED_EXT:
      call.boolean(plan_->graph().attributes.is_override_shape_enabled);
      return true;
    default:
      return false;
  }
}

void PlanDescriptor::on_finalize() {
  require(config_ != nullptr, HIPDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
  std::shared_ptr<Plan> plan = config_->plan();
  plan->load(config_->device());
  plan_ = std::move(plan);
  static std::atomic<uint64_t> plans_made = 0;
  serial_ = ++plans_made;
}

}  // namespace hipdnn
