#include "runtime/launch/launch.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "runtime/launch/launch_settings.h"
#include "runtime/system/load_module.h"

#define DEFAULT_TIMEOUT 600.0
#define LONGEST_WAIT_TO_TELL 1.0 /* meeting adds its own allowance */

enum { MOST_THREAD_RANKS = 4096 };

typedef struct launcher {
  const launch_request *request;
  const transport_table *transport; /* NULL where ranks have wires */
  wire **wires;                     /* one for each member */
  bool has_threads;
  settings_text settings;
} launcher;

typedef struct rank_thread {
  const launcher *launcher;
  member *member;
  pthread_t thread;
} rank_thread;

static void run_rank(const launcher *l, member *m, arena *a) {
  member_join(m, arena_new(a));
  if (!l->has_threads) compare_settings(l->settings, m);
  ps_group *everyone = member_connect(m, l->transport, l->wires[m - m->world->members]);
  /* No rank begins until all have found their settings alike. */
  if (!l->has_threads) group_barrier(everyone);
  const launched_rank self = {.arena = arena_new(a),
                              .world = everyone,
                              .rank = m->host.rank,
                              .size = m->host.size,
                              .local_rank = m->host.local_rank,
                              .local_size = m->world->meeting->local_size,
                              .device_ordinal = l->has_threads ? 0 : m->host.local_rank,
                              .shares_process = l->has_threads};
  l->request->body(&self, l->request->user);
  member_check_idle(m);
  ps_group_set_stream(everyone, NULL);
  arena_free(self.arena);
  group_at(everyone, "the end of the run", 0, -1, -1);
  if (!l->has_threads) group_barrier(everyone);
}

static void *rank_main(void *argument) {
  const rank_thread *self = argument;
  member *m = self->member;
  trap t;
  if (TRAP(m->context, &t)) run_rank(self->launcher, m, &t.scratch);
  if (t.status != PS_OK) member_give_up(m, t.status);
  pthread_mutex_lock(&m->transport_lock);
  m->transport = NULL;
  pthread_mutex_unlock(&m->transport_lock);
  trap_close(&t);
  pthread_mutex_lock(&m->world->lock);
  m->world->running--;
  pthread_cond_broadcast(&m->world->changed);
  pthread_mutex_unlock(&m->world->lock);
  return NULL;
}

/* Nothing here may fail while a thread runs. */
static void run_world(arena *a, const launcher *l, world *w) {
  rank_thread *threads = arena_alloc(a, (size_t)w->member_count, sizeof *threads);
  kept_error *refusal = arena_alloc(a, 1, sizeof *refusal);
  struct watch *v = watch_new(a, w);
  w->running = w->member_count;
  int started = 0;
  for (; started < w->member_count; started++) {
    threads[started] = (rank_thread){.launcher = l, .member = &w->members[started]};
    if (pthread_create(&threads[started].thread, NULL, rank_main, &threads[started]) == 0) continue;
    strcpy(refusal->message, "the system will not start a thread for each rank");
    world_stop(w, PS_ERROR_RUN, NO_RANK, refusal);
    break;
  }
  watch_run(v);
  for (int i = 0; i < started; i++) pthread_join(threads[i].thread, NULL);
}

typedef struct transport_kind {
  const char *name;
  const char *memory, *device; /* what it carries, and the device that has that; NULL for any */
} transport_kind;

static const transport_kind *transport_named(ps_context *context, const char *name) {
  static const transport_kind kinds[] = {{"threads", NULL, NULL},
                                         {"sockets", "host", "cpu"},
                                         {"mpi", "host", "cpu"},
                                         {"nccl", "CUDA", "cuda"},
                                         {"hccl", "Ascend", ""}};
  for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
    if (strcasecmp(name ? name : "threads", kinds[i].name) == 0) return &kinds[i];
  fail(context, PS_ERROR_USAGE, "there is no transport \"%s\"; use threads, sockets, mpi, nccl or hccl",
       name);
}

void launch_check(ps_context *context, const ps_launch_options *options) {
  const transport_kind *kind = transport_named(context, options->transport);
  if (!kind->memory && options->ranks > MOST_THREAD_RANKS)
    fail(context, PS_ERROR_USAGE,
         "%d ranks are too many for one process, which takes %d; use --transport mpi", options->ranks,
         MOST_THREAD_RANKS);
  if (!kind->memory || !options->device || strcasecmp(options->device, kind->device) == 0) return;
  bool is_cpu = strcasecmp(options->device, "cpu") == 0;
  if (is_cpu || strcasecmp(options->device, "cuda") == 0)
    fail(context, PS_ERROR_USAGE, "--transport %s carries %s memory only; with --device %s, use %s",
         kind->name, kind->memory, options->device, is_cpu ? "mpi" : "nccl");
}

