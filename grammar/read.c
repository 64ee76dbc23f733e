#include "grammar/read.h"

#include <ctype.h>
#include <string.h>

#include "grammar/paddle.h"
#include "grammar/program_reader.h"
#include "ir/file.h"

/* Parsing as far as the limit would take seconds and gigabytes. In both text syntaxes an op has a line, which
 * starts with a name or a bracket. */
static void refuse_too_many_ops(ps_context *context, const source *text) {
  if (text->length / 2 < MAX_OPS) return;
  const char *at = text->text, *end = at + text->length;
  for (int line = 1, ops = 0;; line++, at++) {
    const char *start = at;
    while (*at == ' ' || *at == '\t') at++;
    ops += *at == '%' || *at == '(' || isalpha((unsigned char)*at);
    if (ops > MAX_OPS)
      fail_at(context, (location){&(source){text->name, NULL, 0}, line, (int)(at - start) + 1},
              "the program is past the limit of %d ops", MAX_OPS);
    at = memchr(at, '\n', (size_t)(end - at));
    if (!at) return;
  }
}

module *read_program(arena *store, const source *text) {
  refuse_too_many_ops(store->context, text);
  paddle_dump dump = paddle_find_dump(store->context, text);
  if (dump.syntax == NOT_PADDLE) return read_native_program(store, text);
  return (dump.syntax == PADDLE_TEXT ? read_paddle_text : read_paddle_json)(store, text, dump);
}

static module *hand_over(arena *store, const source *text) {
  module *m = read_program(store, text);
  arena_detach(store);
  return m;
}

ps_status ps_module_read(ps_context *context, const char *path, ps_module **result) {
  trap t;
  *result = NULL;
  if (TRAP(context, &t)) {
    arena *store = arena_new(&t.scratch);
    *result = hand_over(store, source_read(store, path));
  }
  return trap_close(&t);
}

ps_status ps_module_parse(ps_context *context, const char *name, const char *text, size_t length,
                          ps_module **result) {
  trap t;
  *result = NULL;
  if (TRAP(context, &t)) {
    arena *store = arena_new(&t.scratch);
    *result = hand_over(store, source_from_bytes(store, name, text, length));
  }
  return trap_close(&t);
}
