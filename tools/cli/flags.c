/* Reading a command's arguments, and its --help. */
#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "pipesplit/run.h"
#include "tools/cli/cli.h"

void usage_error(const cli *c, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("error: ", stderr);
  vfprintf(stderr, format, arguments);
  va_end(arguments);
  fprintf(stderr, "\nusage: pipesplit %s %s\nSee 'pipesplit %s --help'.\n", c->command->name,
          c->command->synopsis, c->command->name);
  exit(EXIT_USAGE);
}

/* The library refuses what is past its limits, but cannot be given a number that overflows its field. */
static int64_t limit_of(const flag *f, int64_t most) {
  static const struct {
    const char *name;
    int64_t most;
  } limits[] = {{"--pp", PS_MOST_STAGES},        {"--chunks", PS_MOST_STAGES},
                {"--stage", PS_MOST_STAGES - 1}, {"--micro-batches", PS_MOST_MICRO_BATCHES},
                {"--dp", PS_MOST_PROCESSES},     {"--tp", PS_MOST_PROCESSES},
                {"--threads", PS_MOST_THREADS},  {"--reshard-batch", PS_MOST_RESHARD_BATCH},
                {"--steps", PS_MOST_STEPS}};
  for (size_t i = 0; i < sizeof limits / sizeof *limits; i++)
    if (strcmp(limits[i].name, f->name) == 0) return limits[i].most;
  return most;
}

static int64_t read_integer(const cli *c, const flag *f, const char *text, int64_t least, int64_t most) {
  char *end;
  errno = 0;
  long long number = strtoll(text, &end, 10);
  if (end == text || *end || number < least)
    usage_error(c, "%s takes a whole number, %d or more, not '%s'", f->name, (int)least, text);
  if (errno || number > most)
    usage_error(c, "%s is too large for %s, which takes %d to %lld", text, f->name, (int)least,
                (long long)limit_of(f, most));
  return number;
}

static double read_number(const cli *c, const flag *f, const char *text) {
  char *end;
  double number = strtod(text, &end);
  if (*end || !isfinite(number) || number <= 0)
    usage_error(c, "%s takes a number above 0, not '%s'", f->name, text);
  return number;
}

static int64_t read_size(const cli *c, const flag *f, const char *text) {
  static const struct {
    const char *name;
    double bytes;
  } units[] = {{"", 1},      {"B", 1},        {"kB", 1e3},     {"MB", 1e6},     {"GB", 1e9},
               {"TB", 1e12}, {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40}};
  char *end;
  double number = strtod(text, &end);
  end += strspn(end, " ");
  for (size_t i = 0; i < sizeof units / sizeof *units; i++) {
    double bytes = number * units[i].bytes;
    if (strcasecmp(end, units[i].name) == 0 && bytes >= 1 && bytes < 0x1p62) return (int64_t)bytes;
  }
  usage_error(c, "%s takes a size such as 512MiB, 80GB or a number of bytes, not '%s'", f->name, text);
}

static void store(const cli *c, const flag *f, const char *text) {
  switch (f->kind) {
    case FLAG_SWITCH: *(bool *)f->target = true; break;
    case FLAG_TEXT: *(const char **)f->target = text; break;
    case FLAG_COUNT: *(int *)f->target = (int)read_integer(c, f, text, 1, INT_MAX); break;
    case FLAG_INDEX: *(int *)f->target = (int)read_integer(c, f, text, 0, INT_MAX); break;
    case FLAG_LONG: *(int64_t *)f->target = read_integer(c, f, text, 0, INT64_MAX); break;
    case FLAG_NUMBER: *(double *)f->target = read_number(c, f, text); break;
    case FLAG_SIZE: *(int64_t *)f->target = read_size(c, f, text); break;
  }
}

static const flag *find_flag(const flag *flags, const char *name, size_t length) {
  for (; flags && flags->name; flags++)
    if (strlen(flags->name) == length && strncmp(flags->name, name, length) == 0) return flags;
  return NULL;
}

static void print_flags(const char *heading, const flag *flags) {
  if (flags && flags->name) printf("\n%s:\n", heading);
  for (; flags && flags->name; flags++)
    printf("  %s %-*s %s\n", flags->name, 24 - (int)strlen(flags->name),
           flags->value_name ? flags->value_name : "", flags->help);
}

static noreturn void print_help(const command *verb, const flag *flags, const flag *layout_flags) {
  printf("usage: pipesplit %s %s\n\n%s\n", verb->name, verb->synopsis, verb->summary);
  print_flags("flags", flags);
  print_flags("layout", layout_flags);
  exit(fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_REFUSED);
}

/* Reads the flag at `at`, as `--name value` or `--name=value`. Returns the last argument that it used. */
static int take_flag(cli *c, int at, const flag *flags, const flag *layout_flags) {
  const char *word = c->arguments[at];
  if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) print_help(c->command, flags, layout_flags);
  size_t length = strcspn(word, "=");
  const flag *f = find_flag(layout_flags, word, length);
  c->layout_given |= f != NULL;
  if (!f) f = find_flag(flags, word, length);
  if (!f) usage_error(c, "%s has no flag %.*s", c->command->name, (int)length, word);
  const char *text = word[length] ? word + length + 1 : NULL;
  if (f->kind == FLAG_SWITCH && text) usage_error(c, "%s takes no value", f->name);
  if (f->kind != FLAG_SWITCH && !text && at + 1 < c->argument_count) text = c->arguments[++at];
  if (f->kind != FLAG_SWITCH && (!text || !text[0] || strncmp(text, "--", 2) == 0))
    usage_error(c, "%s needs a value: %s %s", f->name, f->name, f->value_name);
  store(c, f, text);
  return at;
}

