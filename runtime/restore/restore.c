/* A batch goes in three moves: each rank reads its chunks, keeps its own items and packs the others'; the
 * method moves those; and each rank unpacks what it has received. The next batch takes over the buffers. */
#include "runtime/restore/restore.h"

#include "ir/base/memory_map.h"
#include "runtime/checkpoint/shard_reader.h"
#include "runtime/launch/host_link.h"

typedef struct restorer {
  const launched_rank *self;
  const restore_request *request;
  char *chunk, *piece; /* on the host */
  arena *reading;      /* holds the file of `reader` */
  shard_reader reader;
  arena *staged; /* holds `staging`, and its memory for items that travel */
  device *staging;
  char *room;
  int64_t room_bytes;
  bool *connected; /* to each rank */
} restorer;

/* The batch's items that travel: as the method sees them, and where each came from. */
typedef struct travellers {
  ps_reshard_item *shown;
  const read_chunk **chunks;
  const read_item **items;
  int count;
} travellers;

static int64_t item_bytes(const ps_reshard_item *item) {
  return item->count * dtype_size((dtype)item->dtype);
}

static bool is_destination(const ps_reshard_item *item, int rank) {
  for (int i = 0; i < item->destination_count; i++)
    if (item->destinations[i] == rank) return true;
  return false;
}

static const int64_t *offset_within(arena *a, const box *part, const box *holder) {
  int64_t *offset = arena_alloc(a, (size_t)part->rank, sizeof *offset);
  for (int i = 0; i < part->rank; i++) offset[i] = part->offset[i] - holder->offset[i];
  return offset;
}

static ps_reshard_item show_item(arena *a, const checkpoint *c, const read_chunk *chunk,
                                 const read_item *item) {
  return (ps_reshard_item){
      .tensor = chunk->tensor->name,
      .file = c->files[chunk->shard->file].name,
      .dtype = (ps_dtype)chunk->tensor->whole.dtype,
      .axes = item->part.rank,
      .shape = item->part.shape,
      .source_offset = offset_within(a, &item->part, &chunk->shard->part),
      .destination_offset = offset_within(a, &item->part, item->held),
      .count = box_count(&item->part),
      .source = chunk->reader,
      .destinations = item->remote,
      .destination_count = item->remote_count,
  };
}

static travellers list_travellers(arena *a, const checkpoint *c, read_batch batch) {
  size_t most = 0;
  for (int i = 0; i < batch.chunk_count; i++) most += (size_t)batch.chunks[i].item_count;
  travellers list = {arena_alloc(a, most, sizeof *list.shown), arena_alloc(a, most, sizeof *list.chunks),
                     arena_alloc(a, most, sizeof *list.items), 0};
  for (const read_chunk *chunk = batch.chunks; chunk != batch.chunks + batch.chunk_count; chunk++)
    for (const read_item *item = chunk->items; item != chunk->items + chunk->item_count; item++) {
      if (!item->remote_count) continue;
      list.shown[list.count] = show_item(a, c, chunk, item);
      list.chunks[list.count] = chunk;
      list.items[list.count++] = item;
    }
  return list;
}

/* Points the items into `room`, where that is given: this rank's one after another, then all the others' at
 * one place. Returns the bytes that this takes. */
static int64_t place_travellers(const travellers *list, int rank, char *room) {
  int64_t end = 0, largest_other = 0;
  for (ps_reshard_item *item = list->shown; item != list->shown + list->count; item++) {
    bool is_mine = item->source == rank || is_destination(item, rank);
    item->data = is_mine && room ? room + end : NULL;
    if (is_mine) end += (item_bytes(item) + BUFFER_ALIGNMENT - 1) / BUFFER_ALIGNMENT * BUFFER_ALIGNMENT;
    if (!is_mine && item_bytes(item) > largest_other) largest_other = item_bytes(item);
  }
  for (int i = 0; room && i < list->count; i++)
    if (!list->shown[i].data) list->shown[i].data = room + end;
  return end + largest_other;
}

static void make_room(restorer *r, const travellers *list) {
  int64_t bytes = place_travellers(list, r->self->rank, NULL);
  if (list->count && (!r->staging || bytes > r->room_bytes)) {
    arena_clear(r->staged);
    r->room_bytes = bytes + bytes / 4;
    r->room = open_device_memory(r->staged, r->request->device, r->self->device_ordinal, r->room_bytes,
                                 &r->staging);
  }
  place_travellers(list, r->self->rank, r->room);
}

