// A tensor is a plain struct, so making, reading and deleting one never waits for the interpreter.

enum { TR_ALIGNMENT = 64, TR_MAX_RANK = 254 };

static void tr_release(void* data, size_t length, void* key);

size_t TF_TensorDefaultAlignment(void) { return TR_ALIGNMENT; }

size_t TF_DataTypeSize(TF_DataType dtype) {
  switch ((int)dtype) {
    case TF_COMPLEX128:
      return 16;
    case TF_DOUBLE: case TF_INT64: case TF_UINT64: case TF_COMPLEX64:
      return 8;
    case TF_FLOAT: case TF_INT32: case TF_UINT32: case TF_QINT32:
      return 4;
    case TF_HALF: case TF_BFLOAT16: case TF_INT16: case TF_UINT16: case TF_QINT16: case TF_QUINT16:
      return 2;
    case TF_BOOL: case TF_INT8: case TF_UINT8: case TF_QINT8: case TF_QUINT8:
      return 1;
    default:
      return dtype >= TF_FLOAT8_E5M2 && dtype <= TF_FLOAT4_E2M1FN;
  }
}

// The bytes that a shape takes, or -1 if it is not a shape.
static int64_t tr_bytes_for(TF_DataType dtype, const int64_t* dims, int rank) {
  if (rank < 0 || rank > TR_MAX_RANK || (rank && !dims)) return -1;
  int64_t bytes = dtype == TF_STRING ? sizeof(TF_TString) : TF_DataTypeSize(dtype);
  for (int k = 0; k < rank; k++) {
    if (dims[k] < 0 || __builtin_mul_overflow(bytes, dims[k], &bytes)) return -1;
  }
  return bytes;
}

static bool tr_fits(TF_DataType dtype, const int64_t* dims, int rank, size_t length) {
  int64_t bytes = tr_bytes_for(dtype, dims, rank);
  return bytes >= 0 && (size_t)bytes <= length;
}

// The deallocator of the library's own memory, whose block starts at `block`.
static void tr_free_data(void* data, size_t length, void* block) { free(block); }

static void tr_free_strings(void* data, size_t length, void* block) {
  for (size_t k = 0; k < length / sizeof(TF_TString); k++) TF_TString_Dealloc((TF_TString*)data + k);
  free(block);
}

// The deallocator runs if this fails.
static TF_Tensor* tr_wrap(TF_DataType dtype, const int64_t* dims, int rank, void* data, struct tr_memory given) {
  if (tr_fits(dtype, dims, rank, data ? given.length : 0)) {
    TF_Tensor* tensor = malloc(sizeof *tensor);
    struct tr_memory* memory = malloc(sizeof *memory);
    int64_t* copy = tr_copy_dims(dims, rank);
    if (tensor && memory && copy) {
      *memory = given;
      *tensor = (TF_Tensor){dtype, rank, copy, data, memory};
      return tensor;
    }
    free(tensor), free(memory), free(copy);
  }
  if (given.deallocator) given.deallocator(data, given.length, given.argument);
  return NULL;
}

TF_Tensor* TF_AllocateTensor(TF_DataType dtype, const int64_t* dims, int rank, size_t length) {
  // Aligning by hand is quicker than posix_memalign, and leaves the heap in fewer pieces.
  void* block = length < SIZE_MAX - TR_ALIGNMENT ? malloc(length + TR_ALIGNMENT) : NULL;
  if (!block) return NULL;
  void* data = (char*)block + -(uintptr_t)block % TR_ALIGNMENT;
  if (dtype == TF_STRING) memset(data, 0, length);
  return tr_wrap(dtype, dims, rank, data, (struct tr_memory){1, length, tr_free_data, block});
}

static TF_Tensor* tr_new_tensor(TF_DataType dtype, const int64_t* dims, int rank, const void* data, size_t length) {
  TF_Tensor* tensor = TF_AllocateTensor(dtype, dims, rank, length);
  if (tensor && dtype == TF_STRING) tensor->memory->deallocator = tr_free_strings;
  else if (tensor && length) memcpy(tensor->data, data, length);
  return tensor;
}

static TF_Tensor* tr_lent_tensor(TF_DataType dtype, const int64_t* dims, int rank, void* data, size_t length,
                                 void* key) {
  return tr_wrap(dtype, dims, rank, data, (struct tr_memory){1, length, tr_release, key});
}

static void* tr_key_of(const TF_Tensor* tensor) {
  return tensor->memory->deallocator == tr_release ? tensor->memory->argument : NULL;
}

