/* What happens once a step: sum each parameter's accumulators, report the loss, find the one factor that
 * divides by the count and clips, and update. */
#include "passes/autodiff/optimizer.h"
#include "passes/autodiff/loss_terms.h"
#include "passes/mesh/replicas.h"

typedef struct optimizer {
  module *m;
  arena *scratch;
  const ps_layout *layout;
  const op *minimize;
  const parameter_gradient *gradients;
  int *totals; /* each parameter's summed gradient */
  int count;
  bool divides[GRID_AXES]; /* any of the gradients */
} optimizer;

static op on_stage(const optimizer *o, op_kind kind, int stage) {
  op header = op_like(kind, o->minimize);
  header.role = ROLE_OPTIMIZE;
  header.stage = stage;
  return header;
}

/* With those of minimize's attributes that this kind of op takes. */
static op with_settings(const optimizer *o, op_kind kind) {
  op header = on_stage(o, kind, o->minimize->stage);
  for (int i = 0; i < o->minimize->attr_count; i++)
    if (op_attr_spec(kind, o->minimize->attrs[i].key))
      op_set_attr(o->m->store, &header, o->minimize->attrs[i]);
  return header;
}

static int owner_stage(const optimizer *o, int p) {
  return value_op(o->m, o->gradients[p].accumulators[0])->stage;
}

static op for_parameter(const optimizer *o, int p, op header) {
  const op *declared = value_op(o->m, o->gradients[p].parameter);
  header.role = ROLE_OPTIMIZE;
  header.stage = owner_stage(o, p);
  header.origin = declared->origin;
  header.extra = declared->extra;
  header.line = declared->line;
  header.column = declared->column;
  return header;
}

static const char *name_for(const optimizer *o, int p, const char *suffix) {
  return arena_format(o->m->store, "%s@%s", o->m->values[o->gradients[p].parameter].name, suffix);
}

static int sum_accumulators(const optimizer *o, int p) {
  int total = o->gradients[p].accumulators[0];
  for (int i = 1; i < o->gradients[p].count; i++) {
    const char *name = name_for(o, p, arena_format(o->scratch, "total%d", i));
    total = build_value(o->m, for_parameter(o, p, op_blank(OP_ADD)),
                        VALUES(total, o->gradients[p].accumulators[i]), name, NULL);
  }
  return total;
}

static bool in_parts(const optimizer *o, int p) {
  return updates_in_parts(o->m, o->gradients[p].parameter, o->layout);
}

static grid_axis axis_of_parts(const optimizer *o, int p) {
  return replicas_of(value_op(o->m, o->gradients[p].parameter), o->layout).axis;
}

/* Where dp is a grid, what it divides is divided along both axes of that. */
static bool is_divided(const optimizer *o, int p, grid_axis axis) {
  if (declared_spread(value_op(o->m, o->gradients[p].parameter), axis) >= 0) return true;
  if (!in_parts(o, p)) return false;
  if (axis_of_parts(o, p) == AXIS_DP && layout_divides_dp(o->layout))
    return axis == AXIS_EP || axis == AXIS_EDP;
  return axis == axis_of_parts(o, p);
}

static op across(const optimizer *o, op_kind kind, op like, grid_axis axis) {
  return op_across(o->m->store, kind, &like, layout_line(o->layout, axis));
}

/* What this replica updates of `v`, which has the parameter's type. Each use takes its own short-lived copy.
 */
static int own_rows(const optimizer *o, int p, int v, const char *suffix) {
  if (!in_parts(o, p)) return v;
  int axis;
  type rows = own_rows_type(o->m, o->gradients[p].parameter, o->layout, &axis);
  return build_value(o->m,
                     across(o, OP_OWN_PART, for_parameter(o, p, op_blank(OP_OWN_PART)), axis_of_parts(o, p)),
                     VALUES(v), name_for(o, p, suffix), &rows);
}

/* The squares are summed along each axis that divides any gradient, so one that it does not divide counts on
 * the first rank alone. */
static int add_square(const optimizer *o, int p) {
  op header = for_parameter(o, p, op_blank(OP_SQUARE_SUM));
  int gradient = own_rows(o, p, o->totals[p], "measured");
  int square = build_value(o->m, header, VALUES(gradient), name_for(o, p, "square"), NULL);
  for (grid_axis axis = 0; axis < GRID_AXES; axis++)
    if (o->divides[axis] && !is_divided(o, p, axis))
      square = build_value(o->m, across(o, OP_FIRST_ONLY, header, axis), VALUES(square),
                           name_for(o, p, arena_format(o->scratch, "%s_square", grid_axis_name(axis))), NULL);
  return square;
}

/* Each stage packs its parameters' squared norms into one message. `order[p]` is where parameter p's lands.
 */
static int gather_squares(const optimizer *o, int64_t *order) {
  int stages = 0; /* counted from NO_STAGE, which is all that a program has before it is partitioned */
  for (int p = 0; p < o->count; p++)
    if (owner_stage(o, p) + 2 > stages) stages = owner_stage(o, p) + 2;
  int *next = arena_ints(o->scratch, (size_t)stages + 1, 0),
      *squares = arena_ints(o->scratch, (size_t)o->count, 0);
  for (int p = 0; p < o->count; p++) next[owner_stage(o, p) + 2]++;
  for (int s = 0; s < stages; s++) next[s + 1] += next[s];
  for (int p = 0; p < o->count; p++) {
    order[p] = next[owner_stage(o, p) + 1]++;
    squares[order[p]] = add_square(o, p);
  }
  int *packs = arena_ints(o->scratch, (size_t)stages, NO_VALUE), pack_count = 0;
  for (int s = 0, start = 0; s < stages; start = next[s++]) {
    if (next[s] == start) continue;
    const char *name = arena_format(o->m->store, "@squares%d", pack_count);
    packs[pack_count++] =
        build_value(o->m, on_stage(o, OP_CONCAT, s - 1), squares + start, next[s] - start, name, NULL);
  }
  return build_value(o->m, on_stage(o, OP_CONCAT, o->minimize->stage), packs, pack_count, "@squares", NULL);
}

