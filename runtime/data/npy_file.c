/* A .npy file is a magic string, a version, the length of a header, and that header: a Python dictionary such
 * as {'descr': '<u2', 'fortran_order': False, 'shape': (1000,), }. The array follows. */
#include "runtime/data/npy_file.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAGIC_BYTES = 6, PREFIX_BYTES = 12, MAX_NPY_HEADER = 1 << 16 };

static noreturn void refuse(arena *a, const stored_tensor *t, const char *cause) {
  fail(a->context, PS_ERROR_INPUT, "%s %s", t->source->name, cause);
}

static const char *skip_blanks(const char *text) { return text + strspn(text, " \t"); }

static const char *field(arena *a, const stored_tensor *t, const char *header, const char *key) {
  const char *at = strstr(header, key);
  if (at) at += strlen(key);
  if (at && (*at == '\'' || *at == '"')) at = skip_blanks(at + 1);
  if (!at || *at != ':') refuse(a, t, arena_format(a, "is damaged: its header has no '%s'", key));
  return skip_blanks(at + 1);
}

static const encoding *read_encoding(arena *a, const stored_tensor *t, const char *text) {
  bool plain = strlen(text) > 4 && strchr("'\"", text[0]) && strchr("<>|=", text[1]) && text[4] == text[0];
  const encoding *found = plain && strchr("iu", text[2]) ? encoding_of_kind(text[2], text[3] - '0') : NULL;
  if (!found)
    refuse(
        a, t,
        arena_format(a, "holds values of type %.*s, but token ids are integers; save array.astype('int32')",
                     (int)strcspn(text, ",}"), text));
  if (text[1] == '>' && found->bits > 8) refuse(a, t, "is big-endian; save array.astype('<i4')");
  return found;
}

static int read_dims(arena *a, const stored_tensor *t, const char *text, int64_t *dims) {
  int rank = 0;
  if (*text != '(') refuse(a, t, "is damaged: its shape is not a tuple");
  for (text = skip_blanks(text + 1); *text != ')'; text += strspn(text, "L, ")) {
    if (*text < '0' || *text > '9' || rank == MAX_RANK) refuse(a, t, "is damaged: its shape cannot be read");
    char *end;
    dims[rank++] = strtoll(text, &end, 10);
    text = end;
  }
  return rank;
}

static const char *read_header(arena *a, stored_tensor *t, const char *prefix) {
  int version = (unsigned char)prefix[MAGIC_BYTES];
  if (t->source->size < PREFIX_BYTES) refuse(a, t, "is cut short inside its header");
  if (version < 1 || version > 3) refuse(a, t, "has a .npy version other than 1, 2 and 3");
  uint32_t length = 0;
  int length_bytes = version == 1 ? 2 : 4;
  memcpy(&length, prefix + MAGIC_BYTES + 2, (size_t)length_bytes);
  t->start = MAGIC_BYTES + 2 + length_bytes + (int64_t)length;
  if (t->start > t->source->size) refuse(a, t, "is cut short inside its header");
  if (length > MAX_NPY_HEADER) refuse(a, t, "has a header past the limit of 64 KiB");
  char *header = arena_alloc(a, length + 1, 1);
  byte_source_read(a->context, t->source, t->start - length, header, length);
  return header;
}

void read_npy(arena *a, stored_tensor *t, const char *prefix) {
  const char *header = read_header(a, t, prefix);
  t->encoding = read_encoding(a, t, field(a, t, header, "descr"));
  int64_t dims[MAX_RANK];
  int rank = read_dims(a, t, field(a, t, header, "shape"), dims);
  if (rank > 1 && strncmp(field(a, t, header, "fortran_order"), "False", 5) != 0)
    refuse(a, t, "is in Fortran order; save numpy.ascontiguousarray(array)");
  int64_t bytes = stored_set_shape(t, dims, rank), held = t->source->size - t->start;
  if (bytes < 0) refuse(a, t, "has a shape that is too large");
  if (bytes != held)
    refuse(a, t,
           arena_format(a, "%s: its shape takes %" PRId64 " bytes, and %" PRId64 " follow the header",
                        held < bytes ? "is cut short" : "has bytes after its array", bytes, held));
}
