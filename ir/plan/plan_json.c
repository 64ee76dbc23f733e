#include "ir/plan/plan_json.h"
#include <inttypes.h>
#include <string.h>
#include "ir/base/name_map.h"
#include "ir/plan/program_facts.h"

#include "ir/dialect.h"
#include "ir/mesh_ops.h"

static void write_job(writer *out, job j) {
  write_text(out, "{\"type\": \"");
  write_text(out, job_piece_name(out->arena, j.type, j.piece));
  write_text(out, "\", \"stage\": ");
  write_int(out, j.stage);
  write_text(out, ", \"micro_batch_id\": ");
  write_int(out, j.micro_batch);
  write_text(out, "}");
}

static void write_rank(writer *out, const ps_plan *plan, const rank_plan *rank) {
  write_format(out, "{\"rank\": %d, \"stages\": [", rank->rank);
  for (int s = 0, listed = 0; s < plan->stage_count; s++)
    if (plan->stage_rank[s] == rank->rank) write_format(out, "%s%d", listed++ ? ", " : "", s);
  write_text(out, "], \"peak_bytes\": ");
  if (rank->peak_bytes < 0)
    write_text(out, "null");
  else
    write_int(out, rank->peak_bytes);
  for (int i = 0; i < rank->external_count; i++) {
    write_text(out, i ? ", " : ", \"external_inputs\": [");
    write_json_string(out, rank->externals[i]);
  }
  write_text(out, rank->external_count ? "], \"jobs\": [" : ", \"jobs\": [");
  for (int i = 0; i < rank->jobs.count; i++) {
    write_text(out, i ? ",\n   " : "\n   ");
    write_job(out, rank->jobs.items[i]);
  }
  write_text(out, "]}");
}

static void write_module(writer *out, const module *m) {
  writer *text = writer_open_string(arena_new(out->arena), out);
  m->dialect->print(text, m);
  writer_close(text);
  arena_free(text->arena);
}

static void write_source(writer *out, const ps_plan *plan) {
  writer printed = {.arena = arena_new(out->arena)};
  if (plan->source_module) plan->source_module->dialect->print(&printed, plan->source_module);
  const char *text = plan->source_module ? writer_text(&printed) : plan->source_text->text;
  write_format(out,
               ",\n \"source_checksum\": \"%016" PRIx64 "\",\n \"source\": ", name_hash(text, strlen(text)));
  write_json_string(out, text);
  arena_free(printed.arena);
}

static void write_model(writer *out, const model_files *model) {
  write_text(out, ",\n \"model\": {\"config\": ");
  write_json_string(out, model->config->text);
  if (model->folder) {
    write_text(out, ", \"folder\": ");
    write_json_string(out, model->folder);
  }
  write_text(out, "}");
}

/* Positions among the source ops, each just after communication that may overlap. */
static void write_cut_points(writer *out, const sub_program *program) {
  const module *m = program->body;
  if (program->piece || (program->type != JOB_FORWARD && program->type != JOB_BACKWARD)) return;
  for (int i = 0, position = 0, listed = 0; i < m->op_count; i++) {
    position += m->ops[i].origin != NO_OP;
    if (!(m->ops[i].traits & TRAIT_MAY_OVERLAP) || position >= program->source_op_count) continue;
    write_text(out, listed++ ? ", " : "], \"cut_points\": [");
    write_int(out, position);
  }
}

static void write_program(writer *out, const ps_plan *plan, const sub_program *program) {
  const module *m = program->body;
  write_format(out, "{\"stage\": %d, \"type\": \"%s\", \"inputs\": [", program->stage,
               job_piece_name(out->arena, program->type, program->piece));
  for (int i = 0, listed = 0; i < m->op_count; i++) {
    if (!(m->ops[i].traits & TRAIT_TAKES)) continue;
    if (listed++) write_text(out, ", ");
    write_json_string(out, m->dialect->shared_name(m, &m->ops[i]));
  }
  write_text(out, "], \"source_ops\": [");
  for (int i = 0; i < program->source_op_count; i++) {
    if (i) write_text(out, ", ");
    write_int(out, program->source_ops[i]);
  }
  if (plan->kind == PLAN_OF_RANKS) write_cut_points(out, program);
  write_text(out, "],\n   ");
  write_program_facts(out, plan, program);
  write_text(out, ",\n   \"text\": ");
  write_module(out, m);
  write_text(out, "}");
}

