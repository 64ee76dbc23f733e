#include "passes/costs/estimate.h"

#include "passes/autodiff/gradient_flow.h"
#include "passes/costs/hints.h"

static const double FLOPS_PER_MICROSECOND = 8e4, BYTES_PER_MICROSECOND = 2e4, MICROSECONDS_PER_OP = 0.1,
                    MICROSECONDS_PER_MESSAGE = 0.1;

static double bytes_of(const type *t) { return (double)type_bytes(t); }

static double flops_of(const module *m, const op *o) {
  return op_info_of(o->kind)->flops ? op_info_of(o->kind)->flops(m, o) : 0;
}

double estimate_work(double flops, double bytes) {
  return flops / FLOPS_PER_MICROSECOND + bytes / BYTES_PER_MICROSECOND;
}

static double forward_time(const module *m, const op *o) {
  double bytes = 0;
  for (int k = o->kind == OP_EMBEDDING || o->kind == OP_OWN_ROWS; k < o->arg_count; k++)
    bytes += bytes_of(arg_type(m, o, k));
  for (int k = 0; k < o->result_count; k++) bytes += bytes_of(result_type(m, o, k));
  double work = estimate_work(flops_of(m, o), bytes);
  return MICROSECONDS_PER_OP + op_hint(m, o, PS_HINT_FORWARD, work);
}

/* Each product costs as much again for each matrix that gets a gradient; any other op, once more in all. */
static op_costs estimate_op(const module *m, const op *o, const bool *flows) {
  check_hints(m, o);
  op_costs costs = {.forward = forward_time(m, o)};
  if (!o->result_count || !flows[o->first_result]) return costs;
  if (o->kind == OP_OPAQUE) { /* one op gives all its gradients, unless it is divisible */
    costs.backward_b = op_hint(m, o, PS_HINT_BACKWARD, costs.forward);
    for (int k = 0; op_is_divisible(o) && costs.backward_w == 0 && k < o->arg_count; k++)
      if (flows[op_args(m, o)[k]] && value_op(m, op_args(m, o)[k])->kind == OP_PARAM)
        costs.backward_w = costs.backward_b /= 2;
    return costs;
  }
  bool is_product = flops_of(m, o) > 0;
  for (int k = 0; k < (is_product ? 2 : o->arg_count); k++) {
    int v = op_args(m, o)[k];
    double *part = value_op(m, v)->kind == OP_PARAM ? &costs.backward_w : &costs.backward_b;
    if (flows[v]) *part = (is_product ? *part : 0) + costs.forward;
  }
  if (op_info_of(o->kind)->decompose && is_product)
    costs.backward_b += costs.forward; /* a head's logits again */
  return costs;
}

op_costs *estimate_ops(arena *a, const module *m) {
  enum { PASSES_OVER_A_PARAMETER = 7 }; /* AdamW reads four tensors, and writes three */
  op_costs *costs = arena_alloc(a, (size_t)m->op_count, sizeof *costs);
  arena *scratch = arena_new(a);
  const bool *flows = find_gradient_flow(scratch, m);
  for (int i = 0; i < m->op_count; i++) {
    const op *o = &m->ops[i];
    if (!(o->traits & TRAIT_MADE_AT_USE))
      costs[i] = estimate_op(m, o, flows);
    else if (flows[o->first_result])
      costs[i].opt = PASSES_OVER_A_PARAMETER * bytes_of(result_type(m, o, 0)) / BYTES_PER_MICROSECOND;
  }
  arena_free(scratch);
  return costs;
}

link_costs estimate_link(void) { return (link_costs){MICROSECONDS_PER_MESSAGE, BYTES_PER_MICROSECOND}; }
