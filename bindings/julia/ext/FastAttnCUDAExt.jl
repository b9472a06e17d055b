"Lets calls take CUDA.jl's arrays as they are, in order with its own work."
module FastAttnCUDAExt

using CUDA: CUDA, CuArray, CuStream
using FastAttn: FastAttn, Call, Context, Stream, Tensor, describe, is_live, native, refuse

const CONTEXTS_LOCK = ReentrantLock()
const CONTEXTS = Dict{Int,Context}()

function context_for(device)
    ordinal = CUDA.deviceid(device)
    @lock CONTEXTS_LOCK begin
        if !haskey(CONTEXTS, ordinal) || !is_live(CONTEXTS[ordinal])
            CONTEXTS[ordinal] = Context(:cuda; ordinal)
        end
        return CONTEXTS[ordinal]
    end
end

# A fault waits on the handle whose call caused it, so a task gets the same handle every time.
function FastAttn.Stream(stream::CuStream)
    context, handle = context_for(CUDA.device()), Ptr{Cvoid}(stream.handle)
    streams, key = task_local_storage(), (Stream, context.handle, handle)
    if !haskey(streams, key) || !is_live(streams[key])
        streams[key] = Stream(context, handle; parent = stream)
    end
    return streams[key]::Stream
end

FastAttn.stream_for(::CuArray) = Stream(CUDA.stream())
FastAttn.output_like(storage::CuArray, q, dims) = similar(storage, eltype(q), dims)

"The first element's address. For most views, `pointer` would ask for one on the host."
address(array::CuArray) = reinterpret(Ptr{Cvoid}, pointer(array))
address(array::Union{PermutedDimsArray,Base.ReshapedArray,Base.ReinterpretArray}) =
    address(parent(array))
address(array) = refuse("a $(typeof(array)) is not a strided view: copy it with CuArray")

function address(array::SubArray)
    whole = parent(array)
    skipped = map((index, step) -> (first(index) - 1) * step, parentindices(array), strides(whole))
    return address(whole) + sum(skipped; init = 0) * sizeof(eltype(whole))
end

"The parent of a `CuArray`'s tensor, with the address and length that the tensor was made from."
struct Borrowed
    storage::CuArray
    address::Ptr{Cvoid}
    length::Int
end

function FastAttn.strided_tensor(storage::CuArray, array, steps)
    context = context_for(CUDA.device(storage))
    raw = describe(address(array), eltype(array), context.kind, context.ordinal, size(array), steps)
    return Tensor(raw, Borrowed(storage, address(storage), length(storage)))
end

# CUDA.jl takes a request for an array's pointer to mean that the task's stream is about to use it:
# it waits for any other stream that has, and orders later reads and the release after this one. So
# every call must ask again, and must be on that stream.
function FastAttn.claim(call::Call, field, borrowed::Borrowed)
    isnothing(call.stream) && return nothing
    if native(call.stream) != CUDA.stream().handle
        refuse("$(call.name): $field is a CuArray, so the stream must be Stream(CUDA.stream())")
    end
    storage = borrowed.storage
    if address(storage) != borrowed.address || length(storage) < borrowed.length
        refuse("$(call.name): $field has been resized since its tensor was made")
    end
    return nothing
end

end
