/* pipesplit's own syntax: the printer, and how sub-programs hand values on. */
#include <string.h>

#include "ir/dialect.h"

static void print_values(writer *out, const module *m, const int *values, int first, int count) {
  for (int i = 0; i < count; i++) {
    if (i) write_text(out, ", ");
    write_text(out, "%");
    write_text(out, m->values[values ? values[i] : first + i].name);
  }
}

static void print_attr(writer *out, const attr *a, int *printed) {
  write_text(out, (*printed)++ ? ", " : " {");
  write_text(out, a->key);
  write_text(out, " = ");
  write_attr_value(out, a);
}

static void print_attrs(writer *out, const op *o) {
  int printed = 0;
  if (!o->attr_count && o->role == ROLE_UNSET && o->stage == NO_STAGE) return;
  attr role_mark = attr_string("role", role_name(o->role)), stage_mark = attr_int("stage", o->stage);
  for (int i = 0; i < o->attr_count; i++) print_attr(out, &o->attrs[i], &printed);
  if (o->role != ROLE_UNSET) print_attr(out, &role_mark, &printed);
  if (o->stage != NO_STAGE) print_attr(out, &stage_mark, &printed);
  if (printed) write_text(out, "}");
}

/* A module has few types, and prints each many times over. */
enum { SPELLING_BITS = 5 };
typedef struct spellings {
  const type *types[1 << SPELLING_BITS];
  writer texts[1 << SPELLING_BITS];
} spellings;

static void print_type(writer *out, spellings *known, const type *t) {
  size_t at = (uintptr_t)t * UINT64_C(0x9e3779b97f4a7c15) >> (64 - SPELLING_BITS);
  writer *text = &known->texts[at];
  if (known->types[at] != t) {
    known->types[at] = t;
    text->arena = out->arena;
    text->length = 0;
    write_type(text, t);
  }
  write_bytes(out, text->bytes, text->length);
}

static void print_op(writer *out, spellings *known, const module *m, const op *o) {
  print_values(out, m, NULL, o->first_result, o->result_count);
  if (o->result_count) write_text(out, " = ");
  write_text(out, o->name);
  if (o->arg_count) {
    write_text(out, "(");
    print_values(out, m, op_args(m, o), 0, o->arg_count);
    write_text(out, ")");
  }
  print_attrs(out, o);
  for (int i = 0; i < o->result_count; i++) {
    write_text(out, i ? ", " : " : ");
    print_type(out, known, result_type(m, o, i));
  }
  write_text(out, "\n");
}

static void print(writer *out, const module *m) {
  spellings known = {0};
  for (int i = 0; i < m->op_count; i++) print_op(out, &known, m, &m->ops[i]);
}

static const char *shared_name(const module *m, const op *o) {
  const char *name = op_string(o, "name");
  return name ? name : m->values[o->first_result].name;
}

static bool persists(const module *m, int v) {
  const op *o = value_op(m, v);
  return (o->traits & TRAIT_PERSISTS) || (o->kind == OP_TAKE && op_bool(o, "persistable"));
}

static int add_take(module *m, const module *from, int v, const char *name) {
  static const attr persistable = {.key = "persistable", .kind = ATTR_BOOL, .integer = 1};
  op take = op_blank(OP_TAKE);
  take.line = value_op(from, v)->line;
  if (persists(from, v)) {
    take.attrs = &persistable;
    take.attr_count = 1;
  }
  if (strcmp(name, from->values[v].name) != 0) op_set_attr(m->store, &take, attr_string("name", name));
  module_add_op(m, &take, NULL, 0);
  return module_add_result(m, from->values[v].name, value_type(from, v));
}

static void add_keep(module *m, int v, const char *name) {
  op keep = op_blank(OP_KEEP);
  keep.line = value_op(m, v)->line;
  op_set_attr(m->store, &keep, attr_string("name", name));
  module_add_op(m, &keep, &v, 1);
}

static void mark_message(module *m, op *o) {
  op_set_attr(m->store, o, attr_bool("dynamic_shape", false));
  op_set_attr(m->store, o, attr_bool("use_calc_stream", true));
  op_set_attr(m->store, o, attr_string("execution_stream", "send_recv_stream"));
  op_set_attr(m->store, o, attr_int("scheduling_priority", 0));
}

static message_address address(const module *m, const op *o) {
  (void)m;
  return (message_address){(int)op_int(o, o->kind == OP_SEND ? "to" : "from"), -1, op_string(o, "tag")};
}

const dialect native_dialect = {
    .name = "pipesplit",
    .is_native = true,
    .print = print,
    .shared_name = shared_name,
    .persists = persists,
    .add_take = add_take,
    .add_keep = add_keep,
    .mark_message = mark_message,
    .address = address,
};
