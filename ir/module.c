#include "ir/module.h"

#include <string.h>
#include <strings.h>

#include "ir/dialect.h"

static void *with_room(module *m, void *items, int *room, int wanted, size_t size) {
  if (wanted <= *room) return items;
  int enlarged = wanted > 2 * *room ? wanted : 2 * *room;
  items = arena_resize(m->tables, items, (size_t)*room * size, (size_t)enlarged * size);
  *room = enlarged;
  return items;
}

void module_reserve(module *m, module_size wanted) {
  m->ops = with_room(m, m->ops, &m->room.ops, wanted.ops, sizeof *m->ops);
  m->values = with_room(m, m->values, &m->room.values, wanted.values, sizeof *m->values);
  m->args = with_room(m, m->args, &m->room.args, wanted.args, sizeof *m->args);
}

module *module_new(arena *store, const dialect *syntax, const source *text) {
  arena *tables = arena_new(store);
  module *m = arena_alloc(tables, 1, sizeof *m);
  *m = (module){.store = store, .tables = tables, .dialect = syntax, .source = text};
  module_reserve(m, (module_size){.args = 4});
  return m;
}

module *module_derive(arena *store, const module *from) {
  module *m = module_new(store, from->dialect, from->source);
  m->extra = from->extra;
  m->model = from->model;
  return m;
}

void module_release(module *m) { arena_free(m->tables); }

void ps_module_destroy(ps_module *m) {
  if (m) arena_free(m->store);
}

ps_status ps_module_print(const ps_module *m, const ps_output *output) {
  trap t;
  if (TRAP(module_context(m), &t)) {
    writer *out = writer_open(&t.scratch, output);
    m->dialect->print(out, m);
    writer_close(out);
  }
  return trap_close(&t);
}

const type *module_type(module *m, const type *t) {
  if (t->spelling) return arena_copy(m->store, t, 1, sizeof *t);
  uint64_t hash = t->dtype + 1;
  for (int i = 0; i < t->rank; i++) hash = (hash + (uint64_t)t->dims[i]) * UINT64_C(0x9e3779b97f4a7c15);
  const type **recent = &m->recent_types[(hash * UINT64_C(0x9e3779b97f4a7c15)) >> 58];
  if (!*recent || !type_equal(*recent, t)) *recent = arena_copy(m->store, t, 1, sizeof *t);
  return *recent;
}

op op_blank(op_kind kind) {
  const op_info *info = op_info_of(kind);
  return (op){.name = info->name,
              .kind = (uint8_t)kind,
              .traits = (uint16_t)info->traits,
              .role = ROLE_UNSET,
              .stage = NO_STAGE,
              .origin = NO_OP};
}

op op_like(op_kind kind, const op *like) {
  op made = op_blank(kind);
  made.role = like->role;
  made.stage = like->stage;
  made.origin = like->origin;
  made.extra = like->extra;
  made.line = like->line;
  made.column = like->column;
  return made;
}

static void add_arg(module *m, int v) {
  if (m->arg_count >= 16 * MAX_OPS)
    fail(module_context(m), PS_ERROR_INPUT, "the program is past the limit of %d arguments", 16 * MAX_OPS);
  if (m->arg_count == m->room.args) module_reserve(m, (module_size){.args = m->arg_count + 1});
  m->args[m->arg_count++] = v;
  m->ops[m->op_count - 1].arg_count++;
}

int module_add_op(module *m, const op *header, const int *args, int arg_count) {
  op added = *header;
  if (m->op_count >= MAX_OPS)
    fail_at(module_context(m), op_location(m, header),
            "the program, with the ops that are generated for it, is past the limit of %d ops", MAX_OPS);
  if (m->op_count == m->room.ops) module_reserve(m, (module_size){.ops = m->op_count + 1});
  op *o = &m->ops[m->op_count++];
  *o = added;
  o->first_arg = m->arg_count;
  o->first_result = m->value_count;
  o->arg_count = o->result_count = 0;
  for (int i = 0; i < arg_count; i++) add_arg(m, args[i]);
  return m->op_count - 1;
}

