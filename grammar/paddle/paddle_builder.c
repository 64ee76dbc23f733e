#include "grammar/paddle/paddle_builder.h"

#include <string.h>

void builder_fail(const paddle_builder *b, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *cause = arena_vformat(b->scratch, format, arguments);
  va_end(arguments);
  fail_at(b->store->context, op_location(b->scope->m, &b->scope->header), "%s", cause);
}

static void start_op(paddle_scope *s) {
  arena_clear(s->op_memory);
  s->header = op_blank(OP_OPAQUE);
  memset(&s->details, 0, sizeof s->details);
  s->attr_keys = (name_map){.arena = s->op_memory};
  s->name_count = s->type_count = s->arg_count = s->attr_count = 0;
}

static void push_scope(paddle_builder *b, module *m) {
  arena *memory = arena_new(b->scratch);
  paddle_scope *s = arena_alloc(memory, 1, sizeof *s);
  *s = (paddle_scope){.outer = b->scope, .memory = memory, .m = m, .op_memory = arena_new(memory)};
  s->values.arena = s->keywords.arena = memory;
  s->depth = b->scope ? b->scope->depth + 1 : 0;
  start_op(b->scope = s);
}

void builder_start(paddle_builder *b, arena *store, const dialect *syntax, const source *text) {
  *b = (paddle_builder){.store = store, .scratch = arena_new(store)};
  b->op_names.arena = b->type_spellings.arena = b->scratch;
  module *m = module_new(store, syntax, text);
  m->extra = b->format = arena_alloc(store, 1, sizeof *b->format);
  push_scope(b, m);
}

/* In Paddle an op of another role, such as the learning rate's 16, joins the op after it; at the end, the
 * optimizer. */
static void settle_other_roles(module *m) {
  int16_t following = ROLE_OPTIMIZE;
  for (int i = m->op_count - 1; i >= 0; i--) {
    op *o = &m->ops[i];
    const attr *stated = o->role == ROLE_UNSET ? op_attr(o, "op_role") : NULL;
    if (stated && stated->integer != ROLE_UNSET && !paddle_is_input(o)) o->role = following;
    if (o->role != ROLE_UNSET) following = o->role;
  }
}

module *builder_finish(paddle_builder *b) {
  module *m = b->scope->m;
  arena_free(b->scratch);
  settle_other_roles(m);
  for (int i = 1; i < m->op_count; i++)
    if (paddle_hides_attrs(&m->ops[i])) m->ops[i].role = m->ops[i - 1].role;
  return m;
}

void builder_locate_op(paddle_builder *b, int line, int column) {
  b->scope->header.line = line;
  b->scope->header.column = (uint16_t)(column < UINT16_MAX ? column : 0);
}

static op make_known_op(paddle_builder *b, const char *name, size_t length) {
  static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-";
  if (length > MAX_NAME) builder_fail(b, "this op's name is past the limit of %d characters", MAX_NAME);
  op known = {.name = arena_string(b->store, name, length)};
  if (!length || strspn(known.name, allowed) != length)
    builder_fail(b, "\"%s\" is no name of an op; one looks like pd_op.matmul", known.name);
  known.traits = (uint16_t)paddle_traits(known.name);
  return known;
}

void builder_name_op(paddle_builder *b, const char *name, size_t length) {
  int index = name_map_find(&b->op_names, name, length);
  if (index < 0) {
    index = (int)b->op_names.count;
    b->known_ops = arena_grow(b->scratch, b->known_ops, (size_t)index, sizeof *b->known_ops);
    b->known_ops[index] = make_known_op(b, name, length);
    name_map_add(&b->op_names, b->known_ops[index].name, index);
  }
  b->scope->header.name = b->known_ops[index].name;
  b->scope->header.traits = b->known_ops[index].traits;
}

const type *builder_type(paddle_builder *b, const char *spelling, size_t length, type **fresh) {
  int index = name_map_find(&b->type_spellings, spelling, length);
  *fresh = NULL;
  if (index >= 0) return b->known_types[index];
  *fresh = arena_alloc(b->store, 1, sizeof **fresh);
  **fresh = (type){.dtype = DTYPE_OTHER, .spelling = arena_string(b->store, spelling, length)};
  index = (int)b->type_spellings.count;
  b->known_types = arena_grow(b->scratch, b->known_types, (size_t)index, sizeof *b->known_types);
  name_map_add(&b->type_spellings, (*fresh)->spelling, index);
  return b->known_types[index] = *fresh;
}

