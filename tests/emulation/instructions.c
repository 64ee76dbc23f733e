#include "tests/emulation/instructions.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/device/scalars.h"

enum { SIDE = 16, TILES = 8 };

static _Thread_local struct {
  bool is_configured;
  float tiles[TILES][SIDE][SIDE];
} unit;

static float term(const void *pairs, int i) {
  uint16_t half;
  memcpy(&half, (const char *)pairs + sizeof half * (size_t)i, sizeof half);
  return half & 0x7f80 ? float_of_bf16(half) : 0;
}

void emulate_pairs(void *sums, const void *a, const void *b, int lanes) {
  for (int i = 2 * lanes - 1; i >= 0; i--) ((float *)sums)[i / 2] += term(a, i) * term(b, i);
}

void emulate_tile_config(const void *shapes) {
  uint8_t wanted[64] = {1};
  for (int i = 0; i < TILES; i++) {
    wanted[16 + 2 * i] = 4 * SIDE;
    wanted[48 + i] = SIDE;
  }
  if (shapes && memcmp(shapes, wanted, sizeof wanted) != 0) abort();
  unit.is_configured = shapes != NULL;
}

static float *row_of(int tile, int row) {
  if (!unit.is_configured) abort();
  return unit.tiles[tile][row];
}

void emulate_tile_load(int tile, const void *from, int64_t stride) {
  static const float zeros[SIDE];
  for (int row = 0; row < SIDE; row++)
    memcpy(row_of(tile, row), from ? (const char *)from + row * stride : (const char *)zeros, sizeof zeros);
}

void emulate_tile_store(int tile, void *to, int64_t stride) {
  for (int row = 0; row < SIDE; row++)
    memcpy((char *)to + row * stride, row_of(tile, row), SIDE * sizeof(float));
}

void emulate_tile_product(int sums, int a, int b) {
  float right[2 * SIDE][SIDE];
  for (int k = 0; k < 2 * SIDE; k++)
    for (int column = 0; column < SIDE; column++)
      right[k][column] = term(row_of(b, k / 2), 2 * column + k % 2);
  for (int row = 0; row < SIDE; row++)
    for (int k = 0; k < 2 * SIDE; k++) {
      float left = term(row_of(a, row), k), *sum = row_of(sums, row);
      for (int column = 0; column < SIDE; column++) sum[column] += left * right[k][column];
    }
}
