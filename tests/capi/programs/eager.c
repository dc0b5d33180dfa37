// Contexts, handles and eager ops.
#include "helpers.h"

static TFE_Context* context;
static TFE_TensorHandle* x;

static void devices(void) {
  TF_DeviceList* list = TFE_ContextListDevices(context, status);
  for (int k = 0; k < TF_DeviceListCount(list); k++) {
    printf("%s %s %d %d\n", TF_DeviceListName(list, k, status), TF_DeviceListType(list, k, status),
           TF_DeviceListMemoryBytes(list, k, status) > 0, TF_DeviceListIncarnation(list, k, status) != 0);
  }
  EXPECT(!TF_DeviceListName(list, 2, status));
  show_code("device out of range");
  TF_DeleteDeviceList(list);

  TFE_TensorHandle* moved = TFE_TensorHandleCopyToDevice(x, context, "CPU:1", status);
  printf("%s %s\n", TFE_TensorHandleDeviceName(moved, status), TFE_TensorHandleBackingDeviceName(moved, status));
  EXPECT(!TFE_TensorHandleCopyToDevice(x, context, "GPU:7", status));
  show_code("copy to an absent device");
  TFE_Op* op = new_op(context, "Neg", moved, NULL);
  TFE_OpSetDevice(op, "not a device", status);
  show_code("malformed device");
  TFE_OpSetDevice(op, "/job:localhost/replica:0/task:0/device:CPU:1", status);
  printf("%s on %s %d\n", TFE_OpGetName(op, status), TFE_OpGetDevice(op, status), TFE_OpGetContext(op, status) == context);
  show_handle("on CPU:1", execute(op));
  op = new_op(context, "Neg", x, NULL);
  TFE_OpSetDevice(op, "/job:absent/device:CPU:0", status);
  execute(op), show_code("absent device");

  printf("policy %d\n", TFE_ContextGetDevicePlacementPolicy(context));
  TFE_ContextSetThreadLocalDevicePlacementPolicy(context, TFE_DEVICE_PLACEMENT_EXPLICIT);
  printf("policy %d\n", TFE_ContextGetDevicePlacementPolicy(context));
  op = new_op(context, "Neg", moved, NULL);
  TFE_OpSetDevice(op, "CPU:0", status);
  execute(op), show_code("explicit policy");
  TFE_ContextSetThreadLocalDevicePlacementPolicy(context, TFE_DEVICE_PLACEMENT_SILENT);
}

static void handles(void) {
  printf("dtype %d, rank %d, dim %ld, count %ld\n", TFE_TensorHandleDataType(x), TFE_TensorHandleNumDims(x, status),
         (long)TFE_TensorHandleDim(x, 1, status), (long)TFE_TensorHandleNumElements(x, status));
  TFE_TensorDebugInfo* info = TFE_TensorHandleTensorDebugInfo(x, status);
  printf("on device: %d %ld\n", TFE_TensorDebugInfoOnDeviceNumDims(info), (long)TFE_TensorDebugInfoOnDeviceDim(info, 0));
  TFE_DeleteTensorDebugInfo(info);
  TFE_TensorHandle *first = handle_of(word("kept")), *second = TFE_TensorHandleCopySharingTensor(first, status);
  TFE_DeleteTensorHandle(first);
  show_handle("sharing copy", second);
  printf("null: %d", TFE_TensorHandleNumDims(NULL, status)), show_code("");
  printf("null: %d", TFE_TensorHandleDeviceName(NULL, status) != NULL), show_code("");

  TF_Tensor* tensor = real(1);
  TFE_TensorHandle* handle = TFE_NewTensorHandle(tensor, status);
  *(float*)TF_TensorData(tensor) = 5;
  TF_DeleteTensor(tensor);
  show_handle("written before use", execute(new_op(context, "Neg", handle, NULL)));
}

