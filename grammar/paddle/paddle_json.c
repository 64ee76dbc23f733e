/* Paddle's JSON model format. Types and attributes are kept as written, beside what we understand of them. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "grammar/paddle/paddle.h"
#include "grammar/paddle/paddle_builder.h"
#include "ir/base/json_spans.h"

enum { NEWEST_VERSION = 4 };

typedef struct json_reader {
  paddle_builder b;
  const json_document *document;
  writer spelling;
  size_t counted, line_start; /* lines are counted once, as ops come in order */
  int line;
} json_reader;

/* Valid until the next call. */
static const char *spell(json_reader *r, const cJSON *item) {
  r->spelling.length = 0;
  write_json_verbatim(&r->spelling, r->document, item);
  return writer_text(&r->spelling);
}

static const char *keep_string(json_reader *r, const char *string) {
  return arena_string(r->b.store, string, strlen(string));
}

static const cJSON *need_list(const json_reader *r, const cJSON *object, const char *key) {
  return json_list(r->document, json_need(r->document, object, key));
}

/* Such as "a_bool" for {"#": "0.a_bool"}. */
static const char *kind_of(const json_reader *r, const cJSON *item) {
  const char *kind = json_string(r->document, json_need(r->document, item, "#")), *dot = strchr(kind, '.');
  return dot ? dot + 1 : kind;
}

static void locate(json_reader *r, const cJSON *item) {
  const char *text = r->document->source->text;
  size_t offset = json_offset(item);
  for (; r->counted < offset; r->counted++) {
    if (text[r->counted] != '\n') continue;
    r->line++;
    r->line_start = r->counted + 1;
  }
  builder_locate_op(&r->b, r->line, offset < r->line_start ? 0 : (int)(offset - r->line_start) + 1);
}

static void read_dense_type(json_reader *r, const cJSON *item, type *t) {
  const cJSON *element = need_list(r, item, "D")->child, *size;
  if (!element || !cJSON_IsArray(element->next))
    json_fail(r->document, item, "a tensor's type must start with its element type and its sizes");
  const char *kind = kind_of(r, element);
  if (cJSON_GetArraySize(element->next) > MAX_RANK || strncmp(kind, "t_", 2) != 0) return;
  t->dtype = strcmp(kind, "t_ui8") == 0 ? DTYPE_U8 : dtype_named(kind + 2, strlen(kind + 2));
  cJSON_ArrayForEach(size, element->next) {
    double number = json_number(r->document, size);
    t->dims[t->rank++] = number < 0 || number >= (double)MAX_EXACT_INTEGER ? -1 : (int64_t)number;
  }
}

static const type *read_type(json_reader *r, const cJSON *item) {
  const char *kind = kind_of(r, item);
  if (strcmp(kind, "NULL") == 0) return &paddle_json_null_type;
  const char *spelling = spell(r, item);
  type *fresh;
  const type *t = builder_type(&r->b, spelling, r->spelling.length, &fresh);
  if (fresh && strcmp(kind, "t_dtensor") == 0) read_dense_type(r, item, fresh);
  return t;
}

static attr read_value(json_reader *r, const cJSON *item, int depth);

static attr read_items(json_reader *r, const cJSON *list, int depth) {
  if (depth > MAX_NESTING) json_fail(r->document, list, "lists may nest at most %d deep", MAX_NESTING);
  attr *items = arena_alloc(r->b.store, (size_t)cJSON_GetArraySize(list), sizeof *items);
  int count = 0;
  for (const cJSON *item = list->child; item; item = item->next)
    items[count++] = read_value(r, item, depth + 1);
  return (attr){.kind = ATTR_LIST, .count = count, .items = items};
}

static attr read_tagged(json_reader *r, const cJSON *item, int depth) {
  const cJSON *data = json_find(item, "D"), *special = json_find(item, "VD");
  const char *kind = kind_of(r, item);
  if (special) return attr_float(NULL, strtod(json_string(r->document, special), NULL));
  if (!data) return (attr){.kind = ATTR_OTHER};
  attr held = read_value(r, data, depth);
  return strcmp(kind, "a_scalar") == 0 && held.kind == ATTR_LIST && held.count == 2 ? held.items[1] : held;
}

