// What tailrace promises beyond TensorFlow. The argument names the check.
#include <dirent.h>
#include <fenv.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "helpers.h"
#include "tensorflow/c/c_api_experimental.h"
#include "tensorflow/c/eager/c_api_experimental.h"
#include "tensorflow/c/eager/dlpack.h"

static float* floats(TF_Tensor* tensor) {
  EXPECT(tensor && (size_t)TF_TensorData(tensor) % 64 == 0);
  return TF_TensorData(tensor);
}

static float first_of(TFE_TensorHandle* handle) { return *floats(TFE_TensorHandleResolve(handle, status)); }

static TF_Tensor* filled(int64_t count, float value) {
  TF_Tensor* tensor = TF_AllocateTensor(TF_FLOAT, &count, 1, count * sizeof value);
  for (int64_t k = 0; k < count; k++) floats(tensor)[k] = value;
  return tensor;
}

static void bad_handles(void) {
  TFE_Context* context = new_context(0);
  TFE_TensorHandle *released = handle_of(square()), *handles[] = {NULL, released, (TFE_TensorHandle*)context};
  TFE_DeleteTensorHandle(released), TFE_DeleteTensorHandle(released);
  for (int k = 0; k < COUNT(handles); k++) {
#define REFUSED(call, result) TF_SetStatus(status, TF_OK, ""), EXPECT((call) == (result)), EXPECT_CODE(TF_INVALID_ARGUMENT)
    REFUSED(TFE_TensorHandleNumDims(handles[k], status), -1);
    REFUSED(TFE_TensorHandleNumElements(handles[k], status), -1);
    REFUSED(TFE_TensorHandleDim(handles[k], 0, status), -1);
    REFUSED(TFE_TensorHandleDeviceID(handles[k], status), -1);
    REFUSED(TFE_TensorHandleDeviceName(handles[k], status), NULL);
    REFUSED(TFE_TensorHandleBackingDeviceName(handles[k], status), NULL);
    REFUSED(TFE_TensorHandleResolve(handles[k], status), NULL);
    REFUSED(TFE_TensorHandleCopySharingTensor(handles[k], status), NULL);
    REFUSED(TFE_TensorHandleTensorDebugInfo(handles[k], status), NULL);
  }
  TFE_TensorHandle* x = handle_of(square());
  REFUSED(TFE_TensorHandleDim(x, 2, status), -1);
  TFE_Op* op = new_op(context, "MatMul", x, x);
  TFE_OpSetAttrInt(op, "transpose_a", 1);
  REFUSED(execute(op), NULL);
  op = new_op(context, "Neg", x, NULL);
  TFE_OpSetDevice(op, "GPU:0", status);
  REFUSED(execute(op), NULL);
  TF_Graph* graph = TF_NewGraph();
  REFUSED(TF_FinishOperation(unary(graph, "Neg", "y", out(NULL, 0)), status), NULL);
  TF_Output y = constant(graph, "y", real(1));
  REFUSED(fetch(new_session(TF_NewGraph()), y), NULL);
  TF_DeleteGraph(graph);
  REFUSED(TF_OperationInputListLength(y.oper, "x", status), -1);
  int64_t huge[] = {INT64_MAX, 4}, ones[255];
  for (int k = 0; k < COUNT(ones); k++) ones[k] = 1;
  EXPECT(!TF_AllocateTensor(TF_FLOAT, huge, 2, 16) && !TF_AllocateTensor(TF_FLOAT, ones, 255, 4));
  REFUSED(TFE_NewTensorHandle(TF_AllocateTensor(TF_RESOURCE, NULL, 0, 64), status), NULL);
}

