#include "pipesplit/run.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tools/cli/checkpoint_paths.h"
#include "tools/cli/plan_files.h"
#include "tools/cli/progress.h"
#include "tools/cli/signals.h"

typedef struct reporter {
  bool json;
  ps_run_start start;
  int64_t steps;                        /* since the latest progress line */
  double seconds;                       /* of those steps */
  int64_t latest;                       /* the last step that has ended */
  volatile sig_atomic_t *save_and_stop; /* or NULL */
  bool lost_output;
} reporter;

static bool report_start(void *user, const ps_run_start *start) {
  reporter *r = user;
  r->start = *start;
  r->latest = start->first_step - 1;
  fprintf(stderr,
          "%d rank%s of %d thread%s on %s; %s parameters; peak_bytes %" PRId64 " (%s), workspace %s\n",
          start->ranks, start->ranks == 1 ? "" : "s", start->threads, start->threads == 1 ? "" : "s",
          start->device_kind, count_text((double)start->parameters).text, start->peak_bytes,
          bytes_text(start->peak_bytes).text, bytes_text(start->workspace_bytes).text);
  if (start->first_step > 1)
    fprintf(stderr, "resumed after step %" PRId64 "%s\n", start->first_step - 1,
            start->last_step < start->first_step ? "; to train on, give a larger --steps" : "");
  return true;
}

static void show_progress(reporter *r, const ps_run_step *step) {
  char loss[48] = "";
  if (step->has_loss) snprintf(loss, sizeof loss, "  loss %.*f", step->loss < 0.01 ? 6 : 4, step->loss);
  double seconds = r->seconds / (double)r->steps;
  double work = (double)(r->start.tokens ? r->start.tokens : r->start.samples);
  progress_show("step %" PRId64 "/%" PRId64 "%s  %s %s/s  %.1f ms/step", step->step, r->start.last_step, loss,
                count_text(work / seconds).text, r->start.tokens ? "tokens" : "samples", 1e3 * seconds);
  r->steps = 0;
  r->seconds = 0;
}

static bool print_json(const ps_run_step *step) {
  char loss[32] = "null";
  if (step->has_loss) snprintf(loss, sizeof loss, "%.9g", step->loss);
  if (!await_room_for_line()) return false;
  printf("{\"step\": %" PRId64 ", \"loss\": %s, \"seconds\": %.6f}\n", step->step, loss, step->seconds);
  if (fflush(stdout) == 0) return true;
  progress_end();
  perror("error: cannot write to standard output");
  return false;
}

static bool report_step(void *user, const ps_run_step *step) {
  reporter *r = user;
  r->steps++;
  r->seconds += step->seconds;
  r->latest = step->step;
  r->lost_output = r->lost_output || (r->json && !print_json(step));
  if (r->lost_output && !r->save_and_stop) return false;
  if (r->lost_output) *r->save_and_stop = 1; /* the hangup or Ctrl-C that ends a run ends its reader too */
  bool is_due = step->step == r->start.last_step || progress_is_due();
  if (is_due && !(r->json && isatty(STDOUT_FILENO))) show_progress(r, step);
  return true;
}

/* The library looks after the files that it reads itself. */
static void refuse_overwriting(const cli *c, const ps_run_options *o, const ps_layout *layout) {
  const char *names[] = {"--save", "--output", "--trace"}, *paths[] = {o->save, o->output, o->trace};
  for (int i = 0; i < 3; i++) {
    protect_inputs(c, names[i], paths[i], layout);
    if (is_in_checkpoint(paths[i], o->resume) || is_in_checkpoint(paths[i], o->checkpoint) ||
        is_in_checkpoint(paths[i], o->weights))
      usage_error(c, "%s would write inside a checkpoint; name another file than %s", names[i], paths[i]);
  }
}

