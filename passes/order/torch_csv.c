#include "passes/order/torch_csv.h"

#include <string.h>
#include <strings.h>

#include "ir/base/file.h"

static const char *const letters[JOB_TYPE_COUNT] = {
    [JOB_FORWARD] = "F", [JOB_BACKWARD] = "B", [JOB_BACKWARD_B] = "I", [JOB_BACKWARD_W] = "W"};

/* Those of torch's compute_comms format. Messages are ordered afresh, and the others have no counterpart. */
static const char *const skipped_actions[] = {"SEND_F",          "RECV_F",      "SEND_B",      "RECV_B",
                                              "UNSHARD",         "RESHARD",     "REDUCE_GRAD", "WAIT_SEND_F",
                                              "WAIT_SEND_B",     "WAIT_RECV_F", "WAIT_RECV_B", "WAIT_UNSHARD",
                                              "WAIT_REDUCE_GRAD"};

/* No action holds any of these, so it does not matter which a spreadsheet chose between cells, or what it
 * quoted. An overlapped pair, (0F7;7B3)OVERLAP_F_B, thus reads as its two actions and a word to pass over. */
static const char separators[] = ",;|\t \r\n\"'()\xc2\xa0";

typedef struct csv_reader {
  const source *text;
  pipeline *p;
  int **offsets;
  bool row_is_open;
} csv_reader;

const char *torch_action(arena *a, job j) {
  return arena_format(a, "%d%s%d", j.stage, letters[j.type], j.micro_batch);
}

static bool is_word(const char *text, size_t length, const char *word) {
  return word && strlen(word) == length && strncasecmp(text, word, length) == 0;
}

/* -1 where there are no digits. It stops growing above every limit. */
static int read_number(const char **at) {
  int number = -1;
  for (; **at >= '0' && **at <= '9'; ++*at)
    if (number < MAX_STAGE_RUNS) number = (number < 0 ? 0 : number * 10) + (**at - '0');
  return number;
}

static noreturn void refuse_cell(const csv_reader *r, const char *cell, size_t length, const char *cause) {
  fail_at(r->p->arena->context, location_of_offset(r->text, (size_t)(cell - r->text->text)), "'%.*s' %s",
          (int)(length < 40 ? length : 40), cell, cause);
}

static void add_action(csv_reader *r, job j, const char *cell, size_t length) {
  pipeline *p = r->p;
  if (j.stage >= p->stage_count) p->stage_count = j.stage + 1;
  if (j.micro_batch >= p->micro_batches) p->micro_batches = j.micro_batch + 1;
  if (j.stage >= MAX_STAGES || j.micro_batch >= MAX_MICRO_BATCHES ||
      (int64_t)p->stage_count * p->micro_batches > MAX_STAGE_RUNS)
    refuse_cell(
        r, cell, length,
        arena_format(p->arena,
                     "is past the limit: at most %d stages, %d micro-batches, and %d in their product",
                     MAX_STAGES, MAX_MICRO_BATCHES, MAX_STAGE_RUNS));
  int rank = p->rank_count - r->row_is_open;
  if (p->stage_rank[j.stage] >= 0 && p->stage_rank[j.stage] != rank)
    refuse_cell(
        r, cell, length,
        arena_format(p->arena,
                     "is in the row of rank %d, but stage %d is on rank %d; a stage belongs to one row", rank,
                     j.stage, p->stage_rank[j.stage]));
  p->stage_rank[j.stage] = rank;
  p->rank_count = rank + 1;
  r->row_is_open = true;
  size_t count = (size_t)p->jobs[rank].count;
  r->offsets[rank] = arena_grow(p->arena, r->offsets[rank], count, sizeof(int));
  r->offsets[rank][count] = (int)(cell - r->text->text);
  add_job(p, j.type, j.stage, j.micro_batch);
}

static void read_cell(csv_reader *r, const char *cell, size_t length) {
  if (is_word(cell, length, "OVERLAP_F_B") || is_word(cell, length, "sep=")) return;
  const char *at = cell;
  int stage = read_number(&at);
  const char *kind = at;
  while (at < cell + length && (*at < '0' || *at > '9')) at++;
  size_t kind_length = (size_t)(at - kind);
  int micro_batch = read_number(&at);
  bool well_formed = stage >= 0 && at == cell + length;
  for (size_t i = 0; well_formed && i < sizeof skipped_actions / sizeof *skipped_actions; i++)
    if (is_word(kind, kind_length, skipped_actions[i])) return;
  if (well_formed && is_word(kind, kind_length, "BW"))
    refuse_cell(r, cell, length,
                "is in an older spelling of torch's; change each B to I, and then each BW to B");
  job_type type = 0;
  while (type < JOB_TYPE_COUNT && !is_word(kind, kind_length, letters[type])) type++;
  if (!well_formed || micro_batch < 0 || type == JOB_TYPE_COUNT)
    refuse_cell(r, cell, length,
                "is not an action. A cell holds a stage, then F, B, I or W, then a micro-batch, as in 2F5; "
                "the file has no titles");
  add_action(r, (job){type, stage, micro_batch, 0}, cell, length);
}

pipeline *read_torch_csv(arena *a, const char *path) {
  pipeline *p = arena_alloc(a, 1, sizeof *p);
  *p = (pipeline){.arena = a,
                  .stage_rank = arena_ints(a, MAX_STAGES, -1),
                  .jobs = arena_alloc(a, MAX_STAGES, sizeof *p->jobs)};
  csv_reader r = {source_read(a, path), p, arena_alloc(a, MAX_STAGES, sizeof *r.offsets), false};
  for (const char *at = r.text->text; *at;) {
    size_t length = strcspn(at, separators);
    if (length) read_cell(&r, at, length);
    if (*at == '\n') r.row_is_open = false;
    at += length ? length : 1;
  }
  check_written_schedule(p, r.text, r.offsets);
  return p;
}

void write_torch_csv(writer *out, const pipeline *p) {
  for (int rank = 0; rank < p->rank_count; rank++) {
    const char *separator = "";
    for (const job *j = p->jobs[rank].items; j < p->jobs[rank].items + p->jobs[rank].count; j++) {
      if (!job_computes(j->type)) continue;
      write_format(out, "%s%d%s%d", separator, j->stage, letters[j->type], j->micro_batch);
      separator = ",";
    }
    write_text(out, "\n");
  }
}
