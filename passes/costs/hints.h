/* What the author of an opaque op says that it costs. */
#ifndef PASSES_COSTS_HINTS_H
#define PASSES_COSTS_HINTS_H

#include "ir/module.h"
#include "pipesplit/build.h"

/* The op's attribute `key`, one of the PS_HINT names; or `fallback`. */
static inline double op_hint(const module *m, const op *o, const char *key, double fallback) {
  const attr *hint = o->kind == OP_OPAQUE ? op_attr(o, key) : NULL;
  if (!hint) return fallback;
  double number = hint->kind == ATTR_INT || hint->kind == ATTR_FLOAT ? op_float(o, key) : -1;
  if (number >= 0 && number <= 1e15) return number;
  fail_at(module_context(m), op_location(m, o), "%s: the hint %s must be a number from 0 to 1e15", o->name,
          key);
}

/* Which hints a compilation reads depends on its layout; a faulty one is refused under any. */
static inline void check_hints(const module *m, const op *o) {
  static const char *const keys[] = {PS_HINT_FORWARD, PS_HINT_BACKWARD, PS_HINT_BYTES};
  for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) op_hint(m, o, keys[i], 0);
}

#endif
