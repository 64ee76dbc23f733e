/* The host's processor as `hardware`, with a rank's share of its cores in the place of a GPU. A small model's
 * kernels are timed, and each rate is moved until the ops that it governs are predicted to take that long. */
#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "ir/dialect.h"
#include "ir/mesh_ops.h"
#include "passes/autodiff/gradient_flow.h"
#include "passes/costs/hardware_ops.h"
#include "passes/costs/op_loads.h"
#include "passes/driver/compile.h"
#include "passes/driver/fit_program.h"
#include "passes/order/schedule.h"
#include "pipesplit/cluster.h"
#include "runtime/interpreter/profile.h"
#include "runtime/launch/launch.h"
#include "runtime/system/host_resources.h"
#include "runtime/system/run_cores.h"
#include "runtime/transport/waiting.h"

enum { FITTING_ROUNDS = 8, MOST_PROBE_RANKS = 4, MOST_PROBE_BATCHES = 4 };
static const double MOST_PROBE_BYTES = 0x1p30, MOST_PROBE_FLOPS = 5e10; /* of its values, and of a forward */

static const char USUAL_PROBE[] =
    "{\"model_type\": \"llama\", \"hidden_size\": 256, \"intermediate_size\": 704, \"num_hidden_layers\": 4, "
    "\"num_attention_heads\": 4, \"vocab_size\": 2048, \"max_position_embeddings\": 256}";

static bool is_small(const module *m) {
  double bytes = 0, flops = 0;
  for (int v = 0; v < m->value_count; v++)
    bytes += (value_op(m, v)->kind == OP_PARAM ? 5 : 2) * (double)type_bytes(value_type(m, v));
  for (const op *o = m->ops; o < m->ops + m->op_count; o++) {
    if (o->kind == OP_OPAQUE) return false;
    if (op_info_of(o->kind)->flops) flops += op_info_of(o->kind)->flops(m, o);
  }
  return flops > 0 && flops <= MOST_PROBE_FLOPS && bytes <= MOST_PROBE_BYTES;
}

/* A program's own ops tell most about it, where it is small enough to run. Under 1F1B, each is in one job. */
static const ps_plan *compile_probe(arena *a, const module *like, const ps_layout *asked) {
  ps_layout layout = *asked;
  layout.schedule = layout.costs = layout.hardware = layout.cut_forward = layout.cut_backward = NULL;
  layout.layers = NULL;
  layout.network = 0;
  layout.memory_limit = layout.chunks = layout.recompute = 0;
  const module *sized = like && module_is_native(like) ? fit_program(a, like, &layout) : NULL;
  if (!sized || !find_minimize(sized) || !is_small(sized)) {
    module *usual;
    fail_unless_ok(a->context,
                   ps_module_parse(a->context, "config.json", USUAL_PROBE, sizeof USUAL_PROBE - 1, &usual));
    arena_adopt(a, usual->store);
    like = usual;
    layout = (ps_layout){
        .size = sizeof layout, .dp = asked->pp * layout_grid_size(asked), .precision = asked->precision};
  }
  layout.pp = min_int(layout.pp, MOST_PROBE_RANKS);
  layout.micro_batches = min_int(asked->micro_batches, MOST_PROBE_BATCHES);
  trap *call = a->context->trap;
  quietness was_quiet = trap_report_only_errors(call);
  ps_plan *plan;
  fail_unless_ok(a->context, ps_plan_compile(like, &layout, &plan));
  call->quiet = was_quiet;
  arena_adopt(a, plan->arena);
  return plan;
}

static void add_time(double sums[PACE_COUNT], op_pace pace, op_costs time, int micro_batches) {
  sums[pace] += time.forward + time.backward_b + time.backward_w;
  sums[PACE_MEMORY] += (time.opt - time.gather) / micro_batches;
}

static void set_rates(hardware *h, const double rates[PACE_COUNT]) {
  h->peak_tflops = fmax(rates[PACE_PRODUCT], rates[PACE_ATTENTION]);
  h->product_efficiency = rates[PACE_PRODUCT] / h->peak_tflops;
  h->attention_efficiency = rates[PACE_ATTENTION] / h->peak_tflops;
  h->memory_gb_per_second = rates[PACE_MEMORY];
}

/* Small products go by the memory's rate too, so the last rounds move all rates together, to meet the sum. */
static void fit_rates(arena *a, hardware *h, const ps_plan *probe, const op_costs *seen, int micro_batches) {
  const module *source = probe->source_module, *m = prepare_program(a, source, &probe->layout);
  double wanted[PACE_COUNT] = {0}, rates[PACE_COUNT] = {0.05, 0.05, 10};
  for (int i = 0; i < source->op_count; i++)
    add_time(wanted, pace_of(source, &source->ops[i]), seen[i], micro_batches);
  for (int round = 0; round < FITTING_ROUNDS; round++) {
    set_rates(h, rates);
    const op_costs *times = find_loads_on(a, m, NULL, &probe->layout, h).times;
    double got[PACE_COUNT] = {0}, all_got = 0, all_wanted = 0;
    for (int i = 0; i < m->op_count; i++)
      if (m->ops[i].kind != OP_REDISTRIBUTE) add_time(got, pace_of(m, &m->ops[i]), times[i], micro_batches);
    for (int pace = 0; pace < PACE_COUNT; pace++) all_got += got[pace], all_wanted += wanted[pace];
    for (int pace = 0; pace < PACE_COUNT; pace++) {
      bool alone = round < FITTING_ROUNDS / 2 && got[pace] > 0 && wanted[pace] > 0;
      rates[pace] *= alone ? got[pace] / wanted[pace] : all_got / all_wanted;
    }
  }
  set_rates(h, rates);
}