int module_add_result(module *m, const char *name, const type *t) {
  op *o = &m->ops[m->op_count - 1];
  if (o->result_count == MAX_RESULTS || m->value_count >= 16 * MAX_OPS)
    fail_at(module_context(m), op_location(m, o), "this op is past the limit of %d results", MAX_RESULTS);
  if (m->value_count == m->room.values) module_reserve(m, (module_size){.values = m->value_count + 1});
  m->values[m->value_count] = (value){name, t, m->op_count - 1};
  o->result_count++;
  return m->value_count++;
}

int module_copy_op(module *m, const module *from, const op *o, int *map) {
  int index = module_add_op(m, o, NULL, 0);
  const int *args = op_args(from, o);
  for (int i = 0; i < o->arg_count; i++) add_arg(m, args[i] == NO_VALUE ? NO_VALUE : map[args[i]]);
  for (int v = o->first_result; v < o->first_result + o->result_count; v++)
    map[v] = module_add_result(m, from->values[v].name, from->values[v].type);
  return index;
}

const attr *op_attr(const op *o, const char *key) {
  for (int i = 0; i < o->attr_count; i++)
    if (o->attrs[i].key[0] == key[0] && strcmp(o->attrs[i].key, key) == 0) return &o->attrs[i];
  return NULL;
}

void op_set_attr(arena *store, op *o, attr added) {
  const attr *old = op_attr(o, added.key);
  if (!old && o->attr_count == MAX_RESULTS)
    fail(store->context, PS_ERROR_INPUT, "%s is past the limit of %d attributes", o->name, MAX_RESULTS);
  attr *attrs = arena_alloc(store, (size_t)o->attr_count + !old, sizeof *attrs);
  for (int i = 0; i < o->attr_count; i++) attrs[i] = o->attrs[i];
  attrs[old ? old - o->attrs : o->attr_count++] = added;
  o->attrs = attrs;
}

double op_float(const op *o, const char *key) {
  const attr *given = op_attr(o, key);
  if (given) return given->kind == ATTR_FLOAT ? given->real : (double)given->integer;
  const attr_spec *spec = op_attr_spec(o->kind, key);
  return spec ? spec->number : 0;
}

int64_t op_int(const op *o, const char *key) {
  const attr *given = op_attr(o, key);
  return given ? given->integer : (int64_t)op_float(o, key);
}

bool op_bool(const op *o, const char *key) { return op_int(o, key) != 0; }

const char *op_string(const op *o, const char *key) {
  const attr *given = op_attr(o, key);
  return given && given->kind == ATTR_STRING ? given->string : NULL;
}

bool op_string_is(const op *o, const char *key, const char *choice) {
  const char *given = op_string(o, key);
  if (given) return strcasecmp(given, choice) == 0;
  const attr_spec *spec = op_attr_spec(o->kind, key);
  size_t length = strlen(choice);
  return spec && spec->choices && strncmp(spec->choices, choice, length) == 0 && spec->choices[length] == '|';
}

const char *role_name(role r) {
  static const char *const names[] = {"unset", "forward", "backward", "optimize"};
  return names[r + 1];
}

const char *describe_op(arena *a, const module *m, const op *o) {
  if (!o->result_count) return arena_format(a, "%s (line %d)", o->name, o->line);
  return arena_format(a, "%s (%%%s, line %d)", o->name, m->values[o->first_result].name, o->line);
}

module *copy_module(arena *store, const module *m) {
  module *copy = module_derive(store, m);
  module_reserve(copy, size_of_module(m));
  arena *scratch = arena_new(store);
  int *map = arena_ints(scratch, (size_t)m->value_count, NO_VALUE);
  for (int i = 0; i < m->op_count; i++) module_copy_op(copy, m, &m->ops[i], map);
  arena_free(scratch);
  return copy;
}
