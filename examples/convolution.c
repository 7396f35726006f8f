/* Runs y = relu(conv(x, w) + bias) on the best device. The planner fuses the three into one kernel.
 *
 *   include=$(python -c 'import hipdnn; print(hipdnn.include_dir())')
 *   library=$(python -c 'import hipdnn; print(hipdnn.library_path())')
 *   cc convolution.c -I"$include" "$library" -Wl,-rpath,"$(dirname "$library")" -lm -o convolution
 *   ./convolution
 */
#include <hipdnn_helpers.h>
#include <math.h>

enum { CHANNELS = 3, FILTERS = 8, SIZE = 16, TAPS = 3, PADDING = 1 };
enum { X, W, BIAS, Y, CONVOLVED, BIASED, TENSORS }; /* the uids; those after Y are virtual */

static float x[CHANNELS][SIZE][SIZE], w[FILTERS][CHANNELS][TAPS][TAPS], bias[FILTERS];
static float y[FILTERS][SIZE][SIZE];

static const hipdnnDataType_t compute_type = HIPDNN_DATA_FLOAT;
static hipdnnBackendDescriptor_t tensors[TENSORS];

/* A dense [n, c, side, side]. A virtual tensor is an intermediate result, and needs no memory. */
static void make_tensor(int64_t uid, int64_t n, int64_t c, int64_t side) {
  const int64_t dims[] = {n, c, side, side}, strides[] = {c * side * side, side * side, side, 1};
  const bool is_virtual = uid > Y;
  tensors[uid] = hipdnn_float_tensor(uid, 4, dims, strides);
  hipdnn_set(tensors[uid], HIPDNN_ATTR_TENSOR_IS_VIRTUAL, HIPDNN_TYPE_BOOLEAN, 1, &is_virtual);
  hipdnn_check(hipdnnBackendFinalize(tensors[uid]));
}

static hipdnnBackendDescriptor_t convolution(void) {
  const hipdnnConvolutionMode_t mode = HIPDNN_CROSS_CORRELATION; /* the filter is not flipped */
  const int64_t ones[] = {1, 1}, padding[] = {PADDING, PADDING};
  hipdnnBackendDescriptor_t op =
      hipdnn_create(HIPDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR);
  hipdnn_share(op, HIPDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, tensors[X]);
  hipdnn_share(op, HIPDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, tensors[W]);
  hipdnn_share(op, HIPDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, tensors[CONVOLVED]);
  hipdnn_set(op, HIPDNN_ATTR_CONVOLUTION_COMP_TYPE, HIPDNN_TYPE_DATA_TYPE, 1, &compute_type);
  hipdnn_set(op, HIPDNN_ATTR_CONVOLUTION_CONV_MODE, HIPDNN_TYPE_CONVOLUTION_MODE, 1, &mode);
  hipdnn_set(op, HIPDNN_ATTR_CONVOLUTION_FILTER_STRIDES, HIPDNN_TYPE_INT64, 2, ones);
  hipdnn_set(op, HIPDNN_ATTR_CONVOLUTION_DILATIONS, HIPDNN_TYPE_INT64, 2, ones);
  hipdnn_set(op, HIPDNN_ATTR_CONVOLUTION_PRE_PADDINGS, HIPDNN_TYPE_INT64, 2, padding);
  hipdnn_set(op, HIPDNN_ATTR_CONVOLUTION_POST_PADDINGS, HIPDNN_TYPE_INT64, 2, padding);
  return op;
}

static hipdnnBackendDescriptor_t pointwise(hipdnnPointwiseMode_t mode, int64_t in, int64_t out) {
  hipdnnBackendDescriptor_t op = hipdnn_create(HIPDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  hipdnn_share(op, HIPDNN_ATTR_OPERATION_POINTWISE_IN_0_EXT, tensors[in]);
  hipdnn_share(op, HIPDNN_ATTR_OPERATION_POINTWISE_OUT_0_EXT, tensors[out]);
  hipdnn_set(op, HIPDNN_ATTR_POINTWISE_MATH_PREC, HIPDNN_TYPE_DATA_TYPE, 1, &compute_type);
  hipdnn_set(op, HIPDNN_ATTR_POINTWISE_MODE, HIPDNN_TYPE_POINTWISE_MODE, 1, &mode);
  return op;
}

static hipdnnBackendDescriptor_t make_graph(void) {
  make_tensor(X, 1, CHANNELS, SIZE);
  make_tensor(W, FILTERS, CHANNELS, TAPS);
  make_tensor(BIAS, 1, FILTERS, 1);
  for (int uid = Y; uid < TENSORS; ++uid) make_tensor(uid, 1, FILTERS, SIZE);

  hipdnnBackendDescriptor_t add = pointwise(HIPDNN_POINTWISE_ADD, CONVOLVED, BIASED);
  hipdnn_share(add, HIPDNN_ATTR_OPERATION_POINTWISE_IN_1_EXT, tensors[BIAS]);
  hipdnnBackendDescriptor_t ops[] = {convolution(), add,
                                     pointwise(HIPDNN_POINTWISE_RELU_FWD, BIASED, Y)};
  /* The operations keep their tensors alive. */
  for (int uid = 0; uid < TENSORS; ++uid)
    hipdnn_check(hipdnnBackendDestroyDescriptor(tensors[uid]));
  return hipdnn_make_graph(3, ops);
}

static void fill(void* array, size_t bytes) {
  for (size_t i = 0; i < bytes / sizeof(float); ++i)
    ((float*)array)[i] = 2.f * (float)rand() / (float)RAND_MAX - 1;
}

/* One element of y, by the formula. */
static double expected(int filter, int row, int column) {
  double sum = bias[filter];
  for (int c = 0; c < CHANNELS; ++c) {
    for (int tap = 0; tap < TAPS * TAPS; ++tap) {
      const int i = row + tap / TAPS - PADDING, j = column + tap % TAPS - PADDING;
      if (i >= 0 && i < SIZE && j >= 0 && j < SIZE)
        sum += (double)x[c][i][j] * w[filter][c][tap / TAPS][tap % TAPS];
    }
  }
  return fmax(sum, 0);
}

int main(void) {
  fill(x, sizeof x);
  fill(w, sizeof w);
  fill(bias, sizeof bias);

  hipdnnHandle_t handle;
  const char* device;
  hipdnn_check(hipdnnCreate(&handle));
  hipdnn_check(hipdnnGetDevice_ext(handle, &device));
  hipdnnBackendDescriptor_t plan = hipdnn_make_plan(handle, make_graph());
  const hipdnn_host_array arrays[] = {
      {X, x, sizeof x, false},
      {W, w, sizeof w, false},
      {BIAS, bias, sizeof bias, false},
      {Y, y, sizeof y, true},
  };
  hipdnn_run(handle, plan, 4, arrays);
  hipdnn_check(hipdnnBackendDestroyDescriptor(plan));
  hipdnn_check(hipdnnDestroy(handle));

  double largest = 0;
  for (int filter = 0; filter < FILTERS; ++filter) {
    for (int at = 0; at < SIZE * SIZE; ++at) {
      const double error =
          fabs(y[filter][at / SIZE][at % SIZE] - expected(filter, at / SIZE, at % SIZE));
      if (error > largest || isnan(error)) largest = error;
    }
  }
  printf("ran on %s; largest error %.1e\n", device, largest);
  return largest < 1e-5 ? 0 : 1;
}
