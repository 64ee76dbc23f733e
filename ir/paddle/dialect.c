/* How Paddle's sub-programs hand values on: from a shadow_output to the keyword argument of that name. */
#include "ir/paddle/dialect.h"

#include <string.h>

static const char *shared_name(const module *m, const op *o) {
  (void)m;
  if (o->traits & TRAIT_TAKES) return paddle_details(o)->key;
  const char *name = op_string(o, o->traits & TRAIT_KEEPS ? "output_name" : "parameter_name");
  return name ? name : op_string(o, "name");
}

/* Older releases put is_ in front, and one misspelt the rest. */
static bool says_persistable(const char *key) {
  if (key[0] == 'i') return strcmp(key, "is_persistable") == 0 || strcmp(key, "is_persisable") == 0;
  return key[0] == 'p' && key[1] == 'e' && strcmp(key, "persistable") == 0;
}

bool paddle_describes_storage(const char *key) {
  return says_persistable(key) || strcmp(key, "place") == 0 || strcmp(key, "parameter_name") == 0;
}

/* The value's op, with at least the attributes that describe storage. */
static op storage_of(const module *m, int v) {
  op o = *value_op(m, v);
  const paddle_op *details = paddle_details(&o);
  if (!details->storage) return o;
  o.attrs = details->storage;
  o.attr_count = (uint16_t)details->storage_count;
  return o;
}

static bool persists(const module *m, int v) {
  op o = storage_of(m, v);
  int result = v - o.first_result;
  for (int i = 0; i < o.attr_count; i++) {
    const attr *flag = says_persistable(o.attrs[i].key) ? &o.attrs[i] : NULL;
    if (flag && flag->kind == ATTR_LIST) flag = result < flag->count ? &flag->items[result] : NULL;
    if (flag) return (flag->kind == ATTR_BOOL || flag->kind == ATTR_INT) && flag->integer;
  }
  return (o.traits & TRAIT_NAMED) && op_attr(&o, "parameter_name");
}

/* Where the value's op names no place, it is the executor's, which Paddle spells "undefined". */
static attr place_of(const module *m, int v) {
  op maker = storage_of(m, v);
  const attr *stated = op_attr(&maker, "place");
  if (stated) return *stated;
  bool typed = ((const paddle_format *)m->extra)->typed_numbers;
  return (attr){.key = "place",
                .kind = ATTR_OTHER,
                .spelling = is_paddle_json(m) ? "{\"#\":\"1.a_place\",\"D\":[0,0,\"\"]}"
                            : typed           ? "(pd_op.Place)Place(undefined:0)"
                                              : "Place(undefined:0)"};
}

static const char *keyword_value_name(arena *store, const char *name) {
  static const char prefix[] = "kwarg_";
  size_t length = strlen(name);
  char *joined = arena_alloc(store, sizeof prefix + length, 1);
  memcpy(joined, prefix, sizeof prefix - 1);
  memcpy(joined + sizeof prefix - 1, name, length + 1);
  return joined;
}

static int add_take(module *m, const module *from, int v, const char *name) {
  op take = paddle_input(m->store, (paddle_op){.form = PADDLE_KEYWORD, .key = name, .states_type = true});
  attr attrs[] = {place_of(from, v), attr_bool("persistable", persists(from, v)), attr_string("key", name)};
  /* A name that the text could not hold goes into an attribute. */
  size_t length = strlen(name);
  bool fits = strcspn(name, ",(){}\r\n") == length && length && !strchr(" \t", name[length - 1]);
  take.attr_count = fits ? 2 : 3;
  take.attrs = arena_copy(m->store, attrs, take.attr_count, sizeof *attrs);
  take.line = value_op(from, v)->line;
  module_add_op(m, &take, NULL, 0);
  const char *value_name =
      fits ? keyword_value_name(m->store, name) : arena_format(m->store, "keyword_%d", m->value_count);
  return module_add_result(m, value_name, value_type(from, v));
}

static void add_keep(module *m, int v, const char *name) {
  op keep = op_blank(OP_OPAQUE);
  keep.name = "builtin.shadow_output";
  keep.traits = TRAIT_KEEPS;
  keep.line = value_op(m, v)->line;
  op_set_attr(m->store, &keep, attr_string("output_name", name));
  module_add_op(m, &keep, &v, 1);
}

static message_address address(const module *m, const op *o) {
  (void)m;
  return (message_address){(int)op_int(o, "peer"), (int)op_int(o, "ring_id"), NULL};
}

/* The attributes are the same in every dialect. */
static void mark_message(module *m, op *o) { native_dialect.mark_message(m, o); }

const dialect paddle_text_dialect = {
    .name = "Paddle text",
    .print = paddle_print_text,
    .shared_name = shared_name,
    .persists = persists,
    .add_take = add_take,
    .add_keep = add_keep,
    .mark_message = mark_message,
    .address = address,
};

const dialect paddle_json_dialect = {
    .name = "Paddle JSON",
    .print = paddle_print_json,
    .shared_name = shared_name,
    .persists = persists,
    .add_take = add_take,
    .add_keep = add_keep,
    .mark_message = mark_message,
    .address = address,
};
