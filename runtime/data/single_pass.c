#include "runtime/data/single_pass.h"

#include <inttypes.h>

static int64_t common_divisor(int64_t a, int64_t b) {
  while (b) {
    int64_t rest = a % b;
    a = b;
    b = rest;
  }
  return a;
}

/* Rows or sequences: in a micro-batch, and in the source. */
static int64_t units_taken(const feed *f) {
  return f->kind == FEED_TOKENS ? f->rows * f->row_size / f->taken : f->rows;
}

static int64_t units_held(const feed *f) {
  return f->kind == FEED_TOKENS ? (feed_source_size(f) - f->beyond) / f->length : feed_source_size(f);
}

static int64_t count_examples(arena *a, const single_pass *p, const feed *feeds, int count) {
  const feed *first = NULL;
  int64_t examples = p->per_batch;
  for (const feed *f = feeds; f < feeds + count; f++) {
    if (!p->moves[f - feeds]) continue;
    int64_t units = units_taken(f) / p->per_batch;
    if (units < 1) units = 1;
    if (!first) examples = units_held(first = f) / units;
    if (units_held(f) != examples * units)
      fail(a->context, PS_ERROR_INPUT,
           "the data has %" PRId64 " rows for %%%s and %" PRId64 " for %%%s, and a micro-batch takes %" PRId64
           " and %" PRId64 "; give both the same whole number of examples",
           units_held(first), first->name, units_held(f), f->name, units_taken(first), units_taken(f));
  }
  return examples;
}

static void list_last_batches(arena *a, single_pass *p, int64_t left, bool for_loss) {
  for (double weight = -1; left; left = for_loss ? p->per_batch % left : 0) {
    int64_t rounds = p->per_batch / left;
    weight /= -(double)rounds;
    p->last = arena_grow(a, p->last, (size_t)p->last_count, sizeof *p->last);
    p->last[p->last_count++] = (last_batch){left, weight};
  }
}

const single_pass *plan_single_pass(arena *a, feed *feeds, int count, bool for_loss) {
  single_pass *p = arena_alloc(a, 1, sizeof *p);
  p->moves = arena_alloc(a, (size_t)count, sizeof *p->moves);
  bool ends = false, has_labels = false;
  for (int i = 0; i < count; i++) {
    ends |= feeds[i].stored != NULL;
    has_labels |= feeds[i].kind == FEED_TOKENS && feeds[i].skipped;
    p->moves[i] = feeds[i].stored && feeds[i].rows && !feed_is_constant(&feeds[i]);
    if (p->moves[i]) p->per_batch = common_divisor(units_taken(&feeds[i]), p->per_batch);
  }
  if (!ends) return NULL;
  for (int i = 0; i < count; i++) feeds[i].beyond = has_labels;
  if (!p->per_batch) p->per_batch = 1;
  int64_t examples = count_examples(a, p, feeds, count);
  p->whole_batches = examples / p->per_batch;
  list_last_batches(a, p, examples % p->per_batch, for_loss);
  return p;
}

void pass_read(ps_context *context, const single_pass *p, const feed *feeds, int input, int64_t batch,
               void *out) {
  const feed *f = &feeds[input];
  int64_t size = f->rows * f->row_size;
  if (batch >= pass_batches(p)) batch = pass_batches(p) - 1;
  bool is_last = batch >= p->whole_batches;
  int64_t round =
      is_last && p->moves[input] ? size / p->per_batch * p->last[batch - p->whole_batches].examples : size;
  uint64_t first = (uint64_t)(is_last ? p->whole_batches : batch) * (uint64_t)size;
  for (int64_t done = 0; done < size; done += round)
    feed_read(context, f, first, size - done < round ? size - done : round,
              (char *)out + done * dtype_size(f->type->dtype));
}

double pass_weight(const single_pass *p, int64_t batch) {
  return batch < p->whole_batches  ? 1
         : batch < pass_batches(p) ? p->last[batch - p->whole_batches].weight
                                   : 0;
}

int64_t pass_rows(const single_pass *p, int64_t batch, int64_t rows) {
  if (batch < p->whole_batches) return rows;
  return batch == p->whole_batches && p->last_count ? rows / p->per_batch * p->last[0].examples : 0;
}
