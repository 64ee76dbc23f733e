#include "ir/plan/plan.h"

#include <string.h>

static int setting(ps_context *context, const char *name, int given, int fallback, int most) {
  if (given < 0 || given > most)
    fail(context, PS_ERROR_USAGE, "%s is %d, but must be from 1 to %d", name, given, most);
  return given ? given : fallback;
}

ps_layout layout_read(arena *a, const ps_layout *given) {
  ps_layout layout;
  read_options(a->context, &layout, sizeof layout, given);
  layout.size = sizeof layout;
  layout.pp = setting(a->context, "pp", layout.pp, 1, MAX_STAGES);
  layout.micro_batches =
      setting(a->context, "the number of micro-batches", layout.micro_batches, 1, MAX_MICRO_BATCHES);
  layout.chunks = setting(a->context, "chunks", layout.chunks, 0, MAX_STAGES / layout.pp);
  layout.tp = setting(a->context, "tp", layout.tp, 1, MAX_PROCESSES / layout.pp);
  layout.dp = setting(a->context, "dp", layout.dp, 1, MAX_PROCESSES / layout.pp / layout.tp);
  layout.schedule = arena_format(a, "%s", layout.schedule ? layout.schedule : "1f1b");
  if (layout.objective) layout.objective = arena_format(a, "%s", layout.objective);
  if (layout.costs) layout.costs = arena_format(a, "%s", layout.costs);
  if (layout.hardware) layout.hardware = arena_format(a, "%s", layout.hardware);
  if (layout.network != 0 && !layout.hardware) fail(a->context, PS_ERROR_USAGE, "--network needs --hardware");
  if (layout.cut_forward) layout.cut_forward = arena_format(a, "%s", layout.cut_forward);
  if (layout.cut_backward) layout.cut_backward = arena_format(a, "%s", layout.cut_backward);
  dtype precision = layout.precision ? dtype_named(layout.precision, strlen(layout.precision)) : DTYPE_F32;
  if (precision != DTYPE_F32 && precision != DTYPE_BF16)
    fail(a->context, PS_ERROR_USAGE, "the precision is '%.100s', but must be f32 or bf16", layout.precision);
  layout.precision = precision == DTYPE_BF16 ? "bf16" : NULL;
  if (layout.micro_batch_size < 0 || layout.sequence < 0)
    fail(a->context, PS_ERROR_USAGE, "a micro-batch's size and sequence length cannot be negative");
  if (layout.optimizer) layout.optimizer = arena_format(a, "%s", layout.optimizer);
  if (layout.layers) layout.layers = arena_format(a, "%s", layout.layers);
  layout.ep = setting(a->context, "ep", layout.ep, 0, MAX_PROCESSES);
  if (layout.ep && layout.dp % layout.ep)
    fail(a->context, PS_ERROR_USAGE,
         "--ep %d must divide --dp, which is %d: it is the replicas that share out experts", layout.ep,
         layout.dp);
  if (!(layout.capacity_factor >= 0))
    fail(a->context, PS_ERROR_USAGE, "the capacity factor cannot be negative");
  if (layout.memory_limit < 0) fail(a->context, PS_ERROR_USAGE, "the memory limit cannot be negative");
  return layout;
}

_Static_assert((int)PS_MOST_STAGES == MAX_STAGES && (int)PS_MOST_MICRO_BATCHES == MAX_MICRO_BATCHES &&
                   (int)PS_MOST_PROCESSES == MAX_PROCESSES,
               "the public limits are ours");

ps_plan *plan_new(arena *parent, plan_kind kind, const ps_layout *layout) {
  arena *a = arena_new(parent);
  ps_plan *plan = arena_alloc(a, 1, sizeof *plan);
  *plan = (ps_plan){.arena = a, .kind = kind, .layout = layout_read(a, layout)};
  if (kind == PLAN_OF_RANKS && plan->layout.dp * plan->layout.tp > 1)
    fail(a->context, PS_ERROR_USAGE, "--dp and --tp divide a whole program, but this is one rank's already");
  return plan;
}

void check_plan_size(ps_context *context, int stage_count, int micro_batches) {
  if (stage_count > MAX_STAGES || (int64_t)stage_count * micro_batches > MAX_STAGE_RUNS)
    fail(context, PS_ERROR_INPUT,
         "%d stages with %d micro-batches are past the limit: at most %d stages, and %d in their product",
         stage_count, micro_batches, MAX_STAGES, MAX_STAGE_RUNS);
}

