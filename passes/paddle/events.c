/* Paddle's executor orders streams only within a job. Between jobs it needs named events. */
#include <string.h>

#include "ir/base/name_map.h"
#include "ir/paddle/dialect.h"
#include "passes/paddle/prepare.h"

typedef struct maker {
  const sub_program *program;
  op *op;
} maker;

static bool needs_event(maker from, const sub_program *to, const op *user) {
  job_type type = from.program->type;
  if (type == JOB_RECV_FORWARD) return to->type == JOB_FORWARD;
  if (to->type == JOB_SEND_BACKWARD) return type == JOB_BACKWARD;
  bool pieces_of_one = to->piece && type == to->type && from.program->stage == to->stage;
  return pieces_of_one && strcmp(op_stream(from.op), op_stream(user)) != 0;
}

/* An op records one event, so one that it has already serves. */
static const char *record(arena *store, op *o, const char *name) {
  const char *event = op_string(o, "event_to_record");
  op_set_attr(store, o, attr_bool("force_record_event", true));
  if (event && *event) return event;
  op_set_attr(store, o, attr_string("event_to_record", name));
  return name;
}

typedef struct event_list {
  name_map listed;
  attr *items;
} event_list;

static void list_event(event_list *list, attr event) {
  int count = (int)list->listed.count;
  if (event.kind != ATTR_STRING || name_map_add(&list->listed, event.string, count) != count) return;
  list->items = arena_grow(list->listed.arena, list->items, (size_t)count, sizeof event);
  list->items[count] = event;
}

/* Adds to the events that the op waits for already. */
static void wait_for(arena *store, op *o, const event_list *added) {
  const attr *earlier = op_attr(o, "events_to_wait");
  event_list all = {.listed.arena = added->listed.arena};
  for (int i = 0; earlier && i < earlier->count; i++) list_event(&all, earlier->items[i]);
  for (size_t i = 0; i < added->listed.count; i++) list_event(&all, added->items[i]);
  const attr *events = arena_copy(store, all.items, all.listed.count, sizeof *events);
  op_set_attr(store, o, (attr){"events_to_wait", ATTR_LIST, (int)all.listed.count, {.items = events}, NULL});
}

static void add_waits(arena *a, const sub_program *program, const name_map *names, const maker *makers) {
  module *m = program->body;
  bool *seen = arena_alloc(a, (size_t)m->value_count, sizeof *seen);
  for (op *user = m->ops; user < m->ops + m->op_count; user++) {
    event_list events = {.listed.arena = a};
    for (int k = 0; k < user->arg_count; k++) {
      int v = op_args(m, user)[k];
      if (v == NO_VALUE || seen[v] || !(value_op(m, v)->traits & TRAIT_TAKES)) continue;
      seen[v] = true;
      const char *name = m->dialect->shared_name(m, value_op(m, v));
      int made = name_map_get(names, name);
      if (made >= 0 && needs_event(makers[made], program, user))
        list_event(&events, attr_string(NULL, record(m->store, makers[made].op, name)));
    }
    if (events.items) wait_for(m->store, user, &events);
  }
}

void paddle_record_events(arena *a, rank_plan *rank) {
  name_map names = {.arena = a};
  maker *makers = arena_grow(a, NULL, 0, sizeof *makers);
  for (const sub_program *p = rank->programs; p < rank->programs + rank->program_count; p++) {
    if (p->type != JOB_RECV_FORWARD && p->type != JOB_BACKWARD && !p->piece) continue;
    for (int i = 0; i < p->body->op_count; i++) {
      const op *o = &p->body->ops[i];
      int v = op_shared_value(p->body, o), count = (int)names.count;
      if (v == NO_VALUE || (value_op(p->body, v)->traits & TRAIT_TAKES)) continue;
      if (name_map_add(&names, p->body->dialect->shared_name(p->body, o), count) != count) continue;
      makers = arena_grow(a, makers, (size_t)count, sizeof *makers);
      makers[count] = (maker){p, &p->body->ops[p->body->values[v].op]};
    }
  }
  for (const sub_program *p = rank->programs; names.count && p < rank->programs + rank->program_count; p++)
    if (p->type == JOB_FORWARD || p->type == JOB_SEND_BACKWARD || p->piece) add_waits(a, p, &names, makers);
}
