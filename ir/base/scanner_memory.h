/* Memory for flex scanners, from an arena, so that a failure in the middle of a scan leaks nothing. */
#ifndef IR_BASE_SCANNER_MEMORY_H
#define IR_BASE_SCANNER_MEMORY_H

#include "ir/base/arena.h"

/* As realloc. flex does not pass the old size, so each block starts with it. */
static inline void *scanner_reallocate(arena *a, void *block, size_t bytes) {
  size_t *header = block ? (size_t *)block - 1 : NULL;
  header = arena_resize(a, header, header ? *header : 0, sizeof *header + bytes);
  *header = sizeof *header + bytes;
  return header + 1;
}

#endif
