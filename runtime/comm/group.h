/* Groups inside the runtime: as pipesplit/group.h, but errors go to the rank's open trap. */
#ifndef RUNTIME_COMM_GROUP_H
#define RUNTIME_COMM_GROUP_H

#include "runtime/transport/transport.h"

ps_group *group_subgroup(ps_group *group, const int *ranks, int count);

/* As that, but a group apart from any other of these ranks that is for another use. */
ps_group *group_for_traffic(ps_group *group, const int *ranks, int count, traffic use);

/* Starts one collective, several reductions, or a batch of sends and receives. `what` names it in reports of
 * a fault, such as
 * "%h (f32[8, 64])"; it may be NULL, and must last as long as the task. */
ps_task *group_post(ps_group *group, const operation *operations, int count, const char *what);
/* Makes the compute stream follow the task (with host buffers, waits for it), and gives the task back. */
void task_finish(ps_task *task);
/* Blocks until all of this rank's finished tasks are really done. Call it before blocking on the device. */
void group_drain(ps_group *group);

/* A device's queue fills up behind a message that does not come, and then the next launch blocks. So a launch
 * is watched as a wait, for as long as the stream follows any message. `group` may be NULL. End only what has
 * begun. */
bool group_begin_launch(ps_group *group);
void group_end_launch(ps_group *group);

/* These block the host until the operation is done. Buffers are where the transport expects them. */
void group_run(ps_group *group, const operation *operations, int count, const char *what);
void group_send_bytes(ps_group *group, const void *data, size_t bytes, int to, const char *what);
void group_recv_bytes(ps_group *group, void *data, size_t bytes, int from, const char *what);
void group_barrier(ps_group *group);

/* Makes room for `count` more tasks in flight, each of up to `operations`, so that posting them allocates
 * nothing. */
void group_reserve(ps_group *group, int count, int operations);
/* Connects to each rank r for which peers[r] is set. Those ranks make the matching call. */
void group_warm_up(ps_group *group, const bool *peers);
/* Makes the connections that these collectives will need, whose buffers are not read. All members call it. */
void group_rehearse(ps_group *group, const operation *operations, int count, const char *what);
/* Gives up all that this rank has in flight, so that its buffers may be freed. It does not fail. */
void group_abandon(ps_group *group);

/* Says where this rank is, for reports of a fault, and fails if the run has stopped. `activity` is a literal
 * such as "saving" or "forward"; `stage` and `micro_batch` are -1 outside a job, and `step` 0 outside a step.
 */
void group_at(ps_group *group, const char *activity, int64_t step, int stage, int micro_batch);

/* The store of ps_group_store. store_get waits for the key; its copy in `a` has a NUL after it. */
void store_set(ps_store *store, const char *key, const void *value, size_t length);
const char *store_get(ps_store *store, arena *a, const char *key, size_t *length);

#endif
