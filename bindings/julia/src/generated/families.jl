# Written by bindings/generate.py: do not edit.

"`fastattn_rng`, made from keywords."
Base.@kwdef struct Rng
    seed::UInt64 = 0
    offset::UInt64 = 0
    # optional: its target is added to seed
    seed_pointer::Tensor = nothing
    # optional: its target is added to offset
    offset_pointer::Tensor = nothing
end

lower(call::Call, args::Rng) =
    Raw.fastattn_rng(;
        seed = args.seed,
        offset = args.offset,
        seed_pointer = lower_number(call, :seed_pointer, args.seed_pointer),
        offset_pointer = lower_number(call, :offset_pointer, args.offset_pointer),
    )
export Rng

"The operations of `attention.h`."
module Attention

using ..Raw
using ..FastAttn: FastAttn, Call, Context, Handle, Stream, Tensor, byte_count
using ..FastAttn: check, lower_memory, lower_number, lower_pointer, lower_tensor
import ..FastAttn: lower

struct Plan <: FastAttn.Owner
    handle::Handle
end

"`fastattn_attention_desc`, made from keywords."
Base.@kwdef struct Desc
    # FLOAT16, BFLOAT16 or FLOAT32: q, k, v, out and their gradients
    dtype::Dtype = Dtype(0)
    # D, from 1 to 576
    head_dim::Int32 = 0
    # 0 or 1
    causal::Bool = false
    diagonal::Diagonal = Diagonal(0)
    # Dv, of v and out: from 1 to 512, or 0 for D
    head_dim_v::Int32 = 0
end

lower(call::Call, args::Desc) =
    Raw.fastattn_attention_desc(;
        dtype = args.dtype,
        head_dim = args.head_dim,
        causal = args.causal,
        diagonal = args.diagonal,
        head_dim_v = args.head_dim_v,
    )

"`fastattn_attention_forward_args`, made from keywords."
Base.@kwdef struct ForwardArgs
    # [B, Sq, H, D], or ragged [Tq, H, D]
    q::Tensor = nothing
    # [B, Sk, Hkv, D], or ragged [Tk, Hkv, D]
    k::Tensor = nothing
    # as k, with Dv for D
    v::Tensor = nothing
    # output: as q, with Dv for D
    out::Tensor = nothing
    # output: FLOAT32 [B, H, Sq] or ragged [H, Tq], for backward
    lse::Tensor = nothing
    # Ragged only, and required: INT32 [B + 1]. Sequence b is rows offsets[b] to
    # offsets[b + 1]. Offsets that decrease or leave the tensor are a fault.
    offsets_q::Tensor = nothing
    # Ragged only, and required: INT32 [B + 1]. Sequence b is rows offsets[b] to
    # offsets[b + 1]. Offsets that decrease or leave the tensor are a fault.
    offsets_k::Tensor = nothing
    # Padded only, each optional: INT32 [B]. A length below 0 or past the extent is a
    # fault.
    lengths_q::Tensor = nothing
    # Padded only, each optional: INT32 [B]. A length below 0 or past the extent is a
    # fault.
    lengths_k::Tensor = nothing
    # Optional bounds on the lengths (0: none), which help to choose a kernel. A longer
    # sequence is a fault.
    max_seqlen_q::Int64 = 0
    # Optional bounds on the lengths (0: none), which help to choose a kernel. A longer
    # sequence is a fault.
    max_seqlen_k::Int64 = 0
    # Optional: BOOL or UINT8 [B, Sk] or ragged [Tk], non-zero for a visible key. B may
    # be 1.
    key_mask::Tensor = nothing
    # Optional: q's type or FLOAT32, [B, H, Sq, Sk], where any extent may be 1. For a
    # ragged batch the last two axes are positions within a sequence, and a sequence
    # longer than an extent other than 1 is a fault.
    bias::Tensor = nothing
    # optional: BOOL or UINT8, shaped as bias may be; non-zero is visible
    mask::Tensor = nothing
    # optional: FLOAT32 [H] or [B, H], finite slopes; B may be 1
    alibi::Tensor = nothing
    # optional: FLOAT32 [H], neither scaled nor capped; -inf is no sink
    sinks::Tensor = nothing
    # scale: any finite value. If absent, the scale is 1 / sqrt(D).
    scale::Union{Nothing,Float64} = nothing
    # window_left: -1: unbounded; window_right: -1: unbounded. If absent, no window.
    window::Union{Nothing,Tuple{Int64,Int64}} = nothing
    # 0: none
    softcap::Float64 = 0
    # from 0 to 1
    dropout_p::Float64 = 0
    rng::FastAttn.Rng = FastAttn.Rng()
    # optional: see core.h
    workspace::Tensor = nothing
    # Optional: BOOL or UINT8 [B, H, ceil(Sq / block_size_q), ceil(Sk / block_size_k)],
    # non-zero for a visible block; B and H may be 1. For a ragged batch the blocks
    # count within a sequence, and one that is longer than they cover is a fault. A
    # block of keys that it hides from all the queries of its key head may hold
    # anything, even NaN.
    block_mask::Tensor = nothing
    # 0: 128. Any positive size works, and multiples of 64 are fast.
    block_size_q::Int64 = 0
    # likewise
    block_size_k::Int64 = 0
end

lower(call::Call, args::ForwardArgs) =
    Raw.fastattn_attention_forward_args(;
        q = lower_tensor(call, :q, args.q),
        k = lower_tensor(call, :k, args.k),
        v = lower_tensor(call, :v, args.v),
        out = lower_tensor(call, :out, args.out),
        lse = lower_tensor(call, :lse, args.lse),
        offsets_q = lower_tensor(call, :offsets_q, args.offsets_q),
        offsets_k = lower_tensor(call, :offsets_k, args.offsets_k),
        lengths_q = lower_tensor(call, :lengths_q, args.lengths_q),
        lengths_k = lower_tensor(call, :lengths_k, args.lengths_k),
        max_seqlen_q = args.max_seqlen_q,
        max_seqlen_k = args.max_seqlen_k,
        key_mask = lower_tensor(call, :key_mask, args.key_mask),
        bias = lower_tensor(call, :bias, args.bias),
        mask = lower_tensor(call, :mask, args.mask),
        alibi = lower_tensor(call, :alibi, args.alibi),
        sinks = lower_tensor(call, :sinks, args.sinks),
        has_scale = !isnothing(args.scale),
        scale = isnothing(args.scale) ? 0 : args.scale[1],
        has_window = !isnothing(args.window),
        window_left = isnothing(args.window) ? 0 : args.window[1],
        window_right = isnothing(args.window) ? 0 : args.window[2],
        softcap = args.softcap,
        dropout_p = args.dropout_p,
        rng = lower(call, args.rng),
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
        block_mask = lower_tensor(call, :block_mask, args.block_mask),
        block_size_q = args.block_size_q,
        block_size_k = args.block_size_k,
    )

"`fastattn_attention_backward_args`, made from keywords."
Base.@kwdef struct BackwardArgs
    # The forward call, with the same random numbers. Here its out and lse are inputs,
    # and its workspace is ignored.
    forward::Union{Nothing,ForwardArgs} = nothing
    # as out
    dout::Tensor = nothing
    # output: as q; overwritten, as are dk and dv
    dq::Tensor = nothing
    # output: as k
    dk::Tensor = nothing
    # output: as v
    dv::Tensor = nothing
    # optional: the gradient of lse, as lse
    dlse::Tensor = nothing
    # Optional output: bias's shape, and q's type or FLOAT32. It is summed over axes of
    # extent 1.
    dbias::Tensor = nothing
    # Optional output, as sinks. Rows outside every sequence add nothing to it.
    dsinks::Tensor = nothing
    # 1: the same call on the same kind of device gives the same bits. With 0, on the
    # sm80 and sm90 backends, the last bits of dq and of a summed dbias may vary.
    deterministic::Bool = false
    # as in forward
    workspace::Tensor = nothing
end

