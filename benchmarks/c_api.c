// Times TF_SessionRun, or watches memory. c_api.py builds and runs it.
//
//   c_api time|runs|loads COUNT MODEL OUTPUT_NODE OUTPUT_INDEX INPUT_NODE DIM...
//
// COUNT is the number of runs or loads over which memory is watched.
#include <string.h>

#include "measuring.h"

static TF_Graph* graph;
static TF_Session* session;
static TF_Output input, output;
static int64_t dims[8];
static int rank;
static size_t size = sizeof(float);
static float* data;
static long made, freed;

static double resident_mib(void) {
  long pages = 0;
  FILE* file = fopen("/proc/self/statm", "r");
  if (fscanf(file, "%*d %ld", &pages) != 1) exit(1);
  fclose(file);
  return pages / 256.0;
}

static void load(char** names) {
  const char* tag = "serve";
  TF_SessionOptions* options = TF_NewSessionOptions();
  graph = TF_NewGraph();
  session = TF_LoadSessionFromSavedModel(options, NULL, names[0], &tag, 1, graph, NULL, status);
  check();
  TF_DeleteSessionOptions(options);
  output = (TF_Output){TF_GraphOperationByName(graph, names[1]), atoi(names[2])};
  input = (TF_Output){TF_GraphOperationByName(graph, names[3]), 0};
}

static void count_free(void* bytes, size_t length, void* argument) { freed++; }

// As a client does it: wrap the input, run, and delete both tensors.
static void run(void) {
  TF_Tensor *value = TF_NewTensor(TF_FLOAT, dims, rank, data, size, count_free, NULL), *result;
  made++;
  TF_SessionRun(session, NULL, &input, &value, 1, &output, &result, 1, NULL, 0, NULL, status);
  check();
  TF_DeleteTensor(value), TF_DeleteTensor(result);
}

int main(int argc, char** argv) {
  double start = now();
  int count = atoi(argv[2]);
  for (; 7 + rank < argc; rank++) size *= dims[rank] = atoi(argv[7 + rank]);
  data = aligned_alloc(64, (size + 63) / 64 * 64);
  for (size_t k = 0; k < size / sizeof *data; k++) data[k] = k % 17 / 17.0f;
  status = TF_NewStatus();
  load(argv + 3), run();
  double first = now() - start;
  for (int k = 0; k < 5; k++) run();

  if (!strcmp(argv[1], "time")) {
    printf("[%f, %f]\n", first, resident_mib()), fflush(stdout);
    take_turns(run);
    return 0;
  }
  for (int k = 1; k <= count; k++) {
    if (!strcmp(argv[1], "loads")) TF_DeleteSession(session, status), TF_DeleteGraph(graph), load(argv + 3), run(), run();
    run();
    if (k % (count / 5) == 0) printf("%.1f ", resident_mib());
  }
  printf("MiB; %ld tensors, %ld deallocator calls\n", made, freed);
  return made != freed;
}
