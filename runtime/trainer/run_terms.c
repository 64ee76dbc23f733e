/* The terms of a loss. Their counts depend only on inputs, so a rank that needs their shares finds them by
 * itself, on the host, from the whole step's data. */
#include <math.h>
#include <string.h>

#include "passes/autodiff/gradient_flow.h"
#include "passes/autodiff/loss_terms.h"
#include "runtime/trainer/run.h"

typedef struct term_counter {
  interpreter *interpreter;
  int64_t step, micro_batch; /* being counted */
  double *counts;
} term_counter;

static double number_at(const void *host, dtype element) {
  double number;
  encoding_convert(encoding_of(element), host, DTYPE_F64, &number, 1);
  return number;
}

static bool is_summed(const rank_run *run, int term) {
  return is_summed_term(find_minimize(run->setup->whole), term);
}

static void fill_counted_input(void *user, int index, int64_t step, int micro_batch, void *host) {
  (void)micro_batch;
  const rank_run *run = user;
  const char *name = interpreter_inputs(run->counter->interpreter).items[index].name;
  read_input(run, name_map_get(&run->setup->catalog->inputs.by_name, name), step, run->counter->micro_batch,
             host);
}

static void add_count(void *user, int index, int64_t step, int micro_batch, const void *host) {
  (void)step;
  (void)micro_batch;
  const term_counter *c = ((const rank_run *)user)->counter;
  const rank_tensor *t = &interpreter_outputs(c->interpreter).items[index];
  c->counts[loss_term_named(t->name, COUNT_PREFIX)] += number_at(host, t->type->dtype);
}

void open_counter(rank_run *run) {
  const ps_plan *plan = run->setup->counting;
  term_counter *c = run->counter = arena_alloc(run->arena, 1, sizeof *c);
  c->counts = arena_alloc(run->arena, (size_t)run->setup->terms, sizeof *c->counts);
  interpreter_options options = {.plan = plan,
                                 .rank = plan->ranks,
                                 .device = device_table_named(run->arena, "cpu")->open(run->arena, 0, 1),
                                 .hooks = {fill_counted_input, add_count, NULL, run}};
  c->interpreter = interpreter_load(run->arena, &options);
}

void fill_share(rank_run *run, int term, int64_t step, dtype element, void *host) {
  term_counter *c = run->counter;
  if (c->step != step) {
    c->step = step;
    memset(c->counts, 0, (size_t)run->setup->terms * sizeof *c->counts);
    for (c->micro_batch = 0; c->micro_batch < run->setup->micro_batches; c->micro_batch++)
      interpreter_step(c->interpreter, step);
  }
  double share = is_summed(run, term) ? 1 : c->counts[term] == 0 ? 0 : 1 / c->counts[term];
  encoding_convert(encoding_of(DTYPE_F64), &share, element, host, 1);
}

bool tally_output(rank_run *run, const held_tensor *t, int64_t batch, const void *value) {
  int total = loss_term_named(t->name, TOTAL_PREFIX), count = loss_term_named(t->name, COUNT_PREFIX);
  if (!run->tallies || (total < 0 && count < 0)) return false;
  double weight = pass_weight(run->setup->pass, batch);
  if (weight != 0)
    run->tallies[total < 0 ? 2 * count + 1 : 2 * total] += weight * number_at(value, t->whole.dtype);
  return true;
}

double evaluated_loss(const rank_run *run) {
  double loss = 0;
  const double *tally = run->tallies;
  for (int k = 0; k < run->setup->terms; k++, tally += 2) {
    double count = is_summed(run, k) ? 1 : tally[1];
    if (count != 0) loss += tally[0] / count;
  }
  if (!isfinite(loss))
    fail(run->arena->context, PS_ERROR_RUN, "the loss is %s; check the data and weights",
         isnan(loss) ? "nan" : "infinite");
  return loss;
}
