//! Each kind of field and call, and each check that safety needs. The kernels are tested in C++.

// `with!` adds the defaults even where every field is given.
#![allow(clippy::needless_update)]

use fastattn::*;

type Outcome = Result<()>;

/// A struct's other fields at their defaults.
macro_rules! with {
    ($($path:ident)::+ { $($name:ident: $value:expr),* $(,)? }) => {
        $($path)::+ { $($name: $value,)* ..Default::default() }
    };
}

fn stream() -> Stream {
    Stream::new(&Context::new(Device::CPU).unwrap()).unwrap()
}

fn input<'a, T: Element>(data: &'a [T], shape: &[usize]) -> Tensor<'a> {
    Tensor::from_slice(data, shape).unwrap()
}

fn output<'a, T: Element>(data: &'a mut [T], shape: &[usize]) -> TensorMut<'a> {
    TensorMut::from_slice(data, shape).unwrap()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, text: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.status, Status::INVALID_ARGUMENT, "{error}");
    assert!(error.message.contains(text), "{error}");
}

#[track_caller]
fn assert_close(given: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(given.len(), expected.len());
    let close = |(a, b): (&f32, &f32)| (a - b).abs() <= tolerance;
    assert!(given.iter().zip(expected).all(close), "{given:?}");
}

fn softmax_plan(stream: &Stream) -> softmax::Plan {
    let desc = with!(softmax::Desc { dtype: Dtype::FLOAT32 });
    softmax::Plan::new(stream.context(), &desc).unwrap()
}

#[test]
fn the_library_describes_itself() -> Outcome {
    let (major, minor, patch) = version();
    assert_eq!(format!("{major}.{minor}.{patch}"), env!("CARGO_PKG_VERSION"));
    let stream = stream();
    assert_eq!(stream.context().device_name()?, "CPU");
    assert_eq!(stream.context().backend()?, Backend::CPU);
    assert!(stream.native()?.is_null());
    let absent = Context::new(Device::cuda(cuda_device_count()?)).unwrap_err();
    assert_eq!(absent.status.name(), "FASTATTN_ERROR_NO_DEVICE");
    Ok(())
}

#[test]
fn views_stay_inside_their_memory() -> Outcome {
    let data = [0f32; 6];
    assert_refused(Tensor::from_slice(&data, &[7]), "has 7 elements");
    assert_refused(Tensor::from_slice(&data, &[1; 7]), "at most 6");
    assert_refused(Tensor::from_slice(&data, &[1 << 32; 2]), "too large");
    let view = input(&data, &[6]);
    assert_eq!(view.strided(1, &[2, 2], &[3, 1])?.shape(), [2, 2]);
    assert_eq!(view.strided(6, &[0], &[9])?.shape(), [0]);
    assert_refused(view.strided(2, &[2, 2], &[3, 1]), "reach past");
    assert_refused(view.strided(7, &[0], &[1]), "reach past");
    assert_refused(view.strided(usize::MAX, &[2], &[1]), "reach past");
    assert_refused(view.strided(0, &[5], &[1 << 62]), "reach past");
    assert_refused(view.strided(0, &[2], &[usize::MAX]), "below 2^63");
    assert_refused(view.strided(0, &[2], &[]), "an entry for each");
    let tail = view.strided(4, &[2], &[1])?;
    assert_refused(tail.strided(0, &[3], &[1]), "reach past");
    assert_refused(Tensor::default().strided(0, &[], &[]), "reach past");
    Ok(())
}

