/* Reads plans from JSON. It checks their form and ranges; what they mean is the verifier's matter. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "grammar/read.h"
#include "ir/base/file.h"
#include "ir/base/json.h"
#include "ir/base/name_map.h"
#include "ir/dialect.h"
#include "ir/plan/plan_json.h"
#include "ir/plan/program_facts.h"

typedef struct plan_header {
  plan_kind kind;
  ps_layout layout;
  int stage_count;
} plan_header;

static int int_field(const json_document *d, const cJSON *object, const char *key, int least, int most) {
  return (int)json_int(d, json_need(d, object, key), least, most);
}

static const cJSON *list_field(const json_document *d, const cJSON *object, const char *key) {
  return json_list(d, json_need(d, object, key));
}

static const cJSON *optional_list(const json_document *d, const cJSON *object, const char *key) {
  return json_find(object, key) ? list_field(d, object, key) : NULL;
}

static void check_format(const json_document *d) {
  const cJSON *format = json_find(d->root, "format");
  if (!format || !cJSON_IsString(format) || strcmp(format->valuestring, PLAN_FORMAT) != 0)
    json_fail(d, format ? format : d->root, "this is not a plan: its \"format\" must be \"" PLAN_FORMAT "\"");
  int version = int_field(d, d->root, "version", 1, INT32_MAX);
  if (version > PLAN_VERSION)
    json_fail(d, json_find(d->root, "version"),
              "this plan has version %d, and this release reads up to %d; upgrade pipesplit", version,
              PLAN_VERSION);
}

static void check_processes(const json_document *d, const cJSON *processes, const ps_layout *layout) {
  if (cJSON_GetArraySize(processes) != layout->pp)
    json_fail(d, processes, "the mesh must list the processes of each of the %d ranks", layout->pp);
  const cJSON *position, *item;
  int next = 0;
  cJSON_ArrayForEach(position, processes) {
    if (cJSON_GetArraySize(json_list(d, position)) != layout->dp * layout->tp)
      json_fail(d, position, "each rank has %d processes (dp %d, tp %d), so that every group is whole",
                layout->dp * layout->tp, layout->dp, layout->tp);
    cJSON_ArrayForEach(item, position) {
      if (json_int(d, item, 0, MAX_PROCESSES) != next++)
        json_fail(d, item, "processes are numbered in order, so this one must be %d", next - 1);
    }
  }
}

static void read_mesh(const json_document *d, plan_header *h) {
  static const char *const names[] = {"pp", "dp", "tp"};
  const cJSON *mesh = json_find(d->root, "mesh");
  if (!mesh) return;
  if (h->kind == PLAN_OF_RANKS) json_fail(d, mesh, "a per-rank plan has no mesh");
  const cJSON *axes = list_field(d, mesh, "axes"), *shape = list_field(d, mesh, "shape");
  for (int i = 0; i < 3; i++)
    if (cJSON_GetArraySize(axes) != 3 || cJSON_GetArraySize(shape) != 3 ||
        strcmp(json_string(d, cJSON_GetArrayItem(axes, i)), names[i]) != 0)
      json_fail(d, mesh, "the mesh's axes must be pp, dp and tp, and its shape must give the size of each");
  int pp = h->layout.pp;
  if (json_int(d, shape->child, 1, MAX_STAGES) != pp) json_fail(d, shape, "the plan has pp = %d", pp);
  h->layout.dp = (int)json_int(d, shape->child->next, 1, MAX_PROCESSES / pp);
  h->layout.tp = (int)json_int(d, shape->child->next->next, 1, MAX_PROCESSES / pp / h->layout.dp);
  check_processes(d, list_field(d, mesh, "processes"), &h->layout);
}

/* Without a "layout", the plan holds all of its ranks and stages. */
static plan_header read_header(const json_document *d) {
  check_format(d);
  plan_header h = {.kind = json_find(d->root, "programs") ? PLAN_OF_PROGRAM : PLAN_OF_JOBS,
                   .layout = {.size = sizeof h.layout, .dp = 1, .tp = 1}};
  h.layout.schedule = json_string(d, json_need(d, d->root, "schedule"));
  h.layout.micro_batches = int_field(d, d->root, "micro_batches", 1, MAX_MICRO_BATCHES);
  const cJSON *ranks = list_field(d, d->root, "ranks"), *layout = json_find(d->root, "layout"), *rank;
  cJSON_ArrayForEach(rank, ranks) {
    h.layout.pp++;
    h.stage_count += cJSON_GetArraySize(list_field(d, rank, "stages"));
  }
  if (!h.layout.pp || h.layout.pp > MAX_STAGES)
    json_fail(d, ranks, "a plan has from 1 to %d ranks", MAX_STAGES);
  if (!layout) return h;
  h.layout.pp = int_field(d, layout, "pp", 1, MAX_STAGES);
  h.stage_count = int_field(d, layout, "stages", h.layout.pp, MAX_STAGES);
  const cJSON *limit = json_find(layout, "memory_limit");
  if (limit) h.layout.memory_limit = (int64_t)fmin(fmax(json_number(d, limit), 0), 0x1p62);
  h.layout.shard_optimizer = cJSON_IsTrue(json_find(layout, "shard_optimizer"));
  const cJSON *precision = json_find(layout, "precision");
  if (precision) h.layout.precision = json_string(d, precision);
  h.layout.recompute = cJSON_IsTrue(json_find(layout, "recompute"));
  h.layout.selective_recompute = cJSON_IsTrue(json_find(layout, "selective_recompute"));
  h.layout.sequence_parallel = cJSON_IsTrue(json_find(layout, "sequence_parallel"));
  if (json_find(layout, "ep")) h.layout.ep = int_field(d, layout, "ep", 1, MAX_PROCESSES);
  if (h.kind == PLAN_OF_PROGRAM && cJSON_IsTrue(json_find(layout, "per_rank"))) h.kind = PLAN_OF_RANKS;
  return h;
}