static void unfinished_work(void) {
  TF_Graph* graph = TF_NewGraph();
  TF_Output x = placeholder(graph, "x", TF_FLOAT), last;
  TF_OperationDescription* description = TF_NewOperation(graph, "NoOp", "late");
  TF_WhileParams loop = TF_NewWhile(graph, &x, 1, status);
  loop.name = "loop", loop.body_outputs[0] = loop.body_inputs[0];
  loop.cond_output = finish(binary(loop.cond_graph, "Less", "less", loop.cond_inputs[0], loop.cond_inputs[0]));
  TF_DeleteGraph(graph);
  REFUSED(TF_FinishOperation(description, status), NULL);
  TF_FinishWhile(&loop, status, &last), EXPECT_CODE(TF_INVALID_ARGUMENT);

  // A failure with nowhere to go does not stay with the op.
  TFE_TensorHandle *input = handle_of(real(2)), *result;
  TFE_Op* op = new_op(new_context(0), "Neg", NULL, NULL);
  TFE_Execute(op, &result, &(int){1}, NULL), EXPECT(!result);
  TFE_OpAddInput(op, input, status), EXPECT(first_of(execute(op)) == -2);
}

// Once a run is compiled it takes a shorter path, which must notice other shapes, dtypes and weights.
static void repeated_runs(void) {
  TF_Graph* graph = TF_NewGraph();
  TF_OperationDescription* description = TF_NewOperation(graph, "VarHandleOp", "v");
  TF_SetAttrType(description, "dtype", TF_FLOAT), TF_SetAttrShape(description, "shape", NULL, 0);
  TF_Output v = finish(description), x = placeholder(graph, "x", TF_FLOAT);
  TF_Output set = finish(binary(graph, "AssignVariableOp", "set", v, x));
  description = unary(graph, "ReadVariableOp", "read", v), TF_SetAttrType(description, "dtype", TF_FLOAT);
  TF_Output y = finish(binary(graph, "Mul", "y", finish(description), finish(unary(graph, "Square", "square", x))));
  TF_Session* session = new_session(graph);
  for (int k = 0; k < 60; k++) {
    if (k % 20 == 0) run_target(session, set, x, real(k / 20 + 1)), OK();
    int count = k % 7 == 6 ? 5 : 3;
    TF_Tensor* result = run(session, y, x, filled(count, k));
    EXPECT(TF_Dim(result, 0) == count && floats(result)[count - 1] == (k / 20 + 1) * k * k);
  }
  run(session, y, x, whole(1)), EXPECT_CODE(TF_INVALID_ARGUMENT);
  TF_Tensor* empty = TF_NewTensor(TF_FLOAT, (int64_t[]){0}, 1, NULL, 0, NULL, NULL);
  EXPECT(TFE_TensorHandleNumElements(TFE_NewTensorHandle(empty, status), status) == 0);
  EXPECT(TF_Dim(run(session, y, x, empty), 0) == 0);
  TF_CloseSession(session, status), run(session, y, x, filled(3, 1)), EXPECT_CODE(TF_CANCELLED);
}

// Small results are copied out, and large ones handed over. Later runs are compiled.
static void writes_in_place(void) {
  for (int64_t count = 2; count < 1000000; count *= 500) {
    TF_Graph* graph = TF_NewGraph();
    TF_OperationDescription* description = TF_NewOperation(graph, "VariableV2", "v");
    TF_SetAttrType(description, "dtype", TF_FLOAT), TF_SetAttrShape(description, "shape", &count, 1);
    TF_Output v = finish(description), x = placeholder(graph, "x", TF_FLOAT), c = constant(graph, "c", filled(count, 7));
    TF_Output fetches[] = {finish(binary(graph, "Assign", "set", v, x)), finish(unary(graph, "Identity", "same", x)),
                           finish(unary(graph, "Abs", "size", x)), x, x};
    TF_Session* session = new_session(graph);
    TF_Tensor *input = filled(count, 0), *results[4][COUNT(fetches)];
    for (int step = 0; step < 4; step++) {
      *floats(input) = step;
      TF_SessionRun(session, NULL, &x, &input, 1, fetches, results[step], COUNT(fetches), NULL, 0, NULL, status), OK();
      *floats(input) = -1;
      for (int k = 0; k < COUNT(fetches); k++) EXPECT(*floats(results[step][k]) == step), *floats(results[step][k]) = 10 * step + k;
      EXPECT((*floats(fetch(session, v)) += 100) == step + 100 && *floats(fetch(session, v)) == step);
      EXPECT((*floats(fetch(session, c)))++ == 7);
    }
    TF_DeleteSession(session, status), TF_DeleteGraph(graph);
    for (int step = 0; step < 4; step++) {
      for (int k = 0; k < COUNT(fetches); k++) EXPECT(*floats(results[step][k]) == 10 * step + k), TF_DeleteTensor(results[step][k]);
    }
  }
  TFE_Context* context = new_context(0);
  TF_Tensor* tensor = real(1);
  TFE_TensorHandle *x = TFE_NewTensorHandle(tensor, status), *same = execute(new_op(context, "Identity", x, NULL));
  TFE_TensorHandle* variable = new_variable(context, "v", "");
  execute(new_op(context, "AssignVariableOp", variable, x));
  *floats(tensor) = *floats(TFE_TensorHandleResolve(same, status)) = 2;
  *floats(TFE_TensorHandleResolve(read_variable(context, variable), status)) = 3;
  EXPECT(first_of(x) == 2 && first_of(same) == 1 && first_of(read_variable(context, variable)) == 1);
}

