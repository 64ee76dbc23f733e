/* What the ranks of one process share while they run: where each of them is, and whether the run has stopped.
 *
 * Each rank has a thread. The launching thread watches them (watch.c): it keeps the deadlines, talks to other
 * processes, and reports the cause. A rank that fails or finds the run stopped holds on to its buffers until
 * the watch has done that and has aborted its transport. */
#ifndef RUNTIME_COMM_WORLD_H
#define RUNTIME_COMM_WORLD_H

#include "ir/base/name_map.h"
#include "runtime/comm/group.h"
#include "runtime/transport/meeting.h"
#include "runtime/transport/waiting.h"

enum { NO_RANK = -1 };

typedef struct rank_wait {
  uint64_t serial;  /* tells one wait from the next; 0 for none */
  const char *verb; /* a literal, such as "to receive" */
  char what[160];
  const char *preposition; /* before the peer; NULL not to name it */
  int peer;                /* of the world; or NO_RANK */
} rank_wait;

typedef struct rank_position {
  const char *activity; /* or NULL */
  int64_t step;
  int stage, micro_batch;
  rank_wait wait;
} rank_position;

/* A diagnostic that outlives its callback. */
typedef struct kept_error {
  char message[8192], file[1024], excerpt[512];
  int line, column;
} kept_error;

struct ps_store {
  struct member *member;
};

/* One rank of this process. */
typedef struct member {
  transport_host host;
  struct world *world;
  ps_context *context;
  arena *arena;
  kept_error error; /* its latest */
  ps_store store;

  pthread_mutex_t lock; /* of `position` */
  rank_position position;
  uint64_t waits;
  notice last_seen; /* where it was when the run stopped */

  pthread_mutex_t transport_lock; /* held to set `transport`, and by another thread to use it */
  transport *transport;
  void *stream;
  name_map group_numbers; /* by their members */
  ps_group **groups;
  ps_task *tasks;                    /* all of them */
  ps_task *spare;                    /* not in use */
  ps_task *finished, **finished_end; /* given back, but perhaps still in flight; oldest first */
  int finished_count;
} member;

typedef struct world {
  ps_context *context; /* the launcher's: use it only under `report_lock` */
  pthread_mutex_t report_lock;
  ps_launch_options options;
  const volatile sig_atomic_t *asked_to_end; /* as in launch_request */
  meeting *meeting;
  member *members;
  int member_count;

  pthread_mutex_t lock; /* of the rest */
  pthread_cond_t changed;
  int running;
  atomic_bool stopped;
  bool released; /* the cause has been reported, and the transports aborted */
  ps_status status;
  int failed_rank; /* in this process, with `cause` as its own error; or NO_RANK */
  kept_error cause;
} world;

struct ps_group {
  member *member;
  communicator *communicator;
  const int *members; /* ranks of the world */
  int rank, size;
};

/* Gives each member its context, which lasts as long as `a`. */
world *world_new(arena *a, const ps_launch_options *options, meeting *m, int member_count);
/* Only the first call counts. */
void world_stop(world *w, ps_status status, int failed_rank, const kept_error *cause);

struct watch *watch_new(arena *a, world *w);
/* On the launching thread. Returns once no rank is running, or the run has stopped and been released. It does
 * not fail. */
void watch_run(struct watch *v);

/* Stops the run with the member's latest error, and waits until its buffers are free. */
void member_give_up(member *m, ps_status status);
/* The same with this error, and then it fails. */
noreturn void member_fail(member *m, ps_status status, const char *format, ...) PRINTF_LIKE(3);
/* Fails if the run has stopped. */
void member_check(member *m);

/* The watch stops the run if the wait lasts longer than the timeout. `outer` keeps any wait that this one is
 * part of. */
void member_begin_wait(member *m, rank_wait *outer, const char *verb, const char *what,
                       const char *preposition, int peer);
void member_end_wait(member *m, const rank_wait *outer);
/* Any thread may call it. The text is such as "in opt of step 3, waiting to receive %g from rank 1". */
notice member_whereabouts(member *m);
/* Such as "to receive %g from rank 1". */
void describe_wait(char *out, size_t room, const rank_wait *wait);

/* On its own thread, first: gives the member the arena for its groups and tasks. It can then use the store.
 */
void member_join(member *m, arena *a);
/* Opens the member's transport, which is `table`'s or else runs over `w`, and gives the world's group. */
ps_group *member_connect(member *m, const transport_table *table, wire *w);
/* Fails if a task is still in flight that nobody will wait for. */
void member_check_idle(member *m);

#endif