#[test]
fn slices_hold_the_bits_of_any_type() -> Outcome {
    let stream = stream();
    // 1 and 3 in each type, whose mean is 2.
    for (dtype, bits) in
        [(Dtype::FLOAT16, [0x3c00u16, 0x4200]), (Dtype::BFLOAT16, [0x3f80, 0x4040])]
    {
        let (shape, mut result) = ([1, 2, 1, 1], [0u16; 2]);
        let x = Tensor::from_bits(&bits, dtype, &shape)?;
        let out = TensorMut::from_bits(&mut result, dtype, &shape)?;
        let desc = with!(attention::Desc { dtype: dtype, head_dim: 1 });
        let args = with!(attention::ForwardArgs { q: x, k: x, v: x, out: out, scale: Some(0.) });
        attention::Plan::new(stream.context(), &desc)?.forward(&stream, &args)?;
        assert_eq!(result, [0x4000; 2]);
    }

    #[repr(align(2))]
    struct Aligned([u8; 5]);
    let bytes = &Aligned([0x80, 0x3f, 0x40, 0x40, 0]);
    let halves = |range: std::ops::Range<usize>, count| {
        Tensor::from_bits(&bytes.0[range], Dtype::BFLOAT16, &[count])
    };
    let copied = Buffer::from_tensor(&stream, Dtype::FLOAT32, halves(0..4, 2)?)?;
    assert_eq!(copied.to_vec::<f32>()?, [1., 3.]);
    assert_eq!(halves(1..1, 0)?.shape(), [0]);
    assert_refused(halves(0..4, 2)?.strided(1, &[2], &[1]), "reach past");
    assert_refused(halves(0..5, 2), "2 elements of 2 bytes, but data has 5");
    assert_refused(halves(1..5, 2), "aligned to 2 bytes");
    assert_refused(Tensor::from_bits(&[0f32], Dtype::FLOAT16, &[2]), "elements of 4 bytes");
    assert_refused(Tensor::from_bits(&[0u16], Dtype::FLOAT32, &[1]), "elements of 2 bytes");
    assert_refused(Tensor::from_bits(&[0u8], Dtype(99), &[1]), "99");
    assert_refused(Tensor::from_bits(&[0u8], Dtype::ABSENT, &[1]), "dtype");
    Ok(())
}

#[test]
fn an_address_makes_a_view() -> Outcome {
    let data = [1f32, 2., 3., 4.];
    let view = |device| unsafe {
        Tensor::from_address(device, data.as_ptr() as u64, Dtype::FLOAT32, &[4])
    };
    let odd = view(Device::CPU)?.strided(1, &[2], &[2])?;
    assert_eq!(Buffer::from_tensor(&stream(), Dtype::FLOAT32, odd)?.to_vec::<f32>()?, [2., 4.]);
    assert_refused(view(Device::CPU)?.strided(2, &[2], &[2]), "reach past");
    assert_eq!(view(Device::cuda(3))?.device(), Device::cuda(3));
    assert_refused(view(Device::default()), "device");
    Ok(())
}

#[test]
fn buffers_start_at_zero_and_convert() -> Outcome {
    let stream = stream();
    for count in [0, 1, 1000] {
        drop(Buffer::from_slice(&stream, &vec![7u16; count], &[count])?);
        let zeros = Buffer::zeros(&stream, Dtype::INT16, &[count])?;
        assert_eq!(zeros.to_vec::<i16>()?, vec![0; count]);
    }
    let transposed = input(&[1f32, 2., 3., 4.], &[4]).strided(0, &[2, 2], &[1, 2])?;
    let halves = Buffer::from_tensor(&stream, Dtype::BFLOAT16, transposed)?;
    assert_refused(Buffer::zeros(&stream, Dtype(99), &[1]), "99");
    drop(stream);
    assert_eq!(halves.to_vec::<Bf16>()?[0], Bf16(0x3f80));
    let given = std::thread::spawn(move || halves.to_vec::<f32>()).join();
    assert_eq!(given.unwrap()?, [1., 3., 2., 4.]);
    Ok(())
}

#[test]
fn a_buffer_serves_one_stream() -> Outcome {
    let first = stream();
    let (second, plan) = (Stream::new(first.context())?, softmax_plan(&first));
    let in_place = |buffer: &mut Buffer| {
        let x = buffer.view_mut();
        plan.forward(&second, &with!(softmax::ForwardArgs { x: x.as_input(), out: x }))
    };
    let mut buffer = Buffer::zeros(&first, Dtype::FLOAT32, &[2])?;
    assert_refused(in_place(&mut buffer), "softmax_forward: x is a buffer of another");
    assert_refused(buffer.move_to(&stream()), "context");
    buffer.move_to(&second)?;
    in_place(&mut buffer)?;
    assert_eq!(buffer.to_vec::<f32>()?, [0.5, 0.5]);
    Ok(())
}

