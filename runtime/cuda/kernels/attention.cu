/* The running softmax is that of Dao, Fu, Ermon, Rudra and Ré, "FlashAttention", 2022. The gradients of
 * queries and of keys have a kernel each, so that every element has one writer.
 *
 * A block's threads form a square of SIDE by SIDE. Each holds, in registers, the elements of a tile that lie
 * a multiple of SIDE from its own place. */
#include "runtime/cuda/kernels/attention.h"
#include "runtime/cuda/kernels/threads.cuh"

constexpr int TILE = ATTENTION_TILE, SIDE = 16, OWN = TILE / SIDE;
static_assert(SIDE * SIDE == BLOCK, "the threads of a block form a square");

#ifdef __CUDACC__
#define UNROLLED _Pragma("unroll")
#else
#define UNROLLED
#endif
#define FOR_OWN(i) UNROLLED for (int i = 0; i < OWN; i++)

struct tile {
  float at[OWN][OWN];
};

/* The spare column spreads a column over the memory banks. */
struct shared_tiles {
  float left[TILE][TILE + 1], right[TILE][TILE + 1];
};

/* Up to TILE rows of one head of a [batch, time, width] tensor. */
struct rows {
  float *data;
  int count;
  int64_t stride;
};

/* What a block computes: the tile of one head from this row and column. */
struct place {
  int64_t head, row, column; /* heads are counted through the whole batch */
};

DEVICE_FUNCTION int own_row(int i) { return threadIdx.x / SIDE + i * SIDE; }
DEVICE_FUNCTION int own_column(int j) { return threadIdx.x % SIDE + j * SIDE; }
DEVICE_FUNCTION int64_t tiles_in(int64_t length) { return (length + TILE - 1) / TILE; }

template <class Body>
DEVICE_FUNCTION void for_each_place(const attention_settings &s, int64_t time, int64_t columns, Body body) {
  int64_t down = tiles_in(time), across = tiles_in(columns);
  FOR_EACH_BLOCK (item, s.batch * s.heads * down * across) {
    body(place{item / (down * across), item / across % down * TILE, item % across * TILE});
  }
}

DEVICE_FUNCTION rows rows_of(const attention_settings &s, float *tensor, int64_t time, int64_t head,
                             int64_t first) {
  int64_t width = s.heads * s.depth;
  return {tensor + (head / s.heads * time + first) * width + head % s.heads * s.depth,
          (int)smaller(TILE, time - first), width};
}

/* What lies outside the rows and columns is zero. */
DEVICE_FUNCTION void stage(float (&to)[TILE][TILE + 1], rows from, int64_t column, int columns) {
  int j = threadIdx.x % TILE;
  for (int i = threadIdx.x / TILE; i < TILE; i += BLOCK / TILE)
    to[i][j] = i < from.count && j < columns ? from.data[i * from.stride + column + j] : 0;
}

/* The dot product of each row of `a` with each row of `b`. */
DEVICE_FUNCTION tile dot_rows(shared_tiles &shared, rows a, rows b, int64_t depth) {
  tile dots = {};
  for (int64_t column = 0; column < depth; column += TILE) {
    int columns = (int)smaller(TILE, depth - column);
    stage(shared.left, a, column, columns);
    stage(shared.right, b, column, columns);
    __syncthreads();
    for (int k = 0; k < columns; k++) {
      FOR_OWN (i)
        FOR_OWN (j) {
          dots.at[i][j] = fmaf(shared.left[own_row(i)][k], shared.right[own_column(j)][k], dots.at[i][j]);
        }
    }
    __syncthreads();
  }
  return dots;
}

/* sum += weights times the tile of `mixed` that starts at `column`. */
DEVICE_FUNCTION void mix_rows(shared_tiles &shared, tile &sum, const tile &weights, rows mixed,
                              int64_t column, int64_t depth) {
  FOR_OWN (i)
    FOR_OWN (j) shared.left[own_row(i)][own_column(j)] = weights.at[i][j];
  stage(shared.right, mixed, column, (int)smaller(TILE, depth - column));
  __syncthreads();
  for (int k = 0; k < mixed.count; k++) {
    FOR_OWN (i)
      FOR_OWN (j) {
        sum.at[i][j] = fmaf(shared.left[own_row(i)][k], shared.right[k][own_column(j)], sum.at[i][j]);
      }
  }
  __syncthreads();
}