/* Several terms' gradients have been divided already. */
static int add_unit_tally(const optimizer *o) {
  op constant = on_stage(o, OP_CONSTANT, o->minimize->stage);
  op_set_attr(o->m->store, &constant, attr_int("value", 1));
  int one = build_value(o->m, constant, NULL, 0, "@whole", &(type){.dtype = DTYPE_F32});
  return build_value(o->m, on_stage(o, OP_TALLY, o->minimize->stage), VALUES(one, one), "@unit", NULL);
}

static int add_scale(const optimizer *o, int tally) {
  op header = with_settings(o, OP_GRADIENT_SCALE);
  if (!op_attr(&header, "clip_norm")) return build_value(o->m, header, VALUES(tally), "@scale", NULL);
  int64_t *order = arena_alloc(o->scratch, (size_t)o->count, sizeof *order);
  int squares = gather_squares(o, order);
  for (grid_axis axis = 0; axis < GRID_AXES; axis++)
    if (o->divides[axis])
      squares = build_value(o->m, across(o, OP_ALL_REDUCE, header, axis), VALUES(squares),
                            arena_format(o->m->store, "@%s_squares", grid_axis_name(axis)), NULL);
  op_set_attr(o->m->store, &header, attr_ints(o->m->store, "order", order, o->count));
  return build_value(o->m, header, VALUES(tally, squares), "@scale", NULL);
}

static int add_state(const optimizer *o, int p, const char *suffix) {
  int parameter = o->gradients[p].parameter, axis;
  op state = for_parameter(o, p, op_blank(OP_STATE));
  type t = *value_type(o->m, parameter);
  declare_like(o->m->store, &state, value_op(o->m, parameter));
  if (in_parts(o, p)) {
    t = own_rows_type(o->m, parameter, o->layout, &axis);
    declare_spread(o->m->store, &state, value_type(o->m, parameter), axis_of_parts(o, p), axis);
  }
  return build_value(o->m, state, NULL, 0, name_for(o, p, suffix), &t);
}

static void gather_rows(const optimizer *o, int p, int rows) {
  int parameter = o->gradients[p].parameter;
  op assign = for_parameter(o, p, op_blank(OP_ASSIGN));
  int all = build_value(o->m, across(o, OP_ALL_GATHER, assign, axis_of_parts(o, p)), VALUES(rows),
                        name_for(o, p, "gathered"), value_type(o->m, parameter));
  build_value(o->m, assign, VALUES(parameter, all), NULL, NULL);
}

static void add_update(const optimizer *o, int p, op header, int scale, int rate) {
  int parameter = o->gradients[p].parameter;
  const attr *own_decay = op_attr(value_op(o->m, parameter), "weight_decay");
  if (own_decay) op_set_attr(o->m->store, &header, *own_decay);
  int weights = own_rows(o, p, parameter, "rows"), gradient = own_rows(o, p, o->totals[p], "own_total");
  int args[6] = {weights, gradient, scale, rate}, count = 4;
  if (header.kind == OP_ADAMW) {
    args[count++] = add_state(o, p, "mean");
    args[count++] = add_state(o, p, "variance");
  } else if (op_float(&header, "momentum") != 0) {
    args[count++] = add_state(o, p, "velocity");
  }
  build_value(o->m, for_parameter(o, p, header), args, count, NULL, NULL);
  if (in_parts(o, p)) gather_rows(o, p, weights);
}

/* For a host's own optimizer. The first accumulator has served, and so takes the result. */
static void leave_gradient(const optimizer *o, int p, int scale) {
  int place = o->gradients[p].accumulators[0];
  o->m->values[place].name = name_for(o, p, "gradient");
  int scaled = build_value(o->m, for_parameter(o, p, op_blank(OP_MUL)), VALUES(o->totals[p], scale),
                           name_for(o, p, "scaled"), NULL);
  build_value(o->m, for_parameter(o, p, op_blank(OP_ASSIGN)), VALUES(place, scaled), NULL, NULL);
}

void add_optimizer(const backward_pass *b, const op *minimize, const int *tallies,
                   const parameter_gradient *gradients, int count) {
  module *m = b->m;
  optimizer o = {m,        b->scratch, b->layout,
                 minimize, gradients,  arena_ints(b->scratch, (size_t)count, NO_VALUE),
                 count,    {false}};
  for (int p = 0; p < count; p++)
    for (grid_axis axis = 0; axis < GRID_AXES; axis++) o.divides[axis] |= is_divided(&o, p, axis);
  build_value(m, on_stage(&o, OP_REPORT, NO_STAGE), tallies, loss_term_count(minimize), NULL, NULL);
  if (!count) return;
  for (int p = 0; p < count; p++) o.totals[p] = sum_accumulators(&o, p);
  int scale = add_scale(&o, loss_term_count(minimize) == 1 ? tallies[0] : add_unit_tally(&o));
  if (op_string_is(minimize, "optimizer", "none")) {
    for (int p = 0; p < count; p++) leave_gradient(&o, p, scale);
    return;
  }
  int rate = build_value(m, with_settings(&o, OP_LEARNING_RATE), NULL, 0, "@rate", NULL);
  op update = with_settings(&o, op_string_is(minimize, "optimizer", "adamw") ? OP_ADAMW : OP_SGD);
  for (int p = 0; p < count; p++) add_update(&o, p, update, scale, rate);
}