void builder_add_result(paddle_builder *b, const char *name) {
  paddle_scope *s = b->scope;
  s->names = arena_grow(s->op_memory, s->names, (size_t)s->name_count, sizeof *s->names);
  s->names[s->name_count++] = name;
}

void builder_add_type(paddle_builder *b, const type *t) {
  paddle_scope *s = b->scope;
  s->types = arena_grow(s->op_memory, s->types, (size_t)s->type_count, sizeof *s->types);
  s->types[s->type_count++] = t;
}

static void add_arg(paddle_scope *s, int v) {
  s->args = arena_grow(s->op_memory, s->args, (size_t)s->arg_count, sizeof *s->args);
  s->args[s->arg_count++] = v;
}

void builder_add_operand(paddle_builder *b, int v) { add_arg(b->scope, v); }

/* The attributes that passes read as numbers. */
static void check_number(paddle_builder *b, const attr *a) {
  static const struct {
    const char *key;
    int least;
  } numbers[] = {{"op_role", -1}, {"chunk_id", -1}, {"ring_id", 0}, {"peer", 0}};
  bool message = b->scope->header.traits & (TRAIT_SENDS | TRAIT_RECEIVES);
  for (int i = 0; i < (message ? 4 : 2); i++) {
    if (strcmp(a->key, numbers[i].key) != 0) continue;
    if (a->kind != ATTR_INT || a->integer < numbers[i].least || a->integer > INT32_MAX)
      builder_fail(b, "%s must be a 32-bit integer of %d or more", a->key, numbers[i].least);
    if (i == 0 && a->integer <= ROLE_OPTIMIZE) b->scope->header.role = (int16_t)a->integer;
  }
}

void builder_add_attr(paddle_builder *b, attr added) {
  paddle_scope *s = b->scope;
  if (s->attr_count == MAX_RESULTS)
    builder_fail(b, "this op is past the limit of %d attributes", MAX_RESULTS);
  if (name_map_add(&s->attr_keys, added.key, s->attr_count) != s->attr_count)
    builder_fail(b, "the attribute '%.200s' is given twice; keep one", added.key);
  check_number(b, &added);
  s->attrs = arena_grow(s->op_memory, s->attrs, (size_t)s->attr_count, sizeof *s->attrs);
  s->attrs[s->attr_count++] = added;
}

static int find_in_scope(paddle_builder *b, paddle_scope *s, const char *name, size_t length) {
  int v = name_map_find(&s->values, name, length);
  if (v >= 0 || !s->outer) return v < 0 ? NO_VALUE : v;
  paddle_scope *outer = s->outer;
  int captured = find_in_scope(b, outer, name, length);
  if (captured == NO_VALUE) return NO_VALUE;
  op capture = paddle_input(b->store, (paddle_op){.form = PADDLE_CAPTURE, .position = outer->arg_count});
  capture.line = value_op(outer->m, captured)->line;
  add_arg(outer, captured);
  outer->details.captures++;
  module_add_op(s->m, &capture, NULL, 0);
  const value *original = &outer->m->values[captured];
  return name_map_add(&s->values, original->name, module_add_result(s->m, original->name, original->type));
}

int builder_find_value(paddle_builder *b, const char *name, size_t length) {
  return find_in_scope(b, b->scope, name, length);
}

void builder_learn_type(paddle_builder *b, int v, const type *t) {
  for (paddle_scope *s = b->scope; value_type(s->m, v) == &paddle_unknown_type; s = s->outer) {
    const paddle_op *details = paddle_details(value_op(s->m, v));
    s->m->values[v].type = t;
    if (details->form != PADDLE_CAPTURE) break;
    v = s->outer->args[details->position];
  }
}

/* Passes rely on the shape of the ops that have traits. */
static void check_known_op(paddle_builder *b) {
  const paddle_scope *s = b->scope;
  const op *o = &s->header;
  if ((o->traits & (TRAIT_SENDS | TRAIT_KEEPS)) &&
      (s->arg_count != 1 || s->args[0] == NO_VALUE || s->name_count))
    builder_fail(b, "%s must have one operand and no result", o->name);
  if ((o->traits & (TRAIT_RECEIVES | TRAIT_NAMED)) && (s->arg_count || s->name_count != 1))
    builder_fail(b, "%s must have one result and no operand", o->name);
  if ((o->traits & (TRAIT_NAMED | TRAIT_KEEPS)) && !s->m->dialect->shared_name(s->m, o))
    builder_fail(b, "%s lacks the attribute that gives its name", o->name);
}

