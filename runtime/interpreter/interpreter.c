#include <inttypes.h>
#include <math.h>

#include "runtime/interpreter/interpreter_code.h"
#include "runtime/transport/waiting.h"

rank_tensors interpreter_parameters(const interpreter *it) { return it->parameters; }
rank_tensors interpreter_states(const interpreter *it) { return it->states; }
rank_tensors interpreter_inputs(const interpreter *it) { return it->inputs; }
rank_tensors interpreter_outputs(const interpreter *it) { return it->outputs; }

static void fail_in_kernel(const interpreter *it, const routine *r, const op *o) {
  ps_context *context = it->arena->context;
  notify(context, PS_ERROR, op_location(r->body, o), "%s; in %s of step %" PRId64,
         it->options.device->failure, describe_job(it->arena, it->job), it->step);
  fail_unless_ok(context, PS_ERROR_RUN);
}

static ps_task **pigeonhole(const interpreter *it, int index, int micro_batch) {
  return &it->tasks[(size_t)micro_batch * (size_t)it->pigeonhole_count + (size_t)index];
}

static void await_message(interpreter *it, int index, int micro_batch) {
  ps_task **task = pigeonhole(it, index, micro_batch);
  if (!*task) return;
  double start = it->options.hooks.job_done ? monotonic_seconds() : 0;
  task_finish(*task);
  *task = NULL;
  if (it->options.hooks.job_done) it->waited += monotonic_seconds() - start;
}

/* The arguments come first among the operands, and the result last. */
static void post_message(interpreter *it, const instruction *i, void *const *data) {
  operation o = i->message->operation;
  if (i->op->arg_count) o.input = data[0];
  if (i->op->result_count) o.output = data[i->operand_count - 1];
  await_message(it, i->index, it->job.micro_batch);
  *pigeonhole(it, i->index, it->job.micro_batch) = group_post(it->options.group, &o, 1, i->message->what);
}

/* Only a wait for messages has a deadline, so they are waited for before the device is. */
static device *drained_device(const interpreter *it) {
  if (it->options.group) group_drain(it->options.group);
  return it->options.device;
}

static void fetch_input(interpreter *it, int index, void *buffer) {
  const interpreter_hooks *hooks = &it->options.hooks;
  device *d = it->options.device;
  hooks->fill_input(hooks->user, index, it->step, it->job.micro_batch, it->staging ? it->staging : buffer);
  if (!it->staging) return;
  bool is_watched = group_begin_launch(it->options.group);
  d->table->copy_in(d, buffer, it->staging, (size_t)type_bytes(it->inputs.items[index].type));
  if (is_watched) group_end_launch(it->options.group);
}

static void give_output(interpreter *it, int index, const void *buffer) {
  const interpreter_hooks *hooks = &it->options.hooks;
  if (!hooks->take_output) return;
  device *d = drained_device(it);
  if (it->staging)
    d->table->copy_out(d, it->staging, buffer, (size_t)type_bytes(it->outputs.items[index].type));
  hooks->take_output(hooks->user, index, it->step, it->job.micro_batch, it->staging ? it->staging : buffer);
}

/* They are copied at once, since a later op may reuse their buffers; but the host does not wait for that. */
static void fetch_tallies(interpreter *it, void *const *buffers) {
  device *d = it->options.device;
  for (int i = 0; i < it->term_count; i++)
    (d->table->fetch ? d->table->fetch : d->table->copy_out)(d, it->tallies[i], buffers[i],
                                                             sizeof *it->tallies);
}

static step_result read_tallies(const interpreter *it) {
  step_result result = {.has_loss = it->term_count > 0};
  for (int i = 0; i < it->term_count; i++)
    if (it->tallies[i][1] != 0) result.loss += it->tallies[i][0] / it->tallies[i][1];
  if (!isfinite(result.loss))
    fail(it->arena->context, PS_ERROR_RUN,
         "the loss is %s at step %" PRId64
         "; check the data and weights, lower the learning rate, or set clip_norm",
         isnan(result.loss) ? "nan" : "infinite", it->step);
  return result;
}

