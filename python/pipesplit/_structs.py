"""The structs of include/pipesplit, for ctypes. Each class is named after its C struct."""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_bool,
    c_char_p,
    c_double,
    c_int,
    c_int64,
    c_size_t,
    c_uint64,
    c_void_p,
)


class Diagnostic(Structure):
    _fields_ = [
        ("severity", c_int),
        ("message", c_char_p),
        ("file", c_char_p),
        ("line", c_int),
        ("column", c_int),
    ]


Report = CFUNCTYPE(None, c_void_p, POINTER(Diagnostic))
Write = CFUNCTYPE(c_bool, c_void_p, c_void_p, c_size_t)


class ContextOptions(Structure):
    _fields_ = [("size", c_size_t), ("reallocate", c_void_p), ("report", Report), ("user", c_void_p)]


class Output(Structure):
    _fields_ = [("path", c_char_p), ("write", Write), ("user", c_void_p)]


class Layout(Structure):
    _fields_ = [
        ("size", c_size_t),
        ("pp", c_int),
        ("micro_batches", c_int),
        ("chunks", c_int),
        ("schedule", c_char_p),
        ("memory_limit", c_int64),
        ("objective", c_char_p),
        ("costs", c_char_p),
        ("split_backward", c_bool),
        ("dp", c_int),
        ("tp", c_int),
        ("shard_optimizer", c_bool),
        ("recompute", c_bool),
        ("cut_forward", c_char_p),
        ("cut_backward", c_char_p),
        ("micro_batch_size", c_int),
        ("sequence", c_int),
    ]


class ShowOptions(Structure):
    _fields_ = [
        ("size", c_size_t),
        ("format", c_int),
        ("width", c_int),
        ("color", c_bool),
        ("title", c_char_p),
        ("trace", c_char_p),
    ]


class NamedTensor(Structure):
    _fields_ = [
        ("name", c_char_p),
        ("dtype", c_int),
        ("rank", c_int),
        ("shape", POINTER(c_int64)),
        ("data", c_void_p),
    ]


class RunStep(Structure):
    _fields_ = [("step", c_int64), ("has_loss", c_bool), ("loss", c_double), ("seconds", c_double)]


OnStep = CFUNCTYPE(c_bool, c_void_p, POINTER(RunStep))
OnOutput = CFUNCTYPE(c_bool, c_void_p, c_int64, c_int64, POINTER(NamedTensor))
OnParameter = CFUNCTYPE(c_bool, c_void_p, POINTER(NamedTensor))


class RunOptions(Structure):
    _fields_ = [
        ("size", c_size_t),
        ("steps", c_int64),
        ("seed", c_uint64),
        ("transport", c_char_p),
        ("device", c_char_p),
        ("threads", c_int),
        ("timeout", c_double),
        ("store", c_char_p),
        ("interrupt", POINTER(c_int)),
        ("weights", c_char_p),
        ("weight_tensors", POINTER(NamedTensor)),
        ("weight_count", c_size_t),
        ("tokens", c_char_p),
        ("data", c_char_p),
        ("data_tensors", POINTER(NamedTensor)),
        ("data_count", c_size_t),
        ("random_data", c_bool),
        ("save", c_char_p),
        ("output", c_char_p),
        ("trace", c_char_p),
        ("on_start", c_void_p),
        ("on_step", OnStep),
        ("on_output", OnOutput),
        ("on_parameter", OnParameter),
        ("user", c_void_p),
        ("checkpoint", c_char_p),
        ("every", c_int64),
        ("keep", c_int),
        ("save_and_stop", POINTER(c_int)),
        ("resume", c_char_p),
        ("reshard_method", c_char_p),
        ("reshard_batch", c_int),
        ("reshard_groups", c_void_p),
        ("reshard_group_count", c_size_t),
        ("share_refusal", c_bool),
        ("token_type", c_char_p),
        ("data_position", c_char_p),
        ("evaluate", c_bool),
    ]
