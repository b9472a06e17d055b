// Written by bindings/generate.py: do not edit.

use core::ffi::{c_char, c_void};

pub const FASTATTN_VERSION_MAJOR: i32 = 1;
pub const FASTATTN_VERSION_MINOR: i32 = 1;
pub const FASTATTN_VERSION_PATCH: i32 = 0;
pub const FASTATTN_MAX_RANK: i32 = 6;
pub const FASTATTN_WORKSPACE_ALIGNMENT: i32 = 256;
pub const FASTATTN_MAX_DURATIONS: i32 = 16;

pub type fastattn_status = i32;
pub const FASTATTN_SUCCESS: fastattn_status = 0;
pub const FASTATTN_ERROR_INVALID_HANDLE: fastattn_status = 1;
pub const FASTATTN_ERROR_INVALID_ARGUMENT: fastattn_status = 2;
pub const FASTATTN_ERROR_UNSUPPORTED: fastattn_status = 3;
pub const FASTATTN_ERROR_BAD_DATA: fastattn_status = 4;
pub const FASTATTN_ERROR_OUT_OF_MEMORY: fastattn_status = 5;
pub const FASTATTN_ERROR_NO_DEVICE: fastattn_status = 6;
pub const FASTATTN_ERROR_CUDA: fastattn_status = 7;
pub const FASTATTN_ERROR_INTERNAL: fastattn_status = 8;

pub type fastattn_dtype = i32;
pub const FASTATTN_DTYPE_ABSENT: fastattn_dtype = 0;
pub const FASTATTN_DTYPE_FLOAT16: fastattn_dtype = 1;
pub const FASTATTN_DTYPE_BFLOAT16: fastattn_dtype = 2;
pub const FASTATTN_DTYPE_FLOAT32: fastattn_dtype = 3;
pub const FASTATTN_DTYPE_FLOAT64: fastattn_dtype = 4;
pub const FASTATTN_DTYPE_INT32: fastattn_dtype = 5;
pub const FASTATTN_DTYPE_INT64: fastattn_dtype = 6;
pub const FASTATTN_DTYPE_UINT8: fastattn_dtype = 7;
pub const FASTATTN_DTYPE_BOOL: fastattn_dtype = 8;
pub const FASTATTN_DTYPE_INT8: fastattn_dtype = 9;
pub const FASTATTN_DTYPE_INT16: fastattn_dtype = 10;
pub const FASTATTN_DTYPE_UINT16: fastattn_dtype = 11;
pub const FASTATTN_DTYPE_UINT32: fastattn_dtype = 12;
pub const FASTATTN_DTYPE_UINT64: fastattn_dtype = 13;
pub const FASTATTN_DTYPE_FLOAT8_E4M3: fastattn_dtype = 14;

pub type fastattn_device_kind = i32;
pub const FASTATTN_DEVICE_DEFAULT: fastattn_device_kind = 0;
pub const FASTATTN_DEVICE_CPU: fastattn_device_kind = 1;
pub const FASTATTN_DEVICE_CUDA: fastattn_device_kind = 2;

pub type fastattn_backend = i32;
pub const FASTATTN_BACKEND_DEFAULT: fastattn_backend = 0;
pub const FASTATTN_BACKEND_CPU: fastattn_backend = 1;
pub const FASTATTN_BACKEND_GENERAL: fastattn_backend = 2;
pub const FASTATTN_BACKEND_SM80: fastattn_backend = 3;
pub const FASTATTN_BACKEND_SM90: fastattn_backend = 4;

pub type fastattn_diagonal = i32;
pub const FASTATTN_DIAGONAL_END: fastattn_diagonal = 0;
pub const FASTATTN_DIAGONAL_START: fastattn_diagonal = 1;

pub type fastattn_activation = i32;
pub const FASTATTN_ACTIVATION_NONE: fastattn_activation = 0;
pub const FASTATTN_ACTIVATION_RELU: fastattn_activation = 1;
pub const FASTATTN_ACTIVATION_TANH: fastattn_activation = 2;
pub const FASTATTN_ACTIVATION_SIGMOID: fastattn_activation = 3;

#[repr(C)]
#[derive(Debug)]
pub struct fastattn_context_opaque([u8; 0]);
pub type fastattn_context = *mut fastattn_context_opaque;

#[repr(C)]
#[derive(Debug)]
pub struct fastattn_stream_opaque([u8; 0]);
pub type fastattn_stream = *mut fastattn_stream_opaque;

#[repr(C)]
#[derive(Debug)]
pub struct fastattn_plan_opaque([u8; 0]);
pub type fastattn_plan = *mut fastattn_plan_opaque;