DEVICE_FUNCTION void store_tile(rows to, int64_t column, int64_t depth, const tile &from) {
  FOR_OWN (i)
    FOR_OWN (j) {
      if (own_row(i) < to.count && column + own_column(j) < depth)
        to.data[own_row(i) * to.stride + column + own_column(j)] = from.at[i][j];
    }
}

DEVICE_FUNCTION bool sees(const attention_settings &s, int64_t query, int64_t key) {
  return key < s.keys && (!s.causal || key <= query);
}

DEVICE_FUNCTION int64_t keys_seen_from(const attention_settings &s, int64_t first_query) {
  return s.causal ? smaller(s.keys, first_query + TILE) : s.keys;
}

/* The softmax of each of a thread's rows, so far. `total` covers the thread's own columns alone. */
struct running_softmax {
  float peak[OWN], total[OWN];
  float fade[OWN]; /* what the latest tile's new peak did to everything before it */

  __device__ running_softmax() {
    FOR_OWN (i) {
      peak[i] = -INFINITY;
      total[i] = 0;
    }
  }

  /* Turns dot products into exp(score - peak). Every query sees key 0, so the first tile gives it a peak. */
  __device__ void weigh(const attention_settings &s, tile &dots, int64_t query, int64_t key) {
    FOR_OWN (i) {
      float highest = peak[i];
      FOR_OWN (j) {
        bool seen = sees(s, query + own_row(i), key + own_column(j));
        dots.at[i][j] = seen ? dots.at[i][j] * s.scale : -INFINITY;
        highest = fmaxf(highest, dots.at[i][j]);
      }
      highest = reduce_lanes(highest, larger(), SIDE);
      fade[i] = expf(peak[i] - highest);
      peak[i] = highest;
      total[i] *= fade[i];
      FOR_OWN (j) {
        dots.at[i][j] = expf(dots.at[i][j] - highest);
        total[i] += dots.at[i][j];
      }
    }
  }

  __device__ float share(int i) const { return 1 / reduce_lanes(total[i], plus(), SIDE); }
};

KERNEL(attention_kernel, attention_settings) {
  __shared__ shared_tiles shared;
  for_each_place(s, s.queries, s.depth, [&](place at) {
    rows q = rows_of(s, floats(b, 0), s.queries, at.head, at.row);
    running_softmax softmax;
    tile y = {};
    for (int64_t key = 0; key < keys_seen_from(s, at.row); key += TILE) {
      tile weights = dot_rows(shared, q, rows_of(s, floats(b, 1), s.keys, at.head, key), s.depth);
      softmax.weigh(s, weights, at.row, key);
      FOR_OWN (i)
        FOR_OWN (j) y.at[i][j] *= softmax.fade[i];
      mix_rows(shared, y, weights, rows_of(s, floats(b, 2), s.keys, at.head, key), at.column, s.depth);
    }
    FOR_OWN (i) {
      float share = softmax.share(i);
      FOR_OWN (j) y.at[i][j] *= share;
    }
    store_tile(rows_of(s, floats(b, 3), s.queries, at.head, at.row), at.column, s.depth, y);
  });
}

/* The arguments of attention_grad, for a tile of queries and a tile of keys. */
struct operands {
  rows dy, q, k, v;
};

DEVICE_FUNCTION operands operands_at(const kernel_buffers &b, const attention_settings &s, int64_t head,
                                     int64_t query, int64_t key) {
  return {rows_of(s, floats(b, 0), s.queries, head, query), rows_of(s, floats(b, 1), s.queries, head, query),
          rows_of(s, floats(b, 2), s.keys, head, key), rows_of(s, floats(b, 3), s.keys, head, key)};
}

