/* Products of square tiles, by a block of four warps: on tensor cores where the factors are rounded to bf16,
 * and else in f32. Each warp has 16 rows, which it holds as PTX's mma.m16n8k16 lays out its results. */
#ifndef RUNTIME_CUDA_KERNELS_TILES_CUH
#define RUNTIME_CUDA_KERNELS_TILES_CUH

#include "runtime/cuda/kernels/threads.cuh"

constexpr int TILE = 64, TILE_THREADS = 4 * WARP, OWN = TILE * TILE / TILE_THREADS;

#define FOR_OWN(i) UNROLLED for (int i = 0; i < OWN; i++)

/* A thread has two rows, and of each eight columns two. */
struct tile {
  float at[OWN];
};

DEVICE_FUNCTION int which_row(int i) { return i / 2 % 2; }
DEVICE_FUNCTION int own_row(int i) {
  return threadIdx.x / WARP * 16 + threadIdx.x % WARP / 4 + which_row(i) * 8;
}
DEVICE_FUNCTION int own_column(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2; }
constexpr int LANES_OF_A_ROW = 4;

/* The spare columns spread a column over the memory banks. */
union alignas(16) shared_tile {
  float wide[TILE][TILE + 1];
  uint16_t narrow[TILE][TILE + PACK];
};

struct shared_tiles {
  shared_tile left, right;
};

#ifdef __CUDACC__
DEVICE_FUNCTION uint32_t pair_of_bf16(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

/* Starts a copy of 16 bytes to shared memory, of which those after `bytes` are zero. */
DEVICE_FUNCTION void start_copy(void *to, const void *from, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"((uint32_t)__cvta_generic_to_shared(to)),
               "l"(__cvta_generic_to_global(from)), "r"(bytes)
               : "memory");
}

DEVICE_FUNCTION void finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

/* Four matrices of 8 by 8, each of whose rows one lane names. */
DEVICE_FUNCTION void load_matrices(uint32_t *r, const uint16_t *row, bool transposed) {
  uint32_t address = (uint32_t)__cvta_generic_to_shared(row);
  if (transposed)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(address)
                 : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(address)
                 : "memory");
}

DEVICE_FUNCTION void multiply_matrices(float *c, const uint32_t *a, const uint32_t *b) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}
#endif

/* Up to TILE rows of a matrix. */
struct rows {
  real_array data;
  int count;
  int64_t stride;
};

/* What lies outside the rows and columns is zero. It is whole after finish_copies and a barrier. */
DEVICE_FUNCTION void stage(shared_tile &to, rows from, int64_t column, int columns, bool rounds) {
  int first = threadIdx.x % (TILE / PACK) * PACK;
  const uint16_t *corner = static_cast<const uint16_t *>(from.data.all.data) + column;
  /* All of these loads are in flight at once, and need no registers. */
  if (rounds && from.data.all.is_half && is_aligned(corner) && (from.stride | columns) % PACK == 0) {
    ROLLED for (int i = threadIdx.x / (TILE / PACK); i < TILE; i += TILE_THREADS / (TILE / PACK)) {
      bool is_inside = i < from.count && first < columns;
      start_copy(&to.narrow[i][first], is_inside ? corner + i * from.stride + first : corner,
                 is_inside ? 16 : 0);
    }
    return;
  }
  ROLLED for (int i = threadIdx.x / (TILE / PACK); i < TILE; i += TILE_THREADS / (TILE / PACK)) {
    pack p = load_pack(from.data + (i * from.stride + column + first), i < from.count ? columns - first : 0);
    if (rounds) {
      quad q;
      UNROLLED for (int j = 0; j < 4; j++) q.at[j] = pair_of_bf16(p.at[2 * j], p.at[2 * j + 1]);
      *reinterpret_cast<quad *>(&to.narrow[i][first]) = q;
    } else {
      FOR_PACK(j) to.wide[i][first + j] = p.at[j];
    }
  }
}

/* sum += 16 terms from `k` on. `right` has a row for each term, or else for each column. */
DEVICE_FUNCTION void add_narrow_terms(tile &sum, const uint32_t *left, const shared_tile &right, int k,
                                      bool by_term) {
  int lane = threadIdx.x % WARP;
  UNROLLED for (int n = 0; n < TILE; n += 16) {
    uint32_t b[4];
    load_matrices(b,
                  by_term ? &right.narrow[k + lane % 16][n + lane / 16 * 8]
                          : &right.narrow[n + lane % 8 + lane / 16 * 8][k + lane / 8 % 2 * 8],
                  by_term);
    multiply_matrices(&sum.at[n / 2], left, b);
    multiply_matrices(&sum.at[n / 2 + 4], left, b + 2);
  }
}

DEVICE_FUNCTION void add_wide_terms(tile &sum, const shared_tiles &shared, int terms, bool by_term) {
  ROLLED for (int k = 0; k < terms; k++) {
    FOR_OWN (i)
      sum.at[i] = fmaf(shared.left.wide[own_row(i)][k],
                       by_term ? shared.right.wide[k][own_column(i)] : shared.right.wide[own_column(i)][k],
                       sum.at[i]);
  }
}

/* The dot product of each row of `a` with each row of `b`. */
DEVICE_FUNCTION tile dot_rows(shared_tiles &shared, rows a, rows b, int64_t depth, bool rounds) {
  tile dots = {};
  for (int64_t column = 0; column < depth; column += TILE) {
    int columns = (int)smaller(TILE, depth - column), lane = threadIdx.x % WARP;
    stage(shared.left, a, column, columns, rounds);
    stage(shared.right, b, column, columns, rounds);
    finish_copies();
    __syncthreads();
    if (!rounds) add_wide_terms(dots, shared, columns, false);
    for (int k = 0; rounds && k < columns; k += 16) {
      uint32_t left[4];
      load_matrices(left, &shared.left.narrow[threadIdx.x / WARP * 16 + lane % 16][k + lane / 16 * 8], false);
      add_narrow_terms(dots, left, shared.right, k, false);
    }
    __syncthreads();
  }
  return dots;
}

/* sum += weights times the tile of `mixed` that starts at `column`. */
DEVICE_FUNCTION void mix_rows(shared_tiles &shared, tile &sum, const tile &weights, rows mixed,
                              int64_t column, int64_t depth, bool rounds) {
  if (!rounds)
    FOR_OWN (i) shared.left.wide[own_row(i)][own_column(i)] = weights.at[i];
  stage(shared.right, mixed, column, (int)smaller(TILE, depth - column), rounds);
  finish_copies();
  __syncthreads();
  if (rounds) {
    UNROLLED for (int k = 0; k < TILE; k += 16) {
      uint32_t left[4];
      UNROLLED for (int j = 0; j < 4; j++) left[j] =
          pair_of_bf16(weights.at[k / 2 + 2 * j], weights.at[k / 2 + 2 * j + 1]);
      if (k < mixed.count) add_narrow_terms(sum, left, shared.right, k, true);
    }
  } else {
    add_wide_terms(sum, shared, mixed.count, true);
  }
  __syncthreads();
}

DEVICE_FUNCTION void store_tile(rows to, int64_t column, int64_t columns, const tile &from) {
  FOR_OWN (i)
    if (own_row(i) < to.count && column + own_column(i) < columns)
      to.data[own_row(i) * to.stride + column + own_column(i)] = from.at[i];
}

#endif
