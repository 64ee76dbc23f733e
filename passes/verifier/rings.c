#include "passes/verifier/rings.h"

#include <stdlib.h>
#include <string.h>

#include "ir/base/name_map.h"
#include "passes/timing/pipeline.h"

enum { ABSENT = -1, MAX_MESSAGES = 1 << 25 };

typedef struct member {
  int rank;
  int first_message;
  int other_peer; /* the first of its messages that names another peer than that one; or NO_MESSAGE */
} member;

typedef struct ring {
  member *members; /* in rising order of rank */
  int count;
} ring;

typedef struct matcher {
  arena *a;
  const ps_plan *plan;
  ring_traffic traffic;
  name_map ring_names;
  ring *rings;
} matcher;

static const char *describe(const matcher *m, int i) { return describe_site(m->a, m->traffic.items[i].site); }
static int peer_of(const matcher *m, int i) { return m->traffic.items[i].site.message->address.peer; }

static int rank_of_stage(const matcher *m, message_site site) {
  int stage = site.message->address.peer;
  if (stage >= m->plan->stage_count)
    fail(m->a->context, PS_ERROR_PROOF, "%s, but the last stage is %d", describe_site(m->a, site),
         m->plan->stage_count - 1);
  if (m->plan->stage_rank[stage] == site.rank->rank)
    fail(m->a->context, PS_ERROR_PROOF, "deadlock: %s, which is on that same rank, so it waits for itself",
         describe_site(m->a, site));
  return m->plan->stage_rank[stage];
}

static int number_ring(matcher *m, message_site site) {
  int own = site.rank->rank, id = site.message->address.ring, other = id < 0 ? rank_of_stage(m, site) : 0;
  const char *name = id >= 0 ? arena_format(m->a, "%d", id)
                             : arena_format(m->a, "%d>%d", site.message->sends ? own : other,
                                            site.message->sends ? other : own);
  int number = name_map_add(&m->ring_names, name, m->traffic.ring_count);
  if (number < m->traffic.ring_count) return number;
  m->rings = arena_grow(m->a, m->rings, (size_t)number, sizeof *m->rings);
  m->rings[m->traffic.ring_count++] = (ring){0};
  return number;
}

static void add_message(matcher *m, message_site site, int number) {
  ring_traffic *t = &m->traffic;
  ring *r = &m->rings[number];
  t->items = arena_grow(m->a, t->items, (size_t)t->count, sizeof *t->items);
  t->items[t->count] = (ring_message){site, number, NO_MESSAGE};
  if (!r->count || r->members[r->count - 1].rank != site.rank->rank) {
    r->members = arena_grow(m->a, r->members, (size_t)r->count, sizeof *r->members);
    r->members[r->count++] = (member){site.rank->rank, t->count, NO_MESSAGE};
  }
  member *self = &r->members[r->count - 1];
  if (self->other_peer == NO_MESSAGE && peer_of(m, self->first_message) != peer_of(m, t->count))
    self->other_peer = t->count;
  t->count++;
}

static void check_message_count(const matcher *m) {
  int64_t count = 0;
  for (int r = 0; r < m->plan->rank_count; r++)
    for (int i = 0; i < m->plan->ranks[r].jobs.count; i++)
      count += messages_of_job(&m->traffic.messages, r, m->plan->ranks[r].jobs.items[i])->count;
  if (count > MAX_MESSAGES)
    fail(m->a->context, PS_ERROR_INPUT, "the plan is past the limit of %d messages a step", MAX_MESSAGES);
}

