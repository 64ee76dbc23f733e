/* The strict model. Each rank stands at its next message; two ranks move on when they face each other. No
 * choice is ever open, so one run decides whether any run can hang. */
#include "passes/verifier/plan_messages.h"
#include "passes/verifier/verify.h"

enum { ABSENT = -1 };

typedef struct cursor {
  message_site site; /* its message is NULL once the rank has finished */
  int next_message;
  int peer; /* an index into the plan's ranks */
} cursor;

typedef struct strict_run {
  arena *scratch;
  const ps_plan *plan;
  plan_messages messages;
  int *index_of_rank;
  cursor *cursors;
  message_count count;
} strict_run;

static int find_peer(const strict_run *run, message_site site) {
  const ps_plan *plan = run->plan;
  message_address address = site.message->address;
  if (address.ring >= 0) return ABSENT;
  if (address.peer >= plan->stage_count)
    fail(run->scratch->context, PS_ERROR_PROOF, "%s, but the last stage is %d",
         describe_site(run->scratch, site), plan->stage_count - 1);
  int rank = plan->stage_rank[address.peer];
  if (rank == site.rank->rank)
    fail(run->scratch->context, PS_ERROR_PROOF,
         "deadlock: %s, which is on that same rank, so it waits for itself",
         describe_site(run->scratch, site));
  return rank < 0 ? ABSENT : run->index_of_rank[rank];
}

static void advance(strict_run *run, int r) {
  cursor *at = &run->cursors[r];
  const job_list *jobs = &at->site.rank->jobs;
  for (; at->site.job_index < jobs->count; at->site.job_index++, at->next_message = 0) {
    const message_list *list = messages_of_job(&run->messages, r, jobs->items[at->site.job_index]);
    while (at->next_message < list->count) {
      at->site.message = &list->items[at->next_message++];
      at->peer = find_peer(run, at->site);
      if (at->peer != ABSENT) return;
      run->count.unchecked++;
    }
  }
  at->site.message = NULL;
}

static bool try_to_meet(strict_run *run, int r) {
  const cursor *one = &run->cursors[r];
  if (!one->site.message) return false;
  const cursor *other = &run->cursors[one->peer];
  if (!other->site.message || other->peer != r || other->site.message->sends == one->site.message->sends)
    return false;
  bool sends = one->site.message->sends;
  require_match(run->scratch, sends ? one->site : other->site, sends ? other->site : one->site);
  run->count.matched++;
  advance(run, one->peer);
  advance(run, r);
  return true;
}

/* Follows who waits for whom, to a rank that has finished or round a cycle. */
static noreturn void explain_hang(const strict_run *run, int r) {
  enum { MOST_LISTED = 24 };
  arena *a = run->scratch;
  bool *seen = arena_alloc(a, (size_t)run->plan->rank_count, sizeof *seen);
  for (; !seen[r]; r = run->cursors[r].peer) {
    const cursor *peer = &run->cursors[run->cursors[r].peer];
    seen[r] = true;
    if (!peer->site.message)
      fail(a->context, PS_ERROR_PROOF,
           "unmatched message: %s, and waits for ever: rank %d has finished, with no %s left",
           describe_site(a, run->cursors[r].site), peer->site.rank->rank,
           run->cursors[r].site.message->sends ? "receive" : "send");
  }
  writer cycle = {.arena = a};
  int listed = 0, at = r;
  do {
    const cursor *waiting = &run->cursors[at];
    at = waiting->peer;
    write_format(&cycle, "\n  %s, and waits for rank %d", describe_site(a, waiting->site),
                 run->cursors[at].site.rank->rank);
  } while (at != r && ++listed < MOST_LISTED);
  fail(a->context, PS_ERROR_PROOF, "deadlock: these ranks wait for each other in a cycle%s%s",
       writer_text(&cycle), at == r ? "" : "\n  and so on");
}

message_count verify_messages(arena *scratch, const ps_plan *plan) {
  size_t ranks = (size_t)plan->rank_count;
  strict_run run = {.scratch = scratch,
                    .plan = plan,
                    .messages = list_plan_messages(scratch, plan),
                    .index_of_rank = arena_ints(scratch, (size_t)plan->layout.pp, ABSENT),
                    .cursors = arena_alloc(scratch, ranks, sizeof *run.cursors)};
  int *moved = arena_ints(scratch, ranks, 0), moved_count = 0; /* the ranks that have yet to try again */
  bool *listed = arena_alloc(scratch, ranks, sizeof *listed);
  for (int r = 0; r < plan->rank_count; r++) run.index_of_rank[plan->ranks[r].rank] = r;
  for (int r = plan->rank_count - 1; r >= 0; r--) {
    run.cursors[r].site.rank = &plan->ranks[r];
    advance(&run, r);
    listed[moved[moved_count++] = r] = true;
  }
  while (moved_count) {
    int r = moved[moved_count - 1], peer = run.cursors[r].peer;
    if (!try_to_meet(&run, r))
      listed[moved[--moved_count]] = false;
    else if (!listed[peer])
      listed[moved[moved_count++] = peer] = true;
  }
  for (int r = 0; r < plan->rank_count; r++)
    if (run.cursors[r].site.message) explain_hang(&run, r);
  return run.count;
}
