/* The public builder. It accepts only what the program text can say, so that a built module prints, and a
 * plan of it reads back. */
#include <string.h>
#include <strings.h>

#include "ir/base/name_map.h"
#include "ir/build.h"
#include "ir/dialect.h"
#include "pipesplit/build.h"

/* The names of a module's first `count` values. */
struct name_index {
  name_map names;
  int count;
};

typedef struct addition {
  module *m;
  arena *scratch;
  ps_op given;
  op header;
} addition;

static noreturn PRINTF_LIKE(2) void reject(const addition *add, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *cause = arena_vformat(add->scratch, format, arguments);
  va_end(arguments);
  fail_at(module_context(add->m), op_location(add->m, &add->header), "%.200s: %s", add->given.name, cause);
}

#define WORD_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_."

/* An op's name or an attribute's key. */
static const char *copy_word(const addition *add, const char *word) {
  size_t length = word ? strspn(word, WORD_LETTERS) : 0;
  if (!length || word[length] || length > MAX_NAME || strchr("0123456789.", word[0]))
    reject(add,
           "the name '%.200s' must be 1 to %d letters, digits, '_' and '.', starting with a letter or '_'",
           word ? word : "", MAX_NAME);
  return arena_string(add->m->store, word, length);
}

static void name_op(addition *add) {
  const char *name = add->given.name;
  size_t length = strlen(name);
  bool opaque = strchr(name, '.') != NULL;
  add->header = op_blank(opaque ? OP_OPAQUE : op_kind_named(name, length));
  add->header.origin = add->m->op_count;
  add->header.line = add->given.line > 0 ? add->given.line : add->m->op_count + 1;
  add->header.column = 1;
  add->header.extra = add->given.handle;
  if (add->header.kind != OP_OPAQUE) return;
  if (!opaque)
    reject(add, "there is no such op; an op of your own needs a dot in its name, as in mylib.rope");
  add->header.name = copy_word(add, name);
  if (length > 5 && strcmp(name + length - 5, "_grad") == 0) add->header.traits |= TRAIT_GRADIENT;
}

static void check_array(const addition *add, const void *items, size_t count, size_t most, const char *what) {
  if (count > most) reject(add, "it has %zu %s, past the limit of %zu", count, what, most);
  if (count && !items) reject(add, "it counts %zu %s, but their array is NULL", count, what);
}

static attr copy_attribute(const addition *add, const ps_attribute *from, int depth) {
  arena *store = add->m->store;
  switch (from->kind) {
    case PS_ATTRIBUTE_INT: return attr_int(NULL, from->integer);
    case PS_ATTRIBUTE_FLOAT: return attr_float(NULL, from->real);
    case PS_ATTRIBUTE_BOOL: return attr_bool(NULL, from->integer != 0);
    case PS_ATTRIBUTE_STRING:
      if (!from->string) reject(add, "a string attribute is NULL");
      return attr_string(NULL, arena_string(store, from->string, strlen(from->string)));
    case PS_ATTRIBUTE_LIST: break;
    default: reject(add, "an attribute is of kind %d, which the program text does not have", (int)from->kind);
  }
  if (depth == MAX_NESTING) reject(add, "lists may nest at most %d deep", MAX_NESTING);
  check_array(add, from->items, from->item_count, MAX_OPS, "items in a list");
  attr *items = arena_alloc(store, from->item_count, sizeof *items);
  for (size_t i = 0; i < from->item_count; i++) items[i] = copy_attribute(add, &from->items[i], depth + 1);
  return (attr){.kind = ATTR_LIST, .count = (int)from->item_count, .items = items};
}

static role role_of(const addition *add, const attr *mark) {
  for (role known = ROLE_FORWARD; mark->kind == ATTR_STRING && known <= ROLE_OPTIMIZE; known++)
    if (strcasecmp(mark->string, role_name(known)) == 0) return known;
  reject(add, "role must be \"forward\", \"backward\" or \"optimize\"");
}

static int stage_of(const addition *add, const attr *mark) {
  if (mark->kind == ATTR_INT && mark->integer >= 0 && mark->integer < MAX_STAGES) return (int)mark->integer;
  reject(add, "stage must be an integer from 0 to %d", MAX_STAGES - 1);
}

static const char *spell_key(const addition *add, const char *key) {
  const attr_spec *spec = key ? op_attr_spec(add->header.kind, key) : NULL;
  if (spec) return spec->key;
  if (key && strcasecmp(key, "role") == 0) return "role";
  return key && strcasecmp(key, "stage") == 0 ? "stage" : copy_word(add, key);
}

static void copy_attributes(addition *add) {
  size_t count = add->given.attribute_count;
  check_array(add, add->given.attributes, count, MAX_RESULTS, "attributes");
  attr *attrs = arena_alloc(add->m->store, count, sizeof *attrs);
  name_map keys = {.arena = add->scratch};
  for (int i = 0; i < (int)count; i++) {
    attr copy = copy_attribute(add, &add->given.attributes[i], 0);
    copy.key = spell_key(add, add->given.attributes[i].key);
    if (name_map_add(&keys, copy.key, i) != i) reject(add, "the attribute '%s' is given twice", copy.key);
    if (strcmp(copy.key, "role") == 0)
      add->header.role = role_of(add, &copy);
    else if (strcmp(copy.key, "stage") == 0)
      add->header.stage = stage_of(add, &copy);
    else
      attrs[add->header.attr_count++] = copy;
  }
  add->header.attrs = attrs;
}

