//! Causal attention with grouped heads in float16, on the GPU if there is one, checked against the
//! plain formula. With FASTATTN_REQUIRE_GPU=1, having no GPU is a failure.

use std::error::Error;

use fastattn::attention::{Desc, ForwardArgs, Plan};
use fastattn::{AttentionOptions, Buffer, Context, Device, Dtype, Stream, Tensor};

const TOKENS: usize = 150;
const HEADS: usize = 4;
const KEY_HEADS: usize = 2;
const DIM: usize = 64;
/// Values are below 1, and float16 rounds the probabilities and the result by 2^-11 each.
const TOLERANCE: f64 = 1.0 / 1024.0;

/// Multiples of 1/128 between -1 and 1, which float16 holds exactly.
fn values(heads: usize, mut state: u32) -> Vec<f32> {
    let mut next = || {
        state = state.wrapping_mul(1664525).wrapping_add(1013904223);
        (state >> 24) as f32 / 128.0 - 1.0
    };
    (0..TOKENS * heads * DIM).map(|_| next()).collect()
}

fn reference(q: &[f32], k: &[f32], v: &[f32]) -> Vec<f64> {
    let mut out = vec![0.0; q.len()];
    for (row, (query, result)) in q.chunks(DIM).zip(out.chunks_mut(DIM)).enumerate() {
        let (token, key_head) = (row / HEADS, row % HEADS / (HEADS / KEY_HEADS));
        let mut total = 0.0;
        for start in (0..=token).map(|key| (key * KEY_HEADS + key_head) * DIM) {
            let products = query.iter().zip(&k[start..]).map(|(a, b)| f64::from(a * b));
            let weight = (products.sum::<f64>() / (DIM as f64).sqrt()).exp();
            total += weight;
            for (sum, &value) in result.iter_mut().zip(&v[start..]) {
                *sum += weight * f64::from(value);
            }
        }
        result.iter_mut().for_each(|sum| *sum /= total);
    }
    out
}

fn compare(name: &str, out: &Buffer, expected: &[f64]) -> Result<(), Box<dyn Error>> {
    let given = out.to_vec::<f64>()?;
    let errors = given.iter().zip(expected).map(|(a, b)| (a - b).abs());
    // In this order NaN is the largest of all.
    let worst = errors.max_by(f64::total_cmp).ok_or("out is empty")?;
    println!("{name}: the worst error is {worst:.2e}");
    if worst <= TOLERANCE {
        return Ok(());
    }
    Err(format!("{name} is wrong by more than {TOLERANCE}").into())
}

fn main() -> Result<(), Box<dyn Error>> {
    let needs_gpu = std::env::var("FASTATTN_REQUIRE_GPU").is_ok_and(|value| value == "1");
    let context = Context::new(match needs_gpu {
        true => Device::cuda(0),
        false => Device::default(),
    })?;
    let stream = Stream::new(&context)?;
    println!("device: {}", context.device_name()?);

    let (q, k, v) = (values(HEADS, 1), values(KEY_HEADS, 2), values(KEY_HEADS, 3));
    let expected = reference(&q, &k, &v);
    let upload = |data: &[f32], heads| {
        let host = Tensor::from_slice(data, &[1, TOKENS, heads, DIM])?;
        Buffer::from_tensor(&stream, Dtype::FLOAT16, host)
    };
    let q = upload(&q, HEADS)?;
    let (k, v) = (upload(&k, KEY_HEADS)?, upload(&v, KEY_HEADS)?);

    let options = AttentionOptions { causal: true, ..Default::default() };
    let out = fastattn::attention(&stream, q.view(), k.view(), v.view(), &options)?;
    compare("attention", &out, &expected)?;

    // A loop would instead keep its plan, its output and its workspace.
    let desc =
        Desc { dtype: Dtype::FLOAT16, head_dim: DIM as i32, causal: true, ..Default::default() };
    let plan = Plan::new(&context, &desc)?;
    let mut out = Buffer::zeros(&stream, Dtype::FLOAT16, &q.view().shape())?;
    compare("zeros", &out, &vec![0.0; expected.len()])?;
    let mut args = ForwardArgs {
        q: q.view(),
        k: k.view(),
        v: v.view(),
        out: out.view_mut(),
        ..Default::default()
    };
    let bytes = plan.forward_workspace_size(&args)? as usize;
    let mut workspace = Buffer::zeros(&stream, Dtype::UINT8, &[bytes])?;
    args.workspace = workspace.view_mut();
    let kernel = plan.forward_kernel_name(&args)?;
    plan.forward(&stream, &args)?;
    compare(kernel, &out, &expected)
}
