// Custom devices, packed handles, executors and lent memory. TensorFlow's header for these is C++.
#include "helpers.h"
#include "tensorflow/c/eager/c_api_experimental.h"

static const char* const kCustom = "/job:localhost/replica:0/task:0/device:CUSTOM:0";
static TFE_Context* context;
static int payloads, deletions;

// The device's payloads are handles on the CPU.
static TFE_TensorHandle* wrap(TFE_TensorHandle* inner, TF_Status* outcome) {
  TFE_CustomDeviceTensorHandle methods;
  methods.num_dims = [](void* data, TF_Status* s) { return TFE_TensorHandleNumDims((TFE_TensorHandle*)data, s); };
  methods.dim = [](void* data, int k, TF_Status* s) { return TFE_TensorHandleDim((TFE_TensorHandle*)data, k, s); };
  methods.deallocator = [](void* data) { payloads--, TFE_DeleteTensorHandle((TFE_TensorHandle*)data); };
  payloads++;
  return TFE_NewCustomDeviceTensorHandle(context, kCustom, TFE_TensorHandleDataType(inner), inner, methods, outcome);
}

static TFE_TensorHandle* unwrap(TFE_TensorHandle* handle, TF_Status* outcome) {
  bool is_custom = !strcmp(TFE_TensorHandleDeviceName(handle, outcome), kCustom);
  return is_custom ? (TFE_TensorHandle*)TFE_TensorHandleDevicePointer(handle, outcome) : handle;
}

static void run_on_cpu(const TFE_Op* given, int* count, TFE_TensorHandle** outputs, TF_Status* outcome, void*) {
  const char* name = TFE_OpGetName(given, outcome);
  printf("the device runs %s, placed on '%s'\n", name, TFE_OpGetDevice(given, outcome));
  if (!strcmp(name, "Exp")) return TF_SetStatus(outcome, TF_DATA_LOSS, "refused");
  TFE_Op* op = TFE_NewOp(TFE_OpGetContext(given, outcome), name, outcome);
  TFE_OpAddAttrs(op, TFE_OpGetAttrs(given));
  TFE_OpSetDevice(op, "CPU:0", outcome);
  for (int k = 0; k < TFE_OpGetFlatInputCount(given, outcome); k++) {
    TFE_OpAddInput(op, unwrap(TFE_OpGetFlatInput(given, k, outcome), outcome), outcome);
  }
  TFE_Execute(op, outputs, count, outcome);
  TFE_DeleteOp(op);
  for (int k = 0; TF_GetCode(outcome) == TF_OK && k < *count; k++) outputs[k] = wrap(outputs[k], outcome);
}

static void add_device(const char* name) {
  TFE_CustomDevice device;
  device.copy_tensor_to_device = [](TFE_Context*, TFE_TensorHandle* x, TF_Status* s, void*) {
    return wrap(TFE_TensorHandleCopySharingTensor(x, s), s);
  };
  device.copy_tensor_from_device = [](TFE_Context*, TFE_TensorHandle* x, const char*, TF_Status* s, void*) {
    return TFE_TensorHandleCopySharingTensor(unwrap(x, s), s);
  };
  device.execute = run_on_cpu;
  device.delete_device = [](void* info) { ++*(int*)info; };
  TFE_RegisterCustomDevice(context, device, name, &deletions, status);
  show_code("registered");
}

static void show_custom(const char* label, TFE_TensorHandle* handle) {
  OK();
  printf("on %s, rank %d\n", TFE_TensorHandleBackingDeviceName(handle, status), TFE_TensorHandleNumDims(handle, status));
  show_handle(label, TFE_TensorHandleCopyToDevice(handle, context, "CPU:0", status));
  TFE_DeleteTensorHandle(handle);
}

