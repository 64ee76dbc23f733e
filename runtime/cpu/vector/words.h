/* Packing factors into words, and multiplying them. All that differs between the instruction sets that
 * multiply bf16 is in this file. Tests define the instructions themselves, where the processor lacks them. */
#ifndef RUNTIME_CPU_VECTOR_WORDS_H
#define RUNTIME_CPU_VECTOR_WORDS_H

#include "runtime/cpu/vector/tiles.h"
#include "runtime/cpu/vector/transpose.h"
#include "runtime/cpu/word_routines.h"

/* Neither factor may be transposed, and there is no bias. */
static void multiply_in_cache(product p) {
  tile t = {.a_down = p.a.stride,
            .a_along = 1,
            .b_stride = p.b.stride,
            .c_stride = p.c_stride,
            .inner = p.inner,
            .accumulate = p.accumulate};
  for (int64_t column = 0; column < p.columns; column += TILE_COLUMNS)
    for (int64_t row = 0; row < p.rows; row += t.rows) {
      t.rows = tile_height(p.rows - row);
      t.columns = smaller(TILE_COLUMNS, p.columns - column);
      t.a = p.a.data + row * t.a_down;
      t.b = p.b.data + column;
      t.c = p.c + row * p.c_stride + column;
      multiply_tile(&t);
    }
}

/* multiply_pairs takes a product of words, and rounds its rows up to WORD_STRIP. Its inner size must be a
 * multiple of WORD_UNIT, and its columns of LANES. */
#if defined(__AMX_BF16__) || defined(EMULATED_TILES)
enum { PAIR = 2, WORD_UNIT = 16, WORD_STRIP = 32 };

/* Eight tiles of 16 rows of 64 bytes: four of sums, two of a and two of b. */
INLINE void open_tiles(void) {
  static const struct {
    uint8_t palette, start_row, reserved[14];
    uint16_t row_bytes[16];
    uint8_t rows[16];
  } shapes __attribute__((aligned(64))) = {
      1, 0, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
  __asm__ volatile("" : : "r"(&shapes) : "memory");
  _tile_loadconfig(&shapes);
}

INLINE void close_tiles(void) { _tile_release(); }

static void multiply_pairs(const product *p) {
  int64_t a_bytes = 4 * p->a.stride, b_bytes = 4 * p->b.stride, c_bytes = 4 * p->c_stride;
  __asm__ volatile("" : : : "memory"); /* gcc does not know that loading a tile reads memory */
  for (int64_t row = 0; row < p->rows; row += 32)
    for (int64_t column = 0; column < p->columns; column += 32) {
      float *top = p->c + row * p->c_stride + column, *bottom = top + 16 * p->c_stride;
      if (p->accumulate) {
        _tile_loadd(0, top, c_bytes);
        _tile_loadd(1, (top + 16), c_bytes);
        _tile_loadd(2, bottom, c_bytes);
        _tile_loadd(3, (bottom + 16), c_bytes);
      } else {
        _tile_zero(0);
        _tile_zero(1);
        _tile_zero(2);
        _tile_zero(3);
      }
      for (int64_t k = 0; k < p->inner; k += 16) {
        const float *a = p->a.data + row * p->a.stride + k, *b = p->b.data + k * p->b.stride + column;
        const float *lower = a + 16 * p->a.stride, *right = b + 16;
        _tile_loadd(4, a, a_bytes);
        _tile_loadd(6, b, b_bytes);
        _tile_dpbf16ps(0, 4, 6);
        _tile_loadd(7, right, b_bytes);
        _tile_dpbf16ps(1, 4, 7);
        _tile_loadd(5, lower, a_bytes);
        _tile_dpbf16ps(2, 5, 6);
        _tile_dpbf16ps(3, 5, 7);
      }
      _tile_stored(0, top, c_bytes);
      _tile_stored(1, (top + 16), c_bytes);
      _tile_stored(2, bottom, c_bytes);
      _tile_stored(3, (bottom + 16), c_bytes);
    }
}
#elif defined(__AVX512BF16__) || defined(EMULATED_PAIRS)
enum { PAIR = 2, WORD_UNIT = 1, WORD_STRIP = TILE_ROWS };

#ifdef EMULATED_PAIRS
#define ADD_PAIRS(sums, a, b) EMULATED_PAIRS(&(sums), &(a), &(b), LANES)
#else
#define ADD_PAIRS(sums, a, b) ((sums) = _mm512_dpbf16_ps(sums, (__m512bh)(a), (__m512bh)(b)))
#endif

INLINE void open_tiles(void) {}
INLINE void close_tiles(void) {}

INLINE void multiply_pair_tile(const product *p, int64_t row, int64_t column, int vectors) {
  typedef uint32_t word __attribute__((may_alias));
  tile_sums sums;
  UNROLLED for (int i = 0; i < TILE_ROWS; i++) {
    UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] = splat(0);
  }
  const word *a = (const word *)p->a.data + row * p->a.stride;
  const float *b = p->b.data + column;
  for (int64_t left = p->inner, a_stride = p->a.stride, b_stride = p->b.stride; left > 0;
       left--, a++, b += b_stride) {
    vector from_b[TILE_VECTORS];
    UNROLLED for (int j = 0; j < vectors; j++) from_b[j] = load(b + j * LANES);
    UNROLLED for (int i = 0; i < TILE_ROWS; i++) {
      bit_vector from_a = (bit_vector){0} + a[i * a_stride];
      UNROLLED for (int j = 0; j < vectors; j++) ADD_PAIRS(sums[i][j], from_a, from_b[j]);
    }
  }
  FORGET(p);
  int64_t c_stride = p->c_stride;
  float *c = p->c + row * c_stride + column;
  if (p->accumulate) add_rows(sums, (registers){TILE_ROWS, vectors, false, LANES}, c, c_stride);
  UNROLLED for (int i = 0; i < TILE_ROWS; i++, c += c_stride) {
    FORGET(c);
    UNROLLED for (int j = 0; j < vectors; j++) store(c + j * LANES, sums[i][j]);
  }
}

