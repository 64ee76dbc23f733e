/* Ranks that stay up between tasks. A thread of its own waits in `launch` for them. */
#ifndef RUNTIME_LAUNCH_CREW_H
#define RUNTIME_LAUNCH_CREW_H

#include "runtime/launch/launch.h"

typedef struct crew crew;
typedef void crew_task(const launched_rank *self, void *user);

/* The request's body is not read. The ranks end when `a` is freed, if not before. */
crew *crew_start(arena *a, const launch_request *request);
/* Runs the task on each rank of this process, and waits for them. If it fails on one, so does this, and every
 * later call. */
void crew_do(crew *c, crew_task *task, void *user);
/* Ends the ranks, and fails if that does. */
void crew_finish(crew *c);

#endif
