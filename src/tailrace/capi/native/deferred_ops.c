// Note the calls that put an eager op together, so that only executing it runs Python code.
//
// `calls/deferred_ops.py` describes the record. The gate of a function tries its `tr_try_` first, with the GIL.
// That gives false, having changed nothing, for whatever is unusual, and the call then goes to Python.

#define TR_MOST_STEPS 64

// The items of the tuple that Python has shared, and of a record.
enum {
  TR_OBJECTS, TR_TEXTS, TR_ADDRESSES, TR_POINTER_TYPE, TR_BLANKS, TR_EXECUTE,
  TR_CONTEXT_CLASS, TR_HANDLE_CLASS, TR_RESULT_CLASS, TR_TENSOR_CLASS, TR_TENSOR_SLOT, TR_DTYPE_SLOT
};
enum { TR_CONTEXT, TR_STEPS, TR_INPUTS, TR_INPUT_HANDLES };

static PyObject* tr_shared;
#define TR_SHARED(item) PyTuple_GET_ITEM(tr_shared, item)
#define TR_CLASS(item) ((PyTypeObject*)TR_SHARED(item))

static void tr_share_objects(void* tuple) { __atomic_store_n(&tr_shared, tuple, __ATOMIC_RELEASE); }

static void tr_let_go(PyObject** object) { Py_XDECREF(*object); }

#define TR_OWNED __attribute__((cleanup(tr_let_go))) PyObject*

// A thread's first call goes through cffi, which gives it a state that lasts.
static bool tr_may_try(void) { return __atomic_load_n(&tr_shared, __ATOMIC_ACQUIRE) && PyGILState_GetThisThreadState(); }

static bool tr_end_try(PyGILState_STATE state, bool is_done) {
  if (!is_done) PyErr_Clear();
  PyGILState_Release(state);
  return is_done;
}

#define TR_TRY(call) (tr_may_try() && ({ PyGILState_STATE gil = PyGILState_Ensure(); tr_end_try(gil, call); }))

// The handle as cffi passes it.
static PyObject* tr_key(const void* handle) { return _cffi_from_c_pointer((char*)handle, (void*)TR_SHARED(TR_POINTER_TYPE)); }

static PyObject* tr_object(PyObject* key, PyTypeObject* kind) {
  PyObject* found = key ? PyDict_GetItemWithError(TR_SHARED(TR_OBJECTS), key) : NULL;
  return found && PyObject_TypeCheck(found, kind) ? Py_NewRef(found) : NULL;
}

static PyObject* tr_record(PyObject* key) {
  TR_OWNED found = tr_object(key, &PyTuple_Type);
  return found && PyTuple_CheckExact(found) ? Py_NewRef(found) : NULL;
}

static void* tr_new_handle(PyObject* object) {
  TR_OWNED address = object ? PyIter_Next(TR_SHARED(TR_ADDRESSES)) : NULL;
  void* handle = address ? PyLong_AsVoidPtr(address) : NULL;
  TR_OWNED key = handle ? tr_key(handle) : NULL;
  return key && !PyDict_SetItem(TR_SHARED(TR_OBJECTS), key, object) ? handle : NULL;
}

// It runs no Python code and frees no object, so no other thread sees part of a step.
static bool tr_add_step(PyObject* record, PyObject* step, PyObject* input, PyObject* handle) {
  PyObject* items[] = {[TR_STEPS] = step, [TR_INPUTS] = input, [TR_INPUT_HANDLES] = handle};
  if (!step || PyList_GET_SIZE(PyTuple_GET_ITEM(record, TR_STEPS)) >= TR_MOST_STEPS) return false;
  for (int k = TR_STEPS; k <= (input ? TR_INPUT_HANDLES : TR_STEPS); k++) {
    if (!PyList_Append(PyTuple_GET_ITEM(record, k), items[k])) continue;
    PyErr_Clear();
    while (--k >= TR_STEPS) PySequence_DelItem(PyTuple_GET_ITEM(record, k), -1);
    return false;
  }
  return true;
}

