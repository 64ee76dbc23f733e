/* Device memory, whose addresses the host cannot read, and pinned host memory. */
#ifndef TESTS_STAND_IN_MEMORY_H
#define TESTS_STAND_IN_MEMORY_H

#include "tests/stand_in/engine.h"

typedef enum memory_kind { MEMORY_PAGEABLE, MEMORY_PINNED, MEMORY_DEVICE } memory_kind;

/* NULL where the device, of $STAND_IN_MIB, is full. It is not zeroed. */
void *memory_allocate(memory_kind kind, size_t bytes);
/* Waits for all streams, as the real call does. */
void memory_free(memory_kind kind, void *address);
void memory_usage(size_t *free_bytes, size_t *total_bytes);

memory_kind memory_kind_of(const void *address);
/* Where the bytes of a device range really are. `user` names the call, for when it is not one. */
void *device_bytes(const void *address, size_t bytes, const char *user);

/* Pinned memory is read or written only when the stream gets there. */
void memory_copy(stream *s, void *to, const void *from, size_t bytes);
void memory_set(stream *s, void *address, int byte, size_t bytes);

#endif
