// Building, inspecting, importing and running graphs.
#include "helpers.h"

static TF_Graph* graph;
static TF_Output x, two, sum;

static void refuse(const char* label, TF_OperationDescription* description) {
  EXPECT(!TF_FinishOperation(description, status));
  show_code(label);
}

static void building(void) {
  graph = TF_NewGraph();
  x = placeholder(graph, "x", TF_FLOAT), two = constant(graph, "two", real(2));
  TF_Output ready = finish(TF_NewOperation(graph, "NoOp", "ready"));
  TF_OperationDescription* description = TF_NewOperation(graph, "AddN", "sum");
  TF_AddInputList(description, (TF_Output[]){x, two, x}, 3);
  TF_AddControlInput(description, ready.oper);
  TF_SetDevice(description, "/device:CPU:0");
  TF_ColocateWith(description, two.oper);
  sum = finish(description);
  TF_Operation *oper = sum.oper, *found[2];
  printf("%s %s %s\n", TF_OperationName(oper), TF_OperationOpType(oper), TF_OperationDevice(oper));
  printf("%d in, %d out, lists %d %d, dtypes %d %d\n", TF_OperationNumInputs(oper), TF_OperationNumOutputs(oper),
         TF_OperationInputListLength(oper, "inputs", status), TF_OperationOutputListLength(oper, "sum", status),
         TF_OperationInputType((TF_Input){oper, 1}), TF_OperationOutputType(sum));
  TF_OperationInputListLength(oper, "absent", status), show_code("unknown argument");
  EXPECT(TF_OperationInput((TF_Input){oper, 1}).oper == two.oper);
  TF_Input readers[2];
  printf("readers %d %d", TF_OperationOutputNumConsumers(x), TF_OperationOutputConsumers(x, readers, 2));
  printf(" at %d\n", readers[0].index + readers[1].index);
  printf("controls %d %d\n", TF_OperationNumControlInputs(oper), TF_OperationNumControlOutputs(ready.oper));
  EXPECT(TF_OperationGetControlInputs(oper, found, 2) == 1 && found[0] == ready.oper);
  EXPECT(TF_OperationGetControlOutputs(ready.oper, found, 2) == 1 && found[0] == oper);
  EXPECT(!TF_GraphOperationByName(graph, "absent"));

  refuse("unknown op", TF_NewOperation(graph, "NoSuchOp", "a"));
  refuse("same name", unary(graph, "Neg", "x", x));
  refuse("missing attribute", TF_NewOperation(graph, "Placeholder", "a"));
  refuse("bad index", unary(graph, "Neg", "a", out(x.oper, 1)));
  refuse("bad shapes", binary(graph, "MatMul", "a", two, two));
  refuse("two dtypes", binary(graph, "Add", "a", x, constant(graph, "one", whole(1))));
  size_t position = 0;
  while ((oper = TF_GraphNextOperation(graph, &position))) printf("%s ", TF_OperationName(oper));
  printf("\n");

  TF_Output y = placeholder(graph, "y", TF_FLOAT);
  show_shape("unknown", graph, y);
  TF_GraphSetTensorShape(graph, y, (int64_t[]){-1, 3}, 2, status);
  TF_GraphSetTensorShape(graph, y, (int64_t[]){2, -1}, 2, status);
  show_shape("merged", graph, finish(unary(graph, "Neg", "minus_y", y)));
  TF_GraphSetTensorShape(graph, y, (int64_t[]){5, 3}, 2, status), show_code("contradiction");
  TF_GraphGetTensorShape(graph, y, (int64_t[1]){0}, 1, status), show_code("wrong rank");
  TF_Tensor* value;
  printf("constant %d\n", TF_TryEvaluateConstant(graph, sum, &value, status)), OK();
  EXPECT(TF_TryEvaluateConstant(graph, finish(binary(graph, "Mul", "four", two, two)), &value, status));
  show("evaluated", value);
}

static void describe(TF_Operation* oper, const char* name) {
  TF_AttrMetadata found = TF_OperationGetAttrMetadata(oper, name, status);
  OK();
  printf("%s: list %d of %ld, kind %d, total %ld\n", name, found.is_list, (long)found.list_size, found.type,
         (long)found.total_size);
}