static bool tr_try_TFE_NewOp(TFE_Op** op, TFE_Context* context, const char* name, TF_Status* status) {
  TR_OWNED text = name ? PyBytes_FromString(name) : NULL;
  TR_OWNED blank = text ? Py_XNewRef(PyDict_GetItemWithError(TR_SHARED(TR_BLANKS), text)) : NULL;
  TR_OWNED key = blank ? tr_key(context) : NULL;
  TR_OWNED held = tr_object(key, TR_CLASS(TR_CONTEXT_CLASS));
  if (!held) return false;
  TR_OWNED steps = PyList_New(0);
  TR_OWNED inputs = PyList_New(0);
  TR_OWNED handles = PyList_New(0);
  if (!steps || !inputs || !handles || PyList_Append(steps, blank)) return false;
  TR_OWNED record = PyTuple_Pack(4, held, steps, inputs, handles);
  return (*op = tr_new_handle(record));
}

static bool tr_try_TFE_OpAddInput(TFE_Op* op, TFE_TensorHandle* input, TF_Status* status) {
  TR_OWNED op_key = tr_key(op);
  TR_OWNED record = tr_record(op_key);
  TR_OWNED key = record ? tr_key(input) : NULL;
  TR_OWNED handle = tr_object(key, TR_CLASS(TR_HANDLE_CLASS));
  TR_OWNED tensor = handle ? PyObject_GetAttr(handle, TR_SHARED(TR_TENSOR_SLOT)) : NULL;
  if (!tensor || !Py_IS_TYPE(tensor, TR_CLASS(TR_TENSOR_CLASS))) return false;
  TR_OWNED dtype = PyObject_GetAttr(tensor, TR_SHARED(TR_DTYPE_SLOT));
  return tr_add_step(record, dtype, handle, key);
}

static bool tr_note_attr(TFE_Op* op, const char* function, const char* name, long long value) {
  TR_OWNED step = name ? Py_BuildValue("yyL", function, name, value) : NULL;
  TR_OWNED key = step ? tr_key(op) : NULL;
  TR_OWNED record = tr_record(key);
  return record && tr_add_step(record, step, NULL, NULL);
}

static bool tr_try_TFE_OpSetAttrBool(TFE_Op* op, const char* name, unsigned char value) {
  return tr_note_attr(op, "TFE_OpSetAttrBool", name, value);
}

static bool tr_try_TFE_OpSetAttrInt(TFE_Op* op, const char* name, int64_t value) {
  return tr_note_attr(op, "TFE_OpSetAttrInt", name, value);
}

static bool tr_try_TFE_OpSetAttrType(TFE_Op* op, const char* name, TF_DataType value) {
  return tr_note_attr(op, "TFE_OpSetAttrType", name, value);
}

static bool tr_try_TFE_Execute(TFE_Op* op, TFE_TensorHandle** outputs, int* count, TF_Status* status) {
  TR_OWNED key = outputs && count ? tr_key(op) : NULL;
  TR_OWNED record = tr_record(key);
  TR_OWNED room = record ? PyLong_FromLong(*count) : NULL;
  TR_OWNED results = room ? PyObject_Vectorcall(TR_SHARED(TR_EXECUTE), (PyObject*[]){key, record, room}, 3, NULL) : NULL;
  if (!results || !PyList_Check(results)) return false;
  memset(outputs, 0, *count * sizeof *outputs);
  for (int k = 0; k < PyList_GET_SIZE(results); k++) {
    TR_OWNED handle = PyType_GenericAlloc(TR_CLASS(TR_RESULT_CLASS), 0);
    if (handle && !PyObject_SetAttr(handle, TR_SHARED(TR_TENSOR_SLOT), PyList_GET_ITEM(results, k))) outputs[k] = tr_new_handle(handle);
    if (outputs[k]) continue;
    PyErr_Clear();
    if (status) TF_SetStatus(status, TF_RESOURCE_EXHAUSTED, "there is no memory for the handle of a result");
  }
  *count = PyList_GET_SIZE(results);
  return true;
}

static bool tr_try_TFE_DeleteOp(TFE_Op* op) {
  TR_OWNED key = tr_key(op);
  TR_OWNED record = tr_record(key);
  return record && !PyDict_DelItem(TR_SHARED(TR_OBJECTS), key);
}

static bool tr_try_TFE_DeleteTensorHandle(TFE_TensorHandle* handle) {
  TR_OWNED key = tr_key(handle);
  TR_OWNED found = tr_object(key, TR_CLASS(TR_HANDLE_CLASS));
  return found && !PyDict_Contains(TR_SHARED(TR_TEXTS), key) && !PyDict_DelItem(TR_SHARED(TR_OBJECTS), key);
}
