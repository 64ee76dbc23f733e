/* The attention weights of a block of queries. Scores are held as [key][query], so each query is a lane and
 * its softmax needs no sums across lanes. A block has rows only for the run of keys that it can see. */
#ifndef RUNTIME_CPU_VECTOR_SCORES_H
#define RUNTIME_CPU_VECTOR_SCORES_H

#include <float.h>

#include "runtime/cpu/vector/dropout.h"
#include "runtime/cpu/vector/functions.h"
#include "runtime/cpu/word_routines.h"

typedef struct query_block {
  const attention_head *head;
  const attention_shape *shape;
  int64_t first, queries, first_key, keys;
  int64_t stride; /* of its scores: the most queries in a block */
  int64_t least_document, most_document;
  float shares[MOST_QUERIES]; /* 1 over the sum of each query's powers, or 0 if it sees nothing */
} query_block;

INLINE int64_t document_at(const query_block *b, int64_t time) {
  return b->head->documents ? load_integer(b->head->documents, b->shape->document_type, time) : 0;
}

INLINE bool is_hidden(const query_block *b, int64_t key) {
  int64_t document = document_at(b, key);
  return (b->head->padding && !b->head->padding[key]) || document < b->least_document ||
         document > b->most_document;
}

static query_block query_block_at(const attention_head *h, int64_t first, int64_t stride) {
  const attention_shape *s = h->shape;
  query_block b = {h, s, first, smaller(stride, s->queries - first), 0, 0, stride, INT64_MAX, INT64_MIN, {0}};
  for (int64_t i = first; i < first + b.queries; i++) {
    b.least_document = smaller(b.least_document, document_at(&b, i));
    b.most_document = larger(b.most_document, document_at(&b, i));
  }
  int64_t start = larger(0, first - s->behind), end = smaller(s->keys, first + b.queries + s->ahead);
  while (start < end && is_hidden(&b, start)) start++;
  while (start < end && is_hidden(&b, end - 1)) end--;
  b.first_key = start < end ? start / WORD_MARGIN * WORD_MARGIN : 0;
  b.keys = start < end ? end - b.first_key : 0;
  return b;
}

/* Leaves the derivative of the cap in `slopes`, unless that is NULL. */
static void cap_scores(const query_block *b, float *scores, float *slopes) {
  float cap = b->shape->soft_cap, factor = b->shape->scale / cap;
  for (int64_t at = 0; at < b->keys * b->stride; at += b->stride)
    for (int64_t i = at; i < at + b->queries; i += LANES) {
      vector t = hyperbolic_tangent(load(scores + i) * factor);
      store(scores + i, t * cap);
      if (slopes) store(slopes + i, multiply_add(-t, t, splat(1)));
    }
}

/* Scales a key's row, adds its bias and hides it from the queries that may not see it. */
INLINE void finish_row(const query_block *b, float *row, int64_t key, float scale) {
  const attention_shape *s = b->shape;
  int64_t from = key - s->ahead - b->first, to = is_hidden(b, key) ? from - 1 : key + s->behind - b->first;
  for (int64_t i = 0; i < b->queries; i += LANES) store(row + i, load(row + i) * scale);
  for (int64_t i = 0; b->head->bias.data && i < b->queries; i++)
    row[i] += real_at(b->head->bias, (b->first + i) * s->bias_strides[2] + key * s->bias_strides[3]);
  for (int64_t i = 0; (from > 0 || to < b->queries - 1) && i < b->queries; i += LANES) {
    vector late = if_less(lane_numbers(), splat((float)(from - i)), splat(-INFINITY), load(row + i));
    store(row + i, if_less(splat((float)(to - i)), lane_numbers(), splat(-INFINITY), late));
  }
  for (int64_t i = 0; b->least_document < b->most_document && i < b->queries; i++)
    if (document_at(b, b->first + i) != document_at(b, key)) row[i] = -INFINITY;
}

/* Turns dot products into powers, which are weights once they are multiplied by the block's shares. */
static void weigh(query_block *b, float *scores, float *cap_slopes) {
  float peaks[MOST_QUERIES], scale = b->shape->soft_cap > 0 ? 1 : b->shape->scale;
  int64_t queries = b->queries, stride = b->stride;
  if (b->shape->soft_cap > 0) cap_scores(b, scores, cap_slopes);
  for (int64_t i = 0; i < queries; i += LANES) store(peaks + i, splat(-FLT_MAX));
  for (int64_t key = 0; key < b->keys; key++) {
    float *row = scores + key * stride;
    finish_row(b, row, b->first_key + key, scale);
    for (int64_t i = 0; i < queries; i += LANES) store(peaks + i, maximum(load(row + i), load(peaks + i)));
  }
  for (int64_t i = 0, end = b->keys * stride; i < queries; i += LANES) {
    vector peak = load(peaks + i), total = {0};
    for (int64_t at = i; at < end; at += stride) {
      vector power = exp_of_negative(load(scores + at) - peak);
      store(scores + at, power);
      total += power;
    }
    store(b->shares + i, if_less(total, splat(0.5F), splat(0), 1 / total));
  }
}

static void drop_weights(const query_block *b, float *weights) {
  for (int64_t key = 0; b->shape->drops && key < b->keys; key++) {
    reals row = as_reals(weights + key * b->stride);
    dropout(row, row, b->queries, b->shape->rule, b->head->stream,
            b->head->first_draw + (b->first_key + key) * attention_draws(b->shape) + b->first);
  }
}

/* Turns the powers into weights, and the weights' gradients into the scores', times `factor`. */
static void differentiate_weights(const query_block *b, float *weights, float *slopes,
                                  const float *cap_slopes, float factor) {
  for (int64_t i = 0, stride = b->stride, end = b->keys * stride; i < b->queries; i += LANES) {
    vector share = load(b->shares + i), mean = {0};
    for (int64_t at = i; at < end; at += stride)
      mean = multiply_add(load(slopes + at), load(weights + at), mean);
    mean *= share;
    for (int64_t at = i; at < end; at += stride) {
      vector weight = load(weights + at) * share, slope = (load(slopes + at) - mean) * weight * factor;
      store(weights + at, weight);
      store(slopes + at, cap_slopes ? slope * load(cap_slopes + at) : slope);
    }
  }
}

#endif
