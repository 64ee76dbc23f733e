#include "runtime/data/data_position.h"

#include <inttypes.h>
#include <string.h>

#include "runtime/tensors/checksum.h"

/* A source of up to PIECES * PIECE elements is fingerprinted whole, and a larger one by that many pieces. */
enum { PIECE = 4096, PIECES = 1024 };

static const char *const source_names[] = {
    [FEED_ROWS] = "rows", [FEED_TOKENS] = "tokens", [FEED_RANDOM] = "random"};

/* Of the values of the source's first `size` rows or tokens, whatever form they are stored in. */
static uint64_t fingerprint(arena *a, const feed *f, int64_t size) {
  arena *scratch = arena_new(a);
  int64_t count = f->kind == FEED_ROWS ? size * f->row_size : size;
  int64_t stride = count > (int64_t)PIECES * PIECE ? (count - PIECE) / (PIECES - 1) : PIECE;
  dtype wide = f->stored->encoding->kind == 'f' ? DTYPE_F64 : DTYPE_I64;
  int64_t *piece = arena_alloc(scratch, PIECE, sizeof *piece);
  checksum *sum = checksum_new(scratch);
  for (int64_t i = 0, at = 0; i < PIECES && at < count; i++, at += stride) {
    int64_t length = count - at < PIECE ? count - at : PIECE;
    stored_read(a->context, f->stored, at, length, wide, piece);
    checksum_add(sum, piece, length * (int64_t)sizeof *piece);
  }
  uint64_t value = checksum_value(sum);
  arena_free(scratch);
  return value;
}

static bool is_same_kind(const feed *f, const data_position *p) {
  return strcmp(p->source, source_names[f->kind]) == 0;
}

static bool is_same_data(arena *a, const feed *f, const data_position *p) {
  if (!is_same_kind(f, p)) return false;
  return !f->stored || (p->size <= feed_source_size(f) && fingerprint(a, f, p->size) == p->contents);
}

static const data_position *find_position(const resumed_data *from, const feed *f) {
  const char *name = f->kind == FEED_TOKENS ? "tokens" : f->name;
  for (int i = 0; from && i < from->position_count; i++)
    if (strcmp(from->positions[i].input, name) == 0) return &from->positions[i];
  return NULL;
}

/* From a count of rows alone. */
static int64_t place_after_rows(feed f, int64_t rows, const resumed_data *from) {
  if (f.kind == FEED_TOKENS) {
    f.row_size = from->tokens_per_row ? from->tokens_per_row : f.row_size;
    f.taken = f.length = from->sequence_length ? from->sequence_length : f.length;
    if (feed_source_size(&f) <= f.length || rows < f.length / f.row_size) return 0;
  }
  return f.rows ? feed_place_after(&f, (uint64_t)rows) : 0;
}

/* An input that is new since the checkpoint starts where it would be had it always been there. */
static int64_t find_start(arena *a, const feed *f, const resumed_data *from) {
  const data_position *p = find_position(from, f);
  if (!p) return place_after_rows(*f, from->micro_batches * f->rows, from);
  if (!p->source) return place_after_rows(*f, p->rows, from);
  if (!p->rows || is_same_data(a, f, p)) return p->next;
  if (!from->choice)
    fail(a->context, PS_ERROR_INPUT,
         "%s is not the data that %s was trained on (for %%%s); give --data-position restart to read it from "
         "its "
         "start, or --data-position keep to go on at %s %" PRId64,
         f->stored ? f->stored->source->name : "random data", from->checkpoint, f->name,
         strcmp(p->source, "tokens") ? "row" : "token", p->next);
  if (feed_is_constant(f)) return 0;
  if (!is_same_kind(f, p)) return place_after_rows(*f, p->rows, from);
  if (p->next <= feed_source_size(f)) return p->next;
  return p->next % (f->kind == FEED_TOKENS ? (feed_source_size(f) - 1) / f->length * f->length
                                           : feed_source_size(f) + !f->rows);
}

static bool restarts(const resumed_data *from) {
  return from->choice && strcmp(from->choice, "restart") == 0;
}

void resume_feeds(arena *a, feed *feeds, int count, const resumed_data *from) {
  if (restarts(from)) return;
  int64_t token = 0;
  for (feed *f = feeds; f < feeds + count; f++) {
    if (f->kind != FEED_TOKENS || strcmp(f->name, "tokens") == 0) f->start = find_start(a, f, from);
    if (strcmp(f->name, "tokens") == 0) token = f->start;
  }
  for (feed *f = feeds; f < feeds + count; f++)
    if (f->kind == FEED_TOKENS) f->start = token;
}

const data_position *starting_positions(arena *a, const feed *feeds, int count, const resumed_data *from) {
  data_position *positions = arena_alloc(a, (size_t)count, sizeof *positions);
  for (int i = 0; i < count; i++) {
    const feed *f = &feeds[i];
    int64_t size = f->stored ? feed_source_size(f) : 0, rows = from ? from->micro_batches * f->rows : 0;
    for (int k = 0; from && k < from->position_count; k++)
      if (strcmp(from->positions[k].input, f->name) == 0) rows = from->positions[k].rows;
    positions[i] =
        (data_position){f->name, from && restarts(from) ? 0 : rows,      source_names[f->kind], f->start,
                        size,    f->stored ? fingerprint(a, f, size) : 0};
  }
  return positions;
}

data_position position_after(const feed *f, data_position start, int64_t micro_batches) {
  start.rows += micro_batches * f->rows;
  start.next = feed_place_after(f, (uint64_t)(micro_batches * f->rows));
  return start;
}