static void append_op(paddle_builder *b) {
  paddle_scope *s = b->scope;
  if (s->type_count != s->name_count)
    builder_fail(b, "%s has %d results but %d result types; the program may be cut short", s->header.name,
                 s->name_count, s->type_count);
  if (s->attr_count)
    s->header.attrs = arena_copy(b->store, s->attrs, (size_t)s->attr_count, sizeof *s->attrs);
  s->header.attr_count = (uint16_t)s->attr_count;
  check_known_op(b);
  if (paddle_may_overlap(&s->header)) s->header.traits |= TRAIT_MAY_OVERLAP;
  module_add_op(s->m, &s->header, s->args, s->arg_count);
  for (int i = 0; i < s->name_count; i++) {
    int v = module_add_result(s->m, s->names[i], s->types[i]),
        first = name_map_add(&s->values, s->names[i], v);
    if (first != v)
      builder_fail(b, "%%%.200s is already defined on line %d", s->names[i], value_op(s->m, first)->line);
  }
  start_op(s);
}

static void set_storage_apart(arena *store, paddle_scope *s) {
  attr *found = arena_grow(store, NULL, 0, sizeof *found);
  for (int i = 0; i < s->attr_count; i++) {
    if (!paddle_describes_storage(s->attrs[i].key)) continue;
    found = arena_grow(store, found, (size_t)s->details.storage_count, sizeof *found);
    found[s->details.storage_count++] = s->attrs[i];
  }
  s->details.storage = found;
}

void builder_finish_op(paddle_builder *b) {
  enum { MANY_ATTRS = 32 };
  paddle_scope *s = b->scope;
  const paddle_op *details = &s->details;
  if (s->attr_count > MANY_ATTRS) set_storage_apart(b->store, s);
  if (details->form != PADDLE_PLAIN || details->region_count || details->bare_name ||
      details->no_attributes || details->id || details->lists || details->storage)
    s->header.extra = arena_copy(b->store, details, 1, sizeof *details);
  s->header.origin = s->origins++;
  append_op(b);
}

void builder_finish_input(paddle_builder *b, const char *key) {
  paddle_scope *s = b->scope;
  if (key && name_map_add(&s->keywords, key, s->m->op_count) != s->m->op_count)
    builder_fail(b, "the keyword argument '%.200s' is given twice; keep one", key);
  s->details.form = key ? PADDLE_KEYWORD : PADDLE_ARGUMENT;
  s->details.key = key;
  op input = paddle_input(b->store, s->details);
  input.line = s->header.line;
  input.column = s->header.column;
  s->header = input;
  append_op(b);
}

void builder_add_region(paddle_builder *b, bool after_else) {
  paddle_op *details = &b->scope->details;
  paddle_region *regions =
      arena_grow(b->store, (paddle_region *)details->regions, (size_t)details->region_count, sizeof *regions);
  regions[details->region_count++] = (paddle_region){.after_else = after_else};
  details->regions = regions;
}

void builder_open_block(paddle_builder *b) {
  if (b->scope->depth == MAX_NESTING) builder_fail(b, "regions may nest at most %d deep", MAX_NESTING);
  push_scope(b, module_derive(b->store, b->scope->m));
}

void builder_close_block(paddle_builder *b) {
  paddle_scope *inner = b->scope, *s = b->scope = inner->outer;
  paddle_region *region = (paddle_region *)&s->details.regions[s->details.region_count - 1];
  region->blocks = arena_grow(b->store, region->blocks, (size_t)region->block_count, sizeof *region->blocks);
  region->blocks[region->block_count++] = inner->m;
  for (int i = 0; i < inner->m->op_count; i++) {
    const op *o = &inner->m->ops[i];
    s->header.traits |= o->traits & (TRAIT_GRADIENT | TRAIT_OPTIMIZER);
    s->details.hides_message |=
        (o->traits & (TRAIT_SENDS | TRAIT_RECEIVES)) || paddle_details(o)->hides_message;
  }
  arena_free(inner->memory);
}
