/* Turns each sub-program into a routine: instructions with their kernels and addresses, and the waits for
 * messages put just before the first use of what they carry. */
#include <string.h>

#include "ir/base/name_map.h"
#include "ir/dialect.h"
#include "runtime/interpreter/host_kernels.h"
#include "runtime/interpreter/interpreter_state.h"
#include "runtime/system/host_resources.h"

/* The tensors of one kind, while they are gathered. */
typedef struct tensor_list {
  rank_tensors *tensors;
  name_map indices;
  slot *slots;
} tensor_list;

typedef struct loader {
  interpreter *it;
  arena *scratch;
  tensor_list parameters, states, inputs, outputs;
  int **pigeonholes; /* [sub-program][op] */
  name_map kept;     /* the pigeonhole of each received value that is kept, by its shared name */
  name_map taken;    /* the shared names that some sub-program takes */
  bool *peers;

  /* Of the sub-program in hand. */
  const module *m;
  const slot *slots;
  routine *routine;
  int *arriving;    /* for each value, the pigeonhole to await before it is read; or NO_INDEX */
  int *leaving;     /* likewise, before it is written; its earlier sends follow in `sent_before` */
  int *sent_before; /* for each send's pigeonhole */
} loader;

static const char *shared_name(const module *m, const op *o) { return m->dialect->shared_name(m, o); }

static int list_tensor(loader *l, tensor_list *list, const char *name, const op *o, int v) {
  rank_tensors *tensors = list->tensors;
  int index = name_map_add(&list->indices, name, tensors->count);
  if (index < tensors->count) return index;
  tensors->items = arena_grow(l->it->arena, tensors->items, (size_t)index, sizeof *tensors->items);
  list->slots = arena_grow(l->scratch, list->slots, (size_t)index, sizeof *list->slots);
  tensors->items[index] = (rank_tensor){.name = name, .type = value_type(l->m, v), .module = l->m, .op = o};
  list->slots[index] = l->slots[v];
  return tensors->count++;
}

static void select_program(loader *l, int p) {
  l->m = l->it->options.rank->programs[p].body;
  l->slots = l->it->memory->slots[p];
  l->routine = &l->it->routines[p];
}

/* Finds what the sub-programs share: parameters, states, and received values that are kept for later jobs. */
static void survey_program(loader *l, int p) {
  select_program(l, p);
  const module *m = l->m;
  int *pigeonholes = l->pigeonholes[p] = arena_ints(l->scratch, (size_t)m->op_count, NO_INDEX);
  for (int i = 0; i < m->op_count; i++) {
    const op *o = &m->ops[i];
    if (o->kind == OP_PARAM) list_tensor(l, &l->parameters, shared_name(m, o), o, o->first_result);
    if (o->kind == OP_STATE) list_tensor(l, &l->states, shared_name(m, o), o, o->first_result);
    if (o->traits & (TRAIT_SENDS | TRAIT_RECEIVES)) pigeonholes[i] = l->it->pigeonhole_count++;
    if (o->traits & TRAIT_TAKES) name_map_add(&l->taken, shared_name(m, o), 0);
    if (!(o->traits & TRAIT_KEEPS)) continue;
    int maker = m->values[op_args(m, o)[0]].op;
    if (pigeonholes[maker] != NO_INDEX) name_map_add(&l->kept, shared_name(m, o), pigeonholes[maker]);
  }
}

static instruction *add_instruction(loader *l, instruction_kind kind, const op *o, int index) {
  routine *r = l->routine;
  r->instructions =
      arena_grow(l->it->arena, r->instructions, (size_t)r->instruction_count, sizeof *r->instructions);
  instruction *added = &r->instructions[r->instruction_count++];
  *added = (instruction){.kind = kind, .index = index, .first_operand = r->operand_count, .op = o};
  return added;
}

static void add_slot(loader *l, instruction *to, slot s) {
  routine *r = l->routine;
  r->slots = arena_grow(l->scratch, r->slots, (size_t)r->operand_count, sizeof *r->slots);
  r->slots[r->operand_count++] = s;
  to->operand_count++;
}

