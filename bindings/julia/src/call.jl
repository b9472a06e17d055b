# What the generated code needs to turn its structs into C's, with the checks that C cannot make.

"One C call in the making. Preserving it preserves all that the C structs point to."
struct Call
    name::String
    stream::Union{Nothing,Stream}
    roots::Vector{Any}
end

function Call(name, stream)
    call = Call(name, stream, [])
    isnothing(stream) || isnothing(stream.captured[]) || push!(stream.captured[], call)
    return call
end

"Gives the C form of a generated struct."
function lower end

is_absent(tensor::Tensor) = tensor.raw.dtype == DTYPE_ABSENT
byte_count(tensor::Tensor) = Raw.fastattn_dtype_size(tensor.raw.dtype) * prod(size(tensor))

"Readies a tensor's parent for work on the call's stream, or refuses it."
claim(::Call, field, parent) = nothing

function claim(call::Call, field, array::DeviceArray)
    is_live(array) || refuse("$(call.name): $field, or its context, has been finalized")
    return nothing
end

function lower_tensor(call::Call, field::Symbol, tensor::Tensor)
    claim(call, field, tensor.parent)
    push!(call.roots, tensor.parent)
    return tensor.raw
end

"A tensor that C takes as a bare address."
function lower_memory(call::Call, field::Symbol, tensor::Tensor)
    is_absent(tensor) && return C_NULL
    raw, step = lower_tensor(call, field, tensor), 1
    for axis in raw.rank:-1:1
        if raw.shape[axis] > 1 && raw.strides[axis] != step
            refuse("$(call.name): $field must be contiguous and column-major")
        end
        step *= raw.shape[axis]
    end
    if !isnothing(call.stream)
        context = call.stream.context
        given, wanted = (raw.device_kind, raw.device_ordinal), (context.kind, context.ordinal)
        given == wanted || refuse("$(call.name): $field is on $given, but the stream is on $wanted")
    end
    return raw.data
end

function lower_number(call::Call, field::Symbol, tensor::Tensor)
    dtype = tensor.raw.dtype
    if !is_absent(tensor) && !(dtype in (DTYPE_UINT64, DTYPE_INT64) && byte_count(tensor) == 8)
        refuse("$(call.name): $field is $dtype $(size(tensor)), but must be one 64-bit integer")
    end
    return lower_memory(call, field, tensor)
end

lower_pointer(::Call, ::Nothing) = C_NULL

function lower_pointer(call::Call, args)
    raw = Ref(lower(call, args))
    push!(call.roots, raw)
    return pointer_from_objref(raw)
end
