// Written by bindings/generate.py: do not edit.

use crate::call::{Call, Lower, open_enum, static_text};
use crate::error::check;
use crate::handles::Handle;
use crate::{Context, Result, Stream, Tensor, TensorMut, sys};

open_enum! {
    Status(fastattn_status) {
        SUCCESS = FASTATTN_SUCCESS,
        INVALID_HANDLE = FASTATTN_ERROR_INVALID_HANDLE,
        INVALID_ARGUMENT = FASTATTN_ERROR_INVALID_ARGUMENT,
        UNSUPPORTED = FASTATTN_ERROR_UNSUPPORTED,
        BAD_DATA = FASTATTN_ERROR_BAD_DATA,
        OUT_OF_MEMORY = FASTATTN_ERROR_OUT_OF_MEMORY,
        NO_DEVICE = FASTATTN_ERROR_NO_DEVICE,
        CUDA = FASTATTN_ERROR_CUDA,
        INTERNAL = FASTATTN_ERROR_INTERNAL,
    }
}

open_enum! {
    Dtype(fastattn_dtype) {
        ABSENT = FASTATTN_DTYPE_ABSENT,
        FLOAT16 = FASTATTN_DTYPE_FLOAT16,
        BFLOAT16 = FASTATTN_DTYPE_BFLOAT16,
        FLOAT32 = FASTATTN_DTYPE_FLOAT32,
        FLOAT64 = FASTATTN_DTYPE_FLOAT64,
        INT32 = FASTATTN_DTYPE_INT32,
        INT64 = FASTATTN_DTYPE_INT64,
        UINT8 = FASTATTN_DTYPE_UINT8,
        BOOL = FASTATTN_DTYPE_BOOL,
        INT8 = FASTATTN_DTYPE_INT8,
        INT16 = FASTATTN_DTYPE_INT16,
        UINT16 = FASTATTN_DTYPE_UINT16,
        UINT32 = FASTATTN_DTYPE_UINT32,
        UINT64 = FASTATTN_DTYPE_UINT64,
        FLOAT8_E4M3 = FASTATTN_DTYPE_FLOAT8_E4M3,
    }
}

open_enum! {
    DeviceKind(fastattn_device_kind) {
        DEFAULT = FASTATTN_DEVICE_DEFAULT,
        CPU = FASTATTN_DEVICE_CPU,
        CUDA = FASTATTN_DEVICE_CUDA,
    }
}

open_enum! {
    Backend(fastattn_backend) {
        DEFAULT = FASTATTN_BACKEND_DEFAULT,
        CPU = FASTATTN_BACKEND_CPU,
        GENERAL = FASTATTN_BACKEND_GENERAL,
        SM80 = FASTATTN_BACKEND_SM80,
        SM90 = FASTATTN_BACKEND_SM90,
    }
}

open_enum! {
    Diagonal(fastattn_diagonal) {
        END = FASTATTN_DIAGONAL_END,
        START = FASTATTN_DIAGONAL_START,
    }
}

open_enum! {
    Activation(fastattn_activation) {
        NONE = FASTATTN_ACTIVATION_NONE,
        RELU = FASTATTN_ACTIVATION_RELU,
        TANH = FASTATTN_ACTIVATION_TANH,
        SIGMOID = FASTATTN_ACTIVATION_SIGMOID,
    }
}

/// `fastattn_rng`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rng<'a> {
    pub seed: u64,
    pub offset: u64,
    /// optional: its target is added to seed
    pub seed_pointer: Tensor<'a>,
    /// optional: its target is added to offset
    pub offset_pointer: Tensor<'a>,
}

impl Lower for Rng<'_> {
    type Raw = sys::fastattn_rng;

    fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
        let mut raw = Self::Raw::default();
        raw.seed = self.seed;
        raw.offset = self.offset;
        raw.seed_pointer = call.number("seed_pointer", self.seed_pointer)?;
        raw.offset_pointer = call.number("offset_pointer", self.offset_pointer)?;
        Ok(raw)
    }
}

/// The operations of `attention.h`.
pub mod attention {
    use super::*;

