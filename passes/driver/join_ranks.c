/* The jobs of micro-batch 0 are read into one program, in which each receive is the value that was sent. From
 * there on the way is that of any whole program. */
#include "passes/driver/join_ranks.h"

#include <stdlib.h>

#include "passes/autodiff/promote.h"
#include "passes/compile/prove.h"
#include "passes/order/gradient_order.h"
#include "passes/order/order_messages.h"
#include "passes/paddle/lower.h"
#include "passes/split/lost_gradients.h"
#include "passes/split/messages.h"
#include "passes/split/roles.h"
#include "passes/split/split.h"
#include "passes/timing/simulate.h"
#include "passes/verifier/rings.h"

/* A job being read. */
typedef struct reading {
  job job;
  int rank;
  const module *m;
  lowered **map;
  int next_op, next_message;
} reading;

typedef struct joiner {
  lowering l;
  const ps_plan *plan;
  ring_traffic traffic;
  lowered **sent;  /* for each message */
  name_map *names; /* for each rank: indices into `named` */
  lowered **named;
  int named_count;
  refusals refused;
  bool *in_weight_half; /* for each op that was read, which is the origin of those made for it */
  int origins;
} joiner;

static lowered *find_named(const joiner *j, int rank, const char *name) {
  int index = name_map_get(&j->names[rank], name);
  return index < 0 ? NULL : j->named[index];
}

static void add_named(joiner *j, int rank, const char *name, lowered *x) {
  j->named = arena_grow(j->l.scratch, j->named, (size_t)j->named_count, sizeof *j->named);
  j->named[j->named_count] = x;
  name_map_add(&j->names[rank], name, j->named_count++);
}

static void copy_our_op(lowering *l) {
  op header = *l->op;
  int *args = arena_ints(l->scratch, (size_t)header.arg_count, NO_VALUE);
  for (int i = 0; i < header.arg_count; i++) args[i] = tensor_operand(l, i);
  header.role = l->place.role;
  header.stage = l->place.stage;
  header.origin = l->place.origin;
  module_add_op(l->out, &header, args, header.arg_count);
  for (int i = 0; i < header.result_count; i++) {
    const value *v = &l->m->values[header.first_result + i];
    give_record(l, i, (lowered){.type = v->type, .value = module_add_result(l->out, v->name, v->type)});
  }
}

/* Our programs name their values, and may change one in place once it is sent. So each end of a message is a
 * copy, on its own stage and under its own name. */
static lowered *copy_here(lowering *l, const lowered *x, const char *name) {
  int v = build_value(l->out, op_like(OP_STOP_GRADIENT, &l->place), VALUES(x->value), name, NULL);
  return arena_copy(l->scratch, &(lowered){.type = x->type, .value = v}, 1, sizeof(lowered));
}

/* `run` knows a parameter by its name alone. */
static void require_own_name(const joiner *j, const reading *r, const char *name) {
  for (int other = 0; other < j->plan->rank_count; other++) {
    const lowered *x = other == r->rank ? NULL : find_named(j, other, name);
    if (x && x->value != NO_VALUE && (value_op(j->l.out, x->value)->traits & TRAIT_PERSISTS))
      fail_at(j->l.scratch->context, op_location(r->m, j->l.op),
              "ranks %d and %d both declare %%%s, and each could change its own; give them different names",
              other, r->rank, name);
  }
}

static void read_take(joiner *j, reading *r, const char *name) {
  lowering *l = &j->l;
  lowered *x = find_named(j, r->rank, name);
  if (!x && !is_paddle(r->m))
    fail_at(l->scratch->context, op_location(r->m, l->op),
            "%s comes from outside the plan, so the plan cannot run", name);
  r->map[l->op->first_result] = x ? x : lower_paddle_external(l, name);
}