static bool was_written(interpreter *it, int state) {
  bool written = it->written_in[state] == it->runs;
  it->written_in[state] = it->runs;
  return written;
}

static void run_routine(interpreter *it, routine *r) {
  int micro_batch = it->job.micro_batch;
  for (const moving_operand *o = r->moving; o < r->moving + r->moving_count; o++)
    r->operands[o->operand] = passing_address(it, o->slot, micro_batch);
  kernel_call call = {.device = it->options.device,
                      .seed = it->options.seed,
                      .step = it->step,
                      .micro_batch = it->options.first_micro_batch + micro_batch};
  for (int n = 0; n < r->instruction_count; n++) {
    const instruction *i = &r->instructions[n];
    call.data = r->operands + i->first_operand;
    /* An input's source and an output's taker may be slow by themselves. */
    bool is_watched = call.device->stream && i->kind != INSTRUCTION_INPUT && i->kind != INSTRUCTION_OUTPUT &&
                      group_begin_launch(it->options.group);
    switch (i->kind) {
      case INSTRUCTION_KERNEL:
        call.accumulate = i->index != NO_INDEX && was_written(it, i->index);
        if (!i->kernel.run(i->kernel.settings, &call)) fail_in_kernel(it, r, i->op);
        break;
      case INSTRUCTION_INPUT: fetch_input(it, i->index, call.data[0]); break;
      case INSTRUCTION_OUTPUT: give_output(it, i->index, call.data[0]); break;
      case INSTRUCTION_REPORT: fetch_tallies(it, call.data); break;
      case INSTRUCTION_BUCKET:
        if (it->buckets.items[i->index].job == it->job_index)
          mesh_start_bucket(it->mesh, i->index, call.data);
        break;
      case INSTRUCTION_POST: post_message(it, i, call.data); break;
      case INSTRUCTION_AWAIT: await_message(it, i->index, micro_batch); break;
    }
    if (is_watched) group_end_launch(it->options.group);
  }
}

static void await_due_sends(interpreter *it, int j) {
  for (int due = it->first_due[j]; due != NO_INDEX; due = it->next_due[due]) {
    job sender = it->options.rank->jobs.items[due];
    const routine *r = &it->routines[plan_program_index(it->options.plan, sender)];
    for (int i = 0; i < r->send_count; i++) await_message(it, r->sends[i], sender.micro_batch);
  }
}

static void run_job(interpreter *it, int j) {
  const interpreter_options *options = &it->options;
  job next = it->job = options->rank->jobs.items[j];
  if (options->group)
    group_at(options->group, job_type_name(next.type), it->step, next.type == JOB_OPT ? -1 : next.stage,
             next.micro_batch);
  double start = options->hooks.job_done ? monotonic_seconds() : 0;
  it->job_index = j;
  it->waited = 0;
  await_due_sends(it, j);
  if (next.type == JOB_OPT) mesh_finish_buckets(it->mesh);
  int index = plan_program_index(options->plan, next);
  if (index >= 0) run_routine(it, &it->routines[index]);
  if (!options->hooks.job_done) return;
  options->device->table->synchronize(drained_device(it));
  options->hooks.job_done(options->hooks.user, it->step, next,
                          (job_times){start, monotonic_seconds(), it->waited});
}

step_result interpreter_step(interpreter *it, int64_t step) {
  it->runs++;
  it->step = step;
  /* Another plan, with a stream of its own, may have run since. */
  if (it->options.group) ps_group_set_stream(it->options.group, it->options.device->stream);
  it->is_running = true;
  int job_count = it->options.rank->jobs.count;
  for (int j = 0; j < job_count; j++) run_job(it, j);
  await_due_sends(it, job_count);
  device *d = drained_device(it);
  d->table->synchronize(d);
  it->is_running = false;
  step_result result = read_tallies(it);
  if (it->options.group) group_at(it->options.group, "the end", step, -1, -1);
  return result;
}
