/* The running softmax is that of Dao, Fu, Ermon, Rudra and Ré, "FlashAttention", 2022. The gradients of
 * queries and of keys have a kernel each, so that every element has one writer. */
#include <float.h>

#include "runtime/cuda/kernels/attention.h"
#include "runtime/cuda/kernels/tiles.cuh"

static_assert(TILE == ATTENTION_TILE && TILE_THREADS == ATTENTION_THREADS, "the launches assume these");

DEVICE_FUNCTION float exp_of(float x) { return exp2f(x * 1.44269504F); }

/* One tile of one head's scores. Its rows are its queries, or if it is `turned` its keys. */
struct square {
  const kernel_buffers &b;
  const attention_shape &s;
  int64_t sequence, head, query, key;
  bool turned;
  unsigned seen; /* which of this thread's scores, as bits */

  __device__ int64_t query_at(int i) const { return query + (turned ? own_column(i) : own_row(i)); }
  __device__ int64_t key_at(int i) const { return key + (turned ? own_row(i) : own_column(i)); }

  __device__ rows by_query(int buffer) const {
    return {floats(b, buffer) + ((sequence * s.queries + query) * s.heads + head) * s.depth,
            (int)smaller(TILE, s.queries - query), s.heads * s.depth};
  }

  __device__ rows by_key(int buffer) const {
    int own = (int)head / (int)(s.heads / s.key_heads);
    return {floats(b, buffer) + ((sequence * s.keys + key) * s.key_heads + own) * s.depth,
            (int)smaller(TILE, s.keys - key), s.key_heads * s.depth};
  }

  __device__ bool sees(int64_t from, int64_t to) const {
    if (from >= s.queries || to >= s.keys || to < from - s.behind || to > from + s.ahead) return false;
    int64_t first = sequence * s.keys;
    if (s.padding && !static_cast<const uint8_t *>(b.data[s.padding])[first + to]) return false;
    return !s.documents || load_integer(b.data[s.documents], s.document_type, first + from) ==
                               load_integer(b.data[s.documents], s.document_type, first + to);
  }

  /* Sets `seen`. False, for the whole block, where nothing is. */
  __device__ bool look() {
    bool is_masked = s.padding || s.documents;
    bool is_inside = query + TILE <= s.queries && key + TILE <= s.keys &&
                     key >= query + TILE - 1 - s.behind && key + TILE - 1 <= query + s.ahead;
    seen = ~0U;
    if (is_masked || !is_inside)
      ROLLED for (int i = 0; i < OWN; i++) seen ^= (unsigned)!sees(query_at(i), key_at(i)) << i;
    return !is_masked || reduce_block((int)(seen != 0), plus());
  }

  /* What dropout leaves, as bits. */
  __device__ unsigned find_kept() const {
    unsigned kept = ~0U;
    ROLLED for (int i = 0; s.drops && i < OWN; i++) {
      int64_t draw =
          first_attention_draw(&s, b.data, sequence, head) + key_at(i) * attention_draws(&s) + query_at(i);
      philox_block block = random_block(s.stream, draw / 4);
      uint32_t word = draw & 2   ? (draw & 1 ? block.words[3] : block.words[2])
                      : draw & 1 ? block.words[1]
                                 : block.words[0];
      kept ^= (unsigned)(word < s.rule.threshold) << i;
    }
    return kept;
  }

  __device__ void drop(tile &t, unsigned kept) const {
    if (s.drops)
      FOR_OWN (i) t.at[i] = kept >> i & 1 ? t.at[i] * s.rule.scale : 0;
  }

  /* Each query's row of one buffer with each key's of another. */
  __device__ tile dots(shared_tiles &shared, int of_queries, int of_keys) const {
    rows first = by_query(of_queries), second = by_key(of_keys);
    return dot_rows(shared, turned ? second : first, turned ? first : second, s.depth, s.rounds);
  }

  __device__ tile capped_scores(shared_tiles &shared) const {
    tile t = dots(shared, s.q, s.q + 1);
    FOR_OWN (i) t.at[i] *= s.scale;
    if (s.soft_cap > 0)
      FOR_OWN (i) t.at[i] = s.soft_cap * tanhf(t.at[i] / s.soft_cap);
    return t;
  }

