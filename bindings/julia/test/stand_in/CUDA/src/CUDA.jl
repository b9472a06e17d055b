"The names of CUDA.jl that the extension uses, over host memory, for tests without a GPU."
module CUDA

export CuArray, CuStream

primitive type CuPtr{T} 64 end

struct CuDevice
    ordinal::Int
end

mutable struct CuStream
    handle::Ptr{CuStream}
end

"It has no elements to index and no host pointer, and counts the requests for its own."
mutable struct CuArray{T,N} <: DenseArray{T,N}
    memory::Array{T,N}
    ordinal::Int
    requests::Int
end

CuArray(array::AbstractArray; ordinal = 0) = CuArray(Array(array), ordinal, 0)
Base.Array(array::CuArray) = copy(array.memory)
Base.size(array::CuArray) = size(array.memory)
Base.elsize(::Type{<:CuArray{T}}) where {T} = sizeof(T)
Base.similar(array::CuArray, T::Type, dims::Dims) = CuArray(Array{T}(undef, dims); array.ordinal)

function Base.pointer(array::CuArray{T}) where {T}
    array.requests += 1
    return reinterpret(CuPtr{T}, pointer(array.memory))
end

device() = CuDevice(0)
device(array::CuArray) = CuDevice(array.ordinal)
deviceid(device::CuDevice) = device.ordinal
stream() = get!(() -> CuStream(C_NULL), task_local_storage(), CuStream)
stream!(f, stream::CuStream) = task_local_storage(f, CuStream, stream)

end
