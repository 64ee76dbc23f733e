#include "runtime/transport/mpi_module.h"

#include <mpi.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/system/load_module.h"
#include "runtime/transport/waiting.h"

_Static_assert(sizeof(MPI_Request) <= sizeof(uint64_t), "a request fits in a transfer's handle");

enum { BLOCK_BYTES = 1 << 30 };

typedef struct envelope {
  struct envelope *next;
  MPI_Request request;
  int from, length;
  bool was_read;
  char bytes[];
} envelope;

/* MPI_Init and MPI_Finalize wait for all ranks with no deadline, and must share a thread. So they get their
 * own, which can be left behind. The session belongs to that thread and its user together. */
struct mpi_session {
  pthread_mutex_t lock; /* of everything, MPI included */
  pthread_cond_t changed;
  atomic_int queueing; /* threads in take_lock */
  int owners;
  mpi_state state;
  bool frozen, finishing, exiting;
  pid_t process; /* that started MPI; a child of it must not end it */
  bool polled;   /* a waiter has tested a transfer since the last advance */
  MPI_Comm data, letters;
  int transfers;       /* in flight */
  transfer *unmatched; /* receives whose message has not come, oldest first */
  envelope *outgoing, *incoming[LETTER_KINDS];
};

static const char GIVEN_UP[] = "it was given up";

static void take_lock(mpi_session *s) {
  atomic_fetch_add(&s->queueing, 1);
  pthread_mutex_lock(&s->lock);
  atomic_fetch_sub(&s->queueing, 1);
}

static void free_envelopes(envelope *e) {
  for (envelope *next; e; e = next) {
    next = e->next;
    free(e);
  }
}

/* Called with the lock held, which it releases. */
static void disown(mpi_session *s) {
  bool is_last = --s->owners == 0;
  pthread_mutex_unlock(&s->lock);
  if (!is_last) return;
  free_envelopes(s->outgoing);
  for (int kind = 0; kind < LETTER_KINDS; kind++) free_envelopes(s->incoming[kind]);
  free(s);
}

/* MPI starts once in a process, and ends at its exit. Where this module started it, the name of MPI_COMM_SELF
 * says whether a launch is using it, or has failed and left it so. */
static const char IDLE[] = "pipesplit, idle", TAKEN[] = "pipesplit, taken";

static bool is_marked(const char *mark) {
  char name[MPI_MAX_OBJECT_NAME];
  MPI_Comm_get_name(MPI_COMM_SELF, name, &(int){0});
  return strcmp(name, mark) == 0;
}

static const char *initialize(bool *is_first) {
  int started = 0, ended = 0, level = 0;
  MPI_Finalized(&ended);
  if (ended) return "it has ended in this process";
  MPI_Initialized(&started);
  *is_first = !started;
  if (started && is_marked(TAKEN)) return "an earlier launch in this process has failed, or is still running";
  if (started && !is_marked(IDLE)) {
    MPI_Query_thread(&level);
    return level == MPI_THREAD_MULTIPLE ? NULL : "this program must start it with MPI_THREAD_MULTIPLE";
  }
  if (!started && MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level) != MPI_SUCCESS)
    return "MPI_Init_thread failed";
  MPI_Comm_set_name(MPI_COMM_SELF, TAKEN);
  return started || level >= MPI_THREAD_SERIALIZED ? NULL : "this MPI library does not support threads";
}

/* The communicators are never freed: a late letter could otherwise reach the next user of their numbers. */
static mpi_state join_world(mpi_session *s) {
  mpi_state state = {.phase = MPI_PHASE_READY};
  MPI_Comm host;
  MPI_Comm_dup(MPI_COMM_WORLD, &s->data);
  MPI_Comm_dup(MPI_COMM_WORLD, &s->letters);
  MPI_Comm_split_type(s->data, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  MPI_Comm_rank(s->data, &state.rank);
  MPI_Comm_size(s->data, &state.size);
  MPI_Comm_rank(host, &state.local_rank);
  MPI_Comm_size(host, &state.local_size);
  MPI_Comm_free(&host);
  MPI_Comm_set_errhandler(s->data, MPI_ERRORS_RETURN);
  MPI_Comm_set_errhandler(s->letters, MPI_ERRORS_RETURN);
  int *last_tag = NULL, found = 0;
  MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &last_tag, &found);
  state.last_tag = found ? *last_tag : 32767;
  return state;
}

static bool is_complete(MPI_Request *request) {
  int done = 0;
  return MPI_Test(request, &done, MPI_STATUS_IGNORE) != MPI_SUCCESS || done;
}

static void drop_sent_letters(mpi_session *s) {
  for (envelope **link = &s->outgoing; *link;) {
    envelope *e = *link;
    if (is_complete(&e->request)) {
      *link = e->next;
      free(e);
    } else {
      link = &e->next;
    }
  }
}

static void await_end_of_mpi(int status, void *argument) {
  mpi_session *s = argument;
  if (status || getpid() != s->process) return; /* the launcher ends a job that has failed */
  pthread_mutex_lock(&s->lock);
  s->exiting = true;
  pthread_cond_broadcast(&s->changed);
  while (s->exiting) pthread_cond_wait(&s->changed, &s->lock);
  pthread_mutex_unlock(&s->lock);
}