/* Such as "forward", or "forward(chunk0)". */
static job read_job_type(const json_document *d, const cJSON *object) {
  const cJSON *name = json_need(d, object, "type");
  const char *text = json_string(d, name), *cut = strstr(text, "(chunk");
  job found = {.type = job_type_named(cut ? arena_string(d->arena, text, (size_t)(cut - text)) : text)};
  long number = cut ? strtol(cut + strlen("(chunk"), NULL, 10) : -1;
  if (number >= 0 && number < MAX_OPS && (found.type == JOB_FORWARD || found.type == JOB_BACKWARD))
    found.piece = (int)number + 1;
  if (found.type == JOB_TYPE_COUNT || strcmp(text, job_piece_name(d->arena, found.type, found.piece)) != 0)
    json_fail(d, name, "there is no job type \"%.100s\"", name->valuestring);
  return found;
}

static void read_rank(ps_plan *plan, const json_document *d, const cJSON *object) {
  rank_plan *rank = &plan->ranks[int_field(d, object, "rank", 0, plan->layout.pp - 1)];
  if (rank->jobs.count)
    json_fail(d, object, "rank %d is given twice; give each rank's plan once", rank->rank);
  const cJSON *stages = list_field(d, object, "stages"), *jobs = list_field(d, object, "jobs"), *item;
  if (!stages->child || !jobs->child) json_fail(d, object, "rank %d has no stages, or no jobs", rank->rank);
  cJSON_ArrayForEach(item, stages) {
    int *owner = &plan->stage_rank[json_int(d, item, 0, plan->stage_count - 1)];
    if (*owner >= 0) json_fail(d, item, "this stage is on rank %d already", *owner);
    *owner = rank->rank;
  }
  cJSON_ArrayForEach(item, jobs) {
    job added = read_job_type(d, item);
    added.stage = int_field(d, item, "stage", 0, plan->stage_count - 1);
    added.micro_batch = int_field(d, item, "micro_batch_id", 0, plan->layout.micro_batches - 1);
    job_list_add(plan->arena, &rank->jobs, added);
  }
  const cJSON *peak = json_find(object, "peak_bytes"),
              *externals = optional_list(d, object, "external_inputs");
  if (peak && !cJSON_IsNull(peak)) rank->peak_bytes = json_int(d, peak, 0, MAX_EXACT_INTEGER);
  if (externals && plan->kind != PLAN_OF_RANKS)
    json_fail(d, externals, "only a per-rank plan has external inputs");
  cJSON_ArrayForEach(item, externals)
      rank_add_external(plan, rank, arena_format(plan->arena, "%s", json_string(d, item)));
}

