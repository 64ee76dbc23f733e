/* Arenas: all of the libraries' memory. They form a tree, and freeing one frees those below it.
 * An allocation never returns NULL: it fails to the open trap (see context.h). */
#ifndef IR_BASE_ARENA_H
#define IR_BASE_ARENA_H

#include <stdarg.h>

#include "pipesplit/context.h"

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

typedef struct arena {
  ps_context *context;
  struct arena *parent, *child, *next, *previous;
  struct arena_block *blocks;
  struct arena_cleanup *cleanups;
  char *cursor;
  size_t left, chunk_size;
} arena;

arena *arena_new(arena *parent);
void arena_free(arena *a);
/* Frees what the arena holds, and leaves it usable. */
void arena_clear(arena *a);
/* Takes the arena from its parent, so that it outlives the call that made it. */
void arena_detach(arena *a);
/* Moves the arena below another parent. */
void arena_adopt(arena *parent, arena *a);

/* Zeroed, and aligned for any scalar. */
void *arena_alloc(arena *a, size_t count, size_t size) __attribute__((returns_nonnull));
void *arena_copy(arena *a, const void *items, size_t count, size_t size) __attribute__((returns_nonnull));
int *arena_ints(arena *a, size_t count, int fill) __attribute__((returns_nonnull));
char *arena_string(arena *a, const char *bytes, size_t length) __attribute__((returns_nonnull));
char *arena_format(arena *a, const char *format, ...) PRINTF_LIKE(2) __attribute__((returns_nonnull));
char *arena_vformat(arena *a, const char *format, va_list arguments) __attribute__((returns_nonnull));

/* Makes room, not zeroed, for one more item in an append-only array that started as NULL:
 *   jobs = arena_grow(a, jobs, count, sizeof *jobs);
 *   jobs[count++] = next; */
void *arena_enlarge(arena *a, void *items, size_t count, size_t size) __attribute__((returns_nonnull));
static inline void *arena_grow(arena *a, void *items, size_t count, size_t size) {
  return items && (count & (count - 1)) ? items : arena_enlarge(a, items, count, size);
}
/* Moves a block of `old_bytes` from this arena to one of `new_bytes`. The new part is not zeroed. */
void *arena_resize(arena *a, void *block, size_t old_bytes, size_t new_bytes)
    __attribute__((returns_nonnull));

/* Calls `release(resource)` when the arena is freed, latest first; at once if that cannot be recorded. */
void arena_defer(arena *a, void (*release)(void *), void *resource);

#endif