APART void multiply_wide_pairs(const product *p, int64_t row, int64_t column) {
  multiply_pair_tile(p, row, column, TILE_VECTORS);
}
APART void multiply_narrow_pairs(const product *p, int64_t row, int64_t column) {
  multiply_pair_tile(p, row, column, 2);
}

static void multiply_pairs(const product *p) {
  for (int64_t column = 0; column < p->columns; column += TILE_COLUMNS)
    for (int64_t row = 0; row < p->rows; row += TILE_ROWS)
      (p->columns - column > 2 * LANES ? multiply_wide_pairs : multiply_narrow_pairs)(p, row, column);
}
#else
enum { PAIR = 1, WORD_UNIT = 1, WORD_STRIP = TILE_ROWS };

INLINE void open_tiles(void) {}
INLINE void close_tiles(void) {}
static void multiply_pairs(const product *p) { multiply_in_cache(*p); }
#endif

/* Unless it `rounds`, a word is a float as it is. */
INLINE int64_t terms_in_word(bool rounds) { return rounds ? PAIR : 1; }
INLINE int64_t words_for(int64_t terms, bool rounds) {
  return rounds ? round_up(divide_up(terms, PAIR), WORD_UNIT) : terms;
}

INLINE void multiply_words(product p, bool rounds) {
  p.columns = round_up(p.columns, LANES);
  if (rounds)
    multiply_pairs(&p);
  else
    multiply_in_cache(p);
}

/* A matrix of words. */
typedef struct words {
  float *at;
  int64_t stride;
} words;

/* Zeros where `left` is not above 0. */
INLINE bit_vector load_terms(reals from, int64_t at, int64_t left, bool rounds) {
  vector v = left > 0 ? load_reals(from, at, left) : splat(0);
  return rounds && !from.is_half ? rounded_bits(v) & 0xffff0000U : (bit_vector)v;
}