  __device__ float finished(float capped, int i) const {
    if (!(seen >> i & 1)) return -INFINITY;
    const int64_t *step = s.bias_strides;
    return s.bias ? capped + floats(b, s.bias)[sequence * step[0] + head * step[1] + query_at(i) * step[2] +
                                               key_at(i) * step[3]]
                  : capped;
  }

  __device__ query_summary *summaries() const {
    return static_cast<query_summary *>(b.workspace) + (sequence * s.heads + head) * s.queries;
  }

  /* Gives the weights after dropout, and the gradients of the dot products, or else of the scores. */
  __device__ void differentiate(shared_tiles &shared, tile &weights, tile &slopes, bool of_dots) const {
    unsigned kept = find_kept();
    weights = capped_scores(shared);
    slopes = dots(shared, 0, 3);
    drop(slopes, kept);
    const query_summary *all = summaries();
    float over_cap = s.soft_cap > 0 ? 1 / s.soft_cap : 0;
    FOR_OWN (i) {
      query_summary own = all[smaller(query_at(i), s.queries - 1)];
      float reach = weights.at[i] * over_cap, factor = of_dots ? s.scale * (1 - reach * reach) : 1;
      weights.at[i] = exp_of(finished(weights.at[i], i) - own.peak) * own.share;
      slopes.at[i] = weights.at[i] * (slopes.at[i] - own.expected) * factor;
    }
    drop(weights, kept);
  }
};

DEVICE_FUNCTION int64_t tiles_in(int64_t length) { return (length + TILE - 1) / TILE; }

/* Gives each block a tile of queries, and the first of its columns. */
template <class Body>
DEVICE_FUNCTION void for_each_query_tile(const kernel_buffers &b, const attention_shape &s, int64_t columns,
                                         Body body) {
  int64_t down = tiles_in(s.queries), across = tiles_in(columns), heads = s.batch * s.heads;
  FOR_EACH_BLOCK (item, heads * down * across) {
    int64_t last_first = down - 1 - item / (heads * across); /* under a causal mask, the longest */
    square at = {b, s, item % heads / s.heads, item % s.heads, last_first * TILE, 0, false, 0};
    body(at, item / heads % across * TILE);
  }
}

template <class Body>
DEVICE_FUNCTION void for_each_key_tile(square &at, Body body) {
  int64_t first = at.query - at.s.behind,
          end = smaller(at.s.keys, smaller(at.query + TILE, at.s.queries) + at.s.ahead);
  for (at.key = first > 0 ? first / TILE * TILE : 0; at.key < end; at.key += TILE)
    if (at.look()) body();
}

/* The softmax of each of a thread's two rows, so far. `total` covers the thread's own columns alone. */
struct running_softmax {
  float peak[2] = {-FLT_MAX, -FLT_MAX}, total[2] = {0, 0};
  float fade[2]; /* what the latest tile's new peak did to everything before it */

  /* Gives exp(score - peak). */
  __device__ tile weigh(shared_tiles &shared, const square &at) {
    tile t = at.capped_scores(shared);
    float highest[2] = {peak[0], peak[1]};
    FOR_OWN (i) highest[which_row(i)] = fmaxf(highest[which_row(i)], t.at[i] = at.finished(t.at[i], i));
    UNROLLED for (int row = 0; row < 2; row++) {
      highest[row] = reduce_lanes(highest[row], larger(), LANES_OF_A_ROW);
      fade[row] = exp_of(peak[row] - highest[row]);
      peak[row] = highest[row];
      total[row] *= fade[row];
    }
    FOR_OWN (i) total[which_row(i)] += t.at[i] = exp_of(t.at[i] - peak[which_row(i)]);
    return t;
  }

  /* 0 for a query that sees nothing. */
  __device__ float share(int row) const {
    float whole = reduce_lanes(total[row], plus(), LANES_OF_A_ROW);
    return whole == 0 ? 0 : 1 / whole;
  }
};