#[test]
fn bare_addresses_are_checked() -> Outcome {
    let stream = stream();
    let plan = softmax_plan(&stream);
    let draw = |rng: Rng, workspace: TensorMut| {
        let mut out = [0f32; 64];
        let args = with!(softmax::ForwardArgs {
            x: input(&[0f32; 64], &[64]),
            out: output(&mut out, &[64]),
            dropout_p: 0.5,
            rng: rng,
            workspace: workspace,
        });
        plan.forward(&stream, &args).map(|()| out)
    };
    let (none, pointing) = (TensorMut::default(), |to| with!(Rng { offset_pointer: to }));
    let fifth = draw(with!(Rng { offset: 5 }), none)?;
    assert_eq!(draw(pointing(input(&[5u64], &[])), none)?, fifth);
    assert_ne!(draw(Rng::default(), none)?, fifth);
    assert_refused(draw(pointing(input(&[5u8], &[1])), none), "64-bit");
    assert_refused(draw(pointing(input(&[0u64; 0], &[0])), none), "64-bit");

    let mut memory = Buffer::zeros(&stream, Dtype::UINT8, &[256])?;
    let repeated = memory.view_mut().strided(0, &[4096], &[0])?;
    assert_refused(draw(Rng::default(), repeated), "workspace must be contiguous");
    let mut elsewhere = memory.view_mut().as_raw();
    elsewhere.device_kind = sys::FASTATTN_DEVICE_CUDA;
    let elsewhere = unsafe { TensorMut::from_raw(elsewhere) };
    assert_refused(draw(Rng::default(), elsewhere), "but the stream is on");
    Ok(())
}

#[test]
fn attention_takes_its_options() -> Outcome {
    let stream = stream();
    let (ones, v) = (input(&[1f32; 3], &[1, 3, 1, 1]), input(&[1f32, 3., 8.], &[1, 3, 1, 1]));
    let run = |options| attention(&stream, ones, v, v, &options)?.to_vec::<f32>();
    // A scale of 0 is not the default, and gives the mean of the visible values.
    let flat = with!(AttentionOptions { scale: Some(0.) });
    assert_close(&run(flat)?, &[4.; 3], 1e-6);
    assert_close(&run(AttentionOptions { causal: true, ..flat })?, &[1., 2., 4.], 1e-6);
    let window = Some((0, 1));
    assert_close(&run(AttentionOptions { window, ..flat })?, &[2., 5.5, 8.], 1e-6);
    let key_mask = input(&[1u8, 1, 0], &[1, 3]);
    assert_close(&run(AttentionOptions { key_mask, ..flat })?, &[2.; 3], 1e-6);
    assert_refused(run(AttentionOptions { dropout_p: 2., ..flat }), "dropout_p");

    let (ragged, offsets) = (v.strided(0, &[3, 1, 1], &[1; 3])?, input(&[0, 4], &[2]));
    let options = with!(AttentionOptions { offsets_q: offsets, offsets_k: offsets });
    let fault = attention(&stream, ragged, ragged, ragged, &options).unwrap_err();
    assert_eq!(fault.status, Status::BAD_DATA);
    Ok(())
}

#[test]
fn attention_takes_a_block_mask() -> Outcome {
    let stream = stream();
    let desc = with!(attention::Desc { dtype: Dtype::FLOAT32, head_dim: 1 });
    let (zeros, v) = (input(&[0f32; 3], &[1, 3, 1, 1]), input(&[1f32, 3., 8.], &[1, 3, 1, 1]));
    let mut out = [0f32; 3];
    let args = with!(attention::ForwardArgs {
        q: zeros,
        k: zeros,
        v: v,
        out: output(&mut out, &[1, 3, 1, 1]),
        block_mask: input(&[1u8, 0, 0, 1], &[1, 1, 2, 2]),
        block_size_q: 2,
        block_size_k: 2,
    });
    attention::Plan::new(stream.context(), &desc)?.forward(&stream, &args)?;
    assert_close(&out, &[2., 2., 8.], 1e-6);
    Ok(())
}