/* Puts the item, which is dense in `host`, in its place in this rank's tensor. */
static void keep_item(const restorer *r, const read_chunk *chunk, const read_item *item, const char *host) {
  device *d = r->request->device;
  int size = dtype_size(chunk->tensor->whole.dtype);
  char *buffer = r->request->buffers[chunk->wanted];
  box_runs runs = box_runs_in(item->held, &item->part);
  for (int64_t i = 0; i < runs.count; i++)
    d->table->copy_in(d, buffer + box_locate(item->held, &item->part, i * runs.length) * size,
                      host + i * runs.length * size, (size_t)(runs.length * size));
}

/* `shown` is the first of the chunk's items that travel. */
static void read_and_pack(restorer *r, const read_chunk *chunk, const ps_reshard_item *shown) {
  if (r->reader.shard != chunk->shard) {
    arena_clear(r->reading);
    r->reader = shard_reader_open(r->reading, r->request->read.stored, chunk->tensor, chunk->shard);
  }
  shard_read(&r->reader, r->chunk, box_count(&chunk->part));
  for (const read_item *item = chunk->items; item != chunk->items + chunk->item_count; item++) {
    char *dense = box_equal(&item->part, &chunk->part) ? r->chunk : r->piece;
    if (dense != r->chunk)
      box_copy(dense, &item->part, r->chunk, &chunk->part, &item->part,
               dtype_size(chunk->tensor->whole.dtype));
    if (item->is_local) keep_item(r, chunk, item, dense);
    if (!item->remote_count) continue;
    r->staging->table->copy_in(r->staging, shown->data, dense, (size_t)item_bytes(shown));
    shown++;
  }
}

/* Some transports block the host on the first message to a peer, so pairs meet beforehand, in one order. */
static void connect_new_peers(restorer *r, arena *scratch, const travellers *list) {
  bool *peers = arena_alloc(scratch, (size_t)r->self->size, sizeof *peers), any = false;
  for (const ps_reshard_item *item = list->shown; item != list->shown + list->count; item++)
    for (int i = 0; i < item->destination_count; i++) {
      int peer = item->source == r->self->rank ? item->destinations[i] : item->source;
      if ((item->source != r->self->rank && item->destinations[i] != r->self->rank) || r->connected[peer])
        continue;
      any = peers[peer] = r->connected[peer] = true;
    }
  if (any) group_warm_up(r->self->world, peers);
}

static void move_and_unpack(restorer *r, arena *scratch, const travellers *list) {
  const restore_request *request = r->request;
  r->staging->table->synchronize(r->staging);
  connect_new_peers(r, scratch, list);
  ps_reshard_batch batch = {list->shown, list->count, request->groups.items, request->groups.count};
  reshard_method_move(scratch, request->method, r->self->world, &batch);
  for (int i = 0; i < list->count; i++) {
    if (!is_destination(&list->shown[i], r->self->rank)) continue;
    r->staging->table->copy_out(r->staging, r->piece, list->shown[i].data,
                                (size_t)item_bytes(&list->shown[i]));
    keep_item(r, list->chunks[i], list->items[i], r->piece);
  }
}

static void restore_batch(restorer *r, arena *scratch, read_batch batch) {
  travellers list = list_travellers(scratch, r->request->read.stored, batch);
  make_room(r, &list);
  int first = 0;
  for (const read_chunk *chunk = batch.chunks; chunk != batch.chunks + batch.chunk_count; chunk++) {
    if (chunk->reader == r->self->rank) read_and_pack(r, chunk, list.shown + first);
    while (first < list.count && list.chunks[first] == chunk) first++;
  }
  if (list.count) move_and_unpack(r, scratch, &list);
}

void checkpoint_restore(const launched_rank *self, const restore_request *request) {
  arena *a = arena_new(self->arena), *scratch = arena_new(a);
  restorer r = {.self = self, .request = request, .reading = arena_new(a), .staged = arena_new(a)};
  r.chunk = arena_resize(a, NULL, 0, (size_t)request->read.chunk_bytes);
  r.piece = arena_resize(a, NULL, 0, (size_t)request->read.chunk_bytes);
  r.connected = arena_alloc(a, (size_t)self->size, sizeof *r.connected);
  read_plan *plan = read_plan_new(a, &request->read);
  for (read_batch batch; (batch = read_plan_next(plan, scratch)).chunk_count; arena_clear(scratch)) {
    group_at(self->world, "loading the checkpoint", 0, -1, -1);
    restore_batch(&r, scratch, batch);
  }
  arena_free(a);
}