static const type *copy_type(const addition *add, const ps_type *from) {
  if ((unsigned)from->dtype >= PS_OTHER_DTYPE) reject(add, "%d is not an element type", (int)from->dtype);
  check_array(add, from->shape, (size_t)from->rank, MAX_RANK, "axes");
  type t = {.dtype = (dtype)from->dtype, .rank = from->rank};
  for (int i = 0; i < t.rank; i++) {
    if (from->shape[i] < 0) reject(add, "a size cannot be negative: shapes are static");
    t.dims[i] = from->shape[i];
  }
  return arena_copy(add->scratch, &t, 1, sizeof t);
}

static const type *const *copy_types(const addition *add) {
  if (!add->given.result_types || !add->given.result_count) return NULL;
  const type **types = arena_alloc(add->scratch, add->given.result_count, sizeof *types);
  for (size_t i = 0; i < add->given.result_count; i++) types[i] = copy_type(add, &add->given.result_types[i]);
  return types;
}

/* An op's names are indexed only when the next one comes, so one that fails leaves none behind. */
static const name_map *index_names(module *m) {
  if (!m->name_index) {
    m->name_index = arena_alloc(m->tables, 1, sizeof *m->name_index);
    m->name_index->names.arena = m->tables;
  }
  struct name_index *index = m->name_index;
  for (; index->count < m->value_count; index->count++)
    name_map_add(&index->names, m->values[index->count].name, index->count);
  return &index->names;
}

static const char *copy_name(const addition *add, const char *name) {
  size_t length = strspn(name, WORD_LETTERS "@");
  if (!length || name[length] || length > (strchr(name, '@') ? 2 : 1) * (size_t)MAX_NAME)
    reject(add, "the name '%.200s' must be 1 to %d letters, digits, '_' and '.'", name, MAX_NAME);
  return arena_string(add->m->store, name, length);
}

static const char *const *name_results(const addition *add) {
  const name_map *taken = index_names(add->m);
  name_map own = {.arena = add->scratch};
  const char **names = arena_alloc(add->scratch, add->given.result_count, sizeof *names);
  for (int i = 0; i < (int)add->given.result_count; i++) {
    const char *given = add->given.result_names ? add->given.result_names[i] : NULL;
    int v = add->m->value_count + i;
    names[i] = given ? copy_name(add, given) : arena_format(add->m->store, "_%d", v);
    for (int tries = 1; name_map_get(taken, names[i]) >= 0 || name_map_add(&own, names[i], i) != i; tries++) {
      if (given) reject(add, "%%%s is already defined; give this result another name", given);
      names[i] = arena_format(add->m->store, "_%d.%d", v, tries);
    }
  }
  return names;
}

static void check_args(const addition *add) {
  check_array(add, add->given.args, add->given.arg_count, MAX_OPS, "arguments");
  for (size_t i = 0; i < add->given.arg_count; i++)
    if (add->given.args[i] < 0 || add->given.args[i] >= add->m->value_count)
      reject(add, "argument %zu is value %d, but the module has %d so far", i, add->given.args[i],
             add->m->value_count);
}

static int add_op(arena *scratch, module *m, const ps_op *given) {
  addition add = {.m = m, .scratch = scratch};
  read_options(scratch->context, &add.given, sizeof add.given, given);
  if (!add.given.name) fail(scratch->context, PS_ERROR_USAGE, "an op needs a name");
  if (!module_is_native(m))
    fail(scratch->context, PS_ERROR_USAGE, "ops cannot be added to a %s program", m->dialect->name);
  name_op(&add);
  check_args(&add);
  check_array(&add, &add, add.given.result_count, MAX_RESULTS, "results");
  copy_attributes(&add);
  return build_op(m, &(op_draft){add.header, add.given.args, (int)add.given.arg_count, name_results(&add),
                                 (int)add.given.result_count, copy_types(&add)});
}

ps_status ps_module_add_op(ps_module *m, const ps_op *given, ps_value *first_result) {
  const int ops = m->op_count, values = m->value_count, args = m->arg_count;
  trap t;
  if (TRAP(module_context(m), &t)) {
    int first = add_op(&t.scratch, m, given);
    if (first_result) *first_result = first;
  } else {
    m->op_count = ops, m->value_count = values, m->arg_count = args;
  }
  return trap_close(&t);
}

ps_status ps_module_create(ps_context *context, const char *name, ps_module **result) {
  trap t;
  *result = NULL;
  if (TRAP(context, &t)) {
    arena *store = arena_new(&t.scratch);
    source text = {.name = arena_format(store, "%s", name ? name : "<module>")};
    *result = module_new(store, &native_dialect, arena_copy(store, &text, 1, sizeof text));
    arena_detach(store);
  }
  return trap_close(&t);
}
