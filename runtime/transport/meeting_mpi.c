/* A meeting and a wire over MPI. Rank 0 keeps the store, and its watch answers the others' queries. */
#include <string.h>
#include <unistd.h>

#include "runtime/system/load_module.h"
#include "runtime/transport/meeting.h"
#include "runtime/transport/mpi_module.h"
#include "runtime/transport/waiting.h"

/* MPI moves data only inside its calls. While a rank computes, its watch makes one this often. */
#define BUSY_PAUSE 0.0005
#define IDLE_PAUSE 0.002

typedef struct mpi_wire {
  wire base;
  const mpi_module *mpi;
  mpi_session *session;
  bool is_crowded; /* the host has more ranks than cores */
} mpi_wire;

typedef struct mpi_meeting {
  meeting base;
  mpi_wire link;
  arena *arena;
  ps_launch_options options;
  meeting *table; /* the store itself, on rank 0 */
} mpi_meeting;

static void start_transfer(wire *base, transfer *t) {
  mpi_wire *w = (mpi_wire *)base;
  w->mpi->start(w->session, t);
}

/* It polls eagerly for as long as the bytes could take to move, since polling is what moves them. */
static request_state wait_for_transfer(wire *base, transfer *t, double seconds) {
  mpi_wire *w = (mpi_wire *)base;
  request_state state = w->mpi->test(w->session, t);
  if (state != REQUEST_PENDING || seconds <= 0) return state;
  double start = monotonic_seconds(), eager = w->is_crowded ? 0 : 3e-4 + (double)t->bytes * 2e-9;
  while (state == REQUEST_PENDING && monotonic_seconds() - start < seconds) {
    back_off(start, eager, 5e-4);
    state = w->mpi->test(w->session, t);
  }
  return state;
}

static void abort_wire(wire *base) {
  mpi_wire *w = (mpi_wire *)base;
  w->mpi->freeze(w->session);
}

static bool send_letter(mpi_meeting *m, letter_kind kind, int to, const void *head, size_t head_length,
                        const void *body, size_t body_length) {
  return m->link.mpi->send_letter(m->link.session, kind, to, head, head_length, body, body_length);
}

/* Copies the letter's head out, and leaves its body in `read`. */
static bool read_letter(mpi_meeting *m, letter_kind kind, void *head, size_t head_length, letter *read) {
  if (!m->link.mpi->read_letter(m->link.session, kind, read) || read->length < head_length) return false;
  if (head_length) memcpy(head, read->bytes, head_length);
  read->bytes += head_length;
  read->length -= head_length;
  return true;
}

static store_answer ask(meeting *base, arena *a, const transport_host *host, const store_query *query) {
  mpi_meeting *m = (mpi_meeting *)base;
  if (m->table) return m->table->table->ask(m->table, a, host, query);
  if (!send_letter(m, LETTER_QUERY, 0, query, sizeof *query, query->value, query->length)) {
    host->check(host);
    fail(a->context, PS_ERROR_RUN, "cannot reach the store on rank 0");
  }
  store_answer answer;
  letter read;
  for (double start = monotonic_seconds(); !read_letter(m, LETTER_ANSWER, &answer, sizeof answer, &read);) {
    host->check(host);
    back_off(start, 0, IDLE_PAUSE);
  }
  answer.length = read.length;
  answer.value = answer.value ? arena_string(a, read.bytes, read.length) : NULL;
  return answer;
}

static void answer_query(mpi_meeting *m, const store_query *query, int to) {
  trap t;
  ps_context *context = m->arena->context;
  if (QUIET_TRAP(context, &t)) {
    store_answer answer = m->table->table->ask(m->table, &t.scratch, NULL, query);
    send_letter(m, LETTER_ANSWER, to, &answer, sizeof answer, answer.value, answer.length);
  }
  if (trap_close(&t) != PS_OK)
    send_letter(m, LETTER_ANSWER, to, &(store_answer){.outcome = STORE_NO_MEMORY}, sizeof(store_answer), NULL,
                0);
}

static double serve(meeting *base) {
  mpi_meeting *m = (mpi_meeting *)base;
  store_query query;
  letter read;
  int served = 0;
  for (; m->table && served < base->size && read_letter(m, LETTER_QUERY, &query, sizeof query, &read);
       served++) {
    query.key[sizeof query.key - 1] = '\0';
    query.value = read.bytes;
    query.length = read.length;
    answer_query(m, &query, read.from);
  }
  int transfers = m->link.mpi->advance(m->link.session);
  if (served) return 0;
  return transfers ? BUSY_PAUSE : IDLE_PAUSE;
}

static void announce(meeting *base, const notice *n) {
  for (int r = 0; r < base->size; r++)
    if (r != base->rank) send_letter((mpi_meeting *)base, LETTER_NOTICE, r, n, sizeof *n, NULL, 0);
}

static bool next_notice(meeting *base, notice *n) {
  return read_letter((mpi_meeting *)base, LETTER_NOTICE, n, sizeof *n, &(letter){0});
}

static void beat(meeting *base) {
  send_letter((mpi_meeting *)base, LETTER_BEAT, (base->rank + 1) % base->size, NULL, 0, NULL, 0);
}

static bool heard_beat(meeting *base) {
  return read_letter((mpi_meeting *)base, LETTER_BEAT, NULL, 0, &(letter){0});
}

static mpi_state outlast_phase(mpi_meeting *m, mpi_phase phase, const char *awaited) {
  for (double start = monotonic_seconds();; sleep_seconds(IDLE_PAUSE)) {
    mpi_state state = m->link.mpi->state(m->link.session);
    if (state.phase != phase) return state;
    meeting_check_patience(m->arena->context, &m->options, start, awaited);
  }
}

static void leave(meeting *base) {
  mpi_meeting *m = (mpi_meeting *)base;
  m->link.mpi->finish(m->link.session);
  outlast_phase(m, MPI_PHASE_READY, "the other ranks to take the last letters");
}

static void close_session(void *argument) {
  mpi_wire *w = argument;
  w->mpi->close(w->session);
}

meeting *meet_over_mpi(arena *a, const ps_launch_options *options) {
  static const meeting_table table = {ask, announce, next_notice, beat, heard_beat, serve, leave};
  static const wire_table wire_functions = {
      .start = start_transfer, .wait = wait_for_transfer, .abort = abort_wire};
  const mpi_module *mpi = load_module(a, "mpi", "pipesplit_mpi", "install MPI's headers and build again");
  mpi_meeting *m = arena_alloc(a, 1, sizeof *m);
  *m = (mpi_meeting){
      .link = {{.table = &wire_functions}, mpi, mpi->open(), false}, .arena = a, .options = *options};
  if (!m->link.session) fail(a->context, PS_ERROR_MEMORY, "cannot start a thread for MPI");
  arena_defer(a, close_session, &m->link);
  mpi_state state = outlast_phase(m, MPI_PHASE_STARTING, "all ranks to start MPI");
  if (state.problem) fail(a->context, PS_ERROR_RUN, "cannot use MPI: %s", state.problem);
  m->link.is_crowded = state.local_size > sysconf(_SC_NPROCESSORS_ONLN);
  m->link.base.last_channel = state.last_tag;
  m->base = (meeting){&table, state.rank, state.size, state.local_rank, state.local_size, &m->link.base};
  if (state.rank == 0) m->table = meet_in_memory(a, state.size);
  return &m->base;
}