/* False for a receive whose send has yet to be read. */
static bool read_message(joiner *j, reading *r) {
  lowering *l = &j->l;
  int partner = j->traffic.items[r->next_message].partner;
  if (partner == NO_MESSAGE)
    fail(l->scratch->context, PS_ERROR_INPUT,
         "%s, but the plan has no other rank; give --pp and every rank's plan",
         describe_site(l->scratch, j->traffic.items[r->next_message].site));
  bool sends = l->op->traits & TRAIT_SENDS;
  if (!sends && !j->sent[partner]) return false;
  int v = sends ? op_args(r->m, l->op)[0] : l->op->first_result;
  lowered *x = sends ? snapshot(l, lowered_operand(l, 0)) : j->sent[partner];
  if (!is_paddle(r->m) && x->value != NO_VALUE) x = copy_here(l, x, r->m->values[v].name);
  *(sends ? &j->sent[r->next_message] : &r->map[v]) = x;
  r->next_message++;
  return true;
}

static void turn_to(joiner *j, const reading *r) {
  lowering *l = &j->l;
  l->m = r->m;
  l->map = r->map;
  l->op = &r->m->ops[r->next_op];
  l->place = op_like(OP_OPAQUE, l->op);
  l->place.role = role_of_job(r->job.type);
  l->place.stage = r->job.stage;
  l->place.origin = j->origins;
  j->in_weight_half = arena_grow(l->scratch, j->in_weight_half, (size_t)j->origins, sizeof(bool));
  j->in_weight_half[j->origins++] = r->job.type == JOB_BACKWARD_W;
}

/* Reads to the job's end, or to a receive that has to wait. Returns whether it got anywhere. */
static bool read_on(joiner *j, reading *r) {
  int start = r->next_op;
  for (; r->next_op < r->m->op_count; r->next_op++) {
    turn_to(j, r);
    const op *o = j->l.op;
    int shared = op_shared_value(r->m, o);
    const char *name = shared == NO_VALUE ? NULL : r->m->dialect->shared_name(r->m, o);
    if (o->traits & (TRAIT_SENDS | TRAIT_RECEIVES)) {
      if (!read_message(j, r)) break;
    } else if (o->traits & TRAIT_TAKES) {
      read_take(j, r, name);
    } else if ((o->traits & TRAIT_NAMED) && find_named(j, r->rank, name)) {
      r->map[shared] = find_named(j, r->rank, name);
    } else if (!(o->traits & TRAIT_KEEPS)) {
      if (name && (o->traits & TRAIT_PERSISTS) && !is_paddle(r->m)) require_own_name(j, r, name);
      is_paddle(r->m) ? lower_paddle_op(&j->l, &j->refused) : copy_our_op(&j->l);
    }
    if (name) add_named(j, r->rank, name, r->map[shared]);
  }
  return r->next_op > start;
}

static void require_finished(const joiner *j, const reading *r) {
  if (r->next_op < r->m->op_count)
    fail(j->l.scratch->context, PS_ERROR_INPUT,
         "%s, which is sent later in the pipeline; run cannot reorder that",
         describe_site(j->l.scratch, j->traffic.items[r->next_message].site));
}

static int compare_readings(const void *left, const void *right) {
  const job *a = &((const reading *)left)->job, *b = &((const reading *)right)->job;
  int64_t first = time_of_part((part){.stage = a->stage, .type = a->type, .piece = a->piece}),
          second = time_of_part((part){.stage = b->stage, .type = b->type, .piece = b->piece});
  return first != second ? (first < second ? -1 : 1) : a->stage - b->stage;
}

/* In the order in which a micro-batch meets them, with every rank's opt last. */
static reading *list_readings(const joiner *j, int *count) {
  arena *a = j->l.scratch;
  reading *readings = NULL;
  for (int r = 0, messages = 0; r < j->plan->rank_count; r++) {
    const rank_plan *rank = &j->plan->ranks[r];
    for (const job *each = rank->jobs.items; each < rank->jobs.items + rank->jobs.count; each++) {
      const module *m = rank->programs[plan_program_index(j->plan, *each)].body;
      if (each->micro_batch == 0) {
        readings = arena_grow(a, readings, (size_t)*count, sizeof *readings);
        readings[(*count)++] =
            (reading){*each, r, m, arena_alloc(a, (size_t)m->value_count, sizeof(lowered *)), 0, messages};
      }
      messages += messages_of_job(&j->traffic.messages, r, *each)->count;
    }
  }
  if (readings) qsort(readings, (size_t)*count, sizeof *readings, compare_readings);
  return readings;
}

