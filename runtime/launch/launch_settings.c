#include "runtime/launch/launch_settings.h"

#include <inttypes.h>
#include <string.h>

#include "ir/dialect.h"

static bool mix_into_hash(void *user, const char *bytes, size_t length) {
  uint64_t *hash = user;
  for (size_t i = 0; i < length; i++) *hash = (*hash ^ (unsigned char)bytes[i]) * UINT64_C(0x100000001b3);
  return true;
}

/* Of what the plan runs, and not of where it came from. */
static const char *hash_plan(arena *a, const ps_plan *plan) {
  uint64_t hash = UINT64_C(0xcbf29ce484222325);
  const ps_output output = {.write = mix_into_hash, .user = &hash};
  writer *out = writer_open(a, &output);
  write_bytes(out, (const char *)plan->stage_rank, (size_t)plan->stage_count * sizeof *plan->stage_rank);
  for (const rank_plan *rank = plan->ranks; rank < plan->ranks + plan->rank_count; rank++) {
    for (const job *j = rank->jobs.items; j < rank->jobs.items + rank->jobs.count; j++)
      write_bytes(out, (const char *)(int[]){j->type, j->stage, j->micro_batch, j->piece}, 4 * sizeof(int));
    for (int p = 0; p < rank->program_count; p++)
      rank->programs[p].body->dialect->print(out, rank->programs[p].body);
  }
  writer_close(out);
  return arena_format(a, "%016" PRIx64, hash);
}

static void write_setting(writer *out, const char *name, const char *value) {
  write_bytes(out, name, strlen(name) + 1);
  write_text(out, value && value[0] ? value : "not given");
  write_bytes(out, "", 1);
}

settings_text list_settings(arena *a, const launch_request *request, const ps_launch_options *options) {
  writer out = {.arena = a};
  write_setting(&out, "the version of pipesplit", ps_version());
  write_setting(&out, "--transport", options->transport);
  write_setting(&out, "--timeout", arena_format(a, "%g", options->timeout));
  for (int i = 0; i < request->setting_count; i++)
    write_setting(&out, request->settings[i].name, request->settings[i].value);
  if (request->plan) {
    const ps_layout *layout = &request->plan->layout;
    write_setting(&out, "--pp", arena_format(a, "%d", layout->pp));
    write_setting(&out, "--micro-batches", arena_format(a, "%d", layout->micro_batches));
    write_setting(&out, "the number of stages", arena_format(a, "%d", request->plan->stage_count));
    write_setting(&out, "the hash of the plan (its program, schedule and layout)",
                  hash_plan(a, request->plan));
  }
  const char *bytes = writer_text(&out);
  return (settings_text){bytes, out.length};
}

static const char *after(const char *text) { return text + strlen(text) + 1; }

void compare_settings(settings_text own, member *m) {
  if (m->host.rank == 0) {
    store_set(&m->store, "settings", own.bytes, own.length);
    return;
  }
  size_t length;
  const char *theirs = store_get(&m->store, m->arena, "settings", &length), *their_end = theirs + length;
  const char *ours = own.bytes, *our_end = ours + own.length;
  for (; ours < our_end && theirs < their_end && strcmp(ours, theirs) == 0;
       ours = after(after(ours)), theirs = after(after(theirs)))
    if (strcmp(after(ours), after(theirs)) != 0)
      fail(m->context, PS_ERROR_INPUT,
           "the ranks were started differently: %s is %s on rank %d, but %s on rank 0", ours, after(ours),
           m->host.rank, after(theirs));
  if (ours < our_end || theirs < their_end)
    fail(m->context, PS_ERROR_INPUT,
         "the ranks were started differently: only one of rank 0 and rank %d has %s", m->host.rank,
         ours < our_end ? ours : theirs);
}

void launch_warn_unless_same(const launched_rank *self, const char *name, const char *value) {
  if (self->shares_process) return;
  ps_store *store = ps_group_store(self->world);
  if (self->rank == 0) store_set(store, name, value, strlen(value));
  const char *first = store_get(store, self->arena, name, NULL);
  if (strcmp(first, value) != 0)
    notify(self->arena->context, PS_WARNING, (location){0},
           "the %s is %s on rank %d, but %s on rank 0, so results may differ in their last bits", name, value,
           self->rank, first);
}
