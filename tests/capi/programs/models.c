// SavedModels and checkpoints. It runs in a scratch folder, where `recorded` leads to the recorded models.
#include <sys/stat.h>

#include "helpers.h"
#include "tensorflow/c/c_api_experimental.h"

static void counter(void) {
  TF_Graph *graph = TF_NewGraph(), *second = TF_NewGraph();
  TF_Buffer* meta_graph = TF_NewBuffer();
  EXPECT(!load("recorded", "serve", graph, NULL));
  show_code("no model");
  EXPECT(!load("recorded/counter/model", "train", graph, NULL));
  show_code("no such tags");
  TF_Session *session = load("recorded/counter/model", "serve", graph, meta_graph), *apart;
  OK();
  EXPECT(meta_graph->length > 1000 && !load("recorded/counter/model", "serve", graph, NULL));
  show_code("graph in use");
  TF_SetStatus(status, TF_OK, "");
  TF_Output x = named(graph, "serving_default_x"), count = named(graph, "StatefulPartitionedCall_1");
  TF_Output y = out(count.oper, 2), path = named(graph, "saver_filename");
  show_shape("x", graph, x), show_shape("y", graph, y), show_shape("count", graph, count);
  for (int k = 0; k < 3; k++) show("y", run(session, y, x, square()));
  show("count", run(session, count, x, square()));

  show("saved", run(session, named(graph, "StatefulPartitionedCall_2"), path, word("saved/counter")));
  show("count", run(session, count, x, square()));
  run_target(session, named(graph, "StatefulPartitionedCall_3"), path, word("saved/counter")), OK();
  show("restored", run(session, count, x, square()));
  show("built on", run(session, finish(unary(graph, "Neg", "minus", count)), x, square()));

  apart = load("recorded/counter/model", "serve", second, NULL);
  show("apart", run(apart, named(second, "StatefulPartitionedCall_1"), named(second, "serving_default_x"), square()));
  TF_DeleteGraph(second), TF_DeleteSession(apart, status), TF_DeleteSession(session, status), TF_DeleteGraph(graph);
}

static void vocabulary(void) {
  TF_Graph* graph = TF_NewGraph();
  TF_Session* session = load("recorded/vocabulary/model", "serve", graph, NULL);
  OK();
  TF_Tensor* words = word("cat");
  TF_SetShape(words, (int64_t[]){1}, 1);
  show("looked up", run(session, out(named(graph, "StatefulPartitionedCall").oper, 1),
                        named(graph, "serving_default_words"), words));
  TF_DeleteSession(session, status), TF_DeleteGraph(graph);
}

static void partitioned(void) {
  TF_Graph* graph = TF_NewGraph();
  TF_Session* session = load("recorded/partitioned_v1/model", "serve", graph, NULL);
  OK();
  show("part", fetch(session, named(graph, "w/part_1")));
  show("saved", run(session, named(graph, "save/Identity"), named(graph, "save/Const"), word("saved/parts")));
  run_target(session, named(graph, "save/restore_all"), named(graph, "save/Const"), word("saved/parts")), OK();
  TF_DeleteSession(session, status), TF_DeleteGraph(graph);
}

static void read_checkpoint(const char* prefix, const char* name) {
  TF_CheckpointReader* reader = TF_NewCheckpointReader(prefix, status);
  OK();
  for (int k = 0; k < TF_CheckpointReaderSize(reader); k++) {
    const char* listed = TF_CheckpointReaderGetVariable(reader, k);
    int64_t dims[4];
    int rank = TF_CheckpointReaderGetVariableNumDims(reader, listed);
    TF_CheckpointReaderGetVariableShape(reader, listed, dims, rank, status), OK();
    printf("dtype %d ", TF_CheckpointReaderGetVariableDataType(reader, listed)), show_dims(listed, dims, rank);
  }
  printf("has %d %d\n", TF_CheckpointReaderHasTensor(reader, name), TF_CheckpointReaderHasTensor(reader, "absent"));
  TF_Tensor* tensor = TF_CheckpointReaderGetTensor(reader, name, status);
  EXPECT(!TF_CheckpointReaderGetTensor(reader, "absent", status));
  show_code("absent tensor");
  TF_SetStatus(status, TF_OK, "");
  TF_DeleteCheckpointReader(reader);
  show(name, tensor);
}

int main(void) {
  status = TF_NewStatus();
  mkdir("saved", 0700);
  counter(), vocabulary(), partitioned();
  read_checkpoint("saved/counter", "count/.ATTRIBUTES/VARIABLE_VALUE"), read_checkpoint("saved/parts", "w");
  EXPECT(!TF_NewCheckpointReader("saved/absent", status));
  show_code("absent checkpoint");
}