// From its third time on, an op takes a shorter path. Each round must go as the first does.
static void repeated_ops(void) {
  TFE_Context* context = new_context(0);
  TFE_TensorHandle *result, *matrix = handle_of(square()), *longer = handle_of(filled(3, 1));
  for (int round = 0; round < 4; round++) {
    TF_Tensor* tensor = real(round);
    TFE_TensorHandle *x = TFE_NewTensorHandle(tensor, status), *doomed = handle_of(real(10));
    TFE_TensorHandle* same = execute(new_op(context, "Identity", x, NULL));
    TFE_Op* op = new_op(context, "Sub", doomed, x);
    TFE_DeleteTensorHandle(doomed), TFE_Execute(op, &result, &(int){1}, status), OK();
    *floats(tensor) = 7;
    EXPECT(first_of(result) == 10 - round && first_of(same) == round);
    TFE_OpAddInput(op, doomed, status), EXPECT_CODE(TF_INVALID_ARGUMENT);
    EXPECT(TFE_OpGetFlatInputCount(op, status) == 0 && !strcmp(TFE_OpGetName(op, status), "Sub"));
    TFE_DeleteOp(op), TFE_OpAddInput(op, x, status), EXPECT_CODE(TF_INVALID_ARGUMENT);

    op = new_op(context, "MatMul", NULL, NULL);
    for (int turn = 0; turn < 6; turn++) {  // Attributes outlast an execution.
      if (turn % 3 == 0) TFE_OpSetAttrBool(op, "transpose_b", !turn);
      TFE_OpAddInput(op, matrix, status), TFE_OpAddInput(op, matrix, status);
      TFE_Execute(op, &result, &(int){1}, status), OK(), EXPECT(first_of(result) == (turn < 3 ? 5 : 7));
    }
    TFE_DeleteOp(op);

    EXPECT(!execute(new_op(context, "Sub", matrix, longer))), EXPECT_CODE(TF_INVALID_ARGUMENT);
    op = new_op(context, "Sub", x, matrix);
    EXPECT(TFE_OpGetFlatInput(op, 1, status) == matrix && first_of(execute(op)) == 6);
    op = new_op(context, "Sub", x, x);
    TFE_Execute(op, &result, &(int){0}, status), EXPECT_CODE(TF_INVALID_ARGUMENT), TFE_DeleteOp(op);
    op = new_op(context, "Sub", x, x), TFE_OpSetAttrInt(op, NULL, 1);
    EXPECT(!execute(op)), EXPECT_CODE(TF_INVALID_ARGUMENT);
    op = new_op(context, "MatMul", matrix, matrix), TFE_OpSetAttrInt(op, "transpose_b", 1);
    EXPECT(!execute(op)), EXPECT_CODE(TF_INVALID_ARGUMENT);
    TFE_Context* queued = new_context(1);  // It reports the error later.
    result = execute(new_op(queued, "Sub", matrix, longer)), OK();
    EXPECT(!TFE_TensorHandleResolve(result, status)), EXPECT_CODE(TF_INVALID_ARGUMENT);
    TFE_Context* closed = new_context(0);
    op = new_op(closed, "Sub", x, x), TFE_DeleteContext(closed);
    EXPECT(!execute(op)), EXPECT_CODE(TF_FAILED_PRECONDITION);
    EXPECT(!TFE_NewOp(closed, "Sub", status)), EXPECT_CODE(TF_INVALID_ARGUMENT);
  }
}

