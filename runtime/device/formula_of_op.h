/* From ops to the terms of formulas.h. */
#ifndef RUNTIME_DEVICE_FORMULA_OF_OP_H
#define RUNTIME_DEVICE_FORMULA_OF_OP_H

#include "ir/module.h"
#include "runtime/device/formulas.h"

static inline formula formula_of(const op *o) {
  switch (o->kind) {
    case OP_EXP: return FORMULA_EXP;
    case OP_ERF: return FORMULA_ERF;
    case OP_SIGMOID: return FORMULA_SIGMOID;
    default: return FORMULA_POW;
  }
}

static inline unsigned outcomes_of(const op *compare) {
  static const struct {
    const char *relation;
    unsigned outcomes;
  } relations[] = {{"eq", OUTCOME_EQUAL},
                   {"lt", OUTCOME_LESS},
                   {"le", OUTCOME_LESS | OUTCOME_EQUAL},
                   {"gt", OUTCOME_GREATER},
                   {"ge", OUTCOME_GREATER | OUTCOME_EQUAL}};
  for (size_t i = 0; i < sizeof relations / sizeof *relations; i++)
    if (op_string_is(compare, "relation", relations[i].relation)) return relations[i].outcomes;
  return OUTCOME_LESS | OUTCOME_GREATER | OUTCOME_UNORDERED;
}

#endif
