#include "descriptors/graph_descriptors.hpp"

#include "descriptors/attribute.hpp"
#include "descriptors/graph_dump.hpp"
#include "graph/limits.hpp"
#include "graph/rules.hpp"

namespace hipdnn {
namespace {

TensorPtr tensor_from(const SetCall& call, hipdnnBackendDescriptor_t wrapper) {
  if (!wrapper) invalid(call.name, ": the tensor descriptor is null");
  return call.finalized<TensorDescriptor>(wrapper)->tensor();
}

TensorPtr tensor_from(const SetCall& call) {
  return tensor_from(call, call.scalar<hipdnnBackendDescriptor_t>(HIPDNN_TYPE_BACKEND_DESCRIPTOR));
}

void get_tensors(const GetCall& call, const TensorList& tensors) {
  Descriptors objects;
  for (const TensorPtr& tensor : tensors)
    objects.push_back(std::make_shared<TensorDescriptor>(tensor));
  call.descriptors(objects);
}

void access_tensor(const SetCall& call, TensorPtr& tensor) { tensor = tensor_from(call); }

void access_tensor(const GetCall& call, const TensorPtr& tensor) {
  call.require_type(HIPDNN_TYPE_BACKEND_DESCRIPTOR);
  if (!tensor) call.require_pointer(call.count, "the count of an unset tensor");
  get_tensors(call, tensor ? TensorList{tensor} : TensorList{});
}

Value field_from(const SetCall& call, const FieldSchema& field) {
  switch (field.kind) {
    case FieldKind::tensor:
      return tensor_from(call);
    case FieldKind::tensor_list: {
      TensorList tensors;
      for (const auto wrapper : call.wrappers()) tensors.push_back(tensor_from(call, wrapper));
      return tensors;
    }
    case FieldKind::boolean:
      return int64_t{call.boolean()};
    case FieldKind::int32:
      return int64_t{call.scalar<int32_t>(HIPDNN_TYPE_INT32)};
    case FieldKind::int64:
      return call.int64();
    case FieldKind::float32:
      return double{call.scalar<float>(HIPDNN_TYPE_FLOAT)};
    case FieldKind::enumeration:
      return call.enumeration(*field.enumeration);
    case FieldKind::int32_list: {
      const std::vector<int32_t> numbers = call.array<int32_t>(HIPDNN_TYPE_INT32);
      return Numbers(numbers.begin(), numbers.end());
    }
    case FieldKind::int64_list:
      return call.array<int64_t>(HIPDNN_TYPE_INT64);
    case FieldKind::string:
    case FieldKind::bytes:
      return call.string();
  }
  return Unset{};
}

template <class T, class Held>
std::optional<T> held_as(const Value& value) {
  const Held* held = std::get_if<Held>(&value);
  return held ? std::optional(T(*held)) : std::nullopt;
}

void get_field(const GetCall& call, const FieldSchema& field, const Value& value) {
  switch (field.kind) {
    case FieldKind::tensor:
      return access_tensor(call, held_as<TensorPtr, TensorPtr>(value).value_or(nullptr));
    case FieldKind::tensor_list:
      return get_tensors(call, std::get<TensorList>(value));
    case FieldKind::boolean:
      return call.nullable(HIPDNN_TYPE_BOOLEAN, held_as<bool, int64_t>(value));
    case FieldKind::int32:
      return call.nullable(HIPDNN_TYPE_INT32, held_as<int32_t, int64_t>(value));
    case FieldKind::int64:
      return call.int64(held_as<int64_t, int64_t>(value));
    case FieldKind::float32:
      return call.nullable(HIPDNN_TYPE_FLOAT, held_as<float, double>(value));
    case FieldKind::enumeration:
      return call.enumeration(*field.enumeration, held_as<int64_t, int64_t>(value));
    case FieldKind::int32_list: {
      const Numbers& numbers = std::get<Numbers>(value);
      return call.array<int32_t>(HIPDNN_TYPE_INT32,
                                 std::vector<int32_t>(numbers.begin(), numbers.end()));
    }
    case FieldKind::int64_list:
      return call.numbers(std::get<Numbers>(value));
    case FieldKind::string:
      return call.string(std::get<std::string>(value));
    case FieldKind::bytes:
      return call.array<char>(HIPDNN_TYPE_CHAR, std::get<std::string>(value));
  }
}

size_t field_of(const auto& call, const OperationSchema& schema) {
  for (size_t index = 0; index < schema.fields.size(); ++index) {
    if (!schema.fields[index].is_extension && schema.fields[index].attribute == call.name)
      return index;
  }
  call.refuse();
}

void access_tensor_attribute(const auto& call, auto& tensor) {
  switch (call.name) {
    case HIPDNN_ATTR_TENSOR_UNIQUE_ID:
      return call.int64(tensor.uid);
    case HIPDNN_ATTR_TENSOR_NAME_EXT:
      return call.string(tensor.name);
    case HIPDNN_ATTR_TENSOR_DATA_TYPE:
      return call.data_type(tensor.type);
    case HIPDNN_ATTR_TENSOR_DIMENSIONS:
      return call.numbers(tensor.dims);
    case HIPDNN_ATTR_TENSOR_STRIDES:
      return call.numbers(tensor.strides);
    case HIPDNN_ATTR_TENSOR_IS_VIRTUAL:
      return call.boolean(tensor.is_virtual);
    case HIPDNN_ATTR_TENSOR_IS_RUNTIME_PASS_BY_VALUE_EXT:
      return call.boolean(tensor.is_runtime_pass_by_value);
    case HIPDNN_ATTR_TENSOR_BYTE_ALIGNMENT:
      return call.int64(tensor.alignment);
    case HIPDNN_ATTR_TENSOR_RAGGED_OFFSET_DESC:
      return access_tensor(call, tensor.ragged_offsets);
    case HIPDNN_ATTR_TENSOR_RAGGED_OFFSET_MULTIPLIER:
      return call.int64(tensor.ragged_multiplier);
    default:
      call.refuse();
  }
}

void access_graph_attribute(const auto& call, auto& graph) {
  switch (call.name) {
    case HIPDNN_ATTR_OPERATIONGRAPH_COMPUTE_DATA_TYPE_EXT:
      return call.data_type(graph.compute_type);
    case HIPDNN_ATTR_OPERATIONGRAPH_INTERMEDIATE_DATA_TYPE_EXT:
      return call.data_type(graph.intermediate_type);
    case HIPDNN_ATTR_OPERATIONGRAPH_IO_DATA_TYPE_EXT:
      return call.data_type(graph.io_type);
    case HIPDNN_ATTR_OPERATIONGRAPH_PREFERRED_ENGINE_ID_EXT:
      return call.int64(graph.preferred_engine_id);
    case HIPDNN_ATTR_OPERATIONGRAPH_NAME_EXT:
      return call.string(graph.name);
    case HIPDNN_ATTR_OPERATIONGRAPH_IS_OVERRIDE_SHAPE_ENABLED_EXT:
      return call.boolean(graph.is_override_shape_enabled);
    default:
      call.refuse();
  }
}

}  // namespace

void TensorDescriptor::on_set(const SetCall& call) {
  if (call.name != HIPDNN_ATTR_TENSOR_VALUE_EXT) return access_tensor_attribute(call, draft_);
  const std::string bytes = call.string();
  if (draft_.type == DataType::UNSET) invalid(call.name, ": set the data type first");
  if (!is_loadable(draft_.type)) invalid(call.name, ": type ", draft_.type, " cannot hold a value");
  if (bytes.size() != element_bytes(draft_.type)) {
    invalid(call.name, ": the count is ", bytes.size(), ", but a ", draft_.type, " has ",
            element_bytes(draft_.type), " bytes");
  }
  std::memcpy(draft_.value.emplace().bytes.data(), bytes.data(), bytes.size());
  value_type_ = draft_.type;
}

void TensorDescriptor::on_get(const GetCall& call) const {
  const Tensor& tensor = *tensor_;
  if (call.name == HIPDNN_ATTR_TENSOR_IS_BY_VALUE) return call.boolean(tensor.value.has_value());
  if (call.name != HIPDNN_ATTR_TENSOR_VALUE_EXT) return access_tensor_attribute(call, tensor);
  if (!tensor.value) invalid(call.name, ": ", describe(tensor), " has no value");
  call.whole_array<std::byte>(HIPDNN_TYPE_CHAR,
                              {tensor.value->bytes.data(), element_bytes(tensor.type)});
}

void TensorDescriptor::on_finalize() {
  check_complete(draft_);
  if (draft_.value && value_type_ != draft_.type) {
    invalid(describe(draft_), ": its value was set as a ", value_type_, ", but its type is now ",
            draft_.type);
  }
  tensor_ = std::make_shared<Tensor>(std::move(draft_));
}

void OperationDescriptor::on_set(const SetCall& call) {
  const OperationSchema& schema = *draft_->schema;
  if (call.name == HIPDNN_ATTR_OPERATION_NAME_EXT) return call.string(draft_->name);
  if (call.name == schema.compute_type_attribute) return call.data_type(draft_->compute_type);
  const size_t index = field_of(call, schema);
  draft_->values[index] = field_from(call, schema.fields[index]);
}

void OperationDescriptor::on_get(const GetCall& call) const {
  const OperationSchema& schema = *node_->schema;
  if (call.name == HIPDNN_ATTR_OPERATION_NAME_EXT) return call.string(node_->name);
  if (call.name == HIPDNN_ATTR_OPERATION_TYPE_EXT)
    return call.scalar(HIPDNN_TYPE_OPERATION_TYPE_EXT, schema.operation_type);
  if (call.name == schema.compute_type_attribute) return call.data_type(node_->compute_type);
  const size_t index = field_of(call, schema);
  get_field(call, schema.fields[index], node_->values[index]);
}

void OperationDescriptor::on_finalize() {
  check_at_finalize(*node_);
  require(node_->compute_type != DataType::UNSET, node_->schema->compute_type_attribute);
  draft_.reset();
}

std::shared_ptr<const Graph> GraphDescriptor::graph() const {
  return graph_ ? graph_ : std::make_shared<Graph>(attributes_, nodes_);
}

void GraphDescriptor::on_set(const SetCall& call) {
  switch (call.name) {
    case HIPDNN_ATTR_OPERATIONGRAPH_HANDLE:
      engines_ = call.handle().lease.engines();
      return;
    case HIPDNN_ATTR_OPERATIONGRAPH_OPS:
      append_operations(call);
      break;
    default:
      access_graph_attribute(call, attributes_);
  }
  attributes_.id.reset();  // it named the graph as it was
}

void GraphDescriptor::append_operations(const SetCall& call) {
  std::vector<NodePtr> added;
  for (const hipdnnBackendDescriptor_t wrapper : call.wrappers(/*least=*/0)) {
    call.require_pointer(wrapper, "an operation descriptor");
    call.require_finalized(*wrapper->object);
    const auto* operation = dynamic_cast<const OperationDescriptor*>(wrapper->object.get());
    if (!operation) unsupported(call.name, " takes operations, not a ", wrapper->object->type());
    added.push_back(operation->node());
  }
  check_node_count(nodes_.size() + added.size());
  nodes_.insert(nodes_.end(), added.begin(), added.end());
}

void GraphDescriptor::on_get(const GetCall& call) const {
  if (call.name != HIPDNN_ATTR_OPERATIONGRAPH_OPS) return access_graph_attribute(call, attributes_);
  Descriptors operations;
  for (const NodePtr& node : nodes_)
    operations.push_back(std::make_shared<OperationDescriptor>(node));
  call.whole_descriptors(operations);
}

void GraphDescriptor::on_finalize() {
  require(engines_ != nullptr, HIPDNN_ATTR_OPERATIONGRAPH_HANDLE);
  require(!nodes_.empty(), HIPDNN_ATTR_OPERATIONGRAPH_OPS);
  graph_ = graph();
  offers_ = std::make_shared<const Offers>(graph_, engines_);
  dump_graph(*graph_);
}

}  // namespace hipdnn
