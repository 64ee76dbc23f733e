/* Messages of host memory between ranks, whatever memory the transport carries. They block, and allocate
 * nothing. */
#ifndef RUNTIME_LAUNCH_HOST_LINK_H
#define RUNTIME_LAUNCH_HOST_LINK_H

#include "runtime/launch/launch.h"

enum { CHUNK_BYTES = 4 << 20 }; /* how much of a tensor is on its way at once */

typedef struct host_link {
  ps_group *world;
  device *staging; /* NULL where the transport carries host memory */
  void *buffer;    /* CHUNK_BYTES on `staging` */
} host_link;

/* `bytes` of the memory that `like` computes in, on a device of their own that `*owner` is set to. */
void *open_device_memory(arena *a, const device *like, int ordinal, int64_t bytes, device **owner);

host_link host_link_open(const launched_rank *self, const device *compute);
void link_send(const host_link *link, const void *data, int64_t bytes, int to, const char *what);
void link_recv(const host_link *link, void *data, int64_t bytes, int from, const char *what);
/* Every rank calls it, and each of the `count` numbers becomes the largest that any rank gave. */
void link_maximum(const host_link *link, int64_t *numbers, int count, const char *what);

#endif
