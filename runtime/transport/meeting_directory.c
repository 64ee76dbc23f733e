/* A meeting in a directory that all ranks can reach.
 *
 * Each rank draws a random token and writes it to hello-RANK. Rank 0 keeps rewriting `roster` with the tokens
 * that it finds. A rank believes a roster only if its own token is there, so nothing left by an earlier run
 * is believed. It then signs in to the run's own folder, named by rank 0's token, where everything else goes.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ir/base/file.h"
#include "runtime/transport/meeting.h"
#include "runtime/transport/waiting.h"

#define POLL_PAUSE 0.02

enum { NAME_ROOM = 2 * MAX_STORE_KEY + 32 };

typedef struct directory_meeting {
  meeting base;
  arena *arena;
  ps_launch_options options;
  int top, folder; /* descriptors: of the directory given, and of this run's folder in it */
  uint64_t token, run_token;
  int notices_read;
  uint64_t beats_sent, beats_heard;
} directory_meeting;

typedef struct file_name {
  char text[NAME_ROOM];
} file_name;

static file_name numbered(const char *stem, uint64_t number) {
  file_name name;
  snprintf(name.text, sizeof name.text, "%s-%" PRIu64, stem, number);
  return name;
}

static bool write_whole(int folder, const char *name, const void *bytes, size_t length) {
  int file = openat(folder, name, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0666);
  if (file < 0) return false;
  size_t done = 0;
  for (ssize_t wrote; done < length; done += (size_t)wrote)
    if ((wrote = write(file, (const char *)bytes + done, length - done)) <= 0) break;
  return close(file) == 0 && done == length;
}

/* Readers see all of the file or none. Two threads write, so each gives its own `draft` name. */
static bool publish(const directory_meeting *m, int folder, const char *draft, const char *name,
                    const void *bytes, size_t length) {
  file_name temporary = numbered(draft, m->token);
  return write_whole(folder, temporary.text, bytes, length) &&
         renameat(folder, temporary.text, folder, name) == 0;
}

/* The number of bytes read, or -1. */
static ssize_t read_up_to(int folder, const char *name, void *bytes, size_t room) {
  int file = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  if (file < 0) return -1;
  size_t done = 0;
  ssize_t got = 0;
  while (done < room && (got = read(file, (char *)bytes + done, room - done)) > 0) done += (size_t)got;
  close(file);
  return got < 0 ? -1 : (ssize_t)done;
}

static noreturn void fail_to_write(const directory_meeting *m, ps_context *context) {
  fail_for_file(context, "write in the store", m->options.store);
}

static store_answer read_value(directory_meeting *m, arena *a, const char *name) {
  struct stat status;
  if (fstatat(m->folder, name, &status, 0) != 0 && errno == ENOENT)
    return (store_answer){.outcome = STORE_NOT_YET};
  char *value = arena_resize(a, NULL, 0, MAX_STORE_VALUE + 1);
  ssize_t length = read_up_to(m->folder, name, value, MAX_STORE_VALUE);
  if (length < 0) fail_for_file(a->context, "read in the store", m->options.store);
  value = arena_resize(a, value, MAX_STORE_VALUE + 1, (size_t)length + 1);
  value[length] = '\0';
  return (store_answer){.outcome = STORE_DONE, .length = (size_t)length, .value = value};
}

/* The lock is only tried, so that a stopped rank that holds it cannot block the others past their deadline.
 */
static store_answer add_to_value(directory_meeting *m, arena *parent, const char *name, int64_t amount) {
  arena *a = arena_new(parent);
  int lock = keep_open(a, openat(m->folder, "lock", O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666));
  store_answer answer = {.outcome = STORE_NOT_YET};
  if (lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) == 0) {
    char digits[24];
    store_answer present = read_value(m, a, name);
    answer = store_sum(present.value, present.length, amount, digits);
    if (answer.outcome == STORE_DONE && !publish(m, m->folder, "value", name, digits, strlen(digits)))
      fail_to_write(m, a->context);
  } else if (errno != EWOULDBLOCK) {
    fail_for_file(a->context, "lock a file in the store", m->options.store);
  }
  arena_free(a);
  return answer;
}

