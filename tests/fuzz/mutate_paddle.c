#include <string.h>

#include "ir/base/writer.h"
#include "tests/fuzz/mutate.h"

static const char *some_type(mutation *m) {
  static const char *const others[] = {"<<NULL TYPE>>", "<<UNKNOWN TYPE>>", "vec[tensor<2xf32>]"};
  static const char *const elements[] = {"f32", "f32", "f32", "f32", "i64", "i32", "b", "f16", "c64"};
  if (!below(m, 10)) return ONE_OF(m, others);
  writer out = {.arena = m->arena};
  write_text(&out, "tensor<");
  for (int axes = below(m, 20) ? below(m, 4) : 11 + below(m, 3); axes > 0; axes--)
    write_format(&out, "%sx", below(m, 3) ? some_number(m) : "1");
  write_format(&out, "%s>", ONE_OF(m, elements));
  return writer_text(&out);
}

bytes mutate_paddle_text(mutation *m, bytes text) {
  const char *copy = string_of(m, text), *found = NULL;
  int seen = 0;
  for (const char *at = copy; (at = strstr(at, "tensor<")); at++)
    if (!below(m, ++seen)) found = at;
  if (!found || below(m, 2)) return mutate_text(m, text);
  size_t length = strcspn(found, ">");
  bytes old = {text.start + (found - copy), length + (found[length] == '>')};
  if (below(m, 6)) return replace_part(m, text, old, some_type(m));
  return replace_part(m, text, some_token(m, text, TOKEN_NAME), "<<NULL VALUE>>");
}
