/* Reading a program in any syntax that we know. */
#ifndef GRAMMAR_READ_H
#define GRAMMAR_READ_H

#include "ir/module.h"

/* Tells the syntax by content. The module lives in `store`, as `text` must. */
module *read_program(arena *store, const source *text);
/* The same for a public call's result: on success `store` leaves its parent, and so outlives the call.
 * `path` is what was named, which may be a model's folder; or NULL. */
module *read_detached_program(arena *store, const source *text, const char *path);
/* Whether the text is meant as a Hugging Face config, be it malformed. */
bool looks_like_config(const source *text);
/* As source_read, but a file with too many ops is refused without being held in memory. Of a folder it
 * reads config.json. */
const source *read_program_text(arena *a, const char *path);

#endif
