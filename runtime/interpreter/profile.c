/* Times each op where it really runs: in its rank's job list and arena, and beside the ranks that would share
 * its host, so that the caches are as they will be. Messages are left out, and what they bring is made up. */
#include "runtime/interpreter/profile.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "ir/base/memory_map.h"
#include "ir/mesh_ops.h"
#include "passes/costs/profile_file.h"
#include "passes/timing/pipeline.h"
#include "runtime/interpreter/interpreter.h"
#include "runtime/launch/launch.h"
#include "runtime/system/host_resources.h"
#include "runtime/system/run_cores.h"
#include "runtime/transport/waiting.h"

enum { USUAL_MICRO_BATCHES = 4, MOST_STEPS = 31, MOST_AT_ONCE = 4, FILL_BYTES = 1 << 20 };
static const int64_t SMALL_ENOUGH = INT64_C(2) << 30;

typedef struct profiler {
  const ps_plan *plan;
  const device_table *table;
  ps_profile_options options;
  int copies;      /* of each rank, side by side, as on a mesh */
  op_costs *times; /* for each of those, and each op of the source program */
  link_costs link;
  char device_kind[256];
  int first_rank;       /* of those being measured */
  pthread_mutex_t lock; /* over what they report */
} profiler;

typedef struct rank_profile {
  arena *arena;
  const rank_plan *rank;
  device *device;
  char *memory;
  kernel **kernels;  /* [sub-program][op]; `run` is NULL where there is nothing to time */
  double ***samples; /* [sub-program][op][step]: summed over the step's jobs */
  void **data;
  float *floats, *zeros;
} rank_profile;

static double microseconds(void) { return 1e6 * monotonic_seconds(); }

static void prepare_kernels(rank_profile *p) {
  int most_buffers = 0;
  p->kernels = arena_alloc(p->arena, (size_t)p->rank->program_count, sizeof *p->kernels);
  p->samples = arena_alloc(p->arena, (size_t)p->rank->program_count, sizeof *p->samples);
  for (int i = 0; i < p->rank->program_count; i++) {
    const module *m = p->rank->programs[i].body;
    p->kernels[i] = arena_alloc(p->arena, (size_t)m->op_count, sizeof(kernel));
    p->samples[i] = arena_alloc(p->arena, (size_t)m->op_count, sizeof(double *));
    for (int k = 0; k < m->op_count; k++) {
      const op *o = &m->ops[k];
      unsigned not_kernels = TRAIT_NAMED | TRAIT_KEEPS | TRAIT_TAKES | TRAIT_SENDS | TRAIT_RECEIVES;
      if ((o->traits & not_kernels) || o->origin == NO_OP || !p->device->table->supports(m, o)) continue;
      p->kernels[i][k] = p->device->table->prepare(p->device, m, o);
      p->samples[i][k] = arena_alloc(p->arena, MOST_STEPS, sizeof(double));
      if (o->arg_count + o->result_count > most_buffers) most_buffers = o->arg_count + o->result_count;
    }
  }
  p->data = arena_alloc(p->arena, (size_t)most_buffers, sizeof *p->data);
}

/* Small floats of both signs; and zeros for the other types, since 0 is always a valid id. */
static void make_up(const rank_profile *p, char *buffer, const type *t) {
  for (int64_t done = 0, bytes = type_bytes(t); done < bytes; done += FILL_BYTES)
    p->device->table->copy_in(p->device, buffer + done, t->dtype == DTYPE_F32 ? p->floats : p->zeros,
                              (size_t)(bytes - done < FILL_BYTES ? bytes - done : FILL_BYTES));
}