static int freed;

static void count_free(void* data, size_t length, void* argument) { __atomic_add_fetch(&freed, 1, __ATOMIC_RELAXED), free(data); }

static TF_Tensor* counted(float value) {
  float* data = aligned_alloc(64, 64);
  *data = value;
  return TF_NewTensor(TF_FLOAT, NULL, 0, data, sizeof value, count_free, NULL);
}

static void owner_ref(TStringOwnerCApi* owner) { ++*(int*)owner->obj; }

static bool owner_unref(TStringOwnerCApi* owner) { return !--*(int*)owner->obj; }

static void deallocators(void) {
  TFE_Context* context = new_context(0);
  TFE_TensorHandle *x = handle_of(counted(1)), *copy = TFE_TensorHandleCopySharingTensor(x, status);
  execute(new_op(context, "MatMul", x, x)), EXPECT_CODE(TF_INVALID_ARGUMENT);
  TFE_TensorHandleDim(x, 5, status), TFE_DeleteTensorHandle(x), EXPECT(freed == 0);
  TFE_DeleteTensorHandle(copy), EXPECT(freed == 1);
  EXPECT(!TFE_NewTensorHandleFromDeviceMemory(context, "CPU:0", TF_DOUBLE, NULL, 0, malloc(4), 4, count_free, NULL, status));
  EXPECT(!TFE_NewTensorHandleFromDeviceMemory(context, "GPU:0", TF_FLOAT, NULL, 0, malloc(4), 4, count_free, NULL, status));
  EXPECT(freed == 3);

  x = handle_of(counted(5));
  void* managed = TFE_HandleToDLPack(x, status);
  EXPECT(*(void**)managed == TFE_TensorHandleDevicePointer(x, status));
  TFE_CallDLManagedTensorDeleter(TFE_HandleToDLPack(x, status));
  TFE_DeleteTensorHandle(x), EXPECT(freed == 3);
  ((int32_t*)managed)[2] = 2;  // Its kind of device is now CUDA.
  EXPECT(!TFE_HandleFromDLPack(managed, status, context)), EXPECT_CODE(TF_INVALID_ARGUMENT);
  ((int32_t*)managed)[2] = 1;
  x = TFE_HandleFromDLPack(managed, status, context);
  EXPECT(first_of(x) == 5 && freed == 3);
  TFE_DeleteTensorHandle(x), EXPECT(freed == 4);
  EXPECT(!TFE_HandleToDLPack(handle_of(word("text")), status)), EXPECT_CODE(TF_INVALID_ARGUMENT);

  int references = 0;
  TStringOwnerCApi owner = {owner_ref, owner_unref, &references};
  TF_Tensor* strings = TFE_AllocateHostTensor(context, TF_STRING, NULL, 0, status);
  TF_TString_AssignViewWithOwner(TF_TensorData(strings), "text", 4, &owner), EXPECT(references == 1);
  TF_DeleteTensor(strings), EXPECT(references == 0);
}

// Each thread races to start the library.
static void* work(void* argument) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static TF_Graph* graph;
  static TF_Session* session;
  static TF_Output x, y;
  TF_Status* own = TF_NewStatus();
  TFE_Context* context = TFE_NewContext(TFE_NewContextOptions(), own);
  pthread_mutex_lock(&lock);
  if (!graph) {
    graph = TF_NewGraph(), session = new_session(graph);
    x = placeholder(graph, "x", TF_FLOAT), y = finish(unary(graph, "Square", "y", x));
  }
  pthread_mutex_unlock(&lock);
  for (int k = 0; k < 60; k++) {
    float value = k + (size_t)argument;
    char name[32];
    snprintf(name, sizeof name, "n%zu_%d", (size_t)argument, k);
    EXPECT(TF_FinishOperation(unary(graph, "Neg", name, y), own) && TF_OperationOutputNumConsumers(y) > k);
    TF_Tensor *input = counted(value), *result;
    TF_SessionRun(session, NULL, &x, &input, 1, &y, &result, 1, NULL, 0, NULL, own);
    TFE_TensorHandle *handle = TFE_NewTensorHandle(input, own), *squared;
    TFE_Op* op = TFE_NewOp(context, "Square", own);
    TFE_OpAddInput(op, handle, own), TFE_Execute(op, &squared, &(int){1}, own);
    EXPECT(*floats(result) == value * value && *floats(TFE_TensorHandleResolve(squared, own)) == value * value);
    TF_DeleteTensor(input), TFE_DeleteTensorHandle(handle), TFE_DeleteOp(op);
  }
  return NULL;
}

