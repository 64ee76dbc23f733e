#include "runtime/launch/host_link.h"

void *open_device_memory(arena *a, const device *like, int ordinal, int64_t bytes, device **owner) {
  *owner = like->table->open(a, ordinal, 1);
  void *memory = like->table->start(*owner, bytes);
  like->table->synchronize(*owner);
  return memory;
}

host_link host_link_open(const launched_rank *self, const device *compute) {
  host_link link = {.world = self->world};
  if (compute->stream && self->size > 1)
    link.buffer = open_device_memory(self->arena, compute, self->device_ordinal, CHUNK_BYTES, &link.staging);
  return link;
}

static void stage(const host_link *link, const void *data, size_t bytes) {
  link->staging->table->copy_in(link->staging, link->buffer, data, bytes);
  link->staging->table->synchronize(link->staging);
}

static size_t next_part(int64_t left) { return (size_t)(left < CHUNK_BYTES ? left : CHUNK_BYTES); }

void link_send(const host_link *link, const void *data, int64_t bytes, int to, const char *what) {
  for (int64_t done = 0; done < bytes; done += CHUNK_BYTES) {
    const void *part = (const char *)data + done;
    if (link->staging) stage(link, part, next_part(bytes - done));
    group_send_bytes(link->world, link->staging ? link->buffer : part, next_part(bytes - done), to, what);
  }
}

void link_recv(const host_link *link, void *data, int64_t bytes, int from, const char *what) {
  for (int64_t done = 0; done < bytes; done += CHUNK_BYTES) {
    void *part = (char *)data + done;
    group_recv_bytes(link->world, link->staging ? link->buffer : part, next_part(bytes - done), from, what);
    if (link->staging)
      link->staging->table->copy_out(link->staging, part, link->buffer, next_part(bytes - done));
  }
}

void link_maximum(const host_link *link, int64_t *numbers, int count, const char *what) {
  if (ps_group_size(link->world) == 1) return;
  size_t bytes = (size_t)count * sizeof *numbers;
  void *place = link->staging ? link->buffer : numbers;
  operation reduce = {OPERATION_ALL_REDUCE, DTYPE_I64,       PS_MAX,
                      .input = place,       .output = place, .count = count};
  if (link->staging) stage(link, numbers, bytes);
  group_run(link->world, &reduce, 1, what);
  if (link->staging) link->staging->table->copy_out(link->staging, numbers, link->buffer, bytes);
}
