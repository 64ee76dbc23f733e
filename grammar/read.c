#include "grammar/read.h"

#include "grammar/paddle.h"
#include "grammar/program_reader.h"
#include "ir/file.h"

module *read_program(arena *store, const source *text) {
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