static void add_operand(loader *l, instruction *to, int v) { add_slot(l, to, l->slots[v]); }

static instruction *add_whole_op(loader *l, instruction_kind kind, const op *o, int index) {
  instruction *added = add_instruction(l, kind, o, index);
  for (int i = 0; i < o->arg_count; i++) add_operand(l, added, op_args(l->m, o)[i]);
  for (int i = 0; i < o->result_count; i++) add_operand(l, added, o->first_result + i);
  return added;
}

static void add_await(loader *l, int *pigeonhole) {
  if (*pigeonhole != NO_INDEX) add_instruction(l, INSTRUCTION_AWAIT, NULL, *pigeonhole);
  *pigeonhole = NO_INDEX;
}

/* The index in `list` of the parameter or state that the value stands for, or NO_INDEX. */
static int index_in(const loader *l, const tensor_list *list, int v) {
  const op *maker = value_op(l->m, v);
  if (!(maker->traits & (TRAIT_NAMED | TRAIT_TAKES))) return NO_INDEX;
  return name_map_get(&list->indices, shared_name(l->m, maker));
}

static bool writes_argument(const op *o, int i) {
  if (op_accumulates(o)) return i == o->arg_count - 1;
  return (o->traits & TRAIT_UPDATES) && (i == 0 || i >= 4);
}

/* The instruction before it, if that is an update which shares with it the scale, the rate and nothing else.
 */
static instruction *find_joinable(const loader *l, const op *o) {
  const routine *r = l->routine;
  instruction *last = r->instruction_count ? &r->instructions[r->instruction_count - 1] : NULL;
  if (!l->it->options.device->table->join_updates || o->kind != OP_ADAMW || !last ||
      last->kind != INSTRUCTION_KERNEL || last->op->kind != OP_ADAMW)
    return NULL;
  for (int i = 0; i < last->operand_count; i++)
    for (int k = 0; k < o->arg_count; k++) {
      slot earlier = r->slots[last->first_operand + i], later = l->slots[op_args(l->m, o)[k]];
      bool is_common = i % o->arg_count == k && (k == 2 || k == 3);
      if (is_common != (earlier.frame == later.frame && earlier.offset == later.offset)) return NULL;
    }
  return last;
}

static void add_kernel(loader *l, const op *o) {
  const int *args = op_args(l->m, o);
  int state = op_accumulates(o) ? index_in(l, &l->states, args[o->arg_count - 1]) : NO_INDEX;
  if (op_accumulates(o) && state == NO_INDEX)
    fail_at(l->scratch->context, op_location(l->m, o), "%s must add to a `state`", o->name);
  int assigned = o->kind == OP_ASSIGN ? index_in(l, &l->parameters, args[0]) : NO_INDEX;
  if (assigned != NO_INDEX) l->it->parameters.items[assigned].is_copy = true;
  device *d = l->it->options.device;
  kernel prepared = o->kind == OP_OPAQUE     ? host_prepare(d, l->m, o)
                    : o->traits & TRAIT_MESH ? mesh_prepare(l->it->mesh, d, l->m, o)
                                             : d->table->prepare(d, l->m, o);
  instruction *earlier = find_joinable(l, o);
  if (earlier && d->table->join_updates(earlier->kernel, prepared))
    for (int i = 0; i < o->arg_count; i++) add_operand(l, earlier, args[i]);
  else
    add_whole_op(l, INSTRUCTION_KERNEL, o, state)->kernel = prepared;
}

