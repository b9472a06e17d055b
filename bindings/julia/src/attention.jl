"""
    attention(q, k, v; causal = false, diagonal = Raw.DIAGONAL_END, fields...)

Fused attention of `q`, of size `(D, H, Sq, B)`, over `k` and `v`, `(D, Hkv, Sk, B)`. A ragged batch
has no B axis. Host arrays run on the CPU and give an `Array`; a `DeviceArray` runs on `q`'s stream
and gives another. `fields` are those of `Attention.ForwardArgs`, such as `scale` and `window`.
"""
function attention(q, k, v; causal = false, diagonal = DIAGONAL_END, fields...)
    stream, dtype = q isa DeviceArray ? q.stream : host_stream(), Tensor(q).raw.dtype
    head_dim = isempty(size(q)) ? 0 : first(size(q))
    plan = Attention.Plan(stream.context; dtype, head_dim, causal, diagonal)
    out = q isa DeviceArray ? DeviceArray(stream, dtype, size(q)) : Array{eltype(q)}(undef, size(q))
    Attention.forward!(plan, stream; fields..., q, k, v, out)
    finalize(plan)
    return out
end
