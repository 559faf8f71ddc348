/* Stands in for a library that onnx-mlir built: its C interface, around `y = -x` for float32. */
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct { void *data; int64_t shape[8], rank; int dtype, owns; } Tensor;
typedef struct { Tensor *only; } List;

const char *omInputSignature(const char *entry) { return "[{\"type\": \"f32\", \"name\": \"x\"}]"; }
const char *omOutputSignature(const char *entry) { return "[{\"type\": \"f32\", \"name\": \"y\"}]"; }
void *omTensorGetDataPtr(Tensor *t) { return t->data; }
int omTensorGetDataType(Tensor *t) { return t->dtype; }
int64_t omTensorGetRank(Tensor *t) { return t->rank; }
int64_t *omTensorGetShape(Tensor *t) { return t->shape; }
Tensor *omTensorListGetOmtByIndex(List *list, int64_t index) { return list->only; }

Tensor *omTensorCreate(void *data, int64_t *shape, int64_t rank, int dtype) {
  Tensor *t = malloc(sizeof *t);
  *t = (Tensor){.data = data, .rank = rank, .dtype = dtype};
  memcpy(t->shape, shape, rank * sizeof *shape);
  return t;
}

List *omTensorListCreate(Tensor **tensors, int64_t count) {
  List *list = malloc(sizeof *list);
  list->only = tensors[0];
  return list;
}

void omTensorListDestroy(List *list) {
  if (list->only->owns) free(list->only->data);
  free(list->only);
  free(list);
}

List *run_main_graph(List *inputs) {
  Tensor *x = inputs->only;
  if (x->dtype != 1) {
    printf("Wrong data type for the input 0: expect f32\n");
    errno = EINVAL;
    return NULL;
  }
  int64_t size = 1;
  for (int i = 0; i < x->rank; i++) size *= x->shape[i];
  if (size == 0) abort();
  float *data = malloc(size * sizeof *data);
  for (int64_t i = 0; i < size; i++) data[i] = -((float *)x->data)[i];
  Tensor *y = omTensorCreate(data, x->shape, x->rank, 1);
  y->owns = 1;
  return omTensorListCreate(&y, 1);
}
