# Each kind of field and call, on the CPU. The kernels are tested in C++.
using FastAttn, Test
using FastAttn: Raw

pushfirst!(LOAD_PATH, joinpath(@__DIR__, "stand_in"))
using CUDA: CUDA, CuArray

const PACKAGE = pkgdir(FastAttn)
const context = Context(:cpu)
const stream = Stream(context)

tokens(values...) = reshape(Float32[values...], 1, 1, :, 1)

@testset "FastAttn" begin
    @testset "the library describes itself" begin
        @test FastAttn.version() == pkgversion(FastAttn)
        @test FastAttn.device_name(context) == "CPU"
        @test FastAttn.backend(context) == Raw.BACKEND_CPU
        @test FastAttn.native(Stream(context, C_NULL)) == C_NULL
        @test_throws "NO_DEVICE" Context(:cuda; ordinal = FastAttn.cuda_device_count())
        @test_throws "device is :tpu" Context(:tpu)
    end

    @testset "layouts match the ABI listing" begin
        listing = read(joinpath(PACKAGE, "../abi.txt"), String)
        structs = collect(eachmatch(r"^struct (\w+) size (\d+)"m, listing))
        @test !isempty(structs)
        # No struct has padding, so a field of the wrong width changes the size.
        for (name, bytes) in structs
            @test sizeof(getproperty(Raw, Symbol(name))) == parse(Int, bytes)
        end
    end

    @testset "attention" begin
        q, v = tokens(1, 1, 1), tokens(1, 3, 8)
        # A scale of 0 is not the default, and gives the mean of the visible values.
        @test attention(q, v, v; scale = 0, causal = true) ≈ tokens(1, 2, 4)
        @test attention(q, v, v; scale = 0, window = (0, 1)) ≈ tokens(2, 5.5, 8)
        @test attention(q, v, v; scale = 0, key_mask = Bool[1; 1; 0;;]) ≈ tokens(2, 2, 2)
        blocks = (block_mask = reshape(Bool[1, 0, 0, 1], 2, 2, 1, 1), block_size_q = 2,
            block_size_k = 2)
        @test attention(q, v, v; scale = 0, blocks...) ≈ tokens(2, 2, 8)
        @test_throws "dropout_p" attention(q, v, v; dropout_p = 2)
        ragged, offsets = reshape(v, 1, 1, 3), Int32[0, 4]
        @test_throws "BAD_DATA" attention(
            ragged, ragged, ragged; offsets_q = offsets, offsets_k = offsets)
    end

    @testset "values have their own head size" begin
        q, v = tokens(0, 0), reshape(Float32[1, 2, 5, 8], 2, 1, 2, 1)
        @test attention(q, q, v) ≈ reshape([3, 5, 3, 5], 2, 1, 2, 1)
        @test size(attention((DeviceArray(stream, x) for x in (q, q, v))...)) == (2, 1, 2, 1)
    end

    @testset "rotary" begin
        plan = Attention.Plan(context; dtype = Float32, head_dim = 4)
        x = reshape(Float32[1, 0, 0, 2], 4, 1, 1, 1)
        function rotate(; flags...)
            cos, sin = zeros(Float32, 2, 1), ones(Float32, 2, 1)
            Attention.rotary!(plan, stream; x, out = x, cos, sin, flags...)
            return vec(x)
        end
        @test rotate() == [0, -2, 1, 0]
        @test rotate(inverse = true) == [1, 0, 0, 2]
        @test rotate(interleaved = true) == [0, 1, -2, 0]
    end

    @testset "a latent FP8 cache serves drafts" begin
        plan = Attention.Plan(context; dtype = Float32, head_dim = 2, head_dim_v = 1)
        k_cache, k_scale = DeviceArray(stream, Raw.DTYPE_FLOAT8_E4M3, (2, 1, 3, 1)), Float32[2]
        # A quarter turn makes the keys (2, 0), (4, 0) and (8, 0), and the scale halves those.
        Attention.cache_append!(plan, stream; k = reshape(Float32[0, -2, 0, -4, 0, -8], 2, 1, 3),
            k_cache, slots = Int32[0, 1, 2], k_scale, cos = Float32[0;;], sin = Float32[1;;],
            positions = zeros(Int32, 3))
        @test vec(Array(k_cache)) == [1, 0, 2, 0, 4, 0]
        out, v_cache = tokens(0, 0, 0), FastAttn.channels(k_cache, 1)
        fields = (; q = zeros(Float32, 2, 1, 3, 1), k_cache, v_cache, out, page_table = Int32[0;;],
            lengths_k = Int32[3], k_scale, v_scale = k_scale, batch_invariant = true,
            mask = reshape(Bool[1, 0, 0, 1, 1, 0, 1, 0, 1], 3, 3, 1))
        Attention.paged!(plan, stream; fields...)
        @test out ≈ tokens(2, 3, 5)
        @test_throws "count is 3" FastAttn.channels(k_cache, 3)
        finalize(k_cache)
        @test_throws "finalized" copy!(stream, out, v_cache)
    end

    @testset "strides" begin
        whole = rand(Float32, 4, 6, 2, 1)
        x = PermutedDimsArray(view(whole, :, 2:2:6, :, :), (1, 3, 2, 4))
        copied = Array(x)
        @test attention(x, x, x) ≈ attention(copied, copied, copied)
        @test_throws "negative stride" attention(view(copied, 4:-1:1, :, :, :), x, x)
        @test_throws "no strides" Tensor(trues(2))
        @test_throws "no strides" Tensor(view(whole, [1, 3, 2]))
        @test_throws "element type" Tensor([1im])
        @test_throws "at most 6" Tensor(zeros(1, 1, 1, 1, 1, 1, 1))
    end

    @testset "device arrays and finalizers" begin
        array = DeviceArray(Stream(Context(:cpu)), Float32[1 2; 3 4]; dtype = Raw.DTYPE_BFLOAT16)
        GC.gc(false)
        @test Array(array) == [1 2; 3 4]
        @test Array(DeviceArray(stream, Int32, (0, 2))) == zeros(0, 2)
        @test_throws "too large" DeviceArray(stream, Float32, (2^32, 2^32))
        finalize(array)
        @test_throws "finalized" Array(array)
        other = Stream(context)
        finalize(other)
        @test_throws "INVALID_HANDLE" synchronize(other)
    end

    @testset "bare addresses" begin
        plan = Softmax.Plan(context; dtype = Float32)
        function draw(rng, workspace = nothing)
            x = zeros(Float32, 64)
            Softmax.forward!(plan, stream; x, out = x, dropout_p = 0.5, rng, workspace)
            return x
        end
        @test draw(Rng(offset_pointer = UInt64[5])) == draw(Rng(offset = 5)) != draw(Rng())
        @test_throws "64-bit" draw(Rng(offset_pointer = UInt8[5]))
        @test_throws "contiguous" draw(Rng(), view(zeros(UInt8, 8), 1:2:8))
    end

    @testset "staged" begin
        plan = Staged.Plan(context; dtype = Float32, head_dim = 1)
        scores = zeros(Float32, 2, 1, 1, 1)
        args = Staged.ScoresForwardArgs(; q = tokens(2), k = tokens(3, 5), scores)
        Staged.scores_forward!(plan, stream, args)
        @test vec(scores) == [6, 10]
        @test startswith(Staged.scores_forward_kernel_name(plan, args), "cpu")
    end

    @testset "block-sparse" begin
        layout, places = zeros(Bool, 2, 2, 1), zeros(Int32, 2, 3, 1)
        Blocksparse.pattern_local!(; layout, causal = true, window = 1)
        plan = Blocksparse.Plan(context; layout, block_size = 8)
        Blocksparse.coordinates!(plan, places)
        @test Blocksparse.blocks(plan) == 3
        @test vec(places) == [0, 0, 1, 0, 1, 1]
    end

    @testset "transducer" begin
        # One frame and one label have one alignment, of two steps with probability 1/2.
        plan, logits = Transducer.Plan(context; dtype = Float32), zeros(Float32, 2, 2, 1, 1)
        costs, lengths = Float32[0], Int32[1]
        fields = (; logits, costs, labels = Int32[1;;], frame_lengths = lengths,
            label_lengths = lengths)
        bytes = Transducer.loss_forward_saved_size(plan; fields...)
        saved = DeviceArray(stream, UInt8, (bytes,))
        forward = Transducer.LossForwardArgs(; fields..., saved)
        Transducer.loss_forward!(plan, stream, forward)
        Transducer.loss_backward!(plan, stream; forward, dlogits = logits)
        @test costs ≈ [log(4)]
        @test vec(logits) ≈ [0.5, -0.5, -0.5, 0.5]
    end

    @testset "TDT" begin
        # Each step has probability 1/6. Two paths have two steps, and two have three.
        plan, costs = Transducer.Plan(context; dtype = Float32), Float32[0]
        fields = (; logits = zeros(Float32, 5, 2, 2, 1), costs, labels = Int32[1;;],
            frame_lengths = Int32[2], label_lengths = Int32[1])
        Transducer.tdt_loss_forward!(plan, stream; fields..., durations = 0:2)
        @test costs ≈ [-log(2 / 36 + 2 / 216)]
        @test_throws "durations_count is 17" Transducer.tdt_loss_forward!(plan, stream; fields...,
            durations = 0:16)
    end

    @testset "a graph repeats its calls" begin
        from, to = DeviceArray(stream, Float32[1, 2]; dtype = Float16), zeros(Float32, 2)
        @test_throws "stream is capturing" FastAttn.Graph(() -> synchronize(stream), stream)
        graph = FastAttn.Graph(() -> copyto!(to, from), stream)
        @test to == [0, 0]
        copyto!(from, Float32[3, 4])
        FastAttn.launch(graph)
        @test to == [3, 4]
        finalize(from)
        @test_throws "has been finalized" FastAttn.launch(graph)
    end

    @testset "RWKV" begin
        plan, y = Rwkv.Plan(context; dtype = Float32), zeros(Float32, 2)
        mx, rx, my, ry = (zeros(Float32, 2) for _ in 1:4)
        matrix = Rwkv.Matrix(; weight = zeros(UInt8, 2, 2), mx, rx, my, ry)
        Rwkv.quantize!(plan, stream; weight = Float32[1 0; 0 1], quantized = matrix)
        Rwkv.mm8_one!(plan, stream; x = Float32[1, 0], matrix, y)
        @test y ≈ [255.5, 0.5] / 256
    end

    @testset "an RWKV-7 layer" begin
        plan, x = Rwkv.Plan(context; dtype = Float32), reshape(Float32[1, -1], 2, 1)
        on, off = ones(Float32, 2), zeros(Float32, 2)
        down, up, state = zeros(Float32, 1, 2), ones(Float32, 2, 1), zeros(Float32, 2, 2, 1, 1)
        same = Rwkv.Matrix(; weight = Float32[1 0; 0 1])
        shared = (; x, out = x, ln_weight = on, ln_bias = off, x_k = off, key = same, value = same)
        Rwkv.att7_one!(plan, stream; shared..., receptance = same, output = same,
            x_r = off, x_w = off, x_v = off, x_a = off, x_g = off,
            w0 = off, w1 = down, w2 = up, a0 = off, a1 = down, a2 = up, g1 = down, g2 = up,
            k_k = off, k_a = off, r_k = up, ln_x_weight = on, ln_x_bias = off, state_out = state)
        Rwkv.ffn7_seq!(plan, stream; shared..., offsets = Int32[0, 1])
        # r = k = v = x. att7 adds (1 + a bonus of 2) * a gate of 1/2 of it, and ffn7 relu(x)^2.
        @test vec(x) ≈ [3.5, -2.5] atol = 1e-3
        @test vec(state) ≈ [1, -1, -1, 1] atol = 1e-3
    end

    @testset "WKV-7" begin
        token(values...) = reshape(Float32[values...], :, 1, 1, 1)
        plan, y = Rwkv.Plan(context; dtype = Float32), token(0, 0)
        state = reshape(Float32[1, 2, 3, 4], 2, 2, 1, 1)  # axes are reversed: (key, value, H, B)
        Rwkv.wkv7_forward!(plan, stream; r = token(1, 1), k = token(0, 1), v = token(1, 2),
            log_decay = log.(token(0.75, 0.625)), a = token(-1, 0), b = token(0.5, 0), y, state,
            state_out = state)
        @test y ≈ token(2.5, 5.25)
        @test vec(state) ≈ [0.25, 2.25, 0.75, 4.5]
    end

    @testset "the delta rule and its convolution" begin
        token(values...) = reshape(Float32[values...], :, 1, 1, 1)
        plan, y = Recurrence.Plan(context; dtype = Float32), token(0, 0)
        state = reshape(Float32[1, 2, 3, 4], 2, 2, 1, 1)
        Recurrence.delta_rule_forward!(plan, stream; q = token(1, 1), k = token(0, 1),
            v = token(1, 2), log_decay = log.(token(0.5, 0.25)), beta = fill(0.5f0, 1, 1, 1), y,
            state, state_out = state, scale = 1)
        @test y ≈ token(1.25, 3)
        @test vec(state) ≈ [0.5, 0.75, 1.5, 1.5]

        y, state = zeros(Float32, 1, 1, 1), reshape(Float32[10, 20], 1, 2, 1)
        Recurrence.short_conv_forward!(plan, stream; x = ones(Float32, 1, 1, 1),
            weight = Float32[1; 2; 3;;], y, state, state_out = state, silu = false)
        @test vec(y) == [53]
        @test vec(state) == [20, 1]
    end

    include("cuda.jl")

    @testset "the example and the manual check themselves" begin
        Base.include(Module(), joinpath(PACKAGE, "examples/attention.jl"))
        manual = read(joinpath(PACKAGE, "../../docs/guide/julia.md"), String)
        snippets = collect(eachmatch(r"^```julia\n(.*?)^```"ms, manual))
        @test !isempty(snippets)
        foreach(snippet -> include_string(Module(), snippet[1], "julia.md"), snippets)
    end
end
