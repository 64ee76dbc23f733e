#include "ir/base/arena.h"

#include <stdio.h>
#include <string.h>

#include "ir/base/context.h"

typedef struct arena_block {
  struct arena_block *next, *previous;
} arena_block;

typedef struct arena_cleanup {
  struct arena_cleanup *next;
  void (*release)(void *);
  void *resource;
} arena_cleanup;

/* From OWN_BLOCK bytes up, an allocation has a block to itself and can be resized in place. Under
 * AddressSanitizer all do, so that it sees each one's bounds. */
#ifdef __SANITIZE_ADDRESS__
enum { OWN_BLOCK = 0 };
#else
enum { OWN_BLOCK = 4096 };
#endif
enum { FIRST_CHUNK = 4096, LARGEST_CHUNK = 1 << 20, ALIGNMENT = 8 };

static noreturn void fail_for_memory(arena *a, size_t bytes) {
  fail(a->context, PS_ERROR_MEMORY, "out of memory: could not allocate %zu bytes", bytes);
}

static bool has_own_block(size_t bytes) { return bytes + 1 > OWN_BLOCK; }

/* Allocates a block, or moves `old`, and keeps the list whole. */
static void *place_block(arena *a, arena_block *old, size_t bytes) {
  if (bytes > PTRDIFF_MAX / 2) fail_for_memory(a, bytes);
  arena_block *block = context_reallocate(a->context, old, sizeof *block + bytes);
  if (!block) fail_for_memory(a, bytes);
  if (!old) *block = (arena_block){.next = a->blocks};
  if (block->next) block->next->previous = block;
  *(block->previous ? &block->previous->next : &a->blocks) = block;
  return block + 1;
}

static void *take_bytes(arena *a, size_t bytes) {
  if (bytes == SIZE_MAX || has_own_block(bytes)) return place_block(a, NULL, bytes);
  bytes = (bytes + ALIGNMENT - 1) & ~(size_t)(ALIGNMENT - 1);
  if (bytes > a->left || !a->cursor) {
    if (a->chunk_size < LARGEST_CHUNK) a->chunk_size = a->chunk_size ? 2 * a->chunk_size : FIRST_CHUNK;
    a->cursor = place_block(a, NULL, a->chunk_size);
    a->left = a->chunk_size;
  }
  a->cursor += bytes;
  a->left -= bytes;
  return a->cursor - bytes;
}

static size_t product(size_t count, size_t size) {
  size_t bytes;
  return __builtin_mul_overflow(count, size, &bytes) ? SIZE_MAX : bytes;
}

arena *arena_new(arena *parent) {
  arena *a = context_reallocate(parent->context, NULL, sizeof *a);
  if (!a) fail_for_memory(parent, sizeof *a);
  *a = (arena){.context = parent->context};
  arena_adopt(parent, a);
  return a;
}

void arena_adopt(arena *parent, arena *a) {
  arena_detach(a);
  a->parent = parent;
  a->next = parent->child;
  if (a->next) a->next->previous = a;
  parent->child = a;
}

void arena_detach(arena *a) {
  if (!a->parent) return;
  *(a->previous ? &a->previous->next : &a->parent->child) = a->next;
  if (a->next) a->next->previous = a->previous;
  a->parent = a->next = a->previous = NULL;
}

void arena_clear(arena *a) {
  while (a->cleanups) {
    arena_cleanup cleanup = *a->cleanups;
    context_reallocate(a->context, a->cleanups, 0);
    a->cleanups = cleanup.next;
    cleanup.release(cleanup.resource);
  }
  while (a->child) arena_free(a->child);
  while (a->blocks) {
    arena_block *next = a->blocks->next;
    context_reallocate(a->context, a->blocks, 0);
    a->blocks = next;
  }
  a->cursor = NULL;
  a->left = a->chunk_size = 0;
}

void arena_free(arena *a) {
  if (!a) return;
  arena_detach(a);
  arena_clear(a);
  context_reallocate(a->context, a, 0);
}

void *arena_alloc(arena *a, size_t count, size_t size) {
  size_t bytes = product(count, size);
  return memset(take_bytes(a, bytes), 0, bytes);
}

void *arena_copy(arena *a, const void *items, size_t count, size_t size) {
  size_t bytes = product(count, size);
  void *copy = take_bytes(a, bytes);
  return bytes ? memcpy(copy, items, bytes) : copy;
}

int *arena_ints(arena *a, size_t count, int fill) {
  int *items = take_bytes(a, product(count, sizeof *items));
  for (size_t i = 0; i < count; i++) items[i] = fill;
  return items;
}

char *arena_string(arena *a, const char *bytes, size_t length) {
  char *copy = take_bytes(a, length + 1);
  if (length) memcpy(copy, bytes, length);
  copy[length] = '\0';
  return copy;
}

/* The passes name millions of values with only %s and %d, which this does several times faster than printf.
 * Returns the length; or -1 for any other format, a negative number, or too little room. */
static int format_name(char *out, size_t room, const char *format, va_list arguments) {
  size_t length = 0;
  for (; *format; format++) {
    char digits[12], *start = digits + sizeof digits;
    const char *piece = format;
    size_t size = 1;
    if (*format == '%' && *++format == 's') {
      size = strlen(piece = va_arg(arguments, const char *));
    } else if (*piece == '%') {
      int number = *format == 'd' ? va_arg(arguments, int) : -1;
      if (number < 0) return -1;
      do *--start = (char)('0' + number % 10);
      while (number /= 10);
      size = (size_t)(digits + sizeof digits - start);
      piece = start;
    }
    if (length + size >= room) return -1;
    for (size_t i = 0; i < size; i++) out[length++] = piece[i];
  }
  return (int)length;
}

char *arena_vformat(arena *a, const char *format, va_list arguments) {
  char small[256];
  va_list first, second;
  va_copy(first, arguments);
  va_copy(second, arguments);
  int length = format_name(small, sizeof small, format, first);
  if (length < 0) length = vsnprintf(small, sizeof small, format, second);
  va_end(first);
  va_end(second);
  if (length < 0) fail_for_memory(a, SIZE_MAX);
  if ((size_t)length < sizeof small) return arena_string(a, small, (size_t)length);
  char *large = take_bytes(a, (size_t)length + 1);
  vsnprintf(large, (size_t)length + 1, format, arguments);
  return large;
}

char *arena_format(arena *a, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *result = arena_vformat(a, format, arguments);
  va_end(arguments);
  return result;
}

void *arena_resize(arena *a, void *block, size_t old_bytes, size_t new_bytes) {
  if (block && has_own_block(old_bytes)) return place_block(a, (arena_block *)block - 1, new_bytes);
  void *moved = take_bytes(a, new_bytes);
  if (block) memcpy(moved, block, old_bytes < new_bytes ? old_bytes : new_bytes);
  return moved;
}

void *arena_enlarge(arena *a, void *items, size_t count, size_t size) {
  if (!items || count == 0) return take_bytes(a, 4 * size);
  bool full = count >= 4 && (count & (count - 1)) == 0;
  return full ? arena_resize(a, items, count * size, product(2 * count, size)) : items;
}

void arena_defer(arena *a, void (*release)(void *), void *resource) {
  arena_cleanup *cleanup = context_reallocate(a->context, NULL, sizeof *cleanup);
  if (!cleanup) {
    release(resource);
    fail_for_memory(a, sizeof *cleanup);
  }
  *cleanup = (arena_cleanup){a->cleanups, release, resource};
  a->cleanups = cleanup;
}
