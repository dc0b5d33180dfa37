// Functions, gradients and while loops.
#include "helpers.h"

// name(x) = op(x, x)
static TF_Function* function_of(const char* name, const char* op) {
  TF_Graph* body = TF_NewGraph();
  TF_Output x = placeholder(body, "x", TF_FLOAT), y = finish(binary(body, op, "y", x, x));
  TF_Function* function = TF_GraphToFunction(body, name, 0, -1, NULL, 1, &x, 1, &y, NULL, NULL, "text", status);
  OK();
  TF_DeleteGraph(body);
  return function;
}

static TF_Function* reimported(TF_Function* function) {
  TF_Buffer* buffer = TF_NewBuffer();
  TF_FunctionToFunctionDef(function, buffer, status), TF_DeleteFunction(function);
  function = TF_FunctionImportFunctionDef(buffer->data, buffer->length, status);
  TF_DeleteBuffer(buffer);
  return function;
}

static void functions(void) {
  TF_Function *squared = function_of("f", "Mul"), *other = function_of("f", "Add"), *listed[4];
  TF_FunctionSetAttrValueProto(squared, "_note", "\x18\x09", 2, status);
  squared = reimported(squared);
  TF_Buffer* buffer = TF_NewBuffer();
  TF_FunctionGetAttrValueProto(squared, "absent", buffer, status), show_code("absent attribute");
  TF_FunctionGetAttrValueProto(squared, "_note", buffer, status);
  printf("%s has %d\n", TF_FunctionName(squared), ((const char*)buffer->data)[1]);
  TF_FunctionImportFunctionDef("\xff", 1, status), show_code("unparseable function");

  TF_Graph* graph = TF_NewGraph();
  TF_GraphCopyFunction(graph, squared, NULL, status), TF_GraphCopyFunction(graph, squared, NULL, status);
  show_code("same function");
  TF_GraphCopyFunction(graph, other, NULL, status), show_code("same name");
  TF_Output x = placeholder(graph, "x", TF_FLOAT), y = finish(unary(graph, "f", "y", x));
  TF_OperationDescription* call = TF_NewOperation(graph, "PartitionedCall", "z");
  TF_AddInputList(call, &y, 1), TF_SetAttrFuncName(call, "f", "f", 1);
  TF_SetAttrTypeList(call, "Tout", (TF_DataType[]){TF_FLOAT}, 1);
  TF_Output z = finish(call);
  TF_Session* session = new_session(graph);
  show("called twice", run(session, z, x, square()));

  // One that calls another, and has been through bytes, which leave the other out.
  TF_Function* outer = reimported(TF_GraphToFunction(graph, "outer", 0, 1, (const TF_Operation*[]){y.oper}, 1, &x, 2,
                                                     (TF_Output[]){y, x}, (const char*[]){"a", "b"}, NULL, NULL, status));
  TF_GraphCopyFunction(graph, outer, NULL, status), OK();
  TF_Output nested = finish(unary(graph, "outer", "nested", x));
  show("nested", run(session, nested, x, real(3))), show("passed through", run(session, out(nested.oper, 1), x, real(3)));
  printf("%d %d\n", TF_GraphNumFunctions(graph), TF_GraphGetFunctions(graph, listed, 4, status));
  TF_DeleteFunction(listed[0]), TF_DeleteFunction(listed[1]);
  TF_GraphToFunction(graph, "g", 0, -1, NULL, 2, (TF_Output[]){x, x}, 1, &y, NULL, NULL, NULL, status);
  show_code("repeated input");
  TF_GraphToFunction(graph, "g", 0, -1, NULL, 1, &x, 1, (TF_Output[]){{y.oper, 3}}, NULL, NULL, NULL, status);
  show_code("bad index");
  TF_GraphToFunction(graph, "g", 0, -1, NULL, 1, &x, 1, (TF_Output[]){{NULL, 0}}, NULL, NULL, NULL, status);
  show_code("null node");
  TF_GraphToFunction(graph, "g", 0, 1, (const TF_Operation*[]){z.oper}, 1, &x, 1, &z, NULL, NULL, NULL, status);
  show_code("from outside");
  TF_DeleteSession(session, status), TF_DeleteGraph(graph);

  TFE_Context* context = new_context(0);
  TFE_ContextAddFunction(context, squared, status), TFE_ContextAddFunction(context, outer, status), OK();
  TFE_ContextAddFunction(context, other, status), show_code("same name in a context");
  TFE_TensorHandle* five = handle_of(real(5));
  show_handle("as an op", execute(new_op(context, "outer", five, NULL)));
  execute(new_op(context, "f", five, five)), show_code("two arguments");
  TFE_Op* op = new_op(context, "StatefulPartitionedCall", NULL, NULL);
  TFE_OpAddInputList(op, &five, 1, status), TFE_OpSetAttrFunctionName(op, "f", "f", 1);
  TFE_OpSetAttrTypeList(op, "Tout", (TF_DataType[]){TF_FLOAT}, 1);
  show_handle("as an attribute", execute(op));
  TFE_ContextRemoveFunction(context, "outer", status);
  printf("has %d %d\n", TFE_ContextHasFunction(context, "f"), TFE_ContextHasFunction(context, "outer"));
  TFE_ContextRemoveFunction(context, "outer", status), show_code("removed twice");
}

