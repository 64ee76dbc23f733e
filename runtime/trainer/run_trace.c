/* What ran, in Chrome's trace format: one complete event for each job, with a rank as a thread. */
#include <inttypes.h>

#include "runtime/trainer/run.h"
#include "runtime/transport/waiting.h"

typedef struct job_record {
  job done;
  int unused; /* so that no byte of a message is unset */
  job_times times;
} job_record;

typedef struct trace_stream {
  job_record *records; /* this step's; rank 0 has room for any rank's */
  int count;
  double origin;
  ps_output output;
  writer *out; /* on rank 0 */
} trace_stream;

static int job_count(const rank_run *run, int rank) {
  return rank_view_of(run->setup->plan, rank).position->jobs.count;
}

void open_trace(rank_run *run) {
  trace_stream *trace = run->trace = arena_alloc(run->arena, 1, sizeof *trace);
  int most = job_count(run, run->view.rank);
  for (int rank = 1; run->view.rank == 0 && rank < run->self->size; rank++)
    if (job_count(run, rank) > most) most = job_count(run, rank);
  trace->records = arena_alloc(run->arena, (size_t)most, sizeof *trace->records);
  if (run->view.rank) return;
  trace->output.path = run->setup->options.trace;
  trace->out = writer_open(run->arena, &trace->output);
  trace->out->file->may_be_lost = true;
  write_text(trace->out, "{\"displayTimeUnit\": \"ms\", \"traceEvents\": [");
  for (int rank = 0; rank < run->self->size; rank++)
    write_format(trace->out,
                 "%s\n{\"name\": \"thread_name\", \"ph\": \"M\", \"pid\": 0, \"tid\": %d, "
                 "\"args\": {\"name\": \"rank %d\"}}",
                 rank ? "," : "", rank, rank);
}

/* Ranks on one host share a clock. Across hosts, the moment at which all leave a collective has to do. */
void start_trace(rank_run *run) {
  int64_t latest = (int64_t)(1e9 * monotonic_seconds());
  link_maximum(&run->link, &latest, 1, "the start of the trace");
  run->trace->origin = run->self->local_size == run->self->size ? 1e-9 * (double)latest : monotonic_seconds();
}

void keep_job_times(void *user, int64_t step, job done, job_times times) {
  (void)step;
  trace_stream *trace = ((rank_run *)user)->trace;
  times.start -= trace->origin;
  times.end -= trace->origin;
  trace->records[trace->count++] = (job_record){done, 0, times};
}

static void write_event(writer *out, int rank, int64_t step, const job_record *r) {
  write_format(out, ",\n{\"name\": \"%s\", \"cat\": \"%s\", \"ph\": \"X\", \"pid\": 0, \"tid\": %d, ",
               job_type_name(r->done.type), job_is_message(r->done.type) ? "message" : "compute", rank);
  write_format(out, "\"ts\": %.3f, \"dur\": %.3f, ", 1e6 * r->times.start,
               1e6 * (r->times.end - r->times.start));
  write_format(out,
               "\"args\": {\"stage\": %d, \"micro_batch\": %d, \"step\": %" PRId64 ", \"waited\": %.3f}}",
               r->done.stage, r->done.micro_batch, step, 1e6 * r->times.waited);
}

void deliver_trace(rank_run *run, int64_t step) {
  trace_stream *trace = run->trace;
  int64_t size = sizeof *trace->records;
  group_at(run->self->world, "writing the trace", step, -1, -1);
  if (run->view.rank)
    link_send(&run->link, trace->records, job_count(run, run->view.rank) * size, 0, "job times");
  for (int rank = 0; trace->out && rank < run->self->size; rank++) {
    if (rank) link_recv(&run->link, trace->records, job_count(run, rank) * size, rank, "job times");
    for (int i = 0; i < job_count(run, rank); i++) write_event(trace->out, rank, step, &trace->records[i]);
  }
  trace->count = 0;
}

void close_trace(rank_run *run) {
  if (!run->trace->out) return;
  write_text(run->trace->out, "\n]}\n");
  writer_close(run->trace->out);
}
