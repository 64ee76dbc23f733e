#include "ir/attr.h"

#include <string.h>

attr attr_int(const char *key, int64_t integer) {
  return (attr){.key = key, .kind = ATTR_INT, .integer = integer};
}

attr attr_float(const char *key, double real) { return (attr){.key = key, .kind = ATTR_FLOAT, .real = real}; }

attr attr_bool(const char *key, bool truth) {
  return (attr){.key = key, .kind = ATTR_BOOL, .integer = truth};
}

attr attr_string(const char *key, const char *string) {
  return (attr){.key = key, .kind = ATTR_STRING, .string = string};
}

attr attr_ints(arena *a, const char *key, const int64_t *integers, int count) {
  attr *items = arena_alloc(a, (size_t)count, sizeof *items);
  for (int i = 0; i < count; i++) items[i] = attr_int(NULL, integers[i]);
  return (attr){.key = key, .kind = ATTR_LIST, .count = count, .items = items};
}

static void write_quoted(writer *out, const char *string) {
  write_bytes(out, "\"", 1);
  for (;;) {
    size_t plain = strcspn(string, "\"\\\n\r\t");
    write_bytes(out, string, plain);
    char c = string[plain];
    if (!c) break;
    char escape[] = {'\\', c == '\n' ? 'n' : c == '\r' ? 'r' : c == '\t' ? 't' : c};
    write_bytes(out, escape, 2);
    string += plain + 1;
  }
  write_bytes(out, "\"", 1);
}

void write_attr_value(writer *out, const attr *a) {
  if (a->spelling) {
    write_text(out, a->spelling);
    return;
  }
  switch (a->kind) {
    case ATTR_INT: write_int(out, a->integer); break;
    case ATTR_FLOAT: write_double(out, a->real); break;
    case ATTR_BOOL: write_text(out, a->integer ? "true" : "false"); break;
    case ATTR_STRING: write_quoted(out, a->string); break;
    case ATTR_LIST:
      write_bytes(out, "[", 1);
      for (int i = 0; i < a->count; i++) {
        if (i) write_bytes(out, ", ", 2);
        write_attr_value(out, &a->items[i]);
      }
      write_bytes(out, "]", 1);
      break;
    case ATTR_OTHER: break;
  }
}