static void add_message(loader *l, const op *o, int pigeonhole) {
  interpreter *it = l->it;
  const ps_plan *plan = it->options.plan;
  bool sends = o->traits & TRAIT_SENDS;
  int v = sends ? op_args(l->m, o)[0] : o->first_result;
  message_address address = l->m->dialect->address(l->m, o);
  int peer = address.peer >= 0 && address.peer < plan->stage_count ? plan->stage_rank[address.peer] : -1;
  if (!it->options.group || peer < 0 || peer >= ps_group_size(it->options.group) ||
      peer == it->options.rank->rank)
    fail_at(l->scratch->context, op_location(l->m, o), "%s: stage %d is not on another rank", o->name,
            address.peer);
  l->peers[peer] = true;
  const type *t = value_type(l->m, v);
  message *made = arena_alloc(it->arena, 1, sizeof *made);
  made->operation = (operation){.kind = sends ? OPERATION_SEND : OPERATION_RECV,
                                .dtype = t->dtype,
                                .peer = peer,
                                .count = type_count(t)};
  made->what = arena_format(it->arena, "%%%s (%s)", address.tag ? address.tag : l->m->values[v].name,
                            describe_type(l->scratch, t));
  add_whole_op(l, INSTRUCTION_POST, o, pigeonhole)->message = made;
  if (sends) l->sent_before[pigeonhole] = l->leaving[v];
  (sends ? l->leaving : l->arriving)[v] = pigeonhole;
  if (!sends) return;
  routine *r = l->routine;
  r->sends = arena_grow(it->arena, r->sends, (size_t)r->send_count, sizeof *r->sends);
  r->sends[r->send_count++] = pigeonhole;
}

/* A value may have been sent more than once. */
static void await_sends_of(loader *l, int v) {
  for (; l->leaving[v] != NO_INDEX; l->leaving[v] = l->sent_before[l->leaving[v]])
    add_instruction(l, INSTRUCTION_AWAIT, NULL, l->leaving[v]);
}

static void add_outputs(loader *l, const op *o) {
  for (int i = 0; i < o->arg_count; i++) {
    int v = op_args(l->m, o)[i];
    const op *maker = value_op(l->m, v);
    const char *name = l->m->values[v].name ? l->m->values[v].name : shared_name(l->m, maker);
    int listed = l->it->outputs.count, index = list_tensor(l, &l->outputs, name, o, v);
    if (index == listed) add_operand(l, add_instruction(l, INSTRUCTION_OUTPUT, o, index), v);
  }
}

static void add_op(loader *l, const op *o, int pigeonhole) {
  const module *m = l->m;
  for (int i = 0; i < o->arg_count && !(o->traits & TRAIT_KEEPS); i++) {
    add_await(l, &l->arriving[op_args(m, o)[i]]);
    if (writes_argument(o, i)) await_sends_of(l, op_args(m, o)[i]);
  }
  switch (o->kind) {
    case OP_SEND:
    case OP_RECV: add_message(l, o, pigeonhole); break;
    case OP_TAKE: l->arriving[o->first_result] = name_map_get(&l->kept, shared_name(m, o)); break;
    case OP_OUTPUT: add_outputs(l, o); break;
    case OP_SUM_REPLICAS: break; /* it is in a bucket */
    case OP_REPORT:
      l->it->term_count = o->arg_count;
      l->it->tallies = arena_alloc(l->it->arena, (size_t)o->arg_count, sizeof *l->it->tallies);
      add_whole_op(l, INSTRUCTION_REPORT, o, NO_INDEX);
      break;
    case OP_INPUT:
      add_whole_op(l, INSTRUCTION_INPUT, o,
                   list_tensor(l, &l->inputs, shared_name(m, o), o, o->first_result));
      break;
    default:
      if (!interpreter_runs_itself(o)) add_kernel(l, o);
  }
}

/* What has not been read by the end of the job is awaited then, unless it was received for a later job. */
static void await_the_rest(loader *l) {
  const module *m = l->m;
  for (const op *o = m->ops; o < m->ops + m->op_count; o++) {
    if (!(o->traits & TRAIT_KEEPS)) continue;
    int v = op_args(m, o)[0];
    if ((value_op(m, v)->traits & TRAIT_RECEIVES) && name_map_get(&l->taken, shared_name(m, o)) >= 0)
      l->arriving[v] = NO_INDEX;
  }
  for (int v = 0; v < m->value_count; v++) add_await(l, &l->arriving[v]);
}