static store_answer ask(meeting *base, arena *a, const transport_host *host, const store_query *query) {
  (void)host;
  directory_meeting *m = (directory_meeting *)base;
  char name[NAME_ROOM] = "key-";
  for (size_t i = 0; query->key[i]; i++) snprintf(name + 4 + 2 * i, 3, "%02x", (unsigned char)query->key[i]);
  if (query->verb == STORE_GET) return read_value(m, a, name);
  if (query->verb == STORE_ADD) return add_to_value(m, a, name, query->amount);
  if (!publish(m, m->folder, "value", name, query->value, query->length)) fail_to_write(m, a->context);
  return (store_answer){.outcome = STORE_DONE};
}

/* Notices form one log. A link takes the next free place in it, atomically. */
static void announce(meeting *base, const notice *n) {
  directory_meeting *m = (directory_meeting *)base;
  file_name draft = numbered("draft", m->token);
  if (!write_whole(m->folder, draft.text, n, sizeof *n)) return;
  uint64_t place = (uint64_t)m->notices_read;
  while (linkat(m->folder, draft.text, m->folder, numbered("notice", place++).text, 0) != 0 &&
         errno == EEXIST)
    continue;
  unlinkat(m->folder, draft.text, 0);
}

static bool next_notice(meeting *base, notice *n) {
  directory_meeting *m = (directory_meeting *)base;
  if (read_up_to(m->folder, numbered("notice", (uint64_t)m->notices_read).text, n, sizeof *n) != sizeof *n)
    return false;
  m->notices_read++;
  return true;
}

static void beat(meeting *base) {
  directory_meeting *m = (directory_meeting *)base;
  m->beats_sent++;
  publish(m, m->folder, "draft", numbered("beat", (uint64_t)((base->rank + 1) % base->size)).text,
          &m->beats_sent, sizeof m->beats_sent);
}

static bool heard_beat(meeting *base) {
  directory_meeting *m = (directory_meeting *)base;
  uint64_t before = m->beats_heard;
  read_up_to(m->folder, numbered("beat", (uint64_t)base->rank).text, &m->beats_heard, sizeof m->beats_heard);
  return m->beats_heard != before;
}

static double serve(meeting *base) {
  (void)base;
  return POLL_PAUSE;
}

static void remove_run_folder(directory_meeting *m) {
  DIR *listing = fdopendir(dup(m->folder));
  if (!listing) return;
  for (const struct dirent *entry; (entry = readdir(listing));) unlinkat(m->folder, entry->d_name, 0);
  closedir(listing);
  unlinkat(m->top, numbered("run", m->run_token).text, AT_REMOVEDIR);
}

/* The last to leave clears up. */
static void leave(meeting *base) {
  directory_meeting *m = (directory_meeting *)base;
  store_answer left;
  for (double start = monotonic_seconds();
       (left = add_to_value(m, m->arena, "left", 1)).outcome == STORE_NOT_YET;) {
    meeting_check_patience(m->arena->context, &m->options, start, "the store's lock");
    back_off(start, 0, POLL_PAUSE);
  }
  if (left.sum == base->size) remove_run_folder(m);
}

