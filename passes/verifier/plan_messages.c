#include "passes/verifier/plan_messages.h"

#include <string.h>

static void add_message(arena *a, message_list *list, message added) {
  list->items = arena_grow(a, list->items, (size_t)list->count, sizeof added);
  list->items[list->count++] = added;
}

static message_list list_program(arena *a, const module *m) {
  message_list list = {0};
  for (int i = 0; i < m->op_count; i++) {
    const op *o = &m->ops[i];
    if (!(o->traits & (TRAIT_SENDS | TRAIT_RECEIVES))) continue;
    bool sends = o->traits & TRAIT_SENDS;
    if (sends ? !o->arg_count || op_args(m, o)[0] == NO_VALUE : !o->result_count)
      fail_at(a->context, op_location(m, o), "%s has no value to %s", o->name, sends ? "send" : "receive");
    const type *t = sends ? arg_type(m, o, 0) : result_type(m, o, 0);
    add_message(a, &list, (message){sends, m->dialect->address(m, o), t, m, o});
  }
  return list;
}

/* A message is in its own job where the stage has such jobs, and else in the compute job. */
static void imply(arena *a, plan_messages *all, unsigned types, int stage, job_type own) {
  bool sends = own == JOB_SEND_FORWARD || own == JOB_SEND_BACKWARD, forward = own <= JOB_SEND_FORWARD;
  int peer = stage + (sends == forward ? 1 : -1);
  const ps_plan *plan = all->plan;
  if (peer < 0 || peer == plan->stage_count || plan->stage_rank[peer] == plan->stage_rank[stage]) return;
  message implied = {.sends = sends, .address = {peer, -1, forward ? "activations" : "gradients"}};
  message_list *lists = all->implied + stage * JOB_TYPE_COUNT;
  bool has_own = types & (1U << own);
  add_message(a, &lists[has_own ? own : forward ? JOB_FORWARD : JOB_BACKWARD], implied);
  if (!has_own && !forward) add_message(a, &lists[JOB_BACKWARD_B], implied);
}

plan_messages list_plan_messages(arena *a, const ps_plan *plan) {
  plan_messages all = {.plan = plan};
  if (plan->kind == PLAN_OF_JOBS) {
    const unsigned *types = plan_job_types(a, plan);
    all.implied = arena_alloc(a, (size_t)plan->stage_count * JOB_TYPE_COUNT, sizeof *all.implied);
    for (int stage = 0; stage < plan->stage_count; stage++)
      for (job_type t = 0; t < JOB_TYPE_COUNT; t++)
        if (job_is_message(t)) imply(a, &all, types[stage], stage, t);
    return all;
  }
  all.of_programs = arena_alloc(a, (size_t)plan->rank_count, sizeof *all.of_programs);
  for (int r = 0; r < plan->rank_count; r++) {
    const rank_plan *rank = &plan->ranks[r];
    all.of_programs[r] = arena_alloc(a, (size_t)rank->program_count, sizeof(message_list));
    for (int p = 0; p < rank->program_count; p++)
      all.of_programs[r][p] = list_program(a, rank->programs[p].body);
  }
  return all;
}

const message_list *messages_of_job(const plan_messages *all, int rank_index, job j) {
  if (all->implied) return &all->implied[j.stage * JOB_TYPE_COUNT + (int)j.type];
  return &all->of_programs[rank_index][plan_program_index(all->plan, j)];
}

static job job_at(message_site site) { return site.rank->jobs.items[site.job_index]; }

const char *describe_site(arena *a, message_site site) {
  const message *m = site.message;
  writer out = {.arena = a};
  write_format(&out, "rank %d, in job %d, %s, %s ", site.rank->rank, site.job_index,
               describe_job(a, job_at(site)), m->sends ? "sends" : "receives");
  if (m->address.tag)
    write_text(&out, m->address.tag);
  else
    write_format(&out, "%%%s", m->m->values[m->sends ? op_args(m->m, m->op)[0] : m->op->first_result].name);
  if (m->type) write_format(&out, " (%s)", describe_type(a, m->type));
  write_format(&out, " %s %s %d", m->sends ? "to" : "from", m->address.ring < 0 ? "stage" : "peer",
               m->address.peer);
  if (m->address.ring >= 0) write_format(&out, " of ring %d", m->address.ring);
  return writer_text(&out);
}

static const char *find_difference(message_site send, message_site receive) {
  const message *sent = send.message, *received = receive.message;
  job from = job_at(send), to = job_at(receive);
  if (sent->address.tag && received->address.tag && strcmp(sent->address.tag, received->address.tag) != 0)
    return "value";
  if (from.micro_batch != to.micro_batch || (from.type == JOB_OPT) != (to.type == JOB_OPT))
    return "micro-batch";
  if (sent->address.ring < 0 && (sent->address.peer != to.stage || received->address.peer != from.stage))
    return "stage";
  if (!sent->type || type_equal(sent->type, received->type)) return NULL;
  if (sent->type->dtype != received->type->dtype) return "type";
  return type_count(sent->type) != type_count(received->type) ? "size" : "shape";
}

void require_match(arena *a, message_site send, message_site receive) {
  const char *difference = find_difference(send, receive);
  if (difference)
    fail(a->context, PS_ERROR_PROOF,
         "mismatched messages: these two meet, since messages match by order alone, but differ in %s\n  %s\n "
         " %s",
         difference, describe_site(a, send), describe_site(a, receive));
}
