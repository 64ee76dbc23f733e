/* A plan's order or cuts, in the form that another trainer takes them. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "ir/dialect.h"
#include "ir/plan/plan.h"
#include "pipesplit/schedule.h"

enum { MOST_LAYERS = 1 << 16 };

/* These trainers cut between a transformer's layers. The first number in a parameter's name is its layer's.
 */
typedef struct layer_cuts {
  int *stages; /* for each layer */
  int count;
} layer_cuts;

static void note_parameter(arena *a, const ps_plan *plan, layer_cuts *cuts, const char *name, int stage) {
  const char *digits = name + strcspn(name, "0123456789");
  long layer = *digits ? strtol(digits, NULL, 10) : -1;
  if (layer < 0 && stage != 0 && stage != plan->stage_count - 1)
    fail(a->context, PS_ERROR_INPUT,
         "%%%s is in no layer, so that trainer would put it on the first or the last stage, but it is on "
         "stage %d",
         name, stage);
  if (layer < 0) return;
  if (layer >= MOST_LAYERS || (cuts->stages[layer] != NO_STAGE && cuts->stages[layer] != stage))
    fail(a->context, PS_ERROR_INPUT,
         "that trainer cuts only between layers, but this plan cuts inside layer %ld, at %%%s; mark the "
         "stages at the layers' first ops, and split again",
         layer, name);
  cuts->stages[layer] = stage;
  if (layer >= cuts->count) cuts->count = (int)layer + 1;
}

/* Its count is 0 for a plan of job lists alone. */
static layer_cuts find_layers(arena *a, const ps_plan *plan) {
  layer_cuts cuts = {arena_ints(a, MOST_LAYERS, NO_STAGE), 0};
  if (plan->kind == PLAN_OF_JOBS) return cuts;
  for (const rank_plan *rank = plan->ranks; rank < plan->ranks + plan->rank_count; rank++)
    for (const sub_program *p = rank->programs; p < rank->programs + rank->program_count; p++)
      for (const op *o = p->body->ops; p->type == JOB_FORWARD && o < p->body->ops + p->body->op_count; o++) {
        int v = op_shared_value(p->body, o);
        if (v != NO_VALUE && p->body->dialect->persists(p->body, v) &&
            !strstr(p->body->dialect->shared_name(p->body, o), "@rounded") &&
            strncmp(p->body->dialect->shared_name(p->body, o), "folded", strlen("folded")) != 0)
          note_parameter(a, plan, &cuts, p->body->dialect->shared_name(p->body, o), p->stage);
      }
  if (cuts.count && cuts.stages[0] == NO_STAGE) cuts.stages++, cuts.count--; /* they count from 1 */
  bool rises = cuts.count > 0;
  for (int i = 0; i < cuts.count; i++) rises &= cuts.stages[i] >= (i ? cuts.stages[i - 1] : 0);
  if (!rises)
    fail(a->context, PS_ERROR_INPUT,
         "this plan's parameters are not named by layers, as in layers.0.weight, so its cuts cannot be given "
         "as layers");
  return cuts;
}

static int layers_on(layer_cuts cuts, int stage) {
  int count = 0;
  for (int i = 0; i < cuts.count; i++) count += cuts.stages[i] == stage;
  return count;
}

static bool goes_round(const ps_plan *plan) {
  for (int s = 0; s < plan->stage_count; s++)
    if (plan->stage_rank[s] != s % plan->layout.pp) return false;
  return true;
}

static bool follows(const ps_plan *plan, const char *schedule) {
  return strcmp(plan->layout.schedule, schedule) == 0;
}