static void enter_run_folder(directory_meeting *m, uint64_t run_token) {
  m->run_token = run_token;
  file_name name = numbered("run", run_token);
  if (m->base.rank == 0 && mkdirat(m->top, name.text, 0777) != 0) fail_to_write(m, m->arena->context);
  m->folder = keep_open(m->arena, openat(m->top, name.text, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (m->folder < 0 || !write_whole(m->folder, numbered("signed", (uint64_t)m->base.rank).text, NULL, 0))
    fail_to_write(m, m->arena->context);
}

static void await_signature(directory_meeting *m, int rank, double start) {
  char awaited[NAME_ROOM + PATH_MAX];
  snprintf(awaited, sizeof awaited, "rank %d to join in %s", rank, m->options.store);
  meeting_check_patience(m->arena->context, &m->options, start, awaited);
  back_off(start, 0, POLL_PAUSE);
}

static int first_unsigned(const directory_meeting *m, int from) {
  while (from < m->base.size && faccessat(m->folder, numbered("signed", (uint64_t)from).text, F_OK, 0) == 0)
    from++;
  return from;
}

static void call_roster(directory_meeting *m, uint64_t *roster, double start) {
  size_t size = (size_t)m->base.size;
  roster[0] = m->token;
  enter_run_folder(m, m->token);
  for (int missing = 1; (missing = first_unsigned(m, missing)) < m->base.size;
       await_signature(m, missing, start)) {
    for (size_t r = (size_t)missing; r < size; r++)
      read_up_to(m->top, numbered("hello", r).text, &roster[r], sizeof *roster);
    if (!publish(m, m->top, "draft", "roster", roster, size * sizeof *roster))
      fail_to_write(m, m->arena->context);
  }
  unlinkat(m->top, "roster", 0);
}

static void answer_roster(directory_meeting *m, uint64_t *roster, double start) {
  int rank = m->base.rank;
  file_name hello = numbered("hello", (uint64_t)rank);
  if (!publish(m, m->top, "draft", hello.text, &m->token, sizeof m->token))
    fail_to_write(m, m->arena->context);
  while (read_up_to(m->top, "roster", roster, (size_t)m->base.size * sizeof *roster) < 0 ||
         roster[rank] != m->token)
    await_signature(m, 0, start);
  enter_run_folder(m, roster[0]);
  unlinkat(m->top, hello.text, 0);
  for (int missing = 1; (missing = first_unsigned(m, missing)) < m->base.size;)
    await_signature(m, missing, start);
}

static int variable(ps_context *context, const char *name, int least, int most, int fallback) {
  const char *text = getenv(name);
  if (!text) return fallback;
  char *end;
  long number = strtol(text, &end, 10);
  if (end == text || *end || number < least || number > most)
    fail(context, PS_ERROR_USAGE, "%s is \"%s\", but must be a number from %d to %d", name, text, least,
         most);
  return (int)number;
}

static void find_place(ps_context *context, meeting *m) {
  static const struct {
    const char *rank, *size, *local_rank, *local_size;
  } launchers[] = {{"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
                   {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
                    "OMPI_COMM_WORLD_LOCAL_SIZE"},
                   {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
                   {"SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID", "SLURM_NTASKS_PER_NODE"}};
  const size_t count = sizeof launchers / sizeof *launchers;
  for (size_t i = 0; i < count; i++) {
    if (!getenv(launchers[i].rank) || !getenv(launchers[i].size)) continue;
    m->size = variable(context, launchers[i].size, 1, MAX_WORLD_SIZE, 1);
    m->rank = variable(context, launchers[i].rank, 0, m->size - 1, 0);
    /* `srun --mpi=pmi2` sets PMI's rank, but only Slurm's local rank. */
    while (i + 1 < count && !getenv(launchers[i].local_rank)) i++;
    m->local_rank = variable(context, launchers[i].local_rank, 0, MAX_WORLD_SIZE, 0);
    m->local_size = variable(context, launchers[i].local_size, 1, MAX_WORLD_SIZE, m->local_rank + 1);
    return;
  }
  fail(context, PS_ERROR_USAGE,
       "this process does not know its rank; start it with mpirun or srun, or set RANK, WORLD_SIZE and "
       "LOCAL_RANK");
}

meeting *meet_in_directory(arena *a, const ps_launch_options *options) {
  static const meeting_table table = {ask, announce, next_notice, beat, heard_beat, serve, leave};
  directory_meeting *m = arena_alloc(a, 1, sizeof *m);
  *m = (directory_meeting){.base.table = &table, .arena = a, .options = *options};
  find_place(a->context, &m->base);
  if (getentropy(&m->token, sizeof m->token) != 0)
    fail(a->context, PS_ERROR_RUN, "cannot draw a random number: %s", strerror(errno));
  if (mkdir(options->store, 0777) != 0 && errno != EEXIST)
    fail_for_file(a->context, "make the store", options->store);
  m->top = keep_open(a, open(options->store, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (m->top < 0) fail_for_file(a->context, "open the store", options->store);
  uint64_t *roster = arena_alloc(a, (size_t)m->base.size, sizeof *roster);
  (m->base.rank == 0 ? call_roster : answer_roster)(m, roster, monotonic_seconds());
  if (strcmp(options->transport, "sockets") == 0)
    m->base.wire = socket_wire_open(a, &m->base, options, m->folder);
  return &m->base;
}
