/* New ops come from the op table. Most are refused, so each is tried on the parser until one is not. */
#include <string.h>

#include "ir/dialect.h"
#include "tests/fuzz/mutate.h"

enum { ATTEMPTS = 12 };

static ps_module *try_to_parse(mutation *m, bytes text) {
  ps_module *parsed;
  ps_module_parse(m->arena->context, "mutant", text.start, text.length, &parsed);
  return parsed;
}

static type vary_type(mutation *m, type t) {
  static const int64_t sizes[] = {0, 1, 1, 2, 3, 4, 17, 65, INT64_C(1) << 31, INT64_C(1) << 40};
  static const dtype elements[] = {DTYPE_F32, DTYPE_F32, DTYPE_I64,  DTYPE_I32, DTYPE_I8,
                                   DTYPE_U8,  DTYPE_F64, DTYPE_BOOL, DTYPE_F16};
  do {
    int axis = below(m, t.rank), how = below(m, 5);
    if (how == 0) t.dtype = ONE_OF(m, elements);
    if (how == 1 && t.rank)
      memmove(t.dims + axis, t.dims + axis + 1, (size_t)(--t.rank - axis) * sizeof *t.dims);
    if (how == 2 && t.rank < MAX_RANK)
      memmove(t.dims + axis + 1, t.dims + axis, (size_t)(t.rank++ - axis) * sizeof *t.dims);
    if (how >= 2) t.dims[axis] = ONE_OF(m, sizes);
  } while (!below(m, 3));
  return t;
}

static void write_attribute(mutation *m, writer *out, const attr_spec *spec) {
  const char *words = spec->choices ? spec->choices : "f32|i64|i32|u8|i8|bool|f64|loss";
  write_format(out, "%s = ", spec->key);
  if (spec->kind == ATTR_STRING) {
    write_format(out, "\"%s\"", string_of(m, some_token(m, (bytes){words, strlen(words)}, TOKEN_WORD)));
  } else if (spec->kind == ATTR_BOOL) {
    write_text(out, below(m, 2) ? "true" : "false");
  } else if (spec->kind == ATTR_LIST) {
    write_text(out, "[");
    for (int i = below(m, 4); i > 0; i--) write_format(out, "%s%s", some_number(m), i > 1 ? ", " : "");
    write_text(out, "]");
  } else {
    write_text(out, some_number(m));
  }
}

/* `given` is the text between the braces of the op that is imitated, or NULL. */
static void write_attributes(mutation *m, writer *out, const op_info *info, const char *given) {
  const char *joint = given ? ", " : "";
  write_format(out, " {%s", given ? given : "");
  for (const attr_spec *spec = info->attrs; spec && spec->key; spec++) {
    if (given ? strstr(given, spec->key) || below(m, 6) : !spec->required && below(m, 3)) continue;
    write_text(out, joint);
    write_attribute(m, out, spec);
    joint = ", ";
  }
  write_text(out, "}");
}

static const char *fresh_name(mutation *m) { return arena_format(m->arena, "v%d", below(m, 100000)); }

/* A value that exists before `like`, or a new one that is declared in `before`. */
static const char *some_argument(mutation *m, writer *before, const module *program, const op *like, int i) {
  static const char *const sources[] = {"input", "input", "param", "constant {value = 1}", "state"};
  int v = i < like->arg_count && below(m, 6) ? op_args(program, like)[i] : below(m, like->first_result);
  if (v < like->first_result && below(m, 3)) return program->values[v].name;
  const char *name = fresh_name(m);
  type t = *value_type(program, v);
  if (below(m, 4)) t = vary_type(m, t);
  write_format(before, "%%%s = %s : %s\n", name, ONE_OF(m, sources), describe_type(m->arena, &t));
  return name;
}

static bytes line_of(bytes text, int number) {
  const char *start = text.start, *limit = start + text.length, *end = start;
  for (; number > 0; number--)
    for (start = end; end < limit && *end++ != '\n';) continue;
  return (bytes){start, (size_t)(end - start)};
}

static const char *attributes_in(mutation *m, bytes line) {
  const char *open = strchr(string_of(m, line), '{'), *close = open ? strrchr(open, '}') : NULL;
  return close ? string_of(m, (bytes){open + 1, (size_t)(close - open - 1)}) : NULL;
}

/* Puts an op before or in the place of another, whose kind, arguments and attributes it may share. */
static bytes add_op(mutation *m, bytes text, const module *program) {
  const op *like = &program->ops[below(m, program->op_count)];
  op_kind kind = like->kind && below(m, 2) ? like->kind : 1 + below(m, OP_KIND_COUNT - 1);
  const op_info *info = op_info_of(kind);
  bytes line = line_of(text, like->line);
  bool replaces = !below(m, 3);
  int results = (info->traits & TRAIT_ACCUMULATES) && below(m, 2) ? 0 : info->results;
  int choices = info->most_args == ANY_COUNT ? 3 : info->most_args - info->least_args + 1;
  int count = info->least_args + below(m, choices) + (results < info->results);
  writer before = {.arena = m->arena}, out = {.arena = m->arena};
  for (int i = 0; i < results; i++)
    write_format(
        &out, "%%%s%s",
        replaces && i < like->result_count ? program->values[like->first_result + i].name : fresh_name(m),
        i + 1 < results ? ", " : " = ");
  write_text(&out, info->name);
  for (int i = 0; i < count; i++)
    write_format(&out, "%s%%%s%s", i ? "" : "(", some_argument(m, &before, program, like, i),
                 i + 1 < count ? ", " : ")");
  write_attributes(m, &out, info, kind == like->kind && below(m, 4) ? attributes_in(m, line) : NULL);
  if (results && (info->traits & TRAIT_TYPED)) {
    type t = *value_type(program, like->result_count ? like->first_result : below(m, program->value_count));
    if (below(m, 2)) t = vary_type(m, t);
    write_format(&out, " : %s", describe_type(m->arena, &t));
  }
  if (!replaces) line.length = 0;
  return replace_part(m, text, line,
                      arena_format(m->arena, "%s%s\n", writer_text(&before), writer_text(&out)));
}

bytes mutate_program(mutation *m, bytes text) {
  ps_module *program = try_to_parse(m, text);
  bool adds = program && program->value_count && module_is_native(program) && below(m, 2);
  bytes changed = text;
  for (int i = below(m, 8) ? ATTEMPTS : 1; i > 0; i--) {
    changed = adds ? add_op(m, text, program) : mutate_text(m, text);
    ps_module *accepted = program ? try_to_parse(m, changed) : NULL;
    ps_module_destroy(accepted);
    if (accepted || !program) break;
  }
  ps_module_destroy(program);
  return changed;
}