static void list_rank(matcher *m, int index) {
  const rank_plan *rank = &m->plan->ranks[index];
  int **numbers = arena_alloc(m->a, (size_t)rank->program_count, sizeof *numbers);
  for (int i = 0; i < rank->jobs.count; i++) {
    const message_list *list = messages_of_job(&m->traffic.messages, index, rank->jobs.items[i]);
    int **rings = &numbers[plan_program_index(m->plan, rank->jobs.items[i])];
    if (!*rings) *rings = arena_ints(m->a, (size_t)list->count, ABSENT);
    for (int k = 0; k < list->count; k++) {
      message_site site = {rank, i, &list->items[k]};
      if ((*rings)[k] == ABSENT) (*rings)[k] = number_ring(m, site);
      add_message(m, site, (*rings)[k]);
    }
  }
}

/* Of two ranks, each must always name the other's position. Without all ranks, only neighbours are judged. */
static bool are_a_pair(const matcher *m, const ring *r, bool whole) {
  const member *a = &r->members[0], *b = &r->members[1];
  int odd = a->other_peer != NO_MESSAGE ? a->other_peer : b->other_peer;
  bool distinct = peer_of(m, a->first_message) != peer_of(m, b->first_message);
  if (!whole) return odd == NO_MESSAGE && distinct && b->rank == a->rank + 1;
  if (odd != NO_MESSAGE)
    fail(m->a->context, PS_ERROR_PROOF,
         "wrong peer: only two ranks use this ring, but one names two positions in it\n  %s\n  %s",
         describe(m, (a->other_peer == odd ? a : b)->first_message), describe(m, odd));
  if (!distinct)
    fail(m->a->context, PS_ERROR_PROOF,
         "wrong peer: each of these two ranks gives the other the same position; peer is a position in the "
         "ring, not a stage\n  %s\n  %s",
         describe(m, a->first_message), describe(m, b->first_message));
  return true;
}

static int find_peer_rank(const matcher *m, int i) {
  message_site site = m->traffic.items[i].site;
  if (site.message->address.ring < 0) return rank_of_stage(m, site);
  const ring *r = &m->rings[m->traffic.items[i].ring];
  bool whole = m->plan->rank_count == m->plan->layout.pp && m->plan->layout.pp > 1;
  if (r->count == 2 && are_a_pair(m, r, whole)) return r->members[r->members[0].rank == site.rank->rank].rank;
  if (!whole) return ABSENT;
  if (r->count == 1)
    fail(m->a->context, PS_ERROR_PROOF,
         "unmatched message: %s, and waits for ever: no other rank uses that ring", describe(m, i));
  int position = peer_of(m, i); /* Paddle sorts the ranks of a larger group */
  if (position >= r->count || r->members[position].rank == site.rank->rank)
    fail(m->a->context, PS_ERROR_PROOF, "wrong peer: %s, but of the %d ranks that use that ring, %s",
         describe(m, i), r->count, position >= r->count ? "none has that position" : "that is itself");
  return r->members[position].rank;
}

/* Paddle may leave a size of what is sent open; the receive cannot. */
static bool fits(const type *sent, const type *received) {
  if (sent->dtype != received->dtype || sent->rank != received->rank) return false;
  if (sent->dtype == DTYPE_OTHER && sent->spelling &&
      received->spelling) { /* a distributed one ends in its mesh */
    size_t length = strcspn(sent->spelling, " ");
    return strncmp(sent->spelling, received->spelling, length) == 0 &&
           strcspn(received->spelling, " ") == length;
  }
  for (int i = 0; i < sent->rank; i++)
    if (sent->dims[i] != received->dims[i] && sent->dims[i] >= 0 && received->dims[i] >= 0) return false;
  return true;
}

/* What Paddle's receive allocates comes from its attributes, whatever its result's type says. */
static type allocated_by(const message *receive) {
  static const char *const names[DTYPE_OTHER] = {"bool",    "uint8",    "int8",    "int32",  "int64",
                                                 "float16", "bfloat16", "float32", "float64"};
  type t = *receive->type;
  const attr *shape = op_attr(receive->op, "out_shape");
  if (t.dtype == DTYPE_OTHER) return t;
  for (dtype element = 0; element < DTYPE_OTHER; element++)
    if (op_string_is(receive->op, "dtype", names[element])) t.dtype = element;
  if (!shape || shape->kind != ATTR_LIST || !shape->count || shape->count > MAX_RANK) return t;
  for (t.rank = 0; t.rank < shape->count; t.rank++)
    t.dims[t.rank] = shape->items[t.rank].kind == ATTR_INT ? shape->items[t.rank].integer : -1;
  return t;
}

