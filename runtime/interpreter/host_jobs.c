/* ps_run_jobs: the ranks and their order are ours, and all that a job does is the host's. */
#include "ir/api/public_view.h"
#include "pipesplit/host.h"
#include "runtime/data/rank_view.h"

typedef struct job_run {
  ps_job_run_options options;
  const ps_plan_view *plan;
} job_run;

static ps_status explain_failure(const ps_job_call *call, ps_status status) {
  if (call->context->error[0]) return status;
  trap t;
  if (TRAP(call->context, &t))
    fail(call->context, status, "the callback failed in %s (stage %d, micro-batch %d) of step %lld",
         ps_job_type_name(call->job->type), call->job->stage, call->job->micro_batch, (long long)call->step);
  return trap_close(&t);
}

static ps_status run_rank_jobs(void *user, ps_context *context, ps_group *world) {
  const job_run *run = user;
  const ps_rank_view *rank = run->plan->ranks[ps_group_rank(world)];
  for (int64_t done = 0; done < run->options.steps; done++) {
    for (size_t i = 0; i < rank->job_count; i++) {
      ps_job_call call = {run->plan, rank, &rank->jobs[i], done + 1, context, world};
      context->error[0] = '\0';
      ps_status status = run->options.run(run->options.user, &call);
      if (status != PS_OK) return explain_failure(&call, status);
    }
  }
  return PS_OK;
}

static void run_jobs(arena *a, ps_plan *plan, const ps_job_run_options *options) {
  job_run run;
  ps_launch_options launch;
  read_options(a->context, &run.options, sizeof run.options, options);
  read_options(a->context, &launch, sizeof launch, run.options.launch);
  if (!run.options.run || run.options.steps < 0)
    fail(a->context, PS_ERROR_USAGE, "running jobs needs a `run` function, and steps that are not negative");
  if (plan->rank_count != plan->layout.pp || rank_view_count(plan) != plan->layout.pp)
    fail(a->context, PS_ERROR_USAGE,
         "running jobs needs a plan that holds every rank, with no dp or tp; read others with ps_plan_walk");
  fail_unless_ok(a->context, ps_plan_verify(plan, NULL));
  if (!run.options.steps) run.options.steps = 1;
  run.plan = view_plan(a, plan);
  launch.size = sizeof launch;
  launch.ranks = plan->rank_count;
  fail_unless_ok(a->context, ps_launch(a->context, &launch, run_rank_jobs, &run));
}

ps_status ps_run_jobs(ps_plan *plan, const ps_job_run_options *options) {
  trap t;
  if (TRAP(plan->arena->context, &t)) run_jobs(&t.scratch, plan, options);
  return trap_close(&t);
}