static attr read_value(json_reader *r, const cJSON *item, int depth) {
  if (cJSON_IsBool(item)) return attr_bool(NULL, cJSON_IsTrue(item));
  if (cJSON_IsString(item)) return attr_string(NULL, keep_string(r, item->valuestring));
  if (cJSON_IsArray(item)) return read_items(r, item, depth);
  if (json_find(item, "#")) return read_tagged(r, item, depth);
  if (!cJSON_IsNumber(item)) return (attr){.kind = ATTR_OTHER};
  const char *digits = spell(r, item);
  return strpbrk(digits, ".eE") ? attr_float(NULL, item->valuedouble)
                                : attr_int(NULL, strtoll(digits, NULL, 10));
}

static void read_named_attrs(json_reader *r, const cJSON *list) {
  for (const cJSON *entry = list->child; entry; entry = entry->next) {
    const cJSON *item = json_need(r->document, entry, "AT");
    attr read = read_tagged(r, item, 0);
    read.key = keep_string(r, json_string(r->document, json_need(r->document, entry, "N")));
    read.spelling = keep_string(r, spell(r, item));
    builder_add_attr(&r->b, read);
  }
}

static void read_parameter_fields(json_reader *r, const cJSON *list, int which) {
  static const attr truths[] = {{.kind = ATTR_BOOL}, {.kind = ATTR_BOOL, .integer = 1}};
  int expected = PADDLE_PARAMETER_FLAGS + (which == PADDLE_LIST_A);
  if (cJSON_GetArraySize(list) != expected)
    json_fail(r->document, list, "a parameter's \"%s\" must have %d entries", list->string, expected);
  const cJSON *field = list->child;
  for (int i = 0; i < PADDLE_PARAMETER_FLAGS; i++, field = field->next) {
    const attr *truth = &truths[json_int(r->document, field, 0, 1)];
    builder_add_attr(&r->b, (attr){paddle_parameter_flags[which][i], ATTR_LIST, 1, {.items = truth}, NULL});
  }
  if (field)
    builder_add_attr(&r->b, attr_string("parameter_name", keep_string(r, json_string(r->document, field))));
}

static void read_attrs(json_reader *r, const cJSON *item) {
  paddle_scope *s = r->b.scope;
  for (int i = 0; i < PADDLE_LIST_COUNT; i++) {
    const cJSON *list = json_find(item, paddle_list_keys[i]);
    if (list && s->details.form == PADDLE_PARAMETER && i <= PADDLE_LIST_OA)
      read_parameter_fields(r, json_list(r->document, list), i);
    else if (list)
      read_named_attrs(r, json_list(r->document, list));
    if (list) s->details.lists |= 1U << i;
    s->details.list_ends[i] = s->attr_count;
  }
}

static int64_t read_id(const json_reader *r, const cJSON *item, const char *key) {
  return json_int(r->document, json_need(r->document, item, key), INT32_MIN, INT32_MAX);
}

static void read_result(json_reader *r, const cJSON *item, const char *id_key) {
  int64_t id = read_id(r, item, id_key);
  if (!id) json_fail(r->document, item, "no value can have the id 0, which stands for an absent operand");
  builder_add_result(&r->b, arena_format(r->b.store, "%" PRId64, id));
  builder_add_type(&r->b, read_type(r, json_need(r->document, item, "TT")));
}

static void read_operand(json_reader *r, const cJSON *item) {
  char name[24];
  int64_t id = read_id(r, item, "%");
  int v = builder_find_value(&r->b, name, (size_t)snprintf(name, sizeof name, "%" PRId64, id));
  if (id && v == NO_VALUE)
    json_fail(r->document, item, "the value %s is not defined%s", name,
              id < 0
                  ? "; Paddle drops keyword arguments when it saves JSON, so give the program's printed text"
                  : " before it is used");
  builder_add_operand(&r->b, v);
}

static void read_name(json_reader *r, const cJSON *item) {
  const char *name = json_string(r->document, json_need(r->document, item, "#"));
  if (strcmp(name, "p") == 0) {
    r->b.scope->details.form = PADDLE_PARAMETER;
    name = "builtin.parameter";
  } else if (name[0] >= '0' && name[0] < '0' + PADDLE_DIALECT_COUNT && name[1] == '.') {
    name = arena_format(r->b.scope->op_memory, "%s%s", paddle_dialect_names[name[0] - '0'], name + 1);
  }
  builder_name_op(&r->b, name, strlen(name));
}

static const char *read_other_members(json_reader *r, const cJSON *item) {
  static const char *const known[] = {"#", "A", "DA", "I", "O", "OA", "QA", "regions", NULL};
  writer others = {.arena = r->b.store};
  for (const cJSON *member = item->child; member; member = member->next) {
    const char *const *key = known;
    while (*key && strcmp(*key, member->string) != 0) key++;
    if (*key) continue;
    write_text(&others, ",");
    write_json_string(&others, member->string);
    write_text(&others, ":");
    write_json_verbatim(&others, r->document, member);
  }
  return others.length ? writer_text(&others) : NULL;
}

