// A graph optimizer that turns Neg into Abs, and refuses a graph without one.
#define _GNU_SOURCE
#include "helpers.h"
#include "tensorflow/c/experimental/grappler/grappler.h"

static void check_names(const TF_GrapplerItem* item) {
  int count;
  size_t size, lengths[2];
  char storage[6], *names[2];
  TF_GetNodesToPreserveListSize(item, &count, &size, status);
  EXPECT(count == 2 && size == strlen("input") + strlen("y"));
  TF_GetNodesToPreserveList(item, names, lengths, count, storage, size - 1, status), EXPECT_CODE(TF_INVALID_ARGUMENT);
  TF_GetNodesToPreserveList(item, names, lengths, count, storage, size, status), OK();
  EXPECT(names[0] == storage && lengths[0] == 5 && names[1] == storage + 5 && !memcmp(storage, "inputy", 6));
  TF_GetFetchNodesListSize(item, &count, &size, status), EXPECT(count == 1 && size == 1);
  TF_GetFetchNodesList(item, names, lengths, count, storage, 0, status), EXPECT_CODE(TF_INVALID_ARGUMENT);
  TF_GetFetchNodesList(item, names, lengths, count, storage, size, status), EXPECT(*names[0] == 'y');
}

static void check_properties(const TF_Buffer* graph_def, const TF_GrapplerItem* item) {
  TF_GraphProperties* properties = TF_NewGraphProperties(item);
  TF_Buffer *tensor = TF_NewBuffer(), *op_def = TF_NewBuffer();
  int count;
  TF_InferStatically(properties, 1, 0, 0, 0, status), OK();
  TF_GetInputPropertiesListSize(properties, "input", &count, status), EXPECT(count == 0);
  TF_GetOutputPropertiesList(properties, "y", &tensor, 1, status), EXPECT(!memcmp(tensor->data, "\x08\x01", 2));
  TF_FunctionLibraryDefinition* library = TF_NewFunctionLibraryDefinition(graph_def, status);
  TF_LookUpOpDef(library, "Absent", op_def, status), EXPECT_CODE(TF_NOT_FOUND);
  TF_LookUpOpDef(library, "Neg", op_def, status), EXPECT(op_def->length);
  TF_DeleteFunctionLibraryDefinition(library), TF_DeleteGraphProperties(properties);
}

static void optimize(void* state, const TF_Buffer* given, const TF_GrapplerItem* item, TF_Buffer* result, TF_Status* outcome) {
  EXPECT(given->length <= 4096);
  char* op = memmem(memcpy(state, given->data, given->length), given->length, "Neg", 3);
  if (!op) return TF_SetStatus(outcome, TF_ABORTED, "nothing to do");
  check_names(item), check_properties(given, item);
  memcpy(op, "Abs", 3);
  *result = (TF_Buffer){state, given->length};
}

static void* create(void) { return malloc(4096); }

void TF_InitGraph(TP_OptimizerRegistrationParams* params, TF_Status* outcome) {
  status = TF_NewStatus();
  params->struct_size = TP_OPTIMIZER_REGISTRATION_PARAMS_STRUCT_SIZE;
  params->device_type = getenv("NO_DEVICE_TYPE") ? NULL : "CPU";
  *params->optimizer = (TP_Optimizer){TP_OPTIMIZER_STRUCT_SIZE, NULL, create, optimize, free};
}