/* Activations go up the stages and gradients down, so a pair that does otherwise has met out of turn. */
static bool is_in_turn(job from, job to) {
  if (to.type == JOB_OPT || from.type == JOB_OPT) return true;
  if (job_moves_forward(to.type)) return job_moves_forward(from.type) && from.stage < to.stage;
  return job_moves_forward(from.type) || from.stage > to.stage;
}

static void pair_up(matcher *m, int send, int receive) {
  message_site from = m->traffic.items[send].site, to = m->traffic.items[receive].site;
  message received = *to.message;
  type allocated = allocated_by(&received);
  if (fits(from.message->type, received.type))
    received.type = fits(from.message->type, &allocated) ? from.message->type : &allocated;
  require_match(m->a, from, (message_site){to.rank, to.job_index, &received});
  if (!is_in_turn(from.rank->jobs.items[from.job_index], to.rank->jobs.items[to.job_index]))
    fail(m->a->context, PS_ERROR_PROOF,
         "mismatched messages: these two meet, since messages match by order alone, but the receive is for "
         "an earlier part of the pipeline\n  %s\n  %s",
         describe(m, send), describe(m, receive));
  m->traffic.items[send].partner = receive;
  m->traffic.items[receive].partner = send;
}

/* Sorts to: each channel's sends in order, then its receives. */
typedef struct posting {
  int ring, from, to, receives, index;
} posting;

static int compare_postings(const void *left, const void *right) {
  const posting *a = left, *b = right;
  const int differences[] = {a->ring - b->ring, a->from - b->from, a->to - b->to, a->receives - b->receives};
  for (int i = 0; i < 4; i++)
    if (differences[i]) return differences[i];
  return a->index - b->index;
}

/* Returns how many postings the channel has. */
static int match_channel(matcher *m, const posting *p, int left) {
  int count = 0, sends = 0;
  for (; count < left && p[count].ring == p->ring && p[count].from == p->from && p[count].to == p->to;
       count++)
    sends += !p[count].receives;
  int receives = count - sends, pairs = sends < receives ? sends : receives;
  for (int k = 0; k < pairs; k++) pair_up(m, p[k].index, p[sends + k].index);
  if (sends == receives) return count;
  const posting *odd = sends > receives ? &p[pairs] : &p[sends + pairs];
  fail(m->a->context, PS_ERROR_PROOF,
       "unmatched message: %s, and waits for ever: rank %d has no %s left for it", describe(m, odd->index),
       odd->receives ? odd->from : odd->to, odd->receives ? "send" : "receive");
}

ring_traffic match_by_ring(arena *a, const ps_plan *plan) {
  matcher m = {
      a, plan, {.messages = list_plan_messages(a, plan)}, {.arena = a}, arena_grow(a, NULL, 0, sizeof(ring))};
  check_message_count(&m);
  for (int r = 0; r < plan->rank_count; r++) list_rank(&m, r);
  posting *postings = arena_alloc(a, (size_t)m.traffic.count, sizeof *postings);
  int count = 0;
  for (int i = 0; i < m.traffic.count; i++) {
    const ring_message *item = &m.traffic.items[i];
    int own = item->site.rank->rank, peer = find_peer_rank(&m, i);
    bool sends = item->site.message->sends;
    if (peer != ABSENT)
      postings[count++] = (posting){item->ring, sends ? own : peer, sends ? peer : own, !sends, i};
  }
  qsort(postings, (size_t)count, sizeof *postings, compare_postings);
  for (int i = 0; i < count;) i += match_channel(&m, postings + i, count - i);
  return m.traffic;
}