static int by_value(const void *left, const void *right) {
  const double *x = left, *y = right;
  return (*x > *y) - (*x < *y);
}

/* The median of some all-reduces. The ranks take turns to come late, as in a run, so that the other is
 * asleep. */
static double time_all_reduce(const launched_rank *self, float *data, int64_t count) {
  enum { ROUNDS = 21 };
  const double lateness = 2e-4;
  double times[ROUNDS];
  for (int i = 0; i < ROUNDS; i++) {
    double start = monotonic_seconds();
    for (int late = 0; late < 2; late++) {
      for (double until = monotonic_seconds() + lateness; self->rank == late && monotonic_seconds() < until;)
        continue;
      fail_unless_ok(self->arena->context,
                     ps_group_all_reduce(self->world, data, data, count, PS_F32, PS_SUM, NULL));
    }
    times[i] = 1e6 * fmax(0, (monotonic_seconds() - start) / 2 - lateness);
  }
  qsort(times, ROUNDS, sizeof *times, by_value);
  return times[ROUNDS / 2];
}

/* Between two ranks, a large all-reduce is two rounds, with half its bytes in each. A small one is one. */
static void measure_link(const launched_rank *self, void *user) {
  enum { COUNT = 1 << 19 };
  float *data = arena_alloc(self->arena, COUNT, sizeof *data);
  double small = time_all_reduce(self, data, 1), large = time_all_reduce(self, data, COUNT);
  hardware *h = user;
  if (self->rank) return;
  h->network_microseconds = h->link_microseconds = small;
  h->link_gb_per_second = COUNT * sizeof *data / fmax(large - 2 * small, 1 + large / 2) / 1e3;
  h->network_gbit_per_second = 8 * h->link_gb_per_second;
}

static const char *measure(arena *a, const module *like, const ps_layout *given) {
  ps_layout asked = layout_read_with_file(a, given);
  int ranks = asked.pp * layout_grid_size(&asked), cores = share_of_cores(1);
  if (ranks > cores)
    notify(a->context, PS_WARNING, (location){0},
           "%d ranks would share this machine's %d cores, so their times are only rough", ranks, cores);
  const ps_plan *probe = compile_probe(a, like, &asked);
  ps_profile_options options = {.size = sizeof options, .threads = share_of_cores(ranks)};
  const op_costs *times = measure_plan(a, probe, &options).times;
  hardware h = {.name = "this machine",
                .multiprocessors = 1,
                .memory_gib = (double)host_memory() / ranks / 0x1p30,
                .gpus_per_node = ranks,
                .memory_efficiency = 1,
                .link_efficiency = 1,
                .network_efficiency = 1};
  launch(a, &(launch_request){.options.ranks = 2, .body = measure_link, .user = &h});
  fit_rates(a, &h, probe, times, asked.micro_batches);
  h.peak_tflops *= fmin(1, (double)cores / ranks);
  h.memory_gb_per_second *= fmin(1, (double)cores / ranks);
  writer text = {.arena = a};
  write_hardware(&text, &h);
  return writer_text(&text);
}

static const char *measure_and_keep(ps_context *context, const module *like, const ps_layout *layout) {
  trap t;
  const char *volatile kept = NULL;
  if (TRAP(context, &t)) kept = arena_format(&context->lasting, "%s", measure(&t.scratch, like, layout));
  fail_unless_ok(context, trap_close(&t));
  return kept;
}

static bool is_this(const char *hardware) { return hardware && strcasecmp(hardware, "this") == 0; }

ps_status ps_hardware_measure(ps_context *context, const ps_module *like, ps_layout *layout) {
  trap t;
  if (TRAP(context, &t) && is_this(layout_read(&t.scratch, layout).hardware))
    layout->hardware = measure_and_keep(context, like, layout);
  return trap_close(&t);
}

static void destroy_layouts(void *layouts) { ps_layouts_destroy(layouts); }

/* A first search, on rough rates, gives the sizes at which the model is then measured. */
static const char *measure_for_search(arena *a, const char *config, ps_cluster_options options) {
  ps_context *context = a->context;
  ps_layout layout = {.size = sizeof layout, .dp = options.gpus, .precision = "bf16"};
  quietness was_quiet = trap_report_only_errors(context->trap);
  options.hardware = measure_and_keep(context, NULL, &layout);
  context->trap->quiet = was_quiet;
  options.top = 1;
  ps_layouts *rough;
  fail_unless_ok(context, ps_layouts_search(context, config, &options, &rough));
  arena_defer(a, destroy_layouts, rough);
  ps_layouts_first(rough, &layout);
  module *m;
  fail_unless_ok(context, ps_module_read(context, config, &m));
  arena_adopt(a, m->store);
  return measure_and_keep(context, m, &layout);
}

ps_status ps_layouts_search_here(ps_context *context, const char *config, const ps_cluster_options *given,
                                 ps_layouts **layouts) {
  trap t;
  *layouts = NULL;
  if (TRAP(context, &t)) {
    ps_cluster_options options;
    read_options(context, &options, sizeof options, given);
    options.size = sizeof options;
    if (is_this(options.hardware)) options.hardware = measure_for_search(&t.scratch, config, options);
    fail_unless_ok(context, ps_layouts_search(context, config, &options, layouts));
  }
  return trap_close(&t);
}