static void time_job(const rank_profile *p, job j, int program, int step) {
  const module *m = p->rank->programs[program].body;
  const memory_map *map = p->rank->memory;
  kernel_call call = {.device = p->device,
                      .data = p->data,
                      .accumulate = j.micro_batch > 0,
                      .step = step + 1,
                      .micro_batch = j.micro_batch};
  for (int k = 0; k < m->op_count; k++) {
    const op *o = &m->ops[k];
    if (o->kind == OP_INPUT || (o->traits & TRAIT_RECEIVES) ||
        (o->kind == OP_PARAM && !step && !j.micro_batch))
      make_up(p, p->memory + slot_offset(map, map->slots[program][o->first_result], j.micro_batch),
              result_type(m, o, 0));
    kernel timed = p->kernels[program][k];
    if (!timed.run) continue;
    for (int i = 0; i < o->arg_count + o->result_count; i++) {
      int v = i < o->arg_count ? op_args(m, o)[i] : o->first_result + i - o->arg_count;
      p->data[i] = p->memory + slot_offset(map, map->slots[program][v], j.micro_batch);
    }
    p->device->table->synchronize(p->device);
    double start = microseconds();
    if (!timed.run(timed.settings, &call))
      fail(p->arena->context, PS_ERROR_RUN, "%s, on made-up data", p->device->failure);
    p->device->table->synchronize(p->device);
    p->samples[program][k][step] += microseconds() - start;
  }
}

/* The first step, which touches all memory for the first time, is left out. */
static void add_means(profiler *all, const rank_profile *p, int copy, int steps) {
  for (int i = 0; i < p->rank->program_count; i++) {
    const sub_program *program = &p->rank->programs[i];
    for (int k = 0; k < program->body->op_count; k++) {
      if (!p->samples[i][k]) continue;
      const op *o = &program->body->ops[k];
      double mean = 0;
      for (int step = 1; step < steps; step++) mean += p->samples[i][k][step] / (steps - 1);
      op_costs *costs = &all->times[copy * all->plan->source_module->op_count + o->origin];
      double *part = program->type == JOB_OPT       ? &costs->opt
                     : program->type == JOB_FORWARD ? &costs->forward
                     : op_accumulates(o)            ? &costs->backward_w
                                                    : &costs->backward_b;
      *part += mean / (program->type == JOB_OPT ? 1 : all->plan->layout.micro_batches);
    }
  }
}

/* In host memory, a transfer between threads is a copy. */
static link_costs time_link(const rank_profile *p, char *buffer) {
  enum { ROUNDS = 16 };
  if (p->device->table->time_link)
    return (link_costs){estimate_link().latency, p->device->table->time_link(p->device)};
  double start = microseconds();
  for (int i = 0; i < ROUNDS; i++) p->device->table->copy_in(p->device, buffer, p->floats, FILL_BYTES);
  p->device->table->synchronize(p->device);
  return (link_costs){estimate_link().latency, ROUNDS * (double)FILL_BYTES / (microseconds() - start + 1)};
}

static void profile_rank(const launched_rank *self, void *user) {
  profiler *all = user;
  arena *a = self->arena;
  const rank_plan *rank = &all->plan->ranks[all->first_rank + self->rank / all->copies];
  rank_profile p = {.arena = arena_new(a), .rank = rank};
  p.device = all->table->open(p.arena, 0, all->options.threads ? all->options.threads : 1);
  prepare_kernels(&p);
  if (!p.device->stream) require_host_memory(a, rank->peak_bytes, rank->peak_bytes);
  p.memory = all->table->start(p.device, rank->peak_bytes + FILL_BYTES);
  p.zeros = arena_alloc(p.arena, FILL_BYTES, 1);
  p.floats = arena_alloc(p.arena, FILL_BYTES, 1);
  for (uint32_t i = 0; i < FILL_BYTES / sizeof(float); i++)
    p.floats[i] = 0.05F * ((float)(i * i * 2654435761U >> 16) / 32768 - 1);
  fail_unless_ok(a->context, ps_group_barrier(self->world, NULL));
  double deadline = microseconds() + 1e6 * (all->options.seconds > 0 ? all->options.seconds : 1);
  int steps = 0;
  for (; steps < MOST_STEPS && (steps < 2 || microseconds() < deadline); steps++)
    for (int i = 0; i < rank->jobs.count; i++)
      time_job(&p, rank->jobs.items[i], plan_program_index(all->plan, rank->jobs.items[i]), steps);
  link_costs link = time_link(&p, p.memory + rank->peak_bytes);
  pthread_mutex_lock(&all->lock);
  add_means(all, &p, self->rank % all->copies, steps);
  all->link = link;
  snprintf(all->device_kind, sizeof all->device_kind, "%s", p.device->kind);
  pthread_mutex_unlock(&all->lock);
}

/* Processor cores share caches and memory, so as many ranks run at once as there are cores for, if they are
 * small. */
