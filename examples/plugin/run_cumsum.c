/* Loads the plugin of cumsum_plugin.c, lists the engines, and runs the plugin's operation.
 *
 *   cc run_cumsum.c $(pkg-config --cflags --libs hipdnn_backend) -o run_cumsum
 *   ./run_cumsum "$PWD/libcumsum_plugin.so"
 */
#include <hipdnn_helpers.h>
#include <string.h>

enum { ROWS = 2, COLUMNS = 4 };
enum { X, Y, TENSORS }; /* the uids */

static void list_engines(hipdnnHandle_t handle) {
  size_t count;
  hipdnn_check(hipdnnGetEngineCount_ext(handle, &count));
  for (size_t index = 0; index < count; ++index) {
    char name[256], plugin[256], version[256], type[256];
    size_t lengths[] = {sizeof name, sizeof plugin, sizeof version, sizeof type};
    hipdnn_check(hipdnnGetEngineInfo_ext(handle, index, NULL, name, &lengths[0], plugin,
                                         &lengths[1], version, &lengths[2], type, &lengths[3]));
    printf("%s, of %s %s\n", name, plugin, version);
  }
}

static hipdnnBackendDescriptor_t make_graph(void) {
  const char id[] = "example.cumsum";
  const hipdnnDataType_t compute_type = HIPDNN_DATA_FLOAT;
  const int64_t dims[] = {ROWS, COLUMNS}, strides[] = {COLUMNS, 1};
  hipdnnBackendDescriptor_t op = hipdnn_create(HIPDNN_BACKEND_OPERATION_CUSTOM_OP_DESCRIPTOR_EXT);
  hipdnn_set(op, HIPDNN_ATTR_OPERATION_CUSTOM_OP_ID_EXT, HIPDNN_TYPE_CHAR, (int64_t)strlen(id), id);
  hipdnn_set(op, HIPDNN_ATTR_CUSTOM_OP_COMP_TYPE_EXT, HIPDNN_TYPE_DATA_TYPE, 1, &compute_type);
  hipdnn_give(op, HIPDNN_ATTR_OPERATION_CUSTOM_OP_INPUTS_EXT,
              hipdnn_float_tensor(X, 2, dims, strides));
  hipdnn_give(op, HIPDNN_ATTR_OPERATION_CUSTOM_OP_OUTPUTS_EXT,
              hipdnn_float_tensor(Y, 2, dims, strides));
  return hipdnn_make_graph(1, &op);
}

int main(int argc, char** argv) {
  if (argc != 2) hipdnn_die("usage", "run_cumsum PLUGIN, where PLUGIN is an absolute path");
  const char* const paths[] = {argv[1]};
  hipdnn_check(hipdnnSetEnginePluginPaths_ext(1, paths, HIPDNN_PLUGIN_LOADING_ADDITIVE));

  hipdnnHandle_t handle;
  hipdnn_check(hipdnnCreateOnDevice_ext(&handle, "cpu"));
  list_engines(handle);
  hipdnnBackendDescriptor_t plan = hipdnn_make_plan(handle, make_graph());

  float x[ROWS][COLUMNS] = {{1, 2, 3, 4}, {10, 20, 30, 40}}, y[ROWS][COLUMNS];
  const int64_t uids[TENSORS] = {X, Y};
  void* pointers[TENSORS] = {x, y};
  hipdnn_execute(handle, plan, TENSORS, uids, pointers, NULL);
  for (int row = 0; row < ROWS; ++row)
    printf("%g %g %g %g\n", y[row][0], y[row][1], y[row][2], y[row][3]);

  hipdnn_check(hipdnnBackendDestroyDescriptor(plan));
  hipdnn_check(hipdnnDestroy(handle));
  return 0;
}
