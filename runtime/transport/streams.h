/* What the threads transport needs of a device whose buffers are not host memory. All ranks are then on the
 * device with ordinal 0. Any thread may call these; each returns NULL, or a lasting text of what went wrong.
 */
#ifndef RUNTIME_TRANSPORT_STREAMS_H
#define RUNTIME_TRANSPORT_STREAMS_H

#include <stdbool.h>
#include <stddef.h>

typedef struct stream_table {
  const char *(*create_stream)(void **stream);
  void (*destroy_stream)(void *stream); /* once its work is done */
  const char *(*create_event)(void **event);
  void (*destroy_event)(void *event);
  const char *(*record)(void *event, void *stream);
  /* Later work on `stream` follows the event as last recorded. It does not block the host. */
  const char *(*await)(void *stream, void *event);
  const char *(*query)(void *event, bool *reached);
  /* In the stream's order. Either address may be of the device or of the host. */
  const char *(*copy)(void *to, const void *from, size_t bytes, void *stream);
} stream_table;

#endif