KERNEL(attention_kernel, attention_shape) {
  __shared__ shared_tiles shared;
  for_each_query_tile(b, s, s.depth, [&](square &at, int64_t column) {
    running_softmax softmax;
    tile y = {};
    for_each_key_tile(at, [&] {
      unsigned kept = at.find_kept();
      tile weights = softmax.weigh(shared, at);
      at.drop(weights, kept);
      FOR_OWN (i) y.at[i] *= softmax.fade[which_row(i)];
      mix_rows(shared, y, weights, at.by_key(2), column, s.depth, s.rounds);
    });
    float shares[2] = {softmax.share(0), softmax.share(1)};
    FOR_OWN (i) y.at[i] *= shares[which_row(i)];
    store_tile(at.by_query(s.result), column, s.depth, y);
  });
}

KERNEL(attention_summary_kernel, attention_shape) {
  __shared__ shared_tiles shared;
  for_each_query_tile(b, s, 1, [&](square &at, int64_t) {
    running_softmax softmax;
    float expected[2] = {};
    for_each_key_tile(at, [&] {
      unsigned kept = at.find_kept();
      tile weights = softmax.weigh(shared, at), dweights = at.dots(shared, 0, 3);
      at.drop(dweights, kept);
      UNROLLED for (int row = 0; row < 2; row++) expected[row] *= softmax.fade[row];
      FOR_OWN (i) expected[which_row(i)] += weights.at[i] * dweights.at[i];
    });
    UNROLLED for (int row = 0; row < 2; row++) {
      float share = softmax.share(row), whole = reduce_lanes(expected[row], plus(), LANES_OF_A_ROW);
      if (own_column(0) == 0 && at.query_at(2 * row) < s.queries)
        at.summaries()[at.query_at(2 * row)] = {softmax.peak[row], share, whole * share};
    }
  });
}

KERNEL(attention_bias_grad_kernel, attention_shape) {
  __shared__ shared_tiles shared;
  for_each_query_tile(b, s, 1, [&](square &at, int64_t) {
    real_array first =
        floats(b, s.result) + ((at.sequence * s.heads + at.head) * s.queries + at.query) * s.keys;
    for_each_key_tile(at, [&] {
      tile weights, slopes;
      at.differentiate(shared, weights, slopes, false);
      store_tile({first, (int)smaller(TILE, s.queries - at.query), s.keys}, at.key, s.keys, slopes);
    });
  });
}

KERNEL(attention_query_grad_kernel, attention_shape) {
  __shared__ shared_tiles shared;
  for_each_query_tile(b, s, s.depth, [&](square &at, int64_t column) {
    tile dq = {};
    for_each_key_tile(at, [&] {
      tile weights, slopes;
      at.differentiate(shared, weights, slopes, true);
      mix_rows(shared, dq, slopes, at.by_key(2), column, s.depth, s.rounds);
    });
    store_tile(at.by_query(s.result), column, s.depth, dq);
  });
}

KERNEL(attention_key_value_grad_kernel, attention_shape) {
  __shared__ shared_tiles shared;
  int64_t across = tiles_in(s.depth), heads = s.batch * s.key_heads, group = s.heads / s.key_heads;
  FOR_EACH_BLOCK (item, heads * tiles_in(s.keys) * across) {
    square at = {
        b,    s, item % heads / s.key_heads, item % s.key_heads * group, 0, item / (heads * across) * TILE,
        true, 0};
    int64_t column = item / heads % across * TILE, first = at.key - s.ahead,
            end = smaller(s.queries, at.key + TILE + s.behind);
    tile dk = {}, dv = {};
    for (int64_t last = at.head + group; at.head < last; at.head++)
      for (at.query = first > 0 ? first / TILE * TILE : 0; at.query < end; at.query += TILE) {
        if (!at.look()) continue;
        tile weights, slopes;
        at.differentiate(shared, weights, slopes, true);
        mix_rows(shared, dv, weights, at.by_query(0), column, s.depth, s.rounds);
        mix_rows(shared, dk, slopes, at.by_query(1), column, s.depth, s.rounds);
      }
    at.head--;
    store_tile(at.by_key(s.result + 1), column, s.depth, dk);
    store_tile(at.by_key(s.result + 2), column, s.depth, dv);
  }
}
