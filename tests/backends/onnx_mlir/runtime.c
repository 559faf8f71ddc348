/* Stands in for a library that onnx-mlir built: its C interface, around `y = -x` for float32.
   As the real ones do for a Reshape, it gives a second output that claims the buffer of the first. */
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct { void *data; int64_t shape[8], rank; int dtype, owns; } Tensor;
typedef struct { Tensor *items[2]; int64_t count; } List;

const char *omInputSignature(const char *entry) { return "[{\"type\": \"f32\", \"name\": \"x\"}]"; }
const char *omOutputSignature(const char *entry) { return "[{\"type\": \"f32\", \"name\": \"y\"}, {\"name\": \"view\"}]"; }
void *omTensorGetDataPtr(Tensor *t) { return t->data; }
void *omTensorGetAllocatedPtr(Tensor *t) { return t->data; }
void omTensorSetOwning(Tensor *t, int64_t owns) { t->owns = owns; }
int omTensorGetDataType(Tensor *t) { return t->dtype; }
int64_t omTensorGetRank(Tensor *t) { return t->rank; }
int64_t *omTensorGetShape(Tensor *t) { return t->shape; }
Tensor *omTensorListGetOmtByIndex(List *list, int64_t index) { return list->items[index]; }

Tensor *omTensorCreate(void *data, int64_t *shape, int64_t rank, int dtype) {
  Tensor *t = malloc(sizeof *t);
  *t = (Tensor){.data = data, .rank = rank, .dtype = dtype};
  memcpy(t->shape, shape, rank * sizeof *shape);
  return t;
}

List *omTensorListCreate(Tensor **tensors, int64_t count) {
  List *list = malloc(sizeof *list);
  list->count = count;
  memcpy(list->items, tensors, count * sizeof *tensors);
  return list;
}

void omTensorListDestroy(List *list) {
  if (list->count == 2 && list->items[0]->owns && list->items[1]->owns) abort(); /* a double free */
  for (int i = 0; i < list->count; i++) {
    if (list->items[i]->owns) free(list->items[i]->data);
    free(list->items[i]);
  }
  free(list);
}

List *run_main_graph(List *inputs) {
  Tensor *x = inputs->items[0];
  if (x->dtype != 1) {
    printf("Wrong data type for the input 0: expect f32\n");
    errno = EINVAL;
    return NULL;
  }
  int64_t size = 1;
  for (int i = 0; i < x->rank; i++) size *= x->shape[i];
  if (size == 0) abort();
  /* A file of constants, if it finds one where the real runtime looks, holds the factor. */
  float factor = -1;
  char path[4096];
  snprintf(path, sizeof path, "%s/model.constants.bin", getenv("OM_CONSTANT_PATH") ?: ".");
  FILE *constants = fopen(path, "rb");
  if (constants && (fread(&factor, sizeof factor, 1, constants) != 1 || fclose(constants))) abort();
  float *data = malloc(size * sizeof *data);
  for (int64_t i = 0; i < size; i++) data[i] = factor * ((float *)x->data)[i];
  Tensor *outputs[] = {omTensorCreate(data, x->shape, x->rank, 1), omTensorCreate(data, &size, 1, 1)};
  outputs[0]->owns = outputs[1]->owns = 1;
  return omTensorListCreate(outputs, 2);
}
