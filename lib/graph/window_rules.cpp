// The rules of convolution and pooling, which both slide a window over the spatial axes.
#include <algorithm>

#include "graph/results.hpp"

namespace hipdnn {
namespace {

using Wide = __int128;

constexpr size_t kFirstSpatialAxis = 2;

// Checks the lists of a node whose windows slide over the tensor `image`.
template <class Op>
class Windows {
 public:
  Windows(const Node& node, Strictness strictness, TensorField image)
      : node_(node), strictness_(strictness), image_(image) {
    require_min_rank(node, image, kFirstSpatialAxis + 1);
  }

  // A list with an entry for each spatial axis.
  const Numbers& list(Field<Numbers> field, int64_t least) const {
    const Numbers& list = node_.get(field);
    const size_t axes = node_.get(image_)->rank() - kFirstSpatialAxis;
    if (list.size() != axes || *std::min_element(list.begin(), list.end()) < least) {
      invalid_node(node_, node_.name_of(field), " is ", list_text(list), ", and must have ", axes,
                   " entries, each at least ", least);
    }
    return list;
  }

  // The positions of each axis that a window of `sizes` covers.
  std::vector<Wide> spans(DimsView sizes) const {
    std::vector<Wide> spans(sizes.begin(), sizes.end());
    if (node_.get(Op::dilation).empty()) return spans;  // pooling's is optional
    const Numbers& dilation = list(Op::dilation, 1);
    for (size_t axis = 0; axis < spans.size(); ++axis)
      spans[axis] = dilation[axis] * (spans[axis] - 1) + 1;
    return spans;
  }

  // The dims of the result, where the window covers `spans` positions of the spatial axes.
  Numbers result_dims(int64_t channels, const std::vector<Wide>& spans,
                      std::string_view window) const {
    const Numbers &pre = list(Op::pre_padding, 0), &post = list(Op::post_padding, 0),
                  &stride = list(Op::stride, 1), &image = node_.get(image_)->dims;
    Numbers dims{image[0], channels};
    for (size_t axis = 0; axis < spans.size(); ++axis) {
      const Wide padded = Wide(image[kFirstSpatialAxis + axis]) + pre[axis] + post[axis];
      if (padded > INT64_MAX) {
        invalid_node(node_, "the padded ", node_.name_of(image_),
                     " is longer than the limit of int64");
      }
      if (spans[axis] > padded) {
        invalid_node(node_, window, " is longer than the padded ", node_.name_of(image_),
                     " on spatial axis ", axis, ", which has ", int64_t(padded), " positions");
      }
      dims.push_back(int64_t((padded - spans[axis]) / stride[axis] + 1));
    }
    for (const auto field : {Op::pre_padding, Op::post_padding, Op::stride, Op::dilation})
      limit(field);
    return dims;
  }

 private:
  // Kernels multiply these entries by positions, which must not overflow.
  void limit(Field<Numbers> field) const {
    const Numbers& list = node_.get(field);
    if (strictness_ == Strictness::runnable &&
        std::ranges::any_of(list, [](int64_t entry) { return entry > INT32_MAX; })) {
      invalid_node(node_, node_.name_of(field), " is ", list_text(list), ", over the limit of ",
                   INT32_MAX);
    }
  }