static void threads(void) {
  pthread_t started[8];
  for (size_t k = 0; k < COUNT(started); k++) pthread_create(&started[k], NULL, work, (void*)k);
  for (size_t k = 0; k < COUNT(started); k++) pthread_join(started[k], NULL);
  EXPECT(freed == 8 * 60);
}

static void deadline(void) {
  TF_Graph* graph = TF_NewGraph();
  TF_Output x = placeholder(graph, "x", TF_FLOAT), last;
  TF_WhileParams loop = TF_NewWhile(graph, &x, 1, status);
  loop.name = "endless";
  loop.cond_output = finish(binary(loop.cond_graph, "Equal", "same", loop.cond_inputs[0], loop.cond_inputs[0]));
  loop.body_outputs[0] = finish(unary(loop.body_graph, "Neg", "minus", loop.body_inputs[0]));
  TF_FinishWhile(&loop, status, &last), OK();
  TF_Session* session = new_session(graph);
  TF_Tensor *input = real(1), *result;
  for (int k = 0; k < 3; k++) {
    TF_SessionRun(session, &(TF_Buffer){"\x10\x32", 2}, &x, &input, 1, &last, &result, 1, NULL, 0, NULL, status);
    EXPECT_CODE(TF_DEADLINE_EXCEEDED), EXPECT(!result);
  }
}

static int thread_count(void) {
  int count = -2;
  for (DIR* folder = opendir("/proc/self/task"); readdir(folder);) count++;
  return count;
}

// The config asks for three threads, and the caller's is one.
static void thread_options(void) {
  TF_Graph* graph = TF_NewGraph();
  TF_Output x = placeholder(graph, "x", TF_FLOAT), y = finish(binary(graph, "MatMul", "y", x, x));
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_SetConfig(options, "\x10\x03\x28\x01", 4, status);
  TF_Session* session = TF_NewSession(graph, options, status);
  int before = thread_count();
  for (int k = 0; k < 3; k++) {
    TF_Tensor* input = filled(512 * 512, 1);
    TF_SetShape(input, (int64_t[]){512, 512}, 2);
    EXPECT(*floats(run(session, y, x, input)) == 512);
  }
  EXPECT(thread_count() == before + 2);
  if (!fork()) {
    TF_Tensor* input = filled(512 * 512, 2);
    TF_SetShape(input, (int64_t[]){512, 512}, 2);
    _exit(*floats(run(session, y, x, input)) != 2048 || thread_count() < 3);
  }
  int outcome;
  EXPECT(wait(&outcome) > 0 && outcome == 0);
}

static void one_thread(void) {
  TF_Graph* graph = TF_NewGraph();
  TF_Output x = placeholder(graph, "x", TF_FLOAT), y = finish(binary(graph, "MatMul", "y", x, x));
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_SetConfig(options, "\x10\x01\x28\x01", 4, status);
  TF_Session* session = TF_NewSession(graph, options, status);
  for (int k = 0; k < 3; k++) {
    TF_Tensor* input = filled(1024 * 1024, 1);
    TF_SetShape(input, (int64_t[]){1024, 1024}, 2);
    EXPECT(*floats(run(session, y, x, input)) == 1024 && thread_count() == 1);
  }
}

// To nearest, the sum is 1. The first run is interpreted, and the last compiled.
static void rounding_mode(void) {
  volatile float one = 1, tiny = 1e-20f;
  fesetround(FE_UPWARD);
  TF_Graph* graph = TF_NewGraph();
  TF_Output x = placeholder(graph, "x", TF_FLOAT);
  TF_Output y = finish(binary(graph, "AddV2", "y", x, constant(graph, "tiny", real(tiny))));
  TF_Session* session = new_session(graph);
  for (int k = 0; k < 3; k++) EXPECT(*floats(run(session, y, x, real(1))) == 1 && one + tiny > 1);
}

