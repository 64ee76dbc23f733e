/* Starting the ranks of a run: all as threads of this process, or one of a launcher's many processes. */
#ifndef RUNTIME_LAUNCH_LAUNCH_H
#define RUNTIME_LAUNCH_LAUNCH_H

#include "ir/plan/plan.h"
#include "runtime/comm/group.h"
#include "runtime/device/device.h"

/* One rank, on its own thread. It fails through its own context: allocate nothing from the launcher's arenas
 * there, nor from those of a plan or module, and treat all of them as read-only. */
typedef struct launched_rank {
  arena *arena; /* freed after the body; arena->context is the rank's, with a trap open */
  ps_group *world;
  int rank, size;
  int local_rank, local_size; /* among the ranks on this host */
  int device_ordinal;         /* for device_table.open */
  bool shares_process;        /* all ranks are threads of this process */
} launched_rank;

/* Something that all ranks must have been given alike, such as {"--seed", "7"}. */
typedef struct launch_setting {
  const char *name, *value;
} launch_setting;

typedef struct launch_request {
  ps_launch_options options;  /* its `size` and `device` are not read */
  const device_table *device; /* NULL for host buffers */
  const ps_plan *plan;        /* or NULL; its hash is compared like a setting */
  const launch_setting *settings;
  int setting_count;
  const transport_table *transport; /* or NULL; used in place of the module that options.transport names */
  /* Or NULL. Set by a signal that the body deals with itself. The launcher may have sent it because a rank
   * died, so each rank then warns of any that do not answer. */
  const volatile sig_atomic_t *asked_to_end;
  void (*body)(const launched_rank *self, void *user);
  void *user;
} launch_request;

/* Returns once the body has returned on every rank of the world. The first failure stops all ranks, and
 * this then fails with its cause. The ranks' notes and warnings reach a's context one at a time. */
void launch(arena *a, const launch_request *request);

/* Refuses a transport that cannot serve this device or this many ranks. It goes by names, and loads nothing.
 */
void launch_check(ps_context *context, const ps_launch_options *options);

/* In place of `launch`, in a process that has failed before it: meets the others only to give them the
 * context's error. It does not fail. */
void launch_tell_failure(ps_context *context, const ps_launch_options *options, ps_status status);

/* Called by every rank: warns where `value` is not rank 0's. `name` is such as "device kind". */
void launch_warn_unless_same(const launched_rank *self, const char *name, const char *value);

#endif
