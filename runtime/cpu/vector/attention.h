/* Attention for one head, a block of queries at a time. Scores are held as [key][query], so each query is a
 * lane and its softmax needs no sums across lanes. A causal block stops at the last key that it can see. */
#ifndef RUNTIME_CPU_VECTOR_ATTENTION_H
#define RUNTIME_CPU_VECTOR_ATTENTION_H

#include "runtime/cpu/vector/softmax.h"
#include "runtime/cpu/vector/tiles.h"
#include "runtime/cpu/vector/transpose.h"

typedef struct query_block {
  const attention_head *head;
  int64_t first, queries, keys;
  float *columns; /* [width][QUERY_BLOCK] */
} query_block;

static query_block query_block_at(const attention_head *h, int64_t first, float *columns) {
  int64_t queries = smaller(QUERY_BLOCK, h->queries - first);
  return (query_block){h, first, queries, h->causal ? smaller(h->keys, first + queries) : h->keys, columns};
}

/* scores[key][query] = by_key[key] . by_query[query] / sqrt(width) */
static void score(const query_block *b, float *scores, const float *by_key, const float *by_query) {
  const attention_head *h = b->head;
  float scale = 1 / sqrtf((float)h->width);
  if (b->queries < QUERY_BLOCK) memset(b->columns, 0, h->width * QUERY_BLOCK * sizeof(float));
  transpose(b->columns, QUERY_BLOCK, by_query + b->first * h->stride, h->stride, b->queries, h->width);
  for (int64_t i = 0; i < h->width * QUERY_BLOCK; i += LANES)
    store(b->columns + i, load(b->columns + i) * scale);
  multiply_in_cache((product){{by_key, h->stride, false},
                              {b->columns, QUERY_BLOCK, false},
                              scores,
                              QUERY_BLOCK,
                              b->keys,
                              h->width,
                              round_up(b->queries, LANES),
                              false,
                              NULL});
}

static void find_weights(const query_block *b, float *weights, const float *q, const float *k) {
  score(b, weights, k, q);
  for (int64_t key = b->first + 1; b->head->causal && key < b->keys; key++)
    for (int64_t i = 0; i < key - b->first; i += LANES) {
      float *at = weights + key * QUERY_BLOCK + i;
      store(at, if_less(lane_numbers(), splat((float)(key - b->first - i)), splat(-INFINITY), load(at)));
    }
  softmax_columns(weights, weights, b->keys, round_up(b->queries, LANES), QUERY_BLOCK);
}

/* by_query[query] = the sum over keys of weights[key][query] * by_key[key] */
static void gather_keys(const query_block *b, float *by_query, const float *weights, const float *by_key) {
  const attention_head *h = b->head;
  multiply_in_cache((product){{weights, QUERY_BLOCK, true},
                              {by_key, h->stride, false},
                              by_query + b->first * h->stride,
                              h->stride,
                              b->queries,
                              b->keys,
                              h->width,
                              false,
                              NULL});
}

/* by_key[key] += the sum over queries of weights[key][query] * by_query[query] */
static void add_to_keys(const query_block *b, float *by_key, const float *weights, const float *by_query) {
  const attention_head *h = b->head;
  multiply_in_cache((product){{weights, QUERY_BLOCK, false},
                              {by_query + b->first * h->stride, h->stride, false},
                              by_key,
                              h->stride,
                              b->keys,
                              b->queries,
                              h->width,
                              true,
                              NULL});
}

static void attention(const attention_head *h, float *const *buffers, float *scratch) {
  const float *q = buffers[0], *k = buffers[1], *v = buffers[2];
  float *y = buffers[3], *weights = scratch + h->width * QUERY_BLOCK;
  for (int64_t first = 0; first < h->queries; first += QUERY_BLOCK) {
    query_block b = query_block_at(h, first, scratch);
    find_weights(&b, weights, q, k);
    gather_keys(&b, y, weights, v);
  }
}

static void attention_grad(const attention_head *h, float *const *buffers, float *scratch) {
  const float *dy = buffers[0], *q = buffers[1], *k = buffers[2], *v = buffers[3];
  float *dq = buffers[4], *dk = buffers[5], *dv = buffers[6];
  float *weights = scratch + h->width * QUERY_BLOCK, *slopes = weights + h->keys * QUERY_BLOCK;
  for (int64_t key = 0; key < h->keys; key++) {
    memset(dk + key * h->stride, 0, h->width * sizeof *dk);
    memset(dv + key * h->stride, 0, h->width * sizeof *dv);
  }
  for (int64_t first = 0; first < h->queries; first += QUERY_BLOCK) {
    query_block b = query_block_at(h, first, scratch);
    find_weights(&b, weights, q, k);
    add_to_keys(&b, dv, weights, dy);
    score(&b, slopes, v, dy);
    softmax_grad_columns(slopes, slopes, weights, b.keys, round_up(b.queries, LANES), QUERY_BLOCK);
    gather_keys(&b, dq, slopes, k);
    add_to_keys(&b, dk, slopes, q);
  }
}

#endif
