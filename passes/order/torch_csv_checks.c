/* Finds the job at fault in a schedule that a person wrote. */
#include "passes/order/torch_csv.h"
#include "passes/timing/simulate.h"

enum { HAS_FORWARD = 1, HAS_INPUT_GRADIENT = 2, HAS_WEIGHT_GRADIENT = 4 };

typedef struct written {
  const pipeline *p;
  const source *text;
  int *const *offsets;
  unsigned char *has; /* [stage * micro_batches + micro_batch] */
} written;

static const char *describe_action(const written *w, job j) {
  return arena_format(w->p->arena, "%s, %s,", torch_action(w->p->arena, j), describe_job(w->p->arena, j));
}

static noreturn void refuse_job(const written *w, int rank, int index, const char *cause) {
  fail_at(w->p->arena->context, location_of_offset(w->text, (size_t)w->offsets[rank][index]), "%s %s",
          describe_action(w, w->p->jobs[rank].items[index]), cause);
}

static unsigned work_of(job_type type) {
  if (type == JOB_FORWARD) return HAS_FORWARD;
  return (type != JOB_BACKWARD_W ? HAS_INPUT_GRADIENT : 0) |
         (type != JOB_BACKWARD_B ? HAS_WEIGHT_GRADIENT : 0);
}

static void check_row(const written *w, int rank) {
  for (int i = 0; i < w->p->jobs[rank].count; i++) {
    job j = w->p->jobs[rank].items[i];
    unsigned char *has = &w->has[j.stage * w->p->micro_batches + j.micro_batch];
    if (*has & work_of(j.type))
      refuse_job(w, rank, i, "repeats work that is earlier in its row; keep one of the two");
    job needed = {j.type == JOB_BACKWARD_W ? JOB_BACKWARD_B : JOB_FORWARD, j.stage, j.micro_batch, 0};
    if (j.type != JOB_FORWARD && !(*has & work_of(needed.type)))
      refuse_job(w, rank, i,
                 arena_format(w->p->arena, "needs %s earlier in its row", torch_action(w->p->arena, needed)));
    *has |= work_of(j.type);
  }
}

static void check_complete(const written *w, int stage) {
  int rank = w->p->stage_rank[stage];
  if (rank < 0)
    fail_at(w->p->arena->context, (location){.source = w->text},
            "stage %d is in no row; stages count from 0, with no gap", stage);
  for (int i = 0; i < w->p->micro_batches; i++) {
    unsigned has = w->has[stage * w->p->micro_batches + i];
    if (has & HAS_WEIGHT_GRADIENT) continue;
    job missing = {!has                       ? JOB_FORWARD
                   : has & HAS_INPUT_GRADIENT ? JOB_BACKWARD_W
                                              : JOB_BACKWARD,
                   stage, i, 0};
    fail_at(w->p->arena->context, location_of_offset(w->text, (size_t)w->offsets[rank][0]),
            "%s is missing from this row; each stage runs micro-batches 0 to %d", describe_action(w, missing),
            w->p->micro_batches - 1);
  }
}

static job stuck_job(const pipeline *p, const timeline *t, int rank) {
  return p->jobs[rank].items[t->ranks[rank].finished];
}

/* Each row is in a possible order by now, so a stuck job waits for the neighbouring stage. */
static int awaited_stage(job stuck) { return stuck.stage + (stuck.type == JOB_FORWARD ? -1 : 1); }

static noreturn void refuse_cycle(const written *w, const timeline *t) {
  enum { MOST_SHOWN = 8 };
  const pipeline *p = w->p;
  int first = 0;
  while (t->ranks[first].finished == p->jobs[first].count) first++;
  for (int i = 0; i < p->rank_count; i++) first = p->stage_rank[awaited_stage(stuck_job(p, t, first))];
  writer cycle = {.arena = p->arena};
  write_text(&cycle, "can never start:");
  int rank = first, shown = 0;
  do {
    job stuck = stuck_job(p, t, rank);
    int next = p->stage_rank[awaited_stage(stuck)];
    write_format(&cycle, " rank %d waits at %s for stage %d on rank %d;", rank, torch_action(p->arena, stuck),
                 awaited_stage(stuck), next);
    rank = next;
  } while (rank != first && ++shown < MOST_SHOWN);
  write_text(&cycle, rank == first ? " move one of these later in its row" : " and so on, in a circle");
  refuse_job(w, first, t->ranks[first].finished, writer_text(&cycle));
}

void check_written_schedule(const pipeline *p, const source *text, int *const *offsets) {
  if (!p->rank_count)
    fail_at(p->arena->context, (location){.source = text},
            "there are no jobs here; write a row such as 0F0,0B0 for each rank");
  written w = {p, text, offsets, arena_alloc(p->arena, (size_t)p->stage_count, (size_t)p->micro_batches)};
  for (int rank = 0; rank < p->rank_count; rank++) check_row(&w, rank);
  for (int stage = 0; stage < p->stage_count; stage++) check_complete(&w, stage);
  const timeline *t = simulate(p->arena, p, unit_costs(p->arena, p->stage_count));
  if (!t->finishes) refuse_cycle(&w, t);
}

void warn_of_gradient_order(const pipeline *p, const char *path) {
  int *next = arena_ints(p->arena, (size_t)p->stage_count, 0);
  for (int rank = 0; rank < p->rank_count; rank++)
    for (const job *j = p->jobs[rank].items; j < p->jobs[rank].items + p->jobs[rank].count; j++) {
      if (!(work_of(j->type) & HAS_WEIGHT_GRADIENT) || j->micro_batch == next[j->stage]++) continue;
      notify(p->arena->context, PS_WARNING, (location){.source = &(source){.name = path}},
             "%s sums a weight gradient out of micro-batch order, so the last bits of the results may differ "
             "from "
             "those of other schedules",
             torch_action(p->arena, *j));
      return;
    }
}
