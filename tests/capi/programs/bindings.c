// What the bindings for Go and .NET rely on, beyond the usual.
#include "helpers.h"

// TensorFlow's headers for these are C++.
const char* TF_GraphDebugString(TF_Graph*, size_t*);
void TF_ImportGraphDefOptionsSetValidateColocationConstraints(TF_ImportGraphDefOptions*, unsigned char);
void TFE_ContextSetLogDevicePlacement(TFE_Context*, unsigned char, TF_Status*);

#define BYTES(text) text, sizeof text - 1

// It deletes the buffer.
static void show_bytes(const char* label, TF_Buffer* buffer) {
  printf("%s:%s", label, buffer ? "" : " none");
  for (size_t k = 0; buffer && k < buffer->length; k++) printf(" %02x", ((const unsigned char*)buffer->data)[k]);
  printf("\n");
  TF_DeleteBuffer(buffer);
}

static void names(void) {
  const char* odd[] = {"_private", "my input", "const/0/[1 2]", "caf\xc3\xa9"};
  for (int k = 0; k < COUNT(odd); k++) {
    TF_Graph* graph = TF_NewGraph();
    char name[40];
    sprintf(name, "%s squared", odd[k]);
    TF_Output x = placeholder(graph, odd[k], TF_FLOAT), y = finish(unary(graph, "Square", name, x));
    EXPECT(named(graph, odd[k]).oper == x.oper);
    printf("%s\n", TF_OperationName(y.oper));
    TF_DeleteGraph(graph);
  }
}

static void set_attr(TF_Graph* graph, TF_Output node, const char* name, const char* proto, size_t length) {
  TF_Buffer* value = TF_NewBufferFromString(proto, length);
  TF_SetStatus(status, TF_OK, "");
  TF_SetAttr(graph, node.oper, name, value, status), show_code(name);
  TF_DeleteBuffer(value);
}

static void attributes(void) {
  TF_Graph* graph = TF_NewGraph();
  TF_Output x = constant(graph, "x", square()), y = finish(binary(graph, "MatMul", "y", x, x));
  set_attr(graph, y, "transpose_a", BYTES("\x28\x01"));
  set_attr(graph, y, "_user_specified_name", BYTES("\x12\x02ok"));
  TF_Buffer* value = TF_NewBuffer();
  TF_OperationGetAttrValueProto(y.oper, "_user_specified_name", value, status), show_bytes("hint", value);
  set_attr(graph, y, "transpose_b", BYTES("\xff")), TF_SetStatus(status, TF_OK, "");
  TF_Tensor* folded;
  EXPECT(TF_TryEvaluateConstant(graph, y, &folded, status));
  show("folded", folded);
  TF_Session* session = new_session(graph);
  show("transposed", fetch(session, y));
  size_t length;
  const char* text = TF_GraphDebugString(graph, &length);
  EXPECT(length == strlen(text) && strstr(text, "MatMul"));
  free((void*)text);
  TF_DeleteSession(session, status), TF_DeleteGraph(graph);
}

static TF_Output read_floats(TF_Graph* graph, const char* name, TF_Output handle) {
  TF_OperationDescription* description = unary(graph, "ReadVariableOp", name, handle);
  TF_SetAttrType(description, "dtype", TF_FLOAT);
  return finish(description);
}

static void handles(void) {
  TF_Graph* graph = TF_NewGraph();
  TF_OperationDescription* description = TF_NewOperation(graph, "VarHandleOp", "v");
  TF_SetAttrType(description, "dtype", TF_FLOAT);
  TF_SetAttrShape(description, "shape", (int64_t[]){2, -1}, 2);
  TF_Output variable = finish(description), capture = placeholder(graph, "capture", TF_RESOURCE);
  show_bytes("a placeholder", TF_GetHandleShapeAndType(graph, capture));
  TF_Buffer* data = TF_GetHandleShapeAndType(graph, variable);
  TF_SetHandleShapeAndType(graph, capture, data->data, data->length, status), show_code("set");
  show_shape("read", graph, read_floats(graph, "read", capture));
  TF_Output copy = finish(unary(graph, "Identity", "copy", capture));
  show_shape("read from a copy", graph, read_floats(graph, "again", copy));
  TF_Buffer* again = TF_GetHandleShapeAndType(graph, capture);
  EXPECT(again->length == data->length && !memcmp(again->data, data->data, data->length));
  TF_SetHandleShapeAndType(graph, capture, BYTES("\xff"), status), show_code("damaged");
  TF_DeleteBuffer(data), TF_DeleteBuffer(again), TF_DeleteGraph(graph);
}

static void colocation(void) {
  // A NoOp whose _class is ["loc:@b"].
  TF_Buffer* graph_def = TF_NewBufferFromString(
      BYTES("\x0a\x1f\x0a\x01" "a\x12\x04NoOp\x2a\x14\x0a\x06_class\x12\x0a\x0a\x08\x12\x06loc:@b"));
  for (int enable = 0; enable < 2; enable++) {
    TF_Graph* graph = TF_NewGraph();
    TF_ImportGraphDefOptions* options = TF_NewImportGraphDefOptions();
    TF_ImportGraphDefOptionsSetValidateColocationConstraints(options, enable);
    TF_GraphImportGraphDef(graph, graph_def, options, status), show_code(enable ? "validated" : "not validated");
    EXPECT(enable == !TF_GraphOperationByName(graph, "a"));
    TF_DeleteImportGraphDefOptions(options), TF_DeleteGraph(graph);
  }
  TF_DeleteBuffer(graph_def);
}

static void steps(TFE_Context* context) {
  TFE_ContextStartStep(context), TFE_ContextStartStep(context);
  TFE_TensorHandle *size = handle_of(whole(3)), *array[2];
  TFE_Op* op = new_op(context, "TensorArrayV3", size, NULL);
  TFE_OpSetAttrType(op, "dtype", TF_FLOAT);
  TFE_Execute(op, array, &(int){2}, status), TFE_DeleteOp(op), OK();
  TFE_ContextEndStep(context);
  show_handle("within a step", execute(new_op(context, "TensorArraySizeV3", array[0], array[1])));
  TFE_ContextEndStep(context);
  EXPECT(!execute(new_op(context, "TensorArraySizeV3", array[0], array[1])));
  TFE_DeleteTensorHandle(size), TFE_DeleteTensorHandle(array[0]), TFE_DeleteTensorHandle(array[1]);
}

static void placement(TFE_Context* context) {
  TFE_TensorHandle* x = handle_of(real(2));
  TFE_ContextSetLogDevicePlacement(context, 1, status), show_code("log");
  show_handle("logged", execute(new_op(context, "Neg", x, NULL)));
  TFE_DeleteTensorHandle(x);
}

int main(void) {
  status = TF_NewStatus();
  names(), attributes(), handles(), colocation();
  TFE_Context* context = new_context(0);
  steps(context), placement(context);
  TFE_DeleteContext(context), TF_DeleteStatus(status);
}
