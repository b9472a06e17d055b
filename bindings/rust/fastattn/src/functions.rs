//! Operations that make their own plan and output.

use crate::attention::{Desc, ForwardArgs, Plan};
use crate::{Buffer, Result, Rng, Stream, Tensor};

/// The common options. [`ForwardArgs`] has the others, and `attention.h` the rules.
#[derive(Clone, Copy, Debug, Default)]
pub struct AttentionOptions<'a> {
    pub causal: bool,
    /// If absent, 1 / sqrt(D).
    pub scale: Option<f64>,
    /// The keys that are visible to the left and right of the diagonal; -1 is unbounded.
    pub window: Option<(i64, i64)>,
    /// 0: none.
    pub softcap: f64,
    /// `[B, Sk]`, or ragged `[Tk]`: non-zero for a visible key.
    pub key_mask: Tensor<'a>,
    /// `[B, H, Sq, Sk]`, where any extent may be 1.
    pub bias: Tensor<'a>,
    /// For a ragged batch: `i32` `[B + 1]`.
    pub offsets_q: Tensor<'a>,
    pub offsets_k: Tensor<'a>,
    pub dropout_p: f64,
    pub rng: Rng<'a>,
}

/// Fused attention of `q`, `[B, Sq, H, D]`, over `k`, `[B, Sk, Hkv, D]`, and `v`, which has its own
/// head size Dv. A ragged batch has no B axis. The result is shaped as `q`, with Dv for D.
pub fn attention(
    stream: &Stream,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    options: &AttentionOptions,
) -> Result<Buffer> {
    let head_size = |x: Tensor| x.shape().last().map_or(0, |&last| last.min(i32::MAX as usize));
    let mut shape = q.shape();
    if let Some(last) = shape.last_mut() {
        *last = head_size(v);
    }
    let desc = Desc {
        dtype: q.dtype(),
        head_dim: head_size(q) as i32,
        head_dim_v: head_size(v) as i32,
        causal: options.causal,
        ..Default::default()
    };
    let plan = Plan::new(stream.context(), &desc)?;
    let mut out = Buffer::zeros(stream, q.dtype(), &shape)?;
    let args = ForwardArgs {
        q,
        k,
        v,
        out: out.view_mut(),
        scale: options.scale,
        window: options.window,
        softcap: options.softcap,
        key_mask: options.key_mask,
        bias: options.bias,
        offsets_q: options.offsets_q,
        offsets_k: options.offsets_k,
        dropout_p: options.dropout_p,
        rng: options.rng,
        ..Default::default()
    };
    plan.forward(stream, &args)?;
    Ok(out)
}
