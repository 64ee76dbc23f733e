/* The model for per-rank plans, which keep Paddle's order. A rank issues its jobs without waiting. Each
 * stream and each ring is a queue: a message starts when those before it in both have ended, and ends when
 * its partner has started too. Computing is one more queue, which stops at the first use of a received value;
 * a send waits for the computing that was issued before it.
 *
 * These waits form a graph, and the plan can hang exactly if that has a cycle. */
#include "ir/base/name_map.h"
#include "ir/paddle/dialect.h"
#include "passes/verifier/rings.h"
#include "passes/verifier/verify.h"

enum { NO_NODE = -1 };
typedef enum wait_kind { ON_STREAM, ON_RING, ON_COMPUTING, WAIT_KINDS } wait_kind;

/* The first nodes are the messages. Each of the others is a stop of the computing queue: it waits ON_STREAM
 * for a receive, and ON_COMPUTING for the stop before it. */
typedef struct node {
  int waits[WAIT_KINDS];
} node;

/* One thing that a sub-program does, as far as the queues go. */
typedef struct step {
  enum { ISSUE, USE_OWN, USE_TAKEN, KEEP_OWN } kind;
  int message; /* among the sub-program's */
  int number;  /* of the stream, or of the name that a received value is handed on under */
} step;

typedef struct step_list {
  step *items;
  int count;
} step_list;

typedef struct queue_graph {
  arena *a;
  const ps_plan *plan;
  ring_traffic traffic;
  node *nodes;
  int node_count, issued;
  bool hides_messages;

  /* Of the rank being read. */
  name_map streams, received_names;
  int *stream_tails, *ring_tails, last_stop;
  int *received; /* [name * micro-batches + micro-batch]: a message */
} queue_graph;

static int number_of(name_map *names, const char *name) {
  return name_map_add(names, name, (int)names->count);
}

static void add_step(arena *a, step_list *list, step added) {
  list->items = arena_grow(a, list->items, (size_t)list->count, sizeof added);
  list->items[list->count++] = added;
}

static void name_received_values(queue_graph *g, const module *m) {
  for (const op *o = m->ops; o < m->ops + m->op_count; o++) {
    if ((o->traits & TRAIT_KEEPS) && (value_op(m, op_args(m, o)[0])->traits & TRAIT_RECEIVES))
      number_of(&g->received_names, m->dialect->shared_name(m, o));
    g->hides_messages |= is_paddle(m) && paddle_details(o)->hides_message;
  }
}

static step_list list_steps(queue_graph *g, const module *m) {
  step_list steps = {0};
  step *uses =
      arena_alloc(g->a, (size_t)m->value_count, sizeof *uses); /* ISSUE, where a use waits for nothing */
  int messages = 0;
  for (const op *o = m->ops; o < m->ops + m->op_count; o++) {
    for (int k = 0; k < o->arg_count; k++) {
      step *use = op_args(m, o)[k] == NO_VALUE ? NULL : &uses[op_args(m, o)[k]];
      if (!use || use->kind == ISSUE) continue;
      if (!(o->traits & TRAIT_KEEPS)) {
        add_step(g->a, &steps, *use);
        use->kind = ISSUE;
      } else if (use->kind == USE_OWN) {
        int name = number_of(&g->received_names, m->dialect->shared_name(m, o));
        add_step(g->a, &steps, (step){KEEP_OWN, use->message, name});
      }
    }
    int name = o->traits & TRAIT_TAKES ? name_map_get(&g->received_names, m->dialect->shared_name(m, o)) : -1;
    if (name >= 0) uses[o->first_result] = (step){USE_TAKEN, 0, name};
    if (o->traits & TRAIT_RECEIVES) uses[o->first_result] = (step){USE_OWN, messages, 0};
    if (o->traits & (TRAIT_SENDS | TRAIT_RECEIVES))
      add_step(g->a, &steps, (step){ISSUE, messages++, number_of(&g->streams, op_stream(o))});
  }
  return steps;
}

static int add_node(queue_graph *g, node added) {
  g->nodes = arena_grow(g->a, g->nodes, (size_t)g->node_count, sizeof added);
  g->nodes[g->node_count] = added;
  return g->node_count++;
}

static void stop_for(queue_graph *g, int receive) {
  if (receive != NO_MESSAGE) g->last_stop = add_node(g, (node){{receive, NO_NODE, g->last_stop}});
}

/* Stream 0 is the one that computes. */
static void issue(queue_graph *g, int stream) {
  int i = g->issued++;
  const ring_message *item = &g->traffic.items[i];
  bool follows_computing = item->site.message->sends || stream == 0;
  g->nodes[i] = (node){
      {g->stream_tails[stream], g->ring_tails[item->ring], follows_computing ? g->last_stop : NO_NODE}};
  g->stream_tails[stream] = g->ring_tails[item->ring] = i;
  if (stream == 0) stop_for(g, i);
}

