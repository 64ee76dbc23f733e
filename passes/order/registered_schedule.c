/* A schedule that the host lists. It is checked as a schedule file is, and shown as one where it is at fault.
 */
#include "passes/order/registered_schedule.h"

#include <string.h>
#include <strings.h>

#include "ir/base/registry.h"
#include "passes/order/torch_csv.h"
#include "pipesplit/passes.h"

typedef struct registered_schedule {
  named_schedule named; /* first, so that one pointer is both */
  ps_schedule_definition definition;
} registered_schedule;

struct ps_job_lists {
  pipeline *p;
  const char *name;
  ps_status failure;
};

static bool is_built_in(const char *name) {
  return find_named_schedule(name) || strcasecmp(name, "auto") == 0;
}

static void register_schedule(ps_context *context, const ps_schedule_definition *given) {
  registered_schedule made = {0};
  ps_schedule_definition *d = &made.definition;
  read_options(context, d, sizeof *d, given);
  if (!d->name || !d->list) fail(context, PS_ERROR_USAGE, "a schedule needs a name and a `list` function");
  if (d->chunks < 0 || d->chunks > MAX_STAGES)
    fail(context, PS_ERROR_USAGE, "chunks is %d, but must be from 1 to %d", d->chunks, MAX_STAGES);
  made.named = (named_schedule){.name = arena_format(&context->lasting, "%s", d->name),
                                .placement = d->v_placement ? PLACEMENT_V : PLACEMENT_LOOPED,
                                .chunks = d->chunks ? d->chunks : 1,
                                .any_chunks = true};
  registry_add(context, ENTRY_SCHEDULE, d->name, is_built_in(d->name), &made, sizeof made);
}

ps_status ps_context_register_schedule(ps_context *context, const ps_schedule_definition *schedule) {
  trap t;
  if (TRAP(context, &t)) register_schedule(context, schedule);
  return trap_close(&t);
}

const named_schedule *find_registered_schedule(const ps_context *context, const char *name) {
  return registry_find(context, ENTRY_SCHEDULE, name);
}

static void add_checked(ps_job_lists *lists, ps_job_type kind, int stage, int micro_batch) {
  pipeline *p = lists->p;
  ps_context *context = p->arena->context;
  if (kind != PS_JOB_FORWARD && (kind < PS_JOB_BACKWARD || kind > PS_JOB_BACKWARD_W))
    fail(context, PS_ERROR_USAGE, "%s: a schedule lists only forward, backward, backward_b and backward_w",
         lists->name);
  if (stage < 0 || stage >= p->stage_count || micro_batch < 0 || micro_batch >= p->micro_batches)
    fail(context, PS_ERROR_USAGE,
         "%s lists stage %d, micro-batch %d, but there are %d stages and %d micro-batches", lists->name,
         stage, micro_batch, p->stage_count, p->micro_batches);
  add_job(p, job_type_named(ps_job_type_name(kind)), stage, micro_batch);
}

ps_status ps_job_lists_add(ps_job_lists *lists, ps_job_type kind, int stage, int micro_batch) {
  if (lists->failure != PS_OK) return lists->failure;
  trap t;
  if (TRAP(lists->p->arena->context, &t)) add_checked(lists, kind, stage, micro_batch);
  return lists->failure = trap_close(&t);
}

static void check_lists(const pipeline *p, const char *name) {
  writer rows = {.arena = p->arena};
  int **offsets = arena_alloc(p->arena, (size_t)p->rank_count, sizeof *offsets);
  for (int r = 0; r < p->rank_count; r++) {
    offsets[r] = arena_ints(p->arena, (size_t)p->jobs[r].count + 1, (int)rows.length);
    for (int i = 0; i < p->jobs[r].count; i++) {
      if (i) write_text(&rows, ",");
      offsets[r][i] = (int)rows.length;
      write_text(&rows, torch_action(p->arena, p->jobs[r].items[i]));
    }
    write_text(&rows, "\n");
  }
  const char *text = writer_text(&rows);
  check_written_schedule(p, &(source){name, text, strlen(text)}, offsets);
  warn_of_gradient_order(p, name);
}

void list_registered_schedule(const named_schedule *schedule, pipeline *p) {
  const ps_schedule_definition *d = &((const registered_schedule *)schedule)->definition;
  ps_context *context = p->arena->context;
  ps_job_lists lists = {p, arena_format(p->arena, "the schedule '%s'", schedule->name), PS_OK};
  ps_schedule_shape shape = {p->rank_count, p->stage_count, p->micro_batches, p->stage_rank};
  before_callback(context);
  ps_status status = d->list(d->user, &shape, &lists);
  after_callback(context, lists.failure != PS_OK ? lists.failure : status, ENTRY_SCHEDULE, schedule->name);
  check_lists(p, lists.name);
}