static void attributes(void) {
  show_handle("product", execute(new_op(context, "MatMul", x, x)));
  TFE_Op* op = new_op(context, "MatMul", x, x);
  TFE_OpSetAttrBool(op, "transpose_b", 1);
  TFE_OpSetAttrInt(op, "undeclared", 1);
  unsigned char is_list;
  printf("kind %d\n", TFE_OpGetAttrType(op, "transpose_a", &is_list, status));
  TFE_OpGetAttrType(op, "absent", &is_list, status), show_code("kind of an undeclared attribute");
  printf("inputs %d %d\n", TFE_OpGetFlatInputCount(op, status), TFE_OpGetFlatInput(op, 1, status) == x);
  show_handle("transposed", execute(op));
  TF_AttrType kind = TFE_OpNameGetAttrType(context, "Squeeze", "squeeze_dims", &is_list, status);
  printf("kind %d %d\n", kind, is_list);

  op = new_op(context, "LeakyRelu", handle_of(real(-2)), NULL);
  TFE_OpSetAttrFloat(op, "alpha", 0.25f);
  show_handle("float", execute(op));
  op = new_op(context, "Bucketize", x, NULL);
  TFE_OpSetAttrFloatList(op, "boundaries", (float[]){1.5f, 3.5f}, 2);
  show_handle("floats", execute(op));
  op = new_op(context, "Squeeze", execute(new_op(context, "ExpandDims", x, handle_of(whole(1)))), NULL);
  TFE_OpSetAttrIntList(op, "squeeze_dims", (int64_t[]){1}, 1);
  show_handle("ints", execute(op));
  for (int k = 0; k < 4; k++) {
    op = new_op(context, "Cast", x, NULL);
    TFE_OpSetAttrType(op, "DstT", (TF_DataType[]){TF_HALF, TF_BFLOAT16, TF_BOOL, TF_COMPLEX64}[k]);
    show_handle("type", execute(op));
  }
  op = new_op(context, "EnsureShape", x, NULL);
  TFE_OpSetAttrShape(op, "shape", (int64_t[]){-1, 3}, 2, status);
  execute(op), show_code("shape");
  op = new_op(context, "Fill", handle_of(tensor_of(TF_INT64, (int64_t[]){1}, 1, (int64_t[]){2}, 8)), handle_of(real(1)));
  TFE_OpSetAttrType(op, "index_type", TF_INT32);
  show_handle("an input outranks a later attribute", execute(op));
  op = new_op(context, "Const", NULL, NULL);
  TF_Tensor* value = whole(7);
  TFE_OpSetAttrTensor(op, "value", value, status), TFE_OpSetAttrType(op, "dtype", TF_INT32);
  TF_DeleteTensor(value);
  show_handle("tensor", execute(op));

  TFE_TensorHandle* words[] = {handle_of(word("one")), handle_of(word("and a string that is not small"))};
  op = new_op(context, "StringJoin", NULL, NULL);
  TFE_OpGetInputLength(op, "inputs", status), show_code("length before it is known");
  TFE_OpAddInputList(op, words, 2, status);
  TFE_OpSetAttrString(op, "separator", "\0", 1);
  printf("lengths %d %d\n", TFE_OpGetInputLength(op, "inputs", status), TFE_OpGetOutputLength(op, "output", status));
  show_handle("string", execute(op));

  op = new_op(context, "ParseSingleExample", handle_of(word("")), NULL);
  TFE_OpAddInputList(op, &x, 1, status);
  TFE_OpSetAttrInt(op, "num_sparse", 0);
  TFE_OpSetAttrStringList(op, "sparse_keys", NULL, NULL, 0);
  TFE_OpSetAttrStringList(op, "dense_keys", (const void*[]){"key"}, (size_t[]){3}, 1);
  TFE_OpSetAttrTypeList(op, "sparse_types", NULL, 0);
  TFE_OpSetAttrShapeList(op, "dense_shapes", (const int64_t*[]){(int64_t[]){2, 2}}, (int[]){2}, 1, status);
  TFE_OpSetAttrBoolList(op, "undeclared", (unsigned char[]){1, 0}, 2);
  show_handle("lists", execute(op));
}

static void mistakes(void) {
  EXPECT(!TFE_NewOp(context, "NoSuchOp", status));
  show_code("unknown op");
  execute(new_op(context, "MatMul", x, NULL)), show_code("too few inputs");
  execute(new_op(context, "AddV2", x, handle_of(whole(1)))), show_code("two dtypes");
  execute(new_op(context, "MatMul", x, handle_of(real(1)))), show_code("shapes");
  execute(new_op(context, "Cast", x, NULL)), show_code("missing attribute");
  TFE_TensorHandle* outputs[3];
  for (int room = 1; room <= 3; room += 2) {
    TFE_Op* op = new_op(context, "TopKV2", x, handle_of(whole(1)));
    int count = room;
    TFE_Execute(op, outputs, &count, status);
    show_code("room for outputs");
    if (room == 3) printf("%d outputs\n", count), show_handle("indices", outputs[1]);
    TFE_DeleteOp(op);
  }
}

static void state(void) {
  TFE_TensorHandle* variable = new_variable(context, "v", "");
  read_variable(context, variable), show_code("unassigned");
  execute(new_op(context, "AssignVariableOp", variable, x));
  execute(new_op(context, "AssignAddVariableOp", variable, x));
  show_handle("by its name", read_variable(context, new_variable(context, "v", "")));
  for (int k = 0; k < 3; k++) {
    if (k == 2) TFE_ContextClearCaches(context);
    TFE_Op* op = new_op(context, "RandomUniform", handle_of(tensor_of(TF_INT32, (int64_t[]){1}, 1, (int[]){2}, 4)), NULL);
    TFE_OpSetAttrType(op, "dtype", TF_FLOAT), TFE_OpSetAttrInt(op, "seed", 7);
    show_handle("seeded", execute(op));
  }
}

int main(void) {
  status = TF_NewStatus();
  context = new_context(0);
  x = handle_of(square());
  devices(), handles(), attributes(), mistakes(), state();
  TFE_Context* queued = new_context(1);
  TFE_TensorHandle* product = execute(new_op(queued, "MatMul", x, x));
  TF_Tensor* result = TFE_TensorHandleResolve(product, status);
  TFE_DeleteTensorHandle(product), TFE_DeleteContext(queued);
  show("asynchronous, after its context", result);
}
