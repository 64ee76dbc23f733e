/* Which inner loops this processor can run. */
#ifndef RUNTIME_CPU_INSTRUCTION_SETS_H
#define RUNTIME_CPU_INSTRUCTION_SETS_H

#include "ir/base/context.h"
#include "runtime/cpu/word_routines.h"

typedef struct instruction_set {
  const char *name;
  const vector_routines *routines;
  const word_routines *words;
  bool (*is_present)(void);
} instruction_set;

/* NULL if the name is unknown, or this processor lacks those instructions. */
const instruction_set *instruction_set_named(const char *name);
/* The one that PIPESPLIT_CPU names, or else the best. */
const instruction_set *choose_instruction_set(ps_context *context);

#endif