TF_Tensor* TF_NewTensor(TF_DataType dtype, const int64_t* dims, int rank, void* data, size_t length,
                        void (*deallocator)(void*, size_t, void*), void* argument) {
  // Strings stay where they are, since the deallocator may free what they point to.
  if ((uintptr_t)data % TR_ALIGNMENT == 0 || !TF_DataTypeSize(dtype)) {
    return tr_wrap(dtype, dims, rank, data, (struct tr_memory){1, length, deallocator, argument});
  }
  TF_Tensor* copy = tr_new_tensor(dtype, dims, rank, data, length);
  if (deallocator) deallocator(data, length, argument);
  return copy;
}

static TF_Tensor* tr_view(const TF_Tensor* tensor, TF_DataType dtype, const int64_t* dims, int rank) {
  TF_Tensor* view = malloc(sizeof *view);
  int64_t* copy = tr_copy_dims(dims, rank);
  if (!view || !copy) return free(view), free(copy), NULL;
  __atomic_add_fetch(&tensor->memory->references, 1, __ATOMIC_RELAXED);
  *view = (TF_Tensor){dtype, rank, copy, tensor->data, tensor->memory};
  return view;
}

static TF_Tensor* tr_share(const TF_Tensor* tensor) {
  return tr_view(tensor, tensor->dtype, tensor->dims, tensor->rank);
}

void TF_DeleteTensor(TF_Tensor* tensor) {
  if (!tensor) return;
  struct tr_memory* memory = tensor->memory;
  if (__atomic_sub_fetch(&memory->references, 1, __ATOMIC_ACQ_REL) == 0) {
    if (memory->deallocator) memory->deallocator(tensor->data, memory->length, memory->argument);
    free(memory);
  }
  free(tensor->dims);
  free(tensor);
}

// Makes `to` a view of `from`.
static bool tr_become(TF_Tensor* to, const TF_Tensor* from, TF_DataType dtype, const int64_t* dims, int rank) {
  TF_Tensor *view = tr_view(from, dtype, dims, rank), before = *to;
  if (!view) return false;
  *to = *view;
  *view = before;
  TF_DeleteTensor(view);
  return true;
}

void TF_SetShape(TF_Tensor* tensor, const int64_t* dims, int rank) {
  if (tensor && tr_fits(tensor->dtype, dims, rank, TF_TensorByteSize(tensor))) {
    tr_become(tensor, tensor, tensor->dtype, dims, rank);
  }
}

void TF_TensorBitcastFrom(const TF_Tensor* from, TF_DataType dtype, TF_Tensor* to, const int64_t* dims, int rank,
                          TF_Status* status) {
  if (!from || !to || !TF_DataTypeSize(from->dtype) || !TF_DataTypeSize(dtype)) {
    TF_SetStatus(status, TF_INVALID_ARGUMENT, "a bitcast needs two tensors, and dtypes of a fixed size");
  } else if (tr_bytes_for(dtype, dims, rank) != tr_bytes_for(from->dtype, from->dims, from->rank)) {
    TF_SetStatus(status, TF_INVALID_ARGUMENT, "a bitcast must keep the number of bytes");
  } else {
    TF_SetStatus(status, tr_become(to, from, dtype, dims, rank) ? TF_OK : TF_RESOURCE_EXHAUSTED, "out of memory");
  }
}

TF_Tensor* TF_TensorMaybeMove(TF_Tensor* tensor) {
  if (!tensor || __atomic_load_n(&tensor->memory->references, __ATOMIC_ACQUIRE) > 1) return NULL;
  void* deallocator = tensor->memory->deallocator;
  return deallocator == tr_free_data || deallocator == tr_free_strings || tr_key_of(tensor) ? tensor : NULL;
}

TF_DataType TF_TensorType(const TF_Tensor* tensor) { return tensor ? tensor->dtype : 0; }

int TF_NumDims(const TF_Tensor* tensor) { return tensor ? tensor->rank : -1; }

int64_t TF_Dim(const TF_Tensor* tensor, int index) {
  return index >= 0 && index < TF_NumDims(tensor) ? tensor->dims[index] : -1;
}

size_t TF_TensorByteSize(const TF_Tensor* tensor) { return tensor && tensor->data ? tensor->memory->length : 0; }

void* TF_TensorData(const TF_Tensor* tensor) { return tensor ? tensor->data : NULL; }

int64_t TF_TensorElementCount(const TF_Tensor* tensor) {
  return tensor ? tr_bytes_for(TF_UINT8, tensor->dims, tensor->rank) : -1;
}

bool TF_TensorIsAligned(const TF_Tensor* tensor) { return (uintptr_t)TF_TensorData(tensor) % TR_ALIGNMENT == 0; }
