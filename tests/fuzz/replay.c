/* Stands in for libFuzzer: replay --target=NAME PATTERN... runs each input, and some mutants of it. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/fuzz/fuzz.h"

enum { MUTANTS = 3, MOST_BYTES = 1 << 17 };

size_t LLVMFuzzerMutate(__attribute__((unused)) uint8_t *data, size_t size,
                        __attribute__((unused)) size_t most) {
  return size * 2 / 3;
}

static bool replay(const char *path, unsigned seed) {
  static uint8_t input[MOST_BYTES], mutant[MOST_BYTES];
  FILE *file = fopen(path, "rb");
  size_t size = file ? fread(input, 1, sizeof input, file) : 0;
  if (!file || !feof(file) || fclose(file)) {
    fprintf(stderr, "cannot read all of %s\n", path);
    exit(2);
  }
  fprintf(stderr, "%s\n", path);
  bool went_through = run_trial(input, size);
  for (unsigned i = 0; i < MUTANTS; i++)
    run_trial(mutant, LLVMFuzzerCustomMutator(memcpy(mutant, input, size), size, MOST_BYTES, seed + i));
  return went_through;
}

int main(int argc, char **argv) {
  LLVMFuzzerInitialize(&argc, &argv);
  int inputs = 0, went_through = 0;
  for (int i = 2; i < argc; i++) {
    glob_t found;
    if (glob(argv[i], 0, NULL, &found) != 0) continue;
    for (size_t k = 0; k < found.gl_pathc; k++) went_through += replay(found.gl_pathv[k], MUTANTS * inputs++);
    globfree(&found);
  }
  /* Seeds that are refused at the door would test nothing. */
  fprintf(stderr, "%d of %d inputs went all the way\n", went_through, inputs);
  return 2 * went_through > inputs ? 0 : 1;
}
