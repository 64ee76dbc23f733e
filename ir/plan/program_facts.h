/* What another runtime needs to know of a sub-program, without reading it. */
#ifndef IR_PLAN_PROGRAM_FACTS_H
#define IR_PLAN_PROGRAM_FACTS_H

#include "ir/plan/plan.h"

typedef struct message_fact {
  bool sends;
  int peer_rank; /* -1 where one rank's program does not tell */
  const char *name;
  const type *type;
  int value;
} message_fact;

/* In the order in which a job issues them. */
message_fact *list_program_messages(arena *a, const ps_plan *plan, const sub_program *program, int *count);

/* The members "outputs", "values" and "messages" of its JSON object. */
void write_program_facts(writer *out, const ps_plan *plan, const sub_program *program);

#endif
