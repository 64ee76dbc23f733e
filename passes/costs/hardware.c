/* The GPUs that we know by name, and the JSON form of any. */
#include "passes/costs/hardware.h"

#include <math.h>
#include <strings.h>
#include <unistd.h>

#include "ir/base/file.h"
#include "ir/base/json.h"
#include "passes/costs/fitted.inc"

#define HARDWARE_FORMAT "pipesplit-hardware"
enum { HARDWARE_VERSION = 1 };

/* The memory is what the driver leaves to a process. */
static const hardware known[] = {
    {"a100", 312, 108, 79.2, 2039, 8, 300, 200, FITTED_A100},
    {"a100-40gb", 312, 108, 39.4, 1555, 8, 300, 200, FITTED_A100_40GB},
    {"h100", 989, 132, 79.1, 3350, 8, 450, 400, FITTED_H100},
    {"h200", 989, 132, 139.7, 4800, 8, 450, 400, FITTED_H200},
    {"b200", 2250, 148, 178.3, 8000, 8, 900, 400, FITTED_B200},
};
#define KNOWN_NAMES "a100, a100-40gb, h100, h200 or b200"

typedef struct constant {
  const char *key;
  size_t offset;
  double least, most;
} constant;

#define CONSTANT(field, least, most) \
  { #field, offsetof(hardware, field), least, most }
static const constant constants[] = {
    CONSTANT(peak_tflops, 1e-6, 1e6),
    CONSTANT(multiprocessors, 1, 1e6),
    CONSTANT(memory_gib, 1e-6, 1e6),
    CONSTANT(memory_gb_per_second, 1e-3, 1e7),
    CONSTANT(gpus_per_node, 1, 1 << 20),
    CONSTANT(link_gb_per_second, 1e-3, 1e7),
    CONSTANT(network_gbit_per_second, 1e-3, 1e7),
    CONSTANT(product_efficiency, 1e-3, 1),
    CONSTANT(product_depth, 0, 1e6),
    CONSTANT(attention_efficiency, 1e-3, 1),
    CONSTANT(memory_efficiency, 1e-3, 1),
    CONSTANT(kernel_microseconds, 0, 1e6),
    CONSTANT(launch_microseconds, 0, 1e6),
    CONSTANT(link_efficiency, 1e-3, 1),
    CONSTANT(link_microseconds, 0, 1e6),
    CONSTANT(network_efficiency, 1e-3, 1),
    CONSTANT(network_microseconds, 0, 1e6),
    CONSTANT(congestion, 0, 100),
    CONSTANT(overlap, 0, 1),
    CONSTANT(reserve_gib, 0, 1e6),
    CONSTANT(fragmentation, 0, 1),
};
enum { CONSTANT_COUNT = sizeof constants / sizeof *constants };

static const hardware *find_known(const char *name) {
  for (size_t i = 0; i < sizeof known / sizeof *known; i++)
    if (strcasecmp(known[i].name, name) == 0) return &known[i];
  return NULL;
}

static void read_constant(const json_document *d, const cJSON *item, hardware *h) {
  const constant *c = constants;
  while (c < constants + CONSTANT_COUNT && strcmp(c->key, item->string) != 0) c++;
  if (c == constants + CONSTANT_COUNT)
    json_fail(d, item, "hardware has no constant \"%.100s\"; 'pipesplit hardware h100' prints them all",
              item->string);
  double number = json_number(d, item);
  if (!(number >= c->least && number <= c->most))
    json_fail(d, item, "\"%s\" must be from %g to %g", c->key, c->least, c->most);
  if (c->offset == offsetof(hardware, gpus_per_node)) number = (double)json_int(d, item, 1, (int64_t)c->most);
  memcpy((char *)h + c->offset, &number, sizeof number);
}

static hardware read_hardware(arena *a, const source *text) {
  const json_document *d = json_parse(a, text);
  if (!cJSON_IsObject(d->root)) json_fail(d, d->root, "hardware is an object, such as {\"base\": \"h100\"}");
  const cJSON *base = json_find(d->root, "base"), *item;
  const hardware *start = base ? find_known(json_string(d, base)) : NULL;
  if (base && !start) json_fail(d, base, "\"base\" must be " KNOWN_NAMES);
  hardware h = start ? *start : (hardware){0};
  h.name = start ? arena_format(a, "modified %s", start->name) : "unnamed hardware";
  cJSON_ArrayForEach(item, d->root) {
    if (strcmp(item->string, "name") == 0) {
      h.name = arena_format(a, "%s", json_string(d, item));
      bool is_plain = *h.name && strlen(h.name) <= 200;
      for (const char *c = h.name; *c; c++) is_plain &= (unsigned char)*c >= ' ' && *c != 0x7f;
      if (!is_plain) json_fail(d, item, "\"name\" must be one line of 1 to 200 bytes");
    } else if (strcmp(item->string, "format") == 0) {
      if (strcmp(json_string(d, item), HARDWARE_FORMAT) != 0)
        json_fail(d, item, "this is not a hardware file, whose \"format\" is \"" HARDWARE_FORMAT "\"");
    } else if (strcmp(item->string, "version") == 0) {
      if (json_int(d, item, 1, INT32_MAX) > HARDWARE_VERSION)
        json_fail(d, item, "this release reads hardware up to version %d; upgrade pipesplit",
                  HARDWARE_VERSION);
    } else if (item != base) {
      read_constant(d, item, &h);
    }
  }
  for (const constant *c = constants; !base && c < constants + CONSTANT_COUNT; c++)
    if (!json_find(d->root, c->key))
      json_fail(d, d->root, "\"%s\" is missing; give it, or take the rest from a GPU with \"base\": \"h100\"",
                c->key);
  return h;
}

const hardware *hardware_find(arena *a, const char *which, double network) {
  hardware *h = arena_alloc(a, 1, sizeof *h);
  if (!which) fail(a->context, PS_ERROR_USAGE, "name the hardware: " KNOWN_NAMES ", this, or a JSON file");
  if (find_known(which))
    *h = *find_known(which);
  else if (strcasecmp(which, "this") == 0)
    fail(a->context, PS_ERROR_USAGE,
         "only plan and split measure this machine; here, give the file that 'pipesplit hardware this' "
         "writes");
  else if (which[0] == '{')
    *h = read_hardware(a, source_from_bytes(a, "<hardware>", which, strlen(which)));
  else if (strpbrk(which, "./") || access(which, F_OK) == 0)
    *h = read_hardware(a, source_read(a, which));
  else
    fail(a->context, PS_ERROR_USAGE,
         "there is no hardware '%.100s'; give " KNOWN_NAMES ", this, or a JSON file", which);
  if (network != 0 && !(network >= 1e-3 && network <= 1e7))
    fail(a->context, PS_ERROR_USAGE, "the network is %g Gbit/s, but must be from 0.001 to 1e7", network);
  if (network > 0) h->network_gbit_per_second = network;
  return h;
}

void write_hardware(writer *out, const hardware *h) {
  write_format(out, "{\"format\": \"" HARDWARE_FORMAT "\", \"version\": %d, \"name\": ", HARDWARE_VERSION);
  write_json_string(out, h->name);
  for (const constant *c = constants; c < constants + CONSTANT_COUNT; c++) {
    double number;
    memcpy(&number, (const char *)h + c->offset, sizeof number);
    write_format(out, ",\n \"%s\": %.7g", c->key, fmin(fmax(number, c->least), c->most));
  }
  write_text(out, "}\n");
}
