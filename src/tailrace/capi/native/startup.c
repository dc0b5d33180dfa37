// Start the interpreter on the first call that needs it, and each part of `calls` on its first.
//
// The interpreter is that of the environment which built the library, whatever the process's variables
// say. It leaves the host's signals, locale and streams alone. It is never shut down, since clients
// call from the destructors of their globals. If the host is itself Python, that one is used.

#include <dlfcn.h>
#include <fenv.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static const char* const tr_modules[] = {TR_MODULES};
static bool tr_is_loaded[sizeof tr_modules / sizeof *tr_modules];
static char tr_failure[2048];  // Why Python cannot be used, or empty.

static int cffi_start_python(void);

// A leak sanitizer would report all that the interpreter still holds at exit, so it is told to look away.
void __lsan_disable(void) __attribute__((weak, visibility("default")));
void __lsan_enable(void) __attribute__((weak, visibility("default")));

static bool tr_stop_watching(void) { return __lsan_disable && (__lsan_disable(), true); }

static void tr_resume_watching(bool* was_stopped) {
  if (*was_stopped) __lsan_enable();
}

#define TR_UNWATCHED bool was_stopped __attribute__((cleanup(tr_resume_watching))) = tr_stop_watching()

// Python and NumPy assume rounding to nearest, so the host's mode is set aside during a call.
typedef struct {
  bool is_saved;
  fenv_t saved;
} tr_rounding;

static void tr_round_to_nearest(tr_rounding* host) {
  volatile float one = 1, tiny = 1e-20f;  // fegetround would miss a mode that was set for SSE alone.
  host->is_saved = one + tiny != one - tiny && !fegetenv(&host->saved);
  if (host->is_saved) fesetround(FE_TONEAREST);
}

static void tr_restore_rounding(tr_rounding* host) {
  if (host->is_saved) fesetenv(&host->saved);
}

#define TR_TO_NEAREST \
  tr_rounding host_rounding __attribute__((cleanup(tr_restore_rounding))); \
  tr_round_to_nearest(&host_rounding)

static bool tr_fail(const char* reason) {
  snprintf(tr_failure, sizeof tr_failure,
           "libtensorflow cannot use the Python at %s: %s\n"
           "  fix:   build it again with `tailrace c-config`, in an environment that has tailrace[c]",
           TR_PYTHON, reason);
  return false;
}

// Takes the result of a call to Python, and on failure describes and clears the exception.
static bool tr_succeeded(PyObject* result, char* reason, size_t room) {
  if (result) return Py_DECREF(result), true;
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  PyObject* shown = value ? PyObject_Str(value) : NULL;
  const char* text = shown ? PyUnicode_AsUTF8(shown) : NULL;
  snprintf(reason, room, "%s", text ? text : "an unknown error");
  Py_XDECREF(shown), Py_XDECREF(type), Py_XDECREF(value), Py_XDECREF(traceback);
  PyErr_Clear();
  return false;
}