static void attributes(void) {
  TF_Graph* own = TF_NewGraph();
  TF_OperationDescription* d = TF_NewOperation(own, "NoOp", "holder");
  TF_Tensor* tensors[] = {square(), word("text")};
  TF_SetAttrString(d, "_s", "a\0b", 3), TF_SetAttrInt(d, "_i", 1ll << 40), TF_SetAttrFloat(d, "_f", 0.5f);
  TF_SetAttrBool(d, "_b", 1), TF_SetAttrType(d, "_t", TF_HALF), TF_SetAttrShape(d, "_shape", (int64_t[]){-1, 4}, 2);
  TF_SetAttrShape(d, "_unknown", NULL, -1), TF_SetAttrTensor(d, "_tensor", tensors[0], status);
  TF_SetAttrStringList(d, "_ss", (const void*[]){"ab", "cde"}, (size_t[]){2, 3}, 2);
  TF_SetAttrIntList(d, "_is", (int64_t[]){1, 2, 3}, 3), TF_SetAttrFloatList(d, "_fs", (float[]){1.5f, 2}, 2);
  TF_SetAttrBoolList(d, "_bs", (unsigned char[]){0, 1}, 2), TF_SetAttrTypeList(d, "_ts", (TF_DataType[]){TF_INT8}, 1);
  TF_SetAttrShapeList(d, "_shapes", (const int64_t*[]){(int64_t[]){1, 2}, (int64_t[]){3}}, (int[]){2, 1}, 2);
  TF_SetAttrTensorList(d, "_tensors", tensors, 2, status);
  TF_SetAttrTensorShapeProto(d, "_proto", "\x12\x02\x08\x05", 4, status);
  TF_SetAttrTensorShapeProtoList(d, "_protos", (const void*[]){"\x12\x02\x08\x06"}, (size_t[]){4}, 1, status);
  TF_SetAttrValueProto(d, "_bad", "\xff", 1, status), show_code("unparseable attribute");
  TF_SetAttrValueProto(d, "_value", "\x18\x09", 2, status);
  TF_DeleteTensor(tensors[0]), TF_DeleteTensor(tensors[1]);
  TF_Operation* oper = finish(d).oper;
  const char* names[] = {"_s", "_i", "_f", "_b", "_t", "_shape", "_unknown", "_tensor", "_ss", "_is", "_fs", "_bs",
                         "_ts", "_shapes", "_tensors", "_proto", "_protos", "_value"};
  for (int k = 0; k < COUNT(names); k++) describe(oper, names[k]);
  printf("%d attributes\n", TF_OperationGetNumAttrs(oper));
  describe(sum.oper, "_class");

  char text[8] = {0};
  int64_t ints[4] = {0}, *dims[2];
  float floats[2];
  unsigned char bools[2];
  TF_DataType dtype;
  TF_OperationGetAttrString(oper, "_s", text, 8, status), EXPECT(!memcmp(text, "a\0b", 4));
  TF_OperationGetAttrInt(oper, "_i", ints, status), show_dims("int", ints, 1);
  TF_OperationGetAttrIntList(oper, "_is", ints, 2, status), show_dims("two of three", ints, 3);
  TF_OperationGetAttrFloat(oper, "_f", floats, status), printf("%g\n", floats[0]);
  TF_OperationGetAttrFloatList(oper, "_fs", floats, 2, status), printf("%g %g\n", floats[0], floats[1]);
  TF_OperationGetAttrBool(oper, "_b", bools, status), printf("%d\n", bools[0]);
  TF_OperationGetAttrBoolList(oper, "_bs", bools, 2, status), printf("%d %d\n", bools[0], bools[1]);
  TF_OperationGetAttrType(oper, "_t", &dtype, status), printf("%d\n", dtype);
  TF_OperationGetAttrTypeList(oper, "_ts", &dtype, 1, status), printf("%d\n", dtype);
  TF_OperationGetAttrShape(oper, "_shape", ints, 2, status), show_dims("shape", ints, 2);
  int ranks[2];
  TF_OperationGetAttrShapeList(oper, "_shapes", dims, ranks, 2, ints, 2, status), show_code("too little storage");
  TF_OperationGetAttrShapeList(oper, "_shapes", dims, ranks, 2, ints, 3, status);
  show_dims("first", dims[0], ranks[0]), show_dims("second", dims[1], ranks[1]);
  void* strings[2];
  size_t lengths[2];
  TF_OperationGetAttrStringList(oper, "_ss", strings, lengths, 2, text, 5, status);
  printf("%.*s %.*s\n", (int)lengths[0], (char*)strings[0], (int)lengths[1], (char*)strings[1]);
  TF_OperationGetAttrStringList(oper, "_ss", strings, lengths, 2, text, 4, status), show_code("too little storage");
  TF_SetStatus(status, TF_OK, "");
  TF_OperationGetAttrTensor(oper, "_tensor", tensors, status), show("tensor", tensors[0]);
  TF_OperationGetAttrTensorList(oper, "_tensors", tensors, 2, status);
  show("first", tensors[0]), show("second", tensors[1]);
  TF_Buffer* buffers[] = {TF_NewBuffer(), TF_NewBuffer(), NULL};
  TF_OperationGetAttrTensorShapeProto(oper, "_proto", buffers[0], status);
  TF_OperationGetAttrValueProto(oper, "_value", buffers[1], status);
  TF_OperationGetAttrTensorShapeProtoList(oper, "_protos", &buffers[2], 1, status);
  TF_OperationGetAttrValueProto(oper, "_value", buffers[1], status), show_code("buffer in use");
  for (int k = 0; k < 3; k++) show("message", tensor_of(TF_UINT8, (int64_t[]){buffers[k]->length}, 1, buffers[k]->data, buffers[k]->length));
  TF_OperationGetAttrInt(oper, "absent", ints, status), show_code("absent attribute");
  TF_OperationGetAttrInt(oper, "_f", ints, status), show_code("wrong kind");
  TF_DeleteGraph(own);
}