static void write_programs(writer *out, const ps_plan *plan) {
  write_text(out, ",\n \"programs\": [");
  for (int r = 0, listed = 0; r < plan->rank_count; r++) {
    for (int p = 0; p < plan->ranks[r].program_count; p++) {
      write_text(out, listed++ ? ",\n  " : "\n  ");
      write_program(out, plan, &plan->ranks[r].programs[p]);
    }
  }
  write_text(out, "]");
}

static void write_layout(writer *out, const ps_plan *plan) {
  write_format(out, " \"layout\": {\"pp\": %d, \"stages\": %d", plan->layout.pp, plan->stage_count);
  if (plan->layout.memory_limit) write_format(out, ", \"memory_limit\": %" PRId64, plan->layout.memory_limit);
  if (plan->layout.shard_optimizer) write_text(out, ", \"shard_optimizer\": true");
  if (layout_is_bf16(&plan->layout)) write_text(out, ", \"precision\": \"bf16\"");
  if (plan->layout.recompute) write_text(out, ", \"recompute\": true");
  if (plan->layout.selective_recompute) write_text(out, ", \"selective_recompute\": true");
  if (plan->layout.sequence_parallel) write_text(out, ", \"sequence_parallel\": true");
  if (plan->layout.ep) write_format(out, ", \"ep\": %d", plan->layout.ep);
  if (plan->kind == PLAN_OF_RANKS) write_text(out, ", \"per_rank\": true");
  write_text(out, "},\n");
}

/* Processes are numbered with tp innermost, since its ranks talk the most. */
static void write_mesh(writer *out, const ps_layout *layout) {
  int grid = layout_grid_size(layout);
  write_format(out,
               " \"mesh\": {\"axes\": [\"pp\", \"dp\", \"tp\"], \"shape\": [%d, %d, %d], \"processes\": [",
               layout->pp, layout->dp, layout->tp);
  for (int process = 0; process < layout->pp * grid; process++) {
    write_text(out, process % grid ? ", " : process ? "],\n  [" : "\n  [");
    write_int(out, process);
  }
  write_text(out, "]]},\n");
}

static void write_prediction(writer *out, const prediction *predicted) {
  write_text(out, " \"predicted\": {\"makespan\": ");
  write_double(out, predicted->makespan);
  write_text(out, ", \"span\": ");
  write_double(out, predicted->span);
  write_text(out, ", \"bubble_rate\": ");
  write_double(out, predicted->bubble_rate);
  if (predicted->on_one_stream > 0) {
    write_text(out, ", \"makespan_on_one_stream\": ");
    write_double(out, predicted->on_one_stream);
  }
  if (predicted->step_microseconds > 0) {
    write_text(out, ", \"step_microseconds\": ");
    write_double(out, predicted->step_microseconds);
  }
  if (predicted->lower_bound > 0) {
    write_text(out, ", \"lower_bound\": ");
    write_double(out, predicted->lower_bound);
  }
  write_text(out, "},\n");
}

static void write_plan(writer *out, const ps_plan *plan) {
  write_format(out, "{\"format\": \"" PLAN_FORMAT "\", \"version\": %d, \"schedule\": ", PLAN_VERSION);
  write_json_string(out, plan->layout.schedule);
  write_format(out, ", \"micro_batches\": %d,\n", plan->layout.micro_batches);
  write_layout(out, plan);
  if (layout_grid_size(&plan->layout) > 1) write_mesh(out, &plan->layout);
  if (plan->hardware) {
    write_text(out, " \"hardware\": ");
    write_json_string(out, plan->hardware);
    write_text(out, ",\n");
  }
  if (plan->has_prediction) write_prediction(out, &plan->predicted);
  if (plan->costs) {
    write_text(out, " \"costs\": ");
    write_stage_costs(out, plan->costs, plan->stage_count);
    write_text(out, ",\n");
  }
  write_text(out, " \"ranks\": [");
  for (int r = 0; r < plan->rank_count; r++) {
    write_text(out, r ? ",\n  " : "\n  ");
    write_rank(out, plan, &plan->ranks[r]);
  }
  write_text(out, "]");
  if (plan->kind != PLAN_OF_JOBS) write_programs(out, plan);
  if (plan->source_module || plan->source_text) write_source(out, plan);
  if (plan->model) write_model(out, plan->model);
  write_text(out, "}\n");
}

ps_status ps_plan_write(const ps_plan *plan, const ps_output *output) {
  trap t;
  if (TRAP(plan->arena->context, &t)) {
    writer *out = writer_open(&t.scratch, output);
    write_plan(out, plan);
    writer_close(out);
  }
  return trap_close(&t);
}
