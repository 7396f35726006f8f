#include "descriptors/descriptor.hpp"

#include "descriptors/attribute.hpp"
#include "descriptors/engine_descriptors.hpp"
#include "descriptors/execution_descriptors.hpp"
#include "descriptors/graph_descriptors.hpp"
#include "descriptors/profiling_descriptor.hpp"

namespace hipdnn {

void Descriptor::set(const SetCall& call) {
  if (is_finalized_)
    fail(HIPDNN_STATUS_NOT_INITIALIZED, call.name, " cannot be set: the descriptor is finalized");
  on_set(call);
}

void Descriptor::get(const GetCall& call) const {
  if (!is_finalized_ && early_get_status() != HIPDNN_STATUS_SUCCESS)
    fail(early_get_status(), call.name, " cannot be read until the descriptor is finalized");
  on_get(call);
}

void Descriptor::finalize() {
  if (!is_finalized_) {
    on_finalize();
    is_finalized_ = true;
  } else if (second_finalize_status() != HIPDNN_STATUS_SUCCESS) {
    fail(second_finalize_status(), "the ", type(), " is already finalized");
  }
}

void Descriptor::require(bool is_set, hipdnnBackendAttributeName_t attribute) const {
  if (!is_set) invalid("a ", type(), " needs ", attribute, " before it is finalized");
}

std::shared_ptr<Descriptor> make_descriptor(hipdnnBackendDescriptorType_t type) {
  switch (type) {
    case TensorDescriptor::kType:
      return std::make_shared<TensorDescriptor>();
    case GraphDescriptor::kType:
      return std::make_shared<GraphDescriptor>();
    case HeuristicDescriptor::kType:
      return std::make_shared<HeuristicDescriptor>();
    case EngineDescriptor::kType:
      return std::make_shared<EngineDescriptor>();
    case KnobInfoDescriptor::kType:
      return std::make_shared<KnobInfoDescriptor>();
    case KnobChoiceDescriptor::kType:
      return std::make_shared<KnobChoiceDescriptor>();
    case EngineConfigDescriptor::kType:
      return std::make_shared<EngineConfigDescriptor>();
    case PlanDescriptor::kType:
      return std::make_shared<PlanDescriptor>();
    case VariantPackDescriptor::kType:
      return std::make_shared<VariantPackDescriptor>();
    case ProfilingDescriptor::kType:
      return std::make_shared<ProfilingDescriptor>();
    default:
      for (const OperationSchema& operation : all_operations()) {
        if (operation.descriptor_type == type)
          return std::make_shared<OperationDescriptor>(operation);
      }
      unsupported("creating a ", type, " is not supported");
  }
}

}  // namespace hipdnn