    /// `fastattn_attention_desc`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Desc {
        /// FLOAT16, BFLOAT16 or FLOAT32: q, k, v, out and their gradients
        pub dtype: Dtype,
        /// D, from 1 to 576
        pub head_dim: i32,
        /// 0 or 1
        pub causal: bool,
        pub diagonal: Diagonal,
        /// Dv, of v and out: from 1 to 512, or 0 for D
        pub head_dim_v: i32,
    }

    impl Lower for Desc {
        type Raw = sys::fastattn_attention_desc;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.dtype = self.dtype.0;
            raw.head_dim = self.head_dim;
            raw.causal = self.causal.into();
            raw.diagonal = self.diagonal.0;
            raw.head_dim_v = self.head_dim_v;
            Ok(raw)
        }
    }

    /// `fastattn_attention_forward_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct ForwardArgs<'a> {
        /// [B, Sq, H, D], or ragged [Tq, H, D]
        pub q: Tensor<'a>,
        /// [B, Sk, Hkv, D], or ragged [Tk, Hkv, D]
        pub k: Tensor<'a>,
        /// as k, with Dv for D
        pub v: Tensor<'a>,
        /// output: as q, with Dv for D
        pub out: TensorMut<'a>,
        /// output: FLOAT32 [B, H, Sq] or ragged [H, Tq], for backward
        pub lse: TensorMut<'a>,
        /// Ragged only, and required: INT32 [B + 1]. Sequence b is rows offsets[b] to
        /// offsets[b + 1]. Offsets that decrease or leave the tensor are a fault.
        pub offsets_q: Tensor<'a>,
        /// Ragged only, and required: INT32 [B + 1]. Sequence b is rows offsets[b] to
        /// offsets[b + 1]. Offsets that decrease or leave the tensor are a fault.
        pub offsets_k: Tensor<'a>,
        /// Padded only, each optional: INT32 [B]. A length below 0 or past the extent is a
        /// fault.
        pub lengths_q: Tensor<'a>,
        /// Padded only, each optional: INT32 [B]. A length below 0 or past the extent is a
        /// fault.
        pub lengths_k: Tensor<'a>,
        /// Optional bounds on the lengths (0: none), which help to choose a kernel. A
        /// longer sequence is a fault.
        pub max_seqlen_q: i64,
        /// Optional bounds on the lengths (0: none), which help to choose a kernel. A
        /// longer sequence is a fault.
        pub max_seqlen_k: i64,
        /// Optional: BOOL or UINT8 [B, Sk] or ragged [Tk], non-zero for a visible key. B
        /// may be 1.
        pub key_mask: Tensor<'a>,
        /// Optional: q's type or FLOAT32, [B, H, Sq, Sk], where any extent may be 1. For a
        /// ragged batch the last two axes are positions within a sequence, and a sequence
        /// longer than an extent other than 1 is a fault.
        pub bias: Tensor<'a>,
        /// optional: BOOL or UINT8, shaped as bias may be; non-zero is visible
        pub mask: Tensor<'a>,
        /// optional: FLOAT32 [H] or [B, H], finite slopes; B may be 1
        pub alibi: Tensor<'a>,
        /// optional: FLOAT32 [H], neither scaled nor capped; -inf is no sink
        pub sinks: Tensor<'a>,
        /// scale: any finite value. If absent, the scale is 1 / sqrt(D).
        pub scale: Option<f64>,
        /// window_left: -1: unbounded; window_right: -1: unbounded. If absent, no window.
        pub window: Option<(i64, i64)>,
        /// 0: none
        pub softcap: f64,
        /// from 0 to 1
        pub dropout_p: f64,
        pub rng: Rng<'a>,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
        /// Optional: BOOL or UINT8 [B, H, ceil(Sq / block_size_q), ceil(Sk /
        /// block_size_k)], non-zero for a visible block; B and H may be 1. For a ragged
        /// batch the blocks count within a sequence, and one that is longer than they cover
        /// is a fault. A block of keys that it hides from all the queries of its key head
        /// may hold anything, even NaN.
        pub block_mask: Tensor<'a>,
        /// 0: 128. Any positive size works, and multiples of 64 are fast.
        pub block_size_q: i64,
        /// likewise
        pub block_size_k: i64,
    }

    impl Lower for ForwardArgs<'_> {
        type Raw = sys::fastattn_attention_forward_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.q = call.tensor("q", self.q)?;
            raw.k = call.tensor("k", self.k)?;
            raw.v = call.tensor("v", self.v)?;
            raw.out = call.tensor("out", self.out)?;
            raw.lse = call.tensor("lse", self.lse)?;
            raw.offsets_q = call.tensor("offsets_q", self.offsets_q)?;
            raw.offsets_k = call.tensor("offsets_k", self.offsets_k)?;
            raw.lengths_q = call.tensor("lengths_q", self.lengths_q)?;
            raw.lengths_k = call.tensor("lengths_k", self.lengths_k)?;
            raw.max_seqlen_q = self.max_seqlen_q;
            raw.max_seqlen_k = self.max_seqlen_k;
            raw.key_mask = call.tensor("key_mask", self.key_mask)?;
            raw.bias = call.tensor("bias", self.bias)?;
            raw.mask = call.tensor("mask", self.mask)?;
            raw.alibi = call.tensor("alibi", self.alibi)?;
            raw.sinks = call.tensor("sinks", self.sinks)?;
            if let Some(given) = self.scale {
                raw.has_scale = 1;
                raw.scale = given;
            }
            if let Some(given) = self.window {
                raw.has_window = 1;
                raw.window_left = given.0;
                raw.window_right = given.1;
            }
            raw.softcap = self.softcap;
            raw.dropout_p = self.dropout_p;
            raw.rng = self.rng.lower(call)?;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            raw.block_mask = call.tensor("block_mask", self.block_mask)?;
            raw.block_size_q = self.block_size_q;
            raw.block_size_k = self.block_size_k;
            Ok(raw)
        }
    }

    /// `fastattn_attention_backward_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct BackwardArgs<'a> {
        /// The forward call, with the same random numbers. Here its out and lse are inputs,
        /// and its workspace is ignored.
        pub forward: Option<&'a ForwardArgs<'a>>,
        /// as out
        pub dout: Tensor<'a>,
        /// output: as q; overwritten, as are dk and dv
        pub dq: TensorMut<'a>,
        /// output: as k
        pub dk: TensorMut<'a>,
        /// output: as v
        pub dv: TensorMut<'a>,
        /// optional: the gradient of lse, as lse
        pub dlse: Tensor<'a>,
        /// Optional output: bias's shape, and q's type or FLOAT32. It is summed over axes
        /// of extent 1.
        pub dbias: TensorMut<'a>,
        /// Optional output, as sinks. Rows outside every sequence add nothing to it.
        pub dsinks: TensorMut<'a>,
        /// 1: the same call on the same kind of device gives the same bits. With 0, on the
        /// sm80 and sm90 backends, the last bits of dq and of a summed dbias may vary.
        pub deterministic: bool,
        /// as in forward
        pub workspace: TensorMut<'a>,
    }

    impl Lower for BackwardArgs<'_> {
        type Raw = sys::fastattn_attention_backward_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.forward = call.pointer(self.forward)?;
            raw.dout = call.tensor("dout", self.dout)?;
            raw.dq = call.tensor("dq", self.dq)?;
            raw.dk = call.tensor("dk", self.dk)?;
            raw.dv = call.tensor("dv", self.dv)?;
            raw.dlse = call.tensor("dlse", self.dlse)?;
            raw.dbias = call.tensor("dbias", self.dbias)?;
            raw.dsinks = call.tensor("dsinks", self.dsinks)?;
            raw.deterministic = self.deterministic.into();
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_attention_merge_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct MergeArgs<'a> {
        /// [B, Sq, H, Dv], or ragged [Tq, H, Dv]
        pub out_a: Tensor<'a>,
        /// FLOAT32 [B, H, Sq], or ragged [H, Tq]
        pub lse_a: Tensor<'a>,
        /// shaped as out_a
        pub out_b: Tensor<'a>,
        /// as lse_a
        pub lse_b: Tensor<'a>,
        /// output: shaped as out_a; may be the same view as out_a
        pub out: TensorMut<'a>,
        /// output: optional, as lse_a; may be the same view as lse_a
        pub lse: TensorMut<'a>,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
    }

    impl Lower for MergeArgs<'_> {
        type Raw = sys::fastattn_attention_merge_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.out_a = call.tensor("out_a", self.out_a)?;
            raw.lse_a = call.tensor("lse_a", self.lse_a)?;
            raw.out_b = call.tensor("out_b", self.out_b)?;
            raw.lse_b = call.tensor("lse_b", self.lse_b)?;
            raw.out = call.tensor("out", self.out)?;
            raw.lse = call.tensor("lse", self.lse)?;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_attention_merge_backward_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct MergeBackwardArgs<'a> {
        /// The forward call, which was not in place. Its out, lse and workspace are
        /// ignored.
        pub forward: Option<&'a MergeArgs<'a>>,
        /// shaped as out_a, of any of the three types
        pub dout: Tensor<'a>,
        /// optional, as lse_a
        pub dlse: Tensor<'a>,
        /// output: as out_a; the next three likewise
        pub dout_a: TensorMut<'a>,
        /// output: The forward call, which was not in place. Its out, lse and workspace are
        /// ignored.
        pub dlse_a: TensorMut<'a>,
        /// output: The forward call, which was not in place. Its out, lse and workspace are
        /// ignored.
        pub dout_b: TensorMut<'a>,
        /// output: The forward call, which was not in place. Its out, lse and workspace are
        /// ignored.
        pub dlse_b: TensorMut<'a>,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
    }

    impl Lower for MergeBackwardArgs<'_> {
        type Raw = sys::fastattn_attention_merge_backward_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.forward = call.pointer(self.forward)?;
            raw.dout = call.tensor("dout", self.dout)?;
            raw.dlse = call.tensor("dlse", self.dlse)?;
            raw.dout_a = call.tensor("dout_a", self.dout_a)?;
            raw.dlse_a = call.tensor("dlse_a", self.dlse_a)?;
            raw.dout_b = call.tensor("dout_b", self.dout_b)?;
            raw.dlse_b = call.tensor("dlse_b", self.dlse_b)?;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_attention_paged_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct PagedArgs<'a> {
        /// [B, Sq, H, D], or ragged [Tq, H, D]
        pub q: Tensor<'a>,
        /// [pages, page_size, Hkv, D], with page_size from 1 up
        pub k_cache: Tensor<'a>,
        /// as k_cache, with Dv for D
        pub v_cache: Tensor<'a>,
        /// output: as q, with Dv for D
        pub out: TensorMut<'a>,
        /// output: optional, FLOAT32 [B, H, Sq] or ragged [H, Tq]
        pub lse: TensorMut<'a>,
        /// INT32 [B, max_pages]
        pub page_table: Tensor<'a>,
        /// INT32 [B], counting this call's tokens. One below 0 or above max_pages *
        /// page_size is a fault.
        pub lengths_k: Tensor<'a>,
        /// The rest are as in fastattn_attention_forward_args.
        pub offsets_q: Tensor<'a>,
        /// The rest are as in fastattn_attention_forward_args.
        pub lengths_q: Tensor<'a>,
        /// The rest are as in fastattn_attention_forward_args.
        pub max_seqlen_q: i64,
        /// The rest are as in fastattn_attention_forward_args.
        pub max_seqlen_k: i64,
        /// The rest are as in fastattn_attention_forward_args.
        pub alibi: Tensor<'a>,
        /// The rest are as in fastattn_attention_forward_args.
        pub sinks: Tensor<'a>,
        /// scale.
        pub scale: Option<f64>,
        /// window_left; window_right.
        pub window: Option<(i64, i64)>,
        /// The rest are as in fastattn_attention_forward_args.
        pub softcap: f64,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
        /// Optional, for FLOAT8_E4M3 caches: FLOAT32 [1] or [Hkv]. A key is its stored
        /// value times k_scale, and a value times v_scale.
        pub k_scale: Tensor<'a>,
        /// Optional, for FLOAT8_E4M3 caches: FLOAT32 [1] or [Hkv]. A key is its stored
        /// value times k_scale, and a value times v_scale.
        pub v_scale: Tensor<'a>,
        /// Optional, for drafts: BOOL or UINT8 [B, Q, Q]; B may be 1. Where mask[b, i, j]
        /// is 0, query i does not see key Lk - Lq + j. A sequence with more than Q queries
        /// is a fault.
        pub mask: Tensor<'a>,
        /// 1: a token's results have the same bits whatever else the batch holds, whatever
        /// the extents, and whether its prompt came whole or in chunks of more than 16
        /// tokens.
        pub batch_invariant: bool,
    }

    impl Lower for PagedArgs<'_> {
        type Raw = sys::fastattn_attention_paged_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.q = call.tensor("q", self.q)?;
            raw.k_cache = call.tensor("k_cache", self.k_cache)?;
            raw.v_cache = call.tensor("v_cache", self.v_cache)?;
            raw.out = call.tensor("out", self.out)?;
            raw.lse = call.tensor("lse", self.lse)?;
            raw.page_table = call.tensor("page_table", self.page_table)?;
            raw.lengths_k = call.tensor("lengths_k", self.lengths_k)?;
            raw.offsets_q = call.tensor("offsets_q", self.offsets_q)?;
            raw.lengths_q = call.tensor("lengths_q", self.lengths_q)?;
            raw.max_seqlen_q = self.max_seqlen_q;
            raw.max_seqlen_k = self.max_seqlen_k;
            raw.alibi = call.tensor("alibi", self.alibi)?;
            raw.sinks = call.tensor("sinks", self.sinks)?;
            if let Some(given) = self.scale {
                raw.has_scale = 1;
                raw.scale = given;
            }
            if let Some(given) = self.window {
                raw.has_window = 1;
                raw.window_left = given.0;
                raw.window_right = given.1;
            }
            raw.softcap = self.softcap;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            raw.k_scale = call.tensor("k_scale", self.k_scale)?;
            raw.v_scale = call.tensor("v_scale", self.v_scale)?;
            raw.mask = call.tensor("mask", self.mask)?;
            raw.batch_invariant = self.batch_invariant.into();
            Ok(raw)
        }
    }

    /// `fastattn_attention_cache_append_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct CacheAppendArgs<'a> {
        /// [T, Hkv, D]
        pub k: Tensor<'a>,
        /// [T, Hkv, Dv]
        pub v: Tensor<'a>,
        /// input and output: [pages, page_size, Hkv, D]
        pub k_cache: TensorMut<'a>,
        /// input and output: as k_cache, with Dv for D
        pub v_cache: TensorMut<'a>,
        /// INT32 or INT64 [T]
        pub slots: Tensor<'a>,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
        /// optional, as in fastattn_attention_paged_args
        pub k_scale: Tensor<'a>,
        pub v_scale: Tensor<'a>,
        /// Optional, all three or none: k is first rotated, to the bits that
        /// fastattn_attention_rotary gives, for FLOAT8_E4M3 caches too. The position of a
        /// skipped token is ignored.
        pub cos: Tensor<'a>,
        /// Optional, all three or none: k is first rotated, to the bits that
        /// fastattn_attention_rotary gives, for FLOAT8_E4M3 caches too. The position of a
        /// skipped token is ignored.
        pub sin: Tensor<'a>,
        /// Optional, all three or none: k is first rotated, to the bits that
        /// fastattn_attention_rotary gives, for FLOAT8_E4M3 caches too. The position of a
        /// skipped token is ignored.
        pub positions: Tensor<'a>,
        /// Optional, all three or none: k is first rotated, to the bits that
        /// fastattn_attention_rotary gives, for FLOAT8_E4M3 caches too. The position of a
        /// skipped token is ignored.
        pub interleaved: bool,
    }

    impl Lower for CacheAppendArgs<'_> {
        type Raw = sys::fastattn_attention_cache_append_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.k = call.tensor("k", self.k)?;
            raw.v = call.tensor("v", self.v)?;
            raw.k_cache = call.tensor("k_cache", self.k_cache)?;
            raw.v_cache = call.tensor("v_cache", self.v_cache)?;
            raw.slots = call.tensor("slots", self.slots)?;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            raw.k_scale = call.tensor("k_scale", self.k_scale)?;
            raw.v_scale = call.tensor("v_scale", self.v_scale)?;
            raw.cos = call.tensor("cos", self.cos)?;
            raw.sin = call.tensor("sin", self.sin)?;
            raw.positions = call.tensor("positions", self.positions)?;
            raw.interleaved = self.interleaved.into();
            Ok(raw)
        }
    }

    /// `fastattn_attention_rotary_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct RotaryArgs<'a> {
        /// [B, S, H, D], or ragged [T, H, D]
        pub x: Tensor<'a>,
        /// output: as x; may be the same view
        pub out: TensorMut<'a>,
        /// x's type or FLOAT32: [P, R / 2], with R at most D
        pub cos: Tensor<'a>,
        /// as cos
        pub sin: Tensor<'a>,
        /// INT32 or INT64, [B, S] or ragged [T]; B may be 1. In a padded batch it is
        /// optional, and a token's position is then its index. One outside 0 to P - 1 is a
        /// fault, and the token's rotated channels become NaN.
        pub positions: Tensor<'a>,
        /// 0 or 1
        pub interleaved: bool,
        /// 1: sin is negated
        pub inverse: bool,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
    }

    impl Lower for RotaryArgs<'_> {
        type Raw = sys::fastattn_attention_rotary_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.x = call.tensor("x", self.x)?;
            raw.out = call.tensor("out", self.out)?;
            raw.cos = call.tensor("cos", self.cos)?;
            raw.sin = call.tensor("sin", self.sin)?;
            raw.positions = call.tensor("positions", self.positions)?;
            raw.interleaved = self.interleaved.into();
            raw.inverse = self.inverse.into();
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_attention_dropout_mask_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct DropoutMaskArgs<'a> {
        /// Output: BOOL or UINT8 [B, H, Sq, Sk], 1 for kept and 0 for dropped. For a ragged
        /// batch the last two axes are positions within a sequence. No element depends on
        /// the extents.
        pub mask: TensorMut<'a>,
        /// Output: BOOL or UINT8 [B, H, Sq, Sk], 1 for kept and 0 for dropped. For a ragged
        /// batch the last two axes are positions within a sequence. No element depends on
        /// the extents.
        pub dropout_p: f64,
        /// Output: BOOL or UINT8 [B, H, Sq, Sk], 1 for kept and 0 for dropped. For a ragged
        /// batch the last two axes are positions within a sequence. No element depends on
        /// the extents.
        pub rng: Rng<'a>,
    }

    impl Lower for DropoutMaskArgs<'_> {
        type Raw = sys::fastattn_attention_dropout_mask_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.mask = call.tensor("mask", self.mask)?;
            raw.dropout_p = self.dropout_p;
            raw.rng = self.rng.lower(call)?;
            Ok(raw)
        }
    }

    /// A validated, immutable configuration.
    #[derive(Debug)]
    pub struct Plan(Handle<sys::fastattn_plan_opaque>);

    impl Plan {
        /// The C handle, which lives as long as `self`.
        pub fn as_raw(&self) -> sys::fastattn_plan {
            self.0.raw
        }

        /// `fastattn_attention_plan_create`.
        pub fn new(context: &Context, desc: &Desc) -> Result<Self> {
            let mut call = Call::new("attention_plan_create", None);
            let mut answer = std::ptr::null_mut();
            check(unsafe {
                sys::fastattn_attention_plan_create(
                    context.as_raw(),
                    &desc.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(Self(Handle { raw: answer, destroy: sys::fastattn_plan_destroy }))
        }

        /// `fastattn_attention_forward`.
        pub fn forward(&self, stream: &Stream, args: &ForwardArgs) -> Result<()> {
            let mut call = Call::new("attention_forward", Some(stream));
            check(unsafe {
                sys::fastattn_attention_forward(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_attention_forward_workspace_size`.
        pub fn forward_workspace_size(&self, args: &ForwardArgs) -> Result<u64> {
            let mut call = Call::new("attention_forward_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_attention_forward_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_attention_forward_kernel_name`.
        pub fn forward_kernel_name(&self, args: &ForwardArgs) -> Result<&'static str> {
            let mut call = Call::new("attention_forward_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_attention_forward_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_attention_backward`.
        pub fn backward(&self, stream: &Stream, args: &BackwardArgs) -> Result<()> {
            let mut call = Call::new("attention_backward", Some(stream));
            check(unsafe {
                sys::fastattn_attention_backward(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_attention_backward_workspace_size`.
        pub fn backward_workspace_size(&self, args: &BackwardArgs) -> Result<u64> {
            let mut call = Call::new("attention_backward_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_attention_backward_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_attention_backward_kernel_name`.
        pub fn backward_kernel_name(&self, args: &BackwardArgs) -> Result<&'static str> {
            let mut call = Call::new("attention_backward_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_attention_backward_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_attention_merge`.
        pub fn merge(&self, stream: &Stream, args: &MergeArgs) -> Result<()> {
            let mut call = Call::new("attention_merge", Some(stream));
            check(unsafe {
                sys::fastattn_attention_merge(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_attention_merge_workspace_size`.
        pub fn merge_workspace_size(&self, args: &MergeArgs) -> Result<u64> {
            let mut call = Call::new("attention_merge_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_attention_merge_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_attention_merge_kernel_name`.
        pub fn merge_kernel_name(&self, args: &MergeArgs) -> Result<&'static str> {
            let mut call = Call::new("attention_merge_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_attention_merge_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_attention_merge_backward`.
        pub fn merge_backward(
            &self,
            stream: &Stream,
            args: &MergeBackwardArgs,
        ) -> Result<()> {
            let mut call = Call::new("attention_merge_backward", Some(stream));
            check(unsafe {
                sys::fastattn_attention_merge_backward(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_attention_merge_backward_workspace_size`.
        pub fn merge_backward_workspace_size(
            &self,
            args: &MergeBackwardArgs,
        ) -> Result<u64> {
            let mut call = Call::new("attention_merge_backward_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_attention_merge_backward_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_attention_merge_backward_kernel_name`.
        pub fn merge_backward_kernel_name(
            &self,
            args: &MergeBackwardArgs,
        ) -> Result<&'static str> {
            let mut call = Call::new("attention_merge_backward_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_attention_merge_backward_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_attention_paged`.
        pub fn paged(&self, stream: &Stream, args: &PagedArgs) -> Result<()> {
            let mut call = Call::new("attention_paged", Some(stream));
            check(unsafe {
                sys::fastattn_attention_paged(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_attention_paged_workspace_size`.
        pub fn paged_workspace_size(&self, args: &PagedArgs) -> Result<u64> {
            let mut call = Call::new("attention_paged_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_attention_paged_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_attention_paged_kernel_name`.
        pub fn paged_kernel_name(&self, args: &PagedArgs) -> Result<&'static str> {
            let mut call = Call::new("attention_paged_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_attention_paged_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_attention_cache_append`.
        pub fn cache_append(&self, stream: &Stream, args: &CacheAppendArgs) -> Result<()> {
            let mut call = Call::new("attention_cache_append", Some(stream));
            check(unsafe {
                sys::fastattn_attention_cache_append(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_attention_cache_append_workspace_size`.
        pub fn cache_append_workspace_size(&self, args: &CacheAppendArgs) -> Result<u64> {
            let mut call = Call::new("attention_cache_append_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_attention_cache_append_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_attention_cache_append_kernel_name`.
        pub fn cache_append_kernel_name(
            &self,
            args: &CacheAppendArgs,
        ) -> Result<&'static str> {
            let mut call = Call::new("attention_cache_append_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_attention_cache_append_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_attention_rotary`.
        pub fn rotary(&self, stream: &Stream, args: &RotaryArgs) -> Result<()> {
            let mut call = Call::new("attention_rotary", Some(stream));
            check(unsafe {
                sys::fastattn_attention_rotary(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_attention_rotary_workspace_size`.
        pub fn rotary_workspace_size(&self, args: &RotaryArgs) -> Result<u64> {
            let mut call = Call::new("attention_rotary_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_attention_rotary_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_attention_rotary_kernel_name`.
        pub fn rotary_kernel_name(&self, args: &RotaryArgs) -> Result<&'static str> {
            let mut call = Call::new("attention_rotary_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_attention_rotary_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_attention_dropout_mask`.
        pub fn dropout_mask(&self, stream: &Stream, args: &DropoutMaskArgs) -> Result<()> {
            let mut call = Call::new("attention_dropout_mask", Some(stream));
            check(unsafe {
                sys::fastattn_attention_dropout_mask(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }
    }
}

/// The operations of `blocksparse.h`.
pub mod blocksparse {
    use super::*;

    /// `fastattn_blocksparse_pattern_local_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct PatternLocalArgs<'a> {
        /// output
        pub layout: TensorMut<'a>,
        pub causal: bool,
        /// at least 0
        pub window: i32,
    }

    impl Lower for PatternLocalArgs<'_> {
        type Raw = sys::fastattn_blocksparse_pattern_local_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.layout = call.tensor("layout", self.layout)?;
            raw.causal = self.causal.into();
            raw.window = self.window;
            Ok(raw)
        }
    }

    /// `fastattn_blocksparse_pattern_strided_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct PatternStridedArgs<'a> {
        /// output
        pub layout: TensorMut<'a>,
        pub causal: bool,
        /// at least 0
        pub window: i32,
        /// at least 1
        pub stride: i32,
    }

    impl Lower for PatternStridedArgs<'_> {
        type Raw = sys::fastattn_blocksparse_pattern_strided_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.layout = call.tensor("layout", self.layout)?;
            raw.causal = self.causal.into();
            raw.window = self.window;
            raw.stride = self.stride;
            Ok(raw)
        }
    }

    /// `fastattn_blocksparse_pattern_fixed_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct PatternFixedArgs<'a> {
        /// output
        pub layout: TensorMut<'a>,
        pub causal: bool,
        /// W, at least 1
        pub window: i32,
        /// G, from 0 to W
        pub globals: i32,
        /// 1: head h's global blocks lie h * G earlier in their window, wrapping round
        pub rotate: bool,
    }

    impl Lower for PatternFixedArgs<'_> {
        type Raw = sys::fastattn_blocksparse_pattern_fixed_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.layout = call.tensor("layout", self.layout)?;
            raw.causal = self.causal.into();
            raw.window = self.window;
            raw.globals = self.globals;
            raw.rotate = self.rotate.into();
            Ok(raw)
        }
    }

    /// `fastattn_blocksparse_pattern_longformer_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct PatternLongformerArgs<'a> {
        /// output
        pub layout: TensorMut<'a>,
        /// optional: INT32 [n] in host memory, each below max(nq, nk)
        pub global_blocks: Tensor<'a>,
        pub causal: bool,
        /// at least 0
        pub window: i32,
    }

    impl Lower for PatternLongformerArgs<'_> {
        type Raw = sys::fastattn_blocksparse_pattern_longformer_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.layout = call.tensor("layout", self.layout)?;
            raw.global_blocks = call.tensor("global_blocks", self.global_blocks)?;
            raw.causal = self.causal.into();
            raw.window = self.window;
            Ok(raw)
        }
    }

    /// `fastattn_blocksparse_pattern_bigbird_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct PatternBigbirdArgs<'a> {
        /// output
        pub layout: TensorMut<'a>,
        /// as for Longformer
        pub global_blocks: Tensor<'a>,
        pub causal: bool,
        /// at least 0
        pub window: i32,
        /// R, at least 0
        pub random_blocks: i32,
        pub seed: u64,
    }

    impl Lower for PatternBigbirdArgs<'_> {
        type Raw = sys::fastattn_blocksparse_pattern_bigbird_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.layout = call.tensor("layout", self.layout)?;
            raw.global_blocks = call.tensor("global_blocks", self.global_blocks)?;
            raw.causal = self.causal.into();
            raw.window = self.window;
            raw.random_blocks = self.random_blocks;
            raw.seed = self.seed;
            Ok(raw)
        }
    }

    /// `fastattn_blocksparse_desc`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Desc<'a> {
        /// BOOL or UINT8 [1 or H, nq, nk] in host memory; the plan keeps a copy
        pub layout: Tensor<'a>,
        /// s: 8, 16, 32, 64 or 128
        pub block_size: i32,
        /// For a layout of several heads: the Hkv of the fused calls (0: H). Otherwise it
        /// is ignored.
        pub kv_heads: i32,
    }

    impl Lower for Desc<'_> {
        type Raw = sys::fastattn_blocksparse_desc;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.layout = call.tensor("layout", self.layout)?;
            raw.block_size = self.block_size;
            raw.kv_heads = self.kv_heads;
            Ok(raw)
        }
    }

    /// `fastattn_blocksparse_nt_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct NtArgs<'a> {
        /// dense, of queries
        pub a: Tensor<'a>,
        /// dense, of keys
        pub b: Tensor<'a>,
        /// output: sparse
        pub w: TensorMut<'a>,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
    }

    impl Lower for NtArgs<'_> {
        type Raw = sys::fastattn_blocksparse_nt_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.a = call.tensor("a", self.a)?;
            raw.b = call.tensor("b", self.b)?;
            raw.w = call.tensor("w", self.w)?;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_blocksparse_nn_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct NnArgs<'a> {
        /// sparse
        pub w: Tensor<'a>,
        /// dense, of keys
        pub b: Tensor<'a>,
        /// output: dense, of queries
        pub c: TensorMut<'a>,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
    }

    impl Lower for NnArgs<'_> {
        type Raw = sys::fastattn_blocksparse_nn_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.w = call.tensor("w", self.w)?;
            raw.b = call.tensor("b", self.b)?;
            raw.c = call.tensor("c", self.c)?;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_blocksparse_tn_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct TnArgs<'a> {
        /// sparse
        pub w: Tensor<'a>,
        /// dense, of queries
        pub b: Tensor<'a>,
        /// output: dense, of keys
        pub c: TensorMut<'a>,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
    }

    impl Lower for TnArgs<'_> {
        type Raw = sys::fastattn_blocksparse_tn_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.w = call.tensor("w", self.w)?;
            raw.b = call.tensor("b", self.b)?;
            raw.c = call.tensor("c", self.c)?;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_blocksparse_softmax_forward_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct SoftmaxForwardArgs<'a> {
        /// sparse
        pub x: Tensor<'a>,
        /// output: sparse, of any of the types; may be the same view as x
        pub y: TensorMut<'a>,
        /// optional bit mask
        pub mask: Tensor<'a>,
        /// scale: any finite value. If absent, the scale is 1.
        pub scale: Option<f64>,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
    }

    impl Lower for SoftmaxForwardArgs<'_> {
        type Raw = sys::fastattn_blocksparse_softmax_forward_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.x = call.tensor("x", self.x)?;
            raw.y = call.tensor("y", self.y)?;
            raw.mask = call.tensor("mask", self.mask)?;
            if let Some(given) = self.scale {
                raw.has_scale = 1;
                raw.scale = given;
            }
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_blocksparse_softmax_backward_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct SoftmaxBackwardArgs<'a> {
        /// sparse
        pub y: Tensor<'a>,
        /// as y
        pub dy: Tensor<'a>,
        /// output: sparse, of any of the types; may be the same view as dy
        pub dx: TensorMut<'a>,
        /// scale.
        pub scale: Option<f64>,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
    }

    impl Lower for SoftmaxBackwardArgs<'_> {
        type Raw = sys::fastattn_blocksparse_softmax_backward_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.y = call.tensor("y", self.y)?;
            raw.dy = call.tensor("dy", self.dy)?;
            raw.dx = call.tensor("dx", self.dx)?;
            if let Some(given) = self.scale {
                raw.has_scale = 1;
                raw.scale = given;
            }
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_blocksparse_prefix_mask_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct PrefixMaskArgs<'a> {
        /// optional bit mask; absent, everything is visible
        pub mask: Tensor<'a>,
        /// Output: a bit mask, with H heads if `mask` or the layout has; may be the same
        /// view as `mask`
        pub out: TensorMut<'a>,
        /// from 0 to nk * s
        pub prefix: i64,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
    }

    impl Lower for PrefixMaskArgs<'_> {
        type Raw = sys::fastattn_blocksparse_prefix_mask_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.mask = call.tensor("mask", self.mask)?;
            raw.out = call.tensor("out", self.out)?;
            raw.prefix = self.prefix;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_blocksparse_attention_forward_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct AttentionForwardArgs<'a> {
        /// [B, Sq, H, D], with D from 1 to 256
        pub q: Tensor<'a>,
        /// [B, Sk, Hkv, D], of q's type
        pub k: Tensor<'a>,
        /// as k
        pub v: Tensor<'a>,
        /// output: as q
        pub out: TensorMut<'a>,
        /// output: FLOAT32 [B, H, Sq]; only backward needs it
        pub lse: TensorMut<'a>,
        /// optional bit mask
        pub mask: Tensor<'a>,
        /// 0 or 1
        pub causal: bool,
        pub diagonal: Diagonal,
        /// scale: any finite value. If absent, the scale is 1 / sqrt(D).
        pub scale: Option<f64>,
        /// from 0 to 1
        pub dropout_p: f64,
        pub rng: Rng<'a>,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
    }

    impl Lower for AttentionForwardArgs<'_> {
        type Raw = sys::fastattn_blocksparse_attention_forward_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.q = call.tensor("q", self.q)?;
            raw.k = call.tensor("k", self.k)?;
            raw.v = call.tensor("v", self.v)?;
            raw.out = call.tensor("out", self.out)?;
            raw.lse = call.tensor("lse", self.lse)?;
            raw.mask = call.tensor("mask", self.mask)?;
            raw.causal = self.causal.into();
            raw.diagonal = self.diagonal.0;
            if let Some(given) = self.scale {
                raw.has_scale = 1;
                raw.scale = given;
            }
            raw.dropout_p = self.dropout_p;
            raw.rng = self.rng.lower(call)?;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_blocksparse_attention_backward_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct AttentionBackwardArgs<'a> {
        /// The forward call, with the same random numbers. Here its out and lse are inputs,
        /// and its workspace is ignored.
        pub forward: Option<&'a AttentionForwardArgs<'a>>,
        /// as out
        pub dout: Tensor<'a>,
        /// output: as q
        pub dq: TensorMut<'a>,
        /// output: as k
        pub dk: TensorMut<'a>,
        /// output: as v
        pub dv: TensorMut<'a>,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
        /// as in attention.h
        pub deterministic: i32,
    }

    impl Lower for AttentionBackwardArgs<'_> {
        type Raw = sys::fastattn_blocksparse_attention_backward_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.forward = call.pointer(self.forward)?;
            raw.dout = call.tensor("dout", self.dout)?;
            raw.dq = call.tensor("dq", self.dq)?;
            raw.dk = call.tensor("dk", self.dk)?;
            raw.dv = call.tensor("dv", self.dv)?;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            raw.deterministic = self.deterministic;
            Ok(raw)
        }
    }

    /// A validated, immutable configuration.
    #[derive(Debug)]
    pub struct Plan(Handle<sys::fastattn_plan_opaque>);

    impl Plan {
        /// The C handle, which lives as long as `self`.
        pub fn as_raw(&self) -> sys::fastattn_plan {
            self.0.raw
        }

        /// `fastattn_blocksparse_plan_create`.
        pub fn new(context: &Context, desc: &Desc) -> Result<Self> {
            let mut call = Call::new("blocksparse_plan_create", None);
            let mut answer = std::ptr::null_mut();
            check(unsafe {
                sys::fastattn_blocksparse_plan_create(
                    context.as_raw(),
                    &desc.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(Self(Handle { raw: answer, destroy: sys::fastattn_plan_destroy }))
        }

        /// `fastattn_blocksparse_plan_blocks`.
        pub fn blocks(&self) -> Result<i64> {
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_blocksparse_plan_blocks(self.as_raw(), &mut answer)
            })?;
            Ok(answer)
        }

        /// `fastattn_blocksparse_plan_coordinates`.
        pub fn coordinates(&self, coordinates: TensorMut) -> Result<()> {
            let mut call = Call::new("blocksparse_plan_coordinates", None);
            check(unsafe {
                sys::fastattn_blocksparse_plan_coordinates(
                    self.as_raw(),
                    &call.tensor("coordinates", coordinates)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_blocksparse_nt`.
        pub fn nt(&self, stream: &Stream, args: &NtArgs) -> Result<()> {
            let mut call = Call::new("blocksparse_nt", Some(stream));
            check(unsafe {
                sys::fastattn_blocksparse_nt(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_blocksparse_nt_workspace_size`.
        pub fn nt_workspace_size(&self, args: &NtArgs) -> Result<u64> {
            let mut call = Call::new("blocksparse_nt_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_blocksparse_nt_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_blocksparse_nt_kernel_name`.
        pub fn nt_kernel_name(&self, args: &NtArgs) -> Result<&'static str> {
            let mut call = Call::new("blocksparse_nt_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_blocksparse_nt_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_blocksparse_nn`.
        pub fn nn(&self, stream: &Stream, args: &NnArgs) -> Result<()> {
            let mut call = Call::new("blocksparse_nn", Some(stream));
            check(unsafe {
                sys::fastattn_blocksparse_nn(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_blocksparse_nn_workspace_size`.
        pub fn nn_workspace_size(&self, args: &NnArgs) -> Result<u64> {
            let mut call = Call::new("blocksparse_nn_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_blocksparse_nn_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_blocksparse_nn_kernel_name`.
        pub fn nn_kernel_name(&self, args: &NnArgs) -> Result<&'static str> {
            let mut call = Call::new("blocksparse_nn_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_blocksparse_nn_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_blocksparse_tn`.
        pub fn tn(&self, stream: &Stream, args: &TnArgs) -> Result<()> {
            let mut call = Call::new("blocksparse_tn", Some(stream));
            check(unsafe {
                sys::fastattn_blocksparse_tn(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_blocksparse_tn_workspace_size`.
        pub fn tn_workspace_size(&self, args: &TnArgs) -> Result<u64> {
            let mut call = Call::new("blocksparse_tn_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_blocksparse_tn_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_blocksparse_tn_kernel_name`.
        pub fn tn_kernel_name(&self, args: &TnArgs) -> Result<&'static str> {
            let mut call = Call::new("blocksparse_tn_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_blocksparse_tn_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_blocksparse_softmax_forward`.
        pub fn softmax_forward(
            &self,
            stream: &Stream,
            args: &SoftmaxForwardArgs,
        ) -> Result<()> {
            let mut call = Call::new("blocksparse_softmax_forward", Some(stream));
            check(unsafe {
                sys::fastattn_blocksparse_softmax_forward(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_blocksparse_softmax_forward_workspace_size`.
        pub fn softmax_forward_workspace_size(
            &self,
            args: &SoftmaxForwardArgs,
        ) -> Result<u64> {
            let mut call = Call::new("blocksparse_softmax_forward_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_blocksparse_softmax_forward_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_blocksparse_softmax_forward_kernel_name`.
        pub fn softmax_forward_kernel_name(
            &self,
            args: &SoftmaxForwardArgs,
        ) -> Result<&'static str> {
            let mut call = Call::new("blocksparse_softmax_forward_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_blocksparse_softmax_forward_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_blocksparse_softmax_backward`.
        pub fn softmax_backward(
            &self,
            stream: &Stream,
            args: &SoftmaxBackwardArgs,
        ) -> Result<()> {
            let mut call = Call::new("blocksparse_softmax_backward", Some(stream));
            check(unsafe {
                sys::fastattn_blocksparse_softmax_backward(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_blocksparse_softmax_backward_workspace_size`.
        pub fn softmax_backward_workspace_size(
            &self,
            args: &SoftmaxBackwardArgs,
        ) -> Result<u64> {
            let mut call = Call::new("blocksparse_softmax_backward_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_blocksparse_softmax_backward_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_blocksparse_softmax_backward_kernel_name`.
        pub fn softmax_backward_kernel_name(
            &self,
            args: &SoftmaxBackwardArgs,
        ) -> Result<&'static str> {
            let mut call = Call::new("blocksparse_softmax_backward_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_blocksparse_softmax_backward_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_blocksparse_prefix_mask`.
        pub fn prefix_mask(&self, stream: &Stream, args: &PrefixMaskArgs) -> Result<()> {
            let mut call = Call::new("blocksparse_prefix_mask", Some(stream));
            check(unsafe {
                sys::fastattn_blocksparse_prefix_mask(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_blocksparse_prefix_mask_workspace_size`.
        pub fn prefix_mask_workspace_size(&self, args: &PrefixMaskArgs) -> Result<u64> {
            let mut call = Call::new("blocksparse_prefix_mask_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_blocksparse_prefix_mask_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_blocksparse_prefix_mask_kernel_name`.
        pub fn prefix_mask_kernel_name(
            &self,
            args: &PrefixMaskArgs,
        ) -> Result<&'static str> {
            let mut call = Call::new("blocksparse_prefix_mask_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_blocksparse_prefix_mask_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_blocksparse_attention_forward`.
        pub fn attention_forward(
            &self,
            stream: &Stream,
            args: &AttentionForwardArgs,
        ) -> Result<()> {
            let mut call = Call::new("blocksparse_attention_forward", Some(stream));
            check(unsafe {
                sys::fastattn_blocksparse_attention_forward(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_blocksparse_attention_forward_workspace_size`.
        pub fn attention_forward_workspace_size(
            &self,
            args: &AttentionForwardArgs,
        ) -> Result<u64> {
            let mut call = Call::new("blocksparse_attention_forward_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_blocksparse_attention_forward_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_blocksparse_attention_forward_kernel_name`.
        pub fn attention_forward_kernel_name(
            &self,
            args: &AttentionForwardArgs,
        ) -> Result<&'static str> {
            let mut call = Call::new("blocksparse_attention_forward_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_blocksparse_attention_forward_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_blocksparse_attention_backward`.
        pub fn attention_backward(
            &self,
            stream: &Stream,
            args: &AttentionBackwardArgs,
        ) -> Result<()> {
            let mut call = Call::new("blocksparse_attention_backward", Some(stream));
            check(unsafe {
                sys::fastattn_blocksparse_attention_backward(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_blocksparse_attention_backward_workspace_size`.
        pub fn attention_backward_workspace_size(
            &self,
            args: &AttentionBackwardArgs,
        ) -> Result<u64> {
            let mut call = Call::new("blocksparse_attention_backward_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_blocksparse_attention_backward_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_blocksparse_attention_backward_kernel_name`.
        pub fn attention_backward_kernel_name(
            &self,
            args: &AttentionBackwardArgs,
        ) -> Result<&'static str> {
            let mut call = Call::new("blocksparse_attention_backward_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_blocksparse_attention_backward_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }
    }

    /// `fastattn_blocksparse_pattern_local`.
    pub fn pattern_local(args: &PatternLocalArgs) -> Result<()> {
        let mut call = Call::new("blocksparse_pattern_local", None);
        check(unsafe {
            sys::fastattn_blocksparse_pattern_local(&args.lower(&mut call)?)
        })?;
        Ok(())
    }

    /// `fastattn_blocksparse_pattern_strided`.
    pub fn pattern_strided(args: &PatternStridedArgs) -> Result<()> {
        let mut call = Call::new("blocksparse_pattern_strided", None);
        check(unsafe {
            sys::fastattn_blocksparse_pattern_strided(&args.lower(&mut call)?)
        })?;
        Ok(())
    }

    /// `fastattn_blocksparse_pattern_fixed`.
    pub fn pattern_fixed(args: &PatternFixedArgs) -> Result<()> {
        let mut call = Call::new("blocksparse_pattern_fixed", None);
        check(unsafe {
            sys::fastattn_blocksparse_pattern_fixed(&args.lower(&mut call)?)
        })?;
        Ok(())
    }

    /// `fastattn_blocksparse_pattern_longformer`.
    pub fn pattern_longformer(args: &PatternLongformerArgs) -> Result<()> {
        let mut call = Call::new("blocksparse_pattern_longformer", None);
        check(unsafe {
            sys::fastattn_blocksparse_pattern_longformer(&args.lower(&mut call)?)
        })?;
        Ok(())
    }

    /// `fastattn_blocksparse_pattern_bigbird`.
    pub fn pattern_bigbird(args: &PatternBigbirdArgs) -> Result<()> {
        let mut call = Call::new("blocksparse_pattern_bigbird", None);
        check(unsafe {
            sys::fastattn_blocksparse_pattern_bigbird(&args.lower(&mut call)?)
        })?;
        Ok(())
    }
}

/// The operations of `recurrence.h`.
pub mod recurrence {
    use super::*;

    /// `fastattn_recurrence_desc`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Desc {
        /// FLOAT16, BFLOAT16 or FLOAT32
        pub dtype: Dtype,
    }

    impl Lower for Desc {
        type Raw = sys::fastattn_recurrence_desc;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.dtype = self.dtype.0;
            Ok(raw)
        }
    }

    /// `fastattn_recurrence_delta_rule_forward_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct DeltaRuleForwardArgs<'a> {
        /// [B, T, H, K] or [T, H, K]
        pub q: Tensor<'a>,
        /// as q
        pub k: Tensor<'a>,
        /// [B, T, Hv, V]
        pub v: Tensor<'a>,
        /// optional: [B, T, Hv] or [B, T, Hv, K], plan's or FLOAT32
        pub log_decay: Tensor<'a>,
        /// [B, T, Hv]: the plan's type or FLOAT32
        pub beta: Tensor<'a>,
        /// output: as v
        pub y: TensorMut<'a>,
        /// optional: FLOAT32 [B, Hv, V, K]
        pub state: Tensor<'a>,
        /// output: optional, as state; with slots, [S, Hv, V, K]
        pub state_out: TensorMut<'a>,
        /// ragged only, and required: INT32 [B + 1]
        pub offsets: Tensor<'a>,
        /// optional, padded only: INT32 [B]
        pub lengths: Tensor<'a>,
        /// optional: INT32 [B]
        pub slots: Tensor<'a>,
        /// 1: first divide q by sqrt(sum(q * q) + 1e-6), and k likewise
        pub normalize: bool,
        /// scale. If absent, the scale is 1 / sqrt(K).
        pub scale: Option<f64>,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
    }

    impl Lower for DeltaRuleForwardArgs<'_> {
        type Raw = sys::fastattn_recurrence_delta_rule_forward_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.q = call.tensor("q", self.q)?;
            raw.k = call.tensor("k", self.k)?;
            raw.v = call.tensor("v", self.v)?;
            raw.log_decay = call.tensor("log_decay", self.log_decay)?;
            raw.beta = call.tensor("beta", self.beta)?;
            raw.y = call.tensor("y", self.y)?;
            raw.state = call.tensor("state", self.state)?;
            raw.state_out = call.tensor("state_out", self.state_out)?;
            raw.offsets = call.tensor("offsets", self.offsets)?;
            raw.lengths = call.tensor("lengths", self.lengths)?;
            raw.slots = call.tensor("slots", self.slots)?;
            raw.normalize = self.normalize.into();
            if let Some(given) = self.scale {
                raw.has_scale = 1;
                raw.scale = given;
            }
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_recurrence_delta_rule_backward_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct DeltaRuleBackwardArgs<'a> {
        pub forward: Option<&'a DeltaRuleForwardArgs<'a>>,
        /// as v
        pub dy: Tensor<'a>,
        /// optional: the gradient of the state that forward gave
        pub dstate_out: Tensor<'a>,
        /// output: as q
        pub dq: TensorMut<'a>,
        /// output: as q
        pub dk: TensorMut<'a>,
        /// output: as v
        pub dv: TensorMut<'a>,
        /// output: as log_decay, and absent if that is
        pub dlog_decay: TensorMut<'a>,
        /// output: as beta
        pub dbeta: TensorMut<'a>,
        /// output: optional, as state; may be dstate_out's view
        pub dstate: TensorMut<'a>,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
    }

    impl Lower for DeltaRuleBackwardArgs<'_> {
        type Raw = sys::fastattn_recurrence_delta_rule_backward_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.forward = call.pointer(self.forward)?;
            raw.dy = call.tensor("dy", self.dy)?;
            raw.dstate_out = call.tensor("dstate_out", self.dstate_out)?;
            raw.dq = call.tensor("dq", self.dq)?;
            raw.dk = call.tensor("dk", self.dk)?;
            raw.dv = call.tensor("dv", self.dv)?;
            raw.dlog_decay = call.tensor("dlog_decay", self.dlog_decay)?;
            raw.dbeta = call.tensor("dbeta", self.dbeta)?;
            raw.dstate = call.tensor("dstate", self.dstate)?;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_recurrence_short_conv_forward_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct ShortConvForwardArgs<'a> {
        /// [B, T, C] or [T, C]
        pub x: Tensor<'a>,
        /// [C, W], with W from 1 to 8: the plan's type or FLOAT32
        pub weight: Tensor<'a>,
        /// optional: [C], the plan's type or FLOAT32
        pub bias: Tensor<'a>,
        /// output: as x
        pub y: TensorMut<'a>,
        /// optional: [B, W - 1, C] of the plan's type
        pub state: Tensor<'a>,
        /// output: optional, as state; with slots, [S, W - 1, C]
        pub state_out: TensorMut<'a>,
        /// ragged only, and required: INT32 [B + 1]
        pub offsets: Tensor<'a>,
        /// optional, padded only: INT32 [B]
        pub lengths: Tensor<'a>,
        /// optional: INT32 [B]
        pub slots: Tensor<'a>,
        /// 1: y = y * sigmoid(y)
        pub silu: bool,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
    }

    impl Lower for ShortConvForwardArgs<'_> {
        type Raw = sys::fastattn_recurrence_short_conv_forward_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.x = call.tensor("x", self.x)?;
            raw.weight = call.tensor("weight", self.weight)?;
            raw.bias = call.tensor("bias", self.bias)?;
            raw.y = call.tensor("y", self.y)?;
            raw.state = call.tensor("state", self.state)?;
            raw.state_out = call.tensor("state_out", self.state_out)?;
            raw.offsets = call.tensor("offsets", self.offsets)?;
            raw.lengths = call.tensor("lengths", self.lengths)?;
            raw.slots = call.tensor("slots", self.slots)?;
            raw.silu = self.silu.into();
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_recurrence_short_conv_backward_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct ShortConvBackwardArgs<'a> {
        pub forward: Option<&'a ShortConvForwardArgs<'a>>,
        /// as x
        pub dy: Tensor<'a>,
        /// optional: the gradient of the state that forward gave
        pub dstate_out: Tensor<'a>,
        /// output: as x
        pub dx: TensorMut<'a>,
        /// output: as weight: summed over the batch; NaN after any fault
        pub dweight: TensorMut<'a>,
        /// output: as bias, and absent if that is; summed as dweight is
        pub dbias: TensorMut<'a>,
        /// output: optional, as state; may be dstate_out's view
        pub dstate: TensorMut<'a>,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
    }

    impl Lower for ShortConvBackwardArgs<'_> {
        type Raw = sys::fastattn_recurrence_short_conv_backward_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.forward = call.pointer(self.forward)?;
            raw.dy = call.tensor("dy", self.dy)?;
            raw.dstate_out = call.tensor("dstate_out", self.dstate_out)?;
            raw.dx = call.tensor("dx", self.dx)?;
            raw.dweight = call.tensor("dweight", self.dweight)?;
            raw.dbias = call.tensor("dbias", self.dbias)?;
            raw.dstate = call.tensor("dstate", self.dstate)?;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// A validated, immutable configuration.
    #[derive(Debug)]
    pub struct Plan(Handle<sys::fastattn_plan_opaque>);

    impl Plan {
        /// The C handle, which lives as long as `self`.
        pub fn as_raw(&self) -> sys::fastattn_plan {
            self.0.raw
        }

        /// `fastattn_recurrence_plan_create`.
        pub fn new(context: &Context, desc: &Desc) -> Result<Self> {
            let mut call = Call::new("recurrence_plan_create", None);
            let mut answer = std::ptr::null_mut();
            check(unsafe {
                sys::fastattn_recurrence_plan_create(
                    context.as_raw(),
                    &desc.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(Self(Handle { raw: answer, destroy: sys::fastattn_plan_destroy }))
        }

        /// `fastattn_recurrence_delta_rule_forward`.
        pub fn delta_rule_forward(
            &self,
            stream: &Stream,
            args: &DeltaRuleForwardArgs,
        ) -> Result<()> {
            let mut call = Call::new("recurrence_delta_rule_forward", Some(stream));
            check(unsafe {
                sys::fastattn_recurrence_delta_rule_forward(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_recurrence_delta_rule_forward_workspace_size`.
        pub fn delta_rule_forward_workspace_size(
            &self,
            args: &DeltaRuleForwardArgs,
        ) -> Result<u64> {
            let mut call = Call::new("recurrence_delta_rule_forward_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_recurrence_delta_rule_forward_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_recurrence_delta_rule_forward_kernel_name`.
        pub fn delta_rule_forward_kernel_name(
            &self,
            args: &DeltaRuleForwardArgs,
        ) -> Result<&'static str> {
            let mut call = Call::new("recurrence_delta_rule_forward_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_recurrence_delta_rule_forward_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_recurrence_delta_rule_backward`.
        pub fn delta_rule_backward(
            &self,
            stream: &Stream,
            args: &DeltaRuleBackwardArgs,
        ) -> Result<()> {
            let mut call = Call::new("recurrence_delta_rule_backward", Some(stream));
            check(unsafe {
                sys::fastattn_recurrence_delta_rule_backward(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_recurrence_delta_rule_backward_workspace_size`.
        pub fn delta_rule_backward_workspace_size(
            &self,
            args: &DeltaRuleBackwardArgs,
        ) -> Result<u64> {
            let mut call = Call::new("recurrence_delta_rule_backward_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_recurrence_delta_rule_backward_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_recurrence_delta_rule_backward_kernel_name`.
        pub fn delta_rule_backward_kernel_name(
            &self,
            args: &DeltaRuleBackwardArgs,
        ) -> Result<&'static str> {
            let mut call = Call::new("recurrence_delta_rule_backward_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_recurrence_delta_rule_backward_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_recurrence_short_conv_forward`.
        pub fn short_conv_forward(
            &self,
            stream: &Stream,
            args: &ShortConvForwardArgs,
        ) -> Result<()> {
            let mut call = Call::new("recurrence_short_conv_forward", Some(stream));
            check(unsafe {
                sys::fastattn_recurrence_short_conv_forward(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_recurrence_short_conv_forward_workspace_size`.
        pub fn short_conv_forward_workspace_size(
            &self,
            args: &ShortConvForwardArgs,
        ) -> Result<u64> {
            let mut call = Call::new("recurrence_short_conv_forward_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_recurrence_short_conv_forward_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_recurrence_short_conv_forward_kernel_name`.
        pub fn short_conv_forward_kernel_name(
            &self,
            args: &ShortConvForwardArgs,
        ) -> Result<&'static str> {
            let mut call = Call::new("recurrence_short_conv_forward_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_recurrence_short_conv_forward_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_recurrence_short_conv_backward`.
        pub fn short_conv_backward(
            &self,
            stream: &Stream,
            args: &ShortConvBackwardArgs,
        ) -> Result<()> {
            let mut call = Call::new("recurrence_short_conv_backward", Some(stream));
            check(unsafe {
                sys::fastattn_recurrence_short_conv_backward(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_recurrence_short_conv_backward_workspace_size`.
        pub fn short_conv_backward_workspace_size(
            &self,
            args: &ShortConvBackwardArgs,
        ) -> Result<u64> {
            let mut call = Call::new("recurrence_short_conv_backward_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_recurrence_short_conv_backward_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_recurrence_short_conv_backward_kernel_name`.
        pub fn short_conv_backward_kernel_name(
            &self,
            args: &ShortConvBackwardArgs,
        ) -> Result<&'static str> {
            let mut call = Call::new("recurrence_short_conv_backward_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_recurrence_short_conv_backward_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }
    }
}

/// The operations of `rwkv.h`.
pub mod rwkv {
    use super::*;

    /// `fastattn_rwkv_desc`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Desc {
        /// FLOAT16, BFLOAT16 or FLOAT32
        pub dtype: Dtype,
    }

    impl Lower for Desc {
        type Raw = sys::fastattn_rwkv_desc;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.dtype = self.dtype.0;
            Ok(raw)
        }
    }

    /// `fastattn_rwkv_wkv4_forward_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Wkv4ForwardArgs<'a> {
        /// FLOAT32 [C]: -exp(time_decay)
        pub w: Tensor<'a>,
        /// FLOAT32 [C]: time_first
        pub u: Tensor<'a>,
        /// [B, T, C]
        pub k: Tensor<'a>,
        /// as k
        pub v: Tensor<'a>,
        /// output: as k
        pub y: TensorMut<'a>,
        /// optional, with bb and pp: the state before
        pub aa: Tensor<'a>,
        pub bb: Tensor<'a>,
        pub pp: Tensor<'a>,
        /// output: optional: the state after; with slots, pools [S, C]
        pub aa_out: TensorMut<'a>,
        /// output
        pub bb_out: TensorMut<'a>,
        /// output
        pub pp_out: TensorMut<'a>,
        /// optional: INT32 [B]
        pub lengths: Tensor<'a>,
        /// optional: INT32 [B]
        pub slots: Tensor<'a>,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
    }

    impl Lower for Wkv4ForwardArgs<'_> {
        type Raw = sys::fastattn_rwkv_wkv4_forward_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.w = call.tensor("w", self.w)?;
            raw.u = call.tensor("u", self.u)?;
            raw.k = call.tensor("k", self.k)?;
            raw.v = call.tensor("v", self.v)?;
            raw.y = call.tensor("y", self.y)?;
            raw.aa = call.tensor("aa", self.aa)?;
            raw.bb = call.tensor("bb", self.bb)?;
            raw.pp = call.tensor("pp", self.pp)?;
            raw.aa_out = call.tensor("aa_out", self.aa_out)?;
            raw.bb_out = call.tensor("bb_out", self.bb_out)?;
            raw.pp_out = call.tensor("pp_out", self.pp_out)?;
            raw.lengths = call.tensor("lengths", self.lengths)?;
            raw.slots = call.tensor("slots", self.slots)?;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_rwkv_wkv4_backward_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Wkv4BackwardArgs<'a> {
        pub forward: Option<&'a Wkv4ForwardArgs<'a>>,
        /// as k
        pub dy: Tensor<'a>,
        /// optional: the gradient of the state that forward gave
        pub daa_out: Tensor<'a>,
        pub dbb_out: Tensor<'a>,
        pub dpp_out: Tensor<'a>,
        /// output: FLOAT32 [C], summed over the batch; NaN after any fault
        pub dw: TensorMut<'a>,
        /// output: as dw
        pub du: TensorMut<'a>,
        /// output: as k
        pub dk: TensorMut<'a>,
        /// output: as k
        pub dv: TensorMut<'a>,
        /// output: optional, as aa; each may be the same view as its _out
        pub daa: TensorMut<'a>,
        /// output
        pub dbb: TensorMut<'a>,
        /// output
        pub dpp: TensorMut<'a>,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
    }

    impl Lower for Wkv4BackwardArgs<'_> {
        type Raw = sys::fastattn_rwkv_wkv4_backward_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.forward = call.pointer(self.forward)?;
            raw.dy = call.tensor("dy", self.dy)?;
            raw.daa_out = call.tensor("daa_out", self.daa_out)?;
            raw.dbb_out = call.tensor("dbb_out", self.dbb_out)?;
            raw.dpp_out = call.tensor("dpp_out", self.dpp_out)?;
            raw.dw = call.tensor("dw", self.dw)?;
            raw.du = call.tensor("du", self.du)?;
            raw.dk = call.tensor("dk", self.dk)?;
            raw.dv = call.tensor("dv", self.dv)?;
            raw.daa = call.tensor("daa", self.daa)?;
            raw.dbb = call.tensor("dbb", self.dbb)?;
            raw.dpp = call.tensor("dpp", self.dpp)?;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_rwkv_wkv6_forward_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Wkv6ForwardArgs<'a> {
        /// [B, T, H, N] or [T, H, N]
        pub r: Tensor<'a>,
        /// as r
        pub k: Tensor<'a>,
        /// as r
        pub v: Tensor<'a>,
        /// r's shape, or [H, N] for WKV-5: the plan's type or FLOAT32
        pub log_decay: Tensor<'a>,
        /// [H, N]: the plan's type or FLOAT32
        pub u: Tensor<'a>,
        /// output: as r
        pub y: TensorMut<'a>,
        /// optional: FLOAT32 [B, H, N, N]
        pub state: Tensor<'a>,
        /// output: optional, as state; with slots, a pool [S, H, N, N]
        pub state_out: TensorMut<'a>,
        /// ragged only, and required: INT32 [B + 1]
        pub offsets: Tensor<'a>,
        /// optional, padded only: INT32 [B]
        pub lengths: Tensor<'a>,
        /// optional: INT32 [B]
        pub slots: Tensor<'a>,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
    }

    impl Lower for Wkv6ForwardArgs<'_> {
        type Raw = sys::fastattn_rwkv_wkv6_forward_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.r = call.tensor("r", self.r)?;
            raw.k = call.tensor("k", self.k)?;
            raw.v = call.tensor("v", self.v)?;
            raw.log_decay = call.tensor("log_decay", self.log_decay)?;
            raw.u = call.tensor("u", self.u)?;
            raw.y = call.tensor("y", self.y)?;
            raw.state = call.tensor("state", self.state)?;
            raw.state_out = call.tensor("state_out", self.state_out)?;
            raw.offsets = call.tensor("offsets", self.offsets)?;
            raw.lengths = call.tensor("lengths", self.lengths)?;
            raw.slots = call.tensor("slots", self.slots)?;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_rwkv_wkv6_backward_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Wkv6BackwardArgs<'a> {
        pub forward: Option<&'a Wkv6ForwardArgs<'a>>,
        /// as r
        pub dy: Tensor<'a>,
        /// optional: the gradient of the state that forward gave
        pub dstate_out: Tensor<'a>,
        /// output: as r
        pub dr: TensorMut<'a>,
        /// output: as r
        pub dk: TensorMut<'a>,
        /// output: as r
        pub dv: TensorMut<'a>,
        /// output: as log_decay; [H, N] is summed as du is
        pub dlog_decay: TensorMut<'a>,
        /// output: as u: summed over the batch, and NaN after any fault
        pub du: TensorMut<'a>,
        /// output: optional, as state; may be the same view as dstate_out
        pub dstate: TensorMut<'a>,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
    }

    impl Lower for Wkv6BackwardArgs<'_> {
        type Raw = sys::fastattn_rwkv_wkv6_backward_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.forward = call.pointer(self.forward)?;
            raw.dy = call.tensor("dy", self.dy)?;
            raw.dstate_out = call.tensor("dstate_out", self.dstate_out)?;
            raw.dr = call.tensor("dr", self.dr)?;
            raw.dk = call.tensor("dk", self.dk)?;
            raw.dv = call.tensor("dv", self.dv)?;
            raw.dlog_decay = call.tensor("dlog_decay", self.dlog_decay)?;
            raw.du = call.tensor("du", self.du)?;
            raw.dstate = call.tensor("dstate", self.dstate)?;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_rwkv_wkv7_forward_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Wkv7ForwardArgs<'a> {
        /// [B, T, H, N] or [T, H, N]
        pub r: Tensor<'a>,
        /// as r
        pub k: Tensor<'a>,
        /// as r
        pub v: Tensor<'a>,
        /// r's shape: the plan's type or FLOAT32
        pub log_decay: Tensor<'a>,
        /// as r
        pub a: Tensor<'a>,
        /// as r
        pub b: Tensor<'a>,
        /// output: as r
        pub y: TensorMut<'a>,
        /// optional: FLOAT32 [B, H, N, N]
        pub state: Tensor<'a>,
        /// output: optional, as state; with slots, a pool [S, H, N, N]
        pub state_out: TensorMut<'a>,
        /// ragged only, and required: INT32 [B + 1]
        pub offsets: Tensor<'a>,
        /// optional, padded only: INT32 [B]
        pub lengths: Tensor<'a>,
        /// optional: INT32 [B]
        pub slots: Tensor<'a>,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
    }

    impl Lower for Wkv7ForwardArgs<'_> {
        type Raw = sys::fastattn_rwkv_wkv7_forward_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.r = call.tensor("r", self.r)?;
            raw.k = call.tensor("k", self.k)?;
            raw.v = call.tensor("v", self.v)?;
            raw.log_decay = call.tensor("log_decay", self.log_decay)?;
            raw.a = call.tensor("a", self.a)?;
            raw.b = call.tensor("b", self.b)?;
            raw.y = call.tensor("y", self.y)?;
            raw.state = call.tensor("state", self.state)?;
            raw.state_out = call.tensor("state_out", self.state_out)?;
            raw.offsets = call.tensor("offsets", self.offsets)?;
            raw.lengths = call.tensor("lengths", self.lengths)?;
            raw.slots = call.tensor("slots", self.slots)?;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_rwkv_wkv7_backward_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Wkv7BackwardArgs<'a> {
        pub forward: Option<&'a Wkv7ForwardArgs<'a>>,
        /// as r
        pub dy: Tensor<'a>,
        /// optional: the gradient of the state that forward gave
        pub dstate_out: Tensor<'a>,
        /// output: as r
        pub dr: TensorMut<'a>,
        /// output: as r
        pub dk: TensorMut<'a>,
        /// output: as r
        pub dv: TensorMut<'a>,
        /// output: as log_decay
        pub dlog_decay: TensorMut<'a>,
        /// output: as r
        pub da: TensorMut<'a>,
        /// output: as r
        pub db: TensorMut<'a>,
        /// output: optional, as state; may be the same view as dstate_out
        pub dstate: TensorMut<'a>,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
    }

    impl Lower for Wkv7BackwardArgs<'_> {
        type Raw = sys::fastattn_rwkv_wkv7_backward_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.forward = call.pointer(self.forward)?;
            raw.dy = call.tensor("dy", self.dy)?;
            raw.dstate_out = call.tensor("dstate_out", self.dstate_out)?;
            raw.dr = call.tensor("dr", self.dr)?;
            raw.dk = call.tensor("dk", self.dk)?;
            raw.dv = call.tensor("dv", self.dv)?;
            raw.dlog_decay = call.tensor("dlog_decay", self.dlog_decay)?;
            raw.da = call.tensor("da", self.da)?;
            raw.db = call.tensor("db", self.db)?;
            raw.dstate = call.tensor("dstate", self.dstate)?;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_rwkv_matrix`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Matrix<'a> {
        /// [N, M]: FLOAT16, BFLOAT16, FLOAT32 or UINT8
        pub weight: Tensor<'a>,
        /// [M]
        pub mx: Tensor<'a>,
        /// [M]
        pub rx: Tensor<'a>,
        /// [N]
        pub my: Tensor<'a>,
        /// [N]
        pub ry: Tensor<'a>,
    }

    impl Lower for Matrix<'_> {
        type Raw = sys::fastattn_rwkv_matrix;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.weight = call.tensor("weight", self.weight)?;
            raw.mx = call.tensor("mx", self.mx)?;
            raw.rx = call.tensor("rx", self.rx)?;
            raw.my = call.tensor("my", self.my)?;
            raw.ry = call.tensor("ry", self.ry)?;
            Ok(raw)
        }
    }

    /// `fastattn_rwkv_matrix`, as an output.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct MatrixMut<'a> {
        /// [N, M]: FLOAT16, BFLOAT16, FLOAT32 or UINT8
        pub weight: TensorMut<'a>,
        /// [M]
        pub mx: TensorMut<'a>,
        /// [M]
        pub rx: TensorMut<'a>,
        /// [N]
        pub my: TensorMut<'a>,
        /// [N]
        pub ry: TensorMut<'a>,
    }

    impl Lower for MatrixMut<'_> {
        type Raw = sys::fastattn_rwkv_matrix;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.weight = call.tensor("weight", self.weight)?;
            raw.mx = call.tensor("mx", self.mx)?;
            raw.rx = call.tensor("rx", self.rx)?;
            raw.my = call.tensor("my", self.my)?;
            raw.ry = call.tensor("ry", self.ry)?;
            Ok(raw)
        }
    }

    /// `fastattn_rwkv_quantize_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct QuantizeArgs<'a> {
        /// [N, M], not empty: FLOAT16, BFLOAT16 or FLOAT32
        pub weight: Tensor<'a>,
        /// output: with UINT8 weights
        pub quantized: Option<&'a MatrixMut<'a>>,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
    }

    impl Lower for QuantizeArgs<'_> {
        type Raw = sys::fastattn_rwkv_quantize_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.weight = call.tensor("weight", self.weight)?;
            raw.quantized = call.pointer(self.quantized)?;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_rwkv_mm8_seq_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Mm8SeqArgs<'a> {
        /// [B, N]; for mm8_one, [N]
        pub x: Tensor<'a>,
        pub matrix: Option<&'a Matrix<'a>>,
        /// output: [B, M], or [M]: the plan's type or FLOAT32
        pub y: TensorMut<'a>,
        /// 1: add to y
        pub accumulate: bool,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
    }

    impl Lower for Mm8SeqArgs<'_> {
        type Raw = sys::fastattn_rwkv_mm8_seq_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.x = call.tensor("x", self.x)?;
            raw.matrix = call.pointer(self.matrix)?;
            raw.y = call.tensor("y", self.y)?;
            raw.accumulate = self.accumulate.into();
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_rwkv_gemm_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct GemmArgs<'a> {
        /// [K], [M, K] or [batch, M, K]
        pub a: Tensor<'a>,
        /// [K, N], or with a batch also [batch, K, N]
        pub b: Tensor<'a>,
        /// output: with a's shape but N for K: the plan's type or FLOAT32
        pub c: TensorMut<'a>,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
    }

    impl Lower for GemmArgs<'_> {
        type Raw = sys::fastattn_rwkv_gemm_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.a = call.tensor("a", self.a)?;
            raw.b = call.tensor("b", self.b)?;
            raw.c = call.tensor("c", self.c)?;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_rwkv_att_seq_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct AttSeqArgs<'a> {
        pub x: Tensor<'a>,
        /// output: as x; may be the same view
        pub out: TensorMut<'a>,
        /// output: optional, as x
        pub z: TensorMut<'a>,
        pub ln_weight: Tensor<'a>,
        pub ln_bias: Tensor<'a>,
        pub k_mix: Tensor<'a>,
        pub v_mix: Tensor<'a>,
        pub r_mix: Tensor<'a>,
        /// [C, A]
        pub key: Option<&'a Matrix<'a>>,
        /// [C, A]
        pub value: Option<&'a Matrix<'a>>,
        /// [C, A]
        pub receptance: Option<&'a Matrix<'a>>,
        /// [A, C]
        pub output: Option<&'a Matrix<'a>>,
        /// FLOAT32 [A], as in WKV-4
        pub w: Tensor<'a>,
        /// as w
        pub u: Tensor<'a>,
        /// optional, as are the other states
        pub sx: Tensor<'a>,
        pub aa: Tensor<'a>,
        pub bb: Tensor<'a>,
        pub pp: Tensor<'a>,
        /// output
        pub sx_out: TensorMut<'a>,
        /// output
        pub aa_out: TensorMut<'a>,
        /// output
        pub bb_out: TensorMut<'a>,
        /// output
        pub pp_out: TensorMut<'a>,
        /// optional: INT32 [B]
        pub lengths: Tensor<'a>,
        /// optional: INT32 [B]
        pub slots: Tensor<'a>,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
    }

    impl Lower for AttSeqArgs<'_> {
        type Raw = sys::fastattn_rwkv_att_seq_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.x = call.tensor("x", self.x)?;
            raw.out = call.tensor("out", self.out)?;
            raw.z = call.tensor("z", self.z)?;
            raw.ln_weight = call.tensor("ln_weight", self.ln_weight)?;
            raw.ln_bias = call.tensor("ln_bias", self.ln_bias)?;
            raw.k_mix = call.tensor("k_mix", self.k_mix)?;
            raw.v_mix = call.tensor("v_mix", self.v_mix)?;
            raw.r_mix = call.tensor("r_mix", self.r_mix)?;
            raw.key = call.pointer(self.key)?;
            raw.value = call.pointer(self.value)?;
            raw.receptance = call.pointer(self.receptance)?;
            raw.output = call.pointer(self.output)?;
            raw.w = call.tensor("w", self.w)?;
            raw.u = call.tensor("u", self.u)?;
            raw.sx = call.tensor("sx", self.sx)?;
            raw.aa = call.tensor("aa", self.aa)?;
            raw.bb = call.tensor("bb", self.bb)?;
            raw.pp = call.tensor("pp", self.pp)?;
            raw.sx_out = call.tensor("sx_out", self.sx_out)?;
            raw.aa_out = call.tensor("aa_out", self.aa_out)?;
            raw.bb_out = call.tensor("bb_out", self.bb_out)?;
            raw.pp_out = call.tensor("pp_out", self.pp_out)?;
            raw.lengths = call.tensor("lengths", self.lengths)?;
            raw.slots = call.tensor("slots", self.slots)?;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_rwkv_ffn_seq_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct FfnSeqArgs<'a> {
        pub x: Tensor<'a>,
        /// output: as x; may be the same view
        pub out: TensorMut<'a>,
        /// output: optional, as x
        pub z: TensorMut<'a>,
        pub ln_weight: Tensor<'a>,
        pub ln_bias: Tensor<'a>,
        pub k_mix: Tensor<'a>,
        pub r_mix: Tensor<'a>,
        /// [C, F]
        pub key: Option<&'a Matrix<'a>>,
        /// [F, C]
        pub value: Option<&'a Matrix<'a>>,
        /// [C, C]
        pub receptance: Option<&'a Matrix<'a>>,
        pub sx: Tensor<'a>,
        /// output
        pub sx_out: TensorMut<'a>,
        /// optional: INT32 [B]
        pub lengths: Tensor<'a>,
        /// optional: INT32 [B]
        pub slots: Tensor<'a>,
        /// scale: a model in float16 halves x after every sixth layer. If absent, the scale
        /// is 1.
        pub scale: Option<f64>,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
    }

    impl Lower for FfnSeqArgs<'_> {
        type Raw = sys::fastattn_rwkv_ffn_seq_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.x = call.tensor("x", self.x)?;
            raw.out = call.tensor("out", self.out)?;
            raw.z = call.tensor("z", self.z)?;
            raw.ln_weight = call.tensor("ln_weight", self.ln_weight)?;
            raw.ln_bias = call.tensor("ln_bias", self.ln_bias)?;
            raw.k_mix = call.tensor("k_mix", self.k_mix)?;
            raw.r_mix = call.tensor("r_mix", self.r_mix)?;
            raw.key = call.pointer(self.key)?;
            raw.value = call.pointer(self.value)?;
            raw.receptance = call.pointer(self.receptance)?;
            raw.sx = call.tensor("sx", self.sx)?;
            raw.sx_out = call.tensor("sx_out", self.sx_out)?;
            raw.lengths = call.tensor("lengths", self.lengths)?;
            raw.slots = call.tensor("slots", self.slots)?;
            if let Some(given) = self.scale {
                raw.has_scale = 1;
                raw.scale = given;
            }
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_rwkv_head_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct HeadArgs<'a> {
        pub x: Tensor<'a>,
        pub ln_weight: Tensor<'a>,
        pub ln_bias: Tensor<'a>,
        /// [C, V]
        pub matrix: Option<&'a Matrix<'a>>,
        /// output: [B, V]: the plan's type or FLOAT32
        pub logits: TensorMut<'a>,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
    }

    impl Lower for HeadArgs<'_> {
        type Raw = sys::fastattn_rwkv_head_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.x = call.tensor("x", self.x)?;
            raw.ln_weight = call.tensor("ln_weight", self.ln_weight)?;
            raw.ln_bias = call.tensor("ln_bias", self.ln_bias)?;
            raw.matrix = call.pointer(self.matrix)?;
            raw.logits = call.tensor("logits", self.logits)?;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_rwkv_att7_seq_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Att7SeqArgs<'a> {
        pub x: Tensor<'a>,
        /// output: as x; may be the same view
        pub out: TensorMut<'a>,
        /// optional, with v0, v1 and v2: as x, but A for C
        pub v_first: Tensor<'a>,
        /// output: optional, only without v_first: receives v
        pub v_first_out: TensorMut<'a>,
        /// [C], as are ln_bias and the six mixtures' vectors
        pub ln_weight: Tensor<'a>,
        pub ln_bias: Tensor<'a>,
        pub x_r: Tensor<'a>,
        pub x_w: Tensor<'a>,
        pub x_k: Tensor<'a>,
        pub x_v: Tensor<'a>,
        pub x_a: Tensor<'a>,
        pub x_g: Tensor<'a>,
        /// [C, A]
        pub receptance: Option<&'a Matrix<'a>>,
        /// [C, A]
        pub key: Option<&'a Matrix<'a>>,
        /// [C, A]
        pub value: Option<&'a Matrix<'a>>,
        /// [A, C]
        pub output: Option<&'a Matrix<'a>>,
        /// [A], as are a0 and v0
        pub w0: Tensor<'a>,
        /// [C, R], as are a1, v1 and g1
        pub w1: Tensor<'a>,
        /// [R, A], as are a2, v2 and g2
        pub w2: Tensor<'a>,
        pub a0: Tensor<'a>,
        pub a1: Tensor<'a>,
        pub a2: Tensor<'a>,
        pub v0: Tensor<'a>,
        pub v1: Tensor<'a>,
        pub v2: Tensor<'a>,
        pub g1: Tensor<'a>,
        pub g2: Tensor<'a>,
        /// [A]
        pub k_k: Tensor<'a>,
        /// [A]
        pub k_a: Tensor<'a>,
        /// [H, N], which gives the heads
        pub r_k: Tensor<'a>,
        /// [A]: GroupNorm's
        pub ln_x_weight: Tensor<'a>,
        /// [A]
        pub ln_x_bias: Tensor<'a>,
        /// optional, as are the other states
        pub sx: Tensor<'a>,
        /// FLOAT32 [B, H, N, N], as in WKV-7
        pub state: Tensor<'a>,
        /// output
        pub sx_out: TensorMut<'a>,
        /// output
        pub state_out: TensorMut<'a>,
        /// ragged only, and required: INT32 [B + 1]
        pub offsets: Tensor<'a>,
        /// optional, but not with offsets: INT32 [B]
        pub lengths: Tensor<'a>,
        /// optional: INT32 [B]
        pub slots: Tensor<'a>,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
    }

    impl Lower for Att7SeqArgs<'_> {
        type Raw = sys::fastattn_rwkv_att7_seq_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.x = call.tensor("x", self.x)?;
            raw.out = call.tensor("out", self.out)?;
            raw.v_first = call.tensor("v_first", self.v_first)?;
            raw.v_first_out = call.tensor("v_first_out", self.v_first_out)?;
            raw.ln_weight = call.tensor("ln_weight", self.ln_weight)?;
            raw.ln_bias = call.tensor("ln_bias", self.ln_bias)?;
            raw.x_r = call.tensor("x_r", self.x_r)?;
            raw.x_w = call.tensor("x_w", self.x_w)?;
            raw.x_k = call.tensor("x_k", self.x_k)?;
            raw.x_v = call.tensor("x_v", self.x_v)?;
            raw.x_a = call.tensor("x_a", self.x_a)?;
            raw.x_g = call.tensor("x_g", self.x_g)?;
            raw.receptance = call.pointer(self.receptance)?;
            raw.key = call.pointer(self.key)?;
            raw.value = call.pointer(self.value)?;
            raw.output = call.pointer(self.output)?;
            raw.w0 = call.tensor("w0", self.w0)?;
            raw.w1 = call.tensor("w1", self.w1)?;
            raw.w2 = call.tensor("w2", self.w2)?;
            raw.a0 = call.tensor("a0", self.a0)?;
            raw.a1 = call.tensor("a1", self.a1)?;
            raw.a2 = call.tensor("a2", self.a2)?;
            raw.v0 = call.tensor("v0", self.v0)?;
            raw.v1 = call.tensor("v1", self.v1)?;
            raw.v2 = call.tensor("v2", self.v2)?;
            raw.g1 = call.tensor("g1", self.g1)?;
            raw.g2 = call.tensor("g2", self.g2)?;
            raw.k_k = call.tensor("k_k", self.k_k)?;
            raw.k_a = call.tensor("k_a", self.k_a)?;
            raw.r_k = call.tensor("r_k", self.r_k)?;
            raw.ln_x_weight = call.tensor("ln_x_weight", self.ln_x_weight)?;
            raw.ln_x_bias = call.tensor("ln_x_bias", self.ln_x_bias)?;
            raw.sx = call.tensor("sx", self.sx)?;
            raw.state = call.tensor("state", self.state)?;
            raw.sx_out = call.tensor("sx_out", self.sx_out)?;
            raw.state_out = call.tensor("state_out", self.state_out)?;
            raw.offsets = call.tensor("offsets", self.offsets)?;
            raw.lengths = call.tensor("lengths", self.lengths)?;
            raw.slots = call.tensor("slots", self.slots)?;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_rwkv_ffn7_seq_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Ffn7SeqArgs<'a> {
        pub x: Tensor<'a>,
        /// output: as x; may be the same view
        pub out: TensorMut<'a>,
        /// [C], as are ln_bias and x_k
        pub ln_weight: Tensor<'a>,
        pub ln_bias: Tensor<'a>,
        pub x_k: Tensor<'a>,
        /// [C, F]
        pub key: Option<&'a Matrix<'a>>,
        /// [F, C]
        pub value: Option<&'a Matrix<'a>>,
        /// optional
        pub sx: Tensor<'a>,
        /// output: optional
        pub sx_out: TensorMut<'a>,
        /// ragged only, and required: INT32 [B + 1]
        pub offsets: Tensor<'a>,
        /// optional, but not with offsets: INT32 [B]
        pub lengths: Tensor<'a>,
        /// optional: INT32 [B]
        pub slots: Tensor<'a>,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
    }

    impl Lower for Ffn7SeqArgs<'_> {
        type Raw = sys::fastattn_rwkv_ffn7_seq_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.x = call.tensor("x", self.x)?;
            raw.out = call.tensor("out", self.out)?;
            raw.ln_weight = call.tensor("ln_weight", self.ln_weight)?;
            raw.ln_bias = call.tensor("ln_bias", self.ln_bias)?;
            raw.x_k = call.tensor("x_k", self.x_k)?;
            raw.key = call.pointer(self.key)?;
            raw.value = call.pointer(self.value)?;
            raw.sx = call.tensor("sx", self.sx)?;
            raw.sx_out = call.tensor("sx_out", self.sx_out)?;
            raw.offsets = call.tensor("offsets", self.offsets)?;
            raw.lengths = call.tensor("lengths", self.lengths)?;
            raw.slots = call.tensor("slots", self.slots)?;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    pub type Mm8OneArgs<'a> = Mm8SeqArgs<'a>;

    pub type AttOneArgs<'a> = AttSeqArgs<'a>;

    pub type FfnOneArgs<'a> = FfnSeqArgs<'a>;

    pub type Att7OneArgs<'a> = Att7SeqArgs<'a>;

    pub type Ffn7OneArgs<'a> = Ffn7SeqArgs<'a>;

    /// A validated, immutable configuration.
    #[derive(Debug)]
    pub struct Plan(Handle<sys::fastattn_plan_opaque>);

    impl Plan {
        /// The C handle, which lives as long as `self`.
        pub fn as_raw(&self) -> sys::fastattn_plan {
            self.0.raw
        }

        /// `fastattn_rwkv_plan_create`.
        pub fn new(context: &Context, desc: &Desc) -> Result<Self> {
            let mut call = Call::new("rwkv_plan_create", None);
            let mut answer = std::ptr::null_mut();
            check(unsafe {
                sys::fastattn_rwkv_plan_create(
                    context.as_raw(),
                    &desc.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(Self(Handle { raw: answer, destroy: sys::fastattn_plan_destroy }))
        }

        /// `fastattn_rwkv_wkv4_forward`.
        pub fn wkv4_forward(&self, stream: &Stream, args: &Wkv4ForwardArgs) -> Result<()> {
            let mut call = Call::new("rwkv_wkv4_forward", Some(stream));
            check(unsafe {
                sys::fastattn_rwkv_wkv4_forward(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_rwkv_wkv4_forward_workspace_size`.
        pub fn wkv4_forward_workspace_size(&self, args: &Wkv4ForwardArgs) -> Result<u64> {
            let mut call = Call::new("rwkv_wkv4_forward_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_rwkv_wkv4_forward_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_rwkv_wkv4_forward_kernel_name`.
        pub fn wkv4_forward_kernel_name(
            &self,
            args: &Wkv4ForwardArgs,
        ) -> Result<&'static str> {
            let mut call = Call::new("rwkv_wkv4_forward_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_rwkv_wkv4_forward_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_rwkv_wkv4_backward`.
        pub fn wkv4_backward(
            &self,
            stream: &Stream,
            args: &Wkv4BackwardArgs,
        ) -> Result<()> {
            let mut call = Call::new("rwkv_wkv4_backward", Some(stream));
            check(unsafe {
                sys::fastattn_rwkv_wkv4_backward(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_rwkv_wkv4_backward_workspace_size`.
        pub fn wkv4_backward_workspace_size(&self, args: &Wkv4BackwardArgs) -> Result<u64> {
            let mut call = Call::new("rwkv_wkv4_backward_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_rwkv_wkv4_backward_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_rwkv_wkv4_backward_kernel_name`.
        pub fn wkv4_backward_kernel_name(
            &self,
            args: &Wkv4BackwardArgs,
        ) -> Result<&'static str> {
            let mut call = Call::new("rwkv_wkv4_backward_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_rwkv_wkv4_backward_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_rwkv_wkv6_forward`.
        pub fn wkv6_forward(&self, stream: &Stream, args: &Wkv6ForwardArgs) -> Result<()> {
            let mut call = Call::new("rwkv_wkv6_forward", Some(stream));
            check(unsafe {
                sys::fastattn_rwkv_wkv6_forward(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_rwkv_wkv6_forward_workspace_size`.
        pub fn wkv6_forward_workspace_size(&self, args: &Wkv6ForwardArgs) -> Result<u64> {
            let mut call = Call::new("rwkv_wkv6_forward_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_rwkv_wkv6_forward_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_rwkv_wkv6_forward_kernel_name`.
        pub fn wkv6_forward_kernel_name(
            &self,
            args: &Wkv6ForwardArgs,
        ) -> Result<&'static str> {
            let mut call = Call::new("rwkv_wkv6_forward_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_rwkv_wkv6_forward_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_rwkv_wkv6_backward`.
        pub fn wkv6_backward(
            &self,
            stream: &Stream,
            args: &Wkv6BackwardArgs,
        ) -> Result<()> {
            let mut call = Call::new("rwkv_wkv6_backward", Some(stream));
            check(unsafe {
                sys::fastattn_rwkv_wkv6_backward(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_rwkv_wkv6_backward_workspace_size`.
        pub fn wkv6_backward_workspace_size(&self, args: &Wkv6BackwardArgs) -> Result<u64> {
            let mut call = Call::new("rwkv_wkv6_backward_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_rwkv_wkv6_backward_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_rwkv_wkv6_backward_kernel_name`.
        pub fn wkv6_backward_kernel_name(
            &self,
            args: &Wkv6BackwardArgs,
        ) -> Result<&'static str> {
            let mut call = Call::new("rwkv_wkv6_backward_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_rwkv_wkv6_backward_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_rwkv_wkv7_forward`.
        pub fn wkv7_forward(&self, stream: &Stream, args: &Wkv7ForwardArgs) -> Result<()> {
            let mut call = Call::new("rwkv_wkv7_forward", Some(stream));
            check(unsafe {
                sys::fastattn_rwkv_wkv7_forward(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_rwkv_wkv7_forward_workspace_size`.
        pub fn wkv7_forward_workspace_size(&self, args: &Wkv7ForwardArgs) -> Result<u64> {
            let mut call = Call::new("rwkv_wkv7_forward_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_rwkv_wkv7_forward_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_rwkv_wkv7_forward_kernel_name`.
        pub fn wkv7_forward_kernel_name(
            &self,
            args: &Wkv7ForwardArgs,
        ) -> Result<&'static str> {
            let mut call = Call::new("rwkv_wkv7_forward_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_rwkv_wkv7_forward_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_rwkv_wkv7_backward`.
        pub fn wkv7_backward(
            &self,
            stream: &Stream,
            args: &Wkv7BackwardArgs,
        ) -> Result<()> {
            let mut call = Call::new("rwkv_wkv7_backward", Some(stream));
            check(unsafe {
                sys::fastattn_rwkv_wkv7_backward(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_rwkv_wkv7_backward_workspace_size`.
        pub fn wkv7_backward_workspace_size(&self, args: &Wkv7BackwardArgs) -> Result<u64> {
            let mut call = Call::new("rwkv_wkv7_backward_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_rwkv_wkv7_backward_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_rwkv_wkv7_backward_kernel_name`.
        pub fn wkv7_backward_kernel_name(
            &self,
            args: &Wkv7BackwardArgs,
        ) -> Result<&'static str> {
            let mut call = Call::new("rwkv_wkv7_backward_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_rwkv_wkv7_backward_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_rwkv_quantize`.
        pub fn quantize(&self, stream: &Stream, args: &QuantizeArgs) -> Result<()> {
            let mut call = Call::new("rwkv_quantize", Some(stream));
            check(unsafe {
                sys::fastattn_rwkv_quantize(self.as_raw(), stream.as_raw(), &args.lower(&mut call)?)
            })?;
            Ok(())
        }

        /// `fastattn_rwkv_quantize_workspace_size`.
        pub fn quantize_workspace_size(&self, args: &QuantizeArgs) -> Result<u64> {
            let mut call = Call::new("rwkv_quantize_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_rwkv_quantize_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_rwkv_quantize_kernel_name`.
        pub fn quantize_kernel_name(&self, args: &QuantizeArgs) -> Result<&'static str> {
            let mut call = Call::new("rwkv_quantize_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_rwkv_quantize_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_rwkv_mm8_seq`.
        pub fn mm8_seq(&self, stream: &Stream, args: &Mm8SeqArgs) -> Result<()> {
            let mut call = Call::new("rwkv_mm8_seq", Some(stream));
            check(unsafe {
                sys::fastattn_rwkv_mm8_seq(self.as_raw(), stream.as_raw(), &args.lower(&mut call)?)
            })?;
            Ok(())
        }

        /// `fastattn_rwkv_mm8_seq_workspace_size`.
        pub fn mm8_seq_workspace_size(&self, args: &Mm8SeqArgs) -> Result<u64> {
            let mut call = Call::new("rwkv_mm8_seq_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_rwkv_mm8_seq_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_rwkv_mm8_seq_kernel_name`.
        pub fn mm8_seq_kernel_name(&self, args: &Mm8SeqArgs) -> Result<&'static str> {
            let mut call = Call::new("rwkv_mm8_seq_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_rwkv_mm8_seq_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_rwkv_mm8_one`.
        pub fn mm8_one(&self, stream: &Stream, args: &Mm8SeqArgs) -> Result<()> {
            let mut call = Call::new("rwkv_mm8_one", Some(stream));
            check(unsafe {
                sys::fastattn_rwkv_mm8_one(self.as_raw(), stream.as_raw(), &args.lower(&mut call)?)
            })?;
            Ok(())
        }

        /// `fastattn_rwkv_mm8_one_workspace_size`.
        pub fn mm8_one_workspace_size(&self, args: &Mm8SeqArgs) -> Result<u64> {
            let mut call = Call::new("rwkv_mm8_one_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_rwkv_mm8_one_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_rwkv_mm8_one_kernel_name`.
        pub fn mm8_one_kernel_name(&self, args: &Mm8SeqArgs) -> Result<&'static str> {
            let mut call = Call::new("rwkv_mm8_one_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_rwkv_mm8_one_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_rwkv_gemm`.
        pub fn gemm(&self, stream: &Stream, args: &GemmArgs) -> Result<()> {
            let mut call = Call::new("rwkv_gemm", Some(stream));
            check(unsafe {
                sys::fastattn_rwkv_gemm(self.as_raw(), stream.as_raw(), &args.lower(&mut call)?)
            })?;
            Ok(())
        }

        /// `fastattn_rwkv_gemm_workspace_size`.
        pub fn gemm_workspace_size(&self, args: &GemmArgs) -> Result<u64> {
            let mut call = Call::new("rwkv_gemm_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_rwkv_gemm_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_rwkv_gemm_kernel_name`.
        pub fn gemm_kernel_name(&self, args: &GemmArgs) -> Result<&'static str> {
            let mut call = Call::new("rwkv_gemm_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_rwkv_gemm_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_rwkv_att_seq`.
        pub fn att_seq(&self, stream: &Stream, args: &AttSeqArgs) -> Result<()> {
            let mut call = Call::new("rwkv_att_seq", Some(stream));
            check(unsafe {
                sys::fastattn_rwkv_att_seq(self.as_raw(), stream.as_raw(), &args.lower(&mut call)?)
            })?;
            Ok(())
        }

        /// `fastattn_rwkv_att_seq_workspace_size`.
        pub fn att_seq_workspace_size(&self, args: &AttSeqArgs) -> Result<u64> {
            let mut call = Call::new("rwkv_att_seq_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_rwkv_att_seq_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_rwkv_att_seq_kernel_name`.
        pub fn att_seq_kernel_name(&self, args: &AttSeqArgs) -> Result<&'static str> {
            let mut call = Call::new("rwkv_att_seq_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_rwkv_att_seq_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_rwkv_att_one`.
        pub fn att_one(&self, stream: &Stream, args: &AttSeqArgs) -> Result<()> {
            let mut call = Call::new("rwkv_att_one", Some(stream));
            check(unsafe {
                sys::fastattn_rwkv_att_one(self.as_raw(), stream.as_raw(), &args.lower(&mut call)?)
            })?;
            Ok(())
        }

        /// `fastattn_rwkv_att_one_workspace_size`.
        pub fn att_one_workspace_size(&self, args: &AttSeqArgs) -> Result<u64> {
            let mut call = Call::new("rwkv_att_one_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_rwkv_att_one_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_rwkv_att_one_kernel_name`.
        pub fn att_one_kernel_name(&self, args: &AttSeqArgs) -> Result<&'static str> {
            let mut call = Call::new("rwkv_att_one_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_rwkv_att_one_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_rwkv_ffn_seq`.
        pub fn ffn_seq(&self, stream: &Stream, args: &FfnSeqArgs) -> Result<()> {
            let mut call = Call::new("rwkv_ffn_seq", Some(stream));
            check(unsafe {
                sys::fastattn_rwkv_ffn_seq(self.as_raw(), stream.as_raw(), &args.lower(&mut call)?)
            })?;
            Ok(())
        }

        /// `fastattn_rwkv_ffn_seq_workspace_size`.
        pub fn ffn_seq_workspace_size(&self, args: &FfnSeqArgs) -> Result<u64> {
            let mut call = Call::new("rwkv_ffn_seq_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_rwkv_ffn_seq_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_rwkv_ffn_seq_kernel_name`.
        pub fn ffn_seq_kernel_name(&self, args: &FfnSeqArgs) -> Result<&'static str> {
            let mut call = Call::new("rwkv_ffn_seq_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_rwkv_ffn_seq_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_rwkv_ffn_one`.
        pub fn ffn_one(&self, stream: &Stream, args: &FfnSeqArgs) -> Result<()> {
            let mut call = Call::new("rwkv_ffn_one", Some(stream));
            check(unsafe {
                sys::fastattn_rwkv_ffn_one(self.as_raw(), stream.as_raw(), &args.lower(&mut call)?)
            })?;
            Ok(())
        }

        /// `fastattn_rwkv_ffn_one_workspace_size`.
        pub fn ffn_one_workspace_size(&self, args: &FfnSeqArgs) -> Result<u64> {
            let mut call = Call::new("rwkv_ffn_one_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_rwkv_ffn_one_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_rwkv_ffn_one_kernel_name`.
        pub fn ffn_one_kernel_name(&self, args: &FfnSeqArgs) -> Result<&'static str> {
            let mut call = Call::new("rwkv_ffn_one_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_rwkv_ffn_one_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_rwkv_head`.
        pub fn head(&self, stream: &Stream, args: &HeadArgs) -> Result<()> {
            let mut call = Call::new("rwkv_head", Some(stream));
            check(unsafe {
                sys::fastattn_rwkv_head(self.as_raw(), stream.as_raw(), &args.lower(&mut call)?)
            })?;
            Ok(())
        }

        /// `fastattn_rwkv_head_workspace_size`.
        pub fn head_workspace_size(&self, args: &HeadArgs) -> Result<u64> {
            let mut call = Call::new("rwkv_head_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_rwkv_head_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_rwkv_head_kernel_name`.
        pub fn head_kernel_name(&self, args: &HeadArgs) -> Result<&'static str> {
            let mut call = Call::new("rwkv_head_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_rwkv_head_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_rwkv_att7_seq`.
        pub fn att7_seq(&self, stream: &Stream, args: &Att7SeqArgs) -> Result<()> {
            let mut call = Call::new("rwkv_att7_seq", Some(stream));
            check(unsafe {
                sys::fastattn_rwkv_att7_seq(self.as_raw(), stream.as_raw(), &args.lower(&mut call)?)
            })?;
            Ok(())
        }

        /// `fastattn_rwkv_att7_seq_workspace_size`.
        pub fn att7_seq_workspace_size(&self, args: &Att7SeqArgs) -> Result<u64> {
            let mut call = Call::new("rwkv_att7_seq_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_rwkv_att7_seq_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_rwkv_att7_seq_kernel_name`.
        pub fn att7_seq_kernel_name(&self, args: &Att7SeqArgs) -> Result<&'static str> {
            let mut call = Call::new("rwkv_att7_seq_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_rwkv_att7_seq_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_rwkv_att7_one`.
        pub fn att7_one(&self, stream: &Stream, args: &Att7SeqArgs) -> Result<()> {
            let mut call = Call::new("rwkv_att7_one", Some(stream));
            check(unsafe {
                sys::fastattn_rwkv_att7_one(self.as_raw(), stream.as_raw(), &args.lower(&mut call)?)
            })?;
            Ok(())
        }

        /// `fastattn_rwkv_att7_one_workspace_size`.
        pub fn att7_one_workspace_size(&self, args: &Att7SeqArgs) -> Result<u64> {
            let mut call = Call::new("rwkv_att7_one_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_rwkv_att7_one_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_rwkv_att7_one_kernel_name`.
        pub fn att7_one_kernel_name(&self, args: &Att7SeqArgs) -> Result<&'static str> {
            let mut call = Call::new("rwkv_att7_one_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_rwkv_att7_one_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_rwkv_ffn7_seq`.
        pub fn ffn7_seq(&self, stream: &Stream, args: &Ffn7SeqArgs) -> Result<()> {
            let mut call = Call::new("rwkv_ffn7_seq", Some(stream));
            check(unsafe {
                sys::fastattn_rwkv_ffn7_seq(self.as_raw(), stream.as_raw(), &args.lower(&mut call)?)
            })?;
            Ok(())
        }

        /// `fastattn_rwkv_ffn7_seq_workspace_size`.
        pub fn ffn7_seq_workspace_size(&self, args: &Ffn7SeqArgs) -> Result<u64> {
            let mut call = Call::new("rwkv_ffn7_seq_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_rwkv_ffn7_seq_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_rwkv_ffn7_seq_kernel_name`.
        pub fn ffn7_seq_kernel_name(&self, args: &Ffn7SeqArgs) -> Result<&'static str> {
            let mut call = Call::new("rwkv_ffn7_seq_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_rwkv_ffn7_seq_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_rwkv_ffn7_one`.
        pub fn ffn7_one(&self, stream: &Stream, args: &Ffn7SeqArgs) -> Result<()> {
            let mut call = Call::new("rwkv_ffn7_one", Some(stream));
            check(unsafe {
                sys::fastattn_rwkv_ffn7_one(self.as_raw(), stream.as_raw(), &args.lower(&mut call)?)
            })?;
            Ok(())
        }

        /// `fastattn_rwkv_ffn7_one_workspace_size`.
        pub fn ffn7_one_workspace_size(&self, args: &Ffn7SeqArgs) -> Result<u64> {
            let mut call = Call::new("rwkv_ffn7_one_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_rwkv_ffn7_one_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_rwkv_ffn7_one_kernel_name`.
        pub fn ffn7_one_kernel_name(&self, args: &Ffn7SeqArgs) -> Result<&'static str> {
            let mut call = Call::new("rwkv_ffn7_one_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_rwkv_ffn7_one_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }
    }
}

/// The operations of `softmax.h`.
pub mod softmax {
    use super::*;

    /// `fastattn_softmax_desc`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Desc {
        /// FLOAT16, BFLOAT16 or FLOAT32: x, P, Y and their gradients
        pub dtype: Dtype,
        /// 0 or 1; dense x then needs rank 2 or more
        pub causal: bool,
    }

    impl Lower for Desc {
        type Raw = sys::fastattn_softmax_desc;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.dtype = self.dtype.0;
            raw.causal = self.causal.into();
            Ok(raw)
        }
    }

    /// `fastattn_softmax_forward_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct ForwardArgs<'a> {
        /// [..., Lq, Lk], or ragged [N]
        pub x: Tensor<'a>,
        /// output: P, which backward needs
        pub probabilities: TensorMut<'a>,
        /// output: Y
        pub out: TensorMut<'a>,
        /// output: M: BOOL or UINT8, 1 for kept, even where hidden
        pub dropout_mask: TensorMut<'a>,
        /// BOOL or UINT8, non-zero for visible
        pub mask: Tensor<'a>,
        /// x's type or FLOAT32
        pub bias: Tensor<'a>,
        /// INT32 [B + 1]
        pub offsets_q: Tensor<'a>,
        /// INT32 [B + 1]
        pub offsets_k: Tensor<'a>,
        /// at least 1
        pub heads: i32,
        /// scale: any finite value. If absent, the scale is 1.
        pub scale: Option<f64>,
        /// from 0 to 1
        pub dropout_p: f64,
        pub rng: Rng<'a>,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
    }

    impl Lower for ForwardArgs<'_> {
        type Raw = sys::fastattn_softmax_forward_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.x = call.tensor("x", self.x)?;
            raw.probabilities = call.tensor("probabilities", self.probabilities)?;
            raw.out = call.tensor("out", self.out)?;
            raw.dropout_mask = call.tensor("dropout_mask", self.dropout_mask)?;
            raw.mask = call.tensor("mask", self.mask)?;
            raw.bias = call.tensor("bias", self.bias)?;
            raw.offsets_q = call.tensor("offsets_q", self.offsets_q)?;
            raw.offsets_k = call.tensor("offsets_k", self.offsets_k)?;
            raw.heads = self.heads;
            if let Some(given) = self.scale {
                raw.has_scale = 1;
                raw.scale = given;
            }
            raw.dropout_p = self.dropout_p;
            raw.rng = self.rng.lower(call)?;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_softmax_backward_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct BackwardArgs<'a> {
        /// P: [..., Lq, Lk], or ragged [N]
        pub probabilities: Tensor<'a>,
        /// dY, as P
        pub dout: Tensor<'a>,
        /// output: as P; may be the same view as dout
        pub dx: TensorMut<'a>,
        /// optional M, non-zero for kept; else it is drawn from rng
        pub dropout_mask: Tensor<'a>,
        pub offsets_q: Tensor<'a>,
        pub offsets_k: Tensor<'a>,
        pub heads: i32,
        /// scale.
        pub scale: Option<f64>,
        pub dropout_p: f64,
        pub rng: Rng<'a>,
        pub workspace: TensorMut<'a>,
    }

    impl Lower for BackwardArgs<'_> {
        type Raw = sys::fastattn_softmax_backward_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.probabilities = call.tensor("probabilities", self.probabilities)?;
            raw.dout = call.tensor("dout", self.dout)?;
            raw.dx = call.tensor("dx", self.dx)?;
            raw.dropout_mask = call.tensor("dropout_mask", self.dropout_mask)?;
            raw.offsets_q = call.tensor("offsets_q", self.offsets_q)?;
            raw.offsets_k = call.tensor("offsets_k", self.offsets_k)?;
            raw.heads = self.heads;
            if let Some(given) = self.scale {
                raw.has_scale = 1;
                raw.scale = given;
            }
            raw.dropout_p = self.dropout_p;
            raw.rng = self.rng.lower(call)?;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// A validated, immutable configuration.
    #[derive(Debug)]
    pub struct Plan(Handle<sys::fastattn_plan_opaque>);

    impl Plan {
        /// The C handle, which lives as long as `self`.
        pub fn as_raw(&self) -> sys::fastattn_plan {
            self.0.raw
        }

        /// `fastattn_softmax_plan_create`.
        pub fn new(context: &Context, desc: &Desc) -> Result<Self> {
            let mut call = Call::new("softmax_plan_create", None);
            let mut answer = std::ptr::null_mut();
            check(unsafe {
                sys::fastattn_softmax_plan_create(
                    context.as_raw(),
                    &desc.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(Self(Handle { raw: answer, destroy: sys::fastattn_plan_destroy }))
        }

        /// `fastattn_softmax_forward`.
        pub fn forward(&self, stream: &Stream, args: &ForwardArgs) -> Result<()> {
            let mut call = Call::new("softmax_forward", Some(stream));
            check(unsafe {
                sys::fastattn_softmax_forward(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_softmax_forward_workspace_size`.
        pub fn forward_workspace_size(&self, args: &ForwardArgs) -> Result<u64> {
            let mut call = Call::new("softmax_forward_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_softmax_forward_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_softmax_forward_kernel_name`.
        pub fn forward_kernel_name(&self, args: &ForwardArgs) -> Result<&'static str> {
            let mut call = Call::new("softmax_forward_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_softmax_forward_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_softmax_backward`.
        pub fn backward(&self, stream: &Stream, args: &BackwardArgs) -> Result<()> {
            let mut call = Call::new("softmax_backward", Some(stream));
            check(unsafe {
                sys::fastattn_softmax_backward(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_softmax_backward_workspace_size`.
        pub fn backward_workspace_size(&self, args: &BackwardArgs) -> Result<u64> {
            let mut call = Call::new("softmax_backward_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_softmax_backward_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_softmax_backward_kernel_name`.
        pub fn backward_kernel_name(&self, args: &BackwardArgs) -> Result<&'static str> {
            let mut call = Call::new("softmax_backward_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_softmax_backward_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }
    }
}

/// The operations of `staged.h`.
pub mod staged {
    use super::*;

    /// `fastattn_staged_desc`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Desc {
        /// FLOAT16, BFLOAT16 or FLOAT32
        pub dtype: Dtype,
        /// D, from 1 to 65536
        pub head_dim: i32,
    }

    impl Lower for Desc {
        type Raw = sys::fastattn_staged_desc;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.dtype = self.dtype.0;
            raw.head_dim = self.head_dim;
            Ok(raw)
        }
    }

    /// `fastattn_staged_scores_forward_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct ScoresForwardArgs<'a> {
        pub q: Tensor<'a>,
        pub k: Tensor<'a>,
        /// output
        pub scores: TensorMut<'a>,
        pub offsets_q: Tensor<'a>,
        pub offsets_k: Tensor<'a>,
        /// scale: any finite value. If absent, the scale is 1 / sqrt(D).
        pub scale: Option<f64>,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
    }

    impl Lower for ScoresForwardArgs<'_> {
        type Raw = sys::fastattn_staged_scores_forward_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.q = call.tensor("q", self.q)?;
            raw.k = call.tensor("k", self.k)?;
            raw.scores = call.tensor("scores", self.scores)?;
            raw.offsets_q = call.tensor("offsets_q", self.offsets_q)?;
            raw.offsets_k = call.tensor("offsets_k", self.offsets_k)?;
            if let Some(given) = self.scale {
                raw.has_scale = 1;
                raw.scale = given;
            }
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_staged_scores_backward_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct ScoresBackwardArgs<'a> {
        /// for dk
        pub q: Tensor<'a>,
        /// for dq
        pub k: Tensor<'a>,
        pub dscores: Tensor<'a>,
        /// output
        pub dq: TensorMut<'a>,
        /// output
        pub dk: TensorMut<'a>,
        pub offsets_q: Tensor<'a>,
        pub offsets_k: Tensor<'a>,
        /// scale.
        pub scale: Option<f64>,
        pub workspace: TensorMut<'a>,
    }

    impl Lower for ScoresBackwardArgs<'_> {
        type Raw = sys::fastattn_staged_scores_backward_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.q = call.tensor("q", self.q)?;
            raw.k = call.tensor("k", self.k)?;
            raw.dscores = call.tensor("dscores", self.dscores)?;
            raw.dq = call.tensor("dq", self.dq)?;
            raw.dk = call.tensor("dk", self.dk)?;
            raw.offsets_q = call.tensor("offsets_q", self.offsets_q)?;
            raw.offsets_k = call.tensor("offsets_k", self.offsets_k)?;
            if let Some(given) = self.scale {
                raw.has_scale = 1;
                raw.scale = given;
            }
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_staged_values_forward_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct ValuesForwardArgs<'a> {
        /// of scores
        pub probabilities: Tensor<'a>,
        /// of keys
        pub v: Tensor<'a>,
        /// output: of queries
        pub out: TensorMut<'a>,
        pub offsets_q: Tensor<'a>,
        pub offsets_k: Tensor<'a>,
        pub workspace: TensorMut<'a>,
    }

    impl Lower for ValuesForwardArgs<'_> {
        type Raw = sys::fastattn_staged_values_forward_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.probabilities = call.tensor("probabilities", self.probabilities)?;
            raw.v = call.tensor("v", self.v)?;
            raw.out = call.tensor("out", self.out)?;
            raw.offsets_q = call.tensor("offsets_q", self.offsets_q)?;
            raw.offsets_k = call.tensor("offsets_k", self.offsets_k)?;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_staged_values_backward_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct ValuesBackwardArgs<'a> {
        /// for dv
        pub probabilities: Tensor<'a>,
        /// for dprobabilities
        pub v: Tensor<'a>,
        pub dout: Tensor<'a>,
        /// output: if both are given, of probabilities' shape
        pub dprobabilities: TensorMut<'a>,
        /// output
        pub dv: TensorMut<'a>,
        pub offsets_q: Tensor<'a>,
        pub offsets_k: Tensor<'a>,
        pub workspace: TensorMut<'a>,
    }

    impl Lower for ValuesBackwardArgs<'_> {
        type Raw = sys::fastattn_staged_values_backward_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.probabilities = call.tensor("probabilities", self.probabilities)?;
            raw.v = call.tensor("v", self.v)?;
            raw.dout = call.tensor("dout", self.dout)?;
            raw.dprobabilities = call.tensor("dprobabilities", self.dprobabilities)?;
            raw.dv = call.tensor("dv", self.dv)?;
            raw.offsets_q = call.tensor("offsets_q", self.offsets_q)?;
            raw.offsets_k = call.tensor("offsets_k", self.offsets_k)?;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// A validated, immutable configuration.
    #[derive(Debug)]
    pub struct Plan(Handle<sys::fastattn_plan_opaque>);

    impl Plan {
        /// The C handle, which lives as long as `self`.
        pub fn as_raw(&self) -> sys::fastattn_plan {
            self.0.raw
        }

        /// `fastattn_staged_plan_create`.
        pub fn new(context: &Context, desc: &Desc) -> Result<Self> {
            let mut call = Call::new("staged_plan_create", None);
            let mut answer = std::ptr::null_mut();
            check(unsafe {
                sys::fastattn_staged_plan_create(
                    context.as_raw(),
                    &desc.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(Self(Handle { raw: answer, destroy: sys::fastattn_plan_destroy }))
        }

        /// `fastattn_staged_scores_forward`.
        pub fn scores_forward(
            &self,
            stream: &Stream,
            args: &ScoresForwardArgs,
        ) -> Result<()> {
            let mut call = Call::new("staged_scores_forward", Some(stream));
            check(unsafe {
                sys::fastattn_staged_scores_forward(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_staged_scores_forward_workspace_size`.
        pub fn scores_forward_workspace_size(
            &self,
            args: &ScoresForwardArgs,
        ) -> Result<u64> {
            let mut call = Call::new("staged_scores_forward_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_staged_scores_forward_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_staged_scores_forward_kernel_name`.
        pub fn scores_forward_kernel_name(
            &self,
            args: &ScoresForwardArgs,
        ) -> Result<&'static str> {
            let mut call = Call::new("staged_scores_forward_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_staged_scores_forward_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_staged_scores_backward`.
        pub fn scores_backward(
            &self,
            stream: &Stream,
            args: &ScoresBackwardArgs,
        ) -> Result<()> {
            let mut call = Call::new("staged_scores_backward", Some(stream));
            check(unsafe {
                sys::fastattn_staged_scores_backward(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_staged_scores_backward_workspace_size`.
        pub fn scores_backward_workspace_size(
            &self,
            args: &ScoresBackwardArgs,
        ) -> Result<u64> {
            let mut call = Call::new("staged_scores_backward_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_staged_scores_backward_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_staged_scores_backward_kernel_name`.
        pub fn scores_backward_kernel_name(
            &self,
            args: &ScoresBackwardArgs,
        ) -> Result<&'static str> {
            let mut call = Call::new("staged_scores_backward_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_staged_scores_backward_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_staged_values_forward`.
        pub fn values_forward(
            &self,
            stream: &Stream,
            args: &ValuesForwardArgs,
        ) -> Result<()> {
            let mut call = Call::new("staged_values_forward", Some(stream));
            check(unsafe {
                sys::fastattn_staged_values_forward(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_staged_values_forward_workspace_size`.
        pub fn values_forward_workspace_size(
            &self,
            args: &ValuesForwardArgs,
        ) -> Result<u64> {
            let mut call = Call::new("staged_values_forward_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_staged_values_forward_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_staged_values_forward_kernel_name`.
        pub fn values_forward_kernel_name(
            &self,
            args: &ValuesForwardArgs,
        ) -> Result<&'static str> {
            let mut call = Call::new("staged_values_forward_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_staged_values_forward_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_staged_values_backward`.
        pub fn values_backward(
            &self,
            stream: &Stream,
            args: &ValuesBackwardArgs,
        ) -> Result<()> {
            let mut call = Call::new("staged_values_backward", Some(stream));
            check(unsafe {
                sys::fastattn_staged_values_backward(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_staged_values_backward_workspace_size`.
        pub fn values_backward_workspace_size(
            &self,
            args: &ValuesBackwardArgs,
        ) -> Result<u64> {
            let mut call = Call::new("staged_values_backward_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_staged_values_backward_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_staged_values_backward_kernel_name`.
        pub fn values_backward_kernel_name(
            &self,
            args: &ValuesBackwardArgs,
        ) -> Result<&'static str> {
            let mut call = Call::new("staged_values_backward_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_staged_values_backward_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }
    }
}

/// The operations of `transducer.h`.
pub mod transducer {
    use super::*;

    /// `fastattn_transducer_desc`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Desc {
        /// FLOAT16, BFLOAT16 or FLOAT32; for the joint, FLOAT64 too
        pub dtype: Dtype,
        /// of the joint, fused or not
        pub activation: Activation,
        /// 1: the unfused loss takes these in place of logits
        pub log_probabilities: bool,
    }

    impl Lower for Desc {
        type Raw = sys::fastattn_transducer_desc;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.dtype = self.dtype.0;
            raw.activation = self.activation.0;
            raw.log_probabilities = self.log_probabilities.into();
            Ok(raw)
        }
    }

    /// `fastattn_transducer_joint_forward_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct JointForwardArgs<'a> {
        /// [B, T, H]
        pub f: Tensor<'a>,
        /// [B, G, H]
        pub g: Tensor<'a>,
        /// INT32 [B]: T_b
        pub f_lengths: Tensor<'a>,
        /// INT32 [B]: G_b
        pub g_lengths: Tensor<'a>,
        /// output: h: [B, T, G, H], or packed [N, H]
        pub out: TensorMut<'a>,
        /// Optional output: BOOL or UINT8 of out's shape, 1 where dropout keeps and a ReLU
        /// passes. It is 0 outside the nodes.
        pub mask: TensorMut<'a>,
        /// Optional output: BOOL or UINT8 of out's shape, 1 where dropout keeps and a ReLU
        /// passes. It is 0 outside the nodes.
        pub max_nodes: i64,
        /// what a padded out holds outside the nodes
        pub fill: f64,
        /// from 0 to 1
        pub dropout_p: f64,
        /// Optional output: BOOL or UINT8 of out's shape, 1 where dropout keeps and a ReLU
        /// passes. It is 0 outside the nodes.
        pub rng: Rng<'a>,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
    }

    impl Lower for JointForwardArgs<'_> {
        type Raw = sys::fastattn_transducer_joint_forward_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.f = call.tensor("f", self.f)?;
            raw.g = call.tensor("g", self.g)?;
            raw.f_lengths = call.tensor("f_lengths", self.f_lengths)?;
            raw.g_lengths = call.tensor("g_lengths", self.g_lengths)?;
            raw.out = call.tensor("out", self.out)?;
            raw.mask = call.tensor("mask", self.mask)?;
            raw.max_nodes = self.max_nodes;
            raw.fill = self.fill;
            raw.dropout_p = self.dropout_p;
            raw.rng = self.rng.lower(call)?;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_transducer_joint_backward_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct JointBackwardArgs<'a> {
        /// f and g may be absent with no activation, or with a ReLU and a mask
        pub f: Tensor<'a>,
        pub g: Tensor<'a>,
        pub f_lengths: Tensor<'a>,
        pub g_lengths: Tensor<'a>,
        /// as out
        pub dout: Tensor<'a>,
        /// optional: forward's, in place of recomputing it
        pub mask: Tensor<'a>,
        /// output: [B, T, H]
        pub df: TensorMut<'a>,
        /// output: [B, G, H]
        pub dg: TensorMut<'a>,
        pub max_nodes: i64,
        pub dropout_p: f64,
        pub rng: Rng<'a>,
        pub workspace: TensorMut<'a>,
    }

    impl Lower for JointBackwardArgs<'_> {
        type Raw = sys::fastattn_transducer_joint_backward_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.f = call.tensor("f", self.f)?;
            raw.g = call.tensor("g", self.g)?;
            raw.f_lengths = call.tensor("f_lengths", self.f_lengths)?;
            raw.g_lengths = call.tensor("g_lengths", self.g_lengths)?;
            raw.dout = call.tensor("dout", self.dout)?;
            raw.mask = call.tensor("mask", self.mask)?;
            raw.df = call.tensor("df", self.df)?;
            raw.dg = call.tensor("dg", self.dg)?;
            raw.max_nodes = self.max_nodes;
            raw.dropout_p = self.dropout_p;
            raw.rng = self.rng.lower(call)?;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_transducer_loss_forward_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct LossForwardArgs<'a> {
        /// [B, T, G, V], or packed [N, V]
        pub logits: Tensor<'a>,
        /// INT32 [B, U]
        pub labels: Tensor<'a>,
        /// INT32 [B]: T_b
        pub frame_lengths: Tensor<'a>,
        /// INT32 [B]: U_b, at most U and G - 1
        pub label_lengths: Tensor<'a>,
        /// output: FLOAT32 [B]
        pub costs: TensorMut<'a>,
        /// from 0 to V - 1
        pub blank: i64,
        pub max_nodes: i64,
        /// What backward needs, written by forward: at least <op>_saved_size bytes on the
        /// device, aligned as a workspace. NULL if there will be no backward.
        pub saved: TensorMut<'a>,
        /// optional: see core.h
        pub workspace: TensorMut<'a>,
    }

    impl Lower for LossForwardArgs<'_> {
        type Raw = sys::fastattn_transducer_loss_forward_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.logits = call.tensor("logits", self.logits)?;
            raw.labels = call.tensor("labels", self.labels)?;
            raw.frame_lengths = call.tensor("frame_lengths", self.frame_lengths)?;
            raw.label_lengths = call.tensor("label_lengths", self.label_lengths)?;
            raw.costs = call.tensor("costs", self.costs)?;
            raw.blank = self.blank;
            raw.max_nodes = self.max_nodes;
            (raw.saved, raw.saved_bytes) =
                call.memory("saved", self.saved)?;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_transducer_loss_backward_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct LossBackwardArgs<'a> {
        /// The forward call. Its `saved` is read and left intact; its costs and workspace
        /// are ignored.
        pub forward: Option<&'a LossForwardArgs<'a>>,
        /// optional: FLOAT32 [B]; absent means 1
        pub dcosts: Tensor<'a>,
        /// output: as logits, and may be its view; 0 in padding
        pub dlogits: TensorMut<'a>,
        /// at least 0; it changes the gradient but not the cost
        pub fastemit: f64,
        /// 0: none
        pub clamp: f64,
        /// The forward call. Its `saved` is read and left intact; its costs and workspace
        /// are ignored.
        pub workspace: TensorMut<'a>,
    }

    impl Lower for LossBackwardArgs<'_> {
        type Raw = sys::fastattn_transducer_loss_backward_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.forward = call.pointer(self.forward)?;
            raw.dcosts = call.tensor("dcosts", self.dcosts)?;
            raw.dlogits = call.tensor("dlogits", self.dlogits)?;
            raw.fastemit = self.fastemit;
            raw.clamp = self.clamp;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_transducer_joint_loss_forward_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct JointLossForwardArgs<'a> {
        /// [B, T, H]
        pub f: Tensor<'a>,
        /// [B, G, H]
        pub g: Tensor<'a>,
        /// [V, H]
        pub weight: Tensor<'a>,
        /// optional: [V]
        pub bias: Tensor<'a>,
        /// INT32 [B, U]
        pub labels: Tensor<'a>,
        /// INT32 [B]
        pub frame_lengths: Tensor<'a>,
        /// INT32 [B]
        pub label_lengths: Tensor<'a>,
        /// output: FLOAT32 [B]
        pub costs: TensorMut<'a>,
        pub blank: i64,
        pub max_nodes: i64,
        pub dropout_p: f64,
        pub rng: Rng<'a>,
        pub saved: TensorMut<'a>,
        pub workspace: TensorMut<'a>,
    }

    impl Lower for JointLossForwardArgs<'_> {
        type Raw = sys::fastattn_transducer_joint_loss_forward_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.f = call.tensor("f", self.f)?;
            raw.g = call.tensor("g", self.g)?;
            raw.weight = call.tensor("weight", self.weight)?;
            raw.bias = call.tensor("bias", self.bias)?;
            raw.labels = call.tensor("labels", self.labels)?;
            raw.frame_lengths = call.tensor("frame_lengths", self.frame_lengths)?;
            raw.label_lengths = call.tensor("label_lengths", self.label_lengths)?;
            raw.costs = call.tensor("costs", self.costs)?;
            raw.blank = self.blank;
            raw.max_nodes = self.max_nodes;
            raw.dropout_p = self.dropout_p;
            raw.rng = self.rng.lower(call)?;
            (raw.saved, raw.saved_bytes) =
                call.memory("saved", self.saved)?;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_transducer_joint_loss_backward_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct JointLossBackwardArgs<'a> {
        pub forward: Option<&'a JointLossForwardArgs<'a>>,
        pub dcosts: Tensor<'a>,
        /// output: as f
        pub df: TensorMut<'a>,
        /// output: as g
        pub dg: TensorMut<'a>,
        /// output: optional: [V, H], of the plan's type or FLOAT32
        pub dweight: TensorMut<'a>,
        /// output: optional: [V], likewise
        pub dbias: TensorMut<'a>,
        pub fastemit: f64,
        pub clamp: f64,
        pub workspace: TensorMut<'a>,
        /// 1: the same call on the same kind of device gives the same bits. Every kernel
        /// does so with 0 too.
        pub deterministic: bool,
    }

    impl Lower for JointLossBackwardArgs<'_> {
        type Raw = sys::fastattn_transducer_joint_loss_backward_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.forward = call.pointer(self.forward)?;
            raw.dcosts = call.tensor("dcosts", self.dcosts)?;
            raw.df = call.tensor("df", self.df)?;
            raw.dg = call.tensor("dg", self.dg)?;
            raw.dweight = call.tensor("dweight", self.dweight)?;
            raw.dbias = call.tensor("dbias", self.dbias)?;
            raw.fastemit = self.fastemit;
            raw.clamp = self.clamp;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            raw.deterministic = self.deterministic.into();
            Ok(raw)
        }
    }

    /// `fastattn_transducer_tdt_loss_forward_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct TdtLossForwardArgs<'a> {
        /// [B, T, G, V + D], or packed [N, V + D]
        pub logits: Tensor<'a>,
        /// INT32 [B, U]
        pub labels: Tensor<'a>,
        /// INT32 [B]
        pub frame_lengths: Tensor<'a>,
        /// INT32 [B]
        pub label_lengths: Tensor<'a>,
        /// output: FLOAT32 [B]
        pub costs: TensorMut<'a>,
        /// from 0 to V - 1
        pub blank: i64,
        pub max_nodes: i64,
        /// In the order of their logits: distinct, from 0 to 16, and at least one of them
        /// positive.
        pub durations: &'a [i32],
        /// In the order of their logits: distinct, from 0 to 16, and at least one of them
        /// positive.
        pub sigma: f64,
        /// In the order of their logits: distinct, from 0 to 16, and at least one of them
        /// positive.
        pub saved: TensorMut<'a>,
        /// In the order of their logits: distinct, from 0 to 16, and at least one of them
        /// positive.
        pub workspace: TensorMut<'a>,
    }

    impl Lower for TdtLossForwardArgs<'_> {
        type Raw = sys::fastattn_transducer_tdt_loss_forward_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.logits = call.tensor("logits", self.logits)?;
            raw.labels = call.tensor("labels", self.labels)?;
            raw.frame_lengths = call.tensor("frame_lengths", self.frame_lengths)?;
            raw.label_lengths = call.tensor("label_lengths", self.label_lengths)?;
            raw.costs = call.tensor("costs", self.costs)?;
            raw.blank = self.blank;
            raw.max_nodes = self.max_nodes;
            for (slot, given) in raw.durations.iter_mut().zip(self.durations) {
                *slot = *given;
            }
            raw.durations_count = self.durations.len() as i64;
            raw.sigma = self.sigma;
            (raw.saved, raw.saved_bytes) =
                call.memory("saved", self.saved)?;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_transducer_tdt_loss_backward_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct TdtLossBackwardArgs<'a> {
        pub forward: Option<&'a TdtLossForwardArgs<'a>>,
        /// optional: FLOAT32 [B]; absent means 1
        pub dcosts: Tensor<'a>,
        /// output: as logits, and may be its view; 0 in padding
        pub dlogits: TensorMut<'a>,
        pub fastemit: f64,
        pub clamp: f64,
        pub workspace: TensorMut<'a>,
    }

    impl Lower for TdtLossBackwardArgs<'_> {
        type Raw = sys::fastattn_transducer_tdt_loss_backward_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.forward = call.pointer(self.forward)?;
            raw.dcosts = call.tensor("dcosts", self.dcosts)?;
            raw.dlogits = call.tensor("dlogits", self.dlogits)?;
            raw.fastemit = self.fastemit;
            raw.clamp = self.clamp;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_transducer_tdt_joint_loss_forward_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct TdtJointLossForwardArgs<'a> {
        /// [B, T, H]
        pub f: Tensor<'a>,
        /// [B, G, H]
        pub g: Tensor<'a>,
        /// [V + D, H]
        pub weight: Tensor<'a>,
        /// optional: [V + D]
        pub bias: Tensor<'a>,
        /// INT32 [B, U]
        pub labels: Tensor<'a>,
        /// INT32 [B]
        pub frame_lengths: Tensor<'a>,
        /// INT32 [B]
        pub label_lengths: Tensor<'a>,
        /// output: FLOAT32 [B]
        pub costs: TensorMut<'a>,
        pub blank: i64,
        pub max_nodes: i64,
        pub dropout_p: f64,
        pub rng: Rng<'a>,
        /// as in the unfused loss
        pub durations: &'a [i32],
        pub sigma: f64,
        pub saved: TensorMut<'a>,
        pub workspace: TensorMut<'a>,
    }

    impl Lower for TdtJointLossForwardArgs<'_> {
        type Raw = sys::fastattn_transducer_tdt_joint_loss_forward_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.f = call.tensor("f", self.f)?;
            raw.g = call.tensor("g", self.g)?;
            raw.weight = call.tensor("weight", self.weight)?;
            raw.bias = call.tensor("bias", self.bias)?;
            raw.labels = call.tensor("labels", self.labels)?;
            raw.frame_lengths = call.tensor("frame_lengths", self.frame_lengths)?;
            raw.label_lengths = call.tensor("label_lengths", self.label_lengths)?;
            raw.costs = call.tensor("costs", self.costs)?;
            raw.blank = self.blank;
            raw.max_nodes = self.max_nodes;
            raw.dropout_p = self.dropout_p;
            raw.rng = self.rng.lower(call)?;
            for (slot, given) in raw.durations.iter_mut().zip(self.durations) {
                *slot = *given;
            }
            raw.durations_count = self.durations.len() as i64;
            raw.sigma = self.sigma;
            (raw.saved, raw.saved_bytes) =
                call.memory("saved", self.saved)?;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// `fastattn_transducer_tdt_joint_loss_backward_args`.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct TdtJointLossBackwardArgs<'a> {
        pub forward: Option<&'a TdtJointLossForwardArgs<'a>>,
        pub dcosts: Tensor<'a>,
        /// output: as f
        pub df: TensorMut<'a>,
        /// output: as g
        pub dg: TensorMut<'a>,
        /// output: optional: [V + D, H], of the plan's type or FLOAT32
        pub dweight: TensorMut<'a>,
        /// output: optional: [V + D], likewise
        pub dbias: TensorMut<'a>,
        pub fastemit: f64,
        pub clamp: f64,
        pub workspace: TensorMut<'a>,
    }

    impl Lower for TdtJointLossBackwardArgs<'_> {
        type Raw = sys::fastattn_transducer_tdt_joint_loss_backward_args;

        fn lower(&self, call: &mut Call) -> Result<Self::Raw> {
            let mut raw = Self::Raw::default();
            raw.forward = call.pointer(self.forward)?;
            raw.dcosts = call.tensor("dcosts", self.dcosts)?;
            raw.df = call.tensor("df", self.df)?;
            raw.dg = call.tensor("dg", self.dg)?;
            raw.dweight = call.tensor("dweight", self.dweight)?;
            raw.dbias = call.tensor("dbias", self.dbias)?;
            raw.fastemit = self.fastemit;
            raw.clamp = self.clamp;
            (raw.workspace, raw.workspace_bytes) =
                call.memory("workspace", self.workspace)?;
            Ok(raw)
        }
    }

    /// A validated, immutable configuration.
    #[derive(Debug)]
    pub struct Plan(Handle<sys::fastattn_plan_opaque>);

    impl Plan {
        /// The C handle, which lives as long as `self`.
        pub fn as_raw(&self) -> sys::fastattn_plan {
            self.0.raw
        }

        /// `fastattn_transducer_plan_create`.
        pub fn new(context: &Context, desc: &Desc) -> Result<Self> {
            let mut call = Call::new("transducer_plan_create", None);
            let mut answer = std::ptr::null_mut();
            check(unsafe {
                sys::fastattn_transducer_plan_create(
                    context.as_raw(),
                    &desc.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(Self(Handle { raw: answer, destroy: sys::fastattn_plan_destroy }))
        }

        /// `fastattn_transducer_joint_forward`.
        pub fn joint_forward(
            &self,
            stream: &Stream,
            args: &JointForwardArgs,
        ) -> Result<()> {
            let mut call = Call::new("transducer_joint_forward", Some(stream));
            check(unsafe {
                sys::fastattn_transducer_joint_forward(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_transducer_joint_forward_workspace_size`.
        pub fn joint_forward_workspace_size(&self, args: &JointForwardArgs) -> Result<u64> {
            let mut call = Call::new("transducer_joint_forward_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_transducer_joint_forward_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_transducer_joint_forward_kernel_name`.
        pub fn joint_forward_kernel_name(
            &self,
            args: &JointForwardArgs,
        ) -> Result<&'static str> {
            let mut call = Call::new("transducer_joint_forward_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_transducer_joint_forward_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_transducer_joint_backward`.
        pub fn joint_backward(
            &self,
            stream: &Stream,
            args: &JointBackwardArgs,
        ) -> Result<()> {
            let mut call = Call::new("transducer_joint_backward", Some(stream));
            check(unsafe {
                sys::fastattn_transducer_joint_backward(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_transducer_joint_backward_workspace_size`.
        pub fn joint_backward_workspace_size(
            &self,
            args: &JointBackwardArgs,
        ) -> Result<u64> {
            let mut call = Call::new("transducer_joint_backward_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_transducer_joint_backward_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_transducer_joint_backward_kernel_name`.
        pub fn joint_backward_kernel_name(
            &self,
            args: &JointBackwardArgs,
        ) -> Result<&'static str> {
            let mut call = Call::new("transducer_joint_backward_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_transducer_joint_backward_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_transducer_loss_forward`.
        pub fn loss_forward(&self, stream: &Stream, args: &LossForwardArgs) -> Result<()> {
            let mut call = Call::new("transducer_loss_forward", Some(stream));
            check(unsafe {
                sys::fastattn_transducer_loss_forward(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_transducer_loss_forward_workspace_size`.
        pub fn loss_forward_workspace_size(&self, args: &LossForwardArgs) -> Result<u64> {
            let mut call = Call::new("transducer_loss_forward_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_transducer_loss_forward_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_transducer_loss_forward_kernel_name`.
        pub fn loss_forward_kernel_name(
            &self,
            args: &LossForwardArgs,
        ) -> Result<&'static str> {
            let mut call = Call::new("transducer_loss_forward_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_transducer_loss_forward_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_transducer_loss_forward_saved_size`.
        pub fn loss_forward_saved_size(&self, args: &LossForwardArgs) -> Result<u64> {
            let mut call = Call::new("transducer_loss_forward_saved_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_transducer_loss_forward_saved_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_transducer_loss_backward`.
        pub fn loss_backward(
            &self,
            stream: &Stream,
            args: &LossBackwardArgs,
        ) -> Result<()> {
            let mut call = Call::new("transducer_loss_backward", Some(stream));
            check(unsafe {
                sys::fastattn_transducer_loss_backward(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_transducer_loss_backward_workspace_size`.
        pub fn loss_backward_workspace_size(&self, args: &LossBackwardArgs) -> Result<u64> {
            let mut call = Call::new("transducer_loss_backward_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_transducer_loss_backward_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_transducer_loss_backward_kernel_name`.
        pub fn loss_backward_kernel_name(
            &self,
            args: &LossBackwardArgs,
        ) -> Result<&'static str> {
            let mut call = Call::new("transducer_loss_backward_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_transducer_loss_backward_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_transducer_joint_loss_forward`.
        pub fn joint_loss_forward(
            &self,
            stream: &Stream,
            args: &JointLossForwardArgs,
        ) -> Result<()> {
            let mut call = Call::new("transducer_joint_loss_forward", Some(stream));
            check(unsafe {
                sys::fastattn_transducer_joint_loss_forward(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_transducer_joint_loss_forward_workspace_size`.
        pub fn joint_loss_forward_workspace_size(
            &self,
            args: &JointLossForwardArgs,
        ) -> Result<u64> {
            let mut call = Call::new("transducer_joint_loss_forward_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_transducer_joint_loss_forward_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_transducer_joint_loss_forward_kernel_name`.
        pub fn joint_loss_forward_kernel_name(
            &self,
            args: &JointLossForwardArgs,
        ) -> Result<&'static str> {
            let mut call = Call::new("transducer_joint_loss_forward_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_transducer_joint_loss_forward_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_transducer_joint_loss_forward_saved_size`.
        pub fn joint_loss_forward_saved_size(
            &self,
            args: &JointLossForwardArgs,
        ) -> Result<u64> {
            let mut call = Call::new("transducer_joint_loss_forward_saved_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_transducer_joint_loss_forward_saved_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_transducer_joint_loss_backward`.
        pub fn joint_loss_backward(
            &self,
            stream: &Stream,
            args: &JointLossBackwardArgs,
        ) -> Result<()> {
            let mut call = Call::new("transducer_joint_loss_backward", Some(stream));
            check(unsafe {
                sys::fastattn_transducer_joint_loss_backward(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_transducer_joint_loss_backward_workspace_size`.
        pub fn joint_loss_backward_workspace_size(
            &self,
            args: &JointLossBackwardArgs,
        ) -> Result<u64> {
            let mut call = Call::new("transducer_joint_loss_backward_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_transducer_joint_loss_backward_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_transducer_joint_loss_backward_kernel_name`.
        pub fn joint_loss_backward_kernel_name(
            &self,
            args: &JointLossBackwardArgs,
        ) -> Result<&'static str> {
            let mut call = Call::new("transducer_joint_loss_backward_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_transducer_joint_loss_backward_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_transducer_tdt_loss_forward`.
        pub fn tdt_loss_forward(
            &self,
            stream: &Stream,
            args: &TdtLossForwardArgs,
        ) -> Result<()> {
            let mut call = Call::new("transducer_tdt_loss_forward", Some(stream));
            check(unsafe {
                sys::fastattn_transducer_tdt_loss_forward(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_transducer_tdt_loss_forward_workspace_size`.
        pub fn tdt_loss_forward_workspace_size(
            &self,
            args: &TdtLossForwardArgs,
        ) -> Result<u64> {
            let mut call = Call::new("transducer_tdt_loss_forward_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_transducer_tdt_loss_forward_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_transducer_tdt_loss_forward_kernel_name`.
        pub fn tdt_loss_forward_kernel_name(
            &self,
            args: &TdtLossForwardArgs,
        ) -> Result<&'static str> {
            let mut call = Call::new("transducer_tdt_loss_forward_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_transducer_tdt_loss_forward_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_transducer_tdt_loss_forward_saved_size`.
        pub fn tdt_loss_forward_saved_size(
            &self,
            args: &TdtLossForwardArgs,
        ) -> Result<u64> {
            let mut call = Call::new("transducer_tdt_loss_forward_saved_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_transducer_tdt_loss_forward_saved_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_transducer_tdt_loss_backward`.
        pub fn tdt_loss_backward(
            &self,
            stream: &Stream,
            args: &TdtLossBackwardArgs,
        ) -> Result<()> {
            let mut call = Call::new("transducer_tdt_loss_backward", Some(stream));
            check(unsafe {
                sys::fastattn_transducer_tdt_loss_backward(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_transducer_tdt_loss_backward_workspace_size`.
        pub fn tdt_loss_backward_workspace_size(
            &self,
            args: &TdtLossBackwardArgs,
        ) -> Result<u64> {
            let mut call = Call::new("transducer_tdt_loss_backward_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_transducer_tdt_loss_backward_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_transducer_tdt_loss_backward_kernel_name`.
        pub fn tdt_loss_backward_kernel_name(
            &self,
            args: &TdtLossBackwardArgs,
        ) -> Result<&'static str> {
            let mut call = Call::new("transducer_tdt_loss_backward_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_transducer_tdt_loss_backward_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_transducer_tdt_joint_loss_forward`.
        pub fn tdt_joint_loss_forward(
            &self,
            stream: &Stream,
            args: &TdtJointLossForwardArgs,
        ) -> Result<()> {
            let mut call = Call::new("transducer_tdt_joint_loss_forward", Some(stream));
            check(unsafe {
                sys::fastattn_transducer_tdt_joint_loss_forward(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_transducer_tdt_joint_loss_forward_workspace_size`.
        pub fn tdt_joint_loss_forward_workspace_size(
            &self,
            args: &TdtJointLossForwardArgs,
        ) -> Result<u64> {
            let mut call = Call::new("transducer_tdt_joint_loss_forward_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_transducer_tdt_joint_loss_forward_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_transducer_tdt_joint_loss_forward_kernel_name`.
        pub fn tdt_joint_loss_forward_kernel_name(
            &self,
            args: &TdtJointLossForwardArgs,
        ) -> Result<&'static str> {
            let mut call = Call::new("transducer_tdt_joint_loss_forward_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_transducer_tdt_joint_loss_forward_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }

        /// `fastattn_transducer_tdt_joint_loss_forward_saved_size`.
        pub fn tdt_joint_loss_forward_saved_size(
            &self,
            args: &TdtJointLossForwardArgs,
        ) -> Result<u64> {
            let mut call = Call::new("transducer_tdt_joint_loss_forward_saved_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_transducer_tdt_joint_loss_forward_saved_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_transducer_tdt_joint_loss_backward`.
        pub fn tdt_joint_loss_backward(
            &self,
            stream: &Stream,
            args: &TdtJointLossBackwardArgs,
        ) -> Result<()> {
            let mut call = Call::new("transducer_tdt_joint_loss_backward", Some(stream));
            check(unsafe {
                sys::fastattn_transducer_tdt_joint_loss_backward(
                    self.as_raw(),
                    stream.as_raw(),
                    &args.lower(&mut call)?,
                )
            })?;
            Ok(())
        }

        /// `fastattn_transducer_tdt_joint_loss_backward_workspace_size`.
        pub fn tdt_joint_loss_backward_workspace_size(
            &self,
            args: &TdtJointLossBackwardArgs,
        ) -> Result<u64> {
            let mut call = Call::new("transducer_tdt_joint_loss_backward_workspace_size", None);
            let mut answer = Default::default();
            check(unsafe {
                sys::fastattn_transducer_tdt_joint_loss_backward_workspace_size(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(answer)
        }

        /// `fastattn_transducer_tdt_joint_loss_backward_kernel_name`.
        pub fn tdt_joint_loss_backward_kernel_name(
            &self,
            args: &TdtJointLossBackwardArgs,
        ) -> Result<&'static str> {
            let mut call = Call::new("transducer_tdt_joint_loss_backward_kernel_name", None);
            let mut answer = std::ptr::null();
            check(unsafe {
                sys::fastattn_transducer_tdt_joint_loss_backward_kernel_name(
                    self.as_raw(),
                    &args.lower(&mut call)?,
                    &mut answer,
                )
            })?;
            Ok(unsafe { static_text(answer) })
        }
    }
}