static void read_flags(cli *c, ps_run_options *o, ps_layout *layout, bool *json) {
  int64_t steps = -1, seed = 0;
  int every = 0;
  const flag flags[] = {
      {"--steps", "N", FLAG_LONG, &steps,
       "stop after step N, counted from the start of training (default 1; forward only, all the data)"},
      {"--evaluate", NULL, FLAG_SWITCH, &o->evaluate,
       "go through the data once, with no update or dropout, for its loss"},
      {"--weights", "FILE", FLAG_TEXT, &o->weights,
       "starting weights by name; without it, `init` and --seed"},
      {"--seed", "N", FLAG_LONG, &seed, "of starting weights, random data and dropout (default 0)"},
      {"--data", "FILE|random", FLAG_TEXT, &o->data,
       "safetensors with rows for each input, or random inputs"},
      {"--tokens", "FILE", FLAG_TEXT, &o->tokens, "text, or ids in a .npy or .bin, for %tokens and %labels"},
      {"--token-type", "TYPE", FLAG_TEXT, &o->token_type, "u16, u32 or bytes, for a file with no header"},
      {"--save", "FILE", FLAG_TEXT, &o->save, "write every parameter after the last step, as safetensors"},
      {"--output", "FILE", FLAG_TEXT, &o->output, "write the values of output(...), as safetensors"},
      {"--checkpoint", "DIR", FLAG_TEXT, &o->checkpoint,
       "save a checkpoint there after the last step, or on Ctrl-C, SIGTERM or SIGHUP"},
      {"--every", "N", FLAG_COUNT, &every, "also save one every N steps"},
      {"--keep", "N", FLAG_COUNT, &o->keep, "remove all but the newest N checkpoints"},
      {"--resume", "DIR", FLAG_TEXT, &o->resume, "continue from the newest checkpoint there, of any layout"},
      {"--data-position", "keep|restart", FLAG_TEXT, &o->data_position,
       "where to resume in other data than was trained on"},
      {"--reshard-method", "NAME", FLAG_TEXT, &o->reshard_method,
       "grouped_send_recv (default), send_recv, broadcast or multi_group_broadcast"},
      {"--reshard-batch", "N", FLAG_COUNT, &o->reshard_batch,
       "chunks of 4 MiB that a rank moves at once (default 10)"},
      {"--transport", "NAME", FLAG_TEXT, &o->transport, "threads (default), sockets, mpi or nccl"},
      {"--device", "NAME", FLAG_TEXT, &o->device, "cpu (default) or cuda"},
      {"--threads", "N", FLAG_COUNT, &o->threads, "compute threads per rank (default: a share of the cores)"},
      {"--timeout", "SECONDS", FLAG_NUMBER, &o->timeout, "the longest wait for a peer (default 600)"},
      {"--store", "DIR", FLAG_TEXT, &o->store,
       "a shared folder for processes to meet in (default: over MPI)"},
      {"--trace", "FILE", FLAG_TEXT, &o->trace, "write what ran, in Chrome trace format"},
      {"--json", NULL, FLAG_SWITCH, json, "one line of JSON per step on standard output"},
      {0},
  };
  parse_flags(c, flags, layout);
  o->steps = steps < 0 ? 0 : steps ? steps : PS_NO_STEPS;
  o->every = every;
  o->seed = (uint64_t)seed;
  o->random_data = o->data && strcmp(o->data, "random") == 0;
  if (o->random_data) o->data = NULL;
  refuse_overwriting(c, o, layout);
}

static ps_status run(cli *c) {
  reporter r = {0};
  ps_layout layout;
  ps_run_options options = {.size = sizeof options,
                            .share_refusal = true,
                            .on_start = report_start,
                            .on_step = report_step,
                            .user = &r};
  read_flags(c, &options, &layout, &r.json);
  ps_module *module = NULL;
  ps_plan *plan = NULL;
  ps_status status = read_or_compile(c, &layout, &module, &plan);
  options.interrupt = catch_interrupts();
  if (options.checkpoint) options.save_and_stop = r.save_and_stop = catch_requests_to_stop();
  if (status == PS_OK) status = ps_run(plan, &options);
  progress_end();
  bool lacks_files = r.latest < r.start.last_step && (options.save || options.output);
  if (status == PS_OK && (lacks_files || r.lost_output)) status = PS_ERROR_RUN;
  ps_plan_destroy(plan);
  ps_module_destroy(module);
  return status;
}

const command run_command = {"run",
                             "PROGRAM [LAYOUT] [FLAGS]\n       pipesplit run PLAN... [FLAGS]",
                             "Trains a program, or runs it forward only.",
                             1,
                             INT_MAX,
                             run};
