/* A compiler with ops of its own has differentiated a model already. It gives pipesplit the graph, with no
 * roles and no stages, and gets a proved zero-bubble plan. pipesplit knows nothing of the ops but what they
 * take and give. */
#include <pipesplit/build.h>
#include <pipesplit/walk.h>
#include <stdio.h>
#include <stdlib.h>

enum { LAYERS = 8, ROWS = 32, WIDTH = 64 };

static const ps_type rows = {PS_F32, 2, (const int64_t[]){ROWS, WIDTH}};
static const ps_type matrix = {PS_F32, 2, (const int64_t[]){WIDTH, WIDTH}};
static const ps_type number = {PS_F32, 0, NULL};

typedef struct host {
  ps_context *context;
  ps_module *module;
} host;

static void check(const host *h, ps_status status) {
  if (status == PS_OK) return;
  fprintf(stderr, "%s\n", ps_context_error(h->context));
  exit(1);
}

#define ARGS(...) \
  .args = (const ps_value[]){__VA_ARGS__}, .arg_count = sizeof((ps_value[]){__VA_ARGS__}) / sizeof(ps_value)
#define GIVES(...)                                \
  .result_types = (const ps_type[]){__VA_ARGS__}, \
  .result_count = sizeof((ps_type[]){__VA_ARGS__}) / sizeof(ps_type)

static ps_value add(const host *h, ps_op op) {
  ps_value first = 0;
  op.size = sizeof op;
  check(h, ps_module_add_op(h->module, &op, &first));
  return first;
}

static void build(const host *h) {
  ps_value x[LAYERS + 1], z[LAYERS], w[LAYERS], dw[LAYERS];
  x[0] = add(h, (ps_op){.name = "input", GIVES(rows)});
  for (int i = 0; i < LAYERS; i++) {
    w[i] = add(h, (ps_op){.name = "param", GIVES(matrix)});
    z[i] = add(h, (ps_op){.name = "acme.product", ARGS(x[i], w[i]), GIVES(rows)});
    x[i + 1] = add(h, (ps_op){.name = "acme.bend", ARGS(z[i]), GIVES(rows)});
  }
  ps_value loss = add(h, (ps_op){.name = "acme.energy", ARGS(x[LAYERS]), GIVES(number)});
  add(h, (ps_op){.name = "output", ARGS(loss)});

  /* One op gives both of a product's gradients, and this says that it can give either alone. */
  static const ps_attribute divisible = {.key = "divisible", .kind = PS_ATTRIBUTE_BOOL, .integer = 1};
  ps_value dx = add(h, (ps_op){.name = "acme.pull", ARGS(x[LAYERS]), GIVES(rows)});
  for (int i = LAYERS - 1; i >= 0; i--) {
    ps_value dz = add(h, (ps_op){.name = "acme.unbend", ARGS(z[i], dx), GIVES(rows)});
    dx = add(h, (ps_op){.name = "acme.unproduct",
                        ARGS(x[i], w[i], dz),
                        GIVES(rows, matrix),
                        .attributes = &divisible,
                        .attribute_count = 1});
    dw[i] = dx + 1;
  }
  for (int i = 0; i < LAYERS; i++) add(h, (ps_op){.name = "acme.descend", ARGS(w[i], dw[i])});
}

int main(void) {
  host h = {.context = ps_context_create(NULL)};
  if (!h.context) return 1;
  check(&h, ps_module_create(h.context, "acme", &h.module));
  build(&h);

  ps_layout layout = {.size = sizeof layout, .pp = 4, .micro_batches = 8, .schedule = "zbh1"};
  ps_plan *plan;
  const char *verdict;
  check(&h, ps_plan_compile(h.module, &layout, &plan));
  check(&h, ps_plan_verify(plan, &verdict));
  check(&h, ps_plan_write(plan, &(ps_output){.path = "/dev/stdout"}));
  fprintf(stderr, "%s\n", verdict);

  ps_plan_destroy(plan);
  ps_module_destroy(h.module);
  ps_context_destroy(h.context);
  return 0;
}