#[test]
fn values_have_their_own_head_size() -> Outcome {
    let (zeros, v) = (input(&[0f32; 2], &[1, 2, 1, 1]), input(&[1f32, 2., 5., 8.], &[1, 2, 1, 2]));
    let out = attention(&stream(), zeros, zeros, v, &AttentionOptions::default())?;
    assert_eq!(out.view().shape(), [1, 2, 1, 2]);
    assert_close(&out.to_vec::<f32>()?, &[3., 5., 3., 5.], 1e-6);
    Ok(())
}

#[test]
fn rotary_turns_in_place_and_back() -> Outcome {
    let (stream, mut data) = (stream(), [1f32, 0., 0., 2.]);
    let desc = with!(attention::Desc { dtype: Dtype::FLOAT32, head_dim: 4 });
    let plan = attention::Plan::new(stream.context(), &desc)?;
    let mut rotate = |interleaved, inverse| {
        let out = output(&mut data, &[1, 1, 1, 4]);
        let args = with!(attention::RotaryArgs {
            x: out.as_input(),
            out: out,
            cos: input(&[0f32; 2], &[1, 2]),
            sin: input(&[1f32; 2], &[1, 2]),
            interleaved: interleaved,
            inverse: inverse,
        });
        plan.rotary(&stream, &args).map(|()| data)
    };
    assert_eq!(rotate(false, false)?, [0., -2., 1., 0.]);
    assert_eq!(rotate(false, true)?, [1., 0., 0., 2.]);
    assert_eq!(rotate(true, false)?, [0., 1., -2., 0.]);
    Ok(())
}

#[test]
fn a_latent_fp8_cache_serves_drafts() -> Outcome {
    let (stream, mut stored, mut out) = (stream(), [F8E4M3(0x7f); 6], [0f32; 3]);
    let desc = with!(attention::Desc { dtype: Dtype::FLOAT32, head_dim: 2, head_dim_v: 1 });
    let plan = attention::Plan::new(stream.context(), &desc)?;
    let (cache, scale) = (output(&mut stored, &[1, 3, 1, 2]), input(&[2f32], &[1]));
    // A quarter turn makes the keys (2, 0), (4, 0) and (8, 0), and the scale halves those.
    let append = with!(attention::CacheAppendArgs {
        k: input(&[0f32, -2., 0., -4., 0., -8.], &[3, 1, 2]),
        k_cache: cache,
        slots: input(&[0, 1, 2], &[3]),
        k_scale: scale,
        cos: input(&[0f32], &[1, 1]),
        sin: input(&[1f32], &[1, 1]),
        positions: input(&[0; 3], &[3]),
    });
    plan.cache_append(&stream, &append)?;
    let paged = with!(attention::PagedArgs {
        q: input(&[0f32; 6], &[1, 3, 1, 2]),
        k_cache: cache.as_input(),
        v_cache: cache.as_input().strided(0, &[1, 3, 1, 1], &[6, 2, 2, 1])?,
        out: output(&mut out, &[1, 3, 1, 1]),
        page_table: input(&[0], &[1, 1]),
        lengths_k: input(&[3], &[1]),
        k_scale: scale,
        v_scale: scale,
        mask: input(&[1u8, 0, 0, 1, 1, 0, 1, 0, 1], &[1, 3, 3]),
        batch_invariant: true,
    });
    plan.paged(&stream, &paged)?;
    assert_close(&out, &[2., 3., 5.], 1e-6);
    assert_eq!([stored[0], stored[2], stored[4]], [0x38, 0x40, 0x48].map(F8E4M3));
    Ok(())
}