#[repr(C)]
#[derive(Debug)]
pub struct fastattn_graph_opaque([u8; 0]);
pub type fastattn_graph = *mut fastattn_graph_opaque;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_tensor {
    pub data: *mut c_void,
    pub dtype: fastattn_dtype,
    pub device_kind: fastattn_device_kind,
    pub device_ordinal: i32,
    pub rank: i32,
    pub reserved: i64,
    pub shape: [i64; 6],
    pub strides: [i64; 6],
}
zero_default!(fastattn_tensor, 128);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_rng {
    pub seed: u64,
    pub offset: u64,
    pub seed_pointer: *const u64,
    pub offset_pointer: *const u64,
}
zero_default!(fastattn_rng, 32);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_context_desc {
    pub struct_size: u64,
    pub device_kind: fastattn_device_kind,
    pub device_ordinal: i32,
    pub max_backend: fastattn_backend,
    pub cpu_threads: i32,
}
zero_default!(fastattn_context_desc, 24, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_attention_desc {
    pub struct_size: u64,
    pub dtype: fastattn_dtype,
    pub head_dim: i32,
    pub causal: i32,
    pub diagonal: fastattn_diagonal,
    pub head_dim_v: i32,
    pub reserved: i32,
}
zero_default!(fastattn_attention_desc, 32, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_attention_forward_args {
    pub struct_size: u64,
    pub q: fastattn_tensor,
    pub k: fastattn_tensor,
    pub v: fastattn_tensor,
    pub out: fastattn_tensor,
    pub lse: fastattn_tensor,
    pub offsets_q: fastattn_tensor,
    pub offsets_k: fastattn_tensor,
    pub lengths_q: fastattn_tensor,
    pub lengths_k: fastattn_tensor,
    pub max_seqlen_q: i64,
    pub max_seqlen_k: i64,
    pub key_mask: fastattn_tensor,
    pub bias: fastattn_tensor,
    pub mask: fastattn_tensor,
    pub alibi: fastattn_tensor,
    pub sinks: fastattn_tensor,
    pub has_scale: i32,
    pub has_window: i32,
    pub scale: f64,
    pub window_left: i64,
    pub window_right: i64,
    pub softcap: f64,
    pub dropout_p: f64,
    pub rng: fastattn_rng,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
    pub block_mask: fastattn_tensor,
    pub block_size_q: i64,
    pub block_size_k: i64,
}
zero_default!(fastattn_attention_forward_args, 2056, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_attention_backward_args {
    pub struct_size: u64,
    pub forward: *const fastattn_attention_forward_args,
    pub dout: fastattn_tensor,
    pub dq: fastattn_tensor,
    pub dk: fastattn_tensor,
    pub dv: fastattn_tensor,
    pub dlse: fastattn_tensor,
    pub dbias: fastattn_tensor,
    pub dsinks: fastattn_tensor,
    pub deterministic: i32,
    pub reserved: i32,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_attention_backward_args, 936, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_attention_merge_args {
    pub struct_size: u64,
    pub out_a: fastattn_tensor,
    pub lse_a: fastattn_tensor,
    pub out_b: fastattn_tensor,
    pub lse_b: fastattn_tensor,
    pub out: fastattn_tensor,
    pub lse: fastattn_tensor,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_attention_merge_args, 792, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_attention_merge_backward_args {
    pub struct_size: u64,
    pub forward: *const fastattn_attention_merge_args,
    pub dout: fastattn_tensor,
    pub dlse: fastattn_tensor,
    pub dout_a: fastattn_tensor,
    pub dlse_a: fastattn_tensor,
    pub dout_b: fastattn_tensor,
    pub dlse_b: fastattn_tensor,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_attention_merge_backward_args, 800, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_attention_paged_args {
    pub struct_size: u64,
    pub q: fastattn_tensor,
    pub k_cache: fastattn_tensor,
    pub v_cache: fastattn_tensor,
    pub out: fastattn_tensor,
    pub lse: fastattn_tensor,
    pub page_table: fastattn_tensor,
    pub lengths_k: fastattn_tensor,
    pub offsets_q: fastattn_tensor,
    pub lengths_q: fastattn_tensor,
    pub max_seqlen_q: i64,
    pub max_seqlen_k: i64,
    pub alibi: fastattn_tensor,
    pub sinks: fastattn_tensor,
    pub has_scale: i32,
    pub has_window: i32,
    pub scale: f64,
    pub window_left: i64,
    pub window_right: i64,
    pub softcap: f64,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
    pub k_scale: fastattn_tensor,
    pub v_scale: fastattn_tensor,
    pub mask: fastattn_tensor,
    pub batch_invariant: i32,
    pub reserved: i32,
}
zero_default!(fastattn_attention_paged_args, 1880, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_attention_cache_append_args {
    pub struct_size: u64,
    pub k: fastattn_tensor,
    pub v: fastattn_tensor,
    pub k_cache: fastattn_tensor,
    pub v_cache: fastattn_tensor,
    pub slots: fastattn_tensor,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
    pub k_scale: fastattn_tensor,
    pub v_scale: fastattn_tensor,
    pub cos: fastattn_tensor,
    pub sin: fastattn_tensor,
    pub positions: fastattn_tensor,
    pub interleaved: i32,
    pub reserved: i32,
}
zero_default!(fastattn_attention_cache_append_args, 1312, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_attention_rotary_args {
    pub struct_size: u64,
    pub x: fastattn_tensor,
    pub out: fastattn_tensor,
    pub cos: fastattn_tensor,
    pub sin: fastattn_tensor,
    pub positions: fastattn_tensor,
    pub interleaved: i32,
    pub inverse: i32,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_attention_rotary_args, 672, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_attention_dropout_mask_args {
    pub struct_size: u64,
    pub mask: fastattn_tensor,
    pub dropout_p: f64,
    pub rng: fastattn_rng,
}
zero_default!(fastattn_attention_dropout_mask_args, 176, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_blocksparse_pattern_local_args {
    pub struct_size: u64,
    pub layout: fastattn_tensor,
    pub causal: i32,
    pub window: i32,
}
zero_default!(fastattn_blocksparse_pattern_local_args, 144, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_blocksparse_pattern_strided_args {
    pub struct_size: u64,
    pub layout: fastattn_tensor,
    pub causal: i32,
    pub window: i32,
    pub stride: i32,
    pub reserved: i32,
}
zero_default!(fastattn_blocksparse_pattern_strided_args, 152, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_blocksparse_pattern_fixed_args {
    pub struct_size: u64,
    pub layout: fastattn_tensor,
    pub causal: i32,
    pub window: i32,
    pub globals: i32,
    pub rotate: i32,
}
zero_default!(fastattn_blocksparse_pattern_fixed_args, 152, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_blocksparse_pattern_longformer_args {
    pub struct_size: u64,
    pub layout: fastattn_tensor,
    pub global_blocks: fastattn_tensor,
    pub causal: i32,
    pub window: i32,
}
zero_default!(fastattn_blocksparse_pattern_longformer_args, 272, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_blocksparse_pattern_bigbird_args {
    pub struct_size: u64,
    pub layout: fastattn_tensor,
    pub global_blocks: fastattn_tensor,
    pub causal: i32,
    pub window: i32,
    pub random_blocks: i32,
    pub reserved: i32,
    pub seed: u64,
}
zero_default!(fastattn_blocksparse_pattern_bigbird_args, 288, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_blocksparse_desc {
    pub struct_size: u64,
    pub layout: fastattn_tensor,
    pub block_size: i32,
    pub kv_heads: i32,
}
zero_default!(fastattn_blocksparse_desc, 144, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_blocksparse_nt_args {
    pub struct_size: u64,
    pub a: fastattn_tensor,
    pub b: fastattn_tensor,
    pub w: fastattn_tensor,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_blocksparse_nt_args, 408, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_blocksparse_nn_args {
    pub struct_size: u64,
    pub w: fastattn_tensor,
    pub b: fastattn_tensor,
    pub c: fastattn_tensor,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_blocksparse_nn_args, 408, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_blocksparse_tn_args {
    pub struct_size: u64,
    pub w: fastattn_tensor,
    pub b: fastattn_tensor,
    pub c: fastattn_tensor,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_blocksparse_tn_args, 408, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_blocksparse_softmax_forward_args {
    pub struct_size: u64,
    pub x: fastattn_tensor,
    pub y: fastattn_tensor,
    pub mask: fastattn_tensor,
    pub has_scale: i32,
    pub reserved: i32,
    pub scale: f64,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_blocksparse_softmax_forward_args, 424, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_blocksparse_softmax_backward_args {
    pub struct_size: u64,
    pub y: fastattn_tensor,
    pub dy: fastattn_tensor,
    pub dx: fastattn_tensor,
    pub has_scale: i32,
    pub reserved: i32,
    pub scale: f64,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_blocksparse_softmax_backward_args, 424, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_blocksparse_prefix_mask_args {
    pub struct_size: u64,
    pub mask: fastattn_tensor,
    pub out: fastattn_tensor,
    pub prefix: i64,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_blocksparse_prefix_mask_args, 288, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_blocksparse_attention_forward_args {
    pub struct_size: u64,
    pub q: fastattn_tensor,
    pub k: fastattn_tensor,
    pub v: fastattn_tensor,
    pub out: fastattn_tensor,
    pub lse: fastattn_tensor,
    pub mask: fastattn_tensor,
    pub causal: i32,
    pub diagonal: fastattn_diagonal,
    pub has_scale: i32,
    pub reserved: i32,
    pub scale: f64,
    pub dropout_p: f64,
    pub rng: fastattn_rng,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_blocksparse_attention_forward_args, 856, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_blocksparse_attention_backward_args {
    pub struct_size: u64,
    pub forward: *const fastattn_blocksparse_attention_forward_args,
    pub dout: fastattn_tensor,
    pub dq: fastattn_tensor,
    pub dk: fastattn_tensor,
    pub dv: fastattn_tensor,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
    pub deterministic: i32,
    pub reserved: i32,
}
zero_default!(fastattn_blocksparse_attention_backward_args, 552, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_recurrence_desc {
    pub struct_size: u64,
    pub dtype: fastattn_dtype,
    pub reserved: i32,
}
zero_default!(fastattn_recurrence_desc, 16, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_recurrence_delta_rule_forward_args {
    pub struct_size: u64,
    pub q: fastattn_tensor,
    pub k: fastattn_tensor,
    pub v: fastattn_tensor,
    pub log_decay: fastattn_tensor,
    pub beta: fastattn_tensor,
    pub y: fastattn_tensor,
    pub state: fastattn_tensor,
    pub state_out: fastattn_tensor,
    pub offsets: fastattn_tensor,
    pub lengths: fastattn_tensor,
    pub slots: fastattn_tensor,
    pub normalize: i32,
    pub has_scale: i32,
    pub scale: f64,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_recurrence_delta_rule_forward_args, 1448, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_recurrence_delta_rule_backward_args {
    pub struct_size: u64,
    pub forward: *const fastattn_recurrence_delta_rule_forward_args,
    pub dy: fastattn_tensor,
    pub dstate_out: fastattn_tensor,
    pub dq: fastattn_tensor,
    pub dk: fastattn_tensor,
    pub dv: fastattn_tensor,
    pub dlog_decay: fastattn_tensor,
    pub dbeta: fastattn_tensor,
    pub dstate: fastattn_tensor,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_recurrence_delta_rule_backward_args, 1056, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_recurrence_short_conv_forward_args {
    pub struct_size: u64,
    pub x: fastattn_tensor,
    pub weight: fastattn_tensor,
    pub bias: fastattn_tensor,
    pub y: fastattn_tensor,
    pub state: fastattn_tensor,
    pub state_out: fastattn_tensor,
    pub offsets: fastattn_tensor,
    pub lengths: fastattn_tensor,
    pub slots: fastattn_tensor,
    pub silu: i32,
    pub reserved: i32,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_recurrence_short_conv_forward_args, 1184, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_recurrence_short_conv_backward_args {
    pub struct_size: u64,
    pub forward: *const fastattn_recurrence_short_conv_forward_args,
    pub dy: fastattn_tensor,
    pub dstate_out: fastattn_tensor,
    pub dx: fastattn_tensor,
    pub dweight: fastattn_tensor,
    pub dbias: fastattn_tensor,
    pub dstate: fastattn_tensor,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_recurrence_short_conv_backward_args, 800, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_rwkv_desc {
    pub struct_size: u64,
    pub dtype: fastattn_dtype,
    pub reserved: i32,
}
zero_default!(fastattn_rwkv_desc, 16, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_rwkv_wkv4_forward_args {
    pub struct_size: u64,
    pub w: fastattn_tensor,
    pub u: fastattn_tensor,
    pub k: fastattn_tensor,
    pub v: fastattn_tensor,
    pub y: fastattn_tensor,
    pub aa: fastattn_tensor,
    pub bb: fastattn_tensor,
    pub pp: fastattn_tensor,
    pub aa_out: fastattn_tensor,
    pub bb_out: fastattn_tensor,
    pub pp_out: fastattn_tensor,
    pub lengths: fastattn_tensor,
    pub slots: fastattn_tensor,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_rwkv_wkv4_forward_args, 1688, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_rwkv_wkv4_backward_args {
    pub struct_size: u64,
    pub forward: *const fastattn_rwkv_wkv4_forward_args,
    pub dy: fastattn_tensor,
    pub daa_out: fastattn_tensor,
    pub dbb_out: fastattn_tensor,
    pub dpp_out: fastattn_tensor,
    pub dw: fastattn_tensor,
    pub du: fastattn_tensor,
    pub dk: fastattn_tensor,
    pub dv: fastattn_tensor,
    pub daa: fastattn_tensor,
    pub dbb: fastattn_tensor,
    pub dpp: fastattn_tensor,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_rwkv_wkv4_backward_args, 1440, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_rwkv_wkv6_forward_args {
    pub struct_size: u64,
    pub r: fastattn_tensor,
    pub k: fastattn_tensor,
    pub v: fastattn_tensor,
    pub log_decay: fastattn_tensor,
    pub u: fastattn_tensor,
    pub y: fastattn_tensor,
    pub state: fastattn_tensor,
    pub state_out: fastattn_tensor,
    pub offsets: fastattn_tensor,
    pub lengths: fastattn_tensor,
    pub slots: fastattn_tensor,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_rwkv_wkv6_forward_args, 1432, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_rwkv_wkv6_backward_args {
    pub struct_size: u64,
    pub forward: *const fastattn_rwkv_wkv6_forward_args,
    pub dy: fastattn_tensor,
    pub dstate_out: fastattn_tensor,
    pub dr: fastattn_tensor,
    pub dk: fastattn_tensor,
    pub dv: fastattn_tensor,
    pub dlog_decay: fastattn_tensor,
    pub du: fastattn_tensor,
    pub dstate: fastattn_tensor,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_rwkv_wkv6_backward_args, 1056, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_rwkv_wkv7_forward_args {
    pub struct_size: u64,
    pub r: fastattn_tensor,
    pub k: fastattn_tensor,
    pub v: fastattn_tensor,
    pub log_decay: fastattn_tensor,
    pub a: fastattn_tensor,
    pub b: fastattn_tensor,
    pub y: fastattn_tensor,
    pub state: fastattn_tensor,
    pub state_out: fastattn_tensor,
    pub offsets: fastattn_tensor,
    pub lengths: fastattn_tensor,
    pub slots: fastattn_tensor,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_rwkv_wkv7_forward_args, 1560, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_rwkv_wkv7_backward_args {
    pub struct_size: u64,
    pub forward: *const fastattn_rwkv_wkv7_forward_args,
    pub dy: fastattn_tensor,
    pub dstate_out: fastattn_tensor,
    pub dr: fastattn_tensor,
    pub dk: fastattn_tensor,
    pub dv: fastattn_tensor,
    pub dlog_decay: fastattn_tensor,
    pub da: fastattn_tensor,
    pub db: fastattn_tensor,
    pub dstate: fastattn_tensor,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_rwkv_wkv7_backward_args, 1184, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_rwkv_matrix {
    pub struct_size: u64,
    pub weight: fastattn_tensor,
    pub mx: fastattn_tensor,
    pub rx: fastattn_tensor,
    pub my: fastattn_tensor,
    pub ry: fastattn_tensor,
}
zero_default!(fastattn_rwkv_matrix, 648, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_rwkv_quantize_args {
    pub struct_size: u64,
    pub weight: fastattn_tensor,
    pub quantized: *const fastattn_rwkv_matrix,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_rwkv_quantize_args, 160, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_rwkv_mm8_seq_args {
    pub struct_size: u64,
    pub x: fastattn_tensor,
    pub matrix: *const fastattn_rwkv_matrix,
    pub y: fastattn_tensor,
    pub accumulate: i32,
    pub reserved: i32,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_rwkv_mm8_seq_args, 296, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_rwkv_gemm_args {
    pub struct_size: u64,
    pub a: fastattn_tensor,
    pub b: fastattn_tensor,
    pub c: fastattn_tensor,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_rwkv_gemm_args, 408, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_rwkv_att_seq_args {
    pub struct_size: u64,
    pub x: fastattn_tensor,
    pub out: fastattn_tensor,
    pub z: fastattn_tensor,
    pub ln_weight: fastattn_tensor,
    pub ln_bias: fastattn_tensor,
    pub k_mix: fastattn_tensor,
    pub v_mix: fastattn_tensor,
    pub r_mix: fastattn_tensor,
    pub key: *const fastattn_rwkv_matrix,
    pub value: *const fastattn_rwkv_matrix,
    pub receptance: *const fastattn_rwkv_matrix,
    pub output: *const fastattn_rwkv_matrix,
    pub w: fastattn_tensor,
    pub u: fastattn_tensor,
    pub sx: fastattn_tensor,
    pub aa: fastattn_tensor,
    pub bb: fastattn_tensor,
    pub pp: fastattn_tensor,
    pub sx_out: fastattn_tensor,
    pub aa_out: fastattn_tensor,
    pub bb_out: fastattn_tensor,
    pub pp_out: fastattn_tensor,
    pub lengths: fastattn_tensor,
    pub slots: fastattn_tensor,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_rwkv_att_seq_args, 2616, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_rwkv_ffn_seq_args {
    pub struct_size: u64,
    pub x: fastattn_tensor,
    pub out: fastattn_tensor,
    pub z: fastattn_tensor,
    pub ln_weight: fastattn_tensor,
    pub ln_bias: fastattn_tensor,
    pub k_mix: fastattn_tensor,
    pub r_mix: fastattn_tensor,
    pub key: *const fastattn_rwkv_matrix,
    pub value: *const fastattn_rwkv_matrix,
    pub receptance: *const fastattn_rwkv_matrix,
    pub sx: fastattn_tensor,
    pub sx_out: fastattn_tensor,
    pub lengths: fastattn_tensor,
    pub slots: fastattn_tensor,
    pub has_scale: i32,
    pub reserved: i32,
    pub scale: f64,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_rwkv_ffn_seq_args, 1472, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_rwkv_head_args {
    pub struct_size: u64,
    pub x: fastattn_tensor,
    pub ln_weight: fastattn_tensor,
    pub ln_bias: fastattn_tensor,
    pub matrix: *const fastattn_rwkv_matrix,
    pub logits: fastattn_tensor,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_rwkv_head_args, 544, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_rwkv_att7_seq_args {
    pub struct_size: u64,
    pub x: fastattn_tensor,
    pub out: fastattn_tensor,
    pub v_first: fastattn_tensor,
    pub v_first_out: fastattn_tensor,
    pub ln_weight: fastattn_tensor,
    pub ln_bias: fastattn_tensor,
    pub x_r: fastattn_tensor,
    pub x_w: fastattn_tensor,
    pub x_k: fastattn_tensor,
    pub x_v: fastattn_tensor,
    pub x_a: fastattn_tensor,
    pub x_g: fastattn_tensor,
    pub receptance: *const fastattn_rwkv_matrix,
    pub key: *const fastattn_rwkv_matrix,
    pub value: *const fastattn_rwkv_matrix,
    pub output: *const fastattn_rwkv_matrix,
    pub w0: fastattn_tensor,
    pub w1: fastattn_tensor,
    pub w2: fastattn_tensor,
    pub a0: fastattn_tensor,
    pub a1: fastattn_tensor,
    pub a2: fastattn_tensor,
    pub v0: fastattn_tensor,
    pub v1: fastattn_tensor,
    pub v2: fastattn_tensor,
    pub g1: fastattn_tensor,
    pub g2: fastattn_tensor,
    pub k_k: fastattn_tensor,
    pub k_a: fastattn_tensor,
    pub r_k: fastattn_tensor,
    pub ln_x_weight: fastattn_tensor,
    pub ln_x_bias: fastattn_tensor,
    pub sx: fastattn_tensor,
    pub state: fastattn_tensor,
    pub sx_out: fastattn_tensor,
    pub state_out: fastattn_tensor,
    pub offsets: fastattn_tensor,
    pub lengths: fastattn_tensor,
    pub slots: fastattn_tensor,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_rwkv_att7_seq_args, 4536, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_rwkv_ffn7_seq_args {
    pub struct_size: u64,
    pub x: fastattn_tensor,
    pub out: fastattn_tensor,
    pub ln_weight: fastattn_tensor,
    pub ln_bias: fastattn_tensor,
    pub x_k: fastattn_tensor,
    pub key: *const fastattn_rwkv_matrix,
    pub value: *const fastattn_rwkv_matrix,
    pub sx: fastattn_tensor,
    pub sx_out: fastattn_tensor,
    pub offsets: fastattn_tensor,
    pub lengths: fastattn_tensor,
    pub slots: fastattn_tensor,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_rwkv_ffn7_seq_args, 1320, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_softmax_desc {
    pub struct_size: u64,
    pub dtype: fastattn_dtype,
    pub causal: i32,
}
zero_default!(fastattn_softmax_desc, 16, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_softmax_forward_args {
    pub struct_size: u64,
    pub x: fastattn_tensor,
    pub probabilities: fastattn_tensor,
    pub out: fastattn_tensor,
    pub dropout_mask: fastattn_tensor,
    pub mask: fastattn_tensor,
    pub bias: fastattn_tensor,
    pub offsets_q: fastattn_tensor,
    pub offsets_k: fastattn_tensor,
    pub heads: i32,
    pub has_scale: i32,
    pub scale: f64,
    pub dropout_p: f64,
    pub rng: fastattn_rng,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_softmax_forward_args, 1104, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_softmax_backward_args {
    pub struct_size: u64,
    pub probabilities: fastattn_tensor,
    pub dout: fastattn_tensor,
    pub dx: fastattn_tensor,
    pub dropout_mask: fastattn_tensor,
    pub offsets_q: fastattn_tensor,
    pub offsets_k: fastattn_tensor,
    pub heads: i32,
    pub has_scale: i32,
    pub scale: f64,
    pub dropout_p: f64,
    pub rng: fastattn_rng,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_softmax_backward_args, 848, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_staged_desc {
    pub struct_size: u64,
    pub dtype: fastattn_dtype,
    pub head_dim: i32,
}
zero_default!(fastattn_staged_desc, 16, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_staged_scores_forward_args {
    pub struct_size: u64,
    pub q: fastattn_tensor,
    pub k: fastattn_tensor,
    pub scores: fastattn_tensor,
    pub offsets_q: fastattn_tensor,
    pub offsets_k: fastattn_tensor,
    pub has_scale: i32,
    pub reserved: i32,
    pub scale: f64,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_staged_scores_forward_args, 680, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_staged_scores_backward_args {
    pub struct_size: u64,
    pub q: fastattn_tensor,
    pub k: fastattn_tensor,
    pub dscores: fastattn_tensor,
    pub dq: fastattn_tensor,
    pub dk: fastattn_tensor,
    pub offsets_q: fastattn_tensor,
    pub offsets_k: fastattn_tensor,
    pub has_scale: i32,
    pub reserved: i32,
    pub scale: f64,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_staged_scores_backward_args, 936, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_staged_values_forward_args {
    pub struct_size: u64,
    pub probabilities: fastattn_tensor,
    pub v: fastattn_tensor,
    pub out: fastattn_tensor,
    pub offsets_q: fastattn_tensor,
    pub offsets_k: fastattn_tensor,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_staged_values_forward_args, 664, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_staged_values_backward_args {
    pub struct_size: u64,
    pub probabilities: fastattn_tensor,
    pub v: fastattn_tensor,
    pub dout: fastattn_tensor,
    pub dprobabilities: fastattn_tensor,
    pub dv: fastattn_tensor,
    pub offsets_q: fastattn_tensor,
    pub offsets_k: fastattn_tensor,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_staged_values_backward_args, 920, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_transducer_desc {
    pub struct_size: u64,
    pub dtype: fastattn_dtype,
    pub activation: fastattn_activation,
    pub log_probabilities: i32,
    pub reserved: i32,
}
zero_default!(fastattn_transducer_desc, 24, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_transducer_joint_forward_args {
    pub struct_size: u64,
    pub f: fastattn_tensor,
    pub g: fastattn_tensor,
    pub f_lengths: fastattn_tensor,
    pub g_lengths: fastattn_tensor,
    pub out: fastattn_tensor,
    pub mask: fastattn_tensor,
    pub max_nodes: i64,
    pub fill: f64,
    pub dropout_p: f64,
    pub rng: fastattn_rng,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_transducer_joint_forward_args, 848, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_transducer_joint_backward_args {
    pub struct_size: u64,
    pub f: fastattn_tensor,
    pub g: fastattn_tensor,
    pub f_lengths: fastattn_tensor,
    pub g_lengths: fastattn_tensor,
    pub dout: fastattn_tensor,
    pub mask: fastattn_tensor,
    pub df: fastattn_tensor,
    pub dg: fastattn_tensor,
    pub max_nodes: i64,
    pub dropout_p: f64,
    pub rng: fastattn_rng,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_transducer_joint_backward_args, 1096, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_transducer_loss_forward_args {
    pub struct_size: u64,
    pub logits: fastattn_tensor,
    pub labels: fastattn_tensor,
    pub frame_lengths: fastattn_tensor,
    pub label_lengths: fastattn_tensor,
    pub costs: fastattn_tensor,
    pub blank: i64,
    pub max_nodes: i64,
    pub saved: *mut c_void,
    pub saved_bytes: u64,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_transducer_loss_forward_args, 696, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_transducer_loss_backward_args {
    pub struct_size: u64,
    pub forward: *const fastattn_transducer_loss_forward_args,
    pub dcosts: fastattn_tensor,
    pub dlogits: fastattn_tensor,
    pub fastemit: f64,
    pub clamp: f64,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_transducer_loss_backward_args, 304, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_transducer_joint_loss_forward_args {
    pub struct_size: u64,
    pub f: fastattn_tensor,
    pub g: fastattn_tensor,
    pub weight: fastattn_tensor,
    pub bias: fastattn_tensor,
    pub labels: fastattn_tensor,
    pub frame_lengths: fastattn_tensor,
    pub label_lengths: fastattn_tensor,
    pub costs: fastattn_tensor,
    pub blank: i64,
    pub max_nodes: i64,
    pub dropout_p: f64,
    pub rng: fastattn_rng,
    pub saved: *mut c_void,
    pub saved_bytes: u64,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_transducer_joint_loss_forward_args, 1120, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_transducer_joint_loss_backward_args {
    pub struct_size: u64,
    pub forward: *const fastattn_transducer_joint_loss_forward_args,
    pub dcosts: fastattn_tensor,
    pub df: fastattn_tensor,
    pub dg: fastattn_tensor,
    pub dweight: fastattn_tensor,
    pub dbias: fastattn_tensor,
    pub fastemit: f64,
    pub clamp: f64,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
    pub deterministic: i32,
    pub reserved: i32,
}
zero_default!(fastattn_transducer_joint_loss_backward_args, 696, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_transducer_tdt_loss_forward_args {
    pub struct_size: u64,
    pub logits: fastattn_tensor,
    pub labels: fastattn_tensor,
    pub frame_lengths: fastattn_tensor,
    pub label_lengths: fastattn_tensor,
    pub costs: fastattn_tensor,
    pub blank: i64,
    pub max_nodes: i64,
    pub durations: [i32; 16],
    pub durations_count: i64,
    pub sigma: f64,
    pub saved: *mut c_void,
    pub saved_bytes: u64,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_transducer_tdt_loss_forward_args, 776, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_transducer_tdt_loss_backward_args {
    pub struct_size: u64,
    pub forward: *const fastattn_transducer_tdt_loss_forward_args,
    pub dcosts: fastattn_tensor,
    pub dlogits: fastattn_tensor,
    pub fastemit: f64,
    pub clamp: f64,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_transducer_tdt_loss_backward_args, 304, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_transducer_tdt_joint_loss_forward_args {
    pub struct_size: u64,
    pub f: fastattn_tensor,
    pub g: fastattn_tensor,
    pub weight: fastattn_tensor,
    pub bias: fastattn_tensor,
    pub labels: fastattn_tensor,
    pub frame_lengths: fastattn_tensor,
    pub label_lengths: fastattn_tensor,
    pub costs: fastattn_tensor,
    pub blank: i64,
    pub max_nodes: i64,
    pub dropout_p: f64,
    pub rng: fastattn_rng,
    pub durations: [i32; 16],
    pub durations_count: i64,
    pub sigma: f64,
    pub saved: *mut c_void,
    pub saved_bytes: u64,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_transducer_tdt_joint_loss_forward_args, 1200, struct_size);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastattn_transducer_tdt_joint_loss_backward_args {
    pub struct_size: u64,
    pub forward: *const fastattn_transducer_tdt_joint_loss_forward_args,
    pub dcosts: fastattn_tensor,
    pub df: fastattn_tensor,
    pub dg: fastattn_tensor,
    pub dweight: fastattn_tensor,
    pub dbias: fastattn_tensor,
    pub fastemit: f64,
    pub clamp: f64,
    pub workspace: *mut c_void,
    pub workspace_bytes: u64,
}
zero_default!(fastattn_transducer_tdt_joint_loss_backward_args, 688, struct_size);

pub type fastattn_rwkv_mm8_one_args = fastattn_rwkv_mm8_seq_args;
pub type fastattn_rwkv_att_one_args = fastattn_rwkv_att_seq_args;
pub type fastattn_rwkv_ffn_one_args = fastattn_rwkv_ffn_seq_args;
pub type fastattn_rwkv_att7_one_args = fastattn_rwkv_att7_seq_args;
pub type fastattn_rwkv_ffn7_one_args = fastattn_rwkv_ffn7_seq_args;

functions! {
    pub fn fastattn_version() -> i32;
    pub fn fastattn_status_name(status: fastattn_status) -> *const c_char;
    pub fn fastattn_last_error() -> *const c_char;
    pub fn fastattn_dtype_size(dtype: fastattn_dtype) -> i32;
    pub fn fastattn_tensor_contiguous(
        data: *mut c_void,
        dtype: fastattn_dtype,
        device_kind: fastattn_device_kind,
        device_ordinal: i32,
        rank: i32,
        shape: *const i64,
        tensor: *mut fastattn_tensor,
    ) -> fastattn_status;
    pub fn fastattn_tensor_from_dlpack(
        dl_tensor: *const c_void,
        tensor: *mut fastattn_tensor,
    ) -> fastattn_status;
    pub fn fastattn_cuda_device_count(count: *mut i32) -> fastattn_status;
    pub fn fastattn_context_create(
        desc: *const fastattn_context_desc,
        context: *mut fastattn_context,
    ) -> fastattn_status;
    pub fn fastattn_context_destroy(context: fastattn_context) -> fastattn_status;
    pub fn fastattn_context_device(
        context: fastattn_context,
        device_kind: *mut fastattn_device_kind,
        device_ordinal: *mut i32,
    ) -> fastattn_status;
    pub fn fastattn_context_device_name(
        context: fastattn_context,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_context_backend(
        context: fastattn_context,
        backend: *mut fastattn_backend,
    ) -> fastattn_status;
    pub fn fastattn_stream_create(
        context: fastattn_context,
        stream: *mut fastattn_stream,
    ) -> fastattn_status;
    pub fn fastattn_stream_wrap(
        context: fastattn_context,
        native: *mut c_void,
        stream: *mut fastattn_stream,
    ) -> fastattn_status;
    pub fn fastattn_stream_destroy(stream: fastattn_stream) -> fastattn_status;
    pub fn fastattn_stream_native(
        stream: fastattn_stream,
        native: *mut *mut c_void,
    ) -> fastattn_status;
    pub fn fastattn_stream_synchronize(stream: fastattn_stream) -> fastattn_status;
    pub fn fastattn_stream_check(stream: fastattn_stream) -> fastattn_status;
    pub fn fastattn_plan_destroy(plan: fastattn_plan) -> fastattn_status;
    pub fn fastattn_stream_begin_capture(stream: fastattn_stream) -> fastattn_status;
    pub fn fastattn_stream_end_capture(
        stream: fastattn_stream,
        graph: *mut fastattn_graph,
    ) -> fastattn_status;
    pub fn fastattn_graph_launch(graph: fastattn_graph) -> fastattn_status;
    pub fn fastattn_graph_destroy(graph: fastattn_graph) -> fastattn_status;
    pub fn fastattn_allocate(
        context: fastattn_context,
        bytes: u64,
        data: *mut *mut c_void,
    ) -> fastattn_status;
    pub fn fastattn_free(
        context: fastattn_context,
        data: *mut c_void,
    ) -> fastattn_status;
    pub fn fastattn_copy(
        stream: fastattn_stream,
        destination: *const fastattn_tensor,
        source: *const fastattn_tensor,
    ) -> fastattn_status;
    pub fn fastattn_upload(
        stream: fastattn_stream,
        source: *const fastattn_tensor,
        dtype: fastattn_dtype,
        tensor: *mut fastattn_tensor,
    ) -> fastattn_status;
    pub fn fastattn_attention_plan_create(
        context: fastattn_context,
        desc: *const fastattn_attention_desc,
        plan: *mut fastattn_plan,
    ) -> fastattn_status;
    pub fn fastattn_attention_forward(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_attention_forward_args,
    ) -> fastattn_status;
    pub fn fastattn_attention_forward_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_attention_forward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_attention_forward_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_attention_forward_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_attention_backward(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_attention_backward_args,
    ) -> fastattn_status;
    pub fn fastattn_attention_backward_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_attention_backward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_attention_backward_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_attention_backward_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_attention_merge(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_attention_merge_args,
    ) -> fastattn_status;
    pub fn fastattn_attention_merge_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_attention_merge_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_attention_merge_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_attention_merge_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_attention_merge_backward(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_attention_merge_backward_args,
    ) -> fastattn_status;
    pub fn fastattn_attention_merge_backward_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_attention_merge_backward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_attention_merge_backward_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_attention_merge_backward_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_attention_paged(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_attention_paged_args,
    ) -> fastattn_status;
    pub fn fastattn_attention_paged_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_attention_paged_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_attention_paged_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_attention_paged_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_attention_cache_append(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_attention_cache_append_args,
    ) -> fastattn_status;
    pub fn fastattn_attention_cache_append_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_attention_cache_append_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_attention_cache_append_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_attention_cache_append_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_attention_rotary(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_attention_rotary_args,
    ) -> fastattn_status;
    pub fn fastattn_attention_rotary_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_attention_rotary_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_attention_rotary_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_attention_rotary_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_attention_dropout_mask(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_attention_dropout_mask_args,
    ) -> fastattn_status;
    pub fn fastattn_blocksparse_pattern_local(
        args: *const fastattn_blocksparse_pattern_local_args,
    ) -> fastattn_status;
    pub fn fastattn_blocksparse_pattern_strided(
        args: *const fastattn_blocksparse_pattern_strided_args,
    ) -> fastattn_status;
    pub fn fastattn_blocksparse_pattern_fixed(
        args: *const fastattn_blocksparse_pattern_fixed_args,
    ) -> fastattn_status;
    pub fn fastattn_blocksparse_pattern_longformer(
        args: *const fastattn_blocksparse_pattern_longformer_args,
    ) -> fastattn_status;
    pub fn fastattn_blocksparse_pattern_bigbird(
        args: *const fastattn_blocksparse_pattern_bigbird_args,
    ) -> fastattn_status;
    pub fn fastattn_blocksparse_plan_create(
        context: fastattn_context,
        desc: *const fastattn_blocksparse_desc,
        plan: *mut fastattn_plan,
    ) -> fastattn_status;
    pub fn fastattn_blocksparse_plan_blocks(
        plan: fastattn_plan,
        blocks: *mut i64,
    ) -> fastattn_status;
    pub fn fastattn_blocksparse_plan_coordinates(
        plan: fastattn_plan,
        coordinates: *const fastattn_tensor,
    ) -> fastattn_status;
    pub fn fastattn_blocksparse_nt(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_blocksparse_nt_args,
    ) -> fastattn_status;
    pub fn fastattn_blocksparse_nt_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_blocksparse_nt_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_blocksparse_nt_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_blocksparse_nt_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_blocksparse_nn(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_blocksparse_nn_args,
    ) -> fastattn_status;
    pub fn fastattn_blocksparse_nn_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_blocksparse_nn_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_blocksparse_nn_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_blocksparse_nn_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_blocksparse_tn(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_blocksparse_tn_args,
    ) -> fastattn_status;
    pub fn fastattn_blocksparse_tn_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_blocksparse_tn_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_blocksparse_tn_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_blocksparse_tn_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_blocksparse_softmax_forward(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_blocksparse_softmax_forward_args,
    ) -> fastattn_status;
    pub fn fastattn_blocksparse_softmax_forward_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_blocksparse_softmax_forward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_blocksparse_softmax_forward_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_blocksparse_softmax_forward_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_blocksparse_softmax_backward(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_blocksparse_softmax_backward_args,
    ) -> fastattn_status;
    pub fn fastattn_blocksparse_softmax_backward_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_blocksparse_softmax_backward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_blocksparse_softmax_backward_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_blocksparse_softmax_backward_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_blocksparse_prefix_mask(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_blocksparse_prefix_mask_args,
    ) -> fastattn_status;
    pub fn fastattn_blocksparse_prefix_mask_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_blocksparse_prefix_mask_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_blocksparse_prefix_mask_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_blocksparse_prefix_mask_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_blocksparse_attention_forward(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_blocksparse_attention_forward_args,
    ) -> fastattn_status;
    pub fn fastattn_blocksparse_attention_forward_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_blocksparse_attention_forward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_blocksparse_attention_forward_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_blocksparse_attention_forward_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_blocksparse_attention_backward(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_blocksparse_attention_backward_args,
    ) -> fastattn_status;
    pub fn fastattn_blocksparse_attention_backward_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_blocksparse_attention_backward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_blocksparse_attention_backward_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_blocksparse_attention_backward_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_recurrence_plan_create(
        context: fastattn_context,
        desc: *const fastattn_recurrence_desc,
        plan: *mut fastattn_plan,
    ) -> fastattn_status;
    pub fn fastattn_recurrence_delta_rule_forward(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_recurrence_delta_rule_forward_args,
    ) -> fastattn_status;
    pub fn fastattn_recurrence_delta_rule_forward_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_recurrence_delta_rule_forward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_recurrence_delta_rule_forward_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_recurrence_delta_rule_forward_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_recurrence_delta_rule_backward(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_recurrence_delta_rule_backward_args,
    ) -> fastattn_status;
    pub fn fastattn_recurrence_delta_rule_backward_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_recurrence_delta_rule_backward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_recurrence_delta_rule_backward_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_recurrence_delta_rule_backward_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_recurrence_short_conv_forward(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_recurrence_short_conv_forward_args,
    ) -> fastattn_status;
    pub fn fastattn_recurrence_short_conv_forward_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_recurrence_short_conv_forward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_recurrence_short_conv_forward_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_recurrence_short_conv_forward_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_recurrence_short_conv_backward(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_recurrence_short_conv_backward_args,
    ) -> fastattn_status;
    pub fn fastattn_recurrence_short_conv_backward_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_recurrence_short_conv_backward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_recurrence_short_conv_backward_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_recurrence_short_conv_backward_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_plan_create(
        context: fastattn_context,
        desc: *const fastattn_rwkv_desc,
        plan: *mut fastattn_plan,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_wkv4_forward(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_rwkv_wkv4_forward_args,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_wkv4_forward_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_wkv4_forward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_wkv4_forward_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_wkv4_forward_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_wkv4_backward(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_rwkv_wkv4_backward_args,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_wkv4_backward_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_wkv4_backward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_wkv4_backward_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_wkv4_backward_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_wkv6_forward(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_rwkv_wkv6_forward_args,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_wkv6_forward_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_wkv6_forward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_wkv6_forward_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_wkv6_forward_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_wkv6_backward(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_rwkv_wkv6_backward_args,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_wkv6_backward_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_wkv6_backward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_wkv6_backward_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_wkv6_backward_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_wkv7_forward(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_rwkv_wkv7_forward_args,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_wkv7_forward_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_wkv7_forward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_wkv7_forward_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_wkv7_forward_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_wkv7_backward(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_rwkv_wkv7_backward_args,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_wkv7_backward_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_wkv7_backward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_wkv7_backward_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_wkv7_backward_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_quantize(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_rwkv_quantize_args,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_quantize_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_quantize_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_quantize_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_quantize_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_mm8_seq(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_rwkv_mm8_seq_args,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_mm8_seq_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_mm8_seq_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_mm8_seq_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_mm8_seq_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_mm8_one(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_rwkv_mm8_seq_args,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_mm8_one_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_mm8_seq_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_mm8_one_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_mm8_seq_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_gemm(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_rwkv_gemm_args,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_gemm_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_gemm_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_gemm_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_gemm_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_att_seq(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_rwkv_att_seq_args,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_att_seq_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_att_seq_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_att_seq_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_att_seq_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_att_one(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_rwkv_att_seq_args,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_att_one_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_att_seq_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_att_one_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_att_seq_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_ffn_seq(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_rwkv_ffn_seq_args,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_ffn_seq_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_ffn_seq_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_ffn_seq_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_ffn_seq_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_ffn_one(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_rwkv_ffn_seq_args,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_ffn_one_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_ffn_seq_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_ffn_one_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_ffn_seq_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_head(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_rwkv_head_args,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_head_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_head_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_head_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_head_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_att7_seq(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_rwkv_att7_seq_args,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_att7_seq_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_att7_seq_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_att7_seq_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_att7_seq_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_att7_one(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_rwkv_att7_seq_args,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_att7_one_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_att7_seq_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_att7_one_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_att7_seq_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_ffn7_seq(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_rwkv_ffn7_seq_args,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_ffn7_seq_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_ffn7_seq_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_ffn7_seq_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_ffn7_seq_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_ffn7_one(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_rwkv_ffn7_seq_args,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_ffn7_one_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_ffn7_seq_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_rwkv_ffn7_one_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_rwkv_ffn7_seq_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_softmax_plan_create(
        context: fastattn_context,
        desc: *const fastattn_softmax_desc,
        plan: *mut fastattn_plan,
    ) -> fastattn_status;
    pub fn fastattn_softmax_forward(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_softmax_forward_args,
    ) -> fastattn_status;
    pub fn fastattn_softmax_forward_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_softmax_forward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_softmax_forward_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_softmax_forward_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_softmax_backward(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_softmax_backward_args,
    ) -> fastattn_status;
    pub fn fastattn_softmax_backward_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_softmax_backward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_softmax_backward_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_softmax_backward_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_staged_plan_create(
        context: fastattn_context,
        desc: *const fastattn_staged_desc,
        plan: *mut fastattn_plan,
    ) -> fastattn_status;
    pub fn fastattn_staged_scores_forward(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_staged_scores_forward_args,
    ) -> fastattn_status;
    pub fn fastattn_staged_scores_forward_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_staged_scores_forward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_staged_scores_forward_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_staged_scores_forward_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_staged_scores_backward(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_staged_scores_backward_args,
    ) -> fastattn_status;
    pub fn fastattn_staged_scores_backward_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_staged_scores_backward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_staged_scores_backward_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_staged_scores_backward_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_staged_values_forward(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_staged_values_forward_args,
    ) -> fastattn_status;
    pub fn fastattn_staged_values_forward_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_staged_values_forward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_staged_values_forward_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_staged_values_forward_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_staged_values_backward(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_staged_values_backward_args,
    ) -> fastattn_status;
    pub fn fastattn_staged_values_backward_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_staged_values_backward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_staged_values_backward_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_staged_values_backward_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_transducer_plan_create(
        context: fastattn_context,
        desc: *const fastattn_transducer_desc,
        plan: *mut fastattn_plan,
    ) -> fastattn_status;
    pub fn fastattn_transducer_joint_forward(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_transducer_joint_forward_args,
    ) -> fastattn_status;
    pub fn fastattn_transducer_joint_forward_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_transducer_joint_forward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_transducer_joint_forward_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_transducer_joint_forward_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_transducer_joint_backward(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_transducer_joint_backward_args,
    ) -> fastattn_status;
    pub fn fastattn_transducer_joint_backward_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_transducer_joint_backward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_transducer_joint_backward_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_transducer_joint_backward_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_transducer_loss_forward(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_transducer_loss_forward_args,
    ) -> fastattn_status;
    pub fn fastattn_transducer_loss_forward_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_transducer_loss_forward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_transducer_loss_forward_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_transducer_loss_forward_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_transducer_loss_forward_saved_size(
        plan: fastattn_plan,
        args: *const fastattn_transducer_loss_forward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_transducer_loss_backward(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_transducer_loss_backward_args,
    ) -> fastattn_status;
    pub fn fastattn_transducer_loss_backward_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_transducer_loss_backward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_transducer_loss_backward_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_transducer_loss_backward_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_transducer_joint_loss_forward(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_transducer_joint_loss_forward_args,
    ) -> fastattn_status;
    pub fn fastattn_transducer_joint_loss_forward_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_transducer_joint_loss_forward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_transducer_joint_loss_forward_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_transducer_joint_loss_forward_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_transducer_joint_loss_forward_saved_size(
        plan: fastattn_plan,
        args: *const fastattn_transducer_joint_loss_forward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_transducer_joint_loss_backward(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_transducer_joint_loss_backward_args,
    ) -> fastattn_status;
    pub fn fastattn_transducer_joint_loss_backward_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_transducer_joint_loss_backward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_transducer_joint_loss_backward_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_transducer_joint_loss_backward_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_transducer_tdt_loss_forward(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_transducer_tdt_loss_forward_args,
    ) -> fastattn_status;
    pub fn fastattn_transducer_tdt_loss_forward_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_transducer_tdt_loss_forward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_transducer_tdt_loss_forward_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_transducer_tdt_loss_forward_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_transducer_tdt_loss_forward_saved_size(
        plan: fastattn_plan,
        args: *const fastattn_transducer_tdt_loss_forward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_transducer_tdt_loss_backward(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_transducer_tdt_loss_backward_args,
    ) -> fastattn_status;
    pub fn fastattn_transducer_tdt_loss_backward_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_transducer_tdt_loss_backward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_transducer_tdt_loss_backward_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_transducer_tdt_loss_backward_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_transducer_tdt_joint_loss_forward(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_transducer_tdt_joint_loss_forward_args,
    ) -> fastattn_status;
    pub fn fastattn_transducer_tdt_joint_loss_forward_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_transducer_tdt_joint_loss_forward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_transducer_tdt_joint_loss_forward_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_transducer_tdt_joint_loss_forward_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
    pub fn fastattn_transducer_tdt_joint_loss_forward_saved_size(
        plan: fastattn_plan,
        args: *const fastattn_transducer_tdt_joint_loss_forward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_transducer_tdt_joint_loss_backward(
        plan: fastattn_plan,
        stream: fastattn_stream,
        args: *const fastattn_transducer_tdt_joint_loss_backward_args,
    ) -> fastattn_status;
    pub fn fastattn_transducer_tdt_joint_loss_backward_workspace_size(
        plan: fastattn_plan,
        args: *const fastattn_transducer_tdt_joint_loss_backward_args,
        bytes: *mut u64,
    ) -> fastattn_status;
    pub fn fastattn_transducer_tdt_joint_loss_backward_kernel_name(
        plan: fastattn_plan,
        args: *const fastattn_transducer_tdt_joint_loss_backward_args,
        name: *mut *const c_char,
    ) -> fastattn_status;
}
