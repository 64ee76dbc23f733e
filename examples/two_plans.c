/* Trains on sequences of 4 tokens and evaluates on sequences of 12, with one copy of the weights.
 * The model learns that each token is followed by the next one. */
#include <pipesplit/trainer.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
  WORDS = 16,
  ROWS = 2,
  MICRO_BATCHES = 4,
  SHORT = 4,
  LONG = 12,
  MOST_TOKENS = MICRO_BATCHES * ROWS * LONG
};

static void check(const ps_context *context, ps_status status) {
  if (status == PS_OK) return;
  fprintf(stderr, "%s\n", ps_context_error(context));
  exit(1);
}

static ps_plan *compile(ps_context *context, int length, ps_module **module) {
  char text[1024];
  snprintf(text, sizeof text,
           "%%tokens = input : i64[%d, %d]\n"
           "%%labels = input : i64[%d, %d]\n"
           "%%table = param : f32[%d, 32]\n"
           "%%h = embedding(%%table, %%tokens)\n"
           "%%g = gelu(%%h)\n"
           "%%logits = linear(%%g, %%table) {stage = 1}\n"
           "%%total, %%count = cross_entropy(%%logits, %%labels)\n"
           "minimize(%%total, %%count) {optimizer = \"adamw\", lr = 0.05}\n",
           ROWS, length, ROWS, length, WORDS);
  check(context, ps_module_parse(context, "model", text, strlen(text), module));
  ps_layout layout = {.size = sizeof layout, .pp = 2, .micro_batches = MICRO_BATCHES};
  ps_plan *plan;
  check(context, ps_plan_compile(*module, &layout, &plan));
  return plan;
}

int main(void) {
  ps_context *context = ps_context_create(NULL);
  if (!context) return 1;
  ps_module *modules[2];
  ps_plan *training = compile(context, SHORT, &modules[0]), *evaluation = compile(context, LONG, &modules[1]);

  int64_t tokens[MOST_TOKENS], labels[MOST_TOKENS];
  for (int i = 0; i < MOST_TOKENS; i++) tokens[i] = i % WORDS, labels[i] = (i + 1) % WORDS;
  const int64_t short_rows[] = {(int64_t)MICRO_BATCHES * ROWS, SHORT}, long_rows[] = {7, LONG};
  const ps_named_tensor batch[] = {{"tokens", PS_I64, 2, short_rows, tokens},
                                   {"labels", PS_I64, 2, short_rows, labels}};
  const ps_named_tensor held_out[] = {{"tokens", PS_I64, 2, long_rows, tokens},
                                      {"labels", PS_I64, 2, long_rows, labels}};

  ps_trainer *trainer;
  check(context, ps_trainer_open(training, NULL, &trainer));
  double first = 0, loss = 0;
  for (int round = 0; round <= 4; round++) {
    for (int i = 0; round && i < 20; i++) check(context, ps_trainer_step(trainer, training, batch, 2, NULL));
    check(context, ps_trainer_evaluate(trainer, evaluation, held_out, 2, &loss));
    printf("after %3d steps: %.4f\n", (int)ps_trainer_steps(trainer), loss);
    if (!round) first = loss;
  }
  check(context, ps_trainer_close(trainer));

  ps_plan_destroy(training);
  ps_plan_destroy(evaluation);
  for (int i = 0; i < 2; i++) ps_module_destroy(modules[i]);
  ps_context_destroy(context);
  return loss < first / 4 ? 0 : 1;
}
