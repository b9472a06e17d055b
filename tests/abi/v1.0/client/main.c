/* Uses every family on the CPU, and on the GPU if there is one, with each form of struct. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client.h"

struct session session;

void fail(place at, const char* format, ...) {
  static const char* const forms[FORM_COUNT] = {"exact", "shortest", "longer"};
  printf("%s:%d: %s, %s structs: %s ", at.file, at.line,
         session.device_kind == FASTATTN_DEVICE_CPU ? "CPU" : "GPU", forms[session.form], at.what);
  va_list arguments;
  va_start(arguments, format);
  vprintf(format, arguments);
  va_end(arguments);
  printf("\n");
  ++session.failures;
}

void check_status(place at, fastattn_status got, fastattn_status want) {
  if (got == want) return;
  fail(at, "gave %s, not %s: %s", fastattn_status_name(got), fastattn_status_name(want),
       got == FASTATTN_SUCCESS ? "no message" : fastattn_last_error());
}

void check_kernel(place at, const char* name) {
  const int on_cpu = strncmp(name, "cpu", 3) == 0;
  if (*name == '\0' || on_cpu != (session.device_kind == FASTATTN_DEVICE_CPU)) {
    fail(at, "would use the kernel \"%s\"", name);
  }
}

static void use_device(fastattn_device_kind kind) {
  session.device_kind = kind;
  for (int form = 0; form < FORM_COUNT; ++form) {
    session.form = (struct_form)form;
    const fastattn_context_desc desc = {.device_kind = kind};
    const fastattn_context_desc* given = RESIZED(desc);
    CALL(fastattn_context_create(given, &session.context));
    OK(fastattn_stream_create(session.context, &session.stream));
    use_core();
    use_attention();
    use_softmax();
    use_staged();
    use_blocksparse();
    use_transducer();
    use_rwkv();
    OK(fastattn_stream_destroy(session.stream));
    OK(fastattn_context_destroy(session.context));
    forget_structs();
  }
}

static int has_gpu(void) {
  fastattn_context context = NULL;
  fastattn_device_kind kind = FASTATTN_DEVICE_CPU;
  int32_t ordinal = -1;
  OK(fastattn_context_create(NULL, &context));
  OK(fastattn_context_device(context, &kind, &ordinal));
  OK(fastattn_context_destroy(context));
  return kind == FASTATTN_DEVICE_CUDA;
}

int main(void) {
  use_device(FASTATTN_DEVICE_CPU);
  const char* required = getenv("FASTATTN_REQUIRE_GPU");
  const int gpu = has_gpu() || (required != NULL && strcmp(required, "1") == 0);
  if (gpu) use_device(FASTATTN_DEVICE_CUDA);
  printf("%d failures on the CPU%s\n", session.failures, gpu ? " and the GPU" : "; no GPU here");
  return session.failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
