/* The stand-in's accelerator: streams and events, which one thread runs as late as it can.
 *
 * Nothing runs until the host asks after it, or has launched nothing for a moment while peers are waiting.
 * Then the streams get seeded priorities, and the first goes as far as it can. So work that no event orders
 * runs in the wrong order about every other time. $STAND_IN_SEED is the seed. */
#ifndef TESTS_STAND_IN_ENGINE_H
#define TESTS_STAND_IN_ENGINE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdnoreturn.h>

/* Ends the process: the caller has broken a rule of the real library. */
noreturn void violation(const char *format, ...) __attribute__((format(printf, 1, 2)));
void *zeroed(size_t bytes) __attribute__((returns_nonnull));
long stand_in_setting(const char *name, long fallback);
/* Whether this is the call that $STAND_IN_DROP names, which then does nothing: as if its caller had left it
 * out. */
bool is_dropped(const char *call);
/* With $STAND_IN_DRY, device memory has no contents: nothing is computed, and what is copied from it is zero.
 */
static inline bool is_dry(void) { return stand_in_setting("STAND_IN_DRY", 0); }
/* With $STAND_IN_LOG, lists a call on standard error. */
void log_call(const char *format, ...) __attribute__((format(printf, 1, 2)));
void nap(long microseconds);

typedef enum progress { PROGRESS_NONE, PROGRESS_SOME, PROGRESS_DONE } progress;

/* Each kind of work starts with this. The engine frees it once it is done. */
typedef struct work {
  progress (*advance)(struct work *self);
  void (*release)(struct work *self); /* may be NULL */
  struct work *next;
} work;

typedef struct stream stream;

/* A point in a stream; reached from the start where it has none. */
typedef struct mark {
  stream *stream;
  uint64_t position;
} mark;

stream *stream_new(void);
int stream_number(const stream *s);
void stream_destroy(stream *s);
/* Refuses the default stream, and one that has been destroyed. */
stream *stream_of(void *handle);
/* Blocks while the stream is full, as a real one does. */
mark stream_add(stream *s, work *w);
/* For work that other processes wait for. It never blocks. */
mark stream_add_for_peers(stream *s, work *w);
mark stream_end(stream *s);
void stream_follow(stream *s, mark m);

/* Its work is dropped from now on. As on Ascend, other streams that wait for that work then wait for ever. */
void stream_abort(stream *s);

bool mark_reached(mark m);
void mark_wait(mark m);
void wait_for_all_streams(void);

#endif
