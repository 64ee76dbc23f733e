/* One rank's job list, on its own. */
#include "passes/verifier/verify.h"

typedef struct job_check {
  arena *scratch;
  const ps_plan *plan;
  const rank_plan *rank;
  const unsigned *types; /* for each stage, the job types that it has */
  int **positions;       /* [stage][micro_batch * JOB_TYPE_COUNT + type]; -1 where there is no such job */
  int **starts;          /* likewise. Of a job that is cut, this is its first piece, and the above its last */
} job_check;

static int *position_of(const job_check *c, job j) {
  return &c->positions[j.stage][j.micro_batch * JOB_TYPE_COUNT + (int)j.type];
}

static int *start_of(const job_check *c, job j) {
  return &c->starts[j.stage][j.micro_batch * JOB_TYPE_COUNT + (int)j.type];
}

static bool is_listed(const job_check *c, job j) { return *position_of(c, j) >= 0; }

static bool is_own(const job_check *c, int stage) {
  return stage >= 0 && stage < c->plan->stage_count && c->plan->stage_rank[stage] == c->rank->rank;
}

static job retyped(job j, job_type other) {
  j.type = other;
  return j;
}

static int latest_piece(const job_check *c, job j) {
  return is_listed(c, j) ? c->rank->jobs.items[*position_of(c, j)].piece : 0;
}

static void record_positions(const job_check *c) {
  const job_list *jobs = &c->rank->jobs;
  for (int i = 0; i < jobs->count; i++) {
    job j = jobs->items[i];
    const char *fault = NULL;
    if (!is_own(c, j.stage))
      fault = "belongs to a stage of another rank";
    else if (is_listed(c, j) && j.piece <= latest_piece(c, j))
      fault = "is listed twice";
    else if (j.piece > latest_piece(c, j) + 1)
      fault = "comes before the piece that precedes it";
    else if (j.type == JOB_OPT && (i + 1 < jobs->count || j.micro_batch != 0))
      fault = "must be the last job, with micro-batch 0, so that it sees every gradient";
    else if ((c->plan->kind != PLAN_OF_JOBS || j.piece) && plan_program_index(c->plan, j) < 0)
      fault = "has no sub-program";
    if (fault) refute(c->scratch, c->rank, "job %d, %s, %s", i, describe_job(c->scratch, j), fault);
    *position_of(c, j) = i;
    if (j.piece <= 1) *start_of(c, j) = i;
  }
  if (!jobs->count || jobs->items[jobs->count - 1].type != JOB_OPT)
    refute(c->scratch, c->rank, "the job list must end with opt");
}

static void need_listed(const job_check *c, job j) {
  j.piece = c->plan->piece_count[j.stage * JOB_TYPE_COUNT + (int)j.type];
  if (!is_listed(c, j) || latest_piece(c, j) != j.piece)
    refute(c->scratch, c->rank, "%s is missing", describe_job(c->scratch, j));
}

static bool does_nothing(const job_check *c, job j) {
  if (!job_is_message(j.type)) return false;
  if (c->plan->kind != PLAN_OF_JOBS)
    return c->rank->programs[plan_program_index(c->plan, j)].body->op_count == 0;
  int neighbour = j.stage + (j.type == JOB_SEND_FORWARD || j.type == JOB_RECV_BACKWARD ? 1 : -1);
  return neighbour < 0 || neighbour == c->plan->stage_count || is_own(c, neighbour);
}

static void need_order(const job_check *c, job first, job second) {
  if (!is_listed(c, first) || !is_listed(c, second) || *position_of(c, first) < *start_of(c, second)) return;
  if (does_nothing(c, first) || does_nothing(c, second)) return;
  refute(c->scratch, c->rank, "job %d, %s, comes before job %d, %s, whose result it needs",
         *start_of(c, second), describe_job(c->scratch, second), *position_of(c, first),
         describe_job(c->scratch, first));
}

/* The job that makes the input gradients. */
static job backward_of(const job_check *c, job j) {
  return retyped(j, is_listed(c, retyped(j, JOB_BACKWARD_B)) ? JOB_BACKWARD_B : JOB_BACKWARD);
}

static void check_complete(const job_check *c, job forward) {
  need_listed(c, forward);
  for (job_type t = 0; t < JOB_TYPE_COUNT; t++)
    if (job_is_message(t) && (c->types[forward.stage] & (1U << t))) need_listed(c, retyped(forward, t));
  job whole = retyped(forward, JOB_BACKWARD), inputs = retyped(forward, JOB_BACKWARD_B);
  job weights = retyped(forward, JOB_BACKWARD_W);
  bool halves = is_listed(c, inputs) || is_listed(c, weights);
  if (halves && is_listed(c, whole))
    refute(c->scratch, c->rank, "%s is also listed as backward_b or backward_w",
           describe_job(c->scratch, whole));
  need_listed(c, halves ? inputs : whole);
  need_listed(c, halves ? weights : whole);
}

static void check_order(const job_check *c, job forward) {
  job backward = backward_of(c, forward), next = forward;
  need_order(c, retyped(forward, JOB_RECV_FORWARD), forward);
  need_order(c, forward, retyped(forward, JOB_SEND_FORWARD));
  need_order(c, forward, backward);
  need_order(c, retyped(forward, JOB_RECV_BACKWARD), backward);
  need_order(c, backward, retyped(forward, JOB_BACKWARD_W));
  need_order(c, backward, retyped(forward, JOB_SEND_BACKWARD));
  if (!is_own(c, ++next.stage)) return;
  need_order(c, forward, next);
  need_order(c, backward_of(c, next), backward);
}

void verify_jobs(arena *scratch, const ps_plan *plan, const rank_plan *rank) {
  int micro_batches = plan->layout.micro_batches;
  job_check c = {scratch, plan, rank, rank_job_types(scratch, plan, rank), NULL, NULL};
  c.positions = arena_alloc(scratch, (size_t)plan->stage_count, sizeof *c.positions);
  c.starts = arena_alloc(scratch, (size_t)plan->stage_count, sizeof *c.starts);
  for (int s = 0; s < plan->stage_count; s++) {
    if (!is_own(&c, s)) continue;
    c.positions[s] = arena_ints(scratch, (size_t)micro_batches * JOB_TYPE_COUNT, -1);
    c.starts[s] = arena_ints(scratch, (size_t)micro_batches * JOB_TYPE_COUNT, -1);
  }
  record_positions(&c);
  for (int s = 0; s < plan->stage_count; s++) {
    for (int i = 0; is_own(&c, s) && i < micro_batches; i++) {
      job forward = {.type = JOB_FORWARD, .stage = s, .micro_batch = i};
      check_complete(&c, forward);
      check_order(&c, forward);
    }
  }
  for (int p = 0; p < rank->program_count; p++) {
    const sub_program *program = &rank->programs[p];
    if (!(c.types[program->stage] & (1U << program->type)))
      refute(scratch, rank, "no job runs the %s sub-program of stage %d", job_type_name(program->type),
             program->stage);
  }
}
