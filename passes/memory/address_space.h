/* Hands out offsets in a region that does not exist yet, and so finds how large it must be. */
#ifndef PASSES_MEMORY_ADDRESS_SPACE_H
#define PASSES_MEMORY_ADDRESS_SPACE_H

#include "ir/base/context.h"

/* Past this many, the smallest hole is given up, which keeps each call's cost bounded. */
enum { MOST_HOLES = 128 };

typedef struct hole {
  int64_t offset, bytes;
} hole;

typedef struct address_space {
  ps_context *context; /* set this, and zero the rest */
  int64_t top, peak;
  int64_t live, most_live; /* the same, less the holes */
  int hole_count;
  hole holes[MOST_HOLES + 1]; /* below `top`, in rising order */
} address_space;

/* Rounded up to BUFFER_ALIGNMENT. */
int64_t aligned_bytes(int64_t bytes);
/* Fails past the largest arena. */
int64_t add_bytes(ps_context *context, int64_t a, int64_t b);

int64_t space_take(address_space *space, int64_t bytes);
void space_give_back(address_space *space, int64_t offset, int64_t bytes);

#endif