/* to[line][word], from lines that each have their terms side by side. Both fill whole vectors, with zeros. */
static void pack_along(words to, reals from, int64_t stride, int64_t lines, int64_t terms, bool rounds) {
  int64_t each = terms_in_word(rounds), room = words_for(terms, rounds) * each;
  for (int64_t line = 0; line < lines; line++, to.at += to.stride) {
    int64_t i = 0;
    for (; each == 2 && from.is_half && i + 2 * LANES <= terms; i += 2 * LANES)
      memcpy(to.at + i / 2, (const uint16_t *)from.data + line * stride + i, sizeof(vector));
    for (; i < room; i += LANES) {
      bit_vector bits = load_terms(from, line * stride + i, terms - i, rounds);
      if (each == 2)
        store_halves(to.at + i / 2, bits >> 16);
      else
        store(to.at + i, (vector)bits);
    }
  }
}

/* to[word][line], from terms that each have their lines side by side. It may work in place. */
static void pack_across(words to, reals from, int64_t stride, int64_t lines, int64_t terms, bool rounds) {
  int64_t each = terms_in_word(rounds), room = words_for(terms, rounds) * each;
  for (int64_t term = 0; term < room; term += each, to.at += to.stride) {
    int64_t first = term < terms ? lines : 0, second = term + 1 < terms ? lines : 0;
    int64_t i = 0;
    for (; each == 2 && from.is_half && i + LANES <= second; i += LANES) {
      const uint16_t *low = (const uint16_t *)from.data + term * stride + i;
      store(to.at + i, (vector)(load_halves(low) | load_halves(low + stride) << 16));
    }
    for (; i < lines; i += LANES) {
      bit_vector bits = load_terms(from, term * stride + i, first - i, rounds);
      if (each == 2) bits = bits >> 16 | load_terms(from, (term + 1) * stride + i, second - i, rounds);
      store(to.at + i, (vector)bits);
    }
  }
}

/* A factor that lies the other way is packed a piece at a time, in the order that it lies, and then turned.
 */
enum { PIECE_ROWS = 16, PIECE_COLUMNS = 304 };

static void pack_left(words to, factor a, int64_t rows, int64_t inner, bool rounds) {
  float piece[PIECE_ROWS * PIECE_COLUMNS] __attribute__((aligned(64)));
  int64_t each = terms_in_word(rounds);
  if (!a.transposed) pack_along(to, a.at, a.stride, rows, inner, rounds);
  for (int64_t term = 0; a.transposed && term < inner; term += PIECE_ROWS * each)
    for (int64_t row = 0; row < rows; row += PIECE_COLUMNS) {
      int64_t lines = smaller(PIECE_COLUMNS, rows - row), terms = smaller(PIECE_ROWS * each, inner - term);
      pack_across((words){piece, PIECE_COLUMNS}, factor_from(a, row, term).at, a.stride, lines, terms,
                  rounds);
      transpose(to.at + row * to.stride + term / each, to.stride, piece, PIECE_COLUMNS,
                words_for(terms, rounds), lines);
    }
}

static void pack_right(words to, factor b, int64_t inner, int64_t columns, bool rounds) {
  float piece[PIECE_ROWS * PIECE_COLUMNS] __attribute__((aligned(64)));
  int64_t each = terms_in_word(rounds);
  if (!b.transposed) pack_across(to, b.at, b.stride, columns, inner, rounds);
  for (int64_t column = 0; b.transposed && column < columns; column += PIECE_ROWS)
    for (int64_t term = 0; term < inner; term += PIECE_COLUMNS * each) {
      int64_t lines = smaller(PIECE_ROWS, columns - column),
              terms = smaller(PIECE_COLUMNS * each, inner - term);
      int64_t whole = round_up(lines, LANES);
      pack_along((words){piece, PIECE_COLUMNS}, factor_from(b, term, column).at, b.stride, lines, terms,
                 rounds);
      if (whole > lines)
        memset(piece + lines * PIECE_COLUMNS, 0, (size_t)(whole - lines) * PIECE_COLUMNS * sizeof *piece);
      transpose(to.at + term / each * to.stride + column, to.stride, piece, PIECE_COLUMNS, whole,
                words_for(terms, rounds));
    }
}

/* The stride of a left factor: whole cache lines, and an odd number of them, so that rows share no set. */
INLINE int64_t left_stride(int64_t word_count) { return round_up(word_count, LINE_FLOATS) | LINE_FLOATS; }

#endif