static void custom(TFE_TensorHandle* x) {
  add_device(kCustom), add_device(kCustom), add_device("/device:CUSTOM:1");
  printf("%d deleted, custom %d %d\n", deletions, TFE_IsCustomDevice(context, kCustom), TFE_IsCustomDevice(context, "CPU:0"));
  TFE_TensorHandle* there = TFE_TensorHandleCopyToDevice(x, context, kCustom, status);
  TFE_Op* op = new_op(context, "MatMul", there, x);
  TFE_OpSetAttrBool(op, "transpose_a", 1);
  show_custom("for an input's sake", execute(op));
  op = new_op(context, "Neg", x, nullptr);
  TFE_OpSetDevice(op, kCustom, status);
  show_custom("placed", execute(op));
  execute(new_op(context, "Exp", there, nullptr)), show_code("the device's error");
  int count = 1;
  TFE_CreatePackedTensorHandle(context, &there, &count, status), show_code("packed by a device that cannot");
  TFE_DeleteTensorHandle(there);
  printf("%d payloads left\n", payloads);
}

static void packed(TFE_TensorHandle* x) {
  TFE_TensorHandle* members[] = {new_variable(context, "a", "CPU:0"), new_variable(context, "b", "CPU:1")};
  int count = 2;
  TFE_TensorHandle* pack = TFE_CreatePackedTensorHandle(context, members, &count, status);
  printf("%s, dtype %d\n", TFE_TensorHandleDeviceName(pack, status), TFE_TensorHandleDataType(pack));
  EXPECT(!TFE_TensorHandleResolve(pack, status));
  show_code("resolved a pack");
  TFE_DeleteTensorHandle(pack), TFE_DeleteTensorHandle(members[0]), TFE_DeleteTensorHandle(members[1]);
}

static void executors(TFE_TensorHandle* x) {
  TFE_Executor *before = TFE_ContextGetExecutorForThread(context), *queue = TFE_NewExecutor(true, true, 0);
  printf("asynchronous %d %d\n", TFE_ExecutorIsAsync(before), TFE_ExecutorIsAsync(queue));
  TFE_ContextSetExecutorForThread(context, queue);
  TFE_TensorHandle* index = handle_of(whole(9));
  TFE_TensorHandle* failed = execute(new_op(context, "Gather", x, index));
  show_code("queued");
  TFE_ExecutorWaitForAllPendingNodes(queue, status), show_code("waited");
  TFE_TensorHandleResolve(failed, status), show_code("its handle");
  TFE_ExecutorClearError(queue);
  TFE_Op* op = new_op(context, "Abs", nullptr, nullptr);
  TFE_OpReset(op, "Neg", "CPU:1", status), TFE_OpAddInput(op, x, status);
  TFE_TensorHandle* result = execute(op);
  printf("%s %d\n", TFE_TensorHandleDeviceType(x, status), TFE_TensorHandleDeviceID(x, status));
  show_handle("afterwards", result);
  TFE_ContextAsyncWait(context, status), show_code("waited for all");
  TFE_ContextSetExecutorForThread(context, before);
  TFE_DeleteTensorHandle(failed), TFE_DeleteTensorHandle(index), TFE_DeleteExecutor(queue);
}

static void lent_memory() {
  alignas(64) static float values[] = {1, 2, 3};
  static int freed;
  const int64_t dims[] = {3};
  TFE_TensorHandle* handle = TFE_NewTensorHandleFromDeviceMemory(
      context, "CPU:0", TF_FLOAT, dims, 1, values, sizeof values, [](void*, size_t, void*) { freed++; }, nullptr, status);
  printf("same memory %d, %zu bytes\n", TFE_TensorHandleDevicePointer(handle, status) == values,
         TFE_TensorHandleDeviceMemorySize(handle, status));
  show_handle("from lent memory", execute(new_op(context, "Neg", handle, nullptr)));
  printf("freed %d", freed), TFE_DeleteTensorHandle(handle), printf(", then %d\n", freed);
}

int main() {
  status = TF_NewStatus();
  context = new_context(0);
  TFE_TensorHandle* x = handle_of(square());
  custom(x), packed(x), executors(x), lent_memory();
  TFE_DeleteTensorHandle(x), TFE_DeleteContext(context);
  printf("%d deleted\n", deletions);
}
