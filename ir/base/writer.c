#include "ir/base/writer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ir/base/file.h"

enum { STREAM_BUFFER = 1 << 16 };

writer *writer_open(arena *a, const ps_output *output) {
  if (!output || (!output->write && !output->path))
    fail(a->context, PS_ERROR_USAGE, "the output has neither a path nor a write function");
  writer *out = arena_alloc(a, 1, sizeof *out);
  *out = (writer){.arena = a, .capacity = STREAM_BUFFER, .output = output};
  out->bytes = arena_resize(a, NULL, 0, STREAM_BUFFER);
  if (!output->write) out->file = output_open(a, output->path);
  return out;
}

/* The length of the well-formed UTF-8 sequence at `s`, or 0. */
static size_t utf8_length(const unsigned char *s, size_t left) {
  size_t length = s[0] >= 0xf5 ? 0 : s[0] >= 0xf0 ? 4 : s[0] >= 0xe0 ? 3 : s[0] >= 0xc2 ? 2 : 0;
  if (length == 0 || length > left) return 0;
  for (size_t i = 1; i < length; i++)
    if ((s[i] & 0xc0) != 0x80) return 0;
  bool overlong = (s[0] == 0xe0 && s[1] < 0xa0) || (s[0] == 0xf0 && s[1] < 0x90);
  bool no_character = (s[0] == 0xed && s[1] >= 0xa0) || (s[0] == 0xf4 && s[1] >= 0x90);
  return overlong || no_character ? 0 : length;
}

/* How many bytes there are before the first control character, quote, backslash or byte beyond ASCII. */
static size_t count_plain(const char *bytes, size_t length) {
  size_t count = 0;
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
  const uint64_t ones = UINT64_MAX / 255;
  for (uint64_t word; count + sizeof word <= length; count += sizeof word) {
    memcpy(&word, bytes + count, sizeof word);
    /* A borrow may mark later bytes too, but never an earlier one. */
    uint64_t marks =
        word | (word - 0x20 * ones) | ((word ^ '"' * ones) - ones) | ((word ^ '\\' * ones) - ones);
    if (marks & 0x80 * ones) return count + (size_t)__builtin_ctzll(marks & 0x80 * ones) / 8;
  }
#endif
  for (unsigned char c; count < length; count++)
    if ((c = (unsigned char)bytes[count]) < 0x20 || c >= 0x80 || c == '"' || c == '\\') break;
  return count;
}

/* A byte that is not UTF-8 is taken as Latin-1, so that the JSON is always valid. */
static void write_escaped(writer *out, const char *bytes, size_t length) {
  size_t plain = 0;
  for (size_t i = 0; (i += count_plain(bytes + i, length - i)) < length; i++) {
    unsigned char c = (unsigned char)bytes[i];
    size_t sequence = c >= 0x80 ? utf8_length((const unsigned char *)bytes + i, length - i) : 0;
    if (sequence) {
      i += sequence - 1;
      continue;
    }
    write_bytes(out, bytes + plain, i - plain);
    if (c == '\n' || c == '"' || c == '\\')
      write_bytes(out, (char[]){'\\', (char)(c == '\n' ? 'n' : c)}, 2);
    else
      write_format(out, "\\u%04x", c);
    plain = i + 1;
  }
  write_bytes(out, bytes + plain, length - plain);
}

writer *writer_open_string(arena *a, writer *outer) {
  writer *out = arena_alloc(a, 1, sizeof *out);
  *out = (writer){.arena = a, .string_of = outer};
  write_text(outer, "\"");
  return out;
}

static void flush(writer *out) {
  if (out->length && out->string_of)
    write_escaped(out->string_of, out->bytes, out->length);
  else if (out->file)
    output_write(out->file, out->bytes, out->length);
  else if (out->length && !out->output->write(out->output->user, out->bytes, out->length))
    fail_for_file(out->arena->context, "write", "the output");
  out->length = 0;
}

void writer_close(writer *out) {
  flush(out);
  if (out->string_of) write_text(out->string_of, "\"");
  if (out->file) output_commit(out->file);
}

void writer_make_room(writer *out, size_t length) {
  if (out->output || (out->string_of && out->capacity >= STREAM_BUFFER)) flush(out);
  if (out->length + length < out->capacity) return;
  size_t capacity = 2 * (out->length + length) + 64;
  out->bytes = arena_resize(out->arena, out->bytes, out->capacity, capacity);
  out->capacity = capacity;
}

const char *writer_text(writer *out) {
  write_bytes(out, "", 0);
  out->bytes[out->length] = '\0';
  return out->bytes;
}

void write_format(writer *out, const char *format, ...) {
  char small[256];
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(small, sizeof small, format, arguments);
  va_end(arguments);
  va_start(arguments, format);
  write_text(out, (size_t)length < sizeof small ? small : arena_vformat(out->arena, format, arguments));
  va_end(arguments);
}

void write_int(writer *out, int64_t number) {
  char digits[24], *start = digits + sizeof digits;
  uint64_t rest = number < 0 ? -(uint64_t)number : (uint64_t)number;
  do *--start = (char)('0' + rest % 10);
  while (rest /= 10);
  if (number < 0) *--start = '-';
  write_bytes(out, start, (size_t)(digits + sizeof digits - start));
}

void write_double(writer *out, double number) {
  char digits[40];
  for (int precision = 15; precision <= 17; precision++) {
    snprintf(digits, sizeof digits, "%.*g", precision, number);
    if (strtod(digits, NULL) == number) break;
  }
  write_text(out, digits);
  if (!strpbrk(digits, ".en")) write_text(out, ".0");
}

void write_json_string(writer *out, const char *text) {
  write_text(out, "\"");
  write_escaped(out, text, strlen(text));
  write_text(out, "\"");
}

const char *describe_bytes(arena *a, int64_t bytes) {
  static const char *const units[] = {"KiB", "MiB", "GiB", "TiB", "PiB"};
  if (bytes < 1024) return arena_format(a, "%d bytes", (int)bytes);
  double size = (double)bytes / 1024;
  int unit = 0;
  for (; size >= 1024 && unit < 4; unit++) size /= 1024;
  return arena_format(a, "%.1f %s", size, units[unit]);
}
