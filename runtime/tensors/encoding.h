/* How files store elements, and their conversion to the types of a program. */
#ifndef RUNTIME_TENSORS_ENCODING_H
#define RUNTIME_TENSORS_ENCODING_H

#include "ir/type.h"

typedef struct encoding {
  const char *name; /* as safetensors spells it */
  char kind;        /* as NumPy does: b, i, u or f; or 0 for one that may be in a file, but is never read */
  int bits;
  dtype dtype; /* DTYPE_OTHER where programs have no such type */
} encoding;

/* These two give NULL where there is none. */
const encoding *encoding_named(const char *name);
const encoding *encoding_of_kind(char kind, int bytes);
const encoding *encoding_of(dtype element);

/* Floats become bf16, f32 or f64; integers and booleans become any of those, as far as each value fits. */
bool encoding_converts(const encoding *from, dtype to);
/* `in` may be unaligned. Returns `count`, or the index of the first value that does not fit. */
int64_t encoding_convert(const encoding *from, const void *in, dtype to, void *out, int64_t count);

#endif
