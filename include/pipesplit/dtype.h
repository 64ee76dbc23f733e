/* Element types. */
#ifndef PIPESPLIT_DTYPE_H
#define PIPESPLIT_DTYPE_H

typedef enum ps_dtype {
  PS_BOOL,
  PS_U8,
  PS_I8,
  PS_I32,
  PS_I64,
  PS_F16,
  PS_BF16,
  PS_F32,
  PS_F64,
  PS_OTHER_DTYPE, /* only in what is read from a Paddle program */
} ps_dtype;

#endif