// After dlopen with RTLD_LOCAL, extension modules would not find Python's symbols, nor plugins ours.
static void tr_make_global(void* symbol) {
  Dl_info library;
  if (dladdr(symbol, &library)) dlopen(library.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
}

// A server may load a model and then fork. Python must be told, unless it is Python that forks.
static __thread bool tr_is_forking;
static __thread PyGILState_STATE tr_state_before_fork;

static void tr_before_fork(void) {
  tr_is_forking = !PyGILState_Check();
  if (tr_is_forking) tr_state_before_fork = PyGILState_Ensure(), PyOS_BeforeFork();
}

static void tr_after_fork_in_parent(void) {
  if (tr_is_forking) PyOS_AfterFork_Parent(), PyGILState_Release(tr_state_before_fork);
}

static void tr_after_fork_in_child(void) {
  if (tr_is_forking) PyOS_AfterFork_Child(), PyEval_SaveThread();  // Its one thread keeps its state.
}

// The first import of `signal`, by whatever module, takes SIGINT if it has its default action.
static void tr_leave_sigint_to_host(void) {
  struct sigaction before;
  sigaction(SIGINT, NULL, &before);
  PyObject* module = PyImport_ImportModule("_signal");
  if (module && before.sa_handler == SIG_DFL) {
    Py_XDECREF(PyObject_CallMethod(module, "signal", "iN", SIGINT, PyObject_GetAttrString(module, "SIG_DFL")));
  }
  Py_XDECREF(module);
  PyErr_Clear();
}

static bool tr_start_interpreter(void) {
  if (access(TR_PYTHON, X_OK)) return tr_fail("it has been moved or removed");
  tr_make_global(Py_InitializeFromConfig);
  PyPreConfig early;
  PyPreConfig_InitIsolatedConfig(&early);
  early.isolated = 0;
  early.utf8_mode = 1;
  if (__lsan_disable) early.allocator = PYMEM_ALLOCATOR_MALLOC;  // It does not follow pointers in Python's arenas.
  PyStatus status = Py_PreInitialize(&early);
  PyConfig config;
  PyConfig_InitIsolatedConfig(&config);
  config.isolated = config.buffered_stdio = 0;
  config.user_site_directory = TR_HAS_USER_SITE;
  if (!PyStatus_Exception(status)) status = PyConfig_SetBytesString(&config, &config.program_name, TR_PYTHON);
  if (!PyStatus_Exception(status)) status = Py_InitializeFromConfig(&config);
  PyConfig_Clear(&config);
  if (PyStatus_Exception(status)) return tr_fail(status.err_msg ? status.err_msg : "it exited");
  tr_leave_sigint_to_host();
  static const char* const search_path[] = {TR_SEARCH_PATH};
  for (int k = 0; search_path[k]; k++) {
    PyObject* folder = PyUnicode_DecodeFSDefault(search_path[k]);
    if (!folder || PyList_Insert(PySys_GetObject("path"), k, folder)) PyErr_Clear();
    Py_XDECREF(folder);
  }
  PyEval_SaveThread();
  pthread_atfork(tr_before_fork, tr_after_fork_in_parent, tr_after_fork_in_child);
  return true;
}

static void tr_note_shutdown(void) { tr_fail("it has shut down"); }

static void tr_start(void) {
  char reason[1024] = "cffi could not start";
  if (Py_Version >> 16 != PY_VERSION_HEX >> 16) return (void)tr_fail("the process has another version of Python");
  if (!Py_IsInitialized() && !tr_start_interpreter()) return;
  PyGILState_STATE state = PyGILState_Ensure();
  Py_AtExit(tr_note_shutdown);
  // cffi would import this too, but would only print what went wrong.
  bool has_cffi = tr_succeeded(PyImport_ImportModule("_cffi_backend"), reason, sizeof reason);
  PyGILState_Release(state);
  if (!has_cffi || cffi_start_python()) tr_fail(reason);
}

// Calls a function of `boundary`. The caller holds the GIL.
static PyObject* tr_call(const char* name, PyObject* arguments) {
  PyObject* module = arguments ? PyImport_ImportModule("tailrace.capi.boundary") : NULL;
  PyObject* result = module ? PyObject_CallMethod(module, name, "O", arguments) : NULL;
  Py_XDECREF(module), Py_XDECREF(arguments);
  return result;
}

static bool tr_load(int module, TF_Status* status) {
  static pthread_once_t started = PTHREAD_ONCE_INIT;
  pthread_once(&started, tr_start);
  char reason[1024], message[sizeof tr_failure];
  snprintf(message, sizeof message, "%s", tr_failure);
  if (!*message) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject* result = tr_call("load", Py_BuildValue("ss", tr_modules[module], TR_FINGERPRINT));
    bool is_loaded = tr_succeeded(result, reason, sizeof reason);
    PyGILState_Release(state);
    if (is_loaded) return __atomic_store_n(&tr_is_loaded[module], true, __ATOMIC_RELEASE), true;
    snprintf(message, sizeof message, "libtensorflow cannot load tailrace for %s: %s", TR_PYTHON, reason);
  }
  static bool has_printed;
  if (status) TF_SetStatus(status, TF_FAILED_PRECONDITION, message);
  else if (!__atomic_exchange_n(&has_printed, true, __ATOMIC_RELAXED)) fprintf(stderr, "%s\n", message);
  return false;
}

// Whether a call can go on to Python. The status is then TF_OK, and otherwise says why not.
__attribute__((noinline)) static bool tr_enter(int module, TF_Status* status) {
  bool is_ready = __atomic_load_n(&tr_is_loaded[module], __ATOMIC_ACQUIRE) && !*tr_failure;
  if (!is_ready && !tr_load(module, status)) return false;
  if (status && status->code != TF_OK) TF_SetStatus(status, TF_OK, NULL);
  return true;
}

static void tr_release(void* data, size_t length, void* key) {
  if (*tr_failure) return;
  TR_UNWATCHED;
  char reason[1];
  PyGILState_STATE state = PyGILState_Ensure();
  tr_succeeded(tr_call("release", Py_BuildValue("(N)", PyLong_FromVoidPtr(key))), reason, sizeof reason);
  PyGILState_Release(state);
}