static const source *embedded_text(ps_plan *plan, const json_document *d, const cJSON *item,
                                   const char *what) {
  const char *text = json_string(d, item);
  return source_from_bytes(plan->arena, arena_format(d->arena, "%s (%s)", d->source->name, what), text,
                           strlen(text));
}

static void check_inputs(const json_document *d, const cJSON *inputs, const module *m) {
  name_map listed = {.arena = arena_new(d->arena)}, taken = {.arena = listed.arena};
  const cJSON *item;
  cJSON_ArrayForEach(item, inputs) name_map_add(&listed, json_string(d, item), 0);
  for (int i = 0; i < m->op_count; i++) {
    if (!(m->ops[i].traits & TRAIT_TAKES)) continue;
    const char *name = m->dialect->shared_name(m, &m->ops[i]);
    if (name_map_get(&listed, name) < 0)
      json_fail(d, inputs, "the text takes %s, but \"inputs\" does not list it", name);
    name_map_add(&taken, name, 0);
  }
  cJSON_ArrayForEach(item, inputs) {
    if (name_map_get(&taken, item->valuestring) < 0) json_fail(d, item, "the text does not take this input");
  }
  arena_free(listed.arena);
}

/* cJSON compares objects in quadratic time. Their members are mostly in the same order, so that is tried
 * first. */
static bool is_same_json(const cJSON *a, const cJSON *b) {
  const cJSON *x = cJSON_IsObject(a) && cJSON_IsObject(b) ? a->child : NULL, *y = x ? b->child : NULL;
  if (!x) return cJSON_Compare(a, b, true);
  while (x && y && strcmp(x->string, y->string) == 0 && cJSON_Compare(x, y, true)) x = x->next, y = y->next;
  return (!x && !y) || cJSON_Compare(a, b, true);
}

/* The proof comes first, since it says more of an edit to the text. */
static void compare_facts(ps_plan *plan, const json_document *d, const cJSON *object,
                          const sub_program *program, const char *what) {
  static const char *const keys[] = {"outputs", "values", "messages"};
  writer out = {.arena = arena_new(d->arena)};
  write_text(&out, "{");
  write_program_facts(&out, plan, program);
  write_text(&out, "}");
  cJSON *facts = cJSON_Parse(writer_text(&out));
  const char *wrong = NULL;
  for (size_t i = 0; facts && i < sizeof keys / sizeof *keys; i++)
    if (json_find(object, keys[i]) && !is_same_json(json_find(object, keys[i]), json_find(facts, keys[i])))
      wrong = keys[i];
  cJSON_Delete(facts);
  arena_free(out.arena);
  if (wrong && !plan->misdescribed)
    plan->misdescribed = arena_format(
        plan->arena, "%s: the \"%s\" of %s are not those of its text; correct them, or leave that key out",
        d->source->name, wrong, what);
}

static void read_sub_program(ps_plan *plan, const json_document *d, const cJSON *object) {
  job named = read_job_type(d, object);
  sub_program program = {.type = named.type, .piece = named.piece};
  program.stage = int_field(d, object, "stage", 0, plan->stage_count - 1);
  const char *what = arena_format(d->arena, "%s of stage %d",
                                  job_piece_name(d->arena, program.type, program.piece), program.stage);
  if (plan->stage_rank[program.stage] < 0) json_fail(d, object, "%s: no rank has that stage", what);
  int at = program.stage * JOB_TYPE_COUNT + (int)program.type, pieces = plan->piece_count[at];
  int latest = plan->ranks[plan->stage_rank[program.stage]].program_count - 1;
  if (plan->program_at[at] >= 0 && (!pieces || program.piece <= pieces))
    json_fail(d, object, "%s is given twice", what);
  if (program.piece > 1 && (program.piece != pieces + 1 || plan->program_at[at] + pieces - 1 != latest))
    json_fail(d, object, "%s must follow the piece before it", what);
  program.body = read_program(plan->arena, embedded_text(plan, d, json_need(d, object, "text"), what));
  if (plan->kind == PLAN_OF_PROGRAM && !module_is_native(program.body))
    json_fail(d, object, "%s: only a per-rank plan may hold a %s program", what, program.body->dialect->name);
  check_inputs(d, list_field(d, object, "inputs"), program.body);
  const cJSON *source_ops = optional_list(d, object, "source_ops"), *item;
  program.source_ops = arena_ints(plan->arena, (size_t)cJSON_GetArraySize(source_ops), 0);
  cJSON_ArrayForEach(item, source_ops) program.source_ops[program.source_op_count++] =
      (int)json_int(d, item, 0, MAX_OPS);
  compare_facts(plan, d, object, &program, what);
  plan_add_program(plan, &plan->ranks[plan->stage_rank[program.stage]], program);
}

