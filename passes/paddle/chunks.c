/* Which of a rank's chunks each op belongs to. */
#include "ir/paddle/dialect.h"
#include "passes/paddle/prepare.h"

enum { NO_CHUNK = -1 };

int paddle_chunk_count(const module *m) {
  int64_t last = NO_CHUNK;
  for (int i = 0; i < m->op_count; i++) {
    int64_t chunk = paddle_chunk_id(&m->ops[i]);
    if (chunk > last) last = chunk;
  }
  return last < MAX_STAGES ? (int)last + 1 : MAX_STAGES + 1;
}

/* With room for two more at the end. */
static int *read_stated(arena *a, const module *m, const role *roles, int chunks) {
  int *stated = arena_ints(a, (size_t)m->op_count + 2, NO_CHUNK);
  for (int i = 0; i < m->op_count; i++) {
    int64_t chunk = paddle_chunk_id(&m->ops[i]);
    if (chunk >= chunks && roles[i] != ROLE_OPTIMIZE)
      fail_at(a->context, op_location(m, &m->ops[i]), "%s has chunk_id %lld, but --chunks is %d",
              m->ops[i].name, (long long)chunk, chunks);
    if (chunk < chunks) stated[i] = i && paddle_hides_attrs(&m->ops[i]) ? stated[i - 1] : (int)chunk;
  }
  return stated;
}

/* Paddle's rule: what both neighbours state, or else what the next two do. */
static int by_neighbours(const int *stated, int i) {
  int previous = i ? stated[i - 1] : NO_CHUNK, next = stated[i + 1];
  return previous == next || next == stated[i + 2] ? next : NO_CHUNK;
}

/* Where Paddle gives up, an op joins its first user of the same role, or else the op of its role before it.
 */
int *paddle_find_chunks(arena *a, const module *m, const role *roles, int chunks) {
  if (!paddle_chunk_count(m))
    fail_at(a->context, (location){.source = m->source},
            "this schedule has %d chunks a rank, but no op has a chunk_id%s", chunks,
            is_paddle_json(m) ? "; Paddle drops it from JSON, so give the printed text" : "");
  const int *stated = read_stated(a, m, roles, chunks);
  int *found = arena_ints(a, (size_t)m->op_count, NO_CHUNK);
  for (int i = m->op_count - 1; i >= 0; i--) {
    const op *o = &m->ops[i];
    int sure = stated[i] != NO_CHUNK ? stated[i] : by_neighbours(stated, i);
    if (sure != NO_CHUNK) found[i] = sure;
    for (int k = 0; k < o->arg_count && found[i] != NO_CHUNK; k++) {
      int v = op_args(m, o)[k];
      if (v != NO_VALUE && roles[m->values[v].op] == roles[i]) found[m->values[v].op] = found[i];
    }
  }
  int latest[] = {[ROLE_FORWARD] = 0, [ROLE_BACKWARD] = chunks - 1, [ROLE_OPTIMIZE] = 0};
  for (int i = 0; i < m->op_count; i++) {
    if (found[i] == NO_CHUNK) found[i] = latest[roles[i]];
    latest[roles[i]] = found[i];
  }
  return found;
}