static void read_block(json_reader *r, const cJSON *block);

static void read_regions(json_reader *r, const cJSON *regions) {
  for (const cJSON *region = regions->child; region; region = region->next) {
    builder_add_region(&r->b, false);
    for (const cJSON *block = need_list(r, region, "blocks")->child; block; block = block->next) {
      builder_open_block(&r->b);
      read_block(r, block);
      builder_close_block(&r->b);
    }
  }
}

static void read_op(json_reader *r, const cJSON *item) {
  locate(r, item);
  read_name(r, item);
  need_list(r, item, "A");
  read_attrs(r, item);
  if (r->b.scope->details.form == PADDLE_PARAMETER) {
    read_result(r, json_need(r->document, item, "O"), "%");
  } else {
    for (const cJSON *each = need_list(r, item, "I")->child; each; each = each->next) read_operand(r, each);
    for (const cJSON *each = need_list(r, item, "O")->child; each; each = each->next)
      read_result(r, each, "%");
  }
  if (json_find(item, "regions")) read_regions(r, need_list(r, item, "regions"));
  r->b.scope->details.other_members = read_other_members(r, item);
  builder_finish_op(&r->b);
}

static void read_inputs(json_reader *r, const cJSON *list, bool keywords) {
  for (const cJSON *item = list->child; item; item = item->next) {
    locate(r, item);
    read_result(r, item, "#");
    read_attrs(r, item);
    const cJSON *key = keywords ? json_need(r->document, item, "key") : NULL;
    builder_finish_input(&r->b, key ? keep_string(r, json_string(r->document, key)) : NULL);
  }
}

static void read_block(json_reader *r, const cJSON *block) {
  read_inputs(r, need_list(r, block, "args"), false);
  if (json_find(block, "kwargs")) read_inputs(r, need_list(r, block, "kwargs"), true);
  for (const cJSON *item = need_list(r, block, "ops")->child; item; item = item->next) read_op(r, item);
}

static const cJSON *only_entry(const json_reader *r, const cJSON *object, const char *key) {
  const cJSON *list = need_list(r, object, key);
  if (!list->child || list->child->next)
    json_fail(r->document, list, "a program's \"%s\" must have one entry", key);
  return list->child;
}

static void read_header(json_reader *r) {
  const json_document *d = r->document;
  const cJSON *header = json_find(d->root, "base_code");
  if (!header)
    json_fail(d, d->root, "this JSON is no program: a model of Paddle's has the key \"base_code\"%s",
              json_find(d->root, "ranks") ? ", and this looks like a plan" : "");
  const cJSON *magic = json_need(d, header, "magic"), *version = json_need(d, header, "version");
  if (strcmp(json_string(d, magic), "pir") != 0) json_fail(d, magic, "\"magic\" must be \"pir\"");
  double number = json_number(d, version);
  if (number < 0 || number > NEWEST_VERSION || number != floor(number))
    json_fail(d, version,
              "version %g of Paddle's model format is unknown; pipesplit reads up to version %d. "
              "Give the program's printed text instead",
              number, NEWEST_VERSION);
  r->b.format->base_code = keep_string(r, spell(r, header));
}

/* The text up to the dump's end, with what precedes the dump blanked, so that places stay true. */
static const source *isolate(arena *a, const source *text, paddle_dump dump) {
  source *isolated = arena_copy(a, &(source){text->name, text->text, dump.end}, 1, sizeof *isolated);
  if (!dump.start) return isolated;
  char *copy = arena_string(a, text->text, dump.end);
  for (size_t i = 0; i < dump.start; i++) copy[i] = copy[i] == '\n' ? '\n' : ' ';
  isolated->text = copy;
  return isolated;
}

module *read_paddle_json(arena *store, const source *text, paddle_dump dump) {
  json_reader r = {.line = 1};
  builder_start(&r.b, store, &paddle_json_dialect, text);
  r.spelling.arena = r.b.scratch;
  r.document = json_parse(r.b.scratch, isolate(r.b.scratch, text, dump));
  json_note_offsets(r.document);
  read_header(&r);
  const cJSON *program = json_need(r.document, r.document->root, "program");
  read_block(&r, only_entry(&r, only_entry(&r, program, "regions"), "blocks"));
  return builder_finish(&r.b);
}
