#include "runtime/ccl/sum_in_order.h"
#include "runtime/cuda/kernels/threads.cuh"

KERNEL(sum_in_order_kernel, sum_in_order_settings) {
  for (const summed_piece *p = s.pieces; p < s.pieces + s.piece_count; p++) {
    auto term = [&](int rank) -> void * {
      return rank == s.rank ? p->own : static_cast<char *>(b.workspace) + p->place + rank * p->stride;
    };
    if (p->element == DTYPE_F64) {
      FOR_EACH_THREAD(i, p->count) {
        double total = static_cast<double *>(term(0))[i];
        for (int rank = 1; rank < s.size; rank++) total += static_cast<double *>(term(rank))[i];
        static_cast<double *>(p->result)[i] = total;
      }
      continue;
    }
    bool is_half = p->element == DTYPE_BF16;
    FOR_EACH_PACK(i, p->count) {
      pack total = load_pack(real_array{{term(0), is_half}} + i, p->count - i);
      for (int rank = 1; rank < s.size; rank++) {
        pack next = load_pack(real_array{{term(rank), is_half}} + i, p->count - i);
        FOR_PACK(j) total.at[j] += next.at[j];
      }
      store_pack(real_array{{p->result, is_half}} + i, total, p->count - i);
    }
  }
}
