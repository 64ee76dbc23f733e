/* Messages between neighbouring pipeline stages, for a training loop of your own. See docs/process-groups.md.
 */
#ifndef PIPESPLIT_P2P_H
#define PIPESPLIT_P2P_H

#include "pipesplit/group.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ps_p2p ps_p2p;

enum { PS_P2P_MAX_AXES = 12, PS_P2P_MAX_TENSORS = 4096 };

/* `data` goes forward. `gradient`, a buffer of yours of the same shape and type, goes backward; but not with
 * `stop_gradient`, nor for a type that is not a float. */
typedef struct ps_p2p_tensor {
  void *data, *gradient;
  ps_dtype dtype;
  bool stop_gradient;
  int rank;
  int64_t dims[PS_P2P_MAX_AXES];
} ps_p2p_tensor;

/* One tensor, or a tuple. */
typedef struct ps_p2p_message {
  ps_p2p_tensor *tensors;
  int count;
} ps_p2p_message;

typedef struct ps_p2p_options {
  size_t size;
  bool wraps;         /* the last stage's next is the first, as in an interleaved pipeline */
  bool dynamic_shape; /* describe every message; else only the first, and the rest must be like it */
  bool ordered;       /* post a call's transfers one at a time; else as one batch */
  /* Ranks of this stage that hold the same tensors. Each sends its part, and the receivers gather them. */
  ps_group *tensor_group;

  /* For device buffers, set the first three; by default, received tensors are in host memory. */
  void *(*allocate)(void *user, size_t bytes);
  void (*release)(void *user, void *buffer);
  /* Between host and device, either way, and finished on return. These two return false to fail. */
  bool (*copy)(void *user, void *to, const void *from, size_t bytes);
  bool (*synchronize)(void *user); /* if set, it is called at the end of each call */
  void *user;
} ps_p2p_options;

/* Stage s is rank s of `stages`. All stages give the same options, which may be NULL. */
PS_API ps_status ps_p2p_create(ps_group *stages, const ps_p2p_options *options, ps_p2p **p2p);
/* Also frees the messages that are still held. Call it before the rank's body returns. */
PS_API void ps_p2p_destroy(ps_p2p *p2p);

/* `output` goes to the next stage, and `*input` is made from the stage before: free it with ps_p2p_free. The
 * gradients of `earlier_input` go to the stage before, and those of `earlier_output` are filled from the
 * next. A side is left out where its argument is NULL or there is no such stage; `*input` is then NULL. */
PS_API ps_status ps_p2p_recv_forward(ps_p2p *p2p, ps_p2p_message **input);
PS_API ps_status ps_p2p_recv_backward(ps_p2p *p2p, const ps_p2p_message *earlier_output);
PS_API ps_status ps_p2p_send_forward(ps_p2p *p2p, const ps_p2p_message *output);
PS_API ps_status ps_p2p_send_backward(ps_p2p *p2p, const ps_p2p_message *earlier_input);
PS_API ps_status ps_p2p_send_forward_recv_backward(ps_p2p *p2p, const ps_p2p_message *output,
                                                   const ps_p2p_message *earlier_output);
PS_API ps_status ps_p2p_send_backward_recv_forward(ps_p2p *p2p, const ps_p2p_message *earlier_input,
                                                   ps_p2p_message **input);
PS_API ps_status ps_p2p_send_forward_recv_forward(ps_p2p *p2p, const ps_p2p_message *output,
                                                  ps_p2p_message **input);
PS_API ps_status ps_p2p_send_backward_recv_backward(ps_p2p *p2p, const ps_p2p_message *earlier_input,
                                                    const ps_p2p_message *earlier_output);
PS_API ps_status ps_p2p_send_forward_backward_recv_forward_backward(ps_p2p *p2p, const ps_p2p_message *output,
                                                                    const ps_p2p_message *earlier_input,
                                                                    ps_p2p_message **input,
                                                                    const ps_p2p_message *earlier_output);

/* Frees a received message, which may be NULL, with its `data`. */
PS_API void ps_p2p_free(ps_p2p_message *input);
/* Has the next message described again. All stages call it between the same two messages. */
PS_API void ps_p2p_forget_shapes(ps_p2p *p2p);

typedef struct ps_p2p_timer {
  const char *name; /* such as "send_forward_recv_backward" */
  int64_t calls;
  double seconds;
} ps_p2p_timer;

/* The totals so far of each of the nine calls, in the order above. They live with `p2p`. */
PS_API const ps_p2p_timer *ps_p2p_timers(const ps_p2p *p2p, int *count);

#ifdef __cplusplus
}
#endif
#endif
