/* Finds buffers that share bytes at the same time. */
#ifndef PASSES_VERIFIER_OVERLAP_H
#define PASSES_VERIFIER_OVERLAP_H

#include "ir/base/arena.h"

typedef struct lifetime {
  int64_t offset, bytes;
  int first, last; /* it is live at both */
} lifetime;

/* The index of one that collides with an earlier one, or -1. They are in rising order of `first`. */
int find_overlap(arena *parent, const lifetime *buffers, int count);

#endif
