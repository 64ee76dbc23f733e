#include <string.h>

#include "ir/base/json.h"
#include "ir/dialect.h"
#include "ir/plan/plan.h"
#include "tests/fuzz/mutate.h"

static cJSON *member(const cJSON *object, const char *key) { return cJSON_GetObjectItem(object, key); }

static cJSON *some_child(mutation *m, const cJSON *list) {
  return cJSON_GetArrayItem(list, below(m, cJSON_GetArraySize(list)));
}

static void set(cJSON *object, const char *key, cJSON *value) {
  cJSON_DeleteItemFromObject(object, key);
  if (!cJSON_AddItemToObject(object, key, value)) cJSON_Delete(value);
}

static bytes text_of(const cJSON *program) {
  const char *text = cJSON_GetStringValue(member(program, "text"));
  return text ? (bytes){text, strlen(text)} : (bytes){"", 0};
}

/* Lists the inputs that the new text takes, as the reader requires. */
static void set_text(mutation *m, cJSON *program, bytes text) {
  ps_module *body;
  const char *copy = string_of(m, text);
  set(program, "text", cJSON_CreateString(copy));
  if (ps_module_parse(m->arena->context, "mutant", copy, text.length, &body) != PS_OK) return;
  cJSON *inputs = cJSON_CreateArray();
  for (const op *o = body->ops; o != body->ops + body->op_count; o++)
    if (o->traits & TRAIT_TAKES)
      cJSON_AddItemToArray(inputs, cJSON_CreateString(body->dialect->shared_name(body, o)));
  set(program, "inputs", inputs);
  ps_module_destroy(body);
}

/* Most sub-programs of messages are short or empty. */
static cJSON *some_program(mutation *m, const cJSON *plan) {
  cJSON *one = some_child(m, member(plan, "programs")), *other = some_child(m, member(plan, "programs"));
  return text_of(one).length > text_of(other).length ? one : other;
}

static void insert_at(cJSON *list, int at, cJSON *item) {
  cJSON_AddItemToArray(list, item);
  for (int behind = cJSON_GetArraySize(list) - 1 - at; at >= 0 && behind > 0; behind--)
    cJSON_AddItemToArray(list, cJSON_DetachItemFromArray(list, at));
}

static void change_list(mutation *m, cJSON *list) {
  int count = cJSON_GetArraySize(list), at = below(m, count), how = below(m, 8);
  if (!count) return;
  if (how == 0) cJSON_DeleteItemFromArray(list, at);
  if (how == 1) insert_at(list, below(m, count), cJSON_Duplicate(cJSON_GetArrayItem(list, at), true));
  if (how > 1)
    insert_at(list, how == 2 ? below(m, count) : at + below(m, 5) - 2, cJSON_DetachItemFromArray(list, at));
}

static void change_jobs(mutation *m, cJSON *plan) {
  cJSON *jobs = member(some_child(m, member(plan, "ranks")), "jobs"), *job = some_child(m, jobs);
  switch (below(m, 8)) {
    case 0: set(job, "micro_batch_id", cJSON_CreateNumber(below(m, 4))); break;
    case 1: set(job, "stage", cJSON_CreateNumber(below(m, 4))); break;
    case 2: set(job, "type", cJSON_CreateString(job_type_name(below(m, JOB_TYPE_COUNT)))); break;
    default: change_list(m, jobs);
  }
}

static void drop_type(cJSON *list, const char *name) {
  for (cJSON *item = list ? list->child : NULL, *next; item; item = next) {
    const char *its = cJSON_GetStringValue(member(item, "type"));
    next = item->next;
    if (its && strcmp(its, name) == 0) cJSON_Delete(cJSON_DetachItemViaPointer(list, item));
  }
}

static void drop_job_type(mutation *m, cJSON *plan) {
  const char *name = job_type_name(below(m, JOB_TYPE_COUNT));
  cJSON *rank, *ranks = member(plan, "ranks");
  cJSON_ArrayForEach(rank, ranks) drop_type(member(rank, "jobs"), name);
  drop_type(member(plan, "programs"), name);
}

static void change_program(mutation *m, cJSON *plan) {
  cJSON *program = some_program(m, plan);
  set_text(m, program, mutate_program(m, text_of(program)));
}

