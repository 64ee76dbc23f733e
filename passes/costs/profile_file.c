#include "passes/costs/profile_file.h"

#include <string.h>

#include "ir/base/file.h"
#include "ir/base/json.h"
#include "ir/base/name_map.h"

#define PROFILE_FORMAT "pipesplit-profile"
enum { PROFILE_VERSION = 1 };

/* Ops are known by their first result, so that comments, marks and blank lines may change. */
static const char *key_of(const module *m, const op *o) {
  return o->result_count ? m->values[o->first_result].name : NULL;
}

static void write_op(writer *out, const module *m, const op *o, op_costs time) {
  write_text(out, "{\"name\": ");
  write_json_string(out, key_of(m, o));
  write_text(out, ", \"op\": ");
  write_json_string(out, o->name);
  write_text(out, ", \"type\": \"");
  write_type(out, result_type(m, o, 0));
  write_format(out, "\", \"forward\": %.3f, \"backward_b\": %.3f, \"backward_w\": %.3f, \"opt\": %.3f}",
               time.forward, time.backward_b, time.backward_w, time.opt);
}

void write_profile(writer *out, const module *m, const op_costs *times, link_costs link, const char *device) {
  write_format(
      out, "{\"format\": \"" PROFILE_FORMAT "\", \"version\": %d, \"unit\": \"microseconds\", \"device\": ",
      PROFILE_VERSION);
  write_json_string(out, device);
  write_format(out, ",\n \"link\": {\"latency\": %.3f, \"bytes_per_microsecond\": %.3f},\n \"ops\": [",
               link.latency, link.bytes_per_microsecond);
  for (int i = 0, listed = 0; i < m->op_count; i++) {
    if (!key_of(m, &m->ops[i])) continue;
    write_text(out, listed++ ? ",\n  " : "\n  ");
    write_op(out, m, &m->ops[i], times[i]);
  }
  write_text(out, "]}\n");
}

static double read_figure(const json_document *d, const cJSON *object, const char *key, double least) {
  const cJSON *item = json_need(d, object, key);
  double number = json_number(d, item);
  if (number < least || number > 1e15) json_fail(d, item, "\"%s\" must be from %g to 1e15", key, least);
  return number;
}

static void check_format(const json_document *d) {
  const cJSON *format = json_find(d->root, "format");
  if (!format || strcmp(json_string(d, format), PROFILE_FORMAT) != 0)
    json_fail(
        d, d->root,
        "a program's costs must come from 'pipesplit profile'; costs per stage are for 'pipesplit schedule'");
  const cJSON *version = json_need(d, d->root, "version");
  if (json_int(d, version, 1, INT32_MAX) > PROFILE_VERSION)
    json_fail(d, version, "this release reads profiles up to version %d; upgrade pipesplit", PROFILE_VERSION);
}

void read_profile(arena *scratch, const char *path, const module *m, op_costs *times, link_costs *link) {
  const json_document *d = json_parse(scratch, source_read(scratch, path));
  check_format(d);
  const cJSON *measured_link = json_need(d, d->root, "link"),
              *list = json_list(d, json_need(d, d->root, "ops")), *item;
  *link = (link_costs){read_figure(d, measured_link, "latency", 0),
                       read_figure(d, measured_link, "bytes_per_microsecond", 1e-3)};
  const cJSON **records = arena_alloc(scratch, (size_t)cJSON_GetArraySize(list), sizeof *records);
  name_map names = {.arena = scratch};
  cJSON_ArrayForEach(item, list) {
    int next = (int)names.count;
    if (name_map_add(&names, json_string(d, json_need(d, item, "name")), next) != next)
      json_fail(d, item, "this op is listed twice; keep one");
    records[next] = item;
  }
  for (int i = 0; i < m->op_count; i++) {
    const op *o = &m->ops[i];
    const char *key = key_of(m, o);
    if (!key || strchr(key, '@')) continue; /* an op that the compiler added keeps its estimate */
    int found = name_map_get(&names, key);
    const cJSON *record = found < 0 ? NULL : records[found];
    if (!record || strcmp(json_string(d, json_need(d, record, "op")), o->name) != 0 ||
        strcmp(json_string(d, json_need(d, record, "type")), describe_type(scratch, result_type(m, o, 0))) !=
            0)
      fail_at(
          scratch->context, op_location(m, o),
          "%s has no costs for %%%s as it is now; run 'pipesplit profile' on this program, with this layout",
          path, key);
    times[i] = (op_costs){read_figure(d, record, "forward", 0),
                          read_figure(d, record, "backward_b", 0),
                          read_figure(d, record, "backward_w", 0),
                          read_figure(d, record, "opt", 0),
                          0,
                          0};
  }
}