static void read_model(ps_plan *plan, const json_document *d, const cJSON *object) {
  const cJSON *folder = json_find(object, "folder");
  model_files files = {embedded_text(plan, d, json_need(d, object, "config"), "config"),
                       folder ? arena_format(plan->arena, "%s", json_string(d, folder)) : NULL};
  plan->model = arena_copy(plan->arena, &files, 1, sizeof files);
}

/* It is the sub-programs that run, so an edit of the source alone would do nothing. */
static void read_source(ps_plan *plan, const json_document *d, const cJSON *item) {
  const char *text = json_string(d, item);
  const cJSON *kept = json_find(d->root, "source_checksum");
  if (kept && strtoull(json_string(d, kept), NULL, 16) != name_hash(text, strlen(text)))
    fail_at(
        d->arena->context, (location){.source = d->source},
        "\"source\" was edited after this plan was compiled from it; edit the program, and split it again");
  plan->source_text = embedded_text(plan, d, item, "source");
  if (json_find(d->root, "model")) read_model(plan, d, json_find(d->root, "model"));
}

static void warn_of_edited_order(const ps_plan *plan, const char *path, int *next) {
  for (const rank_plan *rank = plan->ranks; rank < plan->ranks + plan->rank_count; rank++)
    for (int i = 0; i < rank->jobs.count; i++) {
      job j = rank->jobs.items[i];
      if ((j.type != JOB_BACKWARD && j.type != JOB_BACKWARD_W) || j.piece > 1) continue;
      if (j.stage >= plan->stage_count || j.micro_batch <= next[j.stage]++) continue;
      notify(plan->arena->context, PS_WARNING, (location){.source = &(source){.name = path}},
             "job %d of rank %d sums a weight gradient out of micro-batch order, so the last bits of the "
             "results may differ from those of other schedules",
             i, rank->rank);
      return;
    }
}

static void read_contents(ps_plan *plan, const json_document *d, bool alone) {
  const cJSON *ranks = list_field(d, d->root, "ranks"), *programs = optional_list(d, d->root, "programs"),
              *item;
  cJSON_ArrayForEach(item, ranks) read_rank(plan, d, item);
  cJSON_ArrayForEach(item, programs) read_sub_program(plan, d, item);
  const cJSON *predicted = json_find(d->root, "predicted"), *text = json_find(d->root, "source");
  if (text && alone) read_source(plan, d, text);
  const cJSON *costs = json_find(d->root, "costs"), *step = json_find(predicted, "step_microseconds");
  if (costs) plan->costs = read_stage_costs(plan->arena, d, costs, plan->stage_count);
  if (step) plan->predicted.step_microseconds = json_number(d, step);
  if (!predicted) return;
  plan->has_prediction = true;
  plan->predicted.makespan = json_number(d, json_need(d, predicted, "makespan"));
  plan->predicted.span = json_number(d, json_need(d, predicted, "span"));
  plan->predicted.bubble_rate = json_number(d, json_need(d, predicted, "bubble_rate"));
  const cJSON *streamed = json_find(predicted, "makespan_on_one_stream"),
              *bound = json_find(predicted, "lower_bound");
  if (streamed) plan->predicted.on_one_stream = json_number(d, streamed);
  if (bound) plan->predicted.lower_bound = json_number(d, bound);
}

static void check_agreement(const ps_plan *plan, const json_document *d, plan_header h,
                            const char *first_path) {
  const char *differs = h.kind != plan->kind                                               ? "kind"
                        : h.layout.pp != plan->layout.pp                                   ? "number of ranks"
                        : h.layout.dp != plan->layout.dp || h.layout.tp != plan->layout.tp ? "mesh"
                        : h.stage_count != plan->stage_count                   ? "number of stages"
                        : h.layout.micro_batches != plan->layout.micro_batches ? "number of micro-batches"
                                                                               : NULL;
  if (differs)
    fail_at(d->arena->context, (location){.source = d->source},
            "this plan differs from %s in its %s; split every rank with the same layout", first_path,
            differs);
}

