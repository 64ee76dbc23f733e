/* A 1F1B training loop written by hand on the point-to-point helper, with sequences of varying length.
 *
 *   cc hand_written_1f1b.c $(pkg-config --cflags --libs pipesplit-runtime) -lm -o hand_written_1f1b
 *   ./hand_written_1f1b threads 4
 *   mpirun -n 4 ./hand_written_1f1b mpi
 *
 * Each stage is one layer, y = tanh(x W). A message is a tuple: the activations, and the targets, which need
 * no gradient. At the end each rank trains the whole model by itself, and checks that its layer has the same
 * bits. */
#include <math.h>
#include <pipesplit/p2p.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WIDTH = 8, LONGEST = 12, MICRO_BATCHES = 6, STEPS = 20, MOST_STAGES = 16 };

typedef struct sequence {
  float at[LONGEST][WIDTH];
} sequence;

typedef struct layer {
  float w[WIDTH][WIDTH], dw[WIDTH][WIDTH];
} layer;

/* What a layer keeps of one micro-batch, from its forward to its backward. */
typedef struct activations {
  int length;
  sequence x, y, target, dx, dy;
} activations;

static layer new_layer(int stage) {
  layer l = {0};
  for (int i = 0; i < WIDTH; i++)
    for (int j = 0; j < WIDTH; j++) l.w[i][j] = (i == j) + 0.1F * sinf((float)(stage * 64 + i * 8 + j));
  return l;
}

/* The task is to shift each row by one place. */
static void read_sample(activations *a, int step, int micro_batch) {
  a->length = 1 + (5 * step + 7 * micro_batch) % LONGEST;
  for (int t = 0; t < a->length; t++)
    for (int i = 0; i < WIDTH; i++)
      a->x.at[t][i] = a->target.at[t][(i + 1) % WIDTH] =
          0.5F * sinf((float)((step + 3 * t + micro_batch) * (i + 1)));
}

static void forward(const layer *l, activations *a) {
  for (int t = 0; t < a->length; t++) {
    for (int j = 0; j < WIDTH; j++) {
      float sum = 0;
      for (int i = 0; i < WIDTH; i++) sum += a->x.at[t][i] * l->w[i][j];
      a->y.at[t][j] = tanhf(sum);
    }
  }
}

/* The mean squared error of a row. It leaves its gradient in `dy`. */
static float loss(activations *a) {
  float total = 0;
  for (int t = 0; t < a->length; t++) {
    for (int j = 0; j < WIDTH; j++) {
      float error = a->y.at[t][j] - a->target.at[t][j];
      total += error * error / (float)a->length;
      a->dy.at[t][j] = 2 * error / (float)a->length;
    }
  }
  return total;
}

static void backward(layer *l, activations *a) {
  a->dx = (sequence){0};
  for (int t = 0; t < a->length; t++) {
    for (int j = 0; j < WIDTH; j++) {
      float dsum = a->dy.at[t][j] * (1 - a->y.at[t][j] * a->y.at[t][j]);
      for (int i = 0; i < WIDTH; i++) {
        l->dw[i][j] += a->x.at[t][i] * dsum;
        a->dx.at[t][i] += l->w[i][j] * dsum;
      }
    }
  }
}

static void update(layer *l) {
  for (int i = 0; i < WIDTH; i++)
    for (int j = 0; j < WIDTH; j++) l->w[i][j] -= 0.3F * l->dw[i][j] / MICRO_BATCHES;
  memset(l->dw, 0, sizeof l->dw);
}

static layer train_in_one_process(int stages, int wanted) {
  layer layers[MOST_STAGES];
  activations a[MOST_STAGES];
  for (int s = 0; s < stages; s++) layers[s] = new_layer(s);
  for (int step = 0; step < STEPS; step++) {
    for (int m = 0; m < MICRO_BATCHES; m++) {
      read_sample(&a[0], step, m);
      for (int s = 0; s < stages; s++) {
        if (s) a[s] = (activations){.length = a[0].length, .x = a[s - 1].y, .target = a[0].target};
        forward(&layers[s], &a[s]);
      }
      loss(&a[stages - 1]);
      for (int s = stages - 1; s >= 0; s--) {
        backward(&layers[s], &a[s]);
        if (s) a[s - 1].dy = a[s].dx;
      }
    }
    for (int s = 0; s < stages; s++) update(&layers[s]);
  }
  return layers[wanted];
}

typedef struct in_flight {
  activations values;
  ps_p2p_message *input; /* NULL on the first stage */
  ps_p2p_message output;
  ps_p2p_tensor tensors[2];
} in_flight;