static void write_megatron(arena *a, writer *out, const ps_plan *plan) {
  const ps_layout *l = &plan->layout;
  if (!follows(plan, "1f1b") && !follows(plan, "interleaved"))
    fail(a->context, PS_ERROR_INPUT,
         "Megatron-LM has only the schedules 1f1b and interleaved, and this plan's is %s; split with one of "
         "those",
         l->schedule);
  layer_cuts cuts = find_layers(a, plan);
  write_format(out, "--pipeline-model-parallel-size %d --tensor-model-parallel-size %d", l->pp, l->tp);
  if (!cuts.count && plan->stage_count > l->pp)
    write_format(out, " --num-virtual-stages-per-pipeline-rank %d", plan->stage_count / l->pp);
  if (cuts.count) write_format(out, " --num-layers %d --pipeline-model-parallel-layout \"E", cuts.count);
  for (int s = 0; cuts.count && s < plan->stage_count; s++) {
    int layers = layers_on(cuts, s);
    if (layers) write_format(out, layers > 1 ? "t*%d" : "t", layers);
    write_text(out, s + 1 < plan->stage_count ? "|" : "L\"");
  }
  if (l->ep > 1) write_format(out, " --expert-model-parallel-size %d", l->ep);
  if (l->sequence_parallel && l->tp > 1) write_text(out, " --sequence-parallel");
  if (l->selective_recompute && !l->recompute) write_text(out, " --recompute-granularity selective");
  if (l->shard_optimizer) write_text(out, " --use-distributed-optimizer");
  if (l->recompute)
    write_text(out, " --recompute-granularity full --recompute-method uniform --recompute-num-layers 1");
  write_text(out, "\n");
}

static void write_model_parts(writer *out, const ps_plan *plan, layer_cuts cuts) {
  write_text(out, "module_fqns_per_model_part = [\n");
  for (int s = 0, layer = 0; s < plan->stage_count; s++) {
    write_text(out, s ? "  [" : "  [\"tok_embeddings\"");
    int listed = !s;
    for (; layer < cuts.count && cuts.stages[layer] == s; layer++)
      write_format(out, "%s\"layers.%d\"", listed++ ? ", " : "", layer);
    if (s == plan->stage_count - 1) write_format(out, "%s\"norm\", \"lm_head\"", listed ? ", " : "");
    write_text(out, "],\n");
  }
  write_text(out, "]\n");
}

static void write_torchtitan(arena *a, writer *out, const ps_plan *plan) {
  static const char *const names[][2] = {
      {"1f1b", "1F1B"}, {"fthenb", "GPipe"}, {"interleaved", "Interleaved1F1B"}, {"looped-bfs", "LoopedBFS"}};
  const char *name = NULL;
  for (size_t i = 0; i < sizeof names / sizeof *names; i++)
    if (follows(plan, names[i][0])) name = names[i][1];
  int batches = plan->layout.micro_batches, ranks = plan->layout.pp;
  if (batches < ranks || (plan->stage_count > ranks && batches % ranks))
    name = NULL; /* torch's own take no such count */
  if (!goes_round(plan) && plan->stage_count != 2 * plan->layout.pp)
    fail(a->context, PS_ERROR_INPUT,
         "torchtitan puts stage i on rank i mod pp, or two stages on each rank in a V, and this plan does "
         "neither");
  layer_cuts cuts = find_layers(a, plan);
  write_format(out, "[parallelism]\npipeline_parallel_degree = %d\ntensor_parallel_degree = %d\n",
               plan->layout.pp, plan->layout.tp);
  write_format(out, "pipeline_parallel_schedule = \"%s\"\n",
               name               ? name
               : goes_round(plan) ? "PipelineScheduleMulti"
                                  : "ZBVZeroBubble");
  if (!name)
    write_text(out,
               "pipeline_parallel_schedule_csv = \"schedule.csv\" # what `pipesplit export --to torch-csv` "
               "prints\n");
  write_format(out, "# a step must have %d micro-batches\n", plan->layout.micro_batches);
  if (cuts.count) write_model_parts(out, plan, cuts);
}

static void export_plan(arena *a, const ps_plan *plan, const char *to, const ps_output *output) {
  bool is_megatron = to && strcasecmp(to, "megatron") == 0;
  if (!is_megatron && (!to || strcasecmp(to, "torchtitan") != 0))
    fail(a->context, PS_ERROR_USAGE, "--to is torch-csv, megatron or torchtitan");
  if (plan->rank_count != plan->layout.pp)
    fail(a->context, PS_ERROR_USAGE, "this plan holds %d of its %d ranks; give every rank's",
         plan->rank_count, plan->layout.pp);
  writer text = {.arena = a};
  (is_megatron ? write_megatron : write_torchtitan)(a, &text, plan);
  writer *out = writer_open(a, output);
  write_text(out, writer_text(&text));
  writer_close(out);
}

ps_status ps_plan_export(const ps_plan *plan, const char *to, const ps_output *output) {
  if (to && strcasecmp(to, "torch-csv") == 0) return ps_plan_write_torch_csv(plan, output);
  trap t;
  if (TRAP(plan->arena->context, &t)) export_plan(&t.scratch, plan, to, output);
  return trap_close(&t);
}