  const Node& node_;
  Strictness strictness_;
  TensorField image_;
};

// The three passes differ only in which of these tensors is the output.
template <class Op>
void check_convolution(const Node& node, Strictness strictness, TensorField image,
                       TensorField filter, TensorField result) {
  const Windows<Op> windows(node, strictness, image);
  require_rank_of(node, filter, image);
  const Numbers &x = node.get(image)->dims, &w = node.get(filter)->dims;
  const std::string_view x_name = node.name_of(image), w_name = node.name_of(filter);
  if (x[1] % w[1] != 0)
    invalid_node(node, w_name, " has ", w[1], " channels, which must divide ", x_name, "'s ", x[1]);
  if (const int64_t groups = x[1] / w[1]; w[0] % groups != 0) {
    invalid_node(node, "there are ", groups, " groups, which must divide ", w_name, "'s ", w[0],
                 " filters");
  }
  const std::vector<Wide> spans = windows.spans(DimsView(w).subspan(kFirstSpatialAxis));
  require_shape(node, result, windows.result_dims(w[0], spans, concat("the dilated ", w_name)),
                axis_order(node, image),
                concat("the convolution of ", x_name, " ", list_text(x), " with ", w_name, " ",
                       list_text(w)));
}

bool volume_exceeds(DimsView dims, int64_t limit) {
  Wide volume = 1;
  return std::any_of(dims.begin(), dims.end(),
                     [&](int64_t size) { return (volume *= size) > limit; });
}

template <class Op>
void check_pooling(const Node& node, Strictness strictness, TensorField image, TensorField result) {
  const Windows<Op> windows(node, strictness, image);
  const Numbers &x = node.get(image)->dims, &window = windows.list(Op::window, 1);
  const char* what = node.get(Op::dilation).empty() ? "the window " : "the dilated window ";
  require_shape(
      node, result, windows.result_dims(x[1], windows.spans(window), what + list_text(window)),
      axis_order(node, image), concat("the windows of ", node.name_of(image), " ", list_text(x)));
  infer_copy(node, Op::index, result);
  if (strictness == Strictness::runnable && volume_exceeds(window, INT32_MAX))
    invalid_node(node, "window is ", list_text(window), ", over the limit of ", INT32_MAX,
                 " positions");

  const Tensor* index = node.get(Op::index);
  if (!index) return;
  if (node.get(Op::resample_mode) != ResampleMode::MAXPOOL) {
    invalid_node(node, "index is set, but resample_mode is ", member_name(node, Op::resample_mode),
                 ", and only MAXPOOL has one");
  }
  require_dims_of(node, Op::index, result);
  if (index->type != DataType::INT32 && index->type != DataType::INT8)
    invalid_node(node, "index has type ", index->type, ", and must be INT32 or INT8");
  const int64_t positions = int64_t{1} << (bits_of(index->type) - 1);
  if (strictness == Strictness::runnable &&
      volume_exceeds(DimsView(x).subspan(kFirstSpatialAxis), positions)) {
    invalid_node(node, "index has type ", index->type, ", which names ", positions,
                 " positions: too few for a plane of ", node.name_of(image), " ", list_text(x));
  }
}

// The dims of the smallest input whose pooling has dy's.
Numbers unpooled_dims(const Node& node) {
  using Op = ResampleBwd;
  const Windows<Op> windows(node, Strictness::valid, Op::dy);
  const std::vector<Wide> spans = windows.spans(windows.list(Op::window, 1));
  const Numbers &pre = windows.list(Op::pre_padding, 0), &post = windows.list(Op::post_padding, 0),
                &stride = windows.list(Op::stride, 1);
  Numbers dims = node.get(Op::dy)->dims;
  for (size_t axis = 0; axis < spans.size(); ++axis) {
    int64_t& size = dims[kFirstSpatialAxis + axis];
    const Wide covered = Wide(size - 1) * stride[axis] + spans[axis] - pre[axis] - post[axis];
    size = int64_t(std::clamp<Wide>(covered, 1, INT64_MAX));
  }
  return dims;
}

}  // namespace

void check_conv_fprop(const Node& node, Strictness strictness) {
  using Op = ConvFprop;
  check_convolution<Op>(node, strictness, Op::x, Op::w, Op::y);
}

void check_conv_dgrad(const Node& node, Strictness strictness) {
  using Op = ConvDgrad;
  infer_shape(node, Op::dx, {}, axis_order(node, Op::dy));
  check_convolution<Op>(node, strictness, Op::dx, Op::w, Op::dy);
}

void check_conv_wgrad(const Node& node, Strictness strictness) {
  using Op = ConvWgrad;
  infer_shape(node, Op::dw, {}, axis_order(node, Op::x));
  check_convolution<Op>(node, strictness, Op::x, Op::dw, Op::dy);
}

void check_resample_fwd(const Node& node, Strictness strictness) {
  using Op = ResampleFwd;
  check_pooling<Op>(node, strictness, Op::x, Op::y);
  const bool wants_index = node.get(Op::generate_index).value_or(false) &&
                           node.get(Op::resample_mode) == ResampleMode::MAXPOOL;
  if (strictness == Strictness::runnable && wants_index && !node.get(Op::index))
    invalid_node(node, "generate_index is true, but there is no index tensor");
}

void check_resample_bwd(const Node& node, Strictness strictness) {
  using Op = ResampleBwd;
  infer_shape(node, Op::dx, unpooled_dims(node), axis_order(node, Op::dy));
  check_pooling<Op>(node, strictness, Op::dx, Op::dy);
  if (node.get(Op::resample_mode) == ResampleMode::MAXPOOL && !node.get(Op::index))
    invalid_node(node, "index is not set, and MAXPOOL needs the forward pass's");
}

void check_adaptive_pool(const Node& node, Strictness) {
  using Op = AdaptivePool;
  require_min_rank(node, Op::x, 3);
  Numbers dims = node.get(Op::x)->dims;
  const Numbers& size = node.get(Op::size);
  if (size.size() != dims.size() - 2 || *std::min_element(size.begin(), size.end()) < 1) {
    invalid_node(node, "size is ", list_text(size), ", and must be positive for each of x's ",
                 dims.size() - 2, " spatial axes");
  }
  std::copy(size.begin(), size.end(), dims.begin() + 2);
  require_shape(node, Op::y, dims, axis_order(node, Op::x));
}

}  // namespace hipdnn
