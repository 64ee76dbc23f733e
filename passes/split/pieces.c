#include "passes/split/pieces.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* As in Paddle, a cut at either end is no cut. */
static void mark_given(arena *a, const char *cuts, const char *what, bool *starts, int count) {
  long previous = -1;
  for (const char *at = cuts;;) {
    char *end;
    long position = strtol(at, &end, 10);
    if (end == at || (*end && *end != ','))
      fail(a->context, PS_ERROR_USAGE, "cuts are op positions such as 3,10, or auto, not '%.200s'", cuts);
    if (position < -count || position > count)
      fail(a->context, PS_ERROR_INPUT, "cannot cut %s at %ld: it has %d ops", what, position, count);
    if (position < 0) position += count;
    if (position <= previous)
      fail(a->context, PS_ERROR_INPUT, "the cuts of %s must rise: '%.200s'", what, cuts);
    starts[previous = position] = true;
    if (!*end) return;
    at = end + 1;
  }
}

/* Returns how many pieces there are; 0 where the sub-program stays whole. */
static int cut_stage(arena *a, const module *m, part *parts, part cut, const char *cuts) {
  int *members = arena_ints(a, (size_t)m->op_count, NO_OP), count = 0, pieces = 1;
  for (int i = 0; i < m->op_count; i++)
    if (parts[i].stage == cut.stage && parts[i].type == cut.type && !op_is_external(&m->ops[i]))
      members[count++] = i;
  bool *starts = arena_alloc(a, (size_t)count + 1, sizeof *starts);
  const char *what = arena_format(a, "%s of stage %d", job_type_name(cut.type), cut.stage);
  if (strcasecmp(cuts, "auto") != 0)
    mark_given(a, cuts, what, starts, count);
  else
    for (int k = 0; k < count; k++) starts[k + 1] = m->ops[members[k]].traits & TRAIT_MAY_OVERLAP;
  for (int k = 0; k < count; k++) parts[members[k]].piece = pieces += k && starts[k];
  if (pieces > 1) return pieces;
  for (int k = 0; k < count; k++) parts[members[k]].piece = 0;
  notify(a->context, PS_NOTE, (location){0}, "%s stays whole: no cut lies inside it", what);
  return 0;
}

static void list_pieces(ps_plan *plan, rank_plan *rank, job_type type, const int *pieces) {
  job_list whole = rank->jobs;
  rank->jobs = (job_list){0};
  for (int i = 0; i < whole.count; i++) {
    job j = whole.items[i];
    int count = j.type == type ? pieces[j.stage] : 0;
    if (rank->jobs.count > MAX_OPS - count)
      fail(plan->arena->context, PS_ERROR_INPUT, "these cuts give a rank over %d jobs; use fewer", MAX_OPS);
    if (!count) job_list_add(plan->arena, &rank->jobs, j);
    for (j.piece = 1; j.piece <= count; j.piece++) job_list_add(plan->arena, &rank->jobs, j);
  }
}

void cut_into_pieces(arena *a, ps_plan *plan, rank_plan *rank, const module *m, part *parts, job_type type,
                     const char *cuts) {
  if (!cuts) return;
  const unsigned *types = rank_job_types(a, plan, rank);
  int *pieces = arena_ints(a, (size_t)plan->stage_count, 0);
  for (int stage = 0; stage < plan->stage_count; stage++) {
    if (type == JOB_BACKWARD && (types[stage] & (1U << JOB_BACKWARD_B)))
      fail(a->context, PS_ERROR_INPUT,
           "%s already cuts backward in two on this rank; leave --cut-backward out", plan->layout.schedule);
    if (!(types[stage] & (1U << type))) continue;
    arena *own = arena_new(a);
    pieces[stage] = cut_stage(own, m, parts, (part){.stage = stage, .type = type}, cuts);
    arena_free(own);
  }
  list_pieces(plan, rank, type, pieces);
}
