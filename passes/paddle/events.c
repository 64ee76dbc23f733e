/* Paddle's executor orders streams only within a job. Between jobs it needs named events. */
#include <string.h>

#include "ir/name_map.h"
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

static void wait_for(arena *store, op *o, const char *event) {
  const attr *earlier = op_attr(o, "events_to_wait");
  attr *events = arena_alloc(store, earlier ? (size_t)earlier->count + 1 : 1, sizeof *events);
  int count = 0;
  for (int i = 0; earlier && i < earlier->count; i++)
    if (earlier->items[i].kind == ATTR_STRING && strcmp(earlier->items[i].string, event) != 0)
      events[count++] = earlier->items[i];
  events[count++] = attr_string(NULL, event);
  op_set_attr(store, o, (attr){.key = "events_to_wait", .kind = ATTR_LIST, .count = count, .items = events});
}

static void add_waits(arena *a, const sub_program *program, const name_map *names, const maker *makers) {
  module *m = program->body;
  bool *seen = arena_alloc(a, (size_t)m->value_count, sizeof *seen);
  for (op *user = m->ops; user < m->ops + m->op_count; user++) {
    for (int k = 0; k < user->arg_count; k++) {
      int v = op_args(m, user)[k];
      if (v == NO_VALUE || seen[v] || !(value_op(m, v)->traits & TRAIT_TAKES)) continue;
      seen[v] = true;
      const char *name = m->dialect->shared_name(m, value_op(m, v));
      int made = name_map_get(names, name);
      if (made >= 0 && needs_event(makers[made], program, user))
        wait_for(m->store, user, record(m->store, makers[made].op, name));
    }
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