bool is_same_file(const char *a, const char *b) {
  struct stat first, second;
  if (!a || !b) return false;
  if (stat(a, &first) != 0 || stat(b, &second) != 0) return strcmp(a, b) == 0;
  return S_ISREG(first.st_mode) && first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

void protect_inputs(const cli *c, const char *flag_name, const char *path, const ps_layout *layout) {
  for (int i = 0; i < c->file_count; i++) {
    char config[PATH_MAX];
    snprintf(config, sizeof config, "%s/config.json", c->files[i]);
    if (is_same_file(path, c->files[i])) usage_error(c, "%s would overwrite %s", flag_name, c->files[i]);
    if (access(config, F_OK) == 0 && is_same_file(path, config))
      usage_error(c, "%s would overwrite %s", flag_name, config);
  }
  if (is_same_file(path, layout->costs) || is_same_file(path, layout->hardware) ||
      is_same_file(path, layout->schedule))
    usage_error(c, "%s would overwrite %s, which the layout names", flag_name, path);
}

/* What -o names is written, and every other file is read. */
static void check_output(const cli *c, const flag *flags, const ps_layout *layout) {
  const flag *output = find_flag(flags, "-o", 2);
  const char *path = output ? *(const char **)output->target : NULL;
  protect_inputs(c, "-o", path, layout);
  for (const flag *f = flags; path && f->name; f++)
    if (f != output && f->kind == FLAG_TEXT && is_same_file(path, *(const char **)f->target))
      usage_error(c, "-o would overwrite the file of %s", f->name);
}

void parse_flags(cli *c, const flag *flags, ps_layout *layout) {
  ps_layout unused;
  ps_layout *l = layout ? layout : &unused;
  *l = (ps_layout){.size = sizeof *l};
  int zero = 0;
  const flag layout_flags[] = {
      {"--pp", "P", FLAG_COUNT, &l->pp, "pipeline ranks (default 1)"},
      {"--micro-batches", "M", FLAG_COUNT, &l->micro_batches, "micro-batches per step (default 1)"},
      {"--schedule", "NAME", FLAG_TEXT, &l->schedule, "the order of the jobs (default 1f1b)"},
      {"--chunks", "V", FLAG_COUNT, &l->chunks, "stages per rank"},
      {"--dp", "D", FLAG_COUNT, &l->dp, "data-parallel replicas (default 1)"},
      {"--tp", "T", FLAG_COUNT, &l->tp, "ranks that share each parameter marked with shard (default 1)"},
      {"--shard-optimizer", NULL, FLAG_SWITCH, &l->shard_optimizer, "divide its state among the replicas"},
      {"--zero", "0|1", FLAG_INDEX, &zero, "1 is --shard-optimizer"},
      {"--ep", "E", FLAG_COUNT, &l->ep, "replicas among which experts are divided (default: all D)"},
      {"--sequence-parallel", NULL, FLAG_SWITCH, &l->sequence_parallel,
       "between products, divide the sequence among the ranks of --tp"},
      {"--memory-limit", "SIZE", FLAG_SIZE, &l->memory_limit, "per rank: 512MiB, 80GB, or bytes"},
      {"--objective", "NAME", FLAG_TEXT, &l->objective,
       "what auto minimises: makespan (the default) or span"},
      {"--split-backward", NULL, FLAG_SWITCH, &l->split_backward, "Paddle's option for vpp, with --stage"},
      {"--costs", "FILE", FLAG_TEXT, &l->costs,
       "JSON: from profile; or, for schedule, each stage's times and memory"},
      {"--hardware", "NAME", FLAG_TEXT, &l->hardware,
       "estimate costs for a100, a100-40gb, h100, h200, b200, this, or a JSON file"},
      {"--network", "GBIT", FLAG_NUMBER, &l->network, "with --hardware: each GPU's Gbit/s between nodes"},
      {"--micro-batch-size", "N", FLAG_COUNT, &l->micro_batch_size,
       "the rows of inputs that leave them open"},
      {"--sequence", "T", FLAG_COUNT, &l->sequence, "the size of their other open axes"},
      {"--precision", "TYPE", FLAG_TEXT, &l->precision,
       "of products, activations and messages: f32 (the default) or bf16"},
      {"--recompute", NULL, FLAG_SWITCH, &l->recompute, "remake activations in backward, to save memory"},
      {"--selective-recompute", NULL, FLAG_SWITCH, &l->selective_recompute,
       "remake only those that need no product with a weight"},
      {"--optimizer", "KEY=VALUE,...", FLAG_TEXT, &l->optimizer,
       "set attributes of minimize, as in optimizer=sgd,lr=0.1"},
      {"--layers", "N,N,...", FLAG_TEXT, &l->layers,
       "a model's layers on each stage (default: cuts by cost)"},
      {"--capacity-factor", "F", FLAG_NUMBER, &l->capacity_factor,
       "seats of a model's experts over an even share (default: drop no token)"},
      {0},
  };
  c->files = (const char **)c->arguments; /* gathered in place, behind the argument being read */
  bool only_files = false;
  for (int i = 0; i < c->argument_count; i++) {
    const char *word = c->arguments[i];
    if (only_files || word[0] != '-')
      c->files[c->file_count++] = word;
    else if (strcmp(word, "--") == 0)
      only_files = true;
    else
      i = take_flag(c, i, flags, layout ? layout_flags : NULL);
  }
  if (zero > 1) usage_error(c, "--zero takes 0 or 1: only the optimizer's state can be divided");
  l->shard_optimizer |= zero;
  if (c->file_count < c->command->least_files) usage_error(c, "an argument is missing");
  if (c->file_count > c->command->most_files)
    usage_error(c, "unexpected argument '%s'", c->files[c->command->most_files]);
  check_output(c, flags, l);
}
