/* Choosing a token's experts, in the same way on every device. This file is C and CUDA device code at once.
 */
#ifndef RUNTIME_DEVICE_TOP_K_H
#define RUNTIME_DEVICE_TOP_K_H

#include "runtime/device/scalars.h"

/* The best first, and the lower expert of two that tie. They are all different, even among NaNs. */
PORTABLE_FUNCTION void choose_experts(reals scores, int64_t experts, int64_t *chosen, int64_t choices) {
  for (int64_t choice = 0; choice < choices; choice++) {
    int64_t best = -1;
    for (int64_t expert = 0; expert < experts; expert++) {
      bool better = best < 0 || real_at(scores, expert) > real_at(scores, best);
      for (int64_t earlier = 0; better && earlier < choice; earlier++) better = chosen[earlier] != expert;
      if (better) best = expert;
    }
    chosen[choice] = best;
  }
}

#endif
