/* Runs a stored graph on the CPU, on memory that is mapped from files.
 * Usage: run_graph GRAPH [UID FILE OFFSET_BYTES]... */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "hipdnn_helpers.h"

static uint8_t* map(const char* path, size_t* size) {
  const int file = open(path, O_RDWR);
  *size = (size_t)lseek(file, 0, SEEK_END);
  void* memory = mmap(NULL, *size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) hipdnn_die(path, "cannot be mapped");
  return memory;
}

int main(int word_count, char** words) {
  size_t size;
  const uint8_t* bytes = map(words[1], &size);
  hipdnnHandle_t handle;
  hipdnnBackendDescriptor_t graph;
  hipdnn_check(hipdnnCreateOnDevice_ext(&handle, "cpu"));
  hipdnn_check(hipdnnBackendCreateAndDeserializeGraph_ext(&graph, bytes, size));
  hipdnnBackendDescriptor_t plan = hipdnn_make_plan(handle, graph);

  const int count = (word_count - 2) / 3;
  int64_t uids[count];
  void* pointers[count];
  for (int i = 0; i < count; ++i) {
    char** tensor = words + 2 + 3 * i;
    uids[i] = atoll(tensor[0]);
    pointers[i] = map(tensor[1], &size) + atoll(tensor[2]);
  }

  int64_t workspace_bytes;
  void* workspace;
  hipdnn_check(hipdnnBackendGetAttribute(plan, HIPDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                         HIPDNN_TYPE_INT64, 1, NULL, &workspace_bytes));
  hipdnn_check(hipdnnAllocate_ext(handle, (size_t)workspace_bytes, &workspace));
  memset(workspace, 0xff, (size_t)workspace_bytes); /* NaN */
  hipdnn_execute(handle, plan, count, uids, pointers, workspace);
  return 0;
}