static void importing(void) {
  TF_Buffer *definition = TF_NewBuffer(), *other = TF_NewBuffer();
  TF_GraphToGraphDef(graph, definition, status);
  TF_Graph* copy = TF_NewGraph();
  TF_ImportGraphDefOptions* options = TF_NewImportGraphDefOptions();
  TF_GraphImportGraphDef(copy, definition, options, status), OK();
  show_shape("imported", copy, named(copy, "four"));
  TF_GraphImportGraphDef(copy, definition, options, status), show_code("clash");
  TF_GraphImportGraphDef(copy, &(TF_Buffer){"\xff", 1}, options, status), show_code("unparseable graph");
  TF_GraphImportGraphDef(copy, &(TF_Buffer){"\x0a\x07\x0a\x01z\x12\x02Zz", 9}, options, status), show_code("unknown op");
  TF_GraphImportGraphDef(copy, other, options, status), show_code("empty");

  TF_ImportGraphDefOptionsSetUniquifyNames(options, 1);
  TF_ImportGraphDefOptionsAddReturnOutput(options, "four", 0);
  TF_Output returned;
  TF_GraphImportGraphDefWithReturnOutputs(copy, definition, options, &returned, 0, status), show_code("no room");
  TF_GraphImportGraphDefWithReturnOutputs(copy, definition, options, &returned, 1, status), OK();
  printf("%s\n", TF_OperationName(returned.oper));

  TF_ImportGraphDefOptionsSetUniquifyNames(options, 0);
  TF_ImportGraphDefOptionsSetPrefix(options, "x"), TF_ImportGraphDefOptionsSetUniquifyPrefix(options, 1);
  TF_ImportGraphDefOptionsSetDefaultDevice(options, "/device:CPU:0");
  TF_ImportGraphDefOptionsAddInputMapping(options, "x", 0, returned);
  TF_ImportGraphDefOptionsAddInputMapping(options, "absent", 3, returned);
  TF_ImportGraphDefOptionsRemapControlDependency(options, "ready", named(copy, "one").oper);
  TF_ImportGraphDefOptionsAddControlDependency(options, named(copy, "ready").oper);
  TF_ImportGraphDefOptionsAddReturnOperation(options, "sum");
  printf("asked for %d %d\n", TF_ImportGraphDefOptionsNumReturnOutputs(options),
         TF_ImportGraphDefOptionsNumReturnOperations(options));
  TF_ImportGraphDefResults* results = TF_GraphImportGraphDefWithResults(copy, definition, options, status);
  OK();
  int count, *indexes;
  TF_Output* outputs;
  TF_Operation** operations;
  const char** names;
  TF_ImportGraphDefResultsReturnOutputs(results, &count, &outputs);
  printf("%d %s %s\n", count, TF_OperationName(outputs[0].oper), TF_OperationDevice(outputs[0].oper));
  TF_ImportGraphDefResultsMissingUnusedInputMappings(results, &count, &names, &indexes);
  printf("%d %s %d\n", count, names[0], indexes[0]);
  TF_ImportGraphDefResultsReturnOperations(results, &count, &operations);
  TF_Session* session = new_session(copy);
  show(TF_OperationName(operations[0]), fetch(session, out(operations[0], 0)));
  TF_DeleteImportGraphDefResults(results), TF_DeleteImportGraphDefOptions(options);
  TF_GraphGetOpDef(copy, "absent", other, status), show_code("unknown op's definition");
  TF_GraphGetOpDef(copy, "Neg", other, status), EXPECT(!memcmp(other->data, "\x0a\x03Neg", 5));
  TF_DeleteBuffer(other), other = TF_NewBuffer();
  TF_GraphVersions(graph, other, status), EXPECT(other->length);
  TF_DeleteSession(session, status), TF_DeleteGraph(copy);
}

