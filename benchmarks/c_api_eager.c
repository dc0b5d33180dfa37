// Times small eager ops, as cppflow runs them. c_api.py builds and runs it.
//
//   c_api_eager add|matmul|round_trip
#include <string.h>
#include <tensorflow/c/eager/c_api.h>

#include "measuring.h"

static TFE_Context* context;
static TFE_TensorHandle* x;

static TFE_TensorHandle* new_square(void) {
  TF_Tensor* tensor = TF_AllocateTensor(TF_FLOAT, (int64_t[]){2, 2}, 2, 4 * sizeof(float));
  memcpy(TF_TensorData(tensor), (float[]){1, 2, 3, 4}, 4 * sizeof(float));
  TFE_TensorHandle* handle = TFE_NewTensorHandle(tensor, status);
  check(), TF_DeleteTensor(tensor);
  return handle;
}

static TFE_Op* binary(const char* name, TFE_TensorHandle* input) {
  TFE_Op* op = TFE_NewOp(context, name, status);
  check();
  for (int k = 0; k < 2; k++) TFE_OpAddInput(op, input, status), check();
  return op;
}

static TFE_TensorHandle* execute(TFE_Op* op) {
  TFE_TensorHandle* result;
  TFE_Execute(op, &result, &(int){1}, status), check();
  TFE_DeleteOp(op);
  return result;
}

static void add(void) { TFE_DeleteTensorHandle(execute(binary("AddV2", x))); }

static void matmul(void) {
  TFE_Op* op = binary("MatMul", x);
  TFE_OpSetAttrBool(op, "transpose_a", 0), TFE_OpSetAttrBool(op, "transpose_b", 1);
  TFE_DeleteTensorHandle(execute(op));
}

// An addition, from the caller's numbers and back.
static void round_trip(void) {
  TFE_TensorHandle *input = new_square(), *result = execute(binary("AddV2", input));
  TF_DeleteTensor(TFE_TensorHandleResolve(result, status)), check();
  TFE_DeleteTensorHandle(input), TFE_DeleteTensorHandle(result);
}

int main(int argc, char** argv) {
  void (*run)(void) = !strcmp(argv[1], "add") ? add : !strcmp(argv[1], "matmul") ? matmul : round_trip;
  status = TF_NewStatus();
  context = TFE_NewContext(TFE_NewContextOptions(), status), check();
  x = new_square();
  take_turns(run);
  return 0;
}
