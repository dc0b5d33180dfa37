// Read a handwritten digit with a SavedModel, through TensorFlow's C API.
//
//   cc examples/c/digits.c -o digits $(tailrace c-config --cflags --libs)
//   ./digits examples/digits/model
#include <stdio.h>
#include <stdlib.h>
#include <tensorflow/c/c_api.h>

static const char kPicture[] =
    " ###### "
    "      # "
    "     #  "
    "     #  "
    "    #   "
    "    #   "
    "   #    "
    "   #    ";

static void check(TF_Status* status) {
  if (TF_GetCode(status) == TF_OK) return;
  fprintf(stderr, "%s\n", TF_Message(status));
  exit(1);
}

int main(int argc, char** argv) {
  if (argc != 2) return fprintf(stderr, "usage: %s MODEL_FOLDER\n", argv[0]), 2;
  TF_Status* status = TF_NewStatus();
  TF_Graph* graph = TF_NewGraph();
  TF_SessionOptions* options = TF_NewSessionOptions();
  const char* tag = "serve";
  TF_Session* session = TF_LoadSessionFromSavedModel(options, NULL, argv[1], &tag, 1, graph, NULL, status);
  check(status);

  // `tailrace inspect MODEL_FOLDER` shows these names.
  TF_Output input = {TF_GraphOperationByName(graph, "serving_default_pictures"), 0};
  TF_Operation* call = TF_GraphOperationByName(graph, "StatefulPartitionedCall");
  TF_Output outputs[] = {{call, 0}, {call, 1}};

  const int64_t dims[] = {1, 8, 8};
  TF_Tensor* picture = TF_AllocateTensor(TF_FLOAT, dims, 3, 64 * sizeof(float));
  float* pixels = TF_TensorData(picture);
  for (int k = 0; k < 64; k++) pixels[k] = kPicture[k] == '#' ? 16 : 0;

  TF_Tensor* results[2];
  TF_SessionRun(session, NULL, &input, &picture, 1, outputs, results, 2, NULL, 0, NULL, status);
  check(status);
  float confidence = *(float*)TF_TensorData(results[0]);
  int64_t digit = *(int64_t*)TF_TensorData(results[1]);
  printf("It is a %d, with confidence %.2f.\n", (int)digit, confidence);

  TF_DeleteTensor(results[0]);
  TF_DeleteTensor(results[1]);
  TF_DeleteTensor(picture);
  TF_DeleteSession(session, status);
  TF_DeleteSessionOptions(options);
  TF_DeleteGraph(graph);
  TF_DeleteStatus(status);
}
