// Statuses, buffers, tensors and strings.
#include "helpers.h"

static int freed;

static void count_tensor(void* data, size_t length, void* block) { freed++, free(block); }

static void count_buffer(void* data, size_t length) { freed += (int)length; }

static void statuses(void) {
  TF_SetStatus(status, TF_DATA_LOSS, "lost");
  printf("%d %s\n", TF_GetCode(status), TF_Message(status));
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_SetConfig(options, "\xff\xff", 2, status);
  show_code("unparseable config");
  TF_DeleteSessionOptions(options);
  TF_Graph* graph = TF_NewGraph();
  placeholder(graph, "x", TF_FLOAT);
  printf("reused: %d '%s'\n", TF_GetCode(status), TF_Message(status));
  TF_DeleteGraph(graph);
  TF_DeleteStatus(NULL), TF_DeleteTensor(NULL), TF_DeleteBuffer(NULL), TF_DeleteGraph(NULL);
  TF_DeleteSessionOptions(NULL), TF_DeleteFunction(NULL), TF_DeleteImportGraphDefOptions(NULL);
  TF_DeleteDeviceList(NULL), TFE_DeleteOp(NULL), TFE_DeleteTensorHandle(NULL), TFE_DeleteContext(NULL);
  TF_DeleteSession(NULL, status);
  show_code("deleting null");
}

static void layouts(void) {
  printf("sizes %zu %zu %zu %zu %zu %zu\n", sizeof(TF_Buffer), sizeof(TF_Output), sizeof(TF_Input),
         sizeof(TF_TString), sizeof(TF_AttrMetadata), sizeof(TF_WhileParams));
  for (int dtype = TF_FLOAT; dtype <= TF_FLOAT8_E4M3FN; dtype++) printf("%zu ", TF_DataTypeSize((TF_DataType)dtype));
  printf("\n");
}

static void buffers(void) {
  TF_Buffer* buffer = TF_NewBufferFromString("a\0b", 3);
  printf("copy: %zu %d\n", TF_GetBuffer(buffer).length, memcmp(buffer->data, "a\0b", 3));
  TF_DeleteBuffer(buffer);
  buffer = TF_NewBuffer();
  *buffer = (TF_Buffer){"seven..", 7, count_buffer};
  freed = 0;
  TF_DeleteBuffer(buffer);
  printf("own buffer: freed %d\n", freed);
}

static void ownership(const char* label, size_t offset, size_t length) {
  const int64_t dims[] = {2, 3};
  char* block = aligned_alloc(64, 128);
  memcpy(block + offset, (float[]){1, 2, 3, 4, 5, 6}, 24);
  freed = 0;
  TF_Tensor* tensor = TF_NewTensor(TF_FLOAT, dims, 2, block + offset, length, count_tensor, block);
  printf("%s: made %d, freed %d\n", label, tensor != NULL, freed);
  if (tensor) {
    printf("aligned %d, bytes %zu\n", (size_t)TF_TensorData(tensor) % 64 == 0, TF_TensorByteSize(tensor));
    show(label, tensor);
  }
  printf("freed %d\n", freed);
}

static void bitcasts(void) {
  const int64_t four[] = {4}, three[] = {3}, none[] = {2, 0};
  TF_Tensor *from = square(), *to = TF_AllocateTensor(TF_INT32, none, 2, 0);
  TF_TensorBitcastFrom(from, TF_INT32, to, three, 1, status);
  show_code("bitcast to fewer bytes");
  TF_TensorBitcastFrom(from, TF_INT32, to, four, 1, status);
  printf("shared %d, movable %d\n", TF_TensorData(from) == TF_TensorData(to), TF_TensorMaybeMove(from) != NULL);
  ((float*)TF_TensorData(from))[0] = 0;
  TF_DeleteTensor(from);
  show("bitcast", to);
  show("empty", TF_AllocateTensor(TF_FLOAT, none, 2, 0));
}

static void describe(const char* label, const TF_TString* string) {
  printf("%s: form %d, size %zu, '%.*s'\n", label, TF_StringGetType(string), TF_StringGetSize(string),
         (int)TF_TString_GetSize(string), TF_StringGetDataPointer(string));
}

static void strings(void) {
  const char* text = "0123456789012345678901234567890123456789";
  TF_TString a, b;
  TF_StringInit(&a), TF_TString_Init(&b);
  TF_StringCopy(&a, text, 22), describe("longest small", &a);
  TF_TString_AppendN(&a, "!", 1), describe("grown", &a);
  TF_StringCopy(&a, text, 40), describe("large", &a);
  printf("capacity %zu\n", TF_StringGetCapacity(&a));
  TF_TString_Assign(&b, &a), TF_TString_Append(&b, &a), describe("doubled", &b);
  TF_TString_Resize(&b, 3, '-'), TF_TString_Resize(&b, 5, '-'), describe("resized", &b);
  TF_TString_Move(&b, &a), describe("moved to", &b), describe("moved from", &a);
  TF_StringAssignView(&a, text, 30), describe("view", &a);
  TF_TString_GetMutableDataPointer(&a)[0] = 'x', describe("made mutable", &a);
  TF_TString_Reserve(&a, 100), printf("reserved %zu\n", TF_TString_GetCapacity(&a));
  TF_StringDealloc(&a), TF_TString_Dealloc(&b);

  // Each form, through an op and back.
  TF_Tensor* tensor = TF_AllocateTensor(TF_STRING, (int64_t[]){5}, 1, 5 * sizeof(TF_TString));
  TF_TString* items = TF_TensorData(tensor);
  for (int k = 0; k < 5; k++) TF_StringInit(&items[k]);
  TF_StringCopy(&items[0], "a\0b", 3);
  TF_TString_Copy(&items[1], text, 40);
  TF_StringAssignView(&items[2], text, 4);
  items[3].u.offset.size = 2 * 4 + TF_TSTR_OFFSET, items[3].u.offset.offset = 12;
  memcpy((char*)&items[3] + 12, "hi", 2);
  TF_Graph* graph = TF_NewGraph();
  TF_Output x = placeholder(graph, "x", TF_STRING), twice = finish(binary(graph, "Add", "twice", x, x));
  TF_Session* session = new_session(graph);
  TF_Tensor* result;
  TF_SessionRun(session, NULL, &x, &tensor, 1, &twice, &result, 1, NULL, 0, NULL, status);
  OK();
  TF_StringDealloc(&items[1]), TF_DeleteTensor(tensor);
  TF_DeleteSession(session, status), TF_DeleteGraph(graph);
  show("strings", result);
}

int main(void) {
  status = TF_NewStatus();
  statuses(), layouts(), buffers(), bitcasts(), strings();
  ownership("aligned", 0, 24), ownership("misaligned", 4, 24);
  ownership("too small", 0, 20), ownership("misaligned and too small", 4, 20);
}