static int ranks_at_once(const profiler *all) {
  int fitting = share_of_cores(all->options.threads ? all->options.threads : 1);
  for (int r = 0; r < all->plan->rank_count; r++)
    if (all->plan->ranks[r].peak_bytes > SMALL_ENOUGH) return 1;
  return strcmp(all->table->name, "cpu") != 0 ? 1 : fitting < MOST_AT_ONCE ? fitting : MOST_AT_ONCE;
}

static bool is_small_enough(const ps_plan *plan) {
  for (int r = 0; r < plan->rank_count; r++)
    if (plan->ranks[r].peak_bytes > SMALL_ENOUGH) return false;
  return true;
}

/* Plain 1F1B, in which each op is in one sub-program. */
static ps_plan *compile_for_profile(arena *a, const module *m, const ps_layout *given) {
  enum { MOST_RANKS = 256 };
  ps_layout asked;
  read_options(a->context, &asked, sizeof asked, given);
  ps_layout layout = {.size = sizeof layout,
                      .pp = asked.pp ? asked.pp : 1,
                      .micro_batches = asked.micro_batches ? asked.micro_batches : USUAL_MICRO_BATCHES,
                      .precision = asked.precision,
                      .micro_batch_size = asked.micro_batch_size,
                      .sequence = asked.sequence,
                      .optimizer = asked.optimizer,
                      .capacity_factor = asked.capacity_factor};
  a->context->trap->quiet = REPORTS_ERRORS;
  for (;; layout.pp *= 4) {
    ps_plan *plan;
    fail_unless_ok(a->context, ps_plan_compile(m, &layout, &plan));
    arena_adopt(a, plan->arena);
    if (asked.pp || layout.pp >= MOST_RANKS || is_small_enough(plan)) return plan;
    ps_plan_destroy(plan);
  }
}

static const op_costs *slowest_copy(const profiler *all) {
  int ops = all->plan->source_module->op_count, slowest = 0;
  double longest = 0;
  for (int copy = 0; copy < all->copies; copy++) {
    op_costs sum = {0};
    for (int i = 0; i < ops; i++) add_op_costs(&sum, all->times[copy * ops + i]);
    double time = sum.forward + sum.backward_b + sum.backward_w;
    if (time > longest) longest = time, slowest = copy;
  }
  return all->times + (ptrdiff_t)slowest * ops;
}

measurements measure_plan(arena *a, const ps_plan *plan, const ps_profile_options *options) {
  profiler all = {.plan = plan, .lock = PTHREAD_MUTEX_INITIALIZER};
  read_options(a->context, &all.options, sizeof all.options, options);
  all.table = device_table_named(a, all.options.device ? all.options.device : "cpu");
  interpreter_check(a, plan, all.table);
  int most = ranks_at_once(&all);
  all.copies = min_int(layout_grid_size(&plan->layout), most);
  all.times = arena_alloc(a, (size_t)all.copies * (size_t)plan->source_module->op_count, sizeof *all.times);
  for (most /= all.copies; all.first_rank < plan->rank_count; all.first_rank += most) {
    int threads = all.copies * min_int(most, plan->rank_count - all.first_rank);
    launch(a, &(launch_request){.options.ranks = threads, .body = profile_rank, .user = &all});
  }
  return (measurements){slowest_copy(&all), all.link, arena_format(a, "%s", all.device_kind)};
}

static void profile(arena *a, const module *m, const ps_layout *layout, const ps_profile_options *options,
                    const ps_output *output) {
  writer *out = writer_open(a, output);
  const ps_plan *plan = compile_for_profile(a, m, layout);
  if (plan->kind != PLAN_OF_PROGRAM)
    fail_at(a->context, (location){.source = m->source},
            "only a whole program can be profiled, and this is one rank's");
  measurements seen = measure_plan(a, plan, options);
  write_profile(out, plan->source_module, seen.times, seen.link, seen.device_kind);
  writer_close(out);
}

ps_status ps_module_profile(const ps_module *m, const ps_layout *layout, const ps_profile_options *options,
                            const ps_output *output) {
  trap t;
  if (TRAP(module_context(m), &t)) profile(&t.scratch, m, layout, options, output);
  return trap_close(&t);
}
