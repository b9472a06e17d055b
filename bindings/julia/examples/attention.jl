# Causal attention in Float16, on the GPU if there is one, checked against the plain formula.
using FastAttn

function reference(q, k, v)
    out = zeros(size(q))
    for batch in axes(q, 4), token in axes(q, 3), head in axes(q, 2)
        keys, values = k[:, head, 1:token, batch], v[:, head, 1:token, batch]
        weights = exp.(keys' * q[:, head, token, batch] / sqrt(size(q, 1)))
        out[:, head, token, batch] = values * weights / sum(weights)
    end
    return out
end

# Multiples of 1/128, which Float16 holds exactly: head size, heads, tokens, batch.
q, k, v = (rand(-128:127, 8, 2, 3, 1) ./ 128 for _ in 1:3)

stream = Stream()
upload(array) = DeviceArray(stream, array; dtype = Float16)
out = Array{Float64}(attention(upload(q), upload(k), upload(v); causal = true))

worst = maximum(abs, out - reference(q, k, v))
println(FastAttn.device_name(stream.context), ": the worst error is ", worst)
# Float16 rounds the probabilities and the result by 2^-11 each.
worst <= 1 / 1024 || error("attention does not match the plain formula")