static void drop_absent_ranks(ps_plan *plan, const char *path) {
  int held = 0;
  for (int r = 0; r < plan->rank_count; r++) {
    if (plan->ranks[r].jobs.count)
      plan->ranks[held++] = plan->ranks[r];
    else if (plan->kind != PLAN_OF_RANKS)
      fail(plan->arena->context, PS_ERROR_INPUT, "%s: rank %d of %d is missing", path, r, plan->rank_count);
  }
  for (int s = 0; held == plan->rank_count && s < plan->stage_count; s++)
    if (plan->stage_rank[s] < 0)
      fail(plan->arena->context, PS_ERROR_INPUT, "%s: stage %d is on no rank", path, s);
  plan->rank_count = held;
}

/* Whether the text is a JSON object that is neither one of Paddle's programs nor a model's config. */
static bool looks_like_plan(const source *text) {
  const char *at = text->text + strspn(text->text, " \t\r\n");
  if (*at++ != '{') return false;
  return at[strspn(at, " \t\r\n")] == '"' && !strstr(at, "\"base_code\"") && !looks_like_config(text);
}

/* `first` is the text of the first path, where that has been read already. */
static ps_plan *read_plans(arena *scratch, const char *const *paths, size_t count, const source *first) {
  if (!count) fail(scratch->context, PS_ERROR_USAGE, "no plan file is given");
  ps_plan *plan = NULL;
  for (size_t i = 0; i < count; i++) {
    arena *file = arena_new(scratch);
    const source *text = first && i == 0 ? first : source_read(file, paths[i]);
    if (text->text[strspn(text->text, " \t\r\n")] != '{')
      fail_at(file->context, (location){.source = text},
              "this is not a plan; make one with 'pipesplit split'");
    const json_document *d = json_parse(file, text);
    plan_header h = read_header(d);
    read_mesh(d, &h);
    if (!plan) {
      h.layout.chunks = h.stage_count <= MAX_STAGES ? h.stage_count / h.layout.pp : 0;
      plan = plan_new(scratch, h.kind, &h.layout);
      plan_set_size(plan, h.stage_count, h.layout.pp);
      const cJSON *hardware = json_find(d->root, "hardware");
      if (hardware) plan->hardware = arena_format(plan->arena, "%s", json_string(d, hardware));
    }
    check_agreement(plan, d, h, paths[0]);
    read_contents(plan, d, count == 1);
    arena_free(file);
  }
  drop_absent_ranks(plan, paths[0]);
  if (plan->kind != PLAN_OF_RANKS) /* whose lists are Paddle's, and are put in order when they are run */
    warn_of_edited_order(plan, paths[0], arena_ints(scratch, (size_t)plan->stage_count, 0));
  return plan;
}

ps_status ps_plan_read(ps_context *context, const char *const *paths, size_t count, ps_plan **plan) {
  trap t;
  *plan = NULL;
  if (TRAP(context, &t)) {
    *plan = read_plans(&t.scratch, paths, count, NULL);
    arena_detach((*plan)->arena);
  }
  return trap_close(&t);
}

ps_status ps_plan_detect(ps_context *context, const char *path, bool *is_plan) {
  trap t;
  if (TRAP(context, &t)) *is_plan = looks_like_plan(source_read(&t.scratch, path));
  return trap_close(&t);
}

static void read_either(arena *scratch, const char *const *paths, size_t count, ps_module **m,
                        ps_plan **plan) {
  if (!count) fail(scratch->context, PS_ERROR_USAGE, "no file is given");
  arena *store = arena_new(scratch);
  const source *text = read_program_text(store, paths[0]);
  if (looks_like_plan(text)) {
    *plan = read_plans(scratch, paths, count, text);
    arena_detach((*plan)->arena);
    return;
  }
  if (count > 1) fail(scratch->context, PS_ERROR_USAGE, "unexpected argument '%s' after a program", paths[1]);
  *m = read_detached_program(store, text, paths[0]);
}

ps_status ps_plan_or_module_read(ps_context *context, const char *const *paths, size_t count, ps_plan **plan,
                                 ps_module **m) {
  trap t;
  *plan = NULL;
  *m = NULL;
  if (TRAP(context, &t)) read_either(&t.scratch, paths, count, m, plan);
  return trap_close(&t);
}
