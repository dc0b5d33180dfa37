// Statuses, buffers, strings and lists of shapes: plain data, which works even if Python cannot start.

struct TSL_Status {
  TF_Code code;
  char* message;
};

const char* TF_Version(void) { return TR_VERSION; }

TF_Status* TF_NewStatus(void) { return calloc(1, sizeof(TF_Status)); }

void TF_DeleteStatus(TF_Status* status) {
  if (status) free(status->message);
  free(status);
}

void TF_SetStatus(TF_Status* status, TF_Code code, const char* message) {
  if (!status) return;
  char* copy = code != TF_OK && message ? strdup(message) : NULL;  // First, since it may be the old one.
  free(status->message);
  *status = (TF_Status){code, copy};
}

TF_Code TF_GetCode(const TF_Status* status) { return status ? status->code : TF_INVALID_ARGUMENT; }

const char* TF_Message(const TF_Status* status) { return status && status->message ? status->message : ""; }

static void tr_free_bytes(void* data, size_t length) { free(data); }

static bool tr_fill_buffer(TF_Buffer* buffer, const void* data, size_t length) {
  void* copy = malloc(length ? length : 1);
  if (!copy) return false;
  if (length) memcpy(copy, data, length);
  *buffer = (TF_Buffer){copy, length, tr_free_bytes};
  return true;
}

TF_Buffer* TF_NewBuffer(void) { return calloc(1, sizeof(TF_Buffer)); }

TF_Buffer* TF_NewBufferFromString(const void* data, size_t length) {
  TF_Buffer* buffer = data || !length ? TF_NewBuffer() : NULL;
  if (buffer && tr_fill_buffer(buffer, data, length)) return buffer;
  free(buffer);
  return NULL;
}

void TF_DeleteBuffer(TF_Buffer* buffer) {
  if (buffer && buffer->data_deallocator) buffer->data_deallocator((void*)buffer->data, buffer->length);
  free(buffer);
}

TF_Buffer TF_GetBuffer(TF_Buffer* buffer) { return buffer ? *buffer : (TF_Buffer){0}; }

void TF_StringInit(TF_TString* s) { TF_TString_Init(s); }
void TF_StringCopy(TF_TString* s, const char* data, size_t size) { TF_TString_Copy(s, data, size); }
void TF_StringAssignView(TF_TString* s, const char* data, size_t size) { TF_TString_AssignView(s, data, size); }
const char* TF_StringGetDataPointer(const TF_TString* s) { return TF_TString_GetDataPointer(s); }
TF_TString_Type TF_StringGetType(const TF_TString* s) { return TF_TString_GetType(s); }
size_t TF_StringGetSize(const TF_TString* s) { return TF_TString_GetSize(s); }
size_t TF_StringGetCapacity(const TF_TString* s) { return TF_TString_GetCapacity(s); }

void TF_StringDealloc(TF_TString* s) {
  if (s) TF_TString_Dealloc(s);
}

static int64_t* tr_copy_dims(const int64_t* dims, int rank) {
  int64_t* copy = malloc(rank * sizeof *dims + 1);
  return copy && rank ? memcpy(copy, dims, rank * sizeof *dims) : copy;
}

TF_ShapeAndTypeList* TF_NewShapeAndTypeList(int count) {
  TF_ShapeAndTypeList* list = count < 0 ? NULL : calloc(1, sizeof *list + count * sizeof(TF_ShapeAndType));
  if (list) *list = (TF_ShapeAndTypeList){count, count ? (TF_ShapeAndType*)(list + 1) : NULL};
  return list;
}

static TF_ShapeAndType* tr_item(TF_ShapeAndTypeList* list, int index) {
  return list && index >= 0 && index < list->num_items ? &list->items[index] : NULL;
}

void TF_ShapeAndTypeListSetShape(TF_ShapeAndTypeList* list, int index, const int64_t* dims, int rank) {
  TF_ShapeAndType* item = tr_item(list, index);
  if (!item) return;
  int64_t* copy = rank > 0 && dims ? tr_copy_dims(dims, rank) : NULL;
  free(item->dims);
  item->dims = copy;
  item->num_dims = copy || !rank ? rank : -1;
}

void TF_ShapeAndTypeListSetUnknownShape(TF_ShapeAndTypeList* list, int index) {
  TF_ShapeAndTypeListSetShape(list, index, NULL, -1);
}

void TF_ShapeAndTypeListSetDtype(TF_ShapeAndTypeList* list, int index, TF_DataType dtype) {
  if (tr_item(list, index)) list->items[index].dtype = dtype;
}

void TF_DeleteShapeAndTypeList(TF_ShapeAndTypeList* list) {
  for (int k = 0; tr_item(list, k); k++) free(list->items[k].dims);
  free(list);
}

void TF_DeleteShapeAndTypeListArray(TF_ShapeAndTypeList** lists, int count) {
  for (int k = 0; lists && k < count; k++) TF_DeleteShapeAndTypeList(lists[k]);
  free(lists);
}
