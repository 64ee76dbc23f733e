/* Where JSON values stand in their text, for readers that must write a value back exactly: cJSON holds every
 * number as a double. */
#ifndef IR_BASE_JSON_SPANS_H
#define IR_BASE_JSON_SPANS_H

#include "ir/base/json.h"
#include "ir/base/writer.h"

/* The offset after the value that starts at `offset`; the text's length if it is cut short. */
size_t json_value_end(const source *text, size_t offset);

/* Notes each value's offset in the tree, in place of cJSON's `valueint`. The two below need that. */
void json_note_offsets(const json_document *document);
static inline size_t json_offset(const cJSON *item) { return (size_t)item->valueint; }
/* The value as it was written, without the blanks between its parts. */
void write_json_verbatim(writer *out, const json_document *document, const cJSON *item);

#endif
