/* Text out: gathered in memory, or streamed to a ps_output through a small buffer. */
#ifndef IR_BASE_WRITER_H
#define IR_BASE_WRITER_H

#include <string.h>

#include "ir/base/arena.h"

typedef struct writer {
  arena *arena; /* to gather in memory, set this and zero the rest */
  char *bytes;
  size_t length, capacity;
  const ps_output *output;
  struct output_file *file;
  struct writer *string_of; /* set by writer_open_string */
} writer;

writer *writer_open(arena *a, const ps_output *output);
/* A writer whose text goes to `outer` as one JSON string. */
writer *writer_open_string(arena *a, writer *outer);
/* Flushes a writer that was opened, and makes its file appear. */
void writer_close(writer *out);
/* What has been gathered in memory. */
const char *writer_text(writer *out);

/* Leaves room for `length` bytes and a final NUL. */
void writer_make_room(writer *out, size_t length);

static inline void write_bytes(writer *out, const char *bytes, size_t length) {
  if (out->length + length >= out->capacity) writer_make_room(out, length);
  if (length) memcpy(out->bytes + out->length, bytes, length);
  out->length += length;
}

static inline void write_text(writer *out, const char *text) { write_bytes(out, text, strlen(text)); }
void write_format(writer *out, const char *format, ...) PRINTF_LIKE(2);
void write_int(writer *out, int64_t number);
/* The fewest digits that read back to the same bits, always with a point or an exponent. */
void write_double(writer *out, double number);
void write_json_string(writer *out, const char *text);
/* Such as "2.6 GiB". */
const char *describe_bytes(arena *a, int64_t bytes);

#endif
