/* How far training has got in each input's data, and in which data. */
#ifndef RUNTIME_DATA_DATA_POSITION_H
#define RUNTIME_DATA_DATA_POSITION_H

#include "runtime/data/feed.h"

typedef struct data_position {
  const char *input;
  int64_t rows;       /* that training has used up */
  const char *source; /* "rows", "tokens" or "random"; NULL where the rest was not recorded */
  int64_t next;       /* the row or token at which to go on */
  int64_t size;       /* the rows or tokens that the source had */
  uint64_t contents;  /* a fingerprint of those */
} data_position;

typedef struct resumed_data {
  const char *checkpoint; /* for messages */
  const data_position *positions;
  int position_count;
  int64_t micro_batches;   /* that have been run, counted as if the layout had always been this one */
  int64_t tokens_per_row;  /* of %tokens, in the program that was saved; 0 where unknown */
  int64_t sequence_length; /* likewise */
  const char *choice;      /* "keep", "restart" or NULL */
} resumed_data;

/* Sets where each feed starts. It fails where the data is not what was trained on, unless there is a choice.
 */
void resume_feeds(arena *a, feed *feeds, int count, const resumed_data *from);
/* The positions at the feeds' starts. `from` may be NULL. */
const data_position *starting_positions(arena *a, const feed *feeds, int count, const resumed_data *from);
data_position position_after(const feed *f, data_position start, int64_t micro_batches);

#endif
