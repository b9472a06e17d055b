# The extension, with a stand-in for CUDA.jl whose device 0 is the CPU.
const Extension = Base.get_extension(FastAttn, :FastAttnCUDAExt)
Extension.CONTEXTS[0] = Context(:cpu)

@testset "CuArrays" begin
    task_stream, other_stream = Stream(CUDA.stream()), CUDA.CuStream(Ptr{Cvoid}(8))
    plan = Softmax.Plan(task_stream.context; dtype = Float32)

    @testset "attention gives another" begin
        q, v = rand(Float32, 4, 2, 3, 1), rand(Float32, 6, 2, 3, 1)
        out = attention(CuArray(q), CuArray(q), CuArray(v); causal = true)
        @test out isa CuArray{Float32,4}
        @test Array(out) == attention(q, q, v; causal = true)
        heads_first(x) = PermutedDimsArray(x, (1, 3, 2, 4))
        x, y = heads_first(CuArray(q)), heads_first(q)
        @test Array(attention(x, x, x)) == attention(y, y, y)
    end

    @testset "views pass by their strides" begin
        whole = rand(Float32, 4, 6, 5)
        for part in (
            x -> view(x, 2:3, 2:2:6, 4),
            x -> view(x, 2, 3, 4),
            x -> view(x, 1:0, :, 2),
            x -> PermutedDimsArray(view(x, :, 3:4, 2:5), (3, 1, 2)),
            x -> view(PermutedDimsArray(x, (3, 1, 2)), 2:4, 3, 2:5),
            x -> view(x, 7:20),
            x -> view(reinterpret(Int16, x), 3:8, 2, 2:3),
        )
            @test Array(DeviceArray(task_stream, part(CuArray(whole)))) == part(whole)
        end
        @test_throws "no strides" Tensor(view(CuArray(whole), [1, 3], :, :))
        @test_throws "not a strided view" Tensor(transpose(CuArray(whole[:, :, 1])))
    end

    @testset "the device is the array's" begin
        absent = FastAttn.cuda_device_count()
        Extension.CONTEXTS[absent + 1] = Context(context.handle, Raw.DEVICE_CUDA, absent + 1)
        raw = Tensor(CuArray([1.0]; ordinal = absent + 1)).raw
        @test (raw.device_kind, raw.device_ordinal) == (Raw.DEVICE_CUDA, absent + 1)
        @test_throws "NO_DEVICE" Tensor(CuArray([1.0]; ordinal = absent + 2))
    end

    @testset "a task keeps its handle" begin
        @test Stream(CUDA.stream()).handle === task_stream.handle
        @test fetch(@async Stream(CUDA.stream())).handle !== task_stream.handle
        renewed = @async (finalize(Stream(CUDA.stream())); Stream(CUDA.stream()))
        @test FastAttn.is_live(fetch(renewed))
    end

    @testset "each use is announced, and is on the task's stream" begin
        x = CuArray(zeros(Float32, 2))
        args = Softmax.ForwardArgs(; x, out = x)
        graph = FastAttn.Graph(() -> Softmax.forward!(plan, task_stream, args), task_stream)
        for use in (() -> Softmax.forward!(plan, task_stream, args), () -> FastAttn.launch(graph))
            x.memory .= x.requests = 0
            use()
            @test Array(x) == [0.5, 0.5]
            @test x.requests > 0
            @test_throws "must be Stream(CUDA.stream())" CUDA.stream!(use, other_stream)
        end
        x.memory = zeros(Float32, 1)
        @test_throws "x has been resized" Softmax.forward!(plan, task_stream, args)
        @test_throws "has been resized" FastAttn.launch(graph)
    end

    @testset "a tensor described by hand is unchecked" begin
        x = CuArray(zeros(Float32, 2))
        tensor = Tensor(Tensor(x.memory).raw, x)
        CUDA.stream!(other_stream) do
            Softmax.forward!(plan, task_stream; x = tensor, out = tensor)
        end
        @test Array(x) == [0.5, 0.5]
    end
end