/* With the lines that make the values it names, as far as they are declared there. */
static const char *with_declarations(mutation *m, bytes from, const char *line, const char *into) {
  writer out = {.arena = m->arena};
  for (const char *name = strchr(line + (*line == '%'), '%'); name; name = strchr(name + 1, '%')) {
    const char *start = arena_format(m->arena, "%.*s = ", (int)strcspn(name, ",) "), name);
    const char *found = strstr(into, start) ? NULL : strstr(from.start, start);
    if (found) write_format(&out, "%.*s\n", (int)strcspn(found, "\n"), found);
  }
  write_text(&out, line);
  return writer_text(&out);
}

/* Moves or copies an op, such as a message, to another sub-program. */
static void transplant_line(mutation *m, cJSON *plan) {
  cJSON *from = some_program(m, plan), *to = some_child(m, member(plan, "programs"));
  bytes line = some_line(m, text_of(from));
  const char *lines = with_declarations(m, text_of(from), string_of(m, line), text_of(to).start);
  if (below(m, 2)) set_text(m, from, replace_part(m, text_of(from), line, ""));
  bytes text = text_of(to), place = {below(m, 2) ? some_line(m, text).start : text.start + text.length, 0};
  set_text(m, to, replace_part(m, text, place, lines));
}

/* A size, a type or a name, on one stage or on all, so that the sub-programs still agree. */
static void change_everywhere(mutation *m, cJSON *plan) {
  static const char *const elements[] = {"f32", "i64", "i32", "i8", "u8", "bool", "f64", "f16"};
  cJSON *sample = some_program(m, plan), *program, *programs = member(plan, "programs");
  token_kind kind = below(m, TOKEN_OTHER);
  const char *old = string_of(m, some_token(m, text_of(sample), kind));
  const char *with = kind == TOKEN_NUMBER ? some_number(m)
                                          : string_of(m, some_token(m, text_of(some_program(m, plan)), kind));
  if (!below(m, 6)) {
    old = elements[below(m, 2)];
    with = ONE_OF(m, elements);
  }
  bool on_all = below(m, 3);
  cJSON_ArrayForEach(program, programs) {
    if (on_all || cJSON_Compare(member(program, "stage"), member(sample, "stage"), true))
      set_text(m, program, replace_all(m, text_of(program), (bytes){old, strlen(old)}, with));
  }
}

static void change_layout(mutation *m, cJSON *plan) {
  static const char *const flags[] = {"per_rank", "shard_optimizer", "recompute"};
  cJSON *one = some_program(m, plan), *other = some_program(m, plan);
  bytes text = {string_of(m, text_of(one)), text_of(one).length};
  switch (below(m, 5)) {
    case 0: set(member(plan, "layout"), ONE_OF(m, flags), cJSON_CreateBool(below(m, 2))); break;
    case 1: cJSON_DeleteItemFromObject(plan, "mesh"); break;
    case 2: change_list(m, member(plan, "programs")); break;
    case 3: change_list(m, member(some_child(m, member(plan, "ranks")), "stages")); break;
    default: set_text(m, one, text_of(other)); set_text(m, other, text);
  }
}

static bytes mutate_plan(mutation *m, bytes text) {
  static void (*const changes[])(mutation *, cJSON *) = {
      change_jobs,    change_jobs,     change_program,  change_program,    change_program,    change_program,
      change_program, transplant_line, transplant_line, change_everywhere, change_everywhere, change_layout};
  cJSON *plan = (cJSON *)json_parse(m->arena, &(source){"plan", text.start, text.length})->root, *rank;
  do (below(m, 50) ? ONE_OF(m, changes) : drop_job_type)(m, plan);
  while (!below(m, 4));
  cJSON *ranks = member(plan, "ranks");
  cJSON_ArrayForEach(rank, ranks) set(rank, "peak_bytes", cJSON_CreateNull());
  char *printed = cJSON_PrintUnformatted(plan);
  arena_defer(m->arena, cJSON_free, printed);
  return (bytes){printed, strlen(printed)};
}

bytes mutate_plans(mutation *m, bytes text) {
  size_t start = (size_t)below(m, (int)text.length), end = start;
  while (start && text.start[start - 1] != '\f') start--;
  while (end < text.length && text.start[end] != '\f') end++;
  bytes plan = {text.start + start, end - start};
  return replace_part(m, text, plan, mutate_plan(m, plan).start);
}
