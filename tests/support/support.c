#include "tests/support/support.h"

#include <stdio.h>
#include <string.h>

#include "grammar/read.h"
#include "ir/base/file.h"

static ps_status attempt(void (*body)(arena *a, void *data), void *data, char *error, size_t room) {
  ps_context *context = ps_context_create(NULL);
  trap t;
  if (TRAP(context, &t)) body(&t.scratch, data);
  ps_status status = trap_close(&t);
  snprintf(error, room, "%s", ps_context_error(context));
  ps_context_destroy(context);
  return status;
}

void expect_success(void (*body)(arena *a, void *data), void *data) {
  char error[8192];
  if (attempt(body, data, error, sizeof error) != PS_OK) fail_msg("%s", error);
}

void expect_failure(void (*body)(arena *a, void *data), void *data, const char *cause) {
  char error[8192];
  if (attempt(body, data, error, sizeof error) == PS_OK) fail_msg("no failure; expected \"%s\"", cause);
  if (!strstr(error, cause)) fail_msg("expected \"%s\" in \"%s\"", cause, error);
}

module *parse_text(arena *a, const char *text) {
  return read_program(a, source_from_bytes(a, "test.pir", text, strlen(text)));
}
