#include "engines/epilogue.hpp"

#include "engines/config_text.hpp"

namespace hipdnn {

Axes axes_from(int first, int end) {
  Axes axes;
  for (int axis = first; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

EpilogueArgs Epilogue::bind(const Invocation& invocation) const {
  EpilogueArgs args = args_;
  args.program = program_.data();
  for (int t = 0; t < args.tensor_count; ++t)
    args.tensors[t].data = invocation.pointers[tensor_slots_[t]];
  return args;
}

std::string Epilogue::gpu_text() const {
  const std::string type = type_text(program_[0].type);
  return "#include \"gpu/epilogue.h\"\nnamespace hipdnn::gpu {\nstruct Program {\n"
         "  static constexpr int kTensors = 1;\n  template <class Run, class T>\n"
         "  static HIPDNN_INLINE void apply(const Run& run, const T* values) {\n"
         "    run.template write<" +
         type + ">(0, run.template result<" + type +
         ">(values));\n  }\n};\nusing Epilogue = EpilogueOf<Program>;\n}\n";
}

Fusion::Fusion(const Graph& graph, const Tensor& result)
    : dims_(result.dims), strides_(result.strides) {
  require_not_ragged(result);
  if (is_sub_byte(result.type)) {
    unsupported(describe(result), " has the type ", result.type,
                ", which only block_scale_quantize writes");
  }
  program_ = {{Opcode::result, result.type}, {Opcode::write, result.type}};
  tensors_ = {{graph.slot_of(result), result.strides}};
}

Epilogue Fusion::over(const Axes& rows, const Axes& columns) const {
  Epilogue epilogue;
  epilogue.program_ = program_;
  for (const Access& tensor : tensors_) epilogue.tensor_slots_.push_back(tensor.slot);

  EpilogueArgs& args = epilogue.args_;
  args.instruction_count = int(program_.size());
  args.tensor_count = int(tensors_.size());
  // Whether every tensor steps along `axis` as if the last axis added went on.
  const auto continues = [&](int axis) {
    const int last = args.axes - 1;
    for (int t = 0; t < args.tensor_count; ++t) {
      const __int128 next = __int128(args.tensors[t].strides[last]) * args.sizes[last];
      if (tensors_[t].strides[axis] != next) return false;
    }
    return true;
  };
  const auto add = [&](const Axes& axes) {
    const int first = args.axes;
    for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
      if (dims_[*axis] == 1) continue;
      if (args.axes > first && continues(*axis)) {
        args.sizes[args.axes - 1] *= dims_[*axis];
        continue;
      }
      for (int t = 0; t < args.tensor_count; ++t)
        args.tensors[t].strides[args.axes] = tensors_[t].strides[*axis];
      args.sizes[args.axes++] = dims_[*axis];
    }
  };
  add(columns);
  if (args.axes == 0) args.sizes[args.axes++] = 1;
  args.column_axes = args.axes;
  add(rows);
  return epilogue;
}

}  // namespace hipdnn