static void add_bucket(loader *l, int index) {
  const gradient_bucket *b = &l->it->buckets.items[index];
  instruction *added = add_instruction(l, INSTRUCTION_BUCKET, NULL, index);
  for (int i = 0; i < b->count; i++) {
    const op *state = value_op(b->body, op_args(b->body, b->sums[i])[0]);
    const char *name = shared_name(b->body, state);
    int number = name_map_get(&l->states.indices, name);
    if (number < 0)
      fail_at(l->scratch->context, op_location(b->body, state), "%s must be a `state` to be summed", name);
    add_slot(l, added, l->states.slots[number]);
  }
}

/* The first bucket from `index` on that starts in this sub-program; or their count. */
static int next_bucket(const interpreter *it, int p, int index) {
  while (index < it->buckets.count &&
         plan_program_index(it->options.plan, it->options.rank->jobs.items[it->buckets.items[index].job]) !=
             p)
    index++;
  return index;
}

static void translate_program(loader *l, int p) {
  select_program(l, p);
  l->routine->body = l->m;
  l->arriving = arena_ints(l->scratch, (size_t)l->m->value_count, NO_INDEX);
  l->leaving = arena_ints(l->scratch, (size_t)l->m->value_count, NO_INDEX);
  const gradient_buckets *buckets = &l->it->buckets;
  for (int i = 0, b = next_bucket(l->it, p, 0); i < l->m->op_count; i++) {
    add_op(l, &l->m->ops[i], l->pigeonholes[p][i]);
    for (; b < buckets->count && buckets->items[b].after_op == i; b = next_bucket(l->it, p, b + 1))
      add_bucket(l, b);
  }
  await_the_rest(l);
}

static void resolve_operands(interpreter *it, loans lent, routine *r) {
  r->operands = arena_alloc(it->arena, (size_t)r->operand_count, sizeof *r->operands);
  for (int i = 0; i < r->operand_count; i++) {
    if (r->slots[i].frame == NO_FRAME) {
      r->operands[i] = fixed_address(it, lent, r->slots[i]);
      continue;
    }
    r->moving = arena_grow(it->arena, r->moving, (size_t)r->moving_count, sizeof *r->moving);
    r->moving[r->moving_count++] = (moving_operand){i, r->slots[i]};
  }
  r->slots = NULL;
}

static void resolve_buffers(interpreter *it, loans lent, const tensor_list *list) {
  for (int i = 0; i < list->tensors->count; i++)
    list->tensors->items[i].buffer = fixed_address(it, lent, list->slots[i]);
}

static int64_t largest_of(rank_tensors tensors, int64_t largest) {
  for (int i = 0; i < tensors.count; i++)
    if (type_bytes(tensors.items[i].type) > largest) largest = type_bytes(tensors.items[i].type);
  return largest;
}

static void start_device(loader *l) {
  interpreter *it = l->it;
  device *d = it->options.device;
  const interpreter *lender = it->options.lender;
  loans lent = {0};
  borrow_tensors(l->scratch, &lent, it->parameters, l->parameters.slots,
                 lender ? lender->parameters : it->options.lent);
  borrow_tensors(l->scratch, &lent, it->states, l->states.slots, lender ? lender->states : it->options.lent);
  it->borrowed_bytes = settle_loans(&lent);
  int64_t bytes = it->memory->peak_bytes - it->borrowed_bytes;
  if (!d->stream) require_host_memory(it->arena, bytes, bytes);
  it->base = d->table->start(d, bytes);
  for (int p = 0; p < it->options.rank->program_count; p++) resolve_operands(it, lent, &it->routines[p]);
  resolve_buffers(it, lent, &l->parameters);
  resolve_buffers(it, lent, &l->states);
  if (d->stream)
    it->staging = arena_alloc(it->arena, (size_t)largest_of(it->inputs, largest_of(it->outputs, 1)), 1);
}

static const routine *routine_of_job(const interpreter *it, int j) {
  int index = plan_program_index(it->options.plan, it->options.rank->jobs.items[j]);
  return index < 0 ? NULL : &it->routines[index];
}

static void list_due_sends(interpreter *it) {
  int job_count = it->options.rank->jobs.count;
  it->first_due = arena_ints(it->arena, (size_t)job_count + 1, NO_INDEX);
  it->next_due = arena_ints(it->arena, (size_t)job_count, NO_INDEX);
  for (int j = job_count - 1; j >= 0; j--) {
    const routine *r = routine_of_job(it, j);
    if (!r || !r->send_count) continue;
    it->next_due[j] = it->first_due[it->memory->awaited_before[j]];
    it->first_due[it->memory->awaited_before[j]] = j;
  }
}