#[test]
fn staged_products_write_interleaved_outputs() -> Outcome {
    let (stream, mut both) = (stream(), [0f32; 2]);
    let desc = with!(staged::Desc { dtype: Dtype::FLOAT32, head_dim: 1 });
    let (packed, one) = (output(&mut both, &[2]), [1; 4]);
    let mut args = with!(staged::ScoresBackwardArgs {
        q: input(&[2f32], &one),
        k: input(&[3f32], &one),
        dscores: input(&[5f32], &one),
        dq: packed.strided(0, &one, &one)?,
        dk: packed.strided(1, &one, &one)?,
    });
    let plan = staged::Plan::new(stream.context(), &desc)?;
    plan.scores_backward(&stream, &args)?;
    args.dk = args.dq;
    assert_refused(plan.scores_backward(&stream, &args), "overlaps");
    assert_eq!(both, [15., 10.]);
    Ok(())
}

#[test]
fn blocksparse_layouts_are_made_on_the_host() -> Outcome {
    let (mut blocks, mut places) = ([9u8; 4], [0i32; 6]);
    let layout = output(&mut blocks, &[1, 2, 2]);
    let local = with!(blocksparse::PatternLocalArgs { layout: layout, causal: true, window: 1 });
    blocksparse::pattern_local(&local)?;
    let desc = with!(blocksparse::Desc { layout: layout.as_input(), block_size: 8 });
    let plan = blocksparse::Plan::new(stream().context(), &desc)?;
    assert_eq!(plan.blocks()?, 3);
    plan.coordinates(output(&mut places, &[1, 3, 2]))?;
    assert_eq!((blocks, places), ([1, 0, 1, 1], [0, 0, 1, 0, 1, 1]));
    Ok(())
}

#[test]
fn the_transducer_saves_for_backward() -> Outcome {
    let (stream, mut costs, mut dlogits) = (stream(), [0f32], [0f32; 4]);
    let desc = with!(transducer::Desc { dtype: Dtype::FLOAT32 });
    let plan = transducer::Plan::new(stream.context(), &desc)?;
    // One frame and one label have one alignment, of two steps with probability 1/2.
    let mut forward = with!(transducer::LossForwardArgs {
        logits: input(&[0f32; 4], &[1, 1, 2, 2]),
        labels: input(&[1], &[1, 1]),
        frame_lengths: input(&[1], &[1]),
        label_lengths: input(&[1], &[1]),
        costs: output(&mut costs, &[1]),
    });
    let bytes = plan.loss_forward_saved_size(&forward)? as usize;
    let mut saved = Buffer::zeros(&stream, Dtype::UINT8, &[bytes])?;
    forward.saved = saved.view_mut();
    plan.loss_forward(&stream, &forward)?;
    let backward = with!(transducer::LossBackwardArgs {
        forward: Some(&forward),
        dlogits: output(&mut dlogits, &[1, 1, 2, 2]),
    });
    plan.loss_backward(&stream, &backward)?;
    assert_close(&costs, &[4f32.ln()], 1e-6);
    assert_close(&dlogits, &[0.5, -0.5, -0.5, 0.5], 1e-6);
    Ok(())
}

#[test]
fn tdt_takes_a_slice_of_durations() -> Outcome {
    let (stream, mut costs) = (stream(), [0f32]);
    let desc = with!(transducer::Desc { dtype: Dtype::FLOAT32 });
    let plan = transducer::Plan::new(stream.context(), &desc)?;
    // Each step has probability 1/6. Two paths have two steps, and two have three.
    let mut args = with!(transducer::TdtLossForwardArgs {
        logits: input(&[0f32; 20], &[1, 2, 2, 5]),
        labels: input(&[1], &[1, 1]),
        frame_lengths: input(&[2], &[1]),
        label_lengths: input(&[1], &[1]),
        costs: output(&mut costs, &[1]),
        durations: &[0, 1, 2],
    });
    plan.tdt_loss_forward(&stream, &args)?;
    args.durations = &[1; 17];
    let error = plan.tdt_loss_forward(&stream, &args).unwrap_err();
    assert!(error.to_string().contains("durations_count is 17"));
    assert_close(&costs, &[-(2. / 36. + 2f32 / 216.).ln()], 1e-6);
    Ok(())
}

