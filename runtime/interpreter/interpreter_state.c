#include "runtime/interpreter/interpreter_state.h"

#include <stdlib.h>

#include "ir/base/name_map.h"
#include "passes/memory/address_space.h"

void borrow_tensors(arena *a, loans *all, rank_tensors own, const slot *slots, rank_tensors lent) {
  name_map indices = {.arena = a};
  for (int i = 0; i < lent.count; i++) name_map_add(&indices, lent.items[i].name, i);
  for (int i = 0; i < own.count; i++) {
    int k = name_map_get(&indices, own.items[i].name);
    int64_t bytes = aligned_bytes(type_bytes(own.items[i].type));
    if (k < 0 || !bytes || !type_equal(own.items[i].type, lent.items[k].type)) continue;
    all->items = arena_grow(a, all->items, (size_t)all->count, sizeof *all->items);
    all->items[all->count++] =
        (loan){.offset = slots[i].offset, .bytes = bytes, .buffer = lent.items[k].buffer};
  }
}

static int by_offset(const void *left, const void *right) {
  const loan *a = left, *b = right;
  return (a->offset > b->offset) - (a->offset < b->offset);
}

int64_t settle_loans(loans *all) {
  if (all->count) qsort(all->items, (size_t)all->count, sizeof *all->items, by_offset);
  int64_t bytes = 0;
  for (int i = 0; i < all->count; bytes += all->items[i++].bytes) all->items[i].bytes_before = bytes;
  return bytes;
}

void *fixed_address(const interpreter *it, loans all, slot s) {
  int low = 0, high = all.count;
  while (low < high) {
    int middle = low + (high - low) / 2;
    if (all.items[middle].offset < s.offset)
      low = middle + 1;
    else
      high = middle;
  }
  if (low == all.count) return it->base + (s.offset - it->borrowed_bytes);
  const loan *next = &all.items[low];
  return next->offset == s.offset ? next->buffer : it->base + (s.offset - next->bytes_before);
}
