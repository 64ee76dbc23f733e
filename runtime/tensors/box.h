/* Boxes: the rectangular part of a whole tensor that a rank, a file or a message holds. Whatever holds a box
 * holds it dense and row-major. */
#ifndef RUNTIME_TENSORS_BOX_H
#define RUNTIME_TENSORS_BOX_H

#include "ir/type.h"

typedef struct box {
  int rank;
  int64_t offset[MAX_RANK], shape[MAX_RANK];
} box;

box box_whole(const type *t);
/* The type of a tensor that holds just the box. */
type box_type(const box *b, dtype element);
int64_t box_count(const box *b);
bool box_equal(const box *a, const box *b);
/* False where they share no element. */
bool box_intersect(const box *a, const box *b, box *shared);

/* `part`, which lies in `holder`, as stretches of elements that are adjacent there, in row-major order. */
typedef struct box_runs {
  int64_t count, length;
} box_runs;

box_runs box_runs_in(const box *holder, const box *part);
/* Where in `holder` the element lies that is number `index` of `part`. */
int64_t box_locate(const box *holder, const box *part, int64_t index);
/* Copies `part`, which lies in both. */
void box_copy(void *to, const box *to_box, const void *from, const box *from_box, const box *part,
              int element_size);

/* A box cut into chunks of at most `most` elements. Each is one stretch of the box, and they come in order,
 * so that a tensor of any size streams through a small buffer. An empty box has none. */
int64_t box_chunk_count(const box *b, int64_t most);
box box_chunk(const box *b, int64_t most, int64_t index);

#endif