#[test]
fn rwkv_quantises_and_multiplies() -> Outcome {
    let (stream, mut bytes, mut scales, mut y) = (stream(), [0u8; 4], [0f32; 8], [0f32; 2]);
    let plan = rwkv::Plan::new(stream.context(), &with!(rwkv::Desc { dtype: Dtype::FLOAT32 }))?;
    let scales = output(&mut scales, &[8]);
    let [mx, rx, my, ry] = [0, 2, 4, 6].map(|start| scales.strided(start, &[2], &[1]).unwrap());
    let weight = output(&mut bytes, &[2, 2]);
    let args = with!(rwkv::QuantizeArgs {
        weight: input(&[1f32, 0., 0., 1.], &[2, 2]),
        quantized: Some(&rwkv::MatrixMut { weight, mx, rx, my, ry }),
    });
    plan.quantize(&stream, &args)?;
    let [weight, mx, rx, my, ry] = [weight, mx, rx, my, ry].map(TensorMut::as_input);
    let args = with!(rwkv::Mm8OneArgs {
        x: input(&[1f32, 1.], &[2]),
        matrix: Some(&rwkv::Matrix { weight, mx, rx, my, ry }),
        y: output(&mut y, &[2]),
    });
    assert!(plan.mm8_one_kernel_name(&args)?.starts_with("cpu"));
    plan.mm8_one(&stream, &args)?;
    // The identity becomes 255.5 / 256 on the diagonal and 0.5 / 256 off it.
    assert_close(&y, &[1., 1.], 1e-6);
    Ok(())
}

#[test]
fn an_rwkv7_layer_runs_in_place() -> Outcome {
    let (stream, mut x, mut v, mut state) = (stream(), [1f32, -1.], [0f32; 2], [0f32; 4]);
    let plan = rwkv::Plan::new(stream.context(), &with!(rwkv::Desc { dtype: Dtype::FLOAT32 }))?;
    let (ones, zeros) = (input(&[1f32; 2], &[2]), input(&[0f32; 2], &[2]));
    let (down, up) = (input(&[0f32; 2], &[2, 1]), input(&[1f32; 2], &[1, 2]));
    let identity = with!(rwkv::Matrix { weight: input(&[1f32, 0., 0., 1.], &[2, 2]) });
    let out = output(&mut x, &[1, 2]);
    let att = with!(rwkv::Att7OneArgs {
        x: out.as_input(),
        out: out,
        v_first_out: output(&mut v, &[1, 2]),
        ln_weight: ones,
        ln_bias: zeros,
        x_r: zeros,
        x_w: zeros,
        x_k: zeros,
        x_v: zeros,
        x_a: zeros,
        x_g: zeros,
        receptance: Some(&identity),
        key: Some(&identity),
        value: Some(&identity),
        output: Some(&identity),
        w0: zeros,
        w1: down,
        w2: up,
        a0: zeros,
        a1: down,
        a2: up,
        g1: down,
        g2: up,
        k_k: zeros,
        k_a: zeros,
        r_k: up,
        ln_x_weight: ones,
        ln_x_bias: zeros,
        state_out: output(&mut state, &[1, 1, 2, 2]),
    });
    plan.att7_one(&stream, &att)?;
    let ffn = with!(rwkv::Ffn7SeqArgs {
        x: out.as_input(),
        out: out,
        ln_weight: ones,
        ln_bias: zeros,
        x_k: zeros,
        key: Some(&identity),
        value: Some(&identity),
        offsets: input(&[0i32, 1], &[2]),
    });
    plan.ffn7_seq(&stream, &ffn)?;
    // r = k = v = x. att7 adds (1 + a bonus of 2) * a gate of 1/2 of it, and ffn7 relu(x)^2.
    assert_close(&x, &[3.5, -2.5], 1e-3);
    assert_close(&v, &[1., -1.], 1e-3);
    assert_close(&state, &[1., -1., -1., 1.], 1e-3);
    Ok(())
}

