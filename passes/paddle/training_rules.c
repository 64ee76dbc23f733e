/* Data, parameters and optimizers. */
#include "passes/paddle/lowering.h"

static void named_value(lowering *l, int is_parameter) {
  const char *name = l->m->dialect->shared_name(l->m, l->op);
  lowered *x = give_record(l, 0, (lowered){.type = declared_type(l, 0), .value = NO_VALUE});
  if (l->m->dialect->persists(l->m, l->op->first_result))
    x->storage = name;
  else
    x->value = emit_input(l, name, x->type);
  if (is_parameter && !strstr(name, "_moment") && !strstr(name, "_pow_acc") && !strstr(name, "_velocity"))
    as_tensor(
        l, x); /* so that it is saved, used or not; but older programs call an optimizer's state parameters */
}

static void fetch(lowering *l, int kind) {
  const char *name = op_string(l->op, "name");
  if (!name) cannot_lower(l, "it has no name");
  int x = build_value(l->out, op_like(OP_STOP_GRADIENT, &l->place), VALUES(tensor_operand(l, 0)), name, NULL);
  build_value(l->out, op_like(kind, &l->place), VALUES(x), NULL, NULL);
  give_result(l, 0, x);
}

static int buffer_operand(lowering *l, int i, bool starts_at_zero) {
  lowered *x = lowered_operand(l, i);
  if (!x->storage) cannot_lower(l, "operand %d, which it updates, does not persist", i);
  x->starts_at_zero |= starts_at_zero;
  return as_tensor(l, x);
}

/* Our optimizers take an f64, and a tally is the one op that widens a number. */
static int as_rate(lowering *l, int x) {
  return emit_reshape(l, emit_slice(l, emit_binary(l, OP_TALLY, x, x), 0, 0, 1), &(type){0});
}

/* Where an optimizer has its operands; -1 for those that it lacks. */
typedef struct update_operands {
  int gradient, rate, first_state, state_count;
} update_operands;

static void update(lowering *l, op_kind kind, update_operands at, double rate_factor, const attr *attrs,
                   int attr_count) {
  if (number_attr(l, "multi_precision", 0) != 0 && operand_type(l, 0)->dtype != DTYPE_F32)
    cannot_lower(l, "it keeps master weights");
  int args[6] = {buffer_operand(l, 0, false)};
  args[1] = tensor_operand(l, at.gradient);
  args[2] = emit_number(l, DTYPE_F32, number_attr(l, "rescale_grad", 1));
  args[3] = as_rate(l, emit_scaled(l, tensor_operand(l, at.rate), rate_factor, 0));
  for (int i = 0; i < at.state_count; i++) args[4 + i] = buffer_operand(l, at.first_state + i, true);
  emit_op(l, kind, args, 4 + at.state_count, attrs, attr_count, NULL);
  give_record(l, 0, *lowered_operand(l, 0));
}

static void sgd(lowering *l, int kind) { update(l, kind, (update_operands){2, 1, -1, 0}, 1, NO_SETTINGS); }

static void momentum(lowering *l, int kind) {
  if (number_attr(l, "use_nesterov", 0) != 0) cannot_lower(l, "use_nesterov is true");
  double decay = op_string_is(l->op, "regularization_method", "l2_decay")
                     ? number_attr(l, "regularization_coeff", 0)
                     : 0;
  update(l, kind, (update_operands){1, 3, 2, 1}, 1,
         SETTINGS(attr_float("momentum", number_attr(l, "mu", 0)), attr_float("weight_decay", decay)));
}

/* The last operands are skip_update and three constants. The powers of the betas follow from the step. */
static void adam(lowering *l, int kind) {
  int last = l->op->arg_count - 1;
  if (last < 11) cannot_lower(l, "it has too few operands");
  if (has_operand(l, last - 3)) cannot_lower(l, "it may skip updates");
  if (number_attr(l, "amsgrad", 0) != 0) cannot_lower(l, "amsgrad is true");
  double decay = number_attr(l, "with_decay", 0) != 0 ? number_attr(l, "coeff", 0) : 0;
  update(l, kind, (update_operands){1, 2, 3, 2}, number_attr(l, "lr_ratio", 1),
         SETTINGS(attr_float("beta1", number_operand(l, last - 2, NULL)),
                  attr_float("beta2", number_operand(l, last - 1, NULL)),
                  attr_float("eps", number_operand(l, last, NULL)), attr_float("weight_decay", decay)));
}

const lowering_rule paddle_training_rules[] = {
    {"data", named_value, false},   {"parameter", named_value, true},
    {"fetch", fetch, OP_OUTPUT},    {"sgd", sgd, OP_SGD},
    {"momentum", momentum, OP_SGD}, {"adam", adam, OP_ADAMW},
    {"adamw", adam, OP_ADAMW},      {0},
};
