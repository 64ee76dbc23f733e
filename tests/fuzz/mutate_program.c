/* New ops come from the op table. Most are refused, so each is tried on the parser until one is not. */
#include <string.h>

#include "ir/dialect.h"
#include "runtime/cpu/device.h"
#include "runtime/interpreter/interpreter_code.h"
#include "tests/fuzz/mutate.h"

enum { ATTEMPTS = 12, SHORT_PROGRAM = 4096, SMALL_TENSOR_BYTES = 16 << 10 };

static ps_module *try_to_parse(mutation *m, bytes text) {
  ps_module *parsed;
  ps_module_parse(m->arena->context, "mutant", text.start, text.length, &parsed);
  return parsed;
}

static int64_t some_size(mutation *m) {
  static const int64_t sizes[] = {
      0, 0, 1, 1, 1, 2, 3, 4, 8, 16, 17, 32, 65, 300, INT64_C(1) << 31, INT64_C(1) << 40};
  return below(m, 4) ? ONE_OF(m, sizes) : below(m, 100);
}

static type vary_type(mutation *m, type t) {
  static const dtype elements[] = {DTYPE_F32, DTYPE_F32, DTYPE_I64,  DTYPE_I32, DTYPE_I8,
                                   DTYPE_U8,  DTYPE_F64, DTYPE_BOOL, DTYPE_F16};
  do {
    int axis = below(m, t.rank), how = below(m, 5);
    if (how == 0) t.dtype = ONE_OF(m, elements);
    if (how == 1 && t.rank)
      memmove(t.dims + axis, t.dims + axis + 1, (size_t)(--t.rank - axis) * sizeof *t.dims);
    if (how == 2 && t.rank < MAX_RANK)
      memmove(t.dims + axis + 1, t.dims + axis, (size_t)(t.rank++ - axis) * sizeof *t.dims);
    if (how >= 2) t.dims[axis] = some_size(m);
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

static void write_attributes(mutation *m, writer *out, const op_info *info) {
  const char *joint = "";
  write_text(out, " {");
  for (const attr_spec *spec = info->attrs; spec && spec->key; spec++) {
    if (!spec->required && below(m, 2)) continue;
    write_text(out, joint);
    write_attribute(m, out, spec);
    joint = ", ";
  }
  write_text(out, "}");
}

static bytes line_of(bytes text, int number) {
  const char *start = text.start, *limit = start + text.length, *end = start;
  for (; number > 0; number--)
    for (start = end; end < limit && *end++ != '\n';) continue;
  return (bytes){start, (size_t)(end - start)};
}

static const char *attributes_in(mutation *m, bytes line) {
  const char *open = strchr(string_of(m, line), '{'), *close = open ? strrchr(open, '}') : NULL;
  return close ? string_of(m, (bytes){open, (size_t)(close + 1 - open)}) : "";
}

/* How a new op differs from the one that it imitates. This is settled before the attempts, so that what the
 * parser seldom accepts is tried as often as the rest. */
typedef struct recipe {
  const module *program;
  const op *like;
  enum { ONE_TYPE, ONE_SIZE_THROUGHOUT, ATTRIBUTES, ANYTHING } changes;
  op_kind kind;
  int varied; /* which type: an argument's, or after those the result's */
  int64_t old_size, new_size;
  bool stands_alone; /* the result is only the op, and the declarations of its arguments */
} recipe;

static recipe choose_recipe(mutation *m, const module *program) {
  recipe r = {.program = program, .like = &program->ops[below(m, program->op_count)]};
  for (int i = 0; i < 4 && (!r.like->arg_count || r.like->kind == OP_KEEP); i++)
    r.like = &program->ops[below(m, program->op_count)];
  r.changes = r.like->kind == OP_OPAQUE ? ANYTHING : below(m, 3) ? below(m, ANYTHING + 1) : ONE_TYPE;
  r.kind = r.changes == ANYTHING ? 1 + below(m, OP_KIND_COUNT - 1) : r.like->kind;
  r.varied = below(m, r.like->arg_count + ((r.like->traits & TRAIT_TYPED) && r.like->result_count));
  const type *sample =
      r.like->arg_count ? arg_type(program, r.like, below(m, r.like->arg_count)) : &(type){0};
  r.old_size = sample->dims[below(m, sample->rank)];
  r.new_size = some_size(m);
  return r;
}

static type type_for(mutation *m, const recipe *r, int v, int position) {
  type t = *value_type(r->program, v);
  for (int i = 0; r->changes == ONE_SIZE_THROUGHOUT && i < t.rank; i++)
    if (t.dims[i] == r->old_size) t.dims[i] = r->new_size;
  bool varies = r->changes == ONE_TYPE ? position == r->varied : r->changes == ANYTHING && !below(m, 3);
  return varies ? vary_type(m, t) : t;
}

static const char *fresh_name(mutation *m) { return arena_format(m->arena, "v%d", below(m, 1000000)); }

/* A value that exists, or a new one that is declared in `before`. */
static const char *some_argument(mutation *m, writer *before, const recipe *r, int i) {
  static const char *const sources[] = {"input", "input", "param", "constant {value = 1}"};
  const module *program = r->program;
  bool same = i < r->like->arg_count && (r->changes != ANYTHING || below(m, 3));
  int v = same ? op_args(program, r->like)[i] : below(m, r->like->first_result);
  type t = type_for(m, r, v, i);
  if (!r->stands_alone && v < r->like->first_result && type_equal(&t, value_type(program, v)))
    return program->values[v].name;
  const char *name = fresh_name(m);
  write_format(before, "%%%s = %s : %s\n", name,
               value_op(program, v)->kind == OP_STATE || !below(m, 6) ? "state" : ONE_OF(m, sources),
               describe_type(m->arena, &t));
  return name;
}

/* Puts an op before the one that it imitates, or in its place. */
static bytes add_op(mutation *m, bytes text, const recipe *r) {
  const op *like = r->like;
  const op_info *info = op_info_of(r->kind);
  bytes line = line_of(text, like->line);
  int results = like->result_count, count = like->arg_count;
  if (r->changes == ANYTHING) {
    results = (info->traits & TRAIT_ACCUMULATES) && below(m, 2) ? 0 : info->results;
    count = info->least_args + (results < info->results) +
            below(m, info->most_args == ANY_COUNT ? 3 : info->most_args - info->least_args + 1);
  }
  bool replaces = !r->stands_alone && !below(m, 3);
  writer before = {.arena = m->arena}, out = {.arena = m->arena};
  for (int i = 0; i < results; i++) {
    bool inherits = replaces && i < like->result_count;
    write_format(&out, "%%%s%s", inherits ? r->program->values[like->first_result + i].name : fresh_name(m),
                 i + 1 < results ? ", " : " = ");
  }
  write_text(&out, info->name);
  for (int i = 0; i < count; i++)
    write_format(&out, "%s%%%s%s", i ? "" : "(", some_argument(m, &before, r, i), i + 1 < count ? ", " : ")");
  if (r->changes >= ATTRIBUTES)
    write_attributes(m, &out, info);
  else
    write_text(&out, attributes_in(m, line));
  if (results && (info->traits & TRAIT_TYPED)) {
    type t =
        type_for(m, r, like->result_count ? like->first_result : below(m, r->program->value_count), count);
    write_format(&out, " : %s", describe_type(m->arena, &t));
  }
  if (!replaces) line.length = 0;
  if (r->stands_alone) text = line;
  return replace_part(m, text, line,
                      arena_format(m->arena, "%s%s\n", writer_text(&before), writer_text(&out)));
}

static bool can_run(const module *m) {
  for (int v = 0; v < m->value_count; v++)
    if (type_bytes(value_type(m, v)) > SMALL_TENSOR_BYTES) return false;
  for (int i = 0; i < m->op_count; i++) {
    const op *o = &m->ops[i];
    if (!interpreter_runs_itself(o) && !(o->traits & TRAIT_MESH) && !cpu_device_table.supports(m, o))
      return false;
  }
  return true;
}

/* A step costs far more than an op, so a short program gets many variations of its ops at once. */
static bytes add_many_ops(mutation *m, bytes text, const module *program) {
  writer out = {.arena = m->arena};
  write_bytes(&out, text.start, text.length);
  write_text(&out, "\n");
  for (int i = 0; i < 3 * ATTEMPTS; i++) {
    recipe r = choose_recipe(m, program);
    r.stands_alone = true;
    bytes lines = add_op(m, text, &r);
    ps_module *accepted = try_to_parse(m, lines);
    if (accepted && can_run(accepted)) write_bytes(&out, lines.start, lines.length);
    ps_module_destroy(accepted);
  }
  return (bytes){writer_text(&out), out.length};
}

static bytes change_once(mutation *m, bytes text, const module *program, bool adds) {
  recipe r = adds ? choose_recipe(m, program) : (recipe){0};
  bytes changed = text;
  for (int i = below(m, 8) ? ATTEMPTS : 1; i > 0; i--) {
    changed = adds ? add_op(m, text, &r) : mutate_text(m, text);
    ps_module *accepted = try_to_parse(m, changed);
    ps_module_destroy(accepted);
    if (accepted) break;
  }
  return changed;
}

bytes mutate_program(mutation *m, bytes text) {
  ps_module *program = try_to_parse(m, text);
  if (!program) return mutate_text(m, text);
  bool adds = program->value_count && module_is_native(program) && below(m, 3);
  bytes changed = adds && text.length < SHORT_PROGRAM && below(m, 2) ? add_many_ops(m, text, program)
                                                                     : change_once(m, text, program, adds);
  ps_module_destroy(program);
  return changed;
}
