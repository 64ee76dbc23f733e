/* Text out: gathered in memory, or streamed to a ps_output through a small buffer. */
#ifndef IR_WRITER_H
#define IR_WRITER_H

#include "ir/arena.h"

typedef struct writer {
  arena *arena; /* to gather in memory, set this and zero the rest */
  char *bytes;
  size_t length, capacity;
  const ps_output *output;
  struct output_file *file;
  bool in_json_string; /* while set, everything written is escaped as the inside of a JSON string */
} writer;

writer *writer_open(arena *a, const ps_output *output);
/* Flushes a writer from writer_open, and makes its file appear. */
void writer_close(writer *out);
/* What has been gathered in memory. */
const char *writer_text(writer *out);

void write_bytes(writer *out, const char *bytes, size_t length);
void write_text(writer *out, const char *text);
void write_format(writer *out, const char *format, ...) PRINTF_LIKE(2);
void write_int(writer *out, int64_t number);
/* The fewest digits that read back to the same bits, always with a point or an exponent. */
void write_double(writer *out, double number);
void write_json_string(writer *out, const char *text);
/* Such as "2.6 GiB". */
const char *describe_bytes(arena *a, int64_t bytes);

#endif