/* Called between the forward and the backward pass. Without better evidence, the loss is the last number that
 * the forward pass computes. */
static const lowered *find_loss(const joiner *j, const reading *readings, int count) {
  const lowered *named = NULL, *last = NULL;
  int best = 1;
  bool trains = false;
  for (const reading *r = readings; r < readings + count; r++) {
    if (r->job.stage != j->plan->stage_count - 1 || r->job.type == JOB_OPT || !is_paddle(r->m)) continue;
    for (const op *o = r->m->ops; o < r->m->ops + r->m->op_count; o++) {
      trains |= o->traits & TRAIT_GRADIENT;
      const lowered *x = o->result_count && o->arg_count ? r->map[o->first_result] : NULL;
      if (x && x->value != NO_VALUE && type_count(x->type) == 1 && x->type->dtype == DTYPE_F32) last = x;
      int evidence = paddle_loss_evidence(r->m, o);
      if (evidence < best || (evidence == best && named && !r->next_op)) continue;
      const op *maker = value_op(r->m, op_args(r->m, o)[0]);
      x = maker->traits & TRAIT_TAKES ? find_named(j, r->rank, r->m->dialect->shared_name(r->m, maker))
                                      : r->map[op_args(r->m, o)[0]];
      if (!x || x->value == NO_VALUE) continue;
      named = x;
      best = evidence;
    }
  }
  return named ? named : trains ? last : NULL;
}

/* A step's loss is the mean over its micro-batches. */
static int add_tally(joiner *j, const lowered *loss) {
  lowering *l = &j->l;
  l->place.role = ROLE_FORWARD;
  l->place.stage = j->plan->stage_count - 1;
  int tally = build_value(l->out, op_like(OP_STATE, &l->place), NULL, 0, "@tally",
                          module_type(l->out, &(type){.dtype = DTYPE_F64, .rank = 1, .dims = {2}}));
  build_value(l->out, op_like(OP_TALLY, &l->place), VALUES(loss->value, emit_number(l, DTYPE_F32, 1), tally),
              NULL, NULL);
  return tally;
}

static void read_all(joiner *j) {
  int count = 0, tally = NO_VALUE;
  reading *readings = list_readings(j, &count), *r = readings, *end = readings + count;
  for (role phase = ROLE_FORWARD; phase < ROLE_OPTIMIZE; phase++) {
    for (; role_of_job(r->job.type) == phase; r++) {
      read_on(j, r);
      require_finished(j, r);
    }
    const lowered *loss = phase == ROLE_FORWARD ? find_loss(j, readings, count) : NULL;
    if (loss) tally = add_tally(j, loss);
  }
  op report = op_blank(OP_REPORT);
  report.role = ROLE_OPTIMIZE;
  if (tally != NO_VALUE) build_value(j->l.out, report, VALUES(tally), NULL, NULL);
  for (bool moved = true; moved;) {
    moved = false;
    for (reading *opt = r; opt < end; opt++) moved |= read_on(j, opt);
  }
  for (; r < end; r++) require_finished(j, r);
}

static module *without_unused_ops(arena *a, const module *m) {
  bool *needed = arena_alloc(a, (size_t)m->op_count, sizeof *needed);
  for (int i = m->op_count - 1; i >= 0; i--) {
    const op *o = &m->ops[i];
    needed[i] |= !o->result_count || o->kind == OP_PARAM || o->kind == OP_OPAQUE;
    for (int k = 0; needed[i] && k < o->arg_count; k++) needed[m->values[op_args(m, o)[k]].op] = true;
  }
  module *out = module_derive(m->store, m);
  int *map = arena_ints(a, (size_t)m->value_count, NO_VALUE);
  for (int i = 0; i < m->op_count; i++)
    if (needed[i]) module_copy_op(out, m, &m->ops[i], map);
  return out;
}