static void sandbox(void) {
  TF_Graph* graph = TF_NewGraph();
  load("recorded/vocabulary/model", "serve", graph, NULL), OK();
  TF_Output path = named(graph, "saver_filename"), data = named(graph, "serving_default_words");
  TF_Output fixed = constant(graph, "fixed", word("fixed")), names = constant(graph, "names", word("x"));
  TF_Output axis = constant(graph, "axis", whole(0)), sources[] = {fixed, data, path};
  TF_Output listed = finish(binary(graph, "ExpandDims", "listed", names, axis));
  TF_Output unsliced = finish(binary(graph, "ExpandDims", "unsliced", constant(graph, "blank", word("")), axis));
  TF_Session* session = new_session(graph);  // A second one is as confined as the first.
  for (int k = 0; k < COUNT(sources); k++) {
    char name[] = {'s', '0' + k, 0};
    TF_Tensor* fed = word("fed");
    if (k == 1) TF_SetShape(fed, (int64_t[]){1}, 1);
    TF_OperationDescription* save = binary(graph, "SaveV2", name, sources[k], listed);
    TF_AddInput(save, unsliced), TF_AddInputList(save, &axis, 1);
    run_target(session, finish(save), k ? sources[k] : path, fed);
    EXPECT_CODE(k == 2 ? TF_OK : TF_PERMISSION_DENIED), EXPECT(!access("fed.index", F_OK) == (k == 2));
  }
  run_target(session, finish(binary(graph, "WriteFile", "write", path, names)), path, word("plain"));
  EXPECT_CODE(getenv("TAILRACE_ALLOW_WRITE") ? TF_OK : TF_PERMISSION_DENIED);
  TF_Output neighbour = constant(graph, "neighbour", word("recorded/counter/calls.json"));
  fetch(session, finish(unary(graph, "ReadFile", "read", neighbour))), EXPECT_CODE(TF_PERMISSION_DENIED);
  EXPECT(strstr(TF_Message(status), "TAILRACE_ALLOW_READ"));
}

static TF_Buffer* server_def(const char* job, const char* worker) {
  char text[300];
  snprintf(text, sizeof text, "job_name: '%s' protocol: 'grpc' cluster { job { name: 'worker' tasks { value: '%s' } }"
           " job { name: 'client' tasks { value: '127.0.0.1:0' } } }", job, worker);
  return TFE_GetServerDef(text, status);
}

static void cluster(void) {
  EXPECT(!TFE_GetServerDef("nonsense", status)), EXPECT_CODE(TF_INVALID_ARGUMENT);
  TF_Buffer* definition = server_def("worker", "127.0.0.1:0");
  TF_Server* server = TF_NewServer(definition->data, definition->length, status);
  OK(), TF_ServerStart(server, status), OK();
  definition = server_def("client", TF_ServerTarget(server) + strlen("grpc://"));
  TFE_Context* context = new_context(0);
  TFE_ContextUpdateServerDef(context, 0, definition->data, definition->length, status), EXPECT_CODE(TF_INVALID_ARGUMENT);
  TFE_ContextSetServerDef(context, 0, definition->data, definition->length, status), OK();
  TFE_ContextUpdateServerDefWithTimeout(context, 0, definition->data, definition->length, 20000, status), OK();
  TFE_TensorHandle* x = handle_of(square());
  TFE_Op* op = new_op(context, "MatMul", x, x);
  TFE_OpSetDevice(op, "/job:worker/replica:0/task:0/device:CPU:0", status);
  TFE_TensorHandle* product = execute(op);
  OK(), EXPECT(strstr(TFE_TensorHandleDeviceName(product, status), "/job:worker/") && first_of(product) == 7);
  EXPECT(!TFE_HandleToDLPack(product, status)), EXPECT_CODE(TF_INVALID_ARGUMENT);
  TFE_WaitAtBarrier(context, "barrier", 10, status), EXPECT_CODE(TF_FAILED_PRECONDITION);
  EXPECT(TFE_ContextCheckAlive(context, "/job:worker/replica:0/task:0", status));
  TF_ServerStop(server, status), TF_ServerJoin(server, status), OK();
  EXPECT(!TFE_ContextCheckAlive(context, "/job:worker/replica:0/task:0", status));
  TFE_DeleteTensorHandle(product), TFE_DeleteContext(context), TF_DeleteServer(server);
}

