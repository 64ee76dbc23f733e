/* Where a rank's parameters and states are: in its own arena, or in that of the interpreter that lends them.
 */
#ifndef RUNTIME_INTERPRETER_INTERPRETER_STATE_H
#define RUNTIME_INTERPRETER_INTERPRETER_STATE_H

#include "runtime/interpreter/interpreter_code.h"

typedef struct loan {
  int64_t offset, bytes; /* where the plan has the tensor */
  int64_t bytes_before;  /* of the loans at lower offsets */
  void *buffer;
} loan;

typedef struct loans {
  loan *items; /* in order of offset */
  int count;
} loans;

/* Adds those of `own`, which lie at `slots`, that `lent` has too. */
void borrow_tensors(arena *a, loans *all, rank_tensors own, const slot *slots, rank_tensors lent);
/* Sorts them, and returns their bytes. */
int64_t settle_loans(loans *all);
/* Of any slot that is in no frame, once the device has started. */
void *fixed_address(const interpreter *it, loans all, slot s);

#endif
