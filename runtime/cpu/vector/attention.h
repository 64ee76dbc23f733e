/* Attention for one head. Its keys and values are packed once, and meet a block of queries at a time. */
#ifndef RUNTIME_CPU_VECTOR_ATTENTION_H
#define RUNTIME_CPU_VECTOR_ATTENTION_H

#include "runtime/cpu/vector/scores.h"
#include "runtime/cpu/vector/words.h"

/* Hands out the scratch. attention_scratch_floats counts what is taken. */
static words take_words(float **scratch, int64_t rows, int64_t stride) {
  words taken = {*scratch, stride};
  *scratch += rows * stride;
  return taken;
}

/* As a left factor with a row for each key, or else for each unit of depth. */
static words pack_keys(const attention_shape *s, float **scratch, reals from, bool by_key) {
  int64_t rows = by_key ? s->keys : s->depth, inner = by_key ? s->depth : s->keys;
  words packed = take_words(scratch, with_margin(rows), left_stride(words_for(inner, s->rounds)));
  pack_left(packed, (factor){from, s->key_heads * s->depth, !by_key}, rows, inner, s->rounds);
  return packed;
}

INLINE factor block_rows(const query_block *b, reals all, bool transposed) {
  int64_t stride = b->shape->heads * b->shape->depth;
  return (factor){reals_from(all, b->first * stride), stride, transposed};
}

INLINE matrix matrix_at(words w, int64_t row, int64_t word) {
  return (matrix){w.at + row * w.stride + word, w.stride, false};
}

/* scores[key][query] = by_key[key] . by_query[query] */
static void score(const query_block *b, words scores, words by_key, reals by_query, float *spare) {
  const attention_shape *s = b->shape;
  words columns = {spare, b->stride};
  pack_right(columns, block_rows(b, by_query, true), s->depth, b->queries, s->rounds);
  multiply_words((product){matrix_at(by_key, b->first_key, 0), matrix_at(columns, 0, 0), scores.at,
                           scores.stride, b->keys, words_for(s->depth, s->rounds), b->queries, false, NULL},
                 s->rounds);
}

/* by_query[query] = the sum over keys of weights[key][query] * by_depth[][key], times any share. It packs
 * the weights in place. */
static void gather_keys(const query_block *b, reals by_query, words weights, words by_depth,
                        const float *shares, float *spare) {
  const attention_shape *s = b->shape;
  float *turned = spare + with_margin(s->depth) * b->stride;
  if (s->rounds)
    pack_across(weights, as_reals(weights.at), weights.stride, round_up(b->queries, LANES), b->keys, true);
  multiply_words(
      (product){matrix_at(by_depth, 0, b->first_key / terms_in_word(s->rounds)), matrix_at(weights, 0, 0),
                spare, b->stride, s->depth, words_for(b->keys, s->rounds), b->queries, false, NULL},
      s->rounds);
  transpose(turned, s->depth, spare, b->stride, s->depth, b->queries);
  factor to = block_rows(b, by_query, false);
  for (int64_t query = 0; query < b->queries; query++)
    for (int64_t i = 0, left = s->depth; left > 0; i += LANES, left -= LANES)
      store_reals(to.at, query * to.stride + i,
                  load_some(turned + query * s->depth + i, left) * (shares ? shares[query] : 1), left);
}

/* by_key[key] += the sum over queries of weights[key][query] * by_query[query] */
static void add_to_keys(const query_block *b, words by_key, words weights, reals by_query, words rounded,
                        float *spare) {
  const attention_shape *s = b->shape;
  words rows = {spare, by_key.stride};
  pack_right(rows, block_rows(b, by_query, false), b->queries, s->depth, s->rounds);
  if (s->rounds) {
    pack_along(rounded, as_reals(weights.at), weights.stride, b->keys, b->queries, true);
    memset(rounded.at + b->keys * rounded.stride, 0, WORD_STRIP * (size_t)rounded.stride * sizeof(float));
  }
  multiply_words((product){matrix_at(s->rounds ? rounded : weights, 0, 0), matrix_at(rows, 0, 0),
                           by_key.at + b->first_key * by_key.stride, by_key.stride, b->keys,
                           words_for(b->queries, s->rounds), s->depth, true, NULL},
                 s->rounds);
}

