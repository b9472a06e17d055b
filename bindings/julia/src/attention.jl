"""
    attention(q, k, v; causal = false, diagonal = Raw.DIAGONAL_END, fields...)

Fused attention of `q`, of size `(D, H, Sq, B)`, over `k`, `(D, Hkv, Sk, B)`, and `v`, whose head
size is its own and the result's. A ragged batch has no B axis. Host arrays run on the CPU and give
an `Array`; a `DeviceArray` runs on `q`'s stream and gives another. `fields` are those of
`Attention.ForwardArgs`, such as `scale` and `window`.
"""
function attention(q, k, v; causal = false, diagonal = DIAGONAL_END, fields...)
    stream, dtype = q isa DeviceArray ? q.stream : host_stream(), Tensor(q).raw.dtype
    head_dim, head_dim_v = (get(size(Tensor(x)), 1, 0) for x in (q, v))
    plan = Attention.Plan(stream.context; dtype, head_dim, head_dim_v, causal, diagonal)
    dims = (Int(head_dim_v), size(q)[2:end]...)
    out = q isa DeviceArray ? DeviceArray(stream, dtype, dims) : Array{eltype(q)}(undef, dims)
    Attention.forward!(plan, stream; fields..., q, k, v, out)
    finalize(plan)
    return out
end
