"""
Attention, softmax, transducer, delta-rule and RWKV kernels for NVIDIA GPUs and the CPU.

Axes are in the reverse of the C headers' order, so that a column-major array has the layout that
the kernels are tuned for: `[B, S, H, D]` is an array of size `(D, H, S, B)`. Indices stored
in a tensor, such as offsets and labels, count from 0.
"""
module FastAttn

export Context, DeviceArray, FastAttnError, Stream, Tensor, attention, synchronize

"The C interface. Functions and structs have their C names, and enums lose their prefix."
module Raw

include("library.jl")
include("generated/raw.jl")

end

using .Raw

include("errors.jl")
include("handles.jl")
include("tensors.jl")
include("call.jl")
include("graph.jl")
include("generated/families.jl")
include("attention.jl")

end