/* Goes through a step without running it, to find the most messages that it has in flight. */
static int most_in_flight(loader *l) {
  const interpreter *it = l->it;
  const job_list *jobs = &it->options.rank->jobs;
  bool *occupied = arena_alloc(l->scratch, (size_t)it->memory->micro_batches, (size_t)it->pigeonhole_count);
  int now = 0, most = 0;
  for (int j = 0; j < jobs->count; j++) {
    for (int due = it->first_due[j]; due != NO_INDEX; due = it->next_due[due])
      now -= routine_of_job(it, due)->send_count;
    const routine *r = routine_of_job(it, j);
    bool *row = occupied + (size_t)jobs->items[j].micro_batch * (size_t)it->pigeonhole_count;
    for (int i = 0; r && i < r->instruction_count; i++) {
      const instruction *next = &r->instructions[i];
      if (next->kind == INSTRUCTION_POST) row[next->index] = next->message->operation.kind == OPERATION_RECV;
      if (next->kind == INSTRUCTION_POST && ++now > most) most = now;
      if (next->kind == INSTRUCTION_AWAIT) now -= row[next->index];
      if (next->kind == INSTRUCTION_AWAIT) row[next->index] = false;
    }
  }
  return most;
}

/* A step that fails leaves messages in flight, which must be given up before their buffers are freed. */
static void abandon_step(void *argument) {
  const interpreter *it = argument;
  if (it->is_running) group_abandon(it->options.group);
}

static void prepare_messages(loader *l) {
  interpreter *it = l->it;
  ps_group *group = it->options.group;
  it->tasks = arena_alloc(it->arena, (size_t)it->memory->micro_batches * (size_t)it->pigeonhole_count,
                          sizeof *it->tasks);
  list_due_sends(it);
  if (!group) return;
  ps_group_set_stream(group, it->options.device->stream);
  group_reserve(group, most_in_flight(l) + it->buckets.count + 1, it->buckets.count ? BUCKET_SUMS : 1);
  group_warm_up(group, l->peers);
  arena_defer(it->options.device->arena, abandon_step, it);
}

interpreter *interpreter_load(arena *a, const interpreter_options *options) {
  const rank_plan *rank = options->rank;
  interpreter *it = arena_alloc(options->device->arena, 1, sizeof *it);
  *it = (interpreter){.arena = a, .options = *options, .memory = rank->memory};
  it->mesh = mesh_join(a, &options->plan->layout, options->group);
  it->options.group = mesh_pipeline(it->mesh);
  it->buckets = find_gradient_buckets(a, options->plan, rank);
  mesh_prepare_buckets(it->mesh, it->buckets);
  it->routines = arena_alloc(a, (size_t)rank->program_count, sizeof *it->routines);
  arena *scratch = arena_new(a);
  name_map empty = {.arena = scratch};
  loader l = {.it = it,
              .scratch = scratch,
              .parameters = {&it->parameters, empty, NULL},
              .states = {&it->states, empty, NULL},
              .inputs = {&it->inputs, empty, NULL},
              .outputs = {&it->outputs, empty, NULL},
              .pigeonholes = arena_alloc(scratch, (size_t)rank->program_count, sizeof *l.pigeonholes),
              .kept = empty,
              .taken = empty,
              .peers = arena_alloc(scratch, options->group ? (size_t)ps_group_size(options->group) : 0,
                                   sizeof(bool))};
  for (int p = 0; p < rank->program_count; p++) survey_program(&l, p);
  l.sent_before = arena_ints(scratch, (size_t)it->pigeonhole_count, NO_INDEX);
  for (int p = 0; p < rank->program_count; p++) translate_program(&l, p);
  it->written_in = arena_alloc(a, (size_t)it->states.count, sizeof *it->written_in);
  start_device(&l);
  prepare_messages(&l);
  arena_free(scratch);
  return it;
}
