"The stream that serves an array with this storage."
stream_for(storage) = host_stream()
stream_for(array::DeviceArray) = array.stream

"An uninitialised array of `q`'s kind and type."
output_like(storage, q, dims) = Array{eltype(q)}(undef, dims)
output_like(::DeviceArray, q, dims) = DeviceArray(q.stream, q.raw.dtype, dims)

"""
    attention(q, k, v; causal = false, diagonal = Raw.DIAGONAL_END, fields...)

Fused attention of `q`, of size `(D, H, Sq, B)`, over `k`, `(D, Hkv, Sk, B)`, and `v`, whose head
size is its own and the result's. A ragged batch has no B axis. Host arrays run on the CPU and give
an `Array`; a `DeviceArray` runs on `q`'s stream, a `CuArray` on the task's, and each gives another.
`fields` are those of `Attention.ForwardArgs`, such as `scale` and `window`.
"""
function attention(q, k, v; causal = false, diagonal = DIAGONAL_END, fields...)
    stream, dtype = stream_for(storage(q)), Tensor(q).raw.dtype
    head_dim, head_dim_v = (get(size(Tensor(x)), 1, 0) for x in (q, v))
    plan = Attention.Plan(stream.context; dtype, head_dim, head_dim_v, causal, diagonal)
    out = output_like(storage(q), q, (Int(head_dim_v), size(q)[2:end]...))
    Attention.forward!(plan, stream; fields..., q, k, v, out)
    finalize(plan)
    return out
end
