// What the test programs have in common. It compiles as C and as C++.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensorflow/c/c_api.h"
#include "tensorflow/c/eager/c_api.h"

static TF_Status* status;

#define EXPECT(condition) ((condition) ? (void)0 : fail(__LINE__, #condition))
#define EXPECT_CODE(code) EXPECT(TF_GetCode(status) == (code))
#define OK() EXPECT_CODE(TF_OK)
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

static inline void fail(int line, const char* condition) {
  fprintf(stderr, "line %d: not so: %s\nstatus %d: %s\n", line, condition, TF_GetCode(status), TF_Message(status));
  exit(1);
}

// The wording of a message is free, so only the code is shown.
static inline void show_code(const char* label) {
  EXPECT(TF_GetCode(status) == TF_OK || *TF_Message(status));
  printf("%s: code %d\n", label, TF_GetCode(status));
  fflush(stdout);
}

static inline void show_dims(const char* label, const int64_t* dims, int rank) {
  printf("%s: rank %d [", label, rank);
  for (int k = 0; k < rank; k++) printf(k ? " %ld" : "%ld", (long)dims[k]);
  printf("]\n");
}

// It deletes the tensor.
static inline void show(const char* label, TF_Tensor* tensor) {
  EXPECT(tensor);
  printf("%s: dtype %d [", label, TF_TensorType(tensor));
  for (int k = 0; k < TF_NumDims(tensor); k++) printf(k ? " %ld" : "%ld", (long)TF_Dim(tensor, k));
  printf("]");
  void* data = TF_TensorData(tensor);
  for (int64_t k = 0; k < TF_TensorElementCount(tensor); k++) {
    switch (TF_TensorType(tensor)) {
      case TF_FLOAT: printf(" %.4g", ((float*)data)[k]); break;
      case TF_INT32: printf(" %d", ((int32_t*)data)[k]); break;
      case TF_INT64: printf(" %ld", (long)((int64_t*)data)[k]); break;
      case TF_STRING: {
        const TF_TString* string = (TF_TString*)data + k;
        const char* bytes = TF_TString_GetDataPointer(string);
        printf(" '");
        for (size_t i = 0; i < TF_TString_GetSize(string); i++) putchar(bytes[i] ? bytes[i] : '0');
        printf("'");
        break;
      }
      default: {
        size_t size = TF_DataTypeSize(TF_TensorType(tensor));
        printf(" ");
        for (size_t i = 0; i < size; i++) printf("%02x", ((unsigned char*)data)[k * size + i]);
      }
    }
  }
  printf("\n");
  TF_DeleteTensor(tensor);
}

static inline TF_Tensor* tensor_of(TF_DataType dtype, const int64_t* dims, int rank, const void* data, size_t size) {
  TF_Tensor* tensor = TF_AllocateTensor(dtype, dims, rank, size);
  if (size) memcpy(TF_TensorData(tensor), data, size);
  return tensor;
}

static inline TF_Tensor* real(float value) { return tensor_of(TF_FLOAT, NULL, 0, &value, sizeof value); }

static inline TF_Tensor* whole(int32_t value) { return tensor_of(TF_INT32, NULL, 0, &value, sizeof value); }

// [[1, 2], [3, 4]]
static inline TF_Tensor* square(void) {
  const int64_t dims[] = {2, 2};
  const float values[] = {1, 2, 3, 4};
  return tensor_of(TF_FLOAT, dims, 2, values, sizeof values);
}

// A view of the text.
static inline TF_Tensor* word(const char* text) {
  TF_TString string;
  TF_TString_Init(&string);
  TF_TString_AssignView(&string, text, strlen(text));
  return tensor_of(TF_STRING, NULL, 0, &string, sizeof string);
}

static inline TF_Output out(TF_Operation* operation, int index) {
  TF_Output output = {operation, index};
  return output;
}

static inline TF_Output named(TF_Graph* graph, const char* name) {
  EXPECT(TF_GraphOperationByName(graph, name));
  return out(TF_GraphOperationByName(graph, name), 0);
}

static inline TF_Output finish(TF_OperationDescription* description) {
  TF_Operation* operation = TF_FinishOperation(description, status);
  OK();
  return out(operation, 0);
}

static inline TF_Output placeholder(TF_Graph* graph, const char* name, TF_DataType dtype) {
  TF_OperationDescription* description = TF_NewOperation(graph, "Placeholder", name);
  TF_SetAttrType(description, "dtype", dtype);
  return finish(description);
}

// It deletes the tensor.
static inline TF_Output constant(TF_Graph* graph, const char* name, TF_Tensor* value) {
  TF_OperationDescription* description = TF_NewOperation(graph, "Const", name);
  TF_SetAttrTensor(description, "value", value, status);
  TF_SetAttrType(description, "dtype", TF_TensorType(value));
  TF_DeleteTensor(value);
  return finish(description);
}