static void list_jobs(arena *a, const ps_plan *plan, ps_plan *joined) {
  pipeline *computing = pipeline_like(a, pipeline_of_plan(a, plan));
  for (const rank_plan *rank = plan->ranks; rank < plan->ranks + plan->rank_count; rank++) {
    job_list jobs = with_gradients_in_order(a, rank->jobs, plan->stage_count);
    for (const job *j = jobs.items; j < jobs.items + jobs.count; j++)
      if (job_computes(j->type) && j->piece <= 1) add_job(computing, j->type, j->stage, j->micro_batch);
  }
  const stage_costs *costs = unit_costs(a, plan->stage_count);
  if (!simulate(a, computing, costs)->finishes)
    fail(a->context, PS_ERROR_PROOF, "deadlock: the stages of these job lists wait for each other");
  pipeline *ordered = order_messages(a, computing, costs);
  add_opt_jobs(ordered);
  plan_set_size(joined, plan->stage_count, plan->rank_count);
  for (int stage = 0; stage < plan->stage_count; stage++) joined->stage_rank[stage] = plan->stage_rank[stage];
  for (int r = 0; r < plan->rank_count; r++)
    for (int i = 0; i < ordered->jobs[r].count; i++)
      job_list_add(joined->arena, &joined->ranks[r].jobs, ordered->jobs[r].items[i]);
}

/* What the plan had in backward_w stays there. */
static void split_again(const joiner *j, ps_plan *joined, rank_plan *rank, const module *m) {
  arena *a = j->l.scratch;
  int *stages = arena_ints(a, (size_t)m->op_count, NO_STAGE);
  for (int i = 0; i < m->op_count; i++) stages[i] = m->ops[i].stage;
  part *parts = assign_parts(a, joined, rank, m, find_roles(a, m), stages);
  for (int i = 0; i < m->op_count; i++)
    if (parts[i].type == JOB_BACKWARD_B && m->ops[i].origin != NO_OP && j->in_weight_half[m->ops[i].origin])
      parts[i].type = JOB_BACKWARD_W;
  split_into_programs(joined, rank, m, parts);
}

ps_plan *join_ranks(arena *parent, const ps_plan *plan, bool has_weights) {
  if (plan->rank_count < plan->layout.pp)
    fail(parent->context, PS_ERROR_INPUT, "the plans of %d of the %d ranks are missing; give every rank's",
         plan->layout.pp - plan->rank_count, plan->layout.pp);
  ps_plan *joined = plan_new(parent, PLAN_OF_PROGRAM, &plan->layout);
  arena *a = arena_new(joined->arena);
  joiner j = {.l = {.scratch = a,
                    .out = module_new(joined->arena, &native_dialect, NULL),
                    .place = op_blank(OP_OPAQUE)},
              .plan = plan,
              .traffic = match_by_ring(a, plan),
              .names = arena_alloc(a, (size_t)plan->rank_count, sizeof *j.names),
              .refused.causes.arena = a};
  j.named = arena_grow(a, NULL, 0, sizeof *j.named);
  j.sent = arena_alloc(a, (size_t)j.traffic.count, sizeof *j.sent);
  for (int r = 0; r < plan->rank_count; r++) j.names[r].arena = a;
  read_all(&j);
  report_refusals(&j.refused);
  for (int r = 0; r < plan->rank_count; r++) {
    const char *lost = find_lost_gradients(a, plan, &plan->ranks[r]);
    if (lost) fail(a->context, PS_ERROR_INPUT, "%s", lost);
  }
  if (!has_weights && is_paddle(plan->ranks->programs->body))
    notify(a->context, PS_WARNING, (location){0},
           "Paddle keeps starting values in its startup program, so without --weights matrices are random, "
           "and vectors and the learning rate are 0");
  list_jobs(a, plan, joined);
  module **ranks =
      insert_messages(joined->arena, promote(joined->arena, without_unused_ops(a, j.l.out)), joined);
  for (int r = 0; r < plan->rank_count; r++) split_again(&j, joined, &joined->ranks[r], ranks[r]);
  arena_free(a);
  prove_plan(joined);
  return joined;
}
