// Shape inference, ops that are declared in C, and the lists of ops and kernels.
#include "helpers.h"
#include "tensorflow/c/c_api_experimental.h"

// TensorFlow's ops.h names these as only C++ can.
typedef struct TF_OpDefinitionBuilder TF_OpDefinitionBuilder;
typedef struct TF_ShapeInferenceContext TF_ShapeInferenceContext;
typedef struct TF_ShapeHandle TF_ShapeHandle;
typedef struct TF_DimensionHandle TF_DimensionHandle;
#include "tensorflow/c/ops.h"

static TFE_Context* context;

static void infer(const char* name, const int64_t* a, int a_rank, const int64_t* b, int b_rank, TF_Tensor** values) {
  TFE_Op* op = new_op(context, name, NULL, NULL);
  TFE_OpSetAttrType(op, "T", TF_FLOAT);
  TF_ShapeAndTypeList *given = TF_NewShapeAndTypeList(2), *found = NULL;
  a ? TF_ShapeAndTypeListSetShape(given, 0, a, a_rank) : TF_ShapeAndTypeListSetUnknownShape(given, 0);
  b ? TF_ShapeAndTypeListSetShape(given, 1, b, b_rank) : TF_ShapeAndTypeListSetUnknownShape(given, 1);
  TFE_InferShapes(op, given, values, NULL, NULL, &found, NULL, status);
  show_code(name);
  if (TF_GetCode(status) == TF_OK) show_dims(name, found->items[0].dims, found->items[0].num_dims);
  TF_DeleteShapeAndTypeList(given), TF_DeleteShapeAndTypeList(found), TFE_DeleteOp(op);
}

// The first output drops the input's first and last axes, and ends in its last length. The second is a scalar.
static void middle_shape(TF_ShapeInferenceContext* inference, TF_Status* outcome) {
  TF_ShapeHandle *input = TF_NewShapeHandle(), *middle = TF_NewShapeHandle();
  TF_ShapeInferenceContextGetInput(inference, 0, input, outcome);
  TF_ShapeInferenceContextWithRankAtLeast(inference, input, 3, input, outcome);
  if (TF_GetCode(outcome) != TF_OK) return;
  if (!TF_ShapeInferenceContextRankKnown(inference, input)) {
    TF_ShapeInferenceContextSetUnknownShape(inference, outcome);
    return;
  }
  TF_DataType dtype;
  TF_ShapeInferenceContext_GetAttrType(inference, "T", &dtype, outcome);
  EXPECT(dtype == TF_FLOAT && TF_ShapeInferenceContextNumInputs(inference) == 1);
  TF_DimensionHandle* last = TF_NewDimensionHandle();
  TF_ShapeInferenceContextDim(inference, input, TF_ShapeInferenceContextRank(inference, input) - 1, last);
  EXPECT(TF_DimensionHandleValueKnown(last));
  TF_ShapeHandle* end = TF_ShapeInferenceContextVectorFromSize(inference, TF_DimensionHandleValue(last));
  TF_ShapeHandle* scalar = TF_ShapeInferenceContextScalar(inference);
  TF_ShapeInferenceContextSubshape(inference, input, 1, -1, middle, outcome);
  TF_ShapeInferenceContextConcatenateShapes(inference, middle, end, middle, outcome);
  TF_ShapeInferenceContextSetOutput(inference, 0, middle, outcome);
  TF_ShapeInferenceContextSetOutput(inference, 1, scalar, outcome);
  TF_DeleteShapeHandle(input), TF_DeleteShapeHandle(middle), TF_DeleteShapeHandle(end), TF_DeleteShapeHandle(scalar);
  TF_DeleteDimensionHandle(last);
}

static void declare(void) {
  TF_OpDefinitionBuilder* builder = TF_NewOpDefinitionBuilder("Middle");
  TF_OpDefinitionBuilderAddInput(builder, "x: T"), TF_OpDefinitionBuilderAddAttr(builder, "T: {float, double}");
  TF_OpDefinitionBuilderAddOutput(builder, "y: T"), TF_OpDefinitionBuilderAddOutput(builder, "count: int32");
  TF_OpDefinitionBuilderSetIsStateful(builder, true);
  TF_OpDefinitionBuilderSetShapeInferenceFunction(builder, middle_shape);
  TF_RegisterOpDefinition(builder, status), OK();
  printf("stateful %d %d\n", TF_OpIsStateful("Middle", status), TF_OpIsStateful("Neg", status));
  printf("%d", TF_OpIsStateful("Absent", status)), show_code(" for an unknown op");

  const int ranks[] = {5, -1, 2};
  for (int k = 0; k < COUNT(ranks); k++) {
    TF_Graph* graph = TF_NewGraph();
    TF_Output x = placeholder(graph, "x", TF_FLOAT);
    TF_GraphSetTensorShape(graph, x, (int64_t[]){10, 20, -1, 40, 50}, ranks[k], status);
    TF_Operation* oper = TF_FinishOperation(unary(graph, "Middle", "y", x), status);
    show_code("with a shape function");
    if (oper) show_shape("y", graph, out(oper, 0)), show_shape("count", graph, out(oper, 1));
    TF_DeleteGraph(graph);
  }
}

static void lists(void) {
  TF_Buffer *ops = TF_GetAllOpList(), *all = TF_GetAllRegisteredKernels(status);
  TF_Buffer *some = TF_GetRegisteredKernelsForOp("Neg", status), *none = TF_GetRegisteredKernelsForOp("Absent", status);
  show_code("kernels");
  EXPECT(ops->length > 10000 && all->length > some->length && some->length && !none->length);
  TF_AttrBuilder* builder = TF_NewAttrBuilder("MatMul");
  TF_AttrBuilderSetType(builder, "T", TF_FLOAT);
  TF_AttrBuilderCheckCanRunOnDevice(builder, "CPU", status), show_code("floats");
  TF_DeleteAttrBuilder(builder), builder = TF_NewAttrBuilder("MatMul");
  TF_AttrBuilderSetType(builder, "T", TF_STRING);
  TF_AttrBuilderCheckCanRunOnDevice(builder, "CPU", status), show_code("strings");
  TF_DeleteAttrBuilder(builder);
  EXPECT(!TF_LoadLibrary("absent.so", status));
  show_code("absent library");
}

int main(void) {
  status = TF_NewStatus();
  context = new_context(0);
  infer("MatMul", (int64_t[]){3, 2}, 2, (int64_t[]){2, 4}, 2, NULL);
  infer("MatMul", (int64_t[]){3, 2}, 2, NULL, 0, NULL);
  infer("MatMul", (int64_t[]){-1, 2}, 2, (int64_t[]){3, 4}, 2, NULL);
  infer("AddV2", NULL, 0, NULL, 0, NULL);
  TF_Tensor* shape = tensor_of(TF_INT32, (int64_t[]){2}, 1, (int32_t[]){1, 6}, 8);
  infer("Reshape", NULL, 0, NULL, 0, (TF_Tensor*[]){NULL, shape});
  declare(), lists();
}