static void gradients(void) {
  TF_Graph* graph = TF_NewGraph();
  TF_Output x = placeholder(graph, "x", TF_FLOAT), w = constant(graph, "w", square());
  TF_Output y = finish(unary(graph, "Square", "y", finish(binary(graph, "MatMul", "product", x, w))));
  TF_Output sources[] = {x, w}, found[2], weighted;
  TF_AddGradients(graph, &y, 1, sources, 2, NULL, status, found), OK();
  TF_AddGradients(graph, &y, 1, &x, 1, &w, status, &weighted), OK();
  printf("%.10s %.12s\n", TF_OperationName(found[0].oper), TF_OperationName(weighted.oper));
  TF_Session* session = new_session(graph);
  show("dx", run(session, found[0], x, square())), show("dw", run(session, found[1], x, square()));
  show("weighted", run(session, weighted, x, square()));
  TF_AddGradientsWithPrefix(graph, "mine", &y, 1, &x, 1, NULL, status, found), OK();
  printf("%.5s\n", TF_OperationName(found[0].oper));
  TF_AddGradientsWithPrefix(graph, "mine", &y, 1, &x, 1, NULL, status, found), show_code("prefix in use");
  TF_Output apart = constant(graph, "apart", real(1));
  TF_AddGradients(graph, &y, 1, &apart, 1, NULL, status, found), show_code("unconnected");
  TF_DeleteSession(session, status), TF_DeleteGraph(graph);
}

// Of its two variables, the first counts up to the limit.
static TF_WhileParams counting(TF_Graph* graph, const char* name, TF_Output start, TF_Output value, int limit) {
  TF_Output* inputs = malloc(2 * sizeof *inputs);  // TensorFlow reads these again when the loop is finished.
  inputs[0] = start, inputs[1] = value;
  TF_WhileParams loop = TF_NewWhile(graph, inputs, 2, status);
  OK();
  TF_Graph *cond = loop.cond_graph, *body = loop.body_graph;
  loop.name = name;
  loop.cond_output = finish(binary(cond, "Less", "less", loop.cond_inputs[0], constant(cond, "limit", whole(limit))));
  loop.body_outputs[0] = finish(binary(body, "Add", "next", loop.body_inputs[0], constant(body, "one", whole(1))));
  return loop;
}

static void loops(void) {
  TF_Graph* graph = TF_NewGraph();
  TF_Output x = placeholder(graph, "x", TF_FLOAT), outputs[2];
  TF_WhileParams outer = counting(graph, "outer", constant(graph, "start", whole(0)), x, 3);
  TF_WhileParams inner = counting(outer.body_graph, "inner", outer.body_inputs[0], outer.body_inputs[1], 3);
  inner.body_outputs[1] = finish(binary(inner.body_graph, "Add", "twice", inner.body_inputs[1], inner.body_inputs[1]));
  TF_FinishWhile(&inner, status, outputs), OK();
  outer.body_outputs[1] = outputs[1];
  TF_FinishWhile(&outer, status, outputs), OK();
  named(graph, "outer/cond/less"), named(graph, "outer/body/inner/body/twice");
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_SetConfig(options, "\x52\x05\x52\x03\x98\x01\x01", 7, status);  // No Grappler, which breaks nested loops.
  TF_Session* session = TF_NewSession(graph, options, status);
  for (int k = 1; k < 4; k++) show("doubled six times", run(session, outputs[1], x, real(k)));
  TF_DeleteSession(session, status), TF_DeleteGraph(graph);

  const char* mistakes[] = {"unset output", "no name", "aborted"};
  for (int k = 0; k < COUNT(mistakes); k++) {
    graph = TF_NewGraph();
    TF_WhileParams loop = counting(graph, k == 1 ? NULL : "loop", constant(graph, "start", whole(0)), placeholder(graph, "x", TF_FLOAT), 1);
    if (k) loop.body_outputs[1] = loop.body_inputs[1];
    k == 2 ? TF_AbortWhile(&loop) : TF_FinishWhile(&loop, status, outputs);
    show_code(mistakes[k]);
    EXPECT(!TF_GraphOperationByName(graph, "loop/cond/less"));
    TF_DeleteGraph(graph);
  }
  TF_NewWhile(TF_NewGraph(), NULL, 0, status), show_code("no variables");
}

int main(void) {
  status = TF_NewStatus();
  functions(), gradients(), loops();
}
