#ifndef IR_DTYPE_H
#define IR_DTYPE_H

/* In order of promotion, but that f16 with bf16 gives f32, and i8 with u8 gives i32. */
typedef enum dtype {
  DTYPE_BOOL,
  DTYPE_U8,
  DTYPE_I8,
  DTYPE_I32,
  DTYPE_I64,
  DTYPE_F16,
  DTYPE_BF16,
  DTYPE_F32,
  DTYPE_F64,
  DTYPE_OTHER, /* only another dialect knows it */
} dtype;

#endif
