// Opens the library by its path, as Java and .NET do, and prints how making a session went.
#include <dlfcn.h>
#include <locale.h>
#include <signal.h>

#include "helpers.h"

#define CALL(name) ((__typeof__(&name))dlsym(library, #name))

int main(int argc, char** argv) {
  for (int round = 0; round < 2; round++) {
    void* library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
    TF_Status* outcome = CALL(TF_NewStatus)();
    TF_Session* session = CALL(TF_NewSession)(CALL(TF_NewGraph)(), CALL(TF_NewSessionOptions)(), outcome);
    printf("%d %d %s\n", session != NULL, CALL(TF_GetCode)(outcome), CALL(TF_Message)(outcome));
    dlclose(library);
  }
  bool has_own_signals = signal(SIGINT, SIG_IGN) == SIG_DFL && signal(SIGPIPE, SIG_IGN) == SIG_DFL;
  return !has_own_signals || strcmp(setlocale(LC_CTYPE, NULL), "C");
}
