/* Going through the data exactly once, although its examples may not fill the last micro-batch.
 *
 * The r examples that are left over are repeated to fill one, which then holds q whole rounds of them and the
 * first few again. A loss is a sum over examples, so theirs is that micro-batch's less the few's, over q; and
 * the few's is found in the same way. Nothing but real examples is ever run. */
#ifndef RUNTIME_DATA_SINGLE_PASS_H
#define RUNTIME_DATA_SINGLE_PASS_H

#include "runtime/data/feed.h"

typedef struct last_batch {
  int64_t examples; /* the first so many of those left over */
  double weight;    /* of its totals and counts */
} last_batch;

typedef struct single_pass {
  int64_t per_batch;     /* examples in a micro-batch */
  int64_t whole_batches; /* micro-batches that the data fills */
  last_batch *last;      /* those that follow */
  int last_count;
  bool *moves; /* for each feed: false for one that is the same in every micro-batch */
} single_pass;

/* NULL where no feed has an end. `for_loss` adds the micro-batches that only a loss needs. */
const single_pass *plan_single_pass(arena *a, feed *feeds, int count, bool for_loss);
static inline int64_t pass_batches(const single_pass *p) { return p->whole_batches + p->last_count; }
/* A micro-batch past the end, which fills the last step, repeats the last one and has the weight 0. */
void pass_read(ps_context *context, const single_pass *p, const feed *feeds, int input, int64_t batch,
               void *out);
double pass_weight(const single_pass *p, int64_t batch);
/* How many of a micro-batch's `rows` are results, for an output that has its examples along axis 0. */
int64_t pass_rows(const single_pass *p, int64_t batch, int64_t rows);
/* For each value of `m`: whether its axis 0 runs over the examples. */
const bool *find_rows_by_example(arena *a, const single_pass *p, const module *m, const held_tensors *inputs);

#endif