static ps_launch_options choose_options(ps_context *context, const launch_request *request) {
  ps_launch_options options = request->options;
  options.device = request->device && !request->transport ? request->device->name : NULL;
  launch_check(context, &options);
  options.transport = transport_named(context, options.transport)->name;
  if (!(options.timeout >= 0)) fail(context, PS_ERROR_USAGE, "the timeout must be above 0 seconds");
  if (options.timeout == 0) options.timeout = DEFAULT_TIMEOUT;
  if (options.ranks < 0) fail(context, PS_ERROR_USAGE, "the number of ranks cannot be negative");
  if (!options.store) options.store = getenv("PIPESPLIT_STORE");
  if (options.store && !options.store[0]) options.store = NULL;
  if (!options.store && strcmp(options.transport, "sockets") == 0)
    fail(context, PS_ERROR_USAGE,
         "--transport sockets needs a folder for the ranks to meet in; give --store");
  return options;
}

static meeting *meet_as_threads(arena *a, launcher *l, const ps_launch_options *options) {
  int size = options->ranks ? options->ranks : 1;
  const char *copies = getenv("OMPI_COMM_WORLD_SIZE");
  if (copies && strcmp(copies, "1") != 0)
    notify(a->context, PS_WARNING, (location){0},
           "each of mpirun's %s processes will do the whole run by itself; did you mean --transport mpi?",
           copies);
  l->wires = thread_wires_open(a, size, l->request->device ? l->request->device->streams : NULL);
  return meet_in_memory(a, size);
}

static meeting *meet(arena *a, const ps_launch_options *options, bool over_mpi) {
  return over_mpi || !options->store ? meet_over_mpi(a, options) : meet_in_directory(a, options);
}

static meeting *meet_as_process(arena *a, launcher *l, const ps_launch_options *options) {
  bool over_mpi = !l->transport && strcmp(options->transport, "mpi") == 0;
  if (!over_mpi && !l->transport && strcmp(options->transport, "sockets") != 0)
    l->transport = load_module(a, options->transport, "pipesplit_transport", "see docs/running-at-scale.md");
  l->settings = list_settings(a, l->request, options);
  meeting *m = meet(a, options, over_mpi);
  l->wires = &m->wire;
  if (options->ranks && options->ranks != m->size) {
    m->table->leave(m);
    fail(a->context, PS_ERROR_INPUT,
         "this run needs %d ranks, but %d %s started; launch it with `mpirun -n %d`", options->ranks, m->size,
         m->size == 1 ? "was" : "were", options->ranks);
  }
  return m;
}

void launch(arena *parent, const launch_request *request) {
  arena *a = arena_new(parent);
  ps_launch_options options = choose_options(a->context, request);
  launcher l = {.request = request, .transport = request->transport};
  l.has_threads = strcmp(options.transport, "threads") == 0;
  meeting *m = l.has_threads ? meet_as_threads(a, &l, &options) : meet_as_process(a, &l, &options);
  world *w = world_new(a, &options, m, l.has_threads ? m->size : 1);
  w->asked_to_end = request->asked_to_end;
  run_world(a, &l, w);
  fail_unless_ok(a->context, w->status);
  if (m->table->leave) m->table->leave(m);
  arena_free(a);
}

static void announce_failure(arena *a, const launch_request *request, ps_status status,
                             const kept_error *cause) {
  ps_launch_options options = choose_options(a->context, request);
  if (strcmp(options.transport, "threads") == 0) return;
  if (options.timeout > LONGEST_WAIT_TO_TELL) options.timeout = LONGEST_WAIT_TO_TELL;
  meeting *m = meet(a, &options, strcmp(options.transport, "mpi") == 0);
  world *w = world_new(a, &options, m, 1);
  world_stop(w, status, m->rank, cause);
  watch_run(watch_new(a, w));
}

void launch_tell_failure(ps_context *context, const ps_launch_options *options, ps_status status) {
  kept_error cause = {0};
  snprintf(cause.message, sizeof cause.message, "%s", context->error);
  trap t;
  if (QUIET_TRAP(context, &t))
    announce_failure(&t.scratch, &(launch_request){.options = *options}, status, &cause);
  trap_close(&t);
  snprintf(context->error, sizeof context->error, "%s", cause.message);
}

typedef struct public_body {
  ps_rank_body body;
  void *user;
} public_body;

static void call_public_body(const launched_rank *self, void *user) {
  const public_body *call = user;
  ps_context *context = self->arena->context;
  uselocale(LC_GLOBAL_LOCALE);
  ps_status status = call->body(call->user, context, self->world);
  uselocale(context->c_locale);
  fail_unless_ok(context, status);
}

ps_status ps_launch(ps_context *context, const ps_launch_options *options, ps_rank_body body, void *user) {
  trap t;
  if (TRAP(context, &t)) {
    launch_request request = {.body = call_public_body, .user = &(public_body){body, user}};
    read_options(context, &request.options, sizeof request.options, options);
    if (!body) fail(context, PS_ERROR_USAGE, "a launch needs a body to run");
    launch_check(context, &request.options);
    if (request.options.device) request.device = device_table_named(&t.scratch, request.options.device);
    launch(&t.scratch, &request);
  }
  return trap_close(&t);
}
