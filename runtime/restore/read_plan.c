#include "runtime/restore/read_plan.h"

typedef struct assigned_shard {
  int wanted;
  const sharded_tensor *tensor;
  const shard *shard;
} assigned_shard;

typedef struct reader_queue {
  assigned_shard *shards;
  int count, next;
  int64_t next_chunk, bytes;
} reader_queue;

struct read_plan {
  read_request request;
  reader_queue *queues; /* for each rank */
};

/* Whoever needs most of the shard; of equals, whoever has least to read. */
static int choose_reader(const read_plan *plan, const held_tensor *t, const shard *s) {
  int best = 0;
  int64_t most = 0;
  for (const holding *h = t->holdings; h != t->holdings + t->holding_count; h++) {
    box shared;
    int64_t needed = box_intersect(&h->part, &s->part, &shared) ? box_count(&shared) : 0;
    if (needed < most || (needed == most && plan->queues[h->rank].bytes >= plan->queues[best].bytes))
      continue;
    best = h->rank;
    most = needed;
  }
  return best;
}

read_plan *read_plan_new(arena *a, const read_request *request) {
  read_plan *plan = arena_alloc(a, 1, sizeof *plan);
  *plan = (read_plan){*request, arena_alloc(a, (size_t)request->rank_count, sizeof *plan->queues)};
  for (int i = 0; i < request->wanted_count; i++) {
    const sharded_tensor *t = checkpoint_tensor(request->stored, request->wanted[i]->name);
    for (const shard *s = t->shards; s != t->shards + t->shard_count; s++) {
      reader_queue *queue = &plan->queues[choose_reader(plan, request->wanted[i], s)];
      queue->shards = arena_grow(a, queue->shards, (size_t)queue->count, sizeof *queue->shards);
      queue->shards[queue->count++] = (assigned_shard){i, t, s};
      queue->bytes += box_count(&s->part) * dtype_size(t->whole.dtype);
    }
  }
  return plan;
}

static read_item *item_for(arena *a, read_chunk *chunk, const holding *h, const box *shared) {
  for (int i = 0; i < chunk->item_count; i++)
    if (box_equal(chunk->items[i].held, &h->part)) return &chunk->items[i];
  chunk->items = arena_grow(a, chunk->items, (size_t)chunk->item_count, sizeof *chunk->items);
  chunk->items[chunk->item_count] = (read_item){.part = *shared, .held = &h->part};
  return &chunk->items[chunk->item_count++];
}

/* Lists the chunk's items, and counts it against each rank that it involves; unless one of those is full. */
static bool admit(arena *a, const read_request *request, read_chunk *chunk, int *load) {
  const held_tensor *t = request->wanted[chunk->wanted];
  const holding *end = t->holdings + t->holding_count;
  box shared;
  if (load[chunk->reader] == request->batch_size) return false;
  for (const holding *h = t->holdings; h != end; h++)
    if (load[h->rank] == request->batch_size && box_intersect(&h->part, &chunk->part, &shared)) return false;
  load[chunk->reader]++;
  for (const holding *h = t->holdings; h != end; h++) {
    if (!box_intersect(&h->part, &chunk->part, &shared)) continue;
    read_item *item = item_for(a, chunk, h, &shared);
    item->is_local |= h->rank == chunk->reader;
    if (h->rank == chunk->reader) continue;
    item->remote = arena_grow(a, item->remote, (size_t)item->remote_count, sizeof *item->remote);
    item->remote[item->remote_count++] = h->rank;
    load[h->rank]++;
  }
  return true;
}

static bool take_chunk(arena *a, read_plan *plan, int reader, int *load, read_batch *batch) {
  reader_queue *queue = &plan->queues[reader];
  if (queue->next == queue->count) return false;
  const assigned_shard *next = &queue->shards[queue->next];
  int64_t most = plan->request.chunk_bytes / dtype_size(next->tensor->whole.dtype);
  read_chunk chunk = {next->wanted, next->tensor, next->shard,
                      box_chunk(&next->shard->part, most, queue->next_chunk), .reader = reader};
  if (!admit(a, &plan->request, &chunk, load)) return false;
  batch->chunks = arena_grow(a, batch->chunks, (size_t)batch->chunk_count, sizeof *batch->chunks);
  batch->chunks[batch->chunk_count++] = chunk;
  if (++queue->next_chunk == box_chunk_count(&next->shard->part, most)) {
    queue->next++;
    queue->next_chunk = 0;
  }
  return true;
}

/* Readers take turns, so that all of them are at work in each batch. */
read_batch read_plan_next(read_plan *plan, arena *a) {
  read_batch batch = {0};
  int *load = arena_ints(a, (size_t)plan->request.rank_count, 0);
  for (bool grew = true; grew;) {
    grew = false;
    for (int reader = 0; reader < plan->request.rank_count; reader++)
      grew |= take_chunk(a, plan, reader, load, &batch);
  }
  return batch;
}
