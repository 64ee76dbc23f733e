/* What p2p.c, which moves the tensors, shares with p2p_shapes.c, which describes them. */
#ifndef RUNTIME_COMM_P2P_H
#define RUNTIME_COMM_P2P_H

#include "ir/base/name_map.h"
#include "pipesplit/p2p.h"
#include "runtime/comm/world.h"

/* The four sides of a call. Both neighbours list forward before backward, so they agree on a ring of two. */
typedef enum p2p_side { SEND_FORWARD, RECV_FORWARD, SEND_BACKWARD, RECV_BACKWARD, SIDE_COUNT } p2p_side;

typedef enum p2p_call {
  CALL_RECV_FORWARD,
  CALL_RECV_BACKWARD,
  CALL_SEND_FORWARD,
  CALL_SEND_BACKWARD,
  CALL_SEND_FORWARD_RECV_BACKWARD,
  CALL_SEND_BACKWARD_RECV_FORWARD,
  CALL_SEND_FORWARD_RECV_FORWARD,
  CALL_SEND_BACKWARD_RECV_BACKWARD,
  CALL_ALL_FOUR,
  P2P_CALL_COUNT
} p2p_call;

/* A tensor as the handshake carries it. Axes that it lacks are 0. */
typedef struct tensor_shape {
  int64_t dtype, stop_gradient, rank, dims[PS_P2P_MAX_AXES];
} tensor_shape;

typedef struct message_shape {
  bool is_known;
  int count, capacity;
  tensor_shape *tensors;
  name_map seen; /* the digest of each shape that messages have had */
} message_shape;

typedef struct p2p_transfers {
  operation *items;
  int count, capacity;
} p2p_transfers;

struct ps_p2p {
  arena *arena;
  ps_group *stages;
  ps_p2p_options options;
  int peers[SIDE_COUNT]; /* or NO_RANK */
  message_shape sent, received;
  p2p_transfers sides[SIDE_COUNT], batch; /* what p2p_run will post */
  ps_p2p_timer timers[P2P_CALL_COUNT];
  const char *subjects[P2P_CALL_COUNT]; /* what each call waits for, in reports of a fault */
};

/* Memory where the transport wants it, until `a` is freed. NULL for 0 bytes. */
void *p2p_buffer(const ps_p2p *p, arena *a, size_t bytes);
void p2p_add(ps_p2p *p, p2p_side side, void *buffer, int64_t count, dtype element);
/* Posts what has been added, and has the compute stream (with `blocks`, the host) wait for it. */
void p2p_run(ps_p2p *p, const char *what, bool blocks);

/* Fails for a message or tensor that makes no sense; the latter gives its number of elements. */
void p2p_check_message(ps_context *context, const ps_p2p_message *message);
int64_t p2p_element_count(ps_context *context, const ps_p2p_tensor *tensor);
/* Fails where all messages so far had one shape, and `earlier`, on a backward side, has another. */
void p2p_check_gradients(const ps_p2p *p, arena *scratch, p2p_side side, const ps_p2p_message *earlier);
/* Describes `output` (or NULL) to the next stage and, if `receives`, learns p->received, as far as the cache
 * does not hold them. */
/* With dynamic_shape: the stage that sends gradients tells which shapes they have. Either may be NULL. */
void p2p_agree_on_gradients(ps_p2p *p, arena *scratch, const ps_p2p_message *leaving,
                            const ps_p2p_message *arriving);
void p2p_handshake(ps_p2p *p, arena *scratch, const ps_p2p_message *output, bool receives);

#endif
