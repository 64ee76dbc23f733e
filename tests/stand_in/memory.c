#include "tests/stand_in/memory.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* Touching all of a large allocation would take most of a test's time, and arenas lie at the end. */
enum { POISONED_TAIL = 1 << 20, ALIGNMENT = 256 };

typedef struct allocation {
  memory_kind kind;
  char *address, *bytes;
  size_t size;
  struct allocation *next;
} allocation;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static allocation *allocations;

void memory_usage(size_t *free_bytes, size_t *total_bytes) {
  *free_bytes = *total_bytes = (size_t)stand_in_setting("STAND_IN_MIB", 16384) << 20;
  pthread_mutex_lock(&lock);
  for (allocation *a = allocations; a; a = a->next)
    if (a->kind == MEMORY_DEVICE) *free_bytes -= a->size < *free_bytes ? a->size : *free_bytes;
  pthread_mutex_unlock(&lock);
}

void *memory_allocate(memory_kind kind, size_t bytes) {
  size_t free_bytes = 0, total_bytes = 0;
  memory_usage(&free_bytes, &total_bytes);
  void *real = NULL;
  bool is_hollow = kind == MEMORY_DEVICE && is_dry();
  if ((kind == MEMORY_DEVICE && bytes > free_bytes) ||
      posix_memalign(&real, ALIGNMENT, is_hollow ? 1 : bytes) != 0)
    return NULL;
  allocation *a = zeroed(sizeof *a);
  *a = (allocation){kind, real, real, bytes, NULL};
  if (kind == MEMORY_DEVICE) {
    /* The spare byte keeps an address at the very end from being the next allocation's. */
    a->address = mmap(NULL, bytes + 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (a->address == MAP_FAILED) violation("out of addresses");
    size_t poisoned = is_hollow ? 0 : bytes < POISONED_TAIL ? bytes : POISONED_TAIL;
    memset(a->bytes + bytes - poisoned, 0xff, poisoned);
  }
  pthread_mutex_lock(&lock);
  a->next = allocations;
  allocations = a;
  pthread_mutex_unlock(&lock);
  return a->address;
}

void memory_free(memory_kind kind, void *address) {
  if (!address) return;
  wait_for_all_streams();
  pthread_mutex_lock(&lock);
  allocation **link = &allocations;
  while (*link && ((*link)->address != address || (*link)->kind != kind)) link = &(*link)->next;
  allocation *a = *link;
  if (!a) violation("%p was freed, but is no allocation of that kind", address);
  *link = a->next;
  pthread_mutex_unlock(&lock);
  if (kind == MEMORY_DEVICE) munmap(a->address, a->size + 1);
  free(a->bytes);
  free(a);
}

static allocation allocation_at(const void *address) {
  allocation found = {.kind = MEMORY_PAGEABLE};
  pthread_mutex_lock(&lock);
  for (allocation *a = allocations; a; a = a->next)
    if ((uintptr_t)address - (uintptr_t)a->address < a->size + (a->kind == MEMORY_DEVICE)) found = *a;
  pthread_mutex_unlock(&lock);
  return found;
}

memory_kind memory_kind_of(const void *address) { return allocation_at(address).kind; }

void *device_bytes(const void *address, size_t bytes, const char *user) {
  allocation a = allocation_at(address);
  if (a.kind != MEMORY_DEVICE) violation("%s was given %p, which is not device memory", user, address);
  size_t offset = (size_t)((const char *)address - a.address);
  if (bytes > a.size - offset)
    violation("%s runs %zu bytes past its allocation", user, bytes - (a.size - offset));
  return (is_dry() ? a.address : a.bytes) + offset;
}

typedef struct copying {
  work base;
  char *to;
  const char *from; /* NULL to set each byte */
  size_t bytes;
  int byte;
  char staged[];
} copying;

static progress advance_copy(work *self) {
  copying *c = (copying *)self;
  if (c->from)
    memcpy(c->to, c->from, c->bytes);
  else
    memset(c->to, c->byte, c->bytes);
  return PROGRESS_DONE;
}

/* As in CUDA, a pageable source is read before the call returns, and a copy to pageable memory, or between
 * two places on the host, is finished by then. */
void memory_copy(stream *s, void *to, const void *from, size_t bytes) {
  memory_kind source = memory_kind_of(from), target = memory_kind_of(to);
  if (is_dry() && target != MEMORY_DEVICE) memset(to, 0, bytes);
  if (bytes == 0 || is_dry()) return;
  copying *c = zeroed(sizeof *c + (source == MEMORY_PAGEABLE ? bytes : 0));
  c->base.advance = advance_copy;
  c->bytes = bytes;
  c->to = target == MEMORY_DEVICE ? device_bytes(to, bytes, "a copy") : to;
  c->from = source == MEMORY_DEVICE ? device_bytes(from, bytes, "a copy") : from;
  if (c->to < c->from + bytes && c->from < c->to + bytes) violation("the two sides of a copy overlap");
  bool blocks = target == MEMORY_PAGEABLE || (source != MEMORY_DEVICE && target != MEMORY_DEVICE);
  if (source == MEMORY_PAGEABLE && !blocks) c->from = memcpy(c->staged, from, bytes);
  mark end = stream_add(s, &c->base);
  if (blocks) mark_wait(end);
}

void memory_set(stream *s, void *address, int byte, size_t bytes) {
  if (is_dry()) return;
  copying *c = zeroed(sizeof *c);
  c->base.advance = advance_copy;
  c->to = device_bytes(address, bytes, "a fill");
  c->bytes = bytes;
  c->byte = byte;
  stream_add(s, &c->base);
}