INLINE int64_t block_size(const attention_shape *s) { return MOST_QUERIES / 2 * terms_in_word(s->rounds); }

static void attention(const attention_head *h, float *scratch) {
  const attention_shape *s = h->shape;
  words k = pack_keys(s, &scratch, h->k, true), v = pack_keys(s, &scratch, h->v, false);
  words weights = take_words(&scratch, with_margin(s->keys), block_size(s));
  if (s->rounds) open_tiles();
  for (int64_t first = 0; first < s->queries; first += block_size(s)) {
    query_block b = query_block_at(h, first, block_size(s));
    score(&b, weights, k, h->q, scratch);
    weigh(&b, weights.at, NULL);
    drop_weights(&b, weights.at);
    gather_keys(&b, h->y, weights, v, b.shares, scratch);
  }
  if (s->rounds) close_tiles();
}

static void write_bias_gradient(const query_block *b, const float *slopes) {
  for (int64_t query = 0; query < b->queries; query++)
    for (int64_t key = 0, row = -b->first_key; key < b->shape->keys; key++, row++)
      set_real(b->head->dbias, (b->first + query) * b->shape->keys + key,
               row >= 0 && row < b->keys ? slopes[row * b->stride + query] : 0);
}

static words take_key_sums(const attention_shape *s, float **scratch) {
  words sums = take_words(scratch, with_margin(s->keys), round_up(s->depth, WORD_MARGIN));
  memset(sums.at, 0, (size_t)(*scratch - sums.at) * sizeof(float));
  return sums;
}

static void write_key_sums(const attention_head *h, reals to, words sums) {
  for (int64_t key = 0; to.data && key < h->shape->keys; key++)
    for (int64_t i = 0, left = h->shape->depth; left > 0; i += LANES, left -= LANES)
      store_reals(to, key * h->dk_stride + i, load(sums.at + key * sums.stride + i), left);
}

static void attention_grad(const attention_head *h, float *scratch) {
  const attention_shape *s = h->shape;
  int64_t size = block_size(s), rows = with_margin(s->keys);
  words k = pack_keys(s, &scratch, h->k, true), v = pack_keys(s, &scratch, h->v, true);
  words k_by_depth = pack_keys(s, &scratch, h->k, false);
  words dk = take_key_sums(s, &scratch), dv = take_key_sums(s, &scratch);
  words weights = take_words(&scratch, rows, size), slopes = take_words(&scratch, rows, size);
  words rounded = take_words(&scratch, rows, MOST_QUERIES / 2);
  float *cap_slopes = s->soft_cap > 0 && !h->dbias.data ? take_words(&scratch, rows, size).at : NULL;
  if (s->rounds) open_tiles();
  for (int64_t first = 0; first < s->queries; first += size) {
    query_block b = query_block_at(h, first, size);
    score(&b, weights, k, h->q, scratch);
    weigh(&b, weights.at, cap_slopes);
    score(&b, slopes, v, h->y, scratch);
    drop_weights(&b, slopes.at);
    differentiate_weights(&b, weights.at, slopes.at, cap_slopes, h->dbias.data ? 1 : s->scale);
    if (h->dbias.data) {
      write_bias_gradient(&b, slopes.at);
      continue;
    }
    drop_weights(&b, weights.at);
    add_to_keys(&b, dv, weights, h->y, rounded, scratch);
    add_to_keys(&b, dk, slopes, h->q, rounded, scratch);
    gather_keys(&b, h->dq, slopes, k_by_depth, NULL, scratch);
  }
  if (s->rounds) close_tiles();
  write_key_sums(h, h->dk, dk);
  write_key_sums(h, h->dv, dv);
}

#endif