/* On the thread that started MPI, with the lock held. */
static void end_mpi_at_exit(mpi_session *s) {
  s->process = getpid();
  bool is_told = on_exit(await_end_of_mpi, s) == 0;
  while (is_told && !s->exiting) pthread_cond_wait(&s->changed, &s->lock);
  int ended = 0;
  MPI_Finalized(&ended);
  if (!ended && is_marked(IDLE)) MPI_Finalize();
  s->exiting = false;
  pthread_cond_broadcast(&s->changed);
  pthread_mutex_unlock(&s->lock);
}

static void *live(void *argument) {
  mpi_session *s = argument;
  bool is_first = false;
  const char *problem = initialize(&is_first);
  mpi_state state = problem ? (mpi_state){.phase = MPI_PHASE_ENDED, .problem = problem} : join_world(s);
  pthread_mutex_lock(&s->lock);
  s->state = state;
  while (!problem && !s->finishing && s->owners > 1) pthread_cond_wait(&s->changed, &s->lock);
  if (s->finishing) {
    pthread_mutex_unlock(&s->lock);
    while (s->outgoing) drop_sent_letters(s);
    if (is_marked(TAKEN)) MPI_Comm_set_name(MPI_COMM_SELF, IDLE);
    pthread_mutex_lock(&s->lock);
  }
  s->state.phase = MPI_PHASE_ENDED;
  if (is_first && s->finishing)
    end_mpi_at_exit(s);
  else
    disown(s);
  return NULL;
}

static mpi_session *open_session(void) {
  mpi_session *s = malloc(sizeof *s);
  if (!s) return NULL;
  *s = (mpi_session){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER, .owners = 2};
  /* The threads that MPI starts inherit this mask, so that a signal to stop interrupts none of their calls.
   */
  sigset_t blocked, callers;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGINT);
  sigaddset(&blocked, SIGTERM);
  sigaddset(&blocked, SIGHUP);
  pthread_sigmask(SIG_BLOCK, &blocked, &callers);
  pthread_t thread;
  int error = pthread_create(&thread, NULL, live, s);
  pthread_sigmask(SIG_SETMASK, &callers, NULL);
  if (error) {
    free(s);
    return NULL;
  }
  pthread_detach(thread);
  return s;
}

static mpi_state session_state(mpi_session *s) {
  pthread_mutex_lock(&s->lock);
  mpi_state state = s->state;
  pthread_mutex_unlock(&s->lock);
  return state;
}

/* Counts are ints, so a long message is one item of a type made for it. */
static MPI_Datatype type_of_length(size_t bytes) {
  MPI_Datatype block, whole;
  MPI_Type_contiguous(BLOCK_BYTES, MPI_BYTE, &block);
  int counts[] = {(int)(bytes / BLOCK_BYTES), (int)(bytes % BLOCK_BYTES)};
  MPI_Aint offsets[] = {0, (MPI_Aint)(bytes - bytes % BLOCK_BYTES)};
  MPI_Type_create_struct(2, counts, offsets, (MPI_Datatype[]){block, MPI_BYTE}, &whole);
  MPI_Type_commit(&whole);
  MPI_Type_free(&block);
  return whole;
}

static void settle(mpi_session *s, transfer *t, request_state state, const char *problem) {
  s->transfers--;
  t->problem = problem;
  atomic_store(&t->state, state);
}

/* `arrived` is the message that a receive takes; NULL for a send. */
static void post_transfer(mpi_session *s, transfer *t, MPI_Message *arrived) {
  bool is_long = t->bytes > INT32_MAX;
  MPI_Datatype item = is_long ? type_of_length(t->bytes) : MPI_BYTE;
  int count = is_long ? 1 : (int)t->bytes;
  MPI_Request *request = (MPI_Request *)&t->handle;
  int error = arrived ? MPI_Imrecv(t->data, count, item, arrived, request)
                      : MPI_Issend(t->data, count, item, t->peer, t->channel, s->data, request);
  if (is_long) MPI_Type_free(&item);
  t->is_with_mpi = !error;
  if (error) settle(s, t, REQUEST_FAILED, "MPI refused the message");
}

static bool is_first_in_line(const mpi_session *s, const transfer *t) {
  const transfer *first = s->unmatched;
  while (first->peer != t->peer || first->channel != t->channel) first = first->next;
  return first == t;
}

/* A receive goes to MPI only once its message has come and has the right size. Given one that is too long,
 * Open MPI 4.1 on shared memory writes past the buffer before it reports the truncation. */
static void match_receives(mpi_session *s) {
  for (transfer **link = &s->unmatched; *link;) {
    transfer *t = *link;
    MPI_Message arrived;
    MPI_Status status;
    int found = 0;
    if (is_first_in_line(s, t)) MPI_Improbe(t->peer, t->channel, s->data, &found, &arrived, &status);
    if (!found) {
      link = &t->next;
      continue;
    }
    *link = t->next;
    MPI_Count bytes = 0;
    MPI_Get_elements_x(&status, MPI_BYTE, &bytes);
    t->peer_bytes = (size_t)bytes;
    if (t->peer_bytes == t->bytes)
      post_transfer(s, t, &arrived);
    else
      settle(s, t, REQUEST_FAILED, NULL);
  }
}