void plan_set_size(ps_plan *plan, int stage_count, int rank_count) {
  check_plan_size(plan->arena->context, stage_count, plan->layout.micro_batches);
  plan->stage_count = stage_count;
  plan->stage_rank = arena_ints(plan->arena, (size_t)stage_count, -1);
  plan->program_at = arena_ints(plan->arena, (size_t)stage_count * JOB_TYPE_COUNT, -1);
  plan->piece_count = arena_ints(plan->arena, (size_t)stage_count * JOB_TYPE_COUNT, 0);
  plan->rank_count = rank_count;
  plan->ranks = arena_alloc(plan->arena, (size_t)rank_count, sizeof *plan->ranks);
  for (int r = 0; r < rank_count; r++) plan->ranks[r] = (rank_plan){.rank = r, .peak_bytes = -1};
}

void ps_plan_destroy(ps_plan *plan) {
  if (plan) arena_free(plan->arena);
}

void job_list_add(arena *a, job_list *jobs, job added) {
  jobs->items = arena_grow(a, jobs->items, (size_t)jobs->count, sizeof *jobs->items);
  jobs->items[jobs->count++] = added;
}

void plan_add_program(ps_plan *plan, rank_plan *rank, sub_program added) {
  rank->programs = arena_grow(plan->arena, rank->programs, (size_t)rank->program_count, sizeof added);
  int at = added.stage * JOB_TYPE_COUNT + (int)added.type;
  if (added.piece <= 1) plan->program_at[at] = rank->program_count;
  plan->piece_count[at] = added.piece;
  rank->programs[rank->program_count++] = added;
}

void rank_add_external(ps_plan *plan, rank_plan *rank, const char *name) {
  rank->externals = arena_grow(plan->arena, rank->externals, (size_t)rank->external_count, sizeof name);
  rank->externals[rank->external_count++] = name;
}

static unsigned *job_types_of(arena *a, const ps_plan *plan, const rank_plan *ranks, int rank_count) {
  unsigned *types = arena_alloc(a, (size_t)plan->stage_count, sizeof *types);
  for (int r = 0; r < rank_count; r++) {
    const job_list *jobs = &ranks[r].jobs;
    for (int i = 0; i < jobs->count; i++) types[jobs->items[i].stage] |= 1U << jobs->items[i].type;
  }
  return types;
}

unsigned *plan_job_types(arena *a, const ps_plan *plan) {
  return job_types_of(a, plan, plan->ranks, plan->rank_count);
}

unsigned *rank_job_types(arena *a, const ps_plan *plan, const rank_plan *rank) {
  return job_types_of(a, plan, rank, 1);
}

const char *job_type_name(job_type type) {
  static const char *const names[JOB_TYPE_COUNT] = {
      [JOB_RECV_FORWARD] = "recv_forward", [JOB_FORWARD] = "forward",
      [JOB_SEND_FORWARD] = "send_forward", [JOB_RECV_BACKWARD] = "recv_backward",
      [JOB_BACKWARD] = "backward",         [JOB_BACKWARD_B] = "backward_b",
      [JOB_BACKWARD_W] = "backward_w",     [JOB_SEND_BACKWARD] = "send_backward",
      [JOB_REDUCE_GRAD] = "reduce_grad",   [JOB_OPT] = "opt"};
  return names[type];
}

const char *job_piece_name(arena *a, job_type type, int piece) {
  return piece ? arena_format(a, "%s(chunk%d)", job_type_name(type), piece - 1) : job_type_name(type);
}

job_type job_type_named(const char *name) {
  job_type type = 0;
  while (type < JOB_TYPE_COUNT && strcmp(job_type_name(type), name) != 0) type++;
  return type;
}

const char *describe_job(arena *a, job j) {
  if (j.type == JOB_OPT) return "opt";
  if (j.type == JOB_REDUCE_GRAD) return arena_format(a, "reduce_grad (stage %d)", j.stage);
  return arena_format(a, "%s (stage %d, micro-batch %d)", job_piece_name(a, j.type, j.piece), j.stage,
                      j.micro_batch);
}
