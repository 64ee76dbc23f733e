/* Rewriting Paddle's ops as ours: what the rules work with. */
#ifndef PASSES_PADDLE_LOWERING_H
#define PASSES_PADDLE_LOWERING_H

#include "ir/build.h"
#include "ir/paddle/dialect.h"

/* What one of Paddle's values has become. Paddle passes sizes and axes as tensors, so constants stay numbers
 * until an op needs them as a tensor. An op that works in place changes this record. */
typedef struct lowered {
  const type *type;
  int value;             /* in the new module; or NO_VALUE */
  const double *numbers; /* of a constant: one for all elements, or one for each */
  int number_count;
  const struct listing *listed; /* the latest tensor that was made of several numbers; or NULL */
  struct lowered **items;       /* of a vector of tensors */
  int item_count;
  const char *storage; /* the name of a buffer that persists; it is declared at its first use */
  bool starts_at_zero; /* that buffer is state, and is not loaded with the weights */
  bool lost;           /* its op could not be lowered */
} lowered;

typedef struct lowering {
  arena *scratch;
  module *out;
  op place; /* the role, stage and line that new ops get */

  const module *m; /* the op being lowered, and what its module's values have become */
  const op *op;
  lowered **map;
} lowering;

typedef struct lowering_rule {
  const char *name; /* without the dialect, or the _ of the form that works in place */
  void (*lower)(lowering *l, int variant);
  int variant; /* most often an op_kind */
} lowering_rule;

/* Each ends with a NULL name. */
extern const lowering_rule paddle_math_rules[], paddle_tensor_rules[], paddle_layer_rules[],
    paddle_training_rules[];

/* Says why this op cannot run. */
noreturn void cannot_lower(const lowering *l, const char *format, ...) PRINTF_LIKE(2);

/* The op's operands and attributes. Each fails where Paddle's op is not as we know it. */
bool has_operand(const lowering *l, int i);
lowered *lowered_operand(const lowering *l, int i);
int tensor_operand(lowering *l, int i);
const type *operand_type(const lowering *l, int i);
double number_attr(const lowering *l, const char *key, double fallback);
/* A constant operand; or, as older releases have it, the attribute `key`. Either may be absent: -1, NULL. */
double number_operand(const lowering *l, int i, const char *key);
int integers_operand(const lowering *l, int i, const char *key, int64_t integers[MAX_RANK]);
int axis_of(const lowering *l, double axis, int rank);

/* The op's results. */
bool is_wanted(const lowering *l, int result);
const type *declared_type(const lowering *l, int result);
void give_result(lowering *l, int result, int v);
lowered *give_record(lowering *l, int result, lowered record);

int as_tensor(lowering *l, lowered *x);
/* A record of x's present contents, which later changes to x leave alone. */
lowered *snapshot(lowering *l, lowered *x);
/* Makes x hold v from here on. */
void overwrite(lowering *l, lowered *x, int v);

/* New ops. Those that change a value's form add nothing where it has that form already. */
static inline const type *type_of(const lowering *l, int v) { return value_type(l->out, v); }
#define SETTINGS(...) (const attr[]){__VA_ARGS__}, (int)(sizeof((const attr[]){__VA_ARGS__}) / sizeof(attr))
#define NO_SETTINGS NULL, 0
int emit_op(lowering *l, op_kind kind, const int *args, int arg_count, const attr *attrs, int attr_count,
            const type *given);
int emit_input(lowering *l, const char *name, const type *t);
int emit_map(lowering *l, op_kind kind, int x);
int emit_binary(lowering *l, op_kind kind, int a, int b);
int emit_filled(lowering *l, const type *t, double number);
int emit_number(lowering *l, dtype element, double number);
int emit_scaled(lowering *l, int x, double by, double plus);
int emit_cast(lowering *l, int x, dtype element);
int emit_reshape(lowering *l, int x, const type *shape);
int emit_broadcast(lowering *l, int x, const type *shape);
int emit_sum_to(lowering *l, int x, const type *shape);
int emit_slice(lowering *l, int x, int axis, int64_t start, int64_t end);
int emit_concat(lowering *l, const int *parts, int count, int axis);
/* 0, 1, 2 and so on, as i64. */
int emit_positions(lowering *l, int64_t count);
/* x where `signal` is above 0, and elsewhere 0: also where x is infinite. */
int emit_where_positive(lowering *l, int signal, int x);
/* As f32: 1 where x is not 0, and elsewhere 0. */
int emit_nonzero(lowering *l, int x);

#endif