lower(call::Call, args::BackwardArgs) =
    Raw.fastattn_attention_backward_args(;
        forward = lower_pointer(call, args.forward),
        dout = lower_tensor(call, :dout, args.dout),
        dq = lower_tensor(call, :dq, args.dq),
        dk = lower_tensor(call, :dk, args.dk),
        dv = lower_tensor(call, :dv, args.dv),
        dlse = lower_tensor(call, :dlse, args.dlse),
        dbias = lower_tensor(call, :dbias, args.dbias),
        dsinks = lower_tensor(call, :dsinks, args.dsinks),
        deterministic = args.deterministic,
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_attention_merge_args`, made from keywords."
Base.@kwdef struct MergeArgs
    # [B, Sq, H, Dv], or ragged [Tq, H, Dv]
    out_a::Tensor = nothing
    # FLOAT32 [B, H, Sq], or ragged [H, Tq]
    lse_a::Tensor = nothing
    # shaped as out_a
    out_b::Tensor = nothing
    # as lse_a
    lse_b::Tensor = nothing
    # output: shaped as out_a; may be the same view as out_a
    out::Tensor = nothing
    # output: optional, as lse_a; may be the same view as lse_a
    lse::Tensor = nothing
    # optional: see core.h
    workspace::Tensor = nothing
end

lower(call::Call, args::MergeArgs) =
    Raw.fastattn_attention_merge_args(;
        out_a = lower_tensor(call, :out_a, args.out_a),
        lse_a = lower_tensor(call, :lse_a, args.lse_a),
        out_b = lower_tensor(call, :out_b, args.out_b),
        lse_b = lower_tensor(call, :lse_b, args.lse_b),
        out = lower_tensor(call, :out, args.out),
        lse = lower_tensor(call, :lse, args.lse),
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_attention_merge_backward_args`, made from keywords."
Base.@kwdef struct MergeBackwardArgs
    # The forward call, which was not in place. Its out, lse and workspace are ignored.
    forward::Union{Nothing,MergeArgs} = nothing
    # shaped as out_a, of any of the three types
    dout::Tensor = nothing
    # optional, as lse_a
    dlse::Tensor = nothing
    # output: as out_a; the next three likewise
    dout_a::Tensor = nothing
    # output: The forward call, which was not in place. Its out, lse and workspace are
    # ignored.
    dlse_a::Tensor = nothing
    # output: The forward call, which was not in place. Its out, lse and workspace are
    # ignored.
    dout_b::Tensor = nothing
    # output: The forward call, which was not in place. Its out, lse and workspace are
    # ignored.
    dlse_b::Tensor = nothing
    # optional: see core.h
    workspace::Tensor = nothing
end

lower(call::Call, args::MergeBackwardArgs) =
    Raw.fastattn_attention_merge_backward_args(;
        forward = lower_pointer(call, args.forward),
        dout = lower_tensor(call, :dout, args.dout),
        dlse = lower_tensor(call, :dlse, args.dlse),
        dout_a = lower_tensor(call, :dout_a, args.dout_a),
        dlse_a = lower_tensor(call, :dlse_a, args.dlse_a),
        dout_b = lower_tensor(call, :dout_b, args.dout_b),
        dlse_b = lower_tensor(call, :dlse_b, args.dlse_b),
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_attention_paged_args`, made from keywords."
Base.@kwdef struct PagedArgs
    # [B, Sq, H, D], or ragged [Tq, H, D]
    q::Tensor = nothing
    # [pages, page_size, Hkv, D], with page_size from 1 up
    k_cache::Tensor = nothing
    # as k_cache, with Dv for D
    v_cache::Tensor = nothing
    # output: as q, with Dv for D
    out::Tensor = nothing
    # output: optional, FLOAT32 [B, H, Sq] or ragged [H, Tq]
    lse::Tensor = nothing
    # INT32 [B, max_pages]
    page_table::Tensor = nothing
    # INT32 [B], counting this call's tokens. One below 0 or above max_pages * page_size
    # is a fault.
    lengths_k::Tensor = nothing
    # The rest are as in fastattn_attention_forward_args.
    offsets_q::Tensor = nothing
    # The rest are as in fastattn_attention_forward_args.
    lengths_q::Tensor = nothing
    # The rest are as in fastattn_attention_forward_args.
    max_seqlen_q::Int64 = 0
    # The rest are as in fastattn_attention_forward_args.
    max_seqlen_k::Int64 = 0
    # The rest are as in fastattn_attention_forward_args.
    alibi::Tensor = nothing
    # The rest are as in fastattn_attention_forward_args.
    sinks::Tensor = nothing
    # scale.
    scale::Union{Nothing,Float64} = nothing
    # window_left; window_right.
    window::Union{Nothing,Tuple{Int64,Int64}} = nothing
    # The rest are as in fastattn_attention_forward_args.
    softcap::Float64 = 0
    # optional: see core.h
    workspace::Tensor = nothing
    # Optional, for FLOAT8_E4M3 caches: FLOAT32 [1] or [Hkv]. A key is its stored value
    # times k_scale, and a value times v_scale.
    k_scale::Tensor = nothing
    # Optional, for FLOAT8_E4M3 caches: FLOAT32 [1] or [Hkv]. A key is its stored value
    # times k_scale, and a value times v_scale.
    v_scale::Tensor = nothing
    # Optional, for drafts: BOOL or UINT8 [B, Q, Q]; B may be 1. Where mask[b, i, j] is
    # 0, query i does not see key Lk - Lq + j. A sequence with more than Q queries is a
    # fault.
    mask::Tensor = nothing
    # 1: a token's results have the same bits whatever else the batch holds, whatever
    # the extents, and whether its prompt came whole or in chunks of more than 16
    # tokens.
    batch_invariant::Bool = false
end

lower(call::Call, args::PagedArgs) =
    Raw.fastattn_attention_paged_args(;
        q = lower_tensor(call, :q, args.q),
        k_cache = lower_tensor(call, :k_cache, args.k_cache),
        v_cache = lower_tensor(call, :v_cache, args.v_cache),
        out = lower_tensor(call, :out, args.out),
        lse = lower_tensor(call, :lse, args.lse),
        page_table = lower_tensor(call, :page_table, args.page_table),
        lengths_k = lower_tensor(call, :lengths_k, args.lengths_k),
        offsets_q = lower_tensor(call, :offsets_q, args.offsets_q),
        lengths_q = lower_tensor(call, :lengths_q, args.lengths_q),
        max_seqlen_q = args.max_seqlen_q,
        max_seqlen_k = args.max_seqlen_k,
        alibi = lower_tensor(call, :alibi, args.alibi),
        sinks = lower_tensor(call, :sinks, args.sinks),
        has_scale = !isnothing(args.scale),
        scale = isnothing(args.scale) ? 0 : args.scale[1],
        has_window = !isnothing(args.window),
        window_left = isnothing(args.window) ? 0 : args.window[1],
        window_right = isnothing(args.window) ? 0 : args.window[2],
        softcap = args.softcap,
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
        k_scale = lower_tensor(call, :k_scale, args.k_scale),
        v_scale = lower_tensor(call, :v_scale, args.v_scale),
        mask = lower_tensor(call, :mask, args.mask),
        batch_invariant = args.batch_invariant,
    )

"`fastattn_attention_cache_append_args`, made from keywords."
Base.@kwdef struct CacheAppendArgs
    # [T, Hkv, D]
    k::Tensor = nothing
    # [T, Hkv, Dv]
    v::Tensor = nothing
    # input and output: [pages, page_size, Hkv, D]
    k_cache::Tensor = nothing
    # input and output: as k_cache, with Dv for D
    v_cache::Tensor = nothing
    # INT32 or INT64 [T]
    slots::Tensor = nothing
    # optional: see core.h
    workspace::Tensor = nothing
    # optional, as in fastattn_attention_paged_args
    k_scale::Tensor = nothing
    v_scale::Tensor = nothing
    # Optional, all three or none: k is first rotated, to the bits that
    # fastattn_attention_rotary gives, for FLOAT8_E4M3 caches too. The position of a
    # skipped token is ignored.
    cos::Tensor = nothing
    # Optional, all three or none: k is first rotated, to the bits that
    # fastattn_attention_rotary gives, for FLOAT8_E4M3 caches too. The position of a
    # skipped token is ignored.
    sin::Tensor = nothing
    # Optional, all three or none: k is first rotated, to the bits that
    # fastattn_attention_rotary gives, for FLOAT8_E4M3 caches too. The position of a
    # skipped token is ignored.
    positions::Tensor = nothing
    # Optional, all three or none: k is first rotated, to the bits that
    # fastattn_attention_rotary gives, for FLOAT8_E4M3 caches too. The position of a
    # skipped token is ignored.
    interleaved::Bool = false
end

lower(call::Call, args::CacheAppendArgs) =
    Raw.fastattn_attention_cache_append_args(;
        k = lower_tensor(call, :k, args.k),
        v = lower_tensor(call, :v, args.v),
        k_cache = lower_tensor(call, :k_cache, args.k_cache),
        v_cache = lower_tensor(call, :v_cache, args.v_cache),
        slots = lower_tensor(call, :slots, args.slots),
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
        k_scale = lower_tensor(call, :k_scale, args.k_scale),
        v_scale = lower_tensor(call, :v_scale, args.v_scale),
        cos = lower_tensor(call, :cos, args.cos),
        sin = lower_tensor(call, :sin, args.sin),
        positions = lower_tensor(call, :positions, args.positions),
        interleaved = args.interleaved,
    )

"`fastattn_attention_rotary_args`, made from keywords."
Base.@kwdef struct RotaryArgs
    # [B, S, H, D], or ragged [T, H, D]
    x::Tensor = nothing
    # output: as x; may be the same view
    out::Tensor = nothing
    # x's type or FLOAT32: [P, R / 2], with R at most D
    cos::Tensor = nothing
    # as cos
    sin::Tensor = nothing
    # INT32 or INT64, [B, S] or ragged [T]; B may be 1. In a padded batch it is
    # optional, and a token's position is then its index. One outside 0 to P - 1 is a
    # fault, and the token's rotated channels become NaN.
    positions::Tensor = nothing
    # 0 or 1
    interleaved::Bool = false
    # 1: sin is negated
    inverse::Bool = false
    # optional: see core.h
    workspace::Tensor = nothing
end

lower(call::Call, args::RotaryArgs) =
    Raw.fastattn_attention_rotary_args(;
        x = lower_tensor(call, :x, args.x),
        out = lower_tensor(call, :out, args.out),
        cos = lower_tensor(call, :cos, args.cos),
        sin = lower_tensor(call, :sin, args.sin),
        positions = lower_tensor(call, :positions, args.positions),
        interleaved = args.interleaved,
        inverse = args.inverse,
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_attention_dropout_mask_args`, made from keywords."
Base.@kwdef struct DropoutMaskArgs
    # Output: BOOL or UINT8 [B, H, Sq, Sk], 1 for kept and 0 for dropped. For a ragged
    # batch the last two axes are positions within a sequence. No element depends on the
    # extents.
    mask::Tensor = nothing
    # Output: BOOL or UINT8 [B, H, Sq, Sk], 1 for kept and 0 for dropped. For a ragged
    # batch the last two axes are positions within a sequence. No element depends on the
    # extents.
    dropout_p::Float64 = 0
    # Output: BOOL or UINT8 [B, H, Sq, Sk], 1 for kept and 0 for dropped. For a ragged
    # batch the last two axes are positions within a sequence. No element depends on the
    # extents.
    rng::FastAttn.Rng = FastAttn.Rng()
end

lower(call::Call, args::DropoutMaskArgs) =
    Raw.fastattn_attention_dropout_mask_args(;
        mask = lower_tensor(call, :mask, args.mask),
        dropout_p = args.dropout_p,
        rng = lower(call, args.rng),
    )

"`fastattn_attention_plan_create`."
function Plan(context::Context, desc::Desc)
    call = Call("attention_plan_create", nothing)
    answer = Ref{Ptr{Cvoid}}()
    status = GC.@preserve call begin
        Raw.fastattn_attention_plan_create(context, Ref(lower(call, desc)), answer)
    end
    check(status)
    return Plan(Handle(answer[], Raw.fastattn_plan_destroy))
end
Plan(context::Context; fields...) =
    Plan(context, Desc(; fields...))

"`fastattn_attention_forward`."
function forward!(plan::Plan, stream::Stream, args::ForwardArgs)
    call = Call("attention_forward", stream)
    status = GC.@preserve call begin
        Raw.fastattn_attention_forward(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
forward!(plan::Plan, stream::Stream; fields...) =
    forward!(plan, stream, ForwardArgs(; fields...))

"`fastattn_attention_forward_workspace_size`."
function forward_workspace_size(plan::Plan, args::ForwardArgs)
    call = Call("attention_forward_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_attention_forward_workspace_size(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return answer[]
end
forward_workspace_size(plan::Plan; fields...) =
    forward_workspace_size(plan, ForwardArgs(; fields...))

"`fastattn_attention_forward_kernel_name`."
function forward_kernel_name(plan::Plan, args::ForwardArgs)
    call = Call("attention_forward_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_attention_forward_kernel_name(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return unsafe_string(answer[])
end
forward_kernel_name(plan::Plan; fields...) =
    forward_kernel_name(plan, ForwardArgs(; fields...))

"`fastattn_attention_backward`."
function backward!(plan::Plan, stream::Stream, args::BackwardArgs)
    call = Call("attention_backward", stream)
    status = GC.@preserve call begin
        Raw.fastattn_attention_backward(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
backward!(plan::Plan, stream::Stream; fields...) =
    backward!(plan, stream, BackwardArgs(; fields...))

"`fastattn_attention_backward_workspace_size`."
function backward_workspace_size(plan::Plan, args::BackwardArgs)
    call = Call("attention_backward_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_attention_backward_workspace_size(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return answer[]
end
backward_workspace_size(plan::Plan; fields...) =
    backward_workspace_size(plan, BackwardArgs(; fields...))

"`fastattn_attention_backward_kernel_name`."
function backward_kernel_name(plan::Plan, args::BackwardArgs)
    call = Call("attention_backward_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_attention_backward_kernel_name(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return unsafe_string(answer[])
end
backward_kernel_name(plan::Plan; fields...) =
    backward_kernel_name(plan, BackwardArgs(; fields...))

"`fastattn_attention_merge`."
function merge!(plan::Plan, stream::Stream, args::MergeArgs)
    call = Call("attention_merge", stream)
    status = GC.@preserve call begin
        Raw.fastattn_attention_merge(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
merge!(plan::Plan, stream::Stream; fields...) =
    merge!(plan, stream, MergeArgs(; fields...))

"`fastattn_attention_merge_workspace_size`."
function merge_workspace_size(plan::Plan, args::MergeArgs)
    call = Call("attention_merge_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_attention_merge_workspace_size(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return answer[]
end
merge_workspace_size(plan::Plan; fields...) =
    merge_workspace_size(plan, MergeArgs(; fields...))

"`fastattn_attention_merge_kernel_name`."
function merge_kernel_name(plan::Plan, args::MergeArgs)
    call = Call("attention_merge_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_attention_merge_kernel_name(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return unsafe_string(answer[])
end
merge_kernel_name(plan::Plan; fields...) =
    merge_kernel_name(plan, MergeArgs(; fields...))

"`fastattn_attention_merge_backward`."
function merge_backward!(plan::Plan, stream::Stream, args::MergeBackwardArgs)
    call = Call("attention_merge_backward", stream)
    status = GC.@preserve call begin
        Raw.fastattn_attention_merge_backward(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
merge_backward!(plan::Plan, stream::Stream; fields...) =
    merge_backward!(plan, stream, MergeBackwardArgs(; fields...))

"`fastattn_attention_merge_backward_workspace_size`."
function merge_backward_workspace_size(plan::Plan, args::MergeBackwardArgs)
    call = Call("attention_merge_backward_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_attention_merge_backward_workspace_size(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return answer[]
end
merge_backward_workspace_size(plan::Plan; fields...) =
    merge_backward_workspace_size(plan, MergeBackwardArgs(; fields...))

"`fastattn_attention_merge_backward_kernel_name`."
function merge_backward_kernel_name(plan::Plan, args::MergeBackwardArgs)
    call = Call("attention_merge_backward_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_attention_merge_backward_kernel_name(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return unsafe_string(answer[])
end
merge_backward_kernel_name(plan::Plan; fields...) =
    merge_backward_kernel_name(plan, MergeBackwardArgs(; fields...))

"`fastattn_attention_paged`."
function paged!(plan::Plan, stream::Stream, args::PagedArgs)
    call = Call("attention_paged", stream)
    status = GC.@preserve call begin
        Raw.fastattn_attention_paged(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
paged!(plan::Plan, stream::Stream; fields...) =
    paged!(plan, stream, PagedArgs(; fields...))

"`fastattn_attention_paged_workspace_size`."
function paged_workspace_size(plan::Plan, args::PagedArgs)
    call = Call("attention_paged_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_attention_paged_workspace_size(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return answer[]
end
paged_workspace_size(plan::Plan; fields...) =
    paged_workspace_size(plan, PagedArgs(; fields...))

"`fastattn_attention_paged_kernel_name`."
function paged_kernel_name(plan::Plan, args::PagedArgs)
    call = Call("attention_paged_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_attention_paged_kernel_name(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return unsafe_string(answer[])
end
paged_kernel_name(plan::Plan; fields...) =
    paged_kernel_name(plan, PagedArgs(; fields...))

"`fastattn_attention_cache_append`."
function cache_append!(plan::Plan, stream::Stream, args::CacheAppendArgs)
    call = Call("attention_cache_append", stream)
    status = GC.@preserve call begin
        Raw.fastattn_attention_cache_append(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
cache_append!(plan::Plan, stream::Stream; fields...) =
    cache_append!(plan, stream, CacheAppendArgs(; fields...))

"`fastattn_attention_cache_append_workspace_size`."
function cache_append_workspace_size(plan::Plan, args::CacheAppendArgs)
    call = Call("attention_cache_append_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_attention_cache_append_workspace_size(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return answer[]
end
cache_append_workspace_size(plan::Plan; fields...) =
    cache_append_workspace_size(plan, CacheAppendArgs(; fields...))

"`fastattn_attention_cache_append_kernel_name`."
function cache_append_kernel_name(plan::Plan, args::CacheAppendArgs)
    call = Call("attention_cache_append_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_attention_cache_append_kernel_name(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return unsafe_string(answer[])
end
cache_append_kernel_name(plan::Plan; fields...) =
    cache_append_kernel_name(plan, CacheAppendArgs(; fields...))

"`fastattn_attention_rotary`."
function rotary!(plan::Plan, stream::Stream, args::RotaryArgs)
    call = Call("attention_rotary", stream)
    status = GC.@preserve call begin
        Raw.fastattn_attention_rotary(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
rotary!(plan::Plan, stream::Stream; fields...) =
    rotary!(plan, stream, RotaryArgs(; fields...))

"`fastattn_attention_rotary_workspace_size`."
function rotary_workspace_size(plan::Plan, args::RotaryArgs)
    call = Call("attention_rotary_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_attention_rotary_workspace_size(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return answer[]
end
rotary_workspace_size(plan::Plan; fields...) =
    rotary_workspace_size(plan, RotaryArgs(; fields...))

"`fastattn_attention_rotary_kernel_name`."
function rotary_kernel_name(plan::Plan, args::RotaryArgs)
    call = Call("attention_rotary_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_attention_rotary_kernel_name(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return unsafe_string(answer[])
end
rotary_kernel_name(plan::Plan; fields...) =
    rotary_kernel_name(plan, RotaryArgs(; fields...))

"`fastattn_attention_dropout_mask`."
function dropout_mask!(plan::Plan, stream::Stream, args::DropoutMaskArgs)
    call = Call("attention_dropout_mask", stream)
    status = GC.@preserve call begin
        Raw.fastattn_attention_dropout_mask(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
dropout_mask!(plan::Plan, stream::Stream; fields...) =
    dropout_mask!(plan, stream, DropoutMaskArgs(; fields...))

end
export Attention

"The operations of `blocksparse.h`."
module Blocksparse

using ..Raw
using ..FastAttn: FastAttn, Call, Context, Handle, Stream, Tensor, byte_count
using ..FastAttn: check, lower_memory, lower_number, lower_pointer, lower_tensor
import ..FastAttn: lower

struct Plan <: FastAttn.Owner
    handle::Handle
end

"`fastattn_blocksparse_pattern_local_args`, made from keywords."
Base.@kwdef struct PatternLocalArgs
    # output
    layout::Tensor = nothing
    causal::Bool = false
    # at least 0
    window::Int32 = 0
end

lower(call::Call, args::PatternLocalArgs) =
    Raw.fastattn_blocksparse_pattern_local_args(;
        layout = lower_tensor(call, :layout, args.layout),
        causal = args.causal,
        window = args.window,
    )

"`fastattn_blocksparse_pattern_strided_args`, made from keywords."
Base.@kwdef struct PatternStridedArgs
    # output
    layout::Tensor = nothing
    causal::Bool = false
    # at least 0
    window::Int32 = 0
    # at least 1
    stride::Int32 = 0
end

lower(call::Call, args::PatternStridedArgs) =
    Raw.fastattn_blocksparse_pattern_strided_args(;
        layout = lower_tensor(call, :layout, args.layout),
        causal = args.causal,
        window = args.window,
        stride = args.stride,
    )

"`fastattn_blocksparse_pattern_fixed_args`, made from keywords."
Base.@kwdef struct PatternFixedArgs
    # output
    layout::Tensor = nothing
    causal::Bool = false
    # W, at least 1
    window::Int32 = 0
    # G, from 0 to W
    globals::Int32 = 0
    # 1: head h's global blocks lie h * G earlier in their window, wrapping round
    rotate::Bool = false
end

lower(call::Call, args::PatternFixedArgs) =
    Raw.fastattn_blocksparse_pattern_fixed_args(;
        layout = lower_tensor(call, :layout, args.layout),
        causal = args.causal,
        window = args.window,
        globals = args.globals,
        rotate = args.rotate,
    )

"`fastattn_blocksparse_pattern_longformer_args`, made from keywords."
Base.@kwdef struct PatternLongformerArgs
    # output
    layout::Tensor = nothing
    # optional: INT32 [n] in host memory, each below max(nq, nk)
    global_blocks::Tensor = nothing
    causal::Bool = false
    # at least 0
    window::Int32 = 0
end

lower(call::Call, args::PatternLongformerArgs) =
    Raw.fastattn_blocksparse_pattern_longformer_args(;
        layout = lower_tensor(call, :layout, args.layout),
        global_blocks = lower_tensor(call, :global_blocks, args.global_blocks),
        causal = args.causal,
        window = args.window,
    )

"`fastattn_blocksparse_pattern_bigbird_args`, made from keywords."
Base.@kwdef struct PatternBigbirdArgs
    # output
    layout::Tensor = nothing
    # as for Longformer
    global_blocks::Tensor = nothing
    causal::Bool = false
    # at least 0
    window::Int32 = 0
    # R, at least 0
    random_blocks::Int32 = 0
    seed::UInt64 = 0
end

lower(call::Call, args::PatternBigbirdArgs) =
    Raw.fastattn_blocksparse_pattern_bigbird_args(;
        layout = lower_tensor(call, :layout, args.layout),
        global_blocks = lower_tensor(call, :global_blocks, args.global_blocks),
        causal = args.causal,
        window = args.window,
        random_blocks = args.random_blocks,
        seed = args.seed,
    )

"`fastattn_blocksparse_desc`, made from keywords."
Base.@kwdef struct Desc
    # BOOL or UINT8 [1 or H, nq, nk] in host memory; the plan keeps a copy
    layout::Tensor = nothing
    # s: 8, 16, 32, 64 or 128
    block_size::Int32 = 0
    # For a layout of several heads: the Hkv of the fused calls (0: H). Otherwise it is
    # ignored.
    kv_heads::Int32 = 0
end

lower(call::Call, args::Desc) =
    Raw.fastattn_blocksparse_desc(;
        layout = lower_tensor(call, :layout, args.layout),
        block_size = args.block_size,
        kv_heads = args.kv_heads,
    )

"`fastattn_blocksparse_nt_args`, made from keywords."
Base.@kwdef struct NtArgs
    # dense, of queries
    a::Tensor = nothing
    # dense, of keys
    b::Tensor = nothing
    # output: sparse
    w::Tensor = nothing
    # optional: see core.h
    workspace::Tensor = nothing
end

lower(call::Call, args::NtArgs) =
    Raw.fastattn_blocksparse_nt_args(;
        a = lower_tensor(call, :a, args.a),
        b = lower_tensor(call, :b, args.b),
        w = lower_tensor(call, :w, args.w),
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_blocksparse_nn_args`, made from keywords."
Base.@kwdef struct NnArgs
    # sparse
    w::Tensor = nothing
    # dense, of keys
    b::Tensor = nothing
    # output: dense, of queries
    c::Tensor = nothing
    # optional: see core.h
    workspace::Tensor = nothing
end

lower(call::Call, args::NnArgs) =
    Raw.fastattn_blocksparse_nn_args(;
        w = lower_tensor(call, :w, args.w),
        b = lower_tensor(call, :b, args.b),
        c = lower_tensor(call, :c, args.c),
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_blocksparse_tn_args`, made from keywords."
Base.@kwdef struct TnArgs
    # sparse
    w::Tensor = nothing
    # dense, of queries
    b::Tensor = nothing
    # output: dense, of keys
    c::Tensor = nothing
    # optional: see core.h
    workspace::Tensor = nothing
end

lower(call::Call, args::TnArgs) =
    Raw.fastattn_blocksparse_tn_args(;
        w = lower_tensor(call, :w, args.w),
        b = lower_tensor(call, :b, args.b),
        c = lower_tensor(call, :c, args.c),
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_blocksparse_softmax_forward_args`, made from keywords."
Base.@kwdef struct SoftmaxForwardArgs
    # sparse
    x::Tensor = nothing
    # output: sparse, of any of the types; may be the same view as x
    y::Tensor = nothing
    # optional bit mask
    mask::Tensor = nothing
    # scale: any finite value. If absent, the scale is 1.
    scale::Union{Nothing,Float64} = nothing
    # optional: see core.h
    workspace::Tensor = nothing
end

lower(call::Call, args::SoftmaxForwardArgs) =
    Raw.fastattn_blocksparse_softmax_forward_args(;
        x = lower_tensor(call, :x, args.x),
        y = lower_tensor(call, :y, args.y),
        mask = lower_tensor(call, :mask, args.mask),
        has_scale = !isnothing(args.scale),
        scale = isnothing(args.scale) ? 0 : args.scale[1],
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_blocksparse_softmax_backward_args`, made from keywords."
Base.@kwdef struct SoftmaxBackwardArgs
    # sparse
    y::Tensor = nothing
    # as y
    dy::Tensor = nothing
    # output: sparse, of any of the types; may be the same view as dy
    dx::Tensor = nothing
    # scale.
    scale::Union{Nothing,Float64} = nothing
    # optional: see core.h
    workspace::Tensor = nothing
end

lower(call::Call, args::SoftmaxBackwardArgs) =
    Raw.fastattn_blocksparse_softmax_backward_args(;
        y = lower_tensor(call, :y, args.y),
        dy = lower_tensor(call, :dy, args.dy),
        dx = lower_tensor(call, :dx, args.dx),
        has_scale = !isnothing(args.scale),
        scale = isnothing(args.scale) ? 0 : args.scale[1],
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_blocksparse_prefix_mask_args`, made from keywords."
Base.@kwdef struct PrefixMaskArgs
    # optional bit mask; absent, everything is visible
    mask::Tensor = nothing
    # Output: a bit mask, with H heads if `mask` or the layout has; may be the same view
    # as `mask`
    out::Tensor = nothing
    # from 0 to nk * s
    prefix::Int64 = 0
    # optional: see core.h
    workspace::Tensor = nothing
end

lower(call::Call, args::PrefixMaskArgs) =
    Raw.fastattn_blocksparse_prefix_mask_args(;
        mask = lower_tensor(call, :mask, args.mask),
        out = lower_tensor(call, :out, args.out),
        prefix = args.prefix,
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_blocksparse_attention_forward_args`, made from keywords."
Base.@kwdef struct AttentionForwardArgs
    # [B, Sq, H, D], with D from 1 to 256
    q::Tensor = nothing
    # [B, Sk, Hkv, D], of q's type
    k::Tensor = nothing
    # as k
    v::Tensor = nothing
    # output: as q
    out::Tensor = nothing
    # output: FLOAT32 [B, H, Sq]; only backward needs it
    lse::Tensor = nothing
    # optional bit mask
    mask::Tensor = nothing
    # 0 or 1
    causal::Bool = false
    diagonal::Diagonal = Diagonal(0)
    # scale: any finite value. If absent, the scale is 1 / sqrt(D).
    scale::Union{Nothing,Float64} = nothing
    # from 0 to 1
    dropout_p::Float64 = 0
    rng::FastAttn.Rng = FastAttn.Rng()
    # optional: see core.h
    workspace::Tensor = nothing
end

lower(call::Call, args::AttentionForwardArgs) =
    Raw.fastattn_blocksparse_attention_forward_args(;
        q = lower_tensor(call, :q, args.q),
        k = lower_tensor(call, :k, args.k),
        v = lower_tensor(call, :v, args.v),
        out = lower_tensor(call, :out, args.out),
        lse = lower_tensor(call, :lse, args.lse),
        mask = lower_tensor(call, :mask, args.mask),
        causal = args.causal,
        diagonal = args.diagonal,
        has_scale = !isnothing(args.scale),
        scale = isnothing(args.scale) ? 0 : args.scale[1],
        dropout_p = args.dropout_p,
        rng = lower(call, args.rng),
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_blocksparse_attention_backward_args`, made from keywords."
Base.@kwdef struct AttentionBackwardArgs
    # The forward call, with the same random numbers. Here its out and lse are inputs,
    # and its workspace is ignored.
    forward::Union{Nothing,AttentionForwardArgs} = nothing
    # as out
    dout::Tensor = nothing
    # output: as q
    dq::Tensor = nothing
    # output: as k
    dk::Tensor = nothing
    # output: as v
    dv::Tensor = nothing
    # optional: see core.h
    workspace::Tensor = nothing
    # as in attention.h
    deterministic::Int32 = 0
end

lower(call::Call, args::AttentionBackwardArgs) =
    Raw.fastattn_blocksparse_attention_backward_args(;
        forward = lower_pointer(call, args.forward),
        dout = lower_tensor(call, :dout, args.dout),
        dq = lower_tensor(call, :dq, args.dq),
        dk = lower_tensor(call, :dk, args.dk),
        dv = lower_tensor(call, :dv, args.dv),
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
        deterministic = args.deterministic,
    )

"`fastattn_blocksparse_pattern_local`."
function pattern_local!(args::PatternLocalArgs)
    call = Call("blocksparse_pattern_local", nothing)
    status = GC.@preserve call begin
        Raw.fastattn_blocksparse_pattern_local(Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
pattern_local!(; fields...) =
    pattern_local!(PatternLocalArgs(; fields...))

"`fastattn_blocksparse_pattern_strided`."
function pattern_strided!(args::PatternStridedArgs)
    call = Call("blocksparse_pattern_strided", nothing)
    status = GC.@preserve call begin
        Raw.fastattn_blocksparse_pattern_strided(Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
pattern_strided!(; fields...) =
    pattern_strided!(PatternStridedArgs(; fields...))

"`fastattn_blocksparse_pattern_fixed`."
function pattern_fixed!(args::PatternFixedArgs)
    call = Call("blocksparse_pattern_fixed", nothing)
    status = GC.@preserve call begin
        Raw.fastattn_blocksparse_pattern_fixed(Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
pattern_fixed!(; fields...) =
    pattern_fixed!(PatternFixedArgs(; fields...))

"`fastattn_blocksparse_pattern_longformer`."
function pattern_longformer!(args::PatternLongformerArgs)
    call = Call("blocksparse_pattern_longformer", nothing)
    status = GC.@preserve call begin
        Raw.fastattn_blocksparse_pattern_longformer(Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
pattern_longformer!(; fields...) =
    pattern_longformer!(PatternLongformerArgs(; fields...))

"`fastattn_blocksparse_pattern_bigbird`."
function pattern_bigbird!(args::PatternBigbirdArgs)
    call = Call("blocksparse_pattern_bigbird", nothing)
    status = GC.@preserve call begin
        Raw.fastattn_blocksparse_pattern_bigbird(Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
pattern_bigbird!(; fields...) =
    pattern_bigbird!(PatternBigbirdArgs(; fields...))

"`fastattn_blocksparse_plan_create`."
function Plan(context::Context, desc::Desc)
    call = Call("blocksparse_plan_create", nothing)
    answer = Ref{Ptr{Cvoid}}()
    status = GC.@preserve call begin
        Raw.fastattn_blocksparse_plan_create(context, Ref(lower(call, desc)), answer)
    end
    check(status)
    return Plan(Handle(answer[], Raw.fastattn_plan_destroy))
end
Plan(context::Context; fields...) =
    Plan(context, Desc(; fields...))

"`fastattn_blocksparse_plan_blocks`."
function blocks(plan::Plan)
    call = Call("blocksparse_plan_blocks", nothing)
    answer = Ref{Int64}()
    status = GC.@preserve call begin
        Raw.fastattn_blocksparse_plan_blocks(plan, answer)
    end
    check(status)
    return answer[]
end

"`fastattn_blocksparse_plan_coordinates`."
function coordinates!(plan::Plan, coordinates)
    call = Call("blocksparse_plan_coordinates", nothing)
    status = GC.@preserve call begin
        Raw.fastattn_blocksparse_plan_coordinates(
            plan,
            Ref(lower_tensor(call, :coordinates, Tensor(coordinates))),
        )
    end
    check(status)
    return nothing
end

"`fastattn_blocksparse_nt`."
function nt!(plan::Plan, stream::Stream, args::NtArgs)
    call = Call("blocksparse_nt", stream)
    status = GC.@preserve call begin
        Raw.fastattn_blocksparse_nt(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
nt!(plan::Plan, stream::Stream; fields...) =
    nt!(plan, stream, NtArgs(; fields...))

"`fastattn_blocksparse_nt_workspace_size`."
function nt_workspace_size(plan::Plan, args::NtArgs)
    call = Call("blocksparse_nt_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_blocksparse_nt_workspace_size(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return answer[]
end
nt_workspace_size(plan::Plan; fields...) =
    nt_workspace_size(plan, NtArgs(; fields...))

"`fastattn_blocksparse_nt_kernel_name`."
function nt_kernel_name(plan::Plan, args::NtArgs)
    call = Call("blocksparse_nt_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_blocksparse_nt_kernel_name(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return unsafe_string(answer[])
end
nt_kernel_name(plan::Plan; fields...) =
    nt_kernel_name(plan, NtArgs(; fields...))

"`fastattn_blocksparse_nn`."
function nn!(plan::Plan, stream::Stream, args::NnArgs)
    call = Call("blocksparse_nn", stream)
    status = GC.@preserve call begin
        Raw.fastattn_blocksparse_nn(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
nn!(plan::Plan, stream::Stream; fields...) =
    nn!(plan, stream, NnArgs(; fields...))

"`fastattn_blocksparse_nn_workspace_size`."
function nn_workspace_size(plan::Plan, args::NnArgs)
    call = Call("blocksparse_nn_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_blocksparse_nn_workspace_size(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return answer[]
end
nn_workspace_size(plan::Plan; fields...) =
    nn_workspace_size(plan, NnArgs(; fields...))

"`fastattn_blocksparse_nn_kernel_name`."
function nn_kernel_name(plan::Plan, args::NnArgs)
    call = Call("blocksparse_nn_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_blocksparse_nn_kernel_name(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return unsafe_string(answer[])
end
nn_kernel_name(plan::Plan; fields...) =
    nn_kernel_name(plan, NnArgs(; fields...))

"`fastattn_blocksparse_tn`."
function tn!(plan::Plan, stream::Stream, args::TnArgs)
    call = Call("blocksparse_tn", stream)
    status = GC.@preserve call begin
        Raw.fastattn_blocksparse_tn(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
tn!(plan::Plan, stream::Stream; fields...) =
    tn!(plan, stream, TnArgs(; fields...))

"`fastattn_blocksparse_tn_workspace_size`."
function tn_workspace_size(plan::Plan, args::TnArgs)
    call = Call("blocksparse_tn_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_blocksparse_tn_workspace_size(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return answer[]
end
tn_workspace_size(plan::Plan; fields...) =
    tn_workspace_size(plan, TnArgs(; fields...))

"`fastattn_blocksparse_tn_kernel_name`."
function tn_kernel_name(plan::Plan, args::TnArgs)
    call = Call("blocksparse_tn_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_blocksparse_tn_kernel_name(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return unsafe_string(answer[])
end
tn_kernel_name(plan::Plan; fields...) =
    tn_kernel_name(plan, TnArgs(; fields...))

"`fastattn_blocksparse_softmax_forward`."
function softmax_forward!(plan::Plan, stream::Stream, args::SoftmaxForwardArgs)
    call = Call("blocksparse_softmax_forward", stream)
    status = GC.@preserve call begin
        Raw.fastattn_blocksparse_softmax_forward(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
softmax_forward!(plan::Plan, stream::Stream; fields...) =
    softmax_forward!(plan, stream, SoftmaxForwardArgs(; fields...))

"`fastattn_blocksparse_softmax_forward_workspace_size`."
function softmax_forward_workspace_size(plan::Plan, args::SoftmaxForwardArgs)
    call = Call("blocksparse_softmax_forward_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_blocksparse_softmax_forward_workspace_size(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return answer[]
end
softmax_forward_workspace_size(plan::Plan; fields...) =
    softmax_forward_workspace_size(plan, SoftmaxForwardArgs(; fields...))

"`fastattn_blocksparse_softmax_forward_kernel_name`."
function softmax_forward_kernel_name(plan::Plan, args::SoftmaxForwardArgs)
    call = Call("blocksparse_softmax_forward_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_blocksparse_softmax_forward_kernel_name(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return unsafe_string(answer[])
end
softmax_forward_kernel_name(plan::Plan; fields...) =
    softmax_forward_kernel_name(plan, SoftmaxForwardArgs(; fields...))

"`fastattn_blocksparse_softmax_backward`."
function softmax_backward!(plan::Plan, stream::Stream, args::SoftmaxBackwardArgs)
    call = Call("blocksparse_softmax_backward", stream)
    status = GC.@preserve call begin
        Raw.fastattn_blocksparse_softmax_backward(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
softmax_backward!(plan::Plan, stream::Stream; fields...) =
    softmax_backward!(plan, stream, SoftmaxBackwardArgs(; fields...))

"`fastattn_blocksparse_softmax_backward_workspace_size`."
function softmax_backward_workspace_size(plan::Plan, args::SoftmaxBackwardArgs)
    call = Call("blocksparse_softmax_backward_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_blocksparse_softmax_backward_workspace_size(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return answer[]
end
softmax_backward_workspace_size(plan::Plan; fields...) =
    softmax_backward_workspace_size(plan, SoftmaxBackwardArgs(; fields...))

"`fastattn_blocksparse_softmax_backward_kernel_name`."
function softmax_backward_kernel_name(plan::Plan, args::SoftmaxBackwardArgs)
    call = Call("blocksparse_softmax_backward_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_blocksparse_softmax_backward_kernel_name(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return unsafe_string(answer[])
end
softmax_backward_kernel_name(plan::Plan; fields...) =
    softmax_backward_kernel_name(plan, SoftmaxBackwardArgs(; fields...))

"`fastattn_blocksparse_prefix_mask`."
function prefix_mask!(plan::Plan, stream::Stream, args::PrefixMaskArgs)
    call = Call("blocksparse_prefix_mask", stream)
    status = GC.@preserve call begin
        Raw.fastattn_blocksparse_prefix_mask(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
prefix_mask!(plan::Plan, stream::Stream; fields...) =
    prefix_mask!(plan, stream, PrefixMaskArgs(; fields...))

"`fastattn_blocksparse_prefix_mask_workspace_size`."
function prefix_mask_workspace_size(plan::Plan, args::PrefixMaskArgs)
    call = Call("blocksparse_prefix_mask_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_blocksparse_prefix_mask_workspace_size(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return answer[]
end
prefix_mask_workspace_size(plan::Plan; fields...) =
    prefix_mask_workspace_size(plan, PrefixMaskArgs(; fields...))

"`fastattn_blocksparse_prefix_mask_kernel_name`."
function prefix_mask_kernel_name(plan::Plan, args::PrefixMaskArgs)
    call = Call("blocksparse_prefix_mask_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_blocksparse_prefix_mask_kernel_name(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return unsafe_string(answer[])
end
prefix_mask_kernel_name(plan::Plan; fields...) =
    prefix_mask_kernel_name(plan, PrefixMaskArgs(; fields...))

"`fastattn_blocksparse_attention_forward`."
function attention_forward!(plan::Plan, stream::Stream, args::AttentionForwardArgs)
    call = Call("blocksparse_attention_forward", stream)
    status = GC.@preserve call begin
        Raw.fastattn_blocksparse_attention_forward(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
attention_forward!(plan::Plan, stream::Stream; fields...) =
    attention_forward!(plan, stream, AttentionForwardArgs(; fields...))

"`fastattn_blocksparse_attention_forward_workspace_size`."
function attention_forward_workspace_size(plan::Plan, args::AttentionForwardArgs)
    call = Call("blocksparse_attention_forward_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_blocksparse_attention_forward_workspace_size(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return answer[]
end
attention_forward_workspace_size(plan::Plan; fields...) =
    attention_forward_workspace_size(plan, AttentionForwardArgs(; fields...))

"`fastattn_blocksparse_attention_forward_kernel_name`."
function attention_forward_kernel_name(plan::Plan, args::AttentionForwardArgs)
    call = Call("blocksparse_attention_forward_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_blocksparse_attention_forward_kernel_name(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return unsafe_string(answer[])
end
attention_forward_kernel_name(plan::Plan; fields...) =
    attention_forward_kernel_name(plan, AttentionForwardArgs(; fields...))

"`fastattn_blocksparse_attention_backward`."
function attention_backward!(
    plan::Plan,
    stream::Stream,
    args::AttentionBackwardArgs,
)
    call = Call("blocksparse_attention_backward", stream)
    status = GC.@preserve call begin
        Raw.fastattn_blocksparse_attention_backward(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
attention_backward!(plan::Plan, stream::Stream; fields...) =
    attention_backward!(plan, stream, AttentionBackwardArgs(; fields...))

"`fastattn_blocksparse_attention_backward_workspace_size`."
function attention_backward_workspace_size(plan::Plan, args::AttentionBackwardArgs)
    call = Call("blocksparse_attention_backward_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_blocksparse_attention_backward_workspace_size(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return answer[]
end
attention_backward_workspace_size(plan::Plan; fields...) =
    attention_backward_workspace_size(plan, AttentionBackwardArgs(; fields...))

"`fastattn_blocksparse_attention_backward_kernel_name`."
function attention_backward_kernel_name(plan::Plan, args::AttentionBackwardArgs)
    call = Call("blocksparse_attention_backward_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_blocksparse_attention_backward_kernel_name(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return unsafe_string(answer[])
end
attention_backward_kernel_name(plan::Plan; fields...) =
    attention_backward_kernel_name(plan, AttentionBackwardArgs(; fields...))

end
export Blocksparse

"The operations of `recurrence.h`."
module Recurrence

using ..Raw
using ..FastAttn: FastAttn, Call, Context, Handle, Stream, Tensor, byte_count
using ..FastAttn: check, lower_memory, lower_number, lower_pointer, lower_tensor
import ..FastAttn: lower

struct Plan <: FastAttn.Owner
    handle::Handle
end

"`fastattn_recurrence_desc`, made from keywords."
Base.@kwdef struct Desc
    # FLOAT16, BFLOAT16 or FLOAT32
    dtype::Dtype = Dtype(0)
end

lower(call::Call, args::Desc) =
    Raw.fastattn_recurrence_desc(; dtype = args.dtype)

"`fastattn_recurrence_delta_rule_forward_args`, made from keywords."
Base.@kwdef struct DeltaRuleForwardArgs
    # [B, T, H, K] or [T, H, K]
    q::Tensor = nothing
    # as q
    k::Tensor = nothing
    # [B, T, Hv, V]
    v::Tensor = nothing
    # optional: [B, T, Hv] or [B, T, Hv, K], plan's or FLOAT32
    log_decay::Tensor = nothing
    # [B, T, Hv]: the plan's type or FLOAT32
    beta::Tensor = nothing
    # output: as v
    y::Tensor = nothing
    # optional: FLOAT32 [B, Hv, V, K]
    state::Tensor = nothing
    # output: optional, as state; with slots, [S, Hv, V, K]
    state_out::Tensor = nothing
    # ragged only, and required: INT32 [B + 1]
    offsets::Tensor = nothing
    # optional, padded only: INT32 [B]
    lengths::Tensor = nothing
    # optional: INT32 [B]
    slots::Tensor = nothing
    # 1: first divide q by sqrt(sum(q * q) + 1e-6), and k likewise
    normalize::Bool = false
    # scale. If absent, the scale is 1 / sqrt(K).
    scale::Union{Nothing,Float64} = nothing
    # optional: see core.h
    workspace::Tensor = nothing
end

lower(call::Call, args::DeltaRuleForwardArgs) =
    Raw.fastattn_recurrence_delta_rule_forward_args(;
        q = lower_tensor(call, :q, args.q),
        k = lower_tensor(call, :k, args.k),
        v = lower_tensor(call, :v, args.v),
        log_decay = lower_tensor(call, :log_decay, args.log_decay),
        beta = lower_tensor(call, :beta, args.beta),
        y = lower_tensor(call, :y, args.y),
        state = lower_tensor(call, :state, args.state),
        state_out = lower_tensor(call, :state_out, args.state_out),
        offsets = lower_tensor(call, :offsets, args.offsets),
        lengths = lower_tensor(call, :lengths, args.lengths),
        slots = lower_tensor(call, :slots, args.slots),
        normalize = args.normalize,
        has_scale = !isnothing(args.scale),
        scale = isnothing(args.scale) ? 0 : args.scale[1],
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_recurrence_delta_rule_backward_args`, made from keywords."
Base.@kwdef struct DeltaRuleBackwardArgs
    forward::Union{Nothing,DeltaRuleForwardArgs} = nothing
    # as v
    dy::Tensor = nothing
    # optional: the gradient of the state that forward gave
    dstate_out::Tensor = nothing
    # output: as q
    dq::Tensor = nothing
    # output: as q
    dk::Tensor = nothing
    # output: as v
    dv::Tensor = nothing
    # output: as log_decay, and absent if that is
    dlog_decay::Tensor = nothing
    # output: as beta
    dbeta::Tensor = nothing
    # output: optional, as state; may be dstate_out's view
    dstate::Tensor = nothing
    # optional: see core.h
    workspace::Tensor = nothing
end

lower(call::Call, args::DeltaRuleBackwardArgs) =
    Raw.fastattn_recurrence_delta_rule_backward_args(;
        forward = lower_pointer(call, args.forward),
        dy = lower_tensor(call, :dy, args.dy),
        dstate_out = lower_tensor(call, :dstate_out, args.dstate_out),
        dq = lower_tensor(call, :dq, args.dq),
        dk = lower_tensor(call, :dk, args.dk),
        dv = lower_tensor(call, :dv, args.dv),
        dlog_decay = lower_tensor(call, :dlog_decay, args.dlog_decay),
        dbeta = lower_tensor(call, :dbeta, args.dbeta),
        dstate = lower_tensor(call, :dstate, args.dstate),
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_recurrence_short_conv_forward_args`, made from keywords."
Base.@kwdef struct ShortConvForwardArgs
    # [B, T, C] or [T, C]
    x::Tensor = nothing
    # [C, W], with W from 1 to 8: the plan's type or FLOAT32
    weight::Tensor = nothing
    # optional: [C], the plan's type or FLOAT32
    bias::Tensor = nothing
    # output: as x
    y::Tensor = nothing
    # optional: [B, W - 1, C] of the plan's type
    state::Tensor = nothing
    # output: optional, as state; with slots, [S, W - 1, C]
    state_out::Tensor = nothing
    # ragged only, and required: INT32 [B + 1]
    offsets::Tensor = nothing
    # optional, padded only: INT32 [B]
    lengths::Tensor = nothing
    # optional: INT32 [B]
    slots::Tensor = nothing
    # 1: y = y * sigmoid(y)
    silu::Bool = false
    # optional: see core.h
    workspace::Tensor = nothing
end

lower(call::Call, args::ShortConvForwardArgs) =
    Raw.fastattn_recurrence_short_conv_forward_args(;
        x = lower_tensor(call, :x, args.x),
        weight = lower_tensor(call, :weight, args.weight),
        bias = lower_tensor(call, :bias, args.bias),
        y = lower_tensor(call, :y, args.y),
        state = lower_tensor(call, :state, args.state),
        state_out = lower_tensor(call, :state_out, args.state_out),
        offsets = lower_tensor(call, :offsets, args.offsets),
        lengths = lower_tensor(call, :lengths, args.lengths),
        slots = lower_tensor(call, :slots, args.slots),
        silu = args.silu,
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_recurrence_short_conv_backward_args`, made from keywords."
Base.@kwdef struct ShortConvBackwardArgs
    forward::Union{Nothing,ShortConvForwardArgs} = nothing
    # as x
    dy::Tensor = nothing
    # optional: the gradient of the state that forward gave
    dstate_out::Tensor = nothing
    # output: as x
    dx::Tensor = nothing
    # output: as weight: summed over the batch; NaN after any fault
    dweight::Tensor = nothing
    # output: as bias, and absent if that is; summed as dweight is
    dbias::Tensor = nothing
    # output: optional, as state; may be dstate_out's view
    dstate::Tensor = nothing
    # optional: see core.h
    workspace::Tensor = nothing
end

lower(call::Call, args::ShortConvBackwardArgs) =
    Raw.fastattn_recurrence_short_conv_backward_args(;
        forward = lower_pointer(call, args.forward),
        dy = lower_tensor(call, :dy, args.dy),
        dstate_out = lower_tensor(call, :dstate_out, args.dstate_out),
        dx = lower_tensor(call, :dx, args.dx),
        dweight = lower_tensor(call, :dweight, args.dweight),
        dbias = lower_tensor(call, :dbias, args.dbias),
        dstate = lower_tensor(call, :dstate, args.dstate),
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_recurrence_plan_create`."
function Plan(context::Context, desc::Desc)
    call = Call("recurrence_plan_create", nothing)
    answer = Ref{Ptr{Cvoid}}()
    status = GC.@preserve call begin
        Raw.fastattn_recurrence_plan_create(context, Ref(lower(call, desc)), answer)
    end
    check(status)
    return Plan(Handle(answer[], Raw.fastattn_plan_destroy))
end
Plan(context::Context; fields...) =
    Plan(context, Desc(; fields...))

"`fastattn_recurrence_delta_rule_forward`."
function delta_rule_forward!(plan::Plan, stream::Stream, args::DeltaRuleForwardArgs)
    call = Call("recurrence_delta_rule_forward", stream)
    status = GC.@preserve call begin
        Raw.fastattn_recurrence_delta_rule_forward(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
delta_rule_forward!(plan::Plan, stream::Stream; fields...) =
    delta_rule_forward!(plan, stream, DeltaRuleForwardArgs(; fields...))

"`fastattn_recurrence_delta_rule_forward_workspace_size`."
function delta_rule_forward_workspace_size(plan::Plan, args::DeltaRuleForwardArgs)
    call = Call("recurrence_delta_rule_forward_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_recurrence_delta_rule_forward_workspace_size(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return answer[]
end
delta_rule_forward_workspace_size(plan::Plan; fields...) =
    delta_rule_forward_workspace_size(plan, DeltaRuleForwardArgs(; fields...))

"`fastattn_recurrence_delta_rule_forward_kernel_name`."
function delta_rule_forward_kernel_name(plan::Plan, args::DeltaRuleForwardArgs)
    call = Call("recurrence_delta_rule_forward_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_recurrence_delta_rule_forward_kernel_name(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return unsafe_string(answer[])
end
delta_rule_forward_kernel_name(plan::Plan; fields...) =
    delta_rule_forward_kernel_name(plan, DeltaRuleForwardArgs(; fields...))

"`fastattn_recurrence_delta_rule_backward`."
function delta_rule_backward!(
    plan::Plan,
    stream::Stream,
    args::DeltaRuleBackwardArgs,
)
    call = Call("recurrence_delta_rule_backward", stream)
    status = GC.@preserve call begin
        Raw.fastattn_recurrence_delta_rule_backward(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
delta_rule_backward!(plan::Plan, stream::Stream; fields...) =
    delta_rule_backward!(plan, stream, DeltaRuleBackwardArgs(; fields...))

"`fastattn_recurrence_delta_rule_backward_workspace_size`."
function delta_rule_backward_workspace_size(plan::Plan, args::DeltaRuleBackwardArgs)
    call = Call("recurrence_delta_rule_backward_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_recurrence_delta_rule_backward_workspace_size(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return answer[]
end
delta_rule_backward_workspace_size(plan::Plan; fields...) =
    delta_rule_backward_workspace_size(plan, DeltaRuleBackwardArgs(; fields...))

"`fastattn_recurrence_delta_rule_backward_kernel_name`."
function delta_rule_backward_kernel_name(plan::Plan, args::DeltaRuleBackwardArgs)
    call = Call("recurrence_delta_rule_backward_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_recurrence_delta_rule_backward_kernel_name(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return unsafe_string(answer[])
end
delta_rule_backward_kernel_name(plan::Plan; fields...) =
    delta_rule_backward_kernel_name(plan, DeltaRuleBackwardArgs(; fields...))

"`fastattn_recurrence_short_conv_forward`."
function short_conv_forward!(plan::Plan, stream::Stream, args::ShortConvForwardArgs)
    call = Call("recurrence_short_conv_forward", stream)
    status = GC.@preserve call begin
        Raw.fastattn_recurrence_short_conv_forward(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
short_conv_forward!(plan::Plan, stream::Stream; fields...) =
    short_conv_forward!(plan, stream, ShortConvForwardArgs(; fields...))

"`fastattn_recurrence_short_conv_forward_workspace_size`."
function short_conv_forward_workspace_size(plan::Plan, args::ShortConvForwardArgs)
    call = Call("recurrence_short_conv_forward_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_recurrence_short_conv_forward_workspace_size(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return answer[]
end
short_conv_forward_workspace_size(plan::Plan; fields...) =
    short_conv_forward_workspace_size(plan, ShortConvForwardArgs(; fields...))

"`fastattn_recurrence_short_conv_forward_kernel_name`."
function short_conv_forward_kernel_name(plan::Plan, args::ShortConvForwardArgs)
    call = Call("recurrence_short_conv_forward_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_recurrence_short_conv_forward_kernel_name(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return unsafe_string(answer[])
end
short_conv_forward_kernel_name(plan::Plan; fields...) =
    short_conv_forward_kernel_name(plan, ShortConvForwardArgs(; fields...))

"`fastattn_recurrence_short_conv_backward`."
function short_conv_backward!(
    plan::Plan,
    stream::Stream,
    args::ShortConvBackwardArgs,
)
    call = Call("recurrence_short_conv_backward", stream)
    status = GC.@preserve call begin
        Raw.fastattn_recurrence_short_conv_backward(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
short_conv_backward!(plan::Plan, stream::Stream; fields...) =
    short_conv_backward!(plan, stream, ShortConvBackwardArgs(; fields...))

"`fastattn_recurrence_short_conv_backward_workspace_size`."
function short_conv_backward_workspace_size(plan::Plan, args::ShortConvBackwardArgs)
    call = Call("recurrence_short_conv_backward_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_recurrence_short_conv_backward_workspace_size(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return answer[]
end
short_conv_backward_workspace_size(plan::Plan; fields...) =
    short_conv_backward_workspace_size(plan, ShortConvBackwardArgs(; fields...))

"`fastattn_recurrence_short_conv_backward_kernel_name`."
function short_conv_backward_kernel_name(plan::Plan, args::ShortConvBackwardArgs)
    call = Call("recurrence_short_conv_backward_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_recurrence_short_conv_backward_kernel_name(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return unsafe_string(answer[])
end
short_conv_backward_kernel_name(plan::Plan; fields...) =
    short_conv_backward_kernel_name(plan, ShortConvBackwardArgs(; fields...))

end
export Recurrence

"The operations of `rwkv.h`."
module Rwkv

using ..Raw
using ..FastAttn: FastAttn, Call, Context, Handle, Stream, Tensor, byte_count
using ..FastAttn: check, lower_memory, lower_number, lower_pointer, lower_tensor
import ..FastAttn: lower

struct Plan <: FastAttn.Owner
    handle::Handle
end

"`fastattn_rwkv_desc`, made from keywords."
Base.@kwdef struct Desc
    # FLOAT16, BFLOAT16 or FLOAT32
    dtype::Dtype = Dtype(0)
end

lower(call::Call, args::Desc) =
    Raw.fastattn_rwkv_desc(; dtype = args.dtype)

"`fastattn_rwkv_wkv4_forward_args`, made from keywords."
Base.@kwdef struct Wkv4ForwardArgs
    # FLOAT32 [C]: -exp(time_decay)
    w::Tensor = nothing
    # FLOAT32 [C]: time_first
    u::Tensor = nothing
    # [B, T, C]
    k::Tensor = nothing
    # as k
    v::Tensor = nothing
    # output: as k
    y::Tensor = nothing
    # optional, with bb and pp: the state before
    aa::Tensor = nothing
    bb::Tensor = nothing
    pp::Tensor = nothing
    # output: optional: the state after; with slots, pools [S, C]
    aa_out::Tensor = nothing
    # output
    bb_out::Tensor = nothing
    # output
    pp_out::Tensor = nothing
    # optional: INT32 [B]
    lengths::Tensor = nothing
    # optional: INT32 [B]
    slots::Tensor = nothing
    # optional: see core.h
    workspace::Tensor = nothing
end

lower(call::Call, args::Wkv4ForwardArgs) =
    Raw.fastattn_rwkv_wkv4_forward_args(;
        w = lower_tensor(call, :w, args.w),
        u = lower_tensor(call, :u, args.u),
        k = lower_tensor(call, :k, args.k),
        v = lower_tensor(call, :v, args.v),
        y = lower_tensor(call, :y, args.y),
        aa = lower_tensor(call, :aa, args.aa),
        bb = lower_tensor(call, :bb, args.bb),
        pp = lower_tensor(call, :pp, args.pp),
        aa_out = lower_tensor(call, :aa_out, args.aa_out),
        bb_out = lower_tensor(call, :bb_out, args.bb_out),
        pp_out = lower_tensor(call, :pp_out, args.pp_out),
        lengths = lower_tensor(call, :lengths, args.lengths),
        slots = lower_tensor(call, :slots, args.slots),
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_rwkv_wkv4_backward_args`, made from keywords."
Base.@kwdef struct Wkv4BackwardArgs
    forward::Union{Nothing,Wkv4ForwardArgs} = nothing
    # as k
    dy::Tensor = nothing
    # optional: the gradient of the state that forward gave
    daa_out::Tensor = nothing
    dbb_out::Tensor = nothing
    dpp_out::Tensor = nothing
    # output: FLOAT32 [C], summed over the batch; NaN after any fault
    dw::Tensor = nothing
    # output: as dw
    du::Tensor = nothing
    # output: as k
    dk::Tensor = nothing
    # output: as k
    dv::Tensor = nothing
    # output: optional, as aa; each may be the same view as its _out
    daa::Tensor = nothing
    # output
    dbb::Tensor = nothing
    # output
    dpp::Tensor = nothing
    # optional: see core.h
    workspace::Tensor = nothing
end

lower(call::Call, args::Wkv4BackwardArgs) =
    Raw.fastattn_rwkv_wkv4_backward_args(;
        forward = lower_pointer(call, args.forward),
        dy = lower_tensor(call, :dy, args.dy),
        daa_out = lower_tensor(call, :daa_out, args.daa_out),
        dbb_out = lower_tensor(call, :dbb_out, args.dbb_out),
        dpp_out = lower_tensor(call, :dpp_out, args.dpp_out),
        dw = lower_tensor(call, :dw, args.dw),
        du = lower_tensor(call, :du, args.du),
        dk = lower_tensor(call, :dk, args.dk),
        dv = lower_tensor(call, :dv, args.dv),
        daa = lower_tensor(call, :daa, args.daa),
        dbb = lower_tensor(call, :dbb, args.dbb),
        dpp = lower_tensor(call, :dpp, args.dpp),
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_rwkv_wkv6_forward_args`, made from keywords."
Base.@kwdef struct Wkv6ForwardArgs
    # [B, T, H, N] or [T, H, N]
    r::Tensor = nothing
    # as r
    k::Tensor = nothing
    # as r
    v::Tensor = nothing
    # r's shape, or [H, N] for WKV-5: the plan's type or FLOAT32
    log_decay::Tensor = nothing
    # [H, N]: the plan's type or FLOAT32
    u::Tensor = nothing
    # output: as r
    y::Tensor = nothing
    # optional: FLOAT32 [B, H, N, N]
    state::Tensor = nothing
    # output: optional, as state; with slots, a pool [S, H, N, N]
    state_out::Tensor = nothing
    # ragged only, and required: INT32 [B + 1]
    offsets::Tensor = nothing
    # optional, padded only: INT32 [B]
    lengths::Tensor = nothing
    # optional: INT32 [B]
    slots::Tensor = nothing
    # optional: see core.h
    workspace::Tensor = nothing
end

lower(call::Call, args::Wkv6ForwardArgs) =
    Raw.fastattn_rwkv_wkv6_forward_args(;
        r = lower_tensor(call, :r, args.r),
        k = lower_tensor(call, :k, args.k),
        v = lower_tensor(call, :v, args.v),
        log_decay = lower_tensor(call, :log_decay, args.log_decay),
        u = lower_tensor(call, :u, args.u),
        y = lower_tensor(call, :y, args.y),
        state = lower_tensor(call, :state, args.state),
        state_out = lower_tensor(call, :state_out, args.state_out),
        offsets = lower_tensor(call, :offsets, args.offsets),
        lengths = lower_tensor(call, :lengths, args.lengths),
        slots = lower_tensor(call, :slots, args.slots),
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_rwkv_wkv6_backward_args`, made from keywords."
Base.@kwdef struct Wkv6BackwardArgs
    forward::Union{Nothing,Wkv6ForwardArgs} = nothing
    # as r
    dy::Tensor = nothing
    # optional: the gradient of the state that forward gave
    dstate_out::Tensor = nothing
    # output: as r
    dr::Tensor = nothing
    # output: as r
    dk::Tensor = nothing
    # output: as r
    dv::Tensor = nothing
    # output: as log_decay; [H, N] is summed as du is
    dlog_decay::Tensor = nothing
    # output: as u: summed over the batch, and NaN after any fault
    du::Tensor = nothing
    # output: optional, as state; may be the same view as dstate_out
    dstate::Tensor = nothing
    # optional: see core.h
    workspace::Tensor = nothing
end

lower(call::Call, args::Wkv6BackwardArgs) =
    Raw.fastattn_rwkv_wkv6_backward_args(;
        forward = lower_pointer(call, args.forward),
        dy = lower_tensor(call, :dy, args.dy),
        dstate_out = lower_tensor(call, :dstate_out, args.dstate_out),
        dr = lower_tensor(call, :dr, args.dr),
        dk = lower_tensor(call, :dk, args.dk),
        dv = lower_tensor(call, :dv, args.dv),
        dlog_decay = lower_tensor(call, :dlog_decay, args.dlog_decay),
        du = lower_tensor(call, :du, args.du),
        dstate = lower_tensor(call, :dstate, args.dstate),
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_rwkv_wkv7_forward_args`, made from keywords."
Base.@kwdef struct Wkv7ForwardArgs
    # [B, T, H, N] or [T, H, N]
    r::Tensor = nothing
    # as r
    k::Tensor = nothing
    # as r
    v::Tensor = nothing
    # r's shape: the plan's type or FLOAT32
    log_decay::Tensor = nothing
    # as r
    a::Tensor = nothing
    # as r
    b::Tensor = nothing
    # output: as r
    y::Tensor = nothing
    # optional: FLOAT32 [B, H, N, N]
    state::Tensor = nothing
    # output: optional, as state; with slots, a pool [S, H, N, N]
    state_out::Tensor = nothing
    # ragged only, and required: INT32 [B + 1]
    offsets::Tensor = nothing
    # optional, padded only: INT32 [B]
    lengths::Tensor = nothing
    # optional: INT32 [B]
    slots::Tensor = nothing
    # optional: see core.h
    workspace::Tensor = nothing
end

lower(call::Call, args::Wkv7ForwardArgs) =
    Raw.fastattn_rwkv_wkv7_forward_args(;
        r = lower_tensor(call, :r, args.r),
        k = lower_tensor(call, :k, args.k),
        v = lower_tensor(call, :v, args.v),
        log_decay = lower_tensor(call, :log_decay, args.log_decay),
        a = lower_tensor(call, :a, args.a),
        b = lower_tensor(call, :b, args.b),
        y = lower_tensor(call, :y, args.y),
        state = lower_tensor(call, :state, args.state),
        state_out = lower_tensor(call, :state_out, args.state_out),
        offsets = lower_tensor(call, :offsets, args.offsets),
        lengths = lower_tensor(call, :lengths, args.lengths),
        slots = lower_tensor(call, :slots, args.slots),
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_rwkv_wkv7_backward_args`, made from keywords."
Base.@kwdef struct Wkv7BackwardArgs
    forward::Union{Nothing,Wkv7ForwardArgs} = nothing
    # as r
    dy::Tensor = nothing
    # optional: the gradient of the state that forward gave
    dstate_out::Tensor = nothing
    # output: as r
    dr::Tensor = nothing
    # output: as r
    dk::Tensor = nothing
    # output: as r
    dv::Tensor = nothing
    # output: as log_decay
    dlog_decay::Tensor = nothing
    # output: as r
    da::Tensor = nothing
    # output: as r
    db::Tensor = nothing
    # output: optional, as state; may be the same view as dstate_out
    dstate::Tensor = nothing
    # optional: see core.h
    workspace::Tensor = nothing
end

lower(call::Call, args::Wkv7BackwardArgs) =
    Raw.fastattn_rwkv_wkv7_backward_args(;
        forward = lower_pointer(call, args.forward),
        dy = lower_tensor(call, :dy, args.dy),
        dstate_out = lower_tensor(call, :dstate_out, args.dstate_out),
        dr = lower_tensor(call, :dr, args.dr),
        dk = lower_tensor(call, :dk, args.dk),
        dv = lower_tensor(call, :dv, args.dv),
        dlog_decay = lower_tensor(call, :dlog_decay, args.dlog_decay),
        da = lower_tensor(call, :da, args.da),
        db = lower_tensor(call, :db, args.db),
        dstate = lower_tensor(call, :dstate, args.dstate),
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_rwkv_matrix`, made from keywords."
Base.@kwdef struct Matrix
    # [N, M]: FLOAT16, BFLOAT16, FLOAT32 or UINT8
    weight::Tensor = nothing
    # [M]
    mx::Tensor = nothing
    # [M]
    rx::Tensor = nothing
    # [N]
    my::Tensor = nothing
    # [N]
    ry::Tensor = nothing
end

lower(call::Call, args::Matrix) =
    Raw.fastattn_rwkv_matrix(;
        weight = lower_tensor(call, :weight, args.weight),
        mx = lower_tensor(call, :mx, args.mx),
        rx = lower_tensor(call, :rx, args.rx),
        my = lower_tensor(call, :my, args.my),
        ry = lower_tensor(call, :ry, args.ry),
    )

"`fastattn_rwkv_quantize_args`, made from keywords."
Base.@kwdef struct QuantizeArgs
    # [N, M], not empty: FLOAT16, BFLOAT16 or FLOAT32
    weight::Tensor = nothing
    # output: with UINT8 weights
    quantized::Union{Nothing,Matrix} = nothing
    # optional: see core.h
    workspace::Tensor = nothing
end

lower(call::Call, args::QuantizeArgs) =
    Raw.fastattn_rwkv_quantize_args(;
        weight = lower_tensor(call, :weight, args.weight),
        quantized = lower_pointer(call, args.quantized),
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_rwkv_mm8_seq_args`, made from keywords."
Base.@kwdef struct Mm8SeqArgs
    # [B, N]; for mm8_one, [N]
    x::Tensor = nothing
    matrix::Union{Nothing,Matrix} = nothing
    # output: [B, M], or [M]: the plan's type or FLOAT32
    y::Tensor = nothing
    # 1: add to y
    accumulate::Bool = false
    # optional: see core.h
    workspace::Tensor = nothing
end

lower(call::Call, args::Mm8SeqArgs) =
    Raw.fastattn_rwkv_mm8_seq_args(;
        x = lower_tensor(call, :x, args.x),
        matrix = lower_pointer(call, args.matrix),
        y = lower_tensor(call, :y, args.y),
        accumulate = args.accumulate,
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_rwkv_gemm_args`, made from keywords."
Base.@kwdef struct GemmArgs
    # [K], [M, K] or [batch, M, K]
    a::Tensor = nothing
    # [K, N], or with a batch also [batch, K, N]
    b::Tensor = nothing
    # output: with a's shape but N for K: the plan's type or FLOAT32
    c::Tensor = nothing
    # optional: see core.h
    workspace::Tensor = nothing
end

lower(call::Call, args::GemmArgs) =
    Raw.fastattn_rwkv_gemm_args(;
        a = lower_tensor(call, :a, args.a),
        b = lower_tensor(call, :b, args.b),
        c = lower_tensor(call, :c, args.c),
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_rwkv_att_seq_args`, made from keywords."
Base.@kwdef struct AttSeqArgs
    x::Tensor = nothing
    # output: as x; may be the same view
    out::Tensor = nothing
    # output: optional, as x
    z::Tensor = nothing
    ln_weight::Tensor = nothing
    ln_bias::Tensor = nothing
    k_mix::Tensor = nothing
    v_mix::Tensor = nothing
    r_mix::Tensor = nothing
    # [C, A]
    key::Union{Nothing,Matrix} = nothing
    # [C, A]
    value::Union{Nothing,Matrix} = nothing
    # [C, A]
    receptance::Union{Nothing,Matrix} = nothing
    # [A, C]
    output::Union{Nothing,Matrix} = nothing
    # FLOAT32 [A], as in WKV-4
    w::Tensor = nothing
    # as w
    u::Tensor = nothing
    # optional, as are the other states
    sx::Tensor = nothing
    aa::Tensor = nothing
    bb::Tensor = nothing
    pp::Tensor = nothing
    # output
    sx_out::Tensor = nothing
    # output
    aa_out::Tensor = nothing
    # output
    bb_out::Tensor = nothing
    # output
    pp_out::Tensor = nothing
    # optional: INT32 [B]
    lengths::Tensor = nothing
    # optional: INT32 [B]
    slots::Tensor = nothing
    # optional: see core.h
    workspace::Tensor = nothing
end

lower(call::Call, args::AttSeqArgs) =
    Raw.fastattn_rwkv_att_seq_args(;
        x = lower_tensor(call, :x, args.x),
        out = lower_tensor(call, :out, args.out),
        z = lower_tensor(call, :z, args.z),
        ln_weight = lower_tensor(call, :ln_weight, args.ln_weight),
        ln_bias = lower_tensor(call, :ln_bias, args.ln_bias),
        k_mix = lower_tensor(call, :k_mix, args.k_mix),
        v_mix = lower_tensor(call, :v_mix, args.v_mix),
        r_mix = lower_tensor(call, :r_mix, args.r_mix),
        key = lower_pointer(call, args.key),
        value = lower_pointer(call, args.value),
        receptance = lower_pointer(call, args.receptance),
        output = lower_pointer(call, args.output),
        w = lower_tensor(call, :w, args.w),
        u = lower_tensor(call, :u, args.u),
        sx = lower_tensor(call, :sx, args.sx),
        aa = lower_tensor(call, :aa, args.aa),
        bb = lower_tensor(call, :bb, args.bb),
        pp = lower_tensor(call, :pp, args.pp),
        sx_out = lower_tensor(call, :sx_out, args.sx_out),
        aa_out = lower_tensor(call, :aa_out, args.aa_out),
        bb_out = lower_tensor(call, :bb_out, args.bb_out),
        pp_out = lower_tensor(call, :pp_out, args.pp_out),
        lengths = lower_tensor(call, :lengths, args.lengths),
        slots = lower_tensor(call, :slots, args.slots),
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_rwkv_ffn_seq_args`, made from keywords."
Base.@kwdef struct FfnSeqArgs
    x::Tensor = nothing
    # output: as x; may be the same view
    out::Tensor = nothing
    # output: optional, as x
    z::Tensor = nothing
    ln_weight::Tensor = nothing
    ln_bias::Tensor = nothing
    k_mix::Tensor = nothing
    r_mix::Tensor = nothing
    # [C, F]
    key::Union{Nothing,Matrix} = nothing
    # [F, C]
    value::Union{Nothing,Matrix} = nothing
    # [C, C]
    receptance::Union{Nothing,Matrix} = nothing
    sx::Tensor = nothing
    # output
    sx_out::Tensor = nothing
    # optional: INT32 [B]
    lengths::Tensor = nothing
    # optional: INT32 [B]
    slots::Tensor = nothing
    # scale: a model in float16 halves x after every sixth layer. If absent, the scale
    # is 1.
    scale::Union{Nothing,Float64} = nothing
    # optional: see core.h
    workspace::Tensor = nothing
end

lower(call::Call, args::FfnSeqArgs) =
    Raw.fastattn_rwkv_ffn_seq_args(;
        x = lower_tensor(call, :x, args.x),
        out = lower_tensor(call, :out, args.out),
        z = lower_tensor(call, :z, args.z),
        ln_weight = lower_tensor(call, :ln_weight, args.ln_weight),
        ln_bias = lower_tensor(call, :ln_bias, args.ln_bias),
        k_mix = lower_tensor(call, :k_mix, args.k_mix),
        r_mix = lower_tensor(call, :r_mix, args.r_mix),
        key = lower_pointer(call, args.key),
        value = lower_pointer(call, args.value),
        receptance = lower_pointer(call, args.receptance),
        sx = lower_tensor(call, :sx, args.sx),
        sx_out = lower_tensor(call, :sx_out, args.sx_out),
        lengths = lower_tensor(call, :lengths, args.lengths),
        slots = lower_tensor(call, :slots, args.slots),
        has_scale = !isnothing(args.scale),
        scale = isnothing(args.scale) ? 0 : args.scale[1],
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_rwkv_head_args`, made from keywords."
Base.@kwdef struct HeadArgs
    x::Tensor = nothing
    ln_weight::Tensor = nothing
    ln_bias::Tensor = nothing
    # [C, V]
    matrix::Union{Nothing,Matrix} = nothing
    # output: [B, V]: the plan's type or FLOAT32
    logits::Tensor = nothing
    # optional: see core.h
    workspace::Tensor = nothing
end

lower(call::Call, args::HeadArgs) =
    Raw.fastattn_rwkv_head_args(;
        x = lower_tensor(call, :x, args.x),
        ln_weight = lower_tensor(call, :ln_weight, args.ln_weight),
        ln_bias = lower_tensor(call, :ln_bias, args.ln_bias),
        matrix = lower_pointer(call, args.matrix),
        logits = lower_tensor(call, :logits, args.logits),
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_rwkv_att7_seq_args`, made from keywords."
Base.@kwdef struct Att7SeqArgs
    x::Tensor = nothing
    # output: as x; may be the same view
    out::Tensor = nothing
    # optional, with v0, v1 and v2: as x, but A for C
    v_first::Tensor = nothing
    # output: optional, only without v_first: receives v
    v_first_out::Tensor = nothing
    # [C], as are ln_bias and the six mixtures' vectors
    ln_weight::Tensor = nothing
    ln_bias::Tensor = nothing
    x_r::Tensor = nothing
    x_w::Tensor = nothing
    x_k::Tensor = nothing
    x_v::Tensor = nothing
    x_a::Tensor = nothing
    x_g::Tensor = nothing
    # [C, A]
    receptance::Union{Nothing,Matrix} = nothing
    # [C, A]
    key::Union{Nothing,Matrix} = nothing
    # [C, A]
    value::Union{Nothing,Matrix} = nothing
    # [A, C]
    output::Union{Nothing,Matrix} = nothing
    # [A], as are a0 and v0
    w0::Tensor = nothing
    # [C, R], as are a1, v1 and g1
    w1::Tensor = nothing
    # [R, A], as are a2, v2 and g2
    w2::Tensor = nothing
    a0::Tensor = nothing
    a1::Tensor = nothing
    a2::Tensor = nothing
    v0::Tensor = nothing
    v1::Tensor = nothing
    v2::Tensor = nothing
    g1::Tensor = nothing
    g2::Tensor = nothing
    # [A]
    k_k::Tensor = nothing
    # [A]
    k_a::Tensor = nothing
    # [H, N], which gives the heads
    r_k::Tensor = nothing
    # [A]: GroupNorm's
    ln_x_weight::Tensor = nothing
    # [A]
    ln_x_bias::Tensor = nothing
    # optional, as are the other states
    sx::Tensor = nothing
    # FLOAT32 [B, H, N, N], as in WKV-7
    state::Tensor = nothing
    # output
    sx_out::Tensor = nothing
    # output
    state_out::Tensor = nothing
    # ragged only, and required: INT32 [B + 1]
    offsets::Tensor = nothing
    # optional, but not with offsets: INT32 [B]
    lengths::Tensor = nothing
    # optional: INT32 [B]
    slots::Tensor = nothing
    # optional: see core.h
    workspace::Tensor = nothing
end

lower(call::Call, args::Att7SeqArgs) =
    Raw.fastattn_rwkv_att7_seq_args(;
        x = lower_tensor(call, :x, args.x),
        out = lower_tensor(call, :out, args.out),
        v_first = lower_tensor(call, :v_first, args.v_first),
        v_first_out = lower_tensor(call, :v_first_out, args.v_first_out),
        ln_weight = lower_tensor(call, :ln_weight, args.ln_weight),
        ln_bias = lower_tensor(call, :ln_bias, args.ln_bias),
        x_r = lower_tensor(call, :x_r, args.x_r),
        x_w = lower_tensor(call, :x_w, args.x_w),
        x_k = lower_tensor(call, :x_k, args.x_k),
        x_v = lower_tensor(call, :x_v, args.x_v),
        x_a = lower_tensor(call, :x_a, args.x_a),
        x_g = lower_tensor(call, :x_g, args.x_g),
        receptance = lower_pointer(call, args.receptance),
        key = lower_pointer(call, args.key),
        value = lower_pointer(call, args.value),
        output = lower_pointer(call, args.output),
        w0 = lower_tensor(call, :w0, args.w0),
        w1 = lower_tensor(call, :w1, args.w1),
        w2 = lower_tensor(call, :w2, args.w2),
        a0 = lower_tensor(call, :a0, args.a0),
        a1 = lower_tensor(call, :a1, args.a1),
        a2 = lower_tensor(call, :a2, args.a2),
        v0 = lower_tensor(call, :v0, args.v0),
        v1 = lower_tensor(call, :v1, args.v1),
        v2 = lower_tensor(call, :v2, args.v2),
        g1 = lower_tensor(call, :g1, args.g1),
        g2 = lower_tensor(call, :g2, args.g2),
        k_k = lower_tensor(call, :k_k, args.k_k),
        k_a = lower_tensor(call, :k_a, args.k_a),
        r_k = lower_tensor(call, :r_k, args.r_k),
        ln_x_weight = lower_tensor(call, :ln_x_weight, args.ln_x_weight),
        ln_x_bias = lower_tensor(call, :ln_x_bias, args.ln_x_bias),
        sx = lower_tensor(call, :sx, args.sx),
        state = lower_tensor(call, :state, args.state),
        sx_out = lower_tensor(call, :sx_out, args.sx_out),
        state_out = lower_tensor(call, :state_out, args.state_out),
        offsets = lower_tensor(call, :offsets, args.offsets),
        lengths = lower_tensor(call, :lengths, args.lengths),
        slots = lower_tensor(call, :slots, args.slots),
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_rwkv_ffn7_seq_args`, made from keywords."
Base.@kwdef struct Ffn7SeqArgs
    x::Tensor = nothing
    # output: as x; may be the same view
    out::Tensor = nothing
    # [C], as are ln_bias and x_k
    ln_weight::Tensor = nothing
    ln_bias::Tensor = nothing
    x_k::Tensor = nothing
    # [C, F]
    key::Union{Nothing,Matrix} = nothing
    # [F, C]
    value::Union{Nothing,Matrix} = nothing
    # optional
    sx::Tensor = nothing
    # output: optional
    sx_out::Tensor = nothing
    # ragged only, and required: INT32 [B + 1]
    offsets::Tensor = nothing
    # optional, but not with offsets: INT32 [B]
    lengths::Tensor = nothing
    # optional: INT32 [B]
    slots::Tensor = nothing
    # optional: see core.h
    workspace::Tensor = nothing
end

lower(call::Call, args::Ffn7SeqArgs) =
    Raw.fastattn_rwkv_ffn7_seq_args(;
        x = lower_tensor(call, :x, args.x),
        out = lower_tensor(call, :out, args.out),
        ln_weight = lower_tensor(call, :ln_weight, args.ln_weight),
        ln_bias = lower_tensor(call, :ln_bias, args.ln_bias),
        x_k = lower_tensor(call, :x_k, args.x_k),
        key = lower_pointer(call, args.key),
        value = lower_pointer(call, args.value),
        sx = lower_tensor(call, :sx, args.sx),
        sx_out = lower_tensor(call, :sx_out, args.sx_out),
        offsets = lower_tensor(call, :offsets, args.offsets),
        lengths = lower_tensor(call, :lengths, args.lengths),
        slots = lower_tensor(call, :slots, args.slots),
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

const Mm8OneArgs = Mm8SeqArgs

const AttOneArgs = AttSeqArgs

const FfnOneArgs = FfnSeqArgs

const Att7OneArgs = Att7SeqArgs

const Ffn7OneArgs = Ffn7SeqArgs

"`fastattn_rwkv_plan_create`."
function Plan(context::Context, desc::Desc)
    call = Call("rwkv_plan_create", nothing)
    answer = Ref{Ptr{Cvoid}}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_plan_create(context, Ref(lower(call, desc)), answer)
    end
    check(status)
    return Plan(Handle(answer[], Raw.fastattn_plan_destroy))
end
Plan(context::Context; fields...) =
    Plan(context, Desc(; fields...))

"`fastattn_rwkv_wkv4_forward`."
function wkv4_forward!(plan::Plan, stream::Stream, args::Wkv4ForwardArgs)
    call = Call("rwkv_wkv4_forward", stream)
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_wkv4_forward(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
wkv4_forward!(plan::Plan, stream::Stream; fields...) =
    wkv4_forward!(plan, stream, Wkv4ForwardArgs(; fields...))

"`fastattn_rwkv_wkv4_forward_workspace_size`."
function wkv4_forward_workspace_size(plan::Plan, args::Wkv4ForwardArgs)
    call = Call("rwkv_wkv4_forward_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_wkv4_forward_workspace_size(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return answer[]
end
wkv4_forward_workspace_size(plan::Plan; fields...) =
    wkv4_forward_workspace_size(plan, Wkv4ForwardArgs(; fields...))

"`fastattn_rwkv_wkv4_forward_kernel_name`."
function wkv4_forward_kernel_name(plan::Plan, args::Wkv4ForwardArgs)
    call = Call("rwkv_wkv4_forward_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_wkv4_forward_kernel_name(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return unsafe_string(answer[])
end
wkv4_forward_kernel_name(plan::Plan; fields...) =
    wkv4_forward_kernel_name(plan, Wkv4ForwardArgs(; fields...))

"`fastattn_rwkv_wkv4_backward`."
function wkv4_backward!(plan::Plan, stream::Stream, args::Wkv4BackwardArgs)
    call = Call("rwkv_wkv4_backward", stream)
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_wkv4_backward(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
wkv4_backward!(plan::Plan, stream::Stream; fields...) =
    wkv4_backward!(plan, stream, Wkv4BackwardArgs(; fields...))

"`fastattn_rwkv_wkv4_backward_workspace_size`."
function wkv4_backward_workspace_size(plan::Plan, args::Wkv4BackwardArgs)
    call = Call("rwkv_wkv4_backward_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_wkv4_backward_workspace_size(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return answer[]
end
wkv4_backward_workspace_size(plan::Plan; fields...) =
    wkv4_backward_workspace_size(plan, Wkv4BackwardArgs(; fields...))

"`fastattn_rwkv_wkv4_backward_kernel_name`."
function wkv4_backward_kernel_name(plan::Plan, args::Wkv4BackwardArgs)
    call = Call("rwkv_wkv4_backward_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_wkv4_backward_kernel_name(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return unsafe_string(answer[])
end
wkv4_backward_kernel_name(plan::Plan; fields...) =
    wkv4_backward_kernel_name(plan, Wkv4BackwardArgs(; fields...))

"`fastattn_rwkv_wkv6_forward`."
function wkv6_forward!(plan::Plan, stream::Stream, args::Wkv6ForwardArgs)
    call = Call("rwkv_wkv6_forward", stream)
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_wkv6_forward(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
wkv6_forward!(plan::Plan, stream::Stream; fields...) =
    wkv6_forward!(plan, stream, Wkv6ForwardArgs(; fields...))

"`fastattn_rwkv_wkv6_forward_workspace_size`."
function wkv6_forward_workspace_size(plan::Plan, args::Wkv6ForwardArgs)
    call = Call("rwkv_wkv6_forward_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_wkv6_forward_workspace_size(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return answer[]
end
wkv6_forward_workspace_size(plan::Plan; fields...) =
    wkv6_forward_workspace_size(plan, Wkv6ForwardArgs(; fields...))

"`fastattn_rwkv_wkv6_forward_kernel_name`."
function wkv6_forward_kernel_name(plan::Plan, args::Wkv6ForwardArgs)
    call = Call("rwkv_wkv6_forward_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_wkv6_forward_kernel_name(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return unsafe_string(answer[])
end
wkv6_forward_kernel_name(plan::Plan; fields...) =
    wkv6_forward_kernel_name(plan, Wkv6ForwardArgs(; fields...))

"`fastattn_rwkv_wkv6_backward`."
function wkv6_backward!(plan::Plan, stream::Stream, args::Wkv6BackwardArgs)
    call = Call("rwkv_wkv6_backward", stream)
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_wkv6_backward(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
wkv6_backward!(plan::Plan, stream::Stream; fields...) =
    wkv6_backward!(plan, stream, Wkv6BackwardArgs(; fields...))

"`fastattn_rwkv_wkv6_backward_workspace_size`."
function wkv6_backward_workspace_size(plan::Plan, args::Wkv6BackwardArgs)
    call = Call("rwkv_wkv6_backward_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_wkv6_backward_workspace_size(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return answer[]
end
wkv6_backward_workspace_size(plan::Plan; fields...) =
    wkv6_backward_workspace_size(plan, Wkv6BackwardArgs(; fields...))

"`fastattn_rwkv_wkv6_backward_kernel_name`."
function wkv6_backward_kernel_name(plan::Plan, args::Wkv6BackwardArgs)
    call = Call("rwkv_wkv6_backward_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_wkv6_backward_kernel_name(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return unsafe_string(answer[])
end
wkv6_backward_kernel_name(plan::Plan; fields...) =
    wkv6_backward_kernel_name(plan, Wkv6BackwardArgs(; fields...))

"`fastattn_rwkv_wkv7_forward`."
function wkv7_forward!(plan::Plan, stream::Stream, args::Wkv7ForwardArgs)
    call = Call("rwkv_wkv7_forward", stream)
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_wkv7_forward(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
wkv7_forward!(plan::Plan, stream::Stream; fields...) =
    wkv7_forward!(plan, stream, Wkv7ForwardArgs(; fields...))

"`fastattn_rwkv_wkv7_forward_workspace_size`."
function wkv7_forward_workspace_size(plan::Plan, args::Wkv7ForwardArgs)
    call = Call("rwkv_wkv7_forward_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_wkv7_forward_workspace_size(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return answer[]
end
wkv7_forward_workspace_size(plan::Plan; fields...) =
    wkv7_forward_workspace_size(plan, Wkv7ForwardArgs(; fields...))

"`fastattn_rwkv_wkv7_forward_kernel_name`."
function wkv7_forward_kernel_name(plan::Plan, args::Wkv7ForwardArgs)
    call = Call("rwkv_wkv7_forward_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_wkv7_forward_kernel_name(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return unsafe_string(answer[])
end
wkv7_forward_kernel_name(plan::Plan; fields...) =
    wkv7_forward_kernel_name(plan, Wkv7ForwardArgs(; fields...))

"`fastattn_rwkv_wkv7_backward`."
function wkv7_backward!(plan::Plan, stream::Stream, args::Wkv7BackwardArgs)
    call = Call("rwkv_wkv7_backward", stream)
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_wkv7_backward(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
wkv7_backward!(plan::Plan, stream::Stream; fields...) =
    wkv7_backward!(plan, stream, Wkv7BackwardArgs(; fields...))

"`fastattn_rwkv_wkv7_backward_workspace_size`."
function wkv7_backward_workspace_size(plan::Plan, args::Wkv7BackwardArgs)
    call = Call("rwkv_wkv7_backward_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_wkv7_backward_workspace_size(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return answer[]
end
wkv7_backward_workspace_size(plan::Plan; fields...) =
    wkv7_backward_workspace_size(plan, Wkv7BackwardArgs(; fields...))

"`fastattn_rwkv_wkv7_backward_kernel_name`."
function wkv7_backward_kernel_name(plan::Plan, args::Wkv7BackwardArgs)
    call = Call("rwkv_wkv7_backward_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_wkv7_backward_kernel_name(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return unsafe_string(answer[])
end
wkv7_backward_kernel_name(plan::Plan; fields...) =
    wkv7_backward_kernel_name(plan, Wkv7BackwardArgs(; fields...))

"`fastattn_rwkv_quantize`."
function quantize!(plan::Plan, stream::Stream, args::QuantizeArgs)
    call = Call("rwkv_quantize", stream)
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_quantize(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
quantize!(plan::Plan, stream::Stream; fields...) =
    quantize!(plan, stream, QuantizeArgs(; fields...))

"`fastattn_rwkv_quantize_workspace_size`."
function quantize_workspace_size(plan::Plan, args::QuantizeArgs)
    call = Call("rwkv_quantize_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_quantize_workspace_size(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return answer[]
end
quantize_workspace_size(plan::Plan; fields...) =
    quantize_workspace_size(plan, QuantizeArgs(; fields...))

"`fastattn_rwkv_quantize_kernel_name`."
function quantize_kernel_name(plan::Plan, args::QuantizeArgs)
    call = Call("rwkv_quantize_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_quantize_kernel_name(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return unsafe_string(answer[])
end
quantize_kernel_name(plan::Plan; fields...) =
    quantize_kernel_name(plan, QuantizeArgs(; fields...))

"`fastattn_rwkv_mm8_seq`."
function mm8_seq!(plan::Plan, stream::Stream, args::Mm8SeqArgs)
    call = Call("rwkv_mm8_seq", stream)
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_mm8_seq(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
mm8_seq!(plan::Plan, stream::Stream; fields...) =
    mm8_seq!(plan, stream, Mm8SeqArgs(; fields...))

"`fastattn_rwkv_mm8_seq_workspace_size`."
function mm8_seq_workspace_size(plan::Plan, args::Mm8SeqArgs)
    call = Call("rwkv_mm8_seq_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_mm8_seq_workspace_size(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return answer[]
end
mm8_seq_workspace_size(plan::Plan; fields...) =
    mm8_seq_workspace_size(plan, Mm8SeqArgs(; fields...))

"`fastattn_rwkv_mm8_seq_kernel_name`."
function mm8_seq_kernel_name(plan::Plan, args::Mm8SeqArgs)
    call = Call("rwkv_mm8_seq_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_mm8_seq_kernel_name(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return unsafe_string(answer[])
end
mm8_seq_kernel_name(plan::Plan; fields...) =
    mm8_seq_kernel_name(plan, Mm8SeqArgs(; fields...))

"`fastattn_rwkv_mm8_one`."
function mm8_one!(plan::Plan, stream::Stream, args::Mm8SeqArgs)
    call = Call("rwkv_mm8_one", stream)
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_mm8_one(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
mm8_one!(plan::Plan, stream::Stream; fields...) =
    mm8_one!(plan, stream, Mm8SeqArgs(; fields...))

"`fastattn_rwkv_mm8_one_workspace_size`."
function mm8_one_workspace_size(plan::Plan, args::Mm8SeqArgs)
    call = Call("rwkv_mm8_one_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_mm8_one_workspace_size(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return answer[]
end
mm8_one_workspace_size(plan::Plan; fields...) =
    mm8_one_workspace_size(plan, Mm8SeqArgs(; fields...))

"`fastattn_rwkv_mm8_one_kernel_name`."
function mm8_one_kernel_name(plan::Plan, args::Mm8SeqArgs)
    call = Call("rwkv_mm8_one_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_mm8_one_kernel_name(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return unsafe_string(answer[])
end
mm8_one_kernel_name(plan::Plan; fields...) =
    mm8_one_kernel_name(plan, Mm8SeqArgs(; fields...))

"`fastattn_rwkv_gemm`."
function gemm!(plan::Plan, stream::Stream, args::GemmArgs)
    call = Call("rwkv_gemm", stream)
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_gemm(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
gemm!(plan::Plan, stream::Stream; fields...) =
    gemm!(plan, stream, GemmArgs(; fields...))

"`fastattn_rwkv_gemm_workspace_size`."
function gemm_workspace_size(plan::Plan, args::GemmArgs)
    call = Call("rwkv_gemm_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_gemm_workspace_size(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return answer[]
end
gemm_workspace_size(plan::Plan; fields...) =
    gemm_workspace_size(plan, GemmArgs(; fields...))

"`fastattn_rwkv_gemm_kernel_name`."
function gemm_kernel_name(plan::Plan, args::GemmArgs)
    call = Call("rwkv_gemm_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_gemm_kernel_name(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return unsafe_string(answer[])
end
gemm_kernel_name(plan::Plan; fields...) =
    gemm_kernel_name(plan, GemmArgs(; fields...))

"`fastattn_rwkv_att_seq`."
function att_seq!(plan::Plan, stream::Stream, args::AttSeqArgs)
    call = Call("rwkv_att_seq", stream)
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_att_seq(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
att_seq!(plan::Plan, stream::Stream; fields...) =
    att_seq!(plan, stream, AttSeqArgs(; fields...))

"`fastattn_rwkv_att_seq_workspace_size`."
function att_seq_workspace_size(plan::Plan, args::AttSeqArgs)
    call = Call("rwkv_att_seq_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_att_seq_workspace_size(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return answer[]
end
att_seq_workspace_size(plan::Plan; fields...) =
    att_seq_workspace_size(plan, AttSeqArgs(; fields...))

"`fastattn_rwkv_att_seq_kernel_name`."
function att_seq_kernel_name(plan::Plan, args::AttSeqArgs)
    call = Call("rwkv_att_seq_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_att_seq_kernel_name(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return unsafe_string(answer[])
end
att_seq_kernel_name(plan::Plan; fields...) =
    att_seq_kernel_name(plan, AttSeqArgs(; fields...))

"`fastattn_rwkv_att_one`."
function att_one!(plan::Plan, stream::Stream, args::AttSeqArgs)
    call = Call("rwkv_att_one", stream)
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_att_one(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
att_one!(plan::Plan, stream::Stream; fields...) =
    att_one!(plan, stream, AttSeqArgs(; fields...))

"`fastattn_rwkv_att_one_workspace_size`."
function att_one_workspace_size(plan::Plan, args::AttSeqArgs)
    call = Call("rwkv_att_one_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_att_one_workspace_size(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return answer[]
end
att_one_workspace_size(plan::Plan; fields...) =
    att_one_workspace_size(plan, AttSeqArgs(; fields...))

"`fastattn_rwkv_att_one_kernel_name`."
function att_one_kernel_name(plan::Plan, args::AttSeqArgs)
    call = Call("rwkv_att_one_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_att_one_kernel_name(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return unsafe_string(answer[])
end
att_one_kernel_name(plan::Plan; fields...) =
    att_one_kernel_name(plan, AttSeqArgs(; fields...))

"`fastattn_rwkv_ffn_seq`."
function ffn_seq!(plan::Plan, stream::Stream, args::FfnSeqArgs)
    call = Call("rwkv_ffn_seq", stream)
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_ffn_seq(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
ffn_seq!(plan::Plan, stream::Stream; fields...) =
    ffn_seq!(plan, stream, FfnSeqArgs(; fields...))

"`fastattn_rwkv_ffn_seq_workspace_size`."
function ffn_seq_workspace_size(plan::Plan, args::FfnSeqArgs)
    call = Call("rwkv_ffn_seq_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_ffn_seq_workspace_size(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return answer[]
end
ffn_seq_workspace_size(plan::Plan; fields...) =
    ffn_seq_workspace_size(plan, FfnSeqArgs(; fields...))

"`fastattn_rwkv_ffn_seq_kernel_name`."
function ffn_seq_kernel_name(plan::Plan, args::FfnSeqArgs)
    call = Call("rwkv_ffn_seq_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_ffn_seq_kernel_name(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return unsafe_string(answer[])
end
ffn_seq_kernel_name(plan::Plan; fields...) =
    ffn_seq_kernel_name(plan, FfnSeqArgs(; fields...))

"`fastattn_rwkv_ffn_one`."
function ffn_one!(plan::Plan, stream::Stream, args::FfnSeqArgs)
    call = Call("rwkv_ffn_one", stream)
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_ffn_one(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
ffn_one!(plan::Plan, stream::Stream; fields...) =
    ffn_one!(plan, stream, FfnSeqArgs(; fields...))

"`fastattn_rwkv_ffn_one_workspace_size`."
function ffn_one_workspace_size(plan::Plan, args::FfnSeqArgs)
    call = Call("rwkv_ffn_one_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_ffn_one_workspace_size(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return answer[]
end
ffn_one_workspace_size(plan::Plan; fields...) =
    ffn_one_workspace_size(plan, FfnSeqArgs(; fields...))

"`fastattn_rwkv_ffn_one_kernel_name`."
function ffn_one_kernel_name(plan::Plan, args::FfnSeqArgs)
    call = Call("rwkv_ffn_one_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_ffn_one_kernel_name(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return unsafe_string(answer[])
end
ffn_one_kernel_name(plan::Plan; fields...) =
    ffn_one_kernel_name(plan, FfnSeqArgs(; fields...))

"`fastattn_rwkv_head`."
function head!(plan::Plan, stream::Stream, args::HeadArgs)
    call = Call("rwkv_head", stream)
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_head(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
head!(plan::Plan, stream::Stream; fields...) =
    head!(plan, stream, HeadArgs(; fields...))

"`fastattn_rwkv_head_workspace_size`."
function head_workspace_size(plan::Plan, args::HeadArgs)
    call = Call("rwkv_head_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_head_workspace_size(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return answer[]
end
head_workspace_size(plan::Plan; fields...) =
    head_workspace_size(plan, HeadArgs(; fields...))

"`fastattn_rwkv_head_kernel_name`."
function head_kernel_name(plan::Plan, args::HeadArgs)
    call = Call("rwkv_head_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_head_kernel_name(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return unsafe_string(answer[])
end
head_kernel_name(plan::Plan; fields...) =
    head_kernel_name(plan, HeadArgs(; fields...))

"`fastattn_rwkv_att7_seq`."
function att7_seq!(plan::Plan, stream::Stream, args::Att7SeqArgs)
    call = Call("rwkv_att7_seq", stream)
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_att7_seq(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
att7_seq!(plan::Plan, stream::Stream; fields...) =
    att7_seq!(plan, stream, Att7SeqArgs(; fields...))

"`fastattn_rwkv_att7_seq_workspace_size`."
function att7_seq_workspace_size(plan::Plan, args::Att7SeqArgs)
    call = Call("rwkv_att7_seq_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_att7_seq_workspace_size(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return answer[]
end
att7_seq_workspace_size(plan::Plan; fields...) =
    att7_seq_workspace_size(plan, Att7SeqArgs(; fields...))

"`fastattn_rwkv_att7_seq_kernel_name`."
function att7_seq_kernel_name(plan::Plan, args::Att7SeqArgs)
    call = Call("rwkv_att7_seq_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_att7_seq_kernel_name(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return unsafe_string(answer[])
end
att7_seq_kernel_name(plan::Plan; fields...) =
    att7_seq_kernel_name(plan, Att7SeqArgs(; fields...))

"`fastattn_rwkv_att7_one`."
function att7_one!(plan::Plan, stream::Stream, args::Att7SeqArgs)
    call = Call("rwkv_att7_one", stream)
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_att7_one(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
att7_one!(plan::Plan, stream::Stream; fields...) =
    att7_one!(plan, stream, Att7SeqArgs(; fields...))

"`fastattn_rwkv_att7_one_workspace_size`."
function att7_one_workspace_size(plan::Plan, args::Att7SeqArgs)
    call = Call("rwkv_att7_one_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_att7_one_workspace_size(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return answer[]
end
att7_one_workspace_size(plan::Plan; fields...) =
    att7_one_workspace_size(plan, Att7SeqArgs(; fields...))

"`fastattn_rwkv_att7_one_kernel_name`."
function att7_one_kernel_name(plan::Plan, args::Att7SeqArgs)
    call = Call("rwkv_att7_one_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_att7_one_kernel_name(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return unsafe_string(answer[])
end
att7_one_kernel_name(plan::Plan; fields...) =
    att7_one_kernel_name(plan, Att7SeqArgs(; fields...))

"`fastattn_rwkv_ffn7_seq`."
function ffn7_seq!(plan::Plan, stream::Stream, args::Ffn7SeqArgs)
    call = Call("rwkv_ffn7_seq", stream)
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_ffn7_seq(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
ffn7_seq!(plan::Plan, stream::Stream; fields...) =
    ffn7_seq!(plan, stream, Ffn7SeqArgs(; fields...))

"`fastattn_rwkv_ffn7_seq_workspace_size`."
function ffn7_seq_workspace_size(plan::Plan, args::Ffn7SeqArgs)
    call = Call("rwkv_ffn7_seq_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_ffn7_seq_workspace_size(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return answer[]
end
ffn7_seq_workspace_size(plan::Plan; fields...) =
    ffn7_seq_workspace_size(plan, Ffn7SeqArgs(; fields...))

"`fastattn_rwkv_ffn7_seq_kernel_name`."
function ffn7_seq_kernel_name(plan::Plan, args::Ffn7SeqArgs)
    call = Call("rwkv_ffn7_seq_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_ffn7_seq_kernel_name(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return unsafe_string(answer[])
end
ffn7_seq_kernel_name(plan::Plan; fields...) =
    ffn7_seq_kernel_name(plan, Ffn7SeqArgs(; fields...))

"`fastattn_rwkv_ffn7_one`."
function ffn7_one!(plan::Plan, stream::Stream, args::Ffn7SeqArgs)
    call = Call("rwkv_ffn7_one", stream)
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_ffn7_one(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
ffn7_one!(plan::Plan, stream::Stream; fields...) =
    ffn7_one!(plan, stream, Ffn7SeqArgs(; fields...))

"`fastattn_rwkv_ffn7_one_workspace_size`."
function ffn7_one_workspace_size(plan::Plan, args::Ffn7SeqArgs)
    call = Call("rwkv_ffn7_one_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_ffn7_one_workspace_size(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return answer[]
end
ffn7_one_workspace_size(plan::Plan; fields...) =
    ffn7_one_workspace_size(plan, Ffn7SeqArgs(; fields...))

"`fastattn_rwkv_ffn7_one_kernel_name`."
function ffn7_one_kernel_name(plan::Plan, args::Ffn7SeqArgs)
    call = Call("rwkv_ffn7_one_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_rwkv_ffn7_one_kernel_name(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return unsafe_string(answer[])
end
ffn7_one_kernel_name(plan::Plan; fields...) =
    ffn7_one_kernel_name(plan, Ffn7SeqArgs(; fields...))

end
export Rwkv

"The operations of `softmax.h`."
module Softmax

using ..Raw
using ..FastAttn: FastAttn, Call, Context, Handle, Stream, Tensor, byte_count
using ..FastAttn: check, lower_memory, lower_number, lower_pointer, lower_tensor
import ..FastAttn: lower

struct Plan <: FastAttn.Owner
    handle::Handle
end

"`fastattn_softmax_desc`, made from keywords."
Base.@kwdef struct Desc
    # FLOAT16, BFLOAT16 or FLOAT32: x, P, Y and their gradients
    dtype::Dtype = Dtype(0)
    # 0 or 1; dense x then needs rank 2 or more
    causal::Bool = false
end

lower(call::Call, args::Desc) =
    Raw.fastattn_softmax_desc(; dtype = args.dtype, causal = args.causal)

"`fastattn_softmax_forward_args`, made from keywords."
Base.@kwdef struct ForwardArgs
    # [..., Lq, Lk], or ragged [N]
    x::Tensor = nothing
    # output: P, which backward needs
    probabilities::Tensor = nothing
    # output: Y
    out::Tensor = nothing
    # output: M: BOOL or UINT8, 1 for kept, even where hidden
    dropout_mask::Tensor = nothing
    # BOOL or UINT8, non-zero for visible
    mask::Tensor = nothing
    # x's type or FLOAT32
    bias::Tensor = nothing
    # INT32 [B + 1]
    offsets_q::Tensor = nothing
    # INT32 [B + 1]
    offsets_k::Tensor = nothing
    # at least 1
    heads::Int32 = 0
    # scale: any finite value. If absent, the scale is 1.
    scale::Union{Nothing,Float64} = nothing
    # from 0 to 1
    dropout_p::Float64 = 0
    rng::FastAttn.Rng = FastAttn.Rng()
    # optional: see core.h
    workspace::Tensor = nothing
end

lower(call::Call, args::ForwardArgs) =
    Raw.fastattn_softmax_forward_args(;
        x = lower_tensor(call, :x, args.x),
        probabilities = lower_tensor(call, :probabilities, args.probabilities),
        out = lower_tensor(call, :out, args.out),
        dropout_mask = lower_tensor(call, :dropout_mask, args.dropout_mask),
        mask = lower_tensor(call, :mask, args.mask),
        bias = lower_tensor(call, :bias, args.bias),
        offsets_q = lower_tensor(call, :offsets_q, args.offsets_q),
        offsets_k = lower_tensor(call, :offsets_k, args.offsets_k),
        heads = args.heads,
        has_scale = !isnothing(args.scale),
        scale = isnothing(args.scale) ? 0 : args.scale[1],
        dropout_p = args.dropout_p,
        rng = lower(call, args.rng),
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_softmax_backward_args`, made from keywords."
Base.@kwdef struct BackwardArgs
    # P: [..., Lq, Lk], or ragged [N]
    probabilities::Tensor = nothing
    # dY, as P
    dout::Tensor = nothing
    # output: as P; may be the same view as dout
    dx::Tensor = nothing
    # optional M, non-zero for kept; else it is drawn from rng
    dropout_mask::Tensor = nothing
    offsets_q::Tensor = nothing
    offsets_k::Tensor = nothing
    heads::Int32 = 0
    # scale.
    scale::Union{Nothing,Float64} = nothing
    dropout_p::Float64 = 0
    rng::FastAttn.Rng = FastAttn.Rng()
    workspace::Tensor = nothing
end

lower(call::Call, args::BackwardArgs) =
    Raw.fastattn_softmax_backward_args(;
        probabilities = lower_tensor(call, :probabilities, args.probabilities),
        dout = lower_tensor(call, :dout, args.dout),
        dx = lower_tensor(call, :dx, args.dx),
        dropout_mask = lower_tensor(call, :dropout_mask, args.dropout_mask),
        offsets_q = lower_tensor(call, :offsets_q, args.offsets_q),
        offsets_k = lower_tensor(call, :offsets_k, args.offsets_k),
        heads = args.heads,
        has_scale = !isnothing(args.scale),
        scale = isnothing(args.scale) ? 0 : args.scale[1],
        dropout_p = args.dropout_p,
        rng = lower(call, args.rng),
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_softmax_plan_create`."
function Plan(context::Context, desc::Desc)
    call = Call("softmax_plan_create", nothing)
    answer = Ref{Ptr{Cvoid}}()
    status = GC.@preserve call begin
        Raw.fastattn_softmax_plan_create(context, Ref(lower(call, desc)), answer)
    end
    check(status)
    return Plan(Handle(answer[], Raw.fastattn_plan_destroy))
end
Plan(context::Context; fields...) =
    Plan(context, Desc(; fields...))

"`fastattn_softmax_forward`."
function forward!(plan::Plan, stream::Stream, args::ForwardArgs)
    call = Call("softmax_forward", stream)
    status = GC.@preserve call begin
        Raw.fastattn_softmax_forward(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
forward!(plan::Plan, stream::Stream; fields...) =
    forward!(plan, stream, ForwardArgs(; fields...))

"`fastattn_softmax_forward_workspace_size`."
function forward_workspace_size(plan::Plan, args::ForwardArgs)
    call = Call("softmax_forward_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_softmax_forward_workspace_size(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return answer[]
end
forward_workspace_size(plan::Plan; fields...) =
    forward_workspace_size(plan, ForwardArgs(; fields...))

"`fastattn_softmax_forward_kernel_name`."
function forward_kernel_name(plan::Plan, args::ForwardArgs)
    call = Call("softmax_forward_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_softmax_forward_kernel_name(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return unsafe_string(answer[])
end
forward_kernel_name(plan::Plan; fields...) =
    forward_kernel_name(plan, ForwardArgs(; fields...))

"`fastattn_softmax_backward`."
function backward!(plan::Plan, stream::Stream, args::BackwardArgs)
    call = Call("softmax_backward", stream)
    status = GC.@preserve call begin
        Raw.fastattn_softmax_backward(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
backward!(plan::Plan, stream::Stream; fields...) =
    backward!(plan, stream, BackwardArgs(; fields...))

"`fastattn_softmax_backward_workspace_size`."
function backward_workspace_size(plan::Plan, args::BackwardArgs)
    call = Call("softmax_backward_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_softmax_backward_workspace_size(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return answer[]
end
backward_workspace_size(plan::Plan; fields...) =
    backward_workspace_size(plan, BackwardArgs(; fields...))

"`fastattn_softmax_backward_kernel_name`."
function backward_kernel_name(plan::Plan, args::BackwardArgs)
    call = Call("softmax_backward_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_softmax_backward_kernel_name(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return unsafe_string(answer[])
end
backward_kernel_name(plan::Plan; fields...) =
    backward_kernel_name(plan, BackwardArgs(; fields...))

end
export Softmax

"The operations of `staged.h`."
module Staged

using ..Raw
using ..FastAttn: FastAttn, Call, Context, Handle, Stream, Tensor, byte_count
using ..FastAttn: check, lower_memory, lower_number, lower_pointer, lower_tensor
import ..FastAttn: lower

struct Plan <: FastAttn.Owner
    handle::Handle
end

"`fastattn_staged_desc`, made from keywords."
Base.@kwdef struct Desc
    # FLOAT16, BFLOAT16 or FLOAT32
    dtype::Dtype = Dtype(0)
    # D, from 1 to 65536
    head_dim::Int32 = 0
end

lower(call::Call, args::Desc) =
    Raw.fastattn_staged_desc(; dtype = args.dtype, head_dim = args.head_dim)

"`fastattn_staged_scores_forward_args`, made from keywords."
Base.@kwdef struct ScoresForwardArgs
    q::Tensor = nothing
    k::Tensor = nothing
    # output
    scores::Tensor = nothing
    offsets_q::Tensor = nothing
    offsets_k::Tensor = nothing
    # scale: any finite value. If absent, the scale is 1 / sqrt(D).
    scale::Union{Nothing,Float64} = nothing
    # optional: see core.h
    workspace::Tensor = nothing
end

lower(call::Call, args::ScoresForwardArgs) =
    Raw.fastattn_staged_scores_forward_args(;
        q = lower_tensor(call, :q, args.q),
        k = lower_tensor(call, :k, args.k),
        scores = lower_tensor(call, :scores, args.scores),
        offsets_q = lower_tensor(call, :offsets_q, args.offsets_q),
        offsets_k = lower_tensor(call, :offsets_k, args.offsets_k),
        has_scale = !isnothing(args.scale),
        scale = isnothing(args.scale) ? 0 : args.scale[1],
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_staged_scores_backward_args`, made from keywords."
Base.@kwdef struct ScoresBackwardArgs
    # for dk
    q::Tensor = nothing
    # for dq
    k::Tensor = nothing
    dscores::Tensor = nothing
    # output
    dq::Tensor = nothing
    # output
    dk::Tensor = nothing
    offsets_q::Tensor = nothing
    offsets_k::Tensor = nothing
    # scale.
    scale::Union{Nothing,Float64} = nothing
    workspace::Tensor = nothing
end

lower(call::Call, args::ScoresBackwardArgs) =
    Raw.fastattn_staged_scores_backward_args(;
        q = lower_tensor(call, :q, args.q),
        k = lower_tensor(call, :k, args.k),
        dscores = lower_tensor(call, :dscores, args.dscores),
        dq = lower_tensor(call, :dq, args.dq),
        dk = lower_tensor(call, :dk, args.dk),
        offsets_q = lower_tensor(call, :offsets_q, args.offsets_q),
        offsets_k = lower_tensor(call, :offsets_k, args.offsets_k),
        has_scale = !isnothing(args.scale),
        scale = isnothing(args.scale) ? 0 : args.scale[1],
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_staged_values_forward_args`, made from keywords."
Base.@kwdef struct ValuesForwardArgs
    # of scores
    probabilities::Tensor = nothing
    # of keys
    v::Tensor = nothing
    # output: of queries
    out::Tensor = nothing
    offsets_q::Tensor = nothing
    offsets_k::Tensor = nothing
    workspace::Tensor = nothing
end

lower(call::Call, args::ValuesForwardArgs) =
    Raw.fastattn_staged_values_forward_args(;
        probabilities = lower_tensor(call, :probabilities, args.probabilities),
        v = lower_tensor(call, :v, args.v),
        out = lower_tensor(call, :out, args.out),
        offsets_q = lower_tensor(call, :offsets_q, args.offsets_q),
        offsets_k = lower_tensor(call, :offsets_k, args.offsets_k),
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_staged_values_backward_args`, made from keywords."
Base.@kwdef struct ValuesBackwardArgs
    # for dv
    probabilities::Tensor = nothing
    # for dprobabilities
    v::Tensor = nothing
    dout::Tensor = nothing
    # output: if both are given, of probabilities' shape
    dprobabilities::Tensor = nothing
    # output
    dv::Tensor = nothing
    offsets_q::Tensor = nothing
    offsets_k::Tensor = nothing
    workspace::Tensor = nothing
end

lower(call::Call, args::ValuesBackwardArgs) =
    Raw.fastattn_staged_values_backward_args(;
        probabilities = lower_tensor(call, :probabilities, args.probabilities),
        v = lower_tensor(call, :v, args.v),
        dout = lower_tensor(call, :dout, args.dout),
        dprobabilities = lower_tensor(call, :dprobabilities, args.dprobabilities),
        dv = lower_tensor(call, :dv, args.dv),
        offsets_q = lower_tensor(call, :offsets_q, args.offsets_q),
        offsets_k = lower_tensor(call, :offsets_k, args.offsets_k),
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_staged_plan_create`."
function Plan(context::Context, desc::Desc)
    call = Call("staged_plan_create", nothing)
    answer = Ref{Ptr{Cvoid}}()
    status = GC.@preserve call begin
        Raw.fastattn_staged_plan_create(context, Ref(lower(call, desc)), answer)
    end
    check(status)
    return Plan(Handle(answer[], Raw.fastattn_plan_destroy))
end
Plan(context::Context; fields...) =
    Plan(context, Desc(; fields...))

"`fastattn_staged_scores_forward`."
function scores_forward!(plan::Plan, stream::Stream, args::ScoresForwardArgs)
    call = Call("staged_scores_forward", stream)
    status = GC.@preserve call begin
        Raw.fastattn_staged_scores_forward(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
scores_forward!(plan::Plan, stream::Stream; fields...) =
    scores_forward!(plan, stream, ScoresForwardArgs(; fields...))

"`fastattn_staged_scores_forward_workspace_size`."
function scores_forward_workspace_size(plan::Plan, args::ScoresForwardArgs)
    call = Call("staged_scores_forward_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_staged_scores_forward_workspace_size(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return answer[]
end
scores_forward_workspace_size(plan::Plan; fields...) =
    scores_forward_workspace_size(plan, ScoresForwardArgs(; fields...))

"`fastattn_staged_scores_forward_kernel_name`."
function scores_forward_kernel_name(plan::Plan, args::ScoresForwardArgs)
    call = Call("staged_scores_forward_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_staged_scores_forward_kernel_name(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return unsafe_string(answer[])
end
scores_forward_kernel_name(plan::Plan; fields...) =
    scores_forward_kernel_name(plan, ScoresForwardArgs(; fields...))

"`fastattn_staged_scores_backward`."
function scores_backward!(plan::Plan, stream::Stream, args::ScoresBackwardArgs)
    call = Call("staged_scores_backward", stream)
    status = GC.@preserve call begin
        Raw.fastattn_staged_scores_backward(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
scores_backward!(plan::Plan, stream::Stream; fields...) =
    scores_backward!(plan, stream, ScoresBackwardArgs(; fields...))

"`fastattn_staged_scores_backward_workspace_size`."
function scores_backward_workspace_size(plan::Plan, args::ScoresBackwardArgs)
    call = Call("staged_scores_backward_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_staged_scores_backward_workspace_size(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return answer[]
end
scores_backward_workspace_size(plan::Plan; fields...) =
    scores_backward_workspace_size(plan, ScoresBackwardArgs(; fields...))

"`fastattn_staged_scores_backward_kernel_name`."
function scores_backward_kernel_name(plan::Plan, args::ScoresBackwardArgs)
    call = Call("staged_scores_backward_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_staged_scores_backward_kernel_name(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return unsafe_string(answer[])
end
scores_backward_kernel_name(plan::Plan; fields...) =
    scores_backward_kernel_name(plan, ScoresBackwardArgs(; fields...))

"`fastattn_staged_values_forward`."
function values_forward!(plan::Plan, stream::Stream, args::ValuesForwardArgs)
    call = Call("staged_values_forward", stream)
    status = GC.@preserve call begin
        Raw.fastattn_staged_values_forward(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
values_forward!(plan::Plan, stream::Stream; fields...) =
    values_forward!(plan, stream, ValuesForwardArgs(; fields...))

"`fastattn_staged_values_forward_workspace_size`."
function values_forward_workspace_size(plan::Plan, args::ValuesForwardArgs)
    call = Call("staged_values_forward_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_staged_values_forward_workspace_size(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return answer[]
end
values_forward_workspace_size(plan::Plan; fields...) =
    values_forward_workspace_size(plan, ValuesForwardArgs(; fields...))

"`fastattn_staged_values_forward_kernel_name`."
function values_forward_kernel_name(plan::Plan, args::ValuesForwardArgs)
    call = Call("staged_values_forward_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_staged_values_forward_kernel_name(plan, Ref(lower(call, args)), answer)
    end
    check(status)
    return unsafe_string(answer[])
end
values_forward_kernel_name(plan::Plan; fields...) =
    values_forward_kernel_name(plan, ValuesForwardArgs(; fields...))

"`fastattn_staged_values_backward`."
function values_backward!(plan::Plan, stream::Stream, args::ValuesBackwardArgs)
    call = Call("staged_values_backward", stream)
    status = GC.@preserve call begin
        Raw.fastattn_staged_values_backward(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
values_backward!(plan::Plan, stream::Stream; fields...) =
    values_backward!(plan, stream, ValuesBackwardArgs(; fields...))

"`fastattn_staged_values_backward_workspace_size`."
function values_backward_workspace_size(plan::Plan, args::ValuesBackwardArgs)
    call = Call("staged_values_backward_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_staged_values_backward_workspace_size(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return answer[]
end
values_backward_workspace_size(plan::Plan; fields...) =
    values_backward_workspace_size(plan, ValuesBackwardArgs(; fields...))

"`fastattn_staged_values_backward_kernel_name`."
function values_backward_kernel_name(plan::Plan, args::ValuesBackwardArgs)
    call = Call("staged_values_backward_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_staged_values_backward_kernel_name(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return unsafe_string(answer[])
end
values_backward_kernel_name(plan::Plan; fields...) =
    values_backward_kernel_name(plan, ValuesBackwardArgs(; fields...))

end
export Staged

"The operations of `transducer.h`."
module Transducer

using ..Raw
using ..FastAttn: FastAttn, Call, Context, Handle, Stream, Tensor, byte_count
using ..FastAttn: check, lower_memory, lower_number, lower_pointer, lower_tensor
import ..FastAttn: lower

struct Plan <: FastAttn.Owner
    handle::Handle
end

"`fastattn_transducer_desc`, made from keywords."
Base.@kwdef struct Desc
    # FLOAT16, BFLOAT16 or FLOAT32; for the joint, FLOAT64 too
    dtype::Dtype = Dtype(0)
    # of the joint, fused or not
    activation::Activation = Activation(0)
    # 1: the unfused loss takes these in place of logits
    log_probabilities::Bool = false
end

lower(call::Call, args::Desc) =
    Raw.fastattn_transducer_desc(;
        dtype = args.dtype,
        activation = args.activation,
        log_probabilities = args.log_probabilities,
    )

"`fastattn_transducer_joint_forward_args`, made from keywords."
Base.@kwdef struct JointForwardArgs
    # [B, T, H]
    f::Tensor = nothing
    # [B, G, H]
    g::Tensor = nothing
    # INT32 [B]: T_b
    f_lengths::Tensor = nothing
    # INT32 [B]: G_b
    g_lengths::Tensor = nothing
    # output: h: [B, T, G, H], or packed [N, H]
    out::Tensor = nothing
    # Optional output: BOOL or UINT8 of out's shape, 1 where dropout keeps and a ReLU
    # passes. It is 0 outside the nodes.
    mask::Tensor = nothing
    # Optional output: BOOL or UINT8 of out's shape, 1 where dropout keeps and a ReLU
    # passes. It is 0 outside the nodes.
    max_nodes::Int64 = 0
    # what a padded out holds outside the nodes
    fill::Float64 = 0
    # from 0 to 1
    dropout_p::Float64 = 0
    # Optional output: BOOL or UINT8 of out's shape, 1 where dropout keeps and a ReLU
    # passes. It is 0 outside the nodes.
    rng::FastAttn.Rng = FastAttn.Rng()
    # optional: see core.h
    workspace::Tensor = nothing
end

lower(call::Call, args::JointForwardArgs) =
    Raw.fastattn_transducer_joint_forward_args(;
        f = lower_tensor(call, :f, args.f),
        g = lower_tensor(call, :g, args.g),
        f_lengths = lower_tensor(call, :f_lengths, args.f_lengths),
        g_lengths = lower_tensor(call, :g_lengths, args.g_lengths),
        out = lower_tensor(call, :out, args.out),
        mask = lower_tensor(call, :mask, args.mask),
        max_nodes = args.max_nodes,
        fill = args.fill,
        dropout_p = args.dropout_p,
        rng = lower(call, args.rng),
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_transducer_joint_backward_args`, made from keywords."
Base.@kwdef struct JointBackwardArgs
    # f and g may be absent with no activation, or with a ReLU and a mask
    f::Tensor = nothing
    g::Tensor = nothing
    f_lengths::Tensor = nothing
    g_lengths::Tensor = nothing
    # as out
    dout::Tensor = nothing
    # optional: forward's, in place of recomputing it
    mask::Tensor = nothing
    # output: [B, T, H]
    df::Tensor = nothing
    # output: [B, G, H]
    dg::Tensor = nothing
    max_nodes::Int64 = 0
    dropout_p::Float64 = 0
    rng::FastAttn.Rng = FastAttn.Rng()
    workspace::Tensor = nothing
end

lower(call::Call, args::JointBackwardArgs) =
    Raw.fastattn_transducer_joint_backward_args(;
        f = lower_tensor(call, :f, args.f),
        g = lower_tensor(call, :g, args.g),
        f_lengths = lower_tensor(call, :f_lengths, args.f_lengths),
        g_lengths = lower_tensor(call, :g_lengths, args.g_lengths),
        dout = lower_tensor(call, :dout, args.dout),
        mask = lower_tensor(call, :mask, args.mask),
        df = lower_tensor(call, :df, args.df),
        dg = lower_tensor(call, :dg, args.dg),
        max_nodes = args.max_nodes,
        dropout_p = args.dropout_p,
        rng = lower(call, args.rng),
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_transducer_loss_forward_args`, made from keywords."
Base.@kwdef struct LossForwardArgs
    # [B, T, G, V], or packed [N, V]
    logits::Tensor = nothing
    # INT32 [B, U]
    labels::Tensor = nothing
    # INT32 [B]: T_b
    frame_lengths::Tensor = nothing
    # INT32 [B]: U_b, at most U and G - 1
    label_lengths::Tensor = nothing
    # output: FLOAT32 [B]
    costs::Tensor = nothing
    # from 0 to V - 1
    blank::Int64 = 0
    max_nodes::Int64 = 0
    # What backward needs, written by forward: at least <op>_saved_size bytes on the
    # device, aligned as a workspace. NULL if there will be no backward.
    saved::Tensor = nothing
    # optional: see core.h
    workspace::Tensor = nothing
end

lower(call::Call, args::LossForwardArgs) =
    Raw.fastattn_transducer_loss_forward_args(;
        logits = lower_tensor(call, :logits, args.logits),
        labels = lower_tensor(call, :labels, args.labels),
        frame_lengths = lower_tensor(call, :frame_lengths, args.frame_lengths),
        label_lengths = lower_tensor(call, :label_lengths, args.label_lengths),
        costs = lower_tensor(call, :costs, args.costs),
        blank = args.blank,
        max_nodes = args.max_nodes,
        saved = lower_memory(call, :saved, args.saved),
        saved_bytes = byte_count(args.saved),
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_transducer_loss_backward_args`, made from keywords."
Base.@kwdef struct LossBackwardArgs
    # The forward call. Its `saved` is read and left intact; its costs and workspace are
    # ignored.
    forward::Union{Nothing,LossForwardArgs} = nothing
    # optional: FLOAT32 [B]; absent means 1
    dcosts::Tensor = nothing
    # output: as logits, and may be its view; 0 in padding
    dlogits::Tensor = nothing
    # at least 0; it changes the gradient but not the cost
    fastemit::Float64 = 0
    # 0: none
    clamp::Float64 = 0
    # The forward call. Its `saved` is read and left intact; its costs and workspace are
    # ignored.
    workspace::Tensor = nothing
end

lower(call::Call, args::LossBackwardArgs) =
    Raw.fastattn_transducer_loss_backward_args(;
        forward = lower_pointer(call, args.forward),
        dcosts = lower_tensor(call, :dcosts, args.dcosts),
        dlogits = lower_tensor(call, :dlogits, args.dlogits),
        fastemit = args.fastemit,
        clamp = args.clamp,
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_transducer_joint_loss_forward_args`, made from keywords."
Base.@kwdef struct JointLossForwardArgs
    # [B, T, H]
    f::Tensor = nothing
    # [B, G, H]
    g::Tensor = nothing
    # [V, H]
    weight::Tensor = nothing
    # optional: [V]
    bias::Tensor = nothing
    # INT32 [B, U]
    labels::Tensor = nothing
    # INT32 [B]
    frame_lengths::Tensor = nothing
    # INT32 [B]
    label_lengths::Tensor = nothing
    # output: FLOAT32 [B]
    costs::Tensor = nothing
    blank::Int64 = 0
    max_nodes::Int64 = 0
    dropout_p::Float64 = 0
    rng::FastAttn.Rng = FastAttn.Rng()
    saved::Tensor = nothing
    workspace::Tensor = nothing
end

lower(call::Call, args::JointLossForwardArgs) =
    Raw.fastattn_transducer_joint_loss_forward_args(;
        f = lower_tensor(call, :f, args.f),
        g = lower_tensor(call, :g, args.g),
        weight = lower_tensor(call, :weight, args.weight),
        bias = lower_tensor(call, :bias, args.bias),
        labels = lower_tensor(call, :labels, args.labels),
        frame_lengths = lower_tensor(call, :frame_lengths, args.frame_lengths),
        label_lengths = lower_tensor(call, :label_lengths, args.label_lengths),
        costs = lower_tensor(call, :costs, args.costs),
        blank = args.blank,
        max_nodes = args.max_nodes,
        dropout_p = args.dropout_p,
        rng = lower(call, args.rng),
        saved = lower_memory(call, :saved, args.saved),
        saved_bytes = byte_count(args.saved),
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_transducer_joint_loss_backward_args`, made from keywords."
Base.@kwdef struct JointLossBackwardArgs
    forward::Union{Nothing,JointLossForwardArgs} = nothing
    dcosts::Tensor = nothing
    # output: as f
    df::Tensor = nothing
    # output: as g
    dg::Tensor = nothing
    # output: optional: [V, H], of the plan's type or FLOAT32
    dweight::Tensor = nothing
    # output: optional: [V], likewise
    dbias::Tensor = nothing
    fastemit::Float64 = 0
    clamp::Float64 = 0
    workspace::Tensor = nothing
    # 1: the same call on the same kind of device gives the same bits. Every kernel does
    # so with 0 too.
    deterministic::Bool = false
end

lower(call::Call, args::JointLossBackwardArgs) =
    Raw.fastattn_transducer_joint_loss_backward_args(;
        forward = lower_pointer(call, args.forward),
        dcosts = lower_tensor(call, :dcosts, args.dcosts),
        df = lower_tensor(call, :df, args.df),
        dg = lower_tensor(call, :dg, args.dg),
        dweight = lower_tensor(call, :dweight, args.dweight),
        dbias = lower_tensor(call, :dbias, args.dbias),
        fastemit = args.fastemit,
        clamp = args.clamp,
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
        deterministic = args.deterministic,
    )

"`fastattn_transducer_tdt_loss_forward_args`, made from keywords."
Base.@kwdef struct TdtLossForwardArgs
    # [B, T, G, V + D], or packed [N, V + D]
    logits::Tensor = nothing
    # INT32 [B, U]
    labels::Tensor = nothing
    # INT32 [B]
    frame_lengths::Tensor = nothing
    # INT32 [B]
    label_lengths::Tensor = nothing
    # output: FLOAT32 [B]
    costs::Tensor = nothing
    # from 0 to V - 1
    blank::Int64 = 0
    max_nodes::Int64 = 0
    # In the order of their logits: distinct, from 0 to 16, and at least one of them
    # positive.
    durations::Vector{Int32} = []
    # In the order of their logits: distinct, from 0 to 16, and at least one of them
    # positive.
    sigma::Float64 = 0
    # In the order of their logits: distinct, from 0 to 16, and at least one of them
    # positive.
    saved::Tensor = nothing
    # In the order of their logits: distinct, from 0 to 16, and at least one of them
    # positive.
    workspace::Tensor = nothing
end

lower(call::Call, args::TdtLossForwardArgs) =
    Raw.fastattn_transducer_tdt_loss_forward_args(;
        logits = lower_tensor(call, :logits, args.logits),
        labels = lower_tensor(call, :labels, args.labels),
        frame_lengths = lower_tensor(call, :frame_lengths, args.frame_lengths),
        label_lengths = lower_tensor(call, :label_lengths, args.label_lengths),
        costs = lower_tensor(call, :costs, args.costs),
        blank = args.blank,
        max_nodes = args.max_nodes,
        durations = ntuple(i -> get(args.durations, i, 0), 16),
        durations_count = length(args.durations),
        sigma = args.sigma,
        saved = lower_memory(call, :saved, args.saved),
        saved_bytes = byte_count(args.saved),
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_transducer_tdt_loss_backward_args`, made from keywords."
Base.@kwdef struct TdtLossBackwardArgs
    forward::Union{Nothing,TdtLossForwardArgs} = nothing
    # optional: FLOAT32 [B]; absent means 1
    dcosts::Tensor = nothing
    # output: as logits, and may be its view; 0 in padding
    dlogits::Tensor = nothing
    fastemit::Float64 = 0
    clamp::Float64 = 0
    workspace::Tensor = nothing
end

lower(call::Call, args::TdtLossBackwardArgs) =
    Raw.fastattn_transducer_tdt_loss_backward_args(;
        forward = lower_pointer(call, args.forward),
        dcosts = lower_tensor(call, :dcosts, args.dcosts),
        dlogits = lower_tensor(call, :dlogits, args.dlogits),
        fastemit = args.fastemit,
        clamp = args.clamp,
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_transducer_tdt_joint_loss_forward_args`, made from keywords."
Base.@kwdef struct TdtJointLossForwardArgs
    # [B, T, H]
    f::Tensor = nothing
    # [B, G, H]
    g::Tensor = nothing
    # [V + D, H]
    weight::Tensor = nothing
    # optional: [V + D]
    bias::Tensor = nothing
    # INT32 [B, U]
    labels::Tensor = nothing
    # INT32 [B]
    frame_lengths::Tensor = nothing
    # INT32 [B]
    label_lengths::Tensor = nothing
    # output: FLOAT32 [B]
    costs::Tensor = nothing
    blank::Int64 = 0
    max_nodes::Int64 = 0
    dropout_p::Float64 = 0
    rng::FastAttn.Rng = FastAttn.Rng()
    # as in the unfused loss
    durations::Vector{Int32} = []
    sigma::Float64 = 0
    saved::Tensor = nothing
    workspace::Tensor = nothing
end

lower(call::Call, args::TdtJointLossForwardArgs) =
    Raw.fastattn_transducer_tdt_joint_loss_forward_args(;
        f = lower_tensor(call, :f, args.f),
        g = lower_tensor(call, :g, args.g),
        weight = lower_tensor(call, :weight, args.weight),
        bias = lower_tensor(call, :bias, args.bias),
        labels = lower_tensor(call, :labels, args.labels),
        frame_lengths = lower_tensor(call, :frame_lengths, args.frame_lengths),
        label_lengths = lower_tensor(call, :label_lengths, args.label_lengths),
        costs = lower_tensor(call, :costs, args.costs),
        blank = args.blank,
        max_nodes = args.max_nodes,
        dropout_p = args.dropout_p,
        rng = lower(call, args.rng),
        durations = ntuple(i -> get(args.durations, i, 0), 16),
        durations_count = length(args.durations),
        sigma = args.sigma,
        saved = lower_memory(call, :saved, args.saved),
        saved_bytes = byte_count(args.saved),
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_transducer_tdt_joint_loss_backward_args`, made from keywords."
Base.@kwdef struct TdtJointLossBackwardArgs
    forward::Union{Nothing,TdtJointLossForwardArgs} = nothing
    dcosts::Tensor = nothing
    # output: as f
    df::Tensor = nothing
    # output: as g
    dg::Tensor = nothing
    # output: optional: [V + D, H], of the plan's type or FLOAT32
    dweight::Tensor = nothing
    # output: optional: [V + D], likewise
    dbias::Tensor = nothing
    fastemit::Float64 = 0
    clamp::Float64 = 0
    workspace::Tensor = nothing
end

lower(call::Call, args::TdtJointLossBackwardArgs) =
    Raw.fastattn_transducer_tdt_joint_loss_backward_args(;
        forward = lower_pointer(call, args.forward),
        dcosts = lower_tensor(call, :dcosts, args.dcosts),
        df = lower_tensor(call, :df, args.df),
        dg = lower_tensor(call, :dg, args.dg),
        dweight = lower_tensor(call, :dweight, args.dweight),
        dbias = lower_tensor(call, :dbias, args.dbias),
        fastemit = args.fastemit,
        clamp = args.clamp,
        workspace = lower_memory(call, :workspace, args.workspace),
        workspace_bytes = byte_count(args.workspace),
    )

"`fastattn_transducer_plan_create`."
function Plan(context::Context, desc::Desc)
    call = Call("transducer_plan_create", nothing)
    answer = Ref{Ptr{Cvoid}}()
    status = GC.@preserve call begin
        Raw.fastattn_transducer_plan_create(context, Ref(lower(call, desc)), answer)
    end
    check(status)
    return Plan(Handle(answer[], Raw.fastattn_plan_destroy))
end
Plan(context::Context; fields...) =
    Plan(context, Desc(; fields...))

"`fastattn_transducer_joint_forward`."
function joint_forward!(plan::Plan, stream::Stream, args::JointForwardArgs)
    call = Call("transducer_joint_forward", stream)
    status = GC.@preserve call begin
        Raw.fastattn_transducer_joint_forward(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
joint_forward!(plan::Plan, stream::Stream; fields...) =
    joint_forward!(plan, stream, JointForwardArgs(; fields...))

"`fastattn_transducer_joint_forward_workspace_size`."
function joint_forward_workspace_size(plan::Plan, args::JointForwardArgs)
    call = Call("transducer_joint_forward_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_transducer_joint_forward_workspace_size(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return answer[]
end
joint_forward_workspace_size(plan::Plan; fields...) =
    joint_forward_workspace_size(plan, JointForwardArgs(; fields...))

"`fastattn_transducer_joint_forward_kernel_name`."
function joint_forward_kernel_name(plan::Plan, args::JointForwardArgs)
    call = Call("transducer_joint_forward_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_transducer_joint_forward_kernel_name(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return unsafe_string(answer[])
end
joint_forward_kernel_name(plan::Plan; fields...) =
    joint_forward_kernel_name(plan, JointForwardArgs(; fields...))

"`fastattn_transducer_joint_backward`."
function joint_backward!(plan::Plan, stream::Stream, args::JointBackwardArgs)
    call = Call("transducer_joint_backward", stream)
    status = GC.@preserve call begin
        Raw.fastattn_transducer_joint_backward(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
joint_backward!(plan::Plan, stream::Stream; fields...) =
    joint_backward!(plan, stream, JointBackwardArgs(; fields...))

"`fastattn_transducer_joint_backward_workspace_size`."
function joint_backward_workspace_size(plan::Plan, args::JointBackwardArgs)
    call = Call("transducer_joint_backward_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_transducer_joint_backward_workspace_size(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return answer[]
end
joint_backward_workspace_size(plan::Plan; fields...) =
    joint_backward_workspace_size(plan, JointBackwardArgs(; fields...))

"`fastattn_transducer_joint_backward_kernel_name`."
function joint_backward_kernel_name(plan::Plan, args::JointBackwardArgs)
    call = Call("transducer_joint_backward_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_transducer_joint_backward_kernel_name(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return unsafe_string(answer[])
end
joint_backward_kernel_name(plan::Plan; fields...) =
    joint_backward_kernel_name(plan, JointBackwardArgs(; fields...))

"`fastattn_transducer_loss_forward`."
function loss_forward!(plan::Plan, stream::Stream, args::LossForwardArgs)
    call = Call("transducer_loss_forward", stream)
    status = GC.@preserve call begin
        Raw.fastattn_transducer_loss_forward(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
loss_forward!(plan::Plan, stream::Stream; fields...) =
    loss_forward!(plan, stream, LossForwardArgs(; fields...))

"`fastattn_transducer_loss_forward_workspace_size`."
function loss_forward_workspace_size(plan::Plan, args::LossForwardArgs)
    call = Call("transducer_loss_forward_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_transducer_loss_forward_workspace_size(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return answer[]
end
loss_forward_workspace_size(plan::Plan; fields...) =
    loss_forward_workspace_size(plan, LossForwardArgs(; fields...))

"`fastattn_transducer_loss_forward_kernel_name`."
function loss_forward_kernel_name(plan::Plan, args::LossForwardArgs)
    call = Call("transducer_loss_forward_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_transducer_loss_forward_kernel_name(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return unsafe_string(answer[])
end
loss_forward_kernel_name(plan::Plan; fields...) =
    loss_forward_kernel_name(plan, LossForwardArgs(; fields...))

"`fastattn_transducer_loss_forward_saved_size`."
function loss_forward_saved_size(plan::Plan, args::LossForwardArgs)
    call = Call("transducer_loss_forward_saved_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_transducer_loss_forward_saved_size(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return answer[]
end
loss_forward_saved_size(plan::Plan; fields...) =
    loss_forward_saved_size(plan, LossForwardArgs(; fields...))

"`fastattn_transducer_loss_backward`."
function loss_backward!(plan::Plan, stream::Stream, args::LossBackwardArgs)
    call = Call("transducer_loss_backward", stream)
    status = GC.@preserve call begin
        Raw.fastattn_transducer_loss_backward(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
loss_backward!(plan::Plan, stream::Stream; fields...) =
    loss_backward!(plan, stream, LossBackwardArgs(; fields...))

"`fastattn_transducer_loss_backward_workspace_size`."
function loss_backward_workspace_size(plan::Plan, args::LossBackwardArgs)
    call = Call("transducer_loss_backward_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_transducer_loss_backward_workspace_size(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return answer[]
end
loss_backward_workspace_size(plan::Plan; fields...) =
    loss_backward_workspace_size(plan, LossBackwardArgs(; fields...))

"`fastattn_transducer_loss_backward_kernel_name`."
function loss_backward_kernel_name(plan::Plan, args::LossBackwardArgs)
    call = Call("transducer_loss_backward_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_transducer_loss_backward_kernel_name(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return unsafe_string(answer[])
end
loss_backward_kernel_name(plan::Plan; fields...) =
    loss_backward_kernel_name(plan, LossBackwardArgs(; fields...))

"`fastattn_transducer_joint_loss_forward`."
function joint_loss_forward!(plan::Plan, stream::Stream, args::JointLossForwardArgs)
    call = Call("transducer_joint_loss_forward", stream)
    status = GC.@preserve call begin
        Raw.fastattn_transducer_joint_loss_forward(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
joint_loss_forward!(plan::Plan, stream::Stream; fields...) =
    joint_loss_forward!(plan, stream, JointLossForwardArgs(; fields...))

"`fastattn_transducer_joint_loss_forward_workspace_size`."
function joint_loss_forward_workspace_size(plan::Plan, args::JointLossForwardArgs)
    call = Call("transducer_joint_loss_forward_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_transducer_joint_loss_forward_workspace_size(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return answer[]
end
joint_loss_forward_workspace_size(plan::Plan; fields...) =
    joint_loss_forward_workspace_size(plan, JointLossForwardArgs(; fields...))

"`fastattn_transducer_joint_loss_forward_kernel_name`."
function joint_loss_forward_kernel_name(plan::Plan, args::JointLossForwardArgs)
    call = Call("transducer_joint_loss_forward_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_transducer_joint_loss_forward_kernel_name(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return unsafe_string(answer[])
end
joint_loss_forward_kernel_name(plan::Plan; fields...) =
    joint_loss_forward_kernel_name(plan, JointLossForwardArgs(; fields...))

"`fastattn_transducer_joint_loss_forward_saved_size`."
function joint_loss_forward_saved_size(plan::Plan, args::JointLossForwardArgs)
    call = Call("transducer_joint_loss_forward_saved_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_transducer_joint_loss_forward_saved_size(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return answer[]
end
joint_loss_forward_saved_size(plan::Plan; fields...) =
    joint_loss_forward_saved_size(plan, JointLossForwardArgs(; fields...))

"`fastattn_transducer_joint_loss_backward`."
function joint_loss_backward!(
    plan::Plan,
    stream::Stream,
    args::JointLossBackwardArgs,
)
    call = Call("transducer_joint_loss_backward", stream)
    status = GC.@preserve call begin
        Raw.fastattn_transducer_joint_loss_backward(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
joint_loss_backward!(plan::Plan, stream::Stream; fields...) =
    joint_loss_backward!(plan, stream, JointLossBackwardArgs(; fields...))

"`fastattn_transducer_joint_loss_backward_workspace_size`."
function joint_loss_backward_workspace_size(plan::Plan, args::JointLossBackwardArgs)
    call = Call("transducer_joint_loss_backward_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_transducer_joint_loss_backward_workspace_size(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return answer[]
end
joint_loss_backward_workspace_size(plan::Plan; fields...) =
    joint_loss_backward_workspace_size(plan, JointLossBackwardArgs(; fields...))

"`fastattn_transducer_joint_loss_backward_kernel_name`."
function joint_loss_backward_kernel_name(plan::Plan, args::JointLossBackwardArgs)
    call = Call("transducer_joint_loss_backward_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_transducer_joint_loss_backward_kernel_name(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return unsafe_string(answer[])
end
joint_loss_backward_kernel_name(plan::Plan; fields...) =
    joint_loss_backward_kernel_name(plan, JointLossBackwardArgs(; fields...))

"`fastattn_transducer_tdt_loss_forward`."
function tdt_loss_forward!(plan::Plan, stream::Stream, args::TdtLossForwardArgs)
    call = Call("transducer_tdt_loss_forward", stream)
    status = GC.@preserve call begin
        Raw.fastattn_transducer_tdt_loss_forward(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
tdt_loss_forward!(plan::Plan, stream::Stream; fields...) =
    tdt_loss_forward!(plan, stream, TdtLossForwardArgs(; fields...))

"`fastattn_transducer_tdt_loss_forward_workspace_size`."
function tdt_loss_forward_workspace_size(plan::Plan, args::TdtLossForwardArgs)
    call = Call("transducer_tdt_loss_forward_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_transducer_tdt_loss_forward_workspace_size(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return answer[]
end
tdt_loss_forward_workspace_size(plan::Plan; fields...) =
    tdt_loss_forward_workspace_size(plan, TdtLossForwardArgs(; fields...))

"`fastattn_transducer_tdt_loss_forward_kernel_name`."
function tdt_loss_forward_kernel_name(plan::Plan, args::TdtLossForwardArgs)
    call = Call("transducer_tdt_loss_forward_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_transducer_tdt_loss_forward_kernel_name(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return unsafe_string(answer[])
end
tdt_loss_forward_kernel_name(plan::Plan; fields...) =
    tdt_loss_forward_kernel_name(plan, TdtLossForwardArgs(; fields...))

"`fastattn_transducer_tdt_loss_forward_saved_size`."
function tdt_loss_forward_saved_size(plan::Plan, args::TdtLossForwardArgs)
    call = Call("transducer_tdt_loss_forward_saved_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_transducer_tdt_loss_forward_saved_size(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return answer[]
end
tdt_loss_forward_saved_size(plan::Plan; fields...) =
    tdt_loss_forward_saved_size(plan, TdtLossForwardArgs(; fields...))

"`fastattn_transducer_tdt_loss_backward`."
function tdt_loss_backward!(plan::Plan, stream::Stream, args::TdtLossBackwardArgs)
    call = Call("transducer_tdt_loss_backward", stream)
    status = GC.@preserve call begin
        Raw.fastattn_transducer_tdt_loss_backward(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
tdt_loss_backward!(plan::Plan, stream::Stream; fields...) =
    tdt_loss_backward!(plan, stream, TdtLossBackwardArgs(; fields...))

"`fastattn_transducer_tdt_loss_backward_workspace_size`."
function tdt_loss_backward_workspace_size(plan::Plan, args::TdtLossBackwardArgs)
    call = Call("transducer_tdt_loss_backward_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_transducer_tdt_loss_backward_workspace_size(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return answer[]
end
tdt_loss_backward_workspace_size(plan::Plan; fields...) =
    tdt_loss_backward_workspace_size(plan, TdtLossBackwardArgs(; fields...))

"`fastattn_transducer_tdt_loss_backward_kernel_name`."
function tdt_loss_backward_kernel_name(plan::Plan, args::TdtLossBackwardArgs)
    call = Call("transducer_tdt_loss_backward_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_transducer_tdt_loss_backward_kernel_name(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return unsafe_string(answer[])
end
tdt_loss_backward_kernel_name(plan::Plan; fields...) =
    tdt_loss_backward_kernel_name(plan, TdtLossBackwardArgs(; fields...))

"`fastattn_transducer_tdt_joint_loss_forward`."
function tdt_joint_loss_forward!(
    plan::Plan,
    stream::Stream,
    args::TdtJointLossForwardArgs,
)
    call = Call("transducer_tdt_joint_loss_forward", stream)
    status = GC.@preserve call begin
        Raw.fastattn_transducer_tdt_joint_loss_forward(plan, stream, Ref(lower(call, args)))
    end
    check(status)
    return nothing
end
tdt_joint_loss_forward!(plan::Plan, stream::Stream; fields...) =
    tdt_joint_loss_forward!(plan, stream, TdtJointLossForwardArgs(; fields...))

"`fastattn_transducer_tdt_joint_loss_forward_workspace_size`."
function tdt_joint_loss_forward_workspace_size(
    plan::Plan,
    args::TdtJointLossForwardArgs,
)
    call = Call("transducer_tdt_joint_loss_forward_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_transducer_tdt_joint_loss_forward_workspace_size(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return answer[]
end
tdt_joint_loss_forward_workspace_size(plan::Plan; fields...) =
    tdt_joint_loss_forward_workspace_size(plan, TdtJointLossForwardArgs(; fields...))

"`fastattn_transducer_tdt_joint_loss_forward_kernel_name`."
function tdt_joint_loss_forward_kernel_name(
    plan::Plan,
    args::TdtJointLossForwardArgs,
)
    call = Call("transducer_tdt_joint_loss_forward_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_transducer_tdt_joint_loss_forward_kernel_name(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return unsafe_string(answer[])
end
tdt_joint_loss_forward_kernel_name(plan::Plan; fields...) =
    tdt_joint_loss_forward_kernel_name(plan, TdtJointLossForwardArgs(; fields...))

"`fastattn_transducer_tdt_joint_loss_forward_saved_size`."
function tdt_joint_loss_forward_saved_size(
    plan::Plan,
    args::TdtJointLossForwardArgs,
)
    call = Call("transducer_tdt_joint_loss_forward_saved_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_transducer_tdt_joint_loss_forward_saved_size(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return answer[]
end
tdt_joint_loss_forward_saved_size(plan::Plan; fields...) =
    tdt_joint_loss_forward_saved_size(plan, TdtJointLossForwardArgs(; fields...))

"`fastattn_transducer_tdt_joint_loss_backward`."
function tdt_joint_loss_backward!(
    plan::Plan,
    stream::Stream,
    args::TdtJointLossBackwardArgs,
)
    call = Call("transducer_tdt_joint_loss_backward", stream)
    status = GC.@preserve call begin
        Raw.fastattn_transducer_tdt_joint_loss_backward(
            plan,
            stream,
            Ref(lower(call, args)),
        )
    end
    check(status)
    return nothing
end
tdt_joint_loss_backward!(plan::Plan, stream::Stream; fields...) =
    tdt_joint_loss_backward!(plan, stream, TdtJointLossBackwardArgs(; fields...))

"`fastattn_transducer_tdt_joint_loss_backward_workspace_size`."
function tdt_joint_loss_backward_workspace_size(
    plan::Plan,
    args::TdtJointLossBackwardArgs,
)
    call = Call("transducer_tdt_joint_loss_backward_workspace_size", nothing)
    answer = Ref{UInt64}()
    status = GC.@preserve call begin
        Raw.fastattn_transducer_tdt_joint_loss_backward_workspace_size(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return answer[]
end
tdt_joint_loss_backward_workspace_size(plan::Plan; fields...) =
    tdt_joint_loss_backward_workspace_size(plan, TdtJointLossBackwardArgs(; fields...))

"`fastattn_transducer_tdt_joint_loss_backward_kernel_name`."
function tdt_joint_loss_backward_kernel_name(
    plan::Plan,
    args::TdtJointLossBackwardArgs,
)
    call = Call("transducer_tdt_joint_loss_backward_kernel_name", nothing)
    answer = Ref{Ptr{UInt8}}()
    status = GC.@preserve call begin
        Raw.fastattn_transducer_tdt_joint_loss_backward_kernel_name(
            plan,
            Ref(lower(call, args)),
            answer,
        )
    end
    check(status)
    return unsafe_string(answer[])
end
tdt_joint_loss_backward_kernel_name(plan::Plan; fields...) =
    tdt_joint_loss_backward_kernel_name(plan, TdtJointLossBackwardArgs(; fields...))

end
export Transducer
