const DTYPES = IdDict{Type,Dtype}(
    Float16 => DTYPE_FLOAT16, Float32 => DTYPE_FLOAT32, Float64 => DTYPE_FLOAT64,
    Int8 => DTYPE_INT8, Int16 => DTYPE_INT16, Int32 => DTYPE_INT32, Int64 => DTYPE_INT64,
    UInt8 => DTYPE_UINT8, UInt16 => DTYPE_UINT16, UInt32 => DTYPE_UINT32, UInt64 => DTYPE_UINT64,
    Bool => DTYPE_BOOL)
isdefined(Core, :BFloat16) && (DTYPES[Core.BFloat16] = DTYPE_BFLOAT16)

function Base.convert(::Type{Dtype}, T::Type)
    return get(() -> refuse("the element type is $T, which the library does not know"), DTYPES, T)
end

"""
    Tensor(array)
    Tensor(raw::Raw.fastattn_tensor, parent)

A view, which keeps `parent` alive. Calls make one from a `DeviceArray`, from a strided host array
or `CuArray` (which must not then be resized) or from `nothing`, which is absent. The second form
describes memory from elsewhere, unchecked.
"""
struct Tensor
    raw::Raw.fastattn_tensor
    parent::Any
end

Tensor(tensor::Tensor) = tensor
Tensor(::Nothing) = Tensor(Raw.fastattn_tensor(), nothing)
Base.convert(::Type{Tensor}, given) = Tensor(given)
Base.convert(::Type{Tensor}, given::Tensor) = given
Base.size(tensor::Tensor) = reverse(tensor.raw.shape[1:tensor.raw.rank])

"The array that holds the memory, beneath any views."
storage(array) = array
storage(array::AbstractArray) = parent(array) === array ? array : storage(parent(array))

function Tensor(array::AbstractArray)
    steps = try
        strides(array)
    catch failure
        failure isa Union{MethodError,ArgumentError} || rethrow()
        refuse("a $(typeof(array)) has no strides: copy it with Array")
    end
    return strided_tensor(storage(array), array, steps)
end

"An extension adds a method for its own kind of storage."
function strided_tensor(storage, array, steps)
    data = pointer(array)
    data isa Ptr || refuse("a $(typeof(array)) is not in host memory: describe it with Tensor")
    raw = describe(data, eltype(array), DEVICE_CPU, 0, size(array), steps)
    return Tensor(raw, array)
end

"""
    channels(array, count)

A view of the first `count` entries of the first axis, such as the values of a latent cache.
"""
function channels(array, count::Integer)
    whole = Tensor(array)
    raw, dims = whole.raw, size(whole)
    0 <= count <= get(dims, 1, -1) || refuse("count is $count, but the array's size is $dims")
    steps = reverse(raw.strides[1:raw.rank])
    part = (count, dims[2:end]...)
    return Tensor(describe(raw.data, raw.dtype, raw.device_kind, raw.device_ordinal, part, steps),
        whole.parent)
end

"Takes Julia's order of axes."
function describe(data, dtype, device_kind, device_ordinal, dims, steps)
    rank, limit = length(dims), Raw.FASTATTN_MAX_RANK
    rank <= limit || refuse("the size is $dims, but at most $limit axes are allowed")
    reversed(values) = ntuple(axis -> axis <= rank ? values[rank + 1 - axis] : 0, limit)
    return Raw.fastattn_tensor(;
        data, dtype, device_kind, device_ordinal, rank, shape = reversed(dims),
        strides = reversed(steps))
end

"A view of a DLPack `DLTensor`, whose memory lasts as long as `parent`."
function from_dlpack(dl_tensor::Ptr, parent)
    raw = GC.@preserve parent query(Raw.fastattn_tensor, Raw.fastattn_tensor_from_dlpack, dl_tensor)
    return Tensor(raw, parent)
end

"""
    DeviceArray(stream, array; dtype = eltype(array))
    DeviceArray(stream, dtype, dims)

Column-major memory on a stream's device: a converted copy of `array`, or uninitialised. `dtype` is
a Julia type or a `Raw.Dtype`. `Array` and `copyto!` read it back. Freeing it waits for the device.
"""
struct DeviceArray <: Owner
    handle::Handle
    stream::Stream
    raw::Raw.fastattn_tensor
end

function DeviceArray(stream::Stream, dtype::Union{Type,Dtype}, dims::Tuple{Vararg{Integer}})
    context, shape = stream.context, Int64[reverse(dims)...]
    # The library checks the extents, so that their product cannot overflow.
    layout(data) = query(Raw.fastattn_tensor, Raw.fastattn_tensor_contiguous, data,
        convert(Dtype, dtype), context.kind, context.ordinal, length(dims), shape)
    bytes = Raw.fastattn_dtype_size(layout(Ptr{Cvoid}(256)).dtype) * prod(shape)
    return adopt(stream, layout(query(Ptr{Cvoid}, Raw.fastattn_allocate, context, bytes)))
end

"Takes over a tensor whose memory the stream's context has allocated."
function adopt(stream::Stream, raw::Raw.fastattn_tensor)
    context = stream.context
    # If the context's finalizer has run first, the memory goes with the context's last handle.
    handle = Handle(raw.data, pointer -> is_live(context) && Raw.fastattn_free(context, pointer))
    return DeviceArray(handle, stream, raw)
end

function DeviceArray(stream::Stream, array::AbstractArray; dtype = eltype(array))
    call = Call("upload", stream)
    source, code = Ref(lower_tensor(call, :array, Tensor(array))), convert(Dtype, dtype)
    raw = GC.@preserve call query(Raw.fastattn_tensor, Raw.fastattn_upload, stream, source, code)
    return adopt(stream, raw)
end

Tensor(array::DeviceArray) = Tensor(array.raw, array)
Base.size(array::DeviceArray) = size(Tensor(array))
Base.show(io::IO, array::DeviceArray) = print(io, "DeviceArray(", array.raw.dtype, size(array), ")")
is_live(array::DeviceArray) =
    array.handle.pointer == array.raw.data && is_live(array.stream.context)

"Julia cannot compute with bfloat16 or FP8 on its own, so those types are read as Float32."
function Base.eltype(array::DeviceArray)
    dtype = array.raw.dtype
    return dtype in (DTYPE_BFLOAT16, DTYPE_FLOAT8_E4M3) ? Float32 : findfirst(==(dtype), DTYPES)
end

Base.Array(array::DeviceArray) = Array{eltype(array)}(array)
Base.Array{T}(array::DeviceArray) where {T} = copyto!(Array{T}(undef, size(array)), array)
Base.copyto!(to::DeviceArray, from::Union{DeviceArray,AbstractArray}) = copy!(to.stream, to, from)
Base.copyto!(to::AbstractArray, from::DeviceArray) = copy!(from.stream, to, from)

"""
    copy!(stream, destination, source)

Copies between tensors of one size, converting between floating types or between integer ones. A
copy to the host synchronises.
"""
function Base.copy!(stream::Stream, destination, source)
    call = Call("copy", stream)
    to = lower_tensor(call, :destination, Tensor(destination))
    from = lower_tensor(call, :source, Tensor(source))
    GC.@preserve call begin
        check(Raw.fastattn_copy(stream, Ref(to), Ref(from)))
        to.device_kind != stream.context.kind && synchronize(stream)
    end
    return destination
end