static void running(void) {
  TF_Session* session = new_session(graph);
  for (int k = 0; k < 3; k++) show("sum", run(session, sum, x, real(k)));
  fetch(session, sum), show_code("unfed");
  run(session, sum, x, whole(1)), show_code("wrong dtype");
  run(session, out(sum.oper, 4), x, real(1)), show_code("bad index");
  TF_SessionRun(session, NULL, NULL, NULL, 0, NULL, NULL, 0, NULL, 0, NULL, status), show_code("nothing to do");
  TF_Tensor *values[] = {real(1), real(2)}, *results[2];
  TF_SessionRun(session, NULL, (TF_Output[]){x, x}, values, 2, &sum, results, 1, NULL, 0, NULL, status);
  show_code("fed twice");
  TF_SessionRun(session, &(TF_Buffer){"\xff", 1}, &x, values, 1, &sum, results, 1, NULL, 0, NULL, status);
  show_code("unparseable options");
  TF_Buffer* metadata = TF_NewBuffer();
  TF_SessionRun(session, &(TF_Buffer){"", 0}, &x, values, 1, (TF_Output[]){sum, sum}, results, 2, NULL, 0, metadata, status);
  show("once", results[0]), show("again", results[1]), show("input is kept", values[0]);
  show("against its shape", run(session, named(graph, "minus_y"), named(graph, "y"), square()));

  TF_OperationDescription* description = TF_NewOperation(graph, "VariableV2", "total");
  TF_SetAttrType(description, "dtype", TF_FLOAT), TF_SetAttrShape(description, "shape", NULL, 0);
  TF_Output total = finish(description), set = finish(binary(graph, "Assign", "set", total, x));
  TF_Output add = finish(binary(graph, "AssignAdd", "add", total, two)), minus = finish(unary(graph, "Neg", "m", total));
  printf("references %d %d %d\n", TF_OperationOutputType(total), TF_OperationInputType((TF_Input){set.oper, 0}),
         TF_OperationInputType((TF_Input){minus.oper, 0}));
  fetch(session, minus), show_code("uninitialized");
  run_target(session, set, x, real(10)), OK();
  for (int k = 0; k < 3; k++) show("added later", fetch(session, add));
  description = unary(graph, "Neg", "far", two);
  TF_SetDevice(description, "/device:GPU:7");

  const char* handle;
  TF_Output four = named(graph, "four");
  TF_SessionPRunSetup(session, &x, 1, (TF_Output[]){four, sum}, 2, NULL, 0, &handle, status), OK();
  TF_SessionPRun(session, handle, NULL, NULL, 0, &four, results, 1, NULL, 0, status), show("first step", results[0]);
  TF_SessionPRun(session, handle, &x, &values[1], 1, &sum, results, 1, NULL, 0, status), show("second step", results[0]);
  TF_SessionPRun(session, handle, NULL, NULL, 0, &four, results, 1, NULL, 0, status), show_code("finished");
  TF_DeletePRunHandle(handle);
  TF_DeviceList* devices = TF_SessionListDevices(session, status);
  printf("%s\n", TF_DeviceListName(devices, 0, status));
  TF_DeleteDeviceList(devices);

  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_SetTarget(options, "nowhere");
  EXPECT(!TF_NewSession(graph, options, status));
  show_code("unknown target");
  TF_Output far = finish(description);
  TF_Session* strict = new_session(graph);
  run_target(strict, far, far, NULL), show_code("absent device");
  TF_CloseSession(strict, status), TF_CloseSession(strict, status), show_code("closed twice");
  TF_DeleteSession(strict, status), TF_DeleteSession(session, status);

  TF_Graph* brief = TF_NewGraph();
  TF_Output value = constant(brief, "value", real(3));
  session = new_session(brief);
  TF_DeleteGraph(brief);
  show("after the graph is deleted", fetch(session, value));
  TF_CloseSession(session, status);
  fetch(session, value), show_code("closed");
  TF_DeleteSession(session, status);
}

int main(void) {
  status = TF_NewStatus();
  building(), attributes(), importing(), running();
}