#[test]
fn wkv7_updates_its_state_in_place() -> Outcome {
    let (stream, mut state, mut y) = (stream(), [1f32, 2., 3., 4.], [0f32; 2]);
    let plan = rwkv::Plan::new(stream.context(), &with!(rwkv::Desc { dtype: Dtype::FLOAT32 }))?;
    let (token, log_decay) = ([1, 1, 1, 2], [0.75, 0.625].map(f32::ln));
    let state_out = output(&mut state, &[1, 1, 2, 2]);
    let args = with!(rwkv::Wkv7ForwardArgs {
        r: input(&[1f32, 1.], &token),
        k: input(&[0f32, 1.], &token),
        v: input(&[1f32, 2.], &token),
        log_decay: input(&log_decay, &token),
        a: input(&[-1f32, 0.], &token),
        b: input(&[0.5f32, 0.], &token),
        y: output(&mut y, &token),
        state: state_out.as_input(),
        state_out: state_out,
    });
    plan.wkv7_forward(&stream, &args)?;
    assert_close(&y, &[2.5, 5.25], 1e-6);
    assert_close(&state, &[0.25, 2.25, 0.75, 4.5], 1e-6);
    Ok(())
}

fn recurrence_plan(stream: &Stream) -> Result<recurrence::Plan> {
    recurrence::Plan::new(stream.context(), &with!(recurrence::Desc { dtype: Dtype::FLOAT32 }))
}

#[test]
fn the_delta_rule_updates_its_state_in_place() -> Outcome {
    let (stream, mut state, mut y) = (stream(), [1f32, 2., 3., 4.], [0f32; 2]);
    let (token, log_decay) = ([1, 1, 1, 2], [0.5, 0.25].map(f32::ln));
    let state_out = output(&mut state, &[1, 1, 2, 2]);
    let args = with!(recurrence::DeltaRuleForwardArgs {
        q: input(&[1f32, 1.], &token),
        k: input(&[0f32, 1.], &token),
        v: input(&[1f32, 2.], &token),
        log_decay: input(&log_decay, &token),
        beta: input(&[0.5f32], &[1, 1, 1]),
        y: output(&mut y, &token),
        state: state_out.as_input(),
        state_out: state_out,
        scale: Some(1.),
    });
    recurrence_plan(&stream)?.delta_rule_forward(&stream, &args)?;
    assert_close(&y, &[1.25, 3.], 1e-6);
    assert_close(&state, &[0.5, 0.75, 1.5, 1.5], 1e-6);
    Ok(())
}

#[test]
fn the_short_convolution_has_gradients() -> Outcome {
    let (stream, mut y, mut dx, mut dweight) = (stream(), [0f32], [0f32], [0f32; 3]);
    let plan = recurrence_plan(&stream)?;
    let forward = with!(recurrence::ShortConvForwardArgs {
        x: input(&[1f32], &[1, 1, 1]),
        weight: input(&[1f32, 2., 3.], &[1, 3]),
        state: input(&[10f32, 20.], &[1, 2, 1]),
        y: output(&mut y, &[1, 1, 1]),
        silu: false,
    });
    plan.short_conv_forward(&stream, &forward)?;
    let backward = with!(recurrence::ShortConvBackwardArgs {
        forward: Some(&forward),
        dy: input(&[2f32], &[1, 1, 1]),
        dx: output(&mut dx, &[1, 1, 1]),
        dweight: output(&mut dweight, &[1, 3]),
    });
    plan.short_conv_backward(&stream, &backward)?;
    assert_eq!((y, dx, dweight), ([53.], [6.], [20., 40., 2.]));
    Ok(())
}

#[test]
fn a_graph_repeats_its_calls() -> Outcome {
    let stream = stream();
    let mut from = Buffer::from_slice(&stream, &[1f32, 2.], &[2])?;
    let mut to = Buffer::zeros(&stream, Dtype::FLOAT16, &[2])?;
    let failed = unsafe { Graph::capture(&stream, || stream.synchronize()) };
    assert_eq!(failed.unwrap_err().status, Status::UNSUPPORTED);

    let graph = unsafe { Graph::capture(&stream, || stream.copy(to.view_mut(), from.view())) }?;
    assert_eq!(to.to_vec::<f32>()?, [0., 0.]);
    stream.copy(from.view_mut(), input(&[3f32, 4.], &[2]))?;
    graph.launch()?;
    assert_eq!(to.to_vec::<f32>()?, [3., 4.]);
    Ok(())
}
