#include "ir/plan/program_facts.h"

#include <string.h>

#include "ir/base/name_map.h"
#include "ir/dialect.h"

/* A plan of one rank knows only its own stages; of Paddle's schedules, only ZBVPP does not go round the
 * ranks. */
static int rank_of_stage(const ps_plan *plan, int stage) {
  int ranks = plan->layout.pp;
  if (stage < 0 || stage >= plan->stage_count) return -1;
  if (plan->stage_rank[stage] >= 0) return plan->stage_rank[stage];
  return strcmp(plan->layout.schedule, "zbvpp") == 0 && stage / ranks % 2 ? ranks - 1 - stage % ranks
                                                                          : stage % ranks;
}

/* A ring does not say which ranks it joins. The only one in its direction must lead to the neighbour. */
static int peer_of(const ps_plan *plan, const sub_program *program, const op *o) {
  const module *m = program->body;
  message_address address = m->dialect->address(m, o);
  if (address.ring < 0) return rank_of_stage(plan, address.peer);
  if (op_attr(o, "peer_rank")) return (int)op_int(o, "peer_rank");
  unsigned way = o->traits & (TRAIT_SENDS | TRAIT_RECEIVES);
  for (const op *other = m->ops; other < m->ops + m->op_count; other++)
    if ((other->traits & way) && m->dialect->address(m, other).ring != address.ring) return -1;
  bool goes_up = (program->type <= JOB_SEND_FORWARD) == (way == TRAIT_SENDS);
  return program->type == JOB_OPT ? -1 : rank_of_stage(plan, program->stage + (goes_up ? 1 : -1));
}

message_fact *list_program_messages(arena *a, const ps_plan *plan, const sub_program *program, int *count) {
  const module *m = program->body;
  message_fact *facts = NULL;
  name_map ways = {.arena = a};
  int *so_far = arena_ints(a, (size_t)m->op_count, 0);
  *count = 0;
  for (const op *o = m->ops; o < m->ops + m->op_count; o++) {
    bool sends = o->traits & TRAIT_SENDS;
    if (!(sends ? o->arg_count : (o->traits & TRAIT_RECEIVES) && o->result_count)) continue;
    int v = sends ? op_args(m, o)[0] : o->first_result;
    if (v == NO_VALUE) continue;
    message_address address = m->dialect->address(m, o);
    const char *name = address.tag;
    if (!name) { /* both ends can count */
      int known = (int)ways.count,
          way = name_map_add(&ways, arena_format(a, "%d %d %d", sends, address.ring, address.peer), known);
      name = address.ring < 0 ? arena_format(a, "message%d", so_far[way]++)
                              : arena_format(a, "ring%d.%d", address.ring, so_far[way]++);
    }
    facts = arena_grow(a, facts, (size_t)*count, sizeof *facts);
    facts[(*count)++] = (message_fact){sends, peer_of(plan, program, o), name, value_type(m, v), v};
  }
  return facts;
}

static void write_dtype_and_shape(writer *out, const type *t) {
  write_text(out, "\"dtype\": ");
  write_json_string(out, t->dtype == DTYPE_OTHER ? t->spelling : dtype_name(t->dtype));
  write_text(out, ", \"shape\": [");
  for (int i = 0; i < t->rank; i++) {
    if (i) write_text(out, ", ");
    write_int(out, t->dims[i]);
  }
  write_text(out, "]");
}

static void write_number_or_null(writer *out, int64_t number) {
  if (number < 0)
    write_text(out, "null");
  else
    write_int(out, number);
}

static void write_messages(writer *out, const ps_plan *plan, const sub_program *program) {
  arena *a = arena_new(out->arena);
  int count;
  const message_fact *facts = list_program_messages(a, plan, program, &count);
  for (int i = 0; i < count; i++) {
    write_format(out, "%s{\"op\": \"%s\", \"peer_rank\": ", i ? ", " : "", facts[i].sends ? "send" : "recv");
    write_number_or_null(out, facts[i].peer_rank);
    write_text(out, ", \"name\": ");
    write_json_string(out, facts[i].name);
    write_text(out, ", ");
    write_dtype_and_shape(out, facts[i].type);
    write_text(out, ", \"bytes\": ");
    write_number_or_null(out, type_bytes(facts[i].type));
    write_text(out, "}");
  }
  arena_free(a);
}

static void write_shared(writer *out, const module *m, unsigned traits, bool with_types) {
  for (int i = 0, listed = 0; i < m->op_count; i++) {
    int v = m->ops[i].traits & traits ? op_shared_value(m, &m->ops[i]) : NO_VALUE;
    if (v == NO_VALUE) continue;
    if (listed++) write_text(out, ", ");
    write_json_string(out, m->dialect->shared_name(m, &m->ops[i]));
    if (!with_types) continue;
    write_text(out, ": {");
    write_dtype_and_shape(out, value_type(m, v));
    write_text(out, "}");
  }
}

void write_program_facts(writer *out, const ps_plan *plan, const sub_program *program) {
  write_text(out, "\"outputs\": [");
  write_shared(out, program->body, TRAIT_KEEPS | TRAIT_NAMED, false);
  write_text(out, "],\n   \"values\": {");
  write_shared(out, program->body, TRAIT_KEEPS | TRAIT_NAMED | TRAIT_TAKES, true);
  write_text(out, "},\n   \"messages\": [");
  write_messages(out, plan, program);
  write_text(out, "]");
}