typedef struct pipeline_stage {
  ps_p2p *p2p;
  int index, count, step;
  layer layer;
  float loss;
  in_flight batches[MICRO_BATCHES];
} pipeline_stage;

static void run_forward(pipeline_stage *s, int micro_batch) {
  in_flight *b = &s->batches[micro_batch];
  activations *a = &b->values;
  if (b->input) {
    a->length = (int)b->input->tensors[0].dims[0];
    memcpy(&a->x, b->input->tensors[0].data, (size_t)a->length * sizeof a->x.at[0]);
    memcpy(&a->target, b->input->tensors[1].data, (size_t)a->length * sizeof a->x.at[0]);
    b->input->tensors[0].gradient = &a->dx;
  } else {
    read_sample(a, s->step, micro_batch);
  }
  forward(&s->layer, a);
  if (s->index == s->count - 1) s->loss += loss(a) / MICRO_BATCHES;
  b->tensors[0] = (ps_p2p_tensor){&a->y, &a->dy, PS_F32, .rank = 2, .dims = {a->length, WIDTH}};
  b->tensors[1] =
      (ps_p2p_tensor){&a->target, NULL, PS_F32, .stop_gradient = true, .rank = 2, .dims = {a->length, WIDTH}};
  b->output = (ps_p2p_message){b->tensors, 2};
}

/* Some forwards ahead; then one forward and one backward in turn; then the backwards that are left. */
static ps_status run_step(pipeline_stage *s) {
  in_flight *batch = s->batches;
  int ahead = s->count - 1 - s->index < MICRO_BATCHES ? s->count - 1 - s->index : MICRO_BATCHES;
  ps_status status = ps_p2p_recv_forward(s->p2p, &batch[0].input);
  for (int f = 0; f < ahead && !status; f++) {
    run_forward(s, f);
    status = ps_p2p_send_forward(s->p2p, &batch[f].output);
    if (!status && f + 1 < MICRO_BATCHES) status = ps_p2p_recv_forward(s->p2p, &batch[f + 1].input);
  }
  for (int b = 0, f = ahead; b < MICRO_BATCHES && !status; b++, f++) {
    if (f < MICRO_BATCHES) run_forward(s, f);
    status = ps_p2p_send_forward_recv_backward(s->p2p, f < MICRO_BATCHES ? &batch[f].output : NULL,
                                               &batch[b].output);
    if (status) break;
    backward(&s->layer, &batch[b].values);
    status = ps_p2p_send_backward_recv_forward(s->p2p, batch[b].input,
                                               f + 1 < MICRO_BATCHES ? &batch[f + 1].input : NULL);
    ps_p2p_free(batch[b].input);
  }
  update(&s->layer);
  return status;
}

static ps_status check_against_one_process(const pipeline_stage *s) {
  layer alone = train_in_one_process(s->count, s->index);
  bool same = true;
  for (int i = 0; i < WIDTH; i++)
    for (int j = 0; j < WIDTH; j++) same &= alone.w[i][j] == s->layer.w[i][j];
  printf("stage %d: %s\n", s->index, same ? "the same weights as in one process" : "the weights differ");
  return same ? PS_OK : PS_ERROR_RUN;
}

static ps_status train_stage(void *user, ps_context *context, ps_group *world) {
  (void)user, (void)context;
  pipeline_stage s = {.index = ps_group_rank(world), .count = ps_group_size(world)};
  if (s.count > MOST_STAGES) return PS_ERROR_USAGE;
  s.layer = new_layer(s.index);
  ps_p2p_options options = {.size = sizeof options, .dynamic_shape = true};
  ps_status status = ps_p2p_create(world, &options, &s.p2p);
  for (; s.step < STEPS && !status; s.step++) {
    s.loss = 0;
    status = run_step(&s);
    if (!status && s.index == s.count - 1) printf("step %d: loss %.6f\n", s.step + 1, s.loss);
  }
  ps_p2p_destroy(s.p2p);
  return status ? status : check_against_one_process(&s);
}

int main(int count, char **arguments) {
  ps_launch_options options = {.size = sizeof options,
                               .transport = count > 1 ? arguments[1] : "threads",
                               .ranks = count > 2 ? (int)strtol(arguments[2], NULL, 10) : 0};
  ps_context *context = ps_context_create(NULL);
  if (!context) return 1;
  ps_status status = ps_launch(context, &options, train_stage, NULL);
  if (status) fprintf(stderr, "error: %s\n", ps_context_error(context));
  ps_context_destroy(context);
  return status != PS_OK;
}