static void start_transfer(mpi_session *s, transfer *t) {
  atomic_store(&t->state, REQUEST_PENDING);
  t->is_with_mpi = false;
  t->next = NULL;
  take_lock(s);
  s->transfers++;
  if (s->frozen) {
    settle(s, t, REQUEST_FAILED, GIVEN_UP);
  } else if (t->receives) {
    transfer **end = &s->unmatched;
    while (*end) end = &(*end)->next;
    *end = t;
  } else {
    post_transfer(s, t, NULL);
  }
  pthread_mutex_unlock(&s->lock);
}

static void poll_transfer(mpi_session *s, transfer *t) {
  match_receives(s);
  if (!t->is_with_mpi) return;
  int done = 0;
  if (MPI_Test((MPI_Request *)&t->handle, &done, MPI_STATUS_IGNORE) != MPI_SUCCESS)
    settle(s, t, REQUEST_FAILED, "MPI lost the message; the peer may have died");
  else if (done)
    settle(s, t, REQUEST_DONE, NULL);
}

/* It is called in a loop, and MPI may give up the processor with the lock held. So it lets others go first,
 * or on a crowded host the watch would never get in. */
static request_state test_transfer(mpi_session *s, transfer *t) {
  if (atomic_load(&t->state) != REQUEST_PENDING || atomic_load(&s->queueing)) return atomic_load(&t->state);
  pthread_mutex_lock(&s->lock);
  s->polled = true;
  if (s->frozen)
    settle(s, t, REQUEST_FAILED, GIVEN_UP);
  else
    poll_transfer(s, t);
  pthread_mutex_unlock(&s->lock);
  return atomic_load(&t->state);
}

static int advance_session(mpi_session *s) {
  take_lock(s);
  if (!s->frozen) match_receives(s);
  if (!s->frozen) drop_sent_letters(s);
  int transfers = s->polled ? 0 : s->transfers; /* more help would only take the waiter's core */
  s->polled = false;
  pthread_mutex_unlock(&s->lock);
  return transfers;
}

static bool send_letter(mpi_session *s, letter_kind kind, int to, const void *head, size_t head_length,
                        const void *body, size_t body_length) {
  envelope *e = malloc(sizeof *e + head_length + body_length);
  if (!e) return false;
  if (head_length) memcpy(e->bytes, head, head_length);
  if (body_length) memcpy(e->bytes + head_length, body, body_length);
  take_lock(s);
  bool sent = !s->frozen && MPI_Isend(e->bytes, (int)(head_length + body_length), MPI_BYTE, to, (int)kind,
                                      s->letters, &e->request) == MPI_SUCCESS;
  e->next = s->outgoing;
  if (sent) s->outgoing = e;
  pthread_mutex_unlock(&s->lock);
  if (!sent) free(e);
  return sent;
}

static envelope *start_receiving(mpi_session *s, letter_kind kind) {
  MPI_Status status;
  int found = 0, length = 0;
  if (MPI_Iprobe(MPI_ANY_SOURCE, (int)kind, s->letters, &found, &status) != MPI_SUCCESS || !found)
    return NULL;
  MPI_Get_count(&status, MPI_BYTE, &length);
  envelope *e = malloc(sizeof *e + (size_t)length);
  if (!e) return NULL;
  *e = (envelope){.from = status.MPI_SOURCE, .length = length, .request = MPI_REQUEST_NULL};
  MPI_Irecv(e->bytes, length, MPI_BYTE, e->from, (int)kind, s->letters, &e->request);
  return e;
}

static bool poll_letter(mpi_session *s, letter_kind kind, letter *read) {
  envelope *e = s->incoming[kind];
  if (!e || e->was_read) {
    free(e);
    e = s->incoming[kind] = start_receiving(s, kind);
  }
  if (!e || !is_complete(&e->request)) return false;
  e->was_read = true;
  *read = (letter){e->from, e->bytes, (size_t)e->length};
  return true;
}

static bool read_letter(mpi_session *s, letter_kind kind, letter *read) {
  take_lock(s);
  bool found = !s->frozen && poll_letter(s, kind, read);
  pthread_mutex_unlock(&s->lock);
  return found;
}

static void freeze_session(mpi_session *s) {
  take_lock(s);
  s->frozen = true;
  pthread_mutex_unlock(&s->lock);
}

static void finish_session(mpi_session *s) {
  take_lock(s);
  s->frozen = s->finishing = true;
  pthread_cond_broadcast(&s->changed);
  pthread_mutex_unlock(&s->lock);
}

static void close_session(mpi_session *s) {
  take_lock(s);
  pthread_cond_broadcast(&s->changed);
  disown(s);
}

DEFINE_MODULE_VERSION;
PS_API const mpi_module pipesplit_mpi = {open_session,    session_state, start_transfer, test_transfer,
                                         advance_session, send_letter,   read_letter,    freeze_session,
                                         finish_session,  close_session};
