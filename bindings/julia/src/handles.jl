"A C pointer that is released by a finalizer, and is NULL from then on."
mutable struct Handle
    pointer::Ptr{Cvoid}

    function Handle(pointer, release)
        return finalizer(new(pointer)) do handle
            release(handle.pointer)
            handle.pointer = C_NULL
        end
    end
end

"Anything with a `handle`. `finalize` releases it early, and using it afterwards throws."
abstract type Owner end

Base.finalize(owner::Owner) = finalize(owner.handle)
# ccall keeps its arguments alive, so no handle is destroyed during a call.
Base.cconvert(::Type{Ptr{Cvoid}}, owner::Owner) = owner.handle
Base.unsafe_convert(::Type{Ptr{Cvoid}}, handle::Handle) = handle.pointer
is_live(owner::Owner) = owner.handle.pointer != C_NULL

"The file that the library was loaded from."
library_path() = Raw.load()

"The loaded library's version."
function version()
    number = Raw.fastattn_version()
    return VersionNumber(number ÷ 10000, number ÷ 100 % 100, number % 100)
end

"0 without a driver, or in a build without CUDA."
cuda_device_count() = query(Int32, Raw.fastattn_cuda_device_count)

const DEVICE_KINDS = (default = DEVICE_DEFAULT, cpu = DEVICE_CPU, cuda = DEVICE_CUDA)

"""
    Context(device = :default; ordinal = 0, max_backend = BACKEND_DEFAULT, cpu_threads = 0)

One device: `:cpu`, `:cuda`, or by default a GPU if one is usable and otherwise the CPU.
"""
struct Context <: Owner
    handle::Handle
    kind::DeviceKind
    ordinal::Int32
end

function Context(device = :default; ordinal = 0, max_backend = BACKEND_DEFAULT, cpu_threads = 0)
    haskey(DEVICE_KINDS, device) || refuse("device is :$device, not one of ", keys(DEVICE_KINDS))
    desc = Raw.fastattn_context_desc(;
        device_kind = DEVICE_KINDS[device], device_ordinal = ordinal, max_backend, cpu_threads)
    pointer = query(Ptr{Cvoid}, Raw.fastattn_context_create, Ref(desc))
    handle, kind = Handle(pointer, Raw.fastattn_context_destroy), Ref{DeviceKind}()
    chosen = query(Int32, Raw.fastattn_context_device, handle, kind)
    return Context(handle, kind[], chosen)
end

"A name such as \"NVIDIA H100 80GB HBM3\" or \"CPU\"."
function device_name(context::Context)
    GC.@preserve context unsafe_string(query(Ptr{UInt8}, Raw.fastattn_context_device_name, context))
end

"The highest backend that the context uses."
backend(context::Context) = query(Backend, Raw.fastattn_context_backend, context)

"""
    Stream(context = Context())
    Stream(context, native::Ptr)
    Stream(CUDA.stream())

An order of work. The second form wraps a `cudaStream_t`, which the caller keeps alive. The third is
the stream for calls on `CuArray`s.
"""
struct Stream <: Owner
    handle::Handle
    context::Context
    captured::Base.RefValue{Union{Nothing,Vector{Any}}}  # during a capture, its calls so far
    parent::Any  # what owns the native stream, and is kept alive
end

Stream(handle::Handle, context::Context, parent = nothing) =
    Stream(handle, context, Ref{Union{Nothing,Vector{Any}}}(nothing), parent)

function Stream(context::Context = Context())
    pointer = query(Ptr{Cvoid}, Raw.fastattn_stream_create, context)
    return Stream(Handle(pointer, Raw.fastattn_stream_destroy), context)
end

function Stream(context::Context, native::Ptr; parent = nothing)
    pointer = query(Ptr{Cvoid}, Raw.fastattn_stream_wrap, context, native)
    return Stream(Handle(pointer, Raw.fastattn_stream_destroy), context, parent)
end

"The `cudaStream_t`; NULL on the CPU."
native(stream::Stream) = query(Ptr{Cvoid}, Raw.fastattn_stream_native, stream)

"Waits for the stream's work, and throws any fault that a kernel has recorded."
synchronize(stream::Stream) = check(Raw.fastattn_stream_synchronize(stream))

"Throws any fault that a kernel has recorded, without waiting."
check(stream::Stream) = check(Raw.fastattn_stream_check(stream))

const HOST_LOCK = ReentrantLock()
const HOST_STREAM = Ref{Stream}()

"The CPU stream that serves plain arrays."
function host_stream()
    @lock HOST_LOCK begin
        isassigned(HOST_STREAM) || (HOST_STREAM[] = Stream(Context(:cpu)))
        return HOST_STREAM[]
    end
end