DEVICE_FUNCTION query_summary *summaries_of(const kernel_buffers &b, const attention_settings &s,
                                            int64_t head) {
  return static_cast<query_summary *>(b.workspace) + head * s.queries;
}

KERNEL(attention_summary_kernel, attention_settings) {
  __shared__ shared_tiles shared;
  for_each_place(s, s.queries, 1, [&](place at) {
    running_softmax softmax;
    float expected[OWN] = {};
    for (int64_t key = 0; key < keys_seen_from(s, at.row); key += TILE) {
      operands in = operands_at(b, s, at.head, at.row, key);
      tile weights = dot_rows(shared, in.q, in.k, s.depth), dweights = dot_rows(shared, in.dy, in.v, s.depth);
      softmax.weigh(s, weights, at.row, key);
      FOR_OWN (i) {
        expected[i] *= softmax.fade[i];
        FOR_OWN (j) expected[i] += weights.at[i][j] * dweights.at[i][j];
      }
    }
    FOR_OWN (i) {
      float share = softmax.share(i), whole = reduce_lanes(expected[i], plus(), SIDE);
      if (own_column(0) == 0 && at.row + own_row(i) < s.queries)
        summaries_of(b, s, at.head)[at.row + own_row(i)] = {softmax.peak[i], share, whole * share};
    }
  });
}

/* Turns q.k into the weight, and dy.v into the gradient of q.k. */
DEVICE_FUNCTION void differentiate(const attention_settings &s, const query_summary *summaries, int64_t query,
                                   int64_t key, float &dot, float &ddot) {
  if (query < s.queries && sees(s, query, key)) {
    query_summary summary = summaries[query];
    dot = expf(dot * s.scale - summary.peak) * summary.share;
    ddot = dot * (ddot - summary.expected) * s.scale;
  } else {
    dot = ddot = 0;
  }
}

KERNEL(attention_query_grad_kernel, attention_settings) {
  __shared__ shared_tiles shared;
  for_each_place(s, s.queries, s.depth, [&](place at) {
    const query_summary *summaries = summaries_of(b, s, at.head);
    tile dq = {};
    for (int64_t key = 0; key < keys_seen_from(s, at.row); key += TILE) {
      operands in = operands_at(b, s, at.head, at.row, key);
      tile weights = dot_rows(shared, in.q, in.k, s.depth), ddots = dot_rows(shared, in.dy, in.v, s.depth);
      FOR_OWN (i)
        FOR_OWN (j) {
          differentiate(s, summaries, at.row + own_row(i), key + own_column(j), weights.at[i][j],
                        ddots.at[i][j]);
        }
      mix_rows(shared, dq, ddots, in.k, at.column, s.depth);
    }
    store_tile(rows_of(s, floats(b, 4), s.queries, at.head, at.row), at.column, s.depth, dq);
  });
}

/* Here a tile's rows are keys, and its columns queries. */
KERNEL(attention_key_value_grad_kernel, attention_settings) {
  __shared__ shared_tiles shared;
  for_each_place(s, s.keys, s.depth, [&](place at) {
    const query_summary *summaries = summaries_of(b, s, at.head);
    tile dk = {}, dv = {};
    for (int64_t query = s.causal ? at.row : 0; query < s.queries; query += TILE) {
      operands in = operands_at(b, s, at.head, query, at.row);
      tile weights = dot_rows(shared, in.k, in.q, s.depth), ddots = dot_rows(shared, in.v, in.dy, s.depth);
      FOR_OWN (i)
        FOR_OWN (j) {
          differentiate(s, summaries, query + own_column(j), at.row + own_row(i), weights.at[i][j],
                        ddots.at[i][j]);
        }
      mix_rows(shared, dv, weights, in.dy, at.column, s.depth);
      mix_rows(shared, dk, ddots, in.q, at.column, s.depth);
    }
    store_tile(rows_of(s, floats(b, 5), s.keys, at.head, at.row), at.column, s.depth, dk);
    store_tile(rows_of(s, floats(b, 6), s.keys, at.head, at.row), at.column, s.depth, dv);
  });
}
