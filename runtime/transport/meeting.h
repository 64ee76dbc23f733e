/* How the ranks of a run find each other. A meeting has the key-value store; between processes it also
 * carries the notices by which they watch each other, apart from the transport, which may be what is stuck.
 */
#ifndef RUNTIME_TRANSPORT_MEETING_H
#define RUNTIME_TRANSPORT_MEETING_H

#include "runtime/transport/wire.h"

enum { MAX_STORE_KEY = 100, MAX_STORE_VALUE = 1 << 20, MAX_WORLD_SIZE = 1 << 20, NOTICE_TEXT = 1000 };

/* Starting and ending take longer than a message does, so they get this many seconds beyond the timeout. */
#define MEETING_ALLOWANCE 10.0

typedef enum store_verb { STORE_SET, STORE_GET, STORE_ADD } store_verb;
typedef enum store_outcome { STORE_DONE, STORE_NOT_YET, STORE_NOT_A_NUMBER, STORE_NO_MEMORY } store_outcome;

typedef struct store_query {
  store_verb verb;
  char key[MAX_STORE_KEY + 2]; /* the first byte keeps users' keys apart from the runtime's */
  int64_t amount;
  size_t length;
  const char *value;
} store_query;

typedef struct store_answer {
  store_outcome outcome;
  int64_t sum;
  size_t length;
  const char *value;
} store_answer;

typedef enum notice_kind {
  NOTICE_ROLL_CALL, /* where its sender is; and everyone is to answer */
  NOTICE_PRESENT,   /* where its sender is */
  NOTICE_STOP,      /* why the run stops; its sender has reported that */
} notice_kind;

typedef struct notice {
  notice_kind kind;
  int from;
  bool is_waiting;
  int waits_for; /* a rank; or -1 */
  ps_status status;
  char text[NOTICE_TEXT];
} notice;

typedef struct meeting meeting;

typedef struct meeting_table {
  /* On a rank's thread. The answer's value is in `a`, with a NUL after it. `host` is checked while it waits.
   */
  store_answer (*ask)(meeting *m, arena *a, const transport_host *host, const store_query *query);

  /* The rest are on the launching thread, and NULL where all ranks share the process. Only `leave` blocks or
   * fails. */
  void (*announce)(meeting *m, const notice *n); /* to every other rank */
  bool (*next_notice)(meeting *m, notice *n);
  void (*beat)(meeting *m);       /* to the next rank, round the ring */
  bool (*heard_beat)(meeting *m); /* from the rank before, since the last call */
  /* Advances transfers and answers queries. Returns the seconds until it should be called again. */
  double (*serve)(meeting *m);
  /* After a run in which every rank succeeded. */
  void (*leave)(meeting *m);
} meeting_table;

struct meeting {
  const meeting_table *table;
  int rank, size, local_rank, local_size; /* `rank` and `local_rank` are of the process's first */
  wire *wire;                             /* over MPI or sockets; else NULL */
};

meeting *meet_in_memory(arena *a, int size);
meeting *meet_over_mpi(arena *a, const ps_launch_options *options);
/* Takes its place from the variables that the launcher has set. */
meeting *meet_in_directory(arena *a, const ps_launch_options *options);
/* Joins those who have met so by sockets in `folder`, a descriptor of their run's own. */
wire *socket_wire_open(arena *a, const meeting *m, const ps_launch_options *options, int folder);

/* Fails if joining or leaving, begun at `start`, has been interrupted or has taken too long. */
void meeting_check_patience(ps_context *context, const ps_launch_options *options, double start,
                            const char *awaited);

/* The answer to a STORE_ADD, given the present value: NULL if there is none. The new value goes in `digits`.
 */
store_answer store_sum(const char *value, size_t length, int64_t amount, char digits[static 24]);

#endif
