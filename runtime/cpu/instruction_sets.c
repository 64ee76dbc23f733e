#include "runtime/cpu/instruction_sets.h"

#include <stdlib.h>
#include <strings.h>

#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool has_avx2(void) { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }
static bool has_avx512(void) { return has_avx2() && __builtin_cpu_supports("avx512f"); }
static bool has_avx512bf16(void) {
  return has_avx512() && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512bf16");
}

/* Linux lets a process use tiles only once it has asked, and may refuse. */
static bool has_amx(void) {
  enum { AMX_BF16 = 1 << 22, AMX_TILE = 1 << 24, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
  unsigned a, b, c, d;
  return has_avx512bf16() && __get_cpuid_count(7, 0, &a, &b, &c, &d) && (d & AMX_BF16) && (d & AMX_TILE) &&
         syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}
#endif

static bool always(void) { return true; }

/* The best first. */
static const instruction_set sets[] = {
#ifdef __x86_64__
    {"amx", &avx512_routines, &amx_words, has_amx},
    {"avx512bf16", &avx512_routines, &avx512bf16_words, has_avx512bf16},
    {"avx512", &avx512_routines, &avx512_words, has_avx512},
    {"avx2", &avx2_routines, &avx2_words, has_avx2},
#endif
    {"portable", &portable_routines, &portable_words, always}};

const instruction_set *instruction_set_named(const char *name) {
  for (size_t i = 0; i < sizeof sets / sizeof *sets; i++)
    if (strcasecmp(name, sets[i].name) == 0) return sets[i].is_present() ? &sets[i] : NULL;
  return NULL;
}

const instruction_set *choose_instruction_set(ps_context *context) {
  const char *wanted = getenv("PIPESPLIT_CPU");
  const instruction_set *named = wanted ? instruction_set_named(wanted) : NULL, *best = sets;
  if (named) return named;
  while (!best->is_present()) best++;
  if (wanted && wanted[0])
    fail(context, PS_ERROR_INPUT,
         "PIPESPLIT_CPU is \"%.100s\", which this processor cannot run; the choices are portable, avx2, "
         "avx512, "
         "avx512bf16 and amx, and its best is %s",
         wanted, best->name);
  return best;
}