static inline TF_OperationDescription* unary(TF_Graph* graph, const char* op, const char* name, TF_Output x) {
  TF_OperationDescription* description = TF_NewOperation(graph, op, name);
  TF_AddInput(description, x);
  return description;
}

static inline TF_OperationDescription* binary(TF_Graph* graph, const char* op, const char* name, TF_Output x,
                                              TF_Output y) {
  TF_OperationDescription* description = unary(graph, op, name, x);
  TF_AddInput(description, y);
  return description;
}

static inline TF_Session* new_session(TF_Graph* graph) {
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_Session* session = TF_NewSession(graph, options, status);
  OK();
  TF_DeleteSessionOptions(options);
  return session;
}

// NULL if it fails.
static inline TF_Session* load(const char* folder, const char* tag, TF_Graph* graph, TF_Buffer* meta_graph) {
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_Session* session = TF_LoadSessionFromSavedModel(options, NULL, folder, &tag, 1, graph, meta_graph, status);
  TF_DeleteSessionOptions(options);
  return session;
}

// It deletes the value, which may be NULL to feed nothing.
static inline TF_Tensor* run(TF_Session* session, TF_Output fetch, TF_Output feed, TF_Tensor* value) {
  TF_Tensor* result = (TF_Tensor*)&result;
  TF_SessionRun(session, NULL, &feed, &value, value != NULL, &fetch, &result, 1, NULL, 0, NULL, status);
  TF_DeleteTensor(value);
  EXPECT((result != NULL) == (TF_GetCode(status) == TF_OK));
  return result;
}

static inline TF_Tensor* fetch(TF_Session* session, TF_Output output) { return run(session, output, output, NULL); }

static inline void run_target(TF_Session* session, TF_Output target, TF_Output feed, TF_Tensor* value) {
  const TF_Operation* operation = target.oper;
  TF_SessionRun(session, NULL, &feed, &value, value != NULL, NULL, NULL, 0, &operation, 1, NULL, status);
  TF_DeleteTensor(value);
}

static inline void show_shape(const char* label, TF_Graph* graph, TF_Output output) {
  int64_t dims[8];
  int rank = TF_GraphGetTensorNumDims(graph, output, status);
  TF_GraphGetTensorShape(graph, output, dims, rank, status);
  OK();
  show_dims(label, dims, rank);
}

// The config has two CPUs.
static inline TFE_Context* new_context(unsigned char is_async) {
  TFE_ContextOptions* options = TFE_NewContextOptions();
  TFE_ContextOptionsSetConfig(options, "\x0a\x07\x0a\x03" "CPU" "\x10\x02", 9, status);
  TFE_ContextOptionsSetAsync(options, is_async);
  TFE_Context* context = TFE_NewContext(options, status);
  OK();
  TFE_DeleteContextOptions(options);
  return context;
}

// It deletes the tensor.
static inline TFE_TensorHandle* handle_of(TF_Tensor* tensor) {
  TFE_TensorHandle* handle = TFE_NewTensorHandle(tensor, status);
  OK();
  TF_DeleteTensor(tensor);
  return handle;
}

// Either input may be NULL.
static inline TFE_Op* new_op(TFE_Context* context, const char* name, TFE_TensorHandle* x, TFE_TensorHandle* y) {
  TFE_Op* op = TFE_NewOp(context, name, status);
  OK();
  if (x) TFE_OpAddInput(op, x, status);
  if (y) TFE_OpAddInput(op, y, status);
  return op;
}

// Its first output, if it has one. It deletes the op.
static inline TFE_TensorHandle* execute(TFE_Op* op) {
  TFE_TensorHandle* outputs[4] = {NULL};
  int count = COUNT(outputs);
  TFE_Execute(op, outputs, &count, status);
  TFE_DeleteOp(op);
  return outputs[0];
}

// It deletes the handle.
static inline void show_handle(const char* label, TFE_TensorHandle* handle) {
  OK();
  show(label, TFE_TensorHandleResolve(handle, status));
  TFE_DeleteTensorHandle(handle);
}

static inline TFE_TensorHandle* new_variable(TFE_Context* context, const char* name, const char* device) {
  TFE_Op* op = new_op(context, "VarHandleOp", NULL, NULL);
  TFE_OpSetDevice(op, device, status);
  TFE_OpSetAttrType(op, "dtype", TF_FLOAT);
  TFE_OpSetAttrShape(op, "shape", NULL, -1, status);
  TFE_OpSetAttrString(op, "shared_name", name, strlen(name));
  return execute(op);
}

static inline TFE_TensorHandle* read_variable(TFE_Context* context, TFE_TensorHandle* variable) {
  TFE_Op* op = new_op(context, "ReadVariableOp", variable, NULL);
  TFE_OpSetAttrType(op, "dtype", TF_FLOAT);
  return execute(op);
}