static void add_rank(queue_graph *g, const rank_plan *rank) {
  size_t micro_batches = (size_t)g->plan->layout.micro_batches;
  g->streams = g->received_names = (name_map){.arena = g->a};
  number_of(&g->streams, COMPUTE_STREAM);
  step_list *steps = arena_alloc(g->a, (size_t)rank->program_count, sizeof *steps);
  for (int p = 0; p < rank->program_count; p++) name_received_values(g, rank->programs[p].body);
  for (int p = 0; p < rank->program_count; p++) steps[p] = list_steps(g, rank->programs[p].body);
  g->stream_tails = arena_ints(g->a, g->streams.count, NO_NODE);
  g->received = arena_ints(g->a, g->received_names.count * micro_batches, NO_MESSAGE);
  g->last_stop = NO_NODE;
  int first_of_rank = g->issued;
  for (const job *j = rank->jobs.items; j < rank->jobs.items + rank->jobs.count; j++) {
    const step_list *list = &steps[plan_program_index(g->plan, *j)];
    int first = g->issued;
    for (const step *s = list->items; s != NULL && s < list->items + list->count; s++) {
      size_t name = (size_t)s->number * micro_batches + (size_t)j->micro_batch;
      switch (s->kind) {
        case ISSUE: issue(g, s->number); break;
        case USE_OWN: stop_for(g, first + s->message); break;
        case USE_TAKEN: stop_for(g, g->received[name]); break;
        case KEEP_OWN: g->received[name] = first + s->message; break;
      }
    }
  }
  for (int i = first_of_rank; i < g->issued; i++) g->ring_tails[g->traffic.items[i].ring] = NO_NODE;
}

/* A node on the search's path, and how many of its waits have been followed: its own, then its partner's. */
typedef struct visit {
  int node, followed;
} visit;

static int partner_of(const queue_graph *g, int n) {
  return n < g->traffic.count ? g->traffic.items[n].partner : NO_NODE;
}

static const char *describe_wait(const queue_graph *g, visit v) {
  int wait = v.followed - 1, blocked = wait < WAIT_KINDS ? v.node : partner_of(g, v.node);
  message_site site = g->traffic.items[blocked].site;
  const char *reason = wait % WAIT_KINDS == ON_STREAM
                           ? arena_format(g->a, "on the stream %s", op_stream(site.message->op))
                       : wait % WAIT_KINDS == ON_RING ? "on its ring"
                                                      : "for the computing that needs it";
  const char *own = describe_site(g->a, g->traffic.items[v.node].site);
  if (blocked == v.node) return arena_format(g->a, "\n  %s, which waits %s behind:", own, reason);
  return arena_format(g->a, "\n  %s, and waits for rank %d:\n  %s, which waits %s behind:", own,
                      site.rank->rank, describe_site(g->a, site), reason);
}

static noreturn void explain_cycle(const queue_graph *g, const visit *path, int length, int again) {
  enum { MOST_LISTED = 12 };
  int start = length - 1, listed = 0;
  while (path[start].node != again && partner_of(g, path[start].node) != again) start--;
  writer cycle = {.arena = g->a};
  for (int i = start; i < length; i++)
    if (path[i].node < g->traffic.count && listed++ < MOST_LISTED)
      write_text(&cycle, describe_wait(g, path[i]));
  fail(g->a->context, PS_ERROR_PROOF,
       "deadlock: with one in-order queue per stream and ring, these messages wait for each other in a "
       "cycle%s\n  %s",
       writer_text(&cycle), listed > MOST_LISTED ? "and so on" : "the first of these");
}

static void refuse_cycles(const queue_graph *g) {
  enum { UNSEEN, ON_PATH, CLEAR };
  char *states = arena_alloc(g->a, (size_t)g->node_count, 1);
  visit *path = arena_alloc(g->a, (size_t)g->node_count, sizeof *path);
  for (int root = 0; root < g->traffic.count; root++) {
    int length = 0;
    if (states[root] == UNSEEN) path[length++] = (visit){root, 0};
    while (length) {
      visit *v = &path[length - 1];
      int partner = partner_of(g, v->node), wait = v->followed++;
      bool done = wait == (partner == NO_NODE ? 1 : 2) * WAIT_KINDS;
      states[v->node] = states[partner == NO_NODE ? v->node : partner] = done ? CLEAR : ON_PATH;
      length -= done;
      int next = done ? NO_NODE : g->nodes[wait < WAIT_KINDS ? v->node : partner].waits[wait % WAIT_KINDS];
      if (next == NO_NODE || states[next] == CLEAR) continue;
      if (states[next] == ON_PATH) explain_cycle(g, path, length, next);
      path[length++] = (visit){next, 0};
    }
  }
}

message_count verify_queues(arena *scratch, const ps_plan *plan) {
  queue_graph g = {.a = scratch, .plan = plan, .traffic = match_by_ring(scratch, plan)};
  message_count count = {0};
  g.nodes = arena_grow(scratch, NULL, 0, sizeof *g.nodes);
  g.ring_tails = arena_ints(scratch, (size_t)g.traffic.ring_count, NO_NODE);
  for (int i = 0; i < g.traffic.count; i++) {
    add_node(&g, (node){{0}});
    count.unchecked += g.traffic.items[i].partner == NO_MESSAGE;
    count.matched += g.traffic.items[i].partner > i;
  }
  for (int r = 0; r < plan->rank_count; r++) add_rank(&g, &plan->ranks[r]);
  if (g.hides_messages && plan->rank_count > 1)
    fail(scratch->context, PS_ERROR_PROOF,
         "a send or receive lies inside an if or a loop, so whether it happens depends on the data; no proof "
         "is possible");
  refuse_cycles(&g);
  return count;
}
