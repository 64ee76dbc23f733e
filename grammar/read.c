#include "grammar/read.h"

#include <ctype.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "grammar/models/model_config.h"
#include "grammar/models/model_program.h"
#include "grammar/paddle/paddle.h"
#include "grammar/text/program_reader.h"
#include "ir/base/file.h"

/* Parsing as far as the limit of ops would take seconds and gigabytes, so they are counted first. In both
 * text syntaxes an op has a line. The count may fall short, since the parser has the last word. */
typedef struct op_count {
  source file;
  int ops, lines;
  bool line_has_begun;
} op_count;

enum { LEAST_BYTES_PAST_LIMIT = 2 * MAX_OPS, PIECE_BYTES = 1 << 17 };

/* A word starts an op only before a bracket or the line's end; the log around a Paddle dump has others. */
static bool starts_op(const char *at, const char *end) {
  if (!isalpha((unsigned char)*at)) return *at == '%' || *at == '(';
  while (at < end && (isalnum((unsigned char)*at) || *at == '_' || *at == '.')) at++;
  return at < end && (*at == '(' || *at == '\r' || *at == '\n');
}

static void count_ops(ps_context *context, op_count *count, const char *at, const char *end) {
  for (; at < end; at++) {
    if (!count->line_has_begun && (*at == ' ' || *at == '\t')) continue;
    count->ops += !count->line_has_begun && starts_op(at, end);
    if (count->ops > MAX_OPS)
      fail_at(context, (location){&count->file, count->lines + 1, 1},
              "the program is past the limit of %d ops", MAX_OPS);
    at = memchr(at, '\n', (size_t)(end - at));
    count->line_has_begun = !at;
    if (!at) return;
    count->lines++;
  }
}

const source *read_program_text(arena *a, const char *path) {
  path = model_config_path(a, path);
  struct stat status;
  if (stat(path, &status) == 0 && status.st_size >= LEAST_BYTES_PAST_LIMIT &&
      status.st_size <= MAX_TEXT_BYTES) {
    arena *scratch = arena_new(a);
    op_count count = {.file.name = path};
    char *piece = arena_resize(scratch, NULL, 0, PIECE_BYTES);
    int descriptor = open_to_read(scratch, path);
    /* A NUL means UTF-16, which is counted once it is converted, or no text at all. */
    for (ssize_t got; (got = read(descriptor, piece, PIECE_BYTES)) > 0 && !memchr(piece, 0, (size_t)got);)
      count_ops(a->context, &count, piece, piece + got);
    arena_free(scratch);
  }
  return source_read(a, path);
}

/* A quote inside a JSON string has a backslash, so text that a plan embeds holds none of these keys. */
bool looks_like_config(const source *text) {
  static const char *const keys[] = {"\"vocab_size\"", "\"hidden_size\"", "\"n_embd\""};
  const char *slash = strrchr(text->name, '/'), *start = text->text + strspn(text->text, " \t\r\n");
  bool is_config = !strcmp(slash ? slash + 1 : text->name, "config.json");
  if (*start != '{') return is_config;
  if (strstr(start, "\"base_code\"") || strstr(start, "\"pipesplit-plan\"")) return false;
  for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) is_config |= strstr(start, keys[i]) != NULL;
  return is_config || strstr(start, "\"model_type\"");
}

static module *read_model(arena *store, const source *text, const char *path) {
  model_files *files = arena_alloc(store, 1, sizeof *files);
  files->config = text;
  if (path) files->folder = model_folder(store, path);
  return model_program(store, files, &(ps_layout){0});
}

module *read_program(arena *store, const source *text) {
  if (text->length >= LEAST_BYTES_PAST_LIMIT)
    count_ops(store->context, &(op_count){.file.name = text->name}, text->text, text->text + text->length);
  paddle_dump dump = paddle_find_dump(store->context, text);
  if (dump.syntax == NOT_PADDLE) return read_native_program(store, text);
  return (dump.syntax == PADDLE_TEXT ? read_paddle_text : read_paddle_json)(store, text, dump);
}

module *read_detached_program(arena *store, const source *text, const char *path) {
  module *m = looks_like_config(text) ? read_model(store, text, path) : read_program(store, text);
  arena_detach(store);
  return m;
}

ps_status ps_module_read(ps_context *context, const char *path, ps_module **result) {
  trap t;
  *result = NULL;
  if (TRAP(context, &t)) {
    arena *store = arena_new(&t.scratch);
    *result = read_detached_program(store, read_program_text(store, path), path);
  }
  return trap_close(&t);
}

ps_status ps_module_parse(ps_context *context, const char *name, const char *text, size_t length,
                          ps_module **result) {
  trap t;
  *result = NULL;
  if (TRAP(context, &t)) {
    arena *store = arena_new(&t.scratch);
    *result = read_detached_program(store, source_from_bytes(store, name, text, length), NULL);
  }
  return trap_close(&t);
}
