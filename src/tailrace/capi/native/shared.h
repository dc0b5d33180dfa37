// What the C and Python halves of the library know of each other. Both a compiler and cffi read it.

// Bytes that several tensors may share.
struct tr_memory {
  int references;
  size_t length;
  void (*deallocator)(void* data, size_t length, void* argument);
  void* argument;
};

struct TF_Tensor {
  TF_DataType dtype;
  int rank;
  int64_t* dims;
  void* data;
  struct tr_memory* memory;
};

// A tensor with a copy of the bytes; or with empty strings that it will free, if they are NULL.
static TF_Tensor* tr_new_tensor(TF_DataType dtype, const int64_t* dims, int rank, const void* data, size_t length);
// A tensor on aligned memory that Python keeps under `key`, until tr_release is called with it.
static TF_Tensor* tr_lent_tensor(TF_DataType dtype, const int64_t* dims, int rank, void* data, size_t length,
                                 void* key);
// That key, or NULL if the tensor is of another kind.
static void* tr_key_of(const TF_Tensor* tensor);
// Another tensor on the same memory.
static TF_Tensor* tr_share(const TF_Tensor* tensor);
// Gives `deferred_ops.c` the address of a tuple of the objects that it needs, which must last.
static void tr_share_objects(void* tuple);
// Makes a copy of the bytes the buffer's own. False if there is no memory.
static bool tr_fill_buffer(TF_Buffer* buffer, const void* data, size_t length);