static void* start_late(void* argument) {
  TF_Buffer* definition = argument;
  TF_Status* own = TF_NewStatus();
  usleep(300000);
  TF_Server* server = TF_NewServer(definition->data, definition->length, own);
  TF_ServerStart(server, own), EXPECT(TF_GetCode(own) == TF_OK);
  return server;
}

static void late_worker(void) {
  TF_Buffer* definition = server_def("worker", "127.0.0.1:0");
  void* server = TF_NewServer(definition->data, definition->length, status);
  OK(), TF_ServerStart(server, status), OK();
  char* address = strdup(TF_ServerTarget(server) + strlen("grpc://"));
  TF_DeleteServer(server);  // It only found a free port.
  definition = server_def("client", address);
  TFE_Context* context = new_context(0);
  TFE_ContextSetServerDefWithTimeoutAndRetries(context, 0, definition->data, definition->length, 20000, 0, status, false);
  EXPECT_CODE(TF_UNAVAILABLE);
  pthread_t starter;
  pthread_create(&starter, NULL, start_late, server_def("worker", address));
  TFE_ContextSetServerDefWithTimeoutAndRetries(context, 0, definition->data, definition->length, 20000, 12, status, true);
  OK(), pthread_join(starter, &server);
  TFE_Op* op = new_op(context, "Neg", handle_of(real(3)), NULL);
  TFE_OpSetDevice(op, "/job:worker/replica:0/task:0/device:CPU:0", status);
  TFE_TensorHandle* result = execute(op);
  OK(), EXPECT(strstr(TFE_TensorHandleDeviceName(result, status), "/job:worker/") && first_of(result) == -3);
  TFE_DeleteTensorHandle(result), TFE_DeleteContext(context), TF_DeleteServer(server);
}

static void plugins(void) {
  EXPECT(!TF_LoadLibrary("./cpp.so", status) && strstr(TF_Message(status), "C++")), EXPECT_CODE(TF_UNIMPLEMENTED);
  EXPECT(!TF_LoadPluggableDeviceLibrary("./cpp.so", status) && strstr(TF_Message(status), "C++"));
  EXPECT_CODE(TF_UNIMPLEMENTED);
  EXPECT(!TF_LoadPluggableDeviceLibrary("./absent.so", status)), EXPECT_CODE(TF_NOT_FOUND);
  setenv("NO_DEVICE_TYPE", "1", 1);
  EXPECT(!TF_LoadPluggableDeviceLibrary("./optimizer.so", status)), EXPECT_CODE(TF_FAILED_PRECONDITION);
  unsetenv("NO_DEVICE_TYPE");
  TF_Library* library = TF_LoadPluggableDeviceLibrary("./optimizer.so", status);
  OK(), EXPECT(!TF_GetOpList(library).length), TF_DeletePluggableDeviceLibraryHandle(library);
  TF_Graph* graph = TF_NewGraph();
  TF_Output x = placeholder(graph, "input", TF_FLOAT), y = finish(unary(graph, "Neg", "y", x));
  TF_Output refused = finish(unary(graph, "Exp", "z", x));
  TF_Session* session = new_session(graph);
  EXPECT(*floats(run(session, y, x, real(3))) == 3);
  run(session, refused, x, real(3)), EXPECT_CODE(TF_ABORTED);
}

int main(int argc, char** argv) {
  status = TF_NewStatus();
#define CHECK(name) if (!strcmp(argv[1], #name)) return name(), puts("passed"), 0
  CHECK(bad_handles); CHECK(writes_in_place); CHECK(deallocators); CHECK(threads); CHECK(deadline);
  CHECK(thread_options); CHECK(sandbox); CHECK(cluster); CHECK(plugins); CHECK(late_worker);
  CHECK(unfinished_work); CHECK(repeated_runs); CHECK(one_thread); CHECK(rounding_mode); CHECK(repeated_ops);
  return 2;
}
