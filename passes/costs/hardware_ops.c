#include "passes/costs/hardware_ops.h"

#include <math.h>

#include "passes/autodiff/gradient_flow.h"
#include "passes/costs/hints.h"

/* Of a parameter in a step: AdamW reads four tensors and writes three, and a bf16 copy is made. */
static const double PASSES_OVER_A_PARAMETER = 8.5;

static double flops_of(const module *m, const op *o) {
  return op_info_of(o->kind)->flops ? op_info_of(o->kind)->flops(m, o) : 0;
}

op_pace pace_of(const module *m, const op *o) {
  return flops_of(m, o) <= 0 ? PACE_MEMORY : o->kind == OP_ATTENTION ? PACE_ATTENTION : PACE_PRODUCT;
}

static double *part_for(const module *m, int v, op_costs *costs) {
  return value_op(m, v)->kind == OP_PARAM ? &costs->backward_w : &costs->backward_b;
}

static product_shape shape_of_product(const module *m, const op *o) {
  const type *result = result_type(m, o, 0), *second = arg_type(m, o, 1);
  if (o->kind == OP_HEAD_TERMS)
    return (product_shape){1, (double)type_count(arg_type(m, o, 2)), (double)second->dims[0],
                           (double)second->dims[1]};
  double results = (double)type_count(result),
         columns = result->rank ? (double)result->dims[result->rank - 1] : 1;
  double batch = second->rank > 2 ? (double)type_extent(second, 0, second->rank - 2) : 1;
  return (product_shape){batch, results / columns / batch, columns, flops_of(m, o) / 2 / results};
}

static op_costs time_product(const module *m, const op *o, const bool *flows, const hardware *h) {
  product_shape shape = shape_of_product(m, o);
  product_costs product = time_layer_product(h, shape);
  op_costs costs = {.forward = product.forward};
  const int *args = op_args(m, o);
  if (flows[args[0]]) *part_for(m, args[0], &costs) += product.input_gradient;
  if (flows[args[1]]) *part_for(m, args[1], &costs) += product.weight_gradient;
  if (o->kind != OP_HEAD_TERMS) return costs;
  double logit_bytes = 2 * shape.rows * shape.columns;
  costs.forward += memory_time(h, logit_bytes);
  if (flows[o->first_result]) costs.backward_b += product.forward + memory_time(h, 3 * logit_bytes);
  return costs;
}

static op_costs time_attention(const module *m, const op *o, const bool *flows, const hardware *h) {
  double flops = flops_of(m, o), keys = (double)arg_type(m, o, 1)->dims[1];
  if (op_int(o, "window")) keys = fmin(keys, 2 * (double)op_int(o, "window"));
  return (op_costs){.forward = attention_time(h, flops, keys),
                    .backward_b = flows[o->first_result] ? attention_time(h, 2.5 * flops, keys) : 0};
}

/* Its gradient reads the result's and the arguments, and writes the arguments'. */
static op_costs time_by_bytes(const module *m, const op *o, const bool *flows, const hardware *h) {
  bool looks_up = o->kind == OP_EMBEDDING || o->kind == OP_OWN_ROWS;
  double read = 0, written = 0, weights = 0;
  for (int k = 0; k < o->result_count; k++) written += (double)type_bytes(result_type(m, o, k));
  for (int k = looks_up; k < o->arg_count; k++) read += (double)type_bytes(arg_type(m, o, k));
  for (int k = 0; k < o->arg_count; k++)
    weights += flows[op_args(m, o)[k]] && value_op(m, op_args(m, o)[k])->kind == OP_PARAM;
  if (looks_up) read += written;
  op_costs costs = {.forward = op_hint(m, o, PS_HINT_FORWARD, memory_time(h, read + written))};
  if (!o->result_count || !flows[o->first_result]) return costs;
  if (!looks_up) costs.backward_b = op_hint(m, o, PS_HINT_BACKWARD, memory_time(h, 2 * read + written));
  if (o->kind != OP_OPAQUE) costs.backward_w = weights * costs.forward;
  return costs;
}

op_costs *time_ops(arena *a, const module *m, const hardware *h) {
  static op_costs (*const timers[PACE_COUNT])(const module *, const op *, const bool *, const hardware *) = {
      [PACE_PRODUCT] = time_product, [PACE_ATTENTION] = time_attention, [PACE_MEMORY] = time_by_bytes};
  op_costs *costs = arena_alloc(a, (size_t)m->op_count, sizeof *costs);
  arena *scratch = arena_new(a);
  const bool *flows = find_gradient_flow(scratch, m);
  for (int i = 0; i < m->op_count; i++) {
    const op *o = &m->ops[i];
    check_hints(m, o);
    if (!(o->traits & TRAIT_MADE_AT_USE))
      costs[i] = timers[pace_of(m, o)](m, o, flows, h);
    else if (flows[o->first_result])
      costs[i].opt = memory_time(h, PASSES_OVER_A_PARAMETER * (double)type_bytes(result_type(m, o, 0)));
  }
  arena_free(scratch);
  return costs;
}
