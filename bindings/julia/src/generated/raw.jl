# Written by bindings/generate.py: do not edit.

const FASTATTN_VERSION_MAJOR = 1
const FASTATTN_VERSION_MINOR = 1
const FASTATTN_VERSION_PATCH = 0
const FASTATTN_MAX_RANK = 6
const FASTATTN_WORKSPACE_ALIGNMENT = 256
const FASTATTN_MAX_DURATIONS = 16

@enum Status::Int32 begin
    SUCCESS = 0
    ERROR_INVALID_HANDLE = 1
    ERROR_INVALID_ARGUMENT = 2
    ERROR_UNSUPPORTED = 3
    ERROR_BAD_DATA = 4
    ERROR_OUT_OF_MEMORY = 5
    ERROR_NO_DEVICE = 6
    ERROR_CUDA = 7
    ERROR_INTERNAL = 8
end
export Status, SUCCESS, ERROR_INVALID_HANDLE, ERROR_INVALID_ARGUMENT, ERROR_UNSUPPORTED,
    ERROR_BAD_DATA, ERROR_OUT_OF_MEMORY, ERROR_NO_DEVICE, ERROR_CUDA, ERROR_INTERNAL

@enum Dtype::Int32 begin
    DTYPE_ABSENT = 0
    DTYPE_FLOAT16 = 1
    DTYPE_BFLOAT16 = 2
    DTYPE_FLOAT32 = 3
    DTYPE_FLOAT64 = 4
    DTYPE_INT32 = 5
    DTYPE_INT64 = 6
    DTYPE_UINT8 = 7
    DTYPE_BOOL = 8
    DTYPE_INT8 = 9
    DTYPE_INT16 = 10
    DTYPE_UINT16 = 11
    DTYPE_UINT32 = 12
    DTYPE_UINT64 = 13
    DTYPE_FLOAT8_E4M3 = 14
end
export Dtype, DTYPE_ABSENT, DTYPE_FLOAT16, DTYPE_BFLOAT16, DTYPE_FLOAT32, DTYPE_FLOAT64,
    DTYPE_INT32, DTYPE_INT64, DTYPE_UINT8, DTYPE_BOOL, DTYPE_INT8, DTYPE_INT16, DTYPE_UINT16,
    DTYPE_UINT32, DTYPE_UINT64, DTYPE_FLOAT8_E4M3

@enum DeviceKind::Int32 begin
    DEVICE_DEFAULT = 0
    DEVICE_CPU = 1
    DEVICE_CUDA = 2
end
export DeviceKind, DEVICE_DEFAULT, DEVICE_CPU, DEVICE_CUDA

@enum Backend::Int32 begin
    BACKEND_DEFAULT = 0
    BACKEND_CPU = 1
    BACKEND_GENERAL = 2
    BACKEND_SM80 = 3
    BACKEND_SM90 = 4
end
export Backend, BACKEND_DEFAULT, BACKEND_CPU, BACKEND_GENERAL, BACKEND_SM80, BACKEND_SM90

@enum Diagonal::Int32 begin
    DIAGONAL_END = 0
    DIAGONAL_START = 1
end
export Diagonal, DIAGONAL_END, DIAGONAL_START

@enum Activation::Int32 begin
    ACTIVATION_NONE = 0
    ACTIVATION_RELU = 1
    ACTIVATION_TANH = 2
    ACTIVATION_SIGMOID = 3
end
export Activation, ACTIVATION_NONE, ACTIVATION_RELU, ACTIVATION_TANH, ACTIVATION_SIGMOID

Base.@kwdef struct fastattn_tensor
    data::Ptr{Cvoid} = C_NULL
    dtype::Dtype = Dtype(0)
    device_kind::DeviceKind = DeviceKind(0)
    device_ordinal::Int32 = 0
    rank::Int32 = 0
    reserved::Int64 = 0
    shape::NTuple{6,Int64} = ntuple(_ -> 0, 6)
    strides::NTuple{6,Int64} = ntuple(_ -> 0, 6)
end

Base.@kwdef struct fastattn_rng
    seed::UInt64 = 0
    offset::UInt64 = 0
    seed_pointer::Ptr{UInt64} = C_NULL
    offset_pointer::Ptr{UInt64} = C_NULL
end

Base.@kwdef struct fastattn_context_desc
    struct_size::UInt64 = 24
    device_kind::DeviceKind = DeviceKind(0)
    device_ordinal::Int32 = 0
    max_backend::Backend = Backend(0)
    cpu_threads::Int32 = 0
end

Base.@kwdef struct fastattn_attention_desc
    struct_size::UInt64 = 32
    dtype::Dtype = Dtype(0)
    head_dim::Int32 = 0
    causal::Int32 = 0
    diagonal::Diagonal = Diagonal(0)
    head_dim_v::Int32 = 0
    reserved::Int32 = 0
end

Base.@kwdef struct fastattn_attention_forward_args
    struct_size::UInt64 = 2056
    q::fastattn_tensor = fastattn_tensor()
    k::fastattn_tensor = fastattn_tensor()
    v::fastattn_tensor = fastattn_tensor()
    out::fastattn_tensor = fastattn_tensor()
    lse::fastattn_tensor = fastattn_tensor()
    offsets_q::fastattn_tensor = fastattn_tensor()
    offsets_k::fastattn_tensor = fastattn_tensor()
    lengths_q::fastattn_tensor = fastattn_tensor()
    lengths_k::fastattn_tensor = fastattn_tensor()
    max_seqlen_q::Int64 = 0
    max_seqlen_k::Int64 = 0
    key_mask::fastattn_tensor = fastattn_tensor()
    bias::fastattn_tensor = fastattn_tensor()
    mask::fastattn_tensor = fastattn_tensor()
    alibi::fastattn_tensor = fastattn_tensor()
    sinks::fastattn_tensor = fastattn_tensor()
    has_scale::Int32 = 0
    has_window::Int32 = 0
    scale::Float64 = 0
    window_left::Int64 = 0
    window_right::Int64 = 0
    softcap::Float64 = 0
    dropout_p::Float64 = 0
    rng::fastattn_rng = fastattn_rng()
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
    block_mask::fastattn_tensor = fastattn_tensor()
    block_size_q::Int64 = 0
    block_size_k::Int64 = 0
end

Base.@kwdef struct fastattn_attention_backward_args
    struct_size::UInt64 = 936
    forward::Ptr{fastattn_attention_forward_args} = C_NULL
    dout::fastattn_tensor = fastattn_tensor()
    dq::fastattn_tensor = fastattn_tensor()
    dk::fastattn_tensor = fastattn_tensor()
    dv::fastattn_tensor = fastattn_tensor()
    dlse::fastattn_tensor = fastattn_tensor()
    dbias::fastattn_tensor = fastattn_tensor()
    dsinks::fastattn_tensor = fastattn_tensor()
    deterministic::Int32 = 0
    reserved::Int32 = 0
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_attention_merge_args
    struct_size::UInt64 = 792
    out_a::fastattn_tensor = fastattn_tensor()
    lse_a::fastattn_tensor = fastattn_tensor()
    out_b::fastattn_tensor = fastattn_tensor()
    lse_b::fastattn_tensor = fastattn_tensor()
    out::fastattn_tensor = fastattn_tensor()
    lse::fastattn_tensor = fastattn_tensor()
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_attention_merge_backward_args
    struct_size::UInt64 = 800
    forward::Ptr{fastattn_attention_merge_args} = C_NULL
    dout::fastattn_tensor = fastattn_tensor()
    dlse::fastattn_tensor = fastattn_tensor()
    dout_a::fastattn_tensor = fastattn_tensor()
    dlse_a::fastattn_tensor = fastattn_tensor()
    dout_b::fastattn_tensor = fastattn_tensor()
    dlse_b::fastattn_tensor = fastattn_tensor()
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_attention_paged_args
    struct_size::UInt64 = 1880
    q::fastattn_tensor = fastattn_tensor()
    k_cache::fastattn_tensor = fastattn_tensor()
    v_cache::fastattn_tensor = fastattn_tensor()
    out::fastattn_tensor = fastattn_tensor()
    lse::fastattn_tensor = fastattn_tensor()
    page_table::fastattn_tensor = fastattn_tensor()
    lengths_k::fastattn_tensor = fastattn_tensor()
    offsets_q::fastattn_tensor = fastattn_tensor()
    lengths_q::fastattn_tensor = fastattn_tensor()
    max_seqlen_q::Int64 = 0
    max_seqlen_k::Int64 = 0
    alibi::fastattn_tensor = fastattn_tensor()
    sinks::fastattn_tensor = fastattn_tensor()
    has_scale::Int32 = 0
    has_window::Int32 = 0
    scale::Float64 = 0
    window_left::Int64 = 0
    window_right::Int64 = 0
    softcap::Float64 = 0
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
    k_scale::fastattn_tensor = fastattn_tensor()
    v_scale::fastattn_tensor = fastattn_tensor()
    mask::fastattn_tensor = fastattn_tensor()
    batch_invariant::Int32 = 0
    reserved::Int32 = 0
end

Base.@kwdef struct fastattn_attention_cache_append_args
    struct_size::UInt64 = 1312
    k::fastattn_tensor = fastattn_tensor()
    v::fastattn_tensor = fastattn_tensor()
    k_cache::fastattn_tensor = fastattn_tensor()
    v_cache::fastattn_tensor = fastattn_tensor()
    slots::fastattn_tensor = fastattn_tensor()
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
    k_scale::fastattn_tensor = fastattn_tensor()
    v_scale::fastattn_tensor = fastattn_tensor()
    cos::fastattn_tensor = fastattn_tensor()
    sin::fastattn_tensor = fastattn_tensor()
    positions::fastattn_tensor = fastattn_tensor()
    interleaved::Int32 = 0
    reserved::Int32 = 0
end

Base.@kwdef struct fastattn_attention_rotary_args
    struct_size::UInt64 = 672
    x::fastattn_tensor = fastattn_tensor()
    out::fastattn_tensor = fastattn_tensor()
    cos::fastattn_tensor = fastattn_tensor()
    sin::fastattn_tensor = fastattn_tensor()
    positions::fastattn_tensor = fastattn_tensor()
    interleaved::Int32 = 0
    inverse::Int32 = 0
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_attention_dropout_mask_args
    struct_size::UInt64 = 176
    mask::fastattn_tensor = fastattn_tensor()
    dropout_p::Float64 = 0
    rng::fastattn_rng = fastattn_rng()
end

Base.@kwdef struct fastattn_blocksparse_pattern_local_args
    struct_size::UInt64 = 144
    layout::fastattn_tensor = fastattn_tensor()
    causal::Int32 = 0
    window::Int32 = 0
end

Base.@kwdef struct fastattn_blocksparse_pattern_strided_args
    struct_size::UInt64 = 152
    layout::fastattn_tensor = fastattn_tensor()
    causal::Int32 = 0
    window::Int32 = 0
    stride::Int32 = 0
    reserved::Int32 = 0
end

Base.@kwdef struct fastattn_blocksparse_pattern_fixed_args
    struct_size::UInt64 = 152
    layout::fastattn_tensor = fastattn_tensor()
    causal::Int32 = 0
    window::Int32 = 0
    globals::Int32 = 0
    rotate::Int32 = 0
end

Base.@kwdef struct fastattn_blocksparse_pattern_longformer_args
    struct_size::UInt64 = 272
    layout::fastattn_tensor = fastattn_tensor()
    global_blocks::fastattn_tensor = fastattn_tensor()
    causal::Int32 = 0
    window::Int32 = 0
end

Base.@kwdef struct fastattn_blocksparse_pattern_bigbird_args
    struct_size::UInt64 = 288
    layout::fastattn_tensor = fastattn_tensor()
    global_blocks::fastattn_tensor = fastattn_tensor()
    causal::Int32 = 0
    window::Int32 = 0
    random_blocks::Int32 = 0
    reserved::Int32 = 0
    seed::UInt64 = 0
end

Base.@kwdef struct fastattn_blocksparse_desc
    struct_size::UInt64 = 144
    layout::fastattn_tensor = fastattn_tensor()
    block_size::Int32 = 0
    kv_heads::Int32 = 0
end

Base.@kwdef struct fastattn_blocksparse_nt_args
    struct_size::UInt64 = 408
    a::fastattn_tensor = fastattn_tensor()
    b::fastattn_tensor = fastattn_tensor()
    w::fastattn_tensor = fastattn_tensor()
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_blocksparse_nn_args
    struct_size::UInt64 = 408
    w::fastattn_tensor = fastattn_tensor()
    b::fastattn_tensor = fastattn_tensor()
    c::fastattn_tensor = fastattn_tensor()
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_blocksparse_tn_args
    struct_size::UInt64 = 408
    w::fastattn_tensor = fastattn_tensor()
    b::fastattn_tensor = fastattn_tensor()
    c::fastattn_tensor = fastattn_tensor()
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_blocksparse_softmax_forward_args
    struct_size::UInt64 = 424
    x::fastattn_tensor = fastattn_tensor()
    y::fastattn_tensor = fastattn_tensor()
    mask::fastattn_tensor = fastattn_tensor()
    has_scale::Int32 = 0
    reserved::Int32 = 0
    scale::Float64 = 0
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_blocksparse_softmax_backward_args
    struct_size::UInt64 = 424
    y::fastattn_tensor = fastattn_tensor()
    dy::fastattn_tensor = fastattn_tensor()
    dx::fastattn_tensor = fastattn_tensor()
    has_scale::Int32 = 0
    reserved::Int32 = 0
    scale::Float64 = 0
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_blocksparse_prefix_mask_args
    struct_size::UInt64 = 288
    mask::fastattn_tensor = fastattn_tensor()
    out::fastattn_tensor = fastattn_tensor()
    prefix::Int64 = 0
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_blocksparse_attention_forward_args
    struct_size::UInt64 = 856
    q::fastattn_tensor = fastattn_tensor()
    k::fastattn_tensor = fastattn_tensor()
    v::fastattn_tensor = fastattn_tensor()
    out::fastattn_tensor = fastattn_tensor()
    lse::fastattn_tensor = fastattn_tensor()
    mask::fastattn_tensor = fastattn_tensor()
    causal::Int32 = 0
    diagonal::Diagonal = Diagonal(0)
    has_scale::Int32 = 0
    reserved::Int32 = 0
    scale::Float64 = 0
    dropout_p::Float64 = 0
    rng::fastattn_rng = fastattn_rng()
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_blocksparse_attention_backward_args
    struct_size::UInt64 = 552
    forward::Ptr{fastattn_blocksparse_attention_forward_args} = C_NULL
    dout::fastattn_tensor = fastattn_tensor()
    dq::fastattn_tensor = fastattn_tensor()
    dk::fastattn_tensor = fastattn_tensor()
    dv::fastattn_tensor = fastattn_tensor()
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
    deterministic::Int32 = 0
    reserved::Int32 = 0
end

Base.@kwdef struct fastattn_recurrence_desc
    struct_size::UInt64 = 16
    dtype::Dtype = Dtype(0)
    reserved::Int32 = 0
end

Base.@kwdef struct fastattn_recurrence_delta_rule_forward_args
    struct_size::UInt64 = 1448
    q::fastattn_tensor = fastattn_tensor()
    k::fastattn_tensor = fastattn_tensor()
    v::fastattn_tensor = fastattn_tensor()
    log_decay::fastattn_tensor = fastattn_tensor()
    beta::fastattn_tensor = fastattn_tensor()
    y::fastattn_tensor = fastattn_tensor()
    state::fastattn_tensor = fastattn_tensor()
    state_out::fastattn_tensor = fastattn_tensor()
    offsets::fastattn_tensor = fastattn_tensor()
    lengths::fastattn_tensor = fastattn_tensor()
    slots::fastattn_tensor = fastattn_tensor()
    normalize::Int32 = 0
    has_scale::Int32 = 0
    scale::Float64 = 0
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_recurrence_delta_rule_backward_args
    struct_size::UInt64 = 1056
    forward::Ptr{fastattn_recurrence_delta_rule_forward_args} = C_NULL
    dy::fastattn_tensor = fastattn_tensor()
    dstate_out::fastattn_tensor = fastattn_tensor()
    dq::fastattn_tensor = fastattn_tensor()
    dk::fastattn_tensor = fastattn_tensor()
    dv::fastattn_tensor = fastattn_tensor()
    dlog_decay::fastattn_tensor = fastattn_tensor()
    dbeta::fastattn_tensor = fastattn_tensor()
    dstate::fastattn_tensor = fastattn_tensor()
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_recurrence_short_conv_forward_args
    struct_size::UInt64 = 1184
    x::fastattn_tensor = fastattn_tensor()
    weight::fastattn_tensor = fastattn_tensor()
    bias::fastattn_tensor = fastattn_tensor()
    y::fastattn_tensor = fastattn_tensor()
    state::fastattn_tensor = fastattn_tensor()
    state_out::fastattn_tensor = fastattn_tensor()
    offsets::fastattn_tensor = fastattn_tensor()
    lengths::fastattn_tensor = fastattn_tensor()
    slots::fastattn_tensor = fastattn_tensor()
    silu::Int32 = 0
    reserved::Int32 = 0
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_recurrence_short_conv_backward_args
    struct_size::UInt64 = 800
    forward::Ptr{fastattn_recurrence_short_conv_forward_args} = C_NULL
    dy::fastattn_tensor = fastattn_tensor()
    dstate_out::fastattn_tensor = fastattn_tensor()
    dx::fastattn_tensor = fastattn_tensor()
    dweight::fastattn_tensor = fastattn_tensor()
    dbias::fastattn_tensor = fastattn_tensor()
    dstate::fastattn_tensor = fastattn_tensor()
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_rwkv_desc
    struct_size::UInt64 = 16
    dtype::Dtype = Dtype(0)
    reserved::Int32 = 0
end

Base.@kwdef struct fastattn_rwkv_wkv4_forward_args
    struct_size::UInt64 = 1688
    w::fastattn_tensor = fastattn_tensor()
    u::fastattn_tensor = fastattn_tensor()
    k::fastattn_tensor = fastattn_tensor()
    v::fastattn_tensor = fastattn_tensor()
    y::fastattn_tensor = fastattn_tensor()
    aa::fastattn_tensor = fastattn_tensor()
    bb::fastattn_tensor = fastattn_tensor()
    pp::fastattn_tensor = fastattn_tensor()
    aa_out::fastattn_tensor = fastattn_tensor()
    bb_out::fastattn_tensor = fastattn_tensor()
    pp_out::fastattn_tensor = fastattn_tensor()
    lengths::fastattn_tensor = fastattn_tensor()
    slots::fastattn_tensor = fastattn_tensor()
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_rwkv_wkv4_backward_args
    struct_size::UInt64 = 1440
    forward::Ptr{fastattn_rwkv_wkv4_forward_args} = C_NULL
    dy::fastattn_tensor = fastattn_tensor()
    daa_out::fastattn_tensor = fastattn_tensor()
    dbb_out::fastattn_tensor = fastattn_tensor()
    dpp_out::fastattn_tensor = fastattn_tensor()
    dw::fastattn_tensor = fastattn_tensor()
    du::fastattn_tensor = fastattn_tensor()
    dk::fastattn_tensor = fastattn_tensor()
    dv::fastattn_tensor = fastattn_tensor()
    daa::fastattn_tensor = fastattn_tensor()
    dbb::fastattn_tensor = fastattn_tensor()
    dpp::fastattn_tensor = fastattn_tensor()
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_rwkv_wkv6_forward_args
    struct_size::UInt64 = 1432
    r::fastattn_tensor = fastattn_tensor()
    k::fastattn_tensor = fastattn_tensor()
    v::fastattn_tensor = fastattn_tensor()
    log_decay::fastattn_tensor = fastattn_tensor()
    u::fastattn_tensor = fastattn_tensor()
    y::fastattn_tensor = fastattn_tensor()
    state::fastattn_tensor = fastattn_tensor()
    state_out::fastattn_tensor = fastattn_tensor()
    offsets::fastattn_tensor = fastattn_tensor()
    lengths::fastattn_tensor = fastattn_tensor()
    slots::fastattn_tensor = fastattn_tensor()
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_rwkv_wkv6_backward_args
    struct_size::UInt64 = 1056
    forward::Ptr{fastattn_rwkv_wkv6_forward_args} = C_NULL
    dy::fastattn_tensor = fastattn_tensor()
    dstate_out::fastattn_tensor = fastattn_tensor()
    dr::fastattn_tensor = fastattn_tensor()
    dk::fastattn_tensor = fastattn_tensor()
    dv::fastattn_tensor = fastattn_tensor()
    dlog_decay::fastattn_tensor = fastattn_tensor()
    du::fastattn_tensor = fastattn_tensor()
    dstate::fastattn_tensor = fastattn_tensor()
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_rwkv_wkv7_forward_args
    struct_size::UInt64 = 1560
    r::fastattn_tensor = fastattn_tensor()
    k::fastattn_tensor = fastattn_tensor()
    v::fastattn_tensor = fastattn_tensor()
    log_decay::fastattn_tensor = fastattn_tensor()
    a::fastattn_tensor = fastattn_tensor()
    b::fastattn_tensor = fastattn_tensor()
    y::fastattn_tensor = fastattn_tensor()
    state::fastattn_tensor = fastattn_tensor()
    state_out::fastattn_tensor = fastattn_tensor()
    offsets::fastattn_tensor = fastattn_tensor()
    lengths::fastattn_tensor = fastattn_tensor()
    slots::fastattn_tensor = fastattn_tensor()
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_rwkv_wkv7_backward_args
    struct_size::UInt64 = 1184
    forward::Ptr{fastattn_rwkv_wkv7_forward_args} = C_NULL
    dy::fastattn_tensor = fastattn_tensor()
    dstate_out::fastattn_tensor = fastattn_tensor()
    dr::fastattn_tensor = fastattn_tensor()
    dk::fastattn_tensor = fastattn_tensor()
    dv::fastattn_tensor = fastattn_tensor()
    dlog_decay::fastattn_tensor = fastattn_tensor()
    da::fastattn_tensor = fastattn_tensor()
    db::fastattn_tensor = fastattn_tensor()
    dstate::fastattn_tensor = fastattn_tensor()
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_rwkv_matrix
    struct_size::UInt64 = 648
    weight::fastattn_tensor = fastattn_tensor()
    mx::fastattn_tensor = fastattn_tensor()
    rx::fastattn_tensor = fastattn_tensor()
    my::fastattn_tensor = fastattn_tensor()
    ry::fastattn_tensor = fastattn_tensor()
end

Base.@kwdef struct fastattn_rwkv_quantize_args
    struct_size::UInt64 = 160
    weight::fastattn_tensor = fastattn_tensor()
    quantized::Ptr{fastattn_rwkv_matrix} = C_NULL
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_rwkv_mm8_seq_args
    struct_size::UInt64 = 296
    x::fastattn_tensor = fastattn_tensor()
    matrix::Ptr{fastattn_rwkv_matrix} = C_NULL
    y::fastattn_tensor = fastattn_tensor()
    accumulate::Int32 = 0
    reserved::Int32 = 0
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_rwkv_gemm_args
    struct_size::UInt64 = 408
    a::fastattn_tensor = fastattn_tensor()
    b::fastattn_tensor = fastattn_tensor()
    c::fastattn_tensor = fastattn_tensor()
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_rwkv_att_seq_args
    struct_size::UInt64 = 2616
    x::fastattn_tensor = fastattn_tensor()
    out::fastattn_tensor = fastattn_tensor()
    z::fastattn_tensor = fastattn_tensor()
    ln_weight::fastattn_tensor = fastattn_tensor()
    ln_bias::fastattn_tensor = fastattn_tensor()
    k_mix::fastattn_tensor = fastattn_tensor()
    v_mix::fastattn_tensor = fastattn_tensor()
    r_mix::fastattn_tensor = fastattn_tensor()
    key::Ptr{fastattn_rwkv_matrix} = C_NULL
    value::Ptr{fastattn_rwkv_matrix} = C_NULL
    receptance::Ptr{fastattn_rwkv_matrix} = C_NULL
    output::Ptr{fastattn_rwkv_matrix} = C_NULL
    w::fastattn_tensor = fastattn_tensor()
    u::fastattn_tensor = fastattn_tensor()
    sx::fastattn_tensor = fastattn_tensor()
    aa::fastattn_tensor = fastattn_tensor()
    bb::fastattn_tensor = fastattn_tensor()
    pp::fastattn_tensor = fastattn_tensor()
    sx_out::fastattn_tensor = fastattn_tensor()
    aa_out::fastattn_tensor = fastattn_tensor()
    bb_out::fastattn_tensor = fastattn_tensor()
    pp_out::fastattn_tensor = fastattn_tensor()
    lengths::fastattn_tensor = fastattn_tensor()
    slots::fastattn_tensor = fastattn_tensor()
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_rwkv_ffn_seq_args
    struct_size::UInt64 = 1472
    x::fastattn_tensor = fastattn_tensor()
    out::fastattn_tensor = fastattn_tensor()
    z::fastattn_tensor = fastattn_tensor()
    ln_weight::fastattn_tensor = fastattn_tensor()
    ln_bias::fastattn_tensor = fastattn_tensor()
    k_mix::fastattn_tensor = fastattn_tensor()
    r_mix::fastattn_tensor = fastattn_tensor()
    key::Ptr{fastattn_rwkv_matrix} = C_NULL
    value::Ptr{fastattn_rwkv_matrix} = C_NULL
    receptance::Ptr{fastattn_rwkv_matrix} = C_NULL
    sx::fastattn_tensor = fastattn_tensor()
    sx_out::fastattn_tensor = fastattn_tensor()
    lengths::fastattn_tensor = fastattn_tensor()
    slots::fastattn_tensor = fastattn_tensor()
    has_scale::Int32 = 0
    reserved::Int32 = 0
    scale::Float64 = 0
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_rwkv_head_args
    struct_size::UInt64 = 544
    x::fastattn_tensor = fastattn_tensor()
    ln_weight::fastattn_tensor = fastattn_tensor()
    ln_bias::fastattn_tensor = fastattn_tensor()
    matrix::Ptr{fastattn_rwkv_matrix} = C_NULL
    logits::fastattn_tensor = fastattn_tensor()
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_rwkv_att7_seq_args
    struct_size::UInt64 = 4536
    x::fastattn_tensor = fastattn_tensor()
    out::fastattn_tensor = fastattn_tensor()
    v_first::fastattn_tensor = fastattn_tensor()
    v_first_out::fastattn_tensor = fastattn_tensor()
    ln_weight::fastattn_tensor = fastattn_tensor()
    ln_bias::fastattn_tensor = fastattn_tensor()
    x_r::fastattn_tensor = fastattn_tensor()
    x_w::fastattn_tensor = fastattn_tensor()
    x_k::fastattn_tensor = fastattn_tensor()
    x_v::fastattn_tensor = fastattn_tensor()
    x_a::fastattn_tensor = fastattn_tensor()
    x_g::fastattn_tensor = fastattn_tensor()
    receptance::Ptr{fastattn_rwkv_matrix} = C_NULL
    key::Ptr{fastattn_rwkv_matrix} = C_NULL
    value::Ptr{fastattn_rwkv_matrix} = C_NULL
    output::Ptr{fastattn_rwkv_matrix} = C_NULL
    w0::fastattn_tensor = fastattn_tensor()
    w1::fastattn_tensor = fastattn_tensor()
    w2::fastattn_tensor = fastattn_tensor()
    a0::fastattn_tensor = fastattn_tensor()
    a1::fastattn_tensor = fastattn_tensor()
    a2::fastattn_tensor = fastattn_tensor()
    v0::fastattn_tensor = fastattn_tensor()
    v1::fastattn_tensor = fastattn_tensor()
    v2::fastattn_tensor = fastattn_tensor()
    g1::fastattn_tensor = fastattn_tensor()
    g2::fastattn_tensor = fastattn_tensor()
    k_k::fastattn_tensor = fastattn_tensor()
    k_a::fastattn_tensor = fastattn_tensor()
    r_k::fastattn_tensor = fastattn_tensor()
    ln_x_weight::fastattn_tensor = fastattn_tensor()
    ln_x_bias::fastattn_tensor = fastattn_tensor()
    sx::fastattn_tensor = fastattn_tensor()
    state::fastattn_tensor = fastattn_tensor()
    sx_out::fastattn_tensor = fastattn_tensor()
    state_out::fastattn_tensor = fastattn_tensor()
    offsets::fastattn_tensor = fastattn_tensor()
    lengths::fastattn_tensor = fastattn_tensor()
    slots::fastattn_tensor = fastattn_tensor()
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_rwkv_ffn7_seq_args
    struct_size::UInt64 = 1320
    x::fastattn_tensor = fastattn_tensor()
    out::fastattn_tensor = fastattn_tensor()
    ln_weight::fastattn_tensor = fastattn_tensor()
    ln_bias::fastattn_tensor = fastattn_tensor()
    x_k::fastattn_tensor = fastattn_tensor()
    key::Ptr{fastattn_rwkv_matrix} = C_NULL
    value::Ptr{fastattn_rwkv_matrix} = C_NULL
    sx::fastattn_tensor = fastattn_tensor()
    sx_out::fastattn_tensor = fastattn_tensor()
    offsets::fastattn_tensor = fastattn_tensor()
    lengths::fastattn_tensor = fastattn_tensor()
    slots::fastattn_tensor = fastattn_tensor()
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_softmax_desc
    struct_size::UInt64 = 16
    dtype::Dtype = Dtype(0)
    causal::Int32 = 0
end

Base.@kwdef struct fastattn_softmax_forward_args
    struct_size::UInt64 = 1104
    x::fastattn_tensor = fastattn_tensor()
    probabilities::fastattn_tensor = fastattn_tensor()
    out::fastattn_tensor = fastattn_tensor()
    dropout_mask::fastattn_tensor = fastattn_tensor()
    mask::fastattn_tensor = fastattn_tensor()
    bias::fastattn_tensor = fastattn_tensor()
    offsets_q::fastattn_tensor = fastattn_tensor()
    offsets_k::fastattn_tensor = fastattn_tensor()
    heads::Int32 = 0
    has_scale::Int32 = 0
    scale::Float64 = 0
    dropout_p::Float64 = 0
    rng::fastattn_rng = fastattn_rng()
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_softmax_backward_args
    struct_size::UInt64 = 848
    probabilities::fastattn_tensor = fastattn_tensor()
    dout::fastattn_tensor = fastattn_tensor()
    dx::fastattn_tensor = fastattn_tensor()
    dropout_mask::fastattn_tensor = fastattn_tensor()
    offsets_q::fastattn_tensor = fastattn_tensor()
    offsets_k::fastattn_tensor = fastattn_tensor()
    heads::Int32 = 0
    has_scale::Int32 = 0
    scale::Float64 = 0
    dropout_p::Float64 = 0
    rng::fastattn_rng = fastattn_rng()
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_staged_desc
    struct_size::UInt64 = 16
    dtype::Dtype = Dtype(0)
    head_dim::Int32 = 0
end

Base.@kwdef struct fastattn_staged_scores_forward_args
    struct_size::UInt64 = 680
    q::fastattn_tensor = fastattn_tensor()
    k::fastattn_tensor = fastattn_tensor()
    scores::fastattn_tensor = fastattn_tensor()
    offsets_q::fastattn_tensor = fastattn_tensor()
    offsets_k::fastattn_tensor = fastattn_tensor()
    has_scale::Int32 = 0
    reserved::Int32 = 0
    scale::Float64 = 0
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_staged_scores_backward_args
    struct_size::UInt64 = 936
    q::fastattn_tensor = fastattn_tensor()
    k::fastattn_tensor = fastattn_tensor()
    dscores::fastattn_tensor = fastattn_tensor()
    dq::fastattn_tensor = fastattn_tensor()
    dk::fastattn_tensor = fastattn_tensor()
    offsets_q::fastattn_tensor = fastattn_tensor()
    offsets_k::fastattn_tensor = fastattn_tensor()
    has_scale::Int32 = 0
    reserved::Int32 = 0
    scale::Float64 = 0
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_staged_values_forward_args
    struct_size::UInt64 = 664
    probabilities::fastattn_tensor = fastattn_tensor()
    v::fastattn_tensor = fastattn_tensor()
    out::fastattn_tensor = fastattn_tensor()
    offsets_q::fastattn_tensor = fastattn_tensor()
    offsets_k::fastattn_tensor = fastattn_tensor()
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_staged_values_backward_args
    struct_size::UInt64 = 920
    probabilities::fastattn_tensor = fastattn_tensor()
    v::fastattn_tensor = fastattn_tensor()
    dout::fastattn_tensor = fastattn_tensor()
    dprobabilities::fastattn_tensor = fastattn_tensor()
    dv::fastattn_tensor = fastattn_tensor()
    offsets_q::fastattn_tensor = fastattn_tensor()
    offsets_k::fastattn_tensor = fastattn_tensor()
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_transducer_desc
    struct_size::UInt64 = 24
    dtype::Dtype = Dtype(0)
    activation::Activation = Activation(0)
    log_probabilities::Int32 = 0
    reserved::Int32 = 0
end

Base.@kwdef struct fastattn_transducer_joint_forward_args
    struct_size::UInt64 = 848
    f::fastattn_tensor = fastattn_tensor()
    g::fastattn_tensor = fastattn_tensor()
    f_lengths::fastattn_tensor = fastattn_tensor()
    g_lengths::fastattn_tensor = fastattn_tensor()
    out::fastattn_tensor = fastattn_tensor()
    mask::fastattn_tensor = fastattn_tensor()
    max_nodes::Int64 = 0
    fill::Float64 = 0
    dropout_p::Float64 = 0
    rng::fastattn_rng = fastattn_rng()
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_transducer_joint_backward_args
    struct_size::UInt64 = 1096
    f::fastattn_tensor = fastattn_tensor()
    g::fastattn_tensor = fastattn_tensor()
    f_lengths::fastattn_tensor = fastattn_tensor()
    g_lengths::fastattn_tensor = fastattn_tensor()
    dout::fastattn_tensor = fastattn_tensor()
    mask::fastattn_tensor = fastattn_tensor()
    df::fastattn_tensor = fastattn_tensor()
    dg::fastattn_tensor = fastattn_tensor()
    max_nodes::Int64 = 0
    dropout_p::Float64 = 0
    rng::fastattn_rng = fastattn_rng()
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_transducer_loss_forward_args
    struct_size::UInt64 = 696
    logits::fastattn_tensor = fastattn_tensor()
    labels::fastattn_tensor = fastattn_tensor()
    frame_lengths::fastattn_tensor = fastattn_tensor()
    label_lengths::fastattn_tensor = fastattn_tensor()
    costs::fastattn_tensor = fastattn_tensor()
    blank::Int64 = 0
    max_nodes::Int64 = 0
    saved::Ptr{Cvoid} = C_NULL
    saved_bytes::UInt64 = 0
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_transducer_loss_backward_args
    struct_size::UInt64 = 304
    forward::Ptr{fastattn_transducer_loss_forward_args} = C_NULL
    dcosts::fastattn_tensor = fastattn_tensor()
    dlogits::fastattn_tensor = fastattn_tensor()
    fastemit::Float64 = 0
    clamp::Float64 = 0
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_transducer_joint_loss_forward_args
    struct_size::UInt64 = 1120
    f::fastattn_tensor = fastattn_tensor()
    g::fastattn_tensor = fastattn_tensor()
    weight::fastattn_tensor = fastattn_tensor()
    bias::fastattn_tensor = fastattn_tensor()
    labels::fastattn_tensor = fastattn_tensor()
    frame_lengths::fastattn_tensor = fastattn_tensor()
    label_lengths::fastattn_tensor = fastattn_tensor()
    costs::fastattn_tensor = fastattn_tensor()
    blank::Int64 = 0
    max_nodes::Int64 = 0
    dropout_p::Float64 = 0
    rng::fastattn_rng = fastattn_rng()
    saved::Ptr{Cvoid} = C_NULL
    saved_bytes::UInt64 = 0
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_transducer_joint_loss_backward_args
    struct_size::UInt64 = 696
    forward::Ptr{fastattn_transducer_joint_loss_forward_args} = C_NULL
    dcosts::fastattn_tensor = fastattn_tensor()
    df::fastattn_tensor = fastattn_tensor()
    dg::fastattn_tensor = fastattn_tensor()
    dweight::fastattn_tensor = fastattn_tensor()
    dbias::fastattn_tensor = fastattn_tensor()
    fastemit::Float64 = 0
    clamp::Float64 = 0
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
    deterministic::Int32 = 0
    reserved::Int32 = 0
end

Base.@kwdef struct fastattn_transducer_tdt_loss_forward_args
    struct_size::UInt64 = 776
    logits::fastattn_tensor = fastattn_tensor()
    labels::fastattn_tensor = fastattn_tensor()
    frame_lengths::fastattn_tensor = fastattn_tensor()
    label_lengths::fastattn_tensor = fastattn_tensor()
    costs::fastattn_tensor = fastattn_tensor()
    blank::Int64 = 0
    max_nodes::Int64 = 0
    durations::NTuple{16,Int32} = ntuple(_ -> 0, 16)
    durations_count::Int64 = 0
    sigma::Float64 = 0
    saved::Ptr{Cvoid} = C_NULL
    saved_bytes::UInt64 = 0
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_transducer_tdt_loss_backward_args
    struct_size::UInt64 = 304
    forward::Ptr{fastattn_transducer_tdt_loss_forward_args} = C_NULL
    dcosts::fastattn_tensor = fastattn_tensor()
    dlogits::fastattn_tensor = fastattn_tensor()
    fastemit::Float64 = 0
    clamp::Float64 = 0
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_transducer_tdt_joint_loss_forward_args
    struct_size::UInt64 = 1200
    f::fastattn_tensor = fastattn_tensor()
    g::fastattn_tensor = fastattn_tensor()
    weight::fastattn_tensor = fastattn_tensor()
    bias::fastattn_tensor = fastattn_tensor()
    labels::fastattn_tensor = fastattn_tensor()
    frame_lengths::fastattn_tensor = fastattn_tensor()
    label_lengths::fastattn_tensor = fastattn_tensor()
    costs::fastattn_tensor = fastattn_tensor()
    blank::Int64 = 0
    max_nodes::Int64 = 0
    dropout_p::Float64 = 0
    rng::fastattn_rng = fastattn_rng()
    durations::NTuple{16,Int32} = ntuple(_ -> 0, 16)
    durations_count::Int64 = 0
    sigma::Float64 = 0
    saved::Ptr{Cvoid} = C_NULL
    saved_bytes::UInt64 = 0
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

Base.@kwdef struct fastattn_transducer_tdt_joint_loss_backward_args
    struct_size::UInt64 = 688
    forward::Ptr{fastattn_transducer_tdt_joint_loss_forward_args} = C_NULL
    dcosts::fastattn_tensor = fastattn_tensor()
    df::fastattn_tensor = fastattn_tensor()
    dg::fastattn_tensor = fastattn_tensor()
    dweight::fastattn_tensor = fastattn_tensor()
    dbias::fastattn_tensor = fastattn_tensor()
    fastemit::Float64 = 0
    clamp::Float64 = 0
    workspace::Ptr{Cvoid} = C_NULL
    workspace_bytes::UInt64 = 0
end

const fastattn_rwkv_mm8_one_args = fastattn_rwkv_mm8_seq_args
const fastattn_rwkv_att_one_args = fastattn_rwkv_att_seq_args
const fastattn_rwkv_ffn_one_args = fastattn_rwkv_ffn_seq_args
const fastattn_rwkv_att7_one_args = fastattn_rwkv_att7_seq_args
const fastattn_rwkv_ffn7_one_args = fastattn_rwkv_ffn7_seq_args

function fastattn_version()
    load()
    @ccall libfastattn.fastattn_version()::Int32
end

function fastattn_status_name(status)
    load()
    @ccall libfastattn.fastattn_status_name(status::Status)::Ptr{UInt8}
end

function fastattn_last_error()
    load()
    @ccall libfastattn.fastattn_last_error()::Ptr{UInt8}
end

function fastattn_dtype_size(dtype)
    load()
    @ccall libfastattn.fastattn_dtype_size(dtype::Dtype)::Int32
end

function fastattn_tensor_contiguous(
    data,
    dtype,
    device_kind,
    device_ordinal,
    rank,
    shape,
    tensor,
)
    load()
    @ccall libfastattn.fastattn_tensor_contiguous(
        data::Ptr{Cvoid},
        dtype::Dtype,
        device_kind::DeviceKind,
        device_ordinal::Int32,
        rank::Int32,
        shape::Ptr{Int64},
        tensor::Ptr{fastattn_tensor},
    )::Status
end

function fastattn_tensor_from_dlpack(dl_tensor, tensor)
    load()
    @ccall libfastattn.fastattn_tensor_from_dlpack(
        dl_tensor::Ptr{Cvoid},
        tensor::Ptr{fastattn_tensor},
    )::Status
end

function fastattn_cuda_device_count(count)
    load()
    @ccall libfastattn.fastattn_cuda_device_count(count::Ptr{Int32})::Status
end

function fastattn_context_create(desc, context)
    load()
    @ccall libfastattn.fastattn_context_create(
        desc::Ptr{fastattn_context_desc},
        context::Ptr{Ptr{Cvoid}},
    )::Status
end

function fastattn_context_destroy(context)
    load()
    @ccall libfastattn.fastattn_context_destroy(context::Ptr{Cvoid})::Status
end

function fastattn_context_device(context, device_kind, device_ordinal)
    load()
    @ccall libfastattn.fastattn_context_device(
        context::Ptr{Cvoid},
        device_kind::Ptr{DeviceKind},
        device_ordinal::Ptr{Int32},
    )::Status
end

function fastattn_context_device_name(context, name)
    load()
    @ccall libfastattn.fastattn_context_device_name(
        context::Ptr{Cvoid},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_context_backend(context, backend)
    load()
    @ccall libfastattn.fastattn_context_backend(
        context::Ptr{Cvoid},
        backend::Ptr{Backend},
    )::Status
end

function fastattn_stream_create(context, stream)
    load()
    @ccall libfastattn.fastattn_stream_create(
        context::Ptr{Cvoid},
        stream::Ptr{Ptr{Cvoid}},
    )::Status
end

function fastattn_stream_wrap(context, native, stream)
    load()
    @ccall libfastattn.fastattn_stream_wrap(
        context::Ptr{Cvoid},
        native::Ptr{Cvoid},
        stream::Ptr{Ptr{Cvoid}},
    )::Status
end

function fastattn_stream_destroy(stream)
    load()
    @ccall libfastattn.fastattn_stream_destroy(stream::Ptr{Cvoid})::Status
end

function fastattn_stream_native(stream, native)
    load()
    @ccall libfastattn.fastattn_stream_native(
        stream::Ptr{Cvoid},
        native::Ptr{Ptr{Cvoid}},
    )::Status
end

function fastattn_stream_synchronize(stream)
    load()
    @ccall libfastattn.fastattn_stream_synchronize(stream::Ptr{Cvoid})::Status
end

function fastattn_stream_check(stream)
    load()
    @ccall libfastattn.fastattn_stream_check(stream::Ptr{Cvoid})::Status
end

function fastattn_plan_destroy(plan)
    load()
    @ccall libfastattn.fastattn_plan_destroy(plan::Ptr{Cvoid})::Status
end

function fastattn_stream_begin_capture(stream)
    load()
    @ccall libfastattn.fastattn_stream_begin_capture(stream::Ptr{Cvoid})::Status
end

function fastattn_stream_end_capture(stream, graph)
    load()
    @ccall libfastattn.fastattn_stream_end_capture(
        stream::Ptr{Cvoid},
        graph::Ptr{Ptr{Cvoid}},
    )::Status
end

function fastattn_graph_launch(graph)
    load()
    @ccall libfastattn.fastattn_graph_launch(graph::Ptr{Cvoid})::Status
end

function fastattn_graph_destroy(graph)
    load()
    @ccall libfastattn.fastattn_graph_destroy(graph::Ptr{Cvoid})::Status
end

function fastattn_allocate(context, bytes, data)
    load()
    @ccall libfastattn.fastattn_allocate(
        context::Ptr{Cvoid},
        bytes::UInt64,
        data::Ptr{Ptr{Cvoid}},
    )::Status
end

function fastattn_free(context, data)
    load()
    @ccall libfastattn.fastattn_free(context::Ptr{Cvoid}, data::Ptr{Cvoid})::Status
end

function fastattn_copy(stream, destination, source)
    load()
    @ccall libfastattn.fastattn_copy(
        stream::Ptr{Cvoid},
        destination::Ptr{fastattn_tensor},
        source::Ptr{fastattn_tensor},
    )::Status
end

function fastattn_upload(stream, source, dtype, tensor)
    load()
    @ccall libfastattn.fastattn_upload(
        stream::Ptr{Cvoid},
        source::Ptr{fastattn_tensor},
        dtype::Dtype,
        tensor::Ptr{fastattn_tensor},
    )::Status
end

function fastattn_attention_plan_create(context, desc, plan)
    load()
    @ccall libfastattn.fastattn_attention_plan_create(
        context::Ptr{Cvoid},
        desc::Ptr{fastattn_attention_desc},
        plan::Ptr{Ptr{Cvoid}},
    )::Status
end

function fastattn_attention_forward(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_attention_forward(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_attention_forward_args},
    )::Status
end

function fastattn_attention_forward_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_attention_forward_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_attention_forward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_attention_forward_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_attention_forward_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_attention_forward_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_attention_backward(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_attention_backward(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_attention_backward_args},
    )::Status
end

function fastattn_attention_backward_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_attention_backward_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_attention_backward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_attention_backward_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_attention_backward_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_attention_backward_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_attention_merge(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_attention_merge(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_attention_merge_args},
    )::Status
end

function fastattn_attention_merge_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_attention_merge_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_attention_merge_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_attention_merge_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_attention_merge_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_attention_merge_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_attention_merge_backward(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_attention_merge_backward(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_attention_merge_backward_args},
    )::Status
end

function fastattn_attention_merge_backward_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_attention_merge_backward_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_attention_merge_backward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_attention_merge_backward_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_attention_merge_backward_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_attention_merge_backward_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_attention_paged(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_attention_paged(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_attention_paged_args},
    )::Status
end

function fastattn_attention_paged_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_attention_paged_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_attention_paged_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_attention_paged_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_attention_paged_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_attention_paged_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_attention_cache_append(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_attention_cache_append(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_attention_cache_append_args},
    )::Status
end

function fastattn_attention_cache_append_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_attention_cache_append_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_attention_cache_append_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_attention_cache_append_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_attention_cache_append_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_attention_cache_append_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_attention_rotary(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_attention_rotary(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_attention_rotary_args},
    )::Status
end

function fastattn_attention_rotary_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_attention_rotary_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_attention_rotary_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_attention_rotary_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_attention_rotary_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_attention_rotary_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_attention_dropout_mask(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_attention_dropout_mask(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_attention_dropout_mask_args},
    )::Status
end

function fastattn_blocksparse_pattern_local(args)
    load()
    @ccall libfastattn.fastattn_blocksparse_pattern_local(
        args::Ptr{fastattn_blocksparse_pattern_local_args},
    )::Status
end

function fastattn_blocksparse_pattern_strided(args)
    load()
    @ccall libfastattn.fastattn_blocksparse_pattern_strided(
        args::Ptr{fastattn_blocksparse_pattern_strided_args},
    )::Status
end

function fastattn_blocksparse_pattern_fixed(args)
    load()
    @ccall libfastattn.fastattn_blocksparse_pattern_fixed(
        args::Ptr{fastattn_blocksparse_pattern_fixed_args},
    )::Status
end

function fastattn_blocksparse_pattern_longformer(args)
    load()
    @ccall libfastattn.fastattn_blocksparse_pattern_longformer(
        args::Ptr{fastattn_blocksparse_pattern_longformer_args},
    )::Status
end

function fastattn_blocksparse_pattern_bigbird(args)
    load()
    @ccall libfastattn.fastattn_blocksparse_pattern_bigbird(
        args::Ptr{fastattn_blocksparse_pattern_bigbird_args},
    )::Status
end

function fastattn_blocksparse_plan_create(context, desc, plan)
    load()
    @ccall libfastattn.fastattn_blocksparse_plan_create(
        context::Ptr{Cvoid},
        desc::Ptr{fastattn_blocksparse_desc},
        plan::Ptr{Ptr{Cvoid}},
    )::Status
end

function fastattn_blocksparse_plan_blocks(plan, blocks)
    load()
    @ccall libfastattn.fastattn_blocksparse_plan_blocks(
        plan::Ptr{Cvoid},
        blocks::Ptr{Int64},
    )::Status
end

function fastattn_blocksparse_plan_coordinates(plan, coordinates)
    load()
    @ccall libfastattn.fastattn_blocksparse_plan_coordinates(
        plan::Ptr{Cvoid},
        coordinates::Ptr{fastattn_tensor},
    )::Status
end

function fastattn_blocksparse_nt(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_blocksparse_nt(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_blocksparse_nt_args},
    )::Status
end

function fastattn_blocksparse_nt_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_blocksparse_nt_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_blocksparse_nt_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_blocksparse_nt_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_blocksparse_nt_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_blocksparse_nt_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_blocksparse_nn(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_blocksparse_nn(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_blocksparse_nn_args},
    )::Status
end

function fastattn_blocksparse_nn_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_blocksparse_nn_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_blocksparse_nn_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_blocksparse_nn_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_blocksparse_nn_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_blocksparse_nn_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_blocksparse_tn(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_blocksparse_tn(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_blocksparse_tn_args},
    )::Status
end

function fastattn_blocksparse_tn_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_blocksparse_tn_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_blocksparse_tn_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_blocksparse_tn_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_blocksparse_tn_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_blocksparse_tn_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_blocksparse_softmax_forward(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_blocksparse_softmax_forward(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_blocksparse_softmax_forward_args},
    )::Status
end

function fastattn_blocksparse_softmax_forward_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_blocksparse_softmax_forward_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_blocksparse_softmax_forward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_blocksparse_softmax_forward_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_blocksparse_softmax_forward_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_blocksparse_softmax_forward_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_blocksparse_softmax_backward(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_blocksparse_softmax_backward(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_blocksparse_softmax_backward_args},
    )::Status
end

function fastattn_blocksparse_softmax_backward_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_blocksparse_softmax_backward_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_blocksparse_softmax_backward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_blocksparse_softmax_backward_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_blocksparse_softmax_backward_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_blocksparse_softmax_backward_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_blocksparse_prefix_mask(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_blocksparse_prefix_mask(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_blocksparse_prefix_mask_args},
    )::Status
end

function fastattn_blocksparse_prefix_mask_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_blocksparse_prefix_mask_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_blocksparse_prefix_mask_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_blocksparse_prefix_mask_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_blocksparse_prefix_mask_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_blocksparse_prefix_mask_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_blocksparse_attention_forward(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_blocksparse_attention_forward(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_blocksparse_attention_forward_args},
    )::Status
end

function fastattn_blocksparse_attention_forward_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_blocksparse_attention_forward_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_blocksparse_attention_forward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_blocksparse_attention_forward_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_blocksparse_attention_forward_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_blocksparse_attention_forward_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_blocksparse_attention_backward(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_blocksparse_attention_backward(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_blocksparse_attention_backward_args},
    )::Status
end

function fastattn_blocksparse_attention_backward_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_blocksparse_attention_backward_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_blocksparse_attention_backward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_blocksparse_attention_backward_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_blocksparse_attention_backward_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_blocksparse_attention_backward_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_recurrence_plan_create(context, desc, plan)
    load()
    @ccall libfastattn.fastattn_recurrence_plan_create(
        context::Ptr{Cvoid},
        desc::Ptr{fastattn_recurrence_desc},
        plan::Ptr{Ptr{Cvoid}},
    )::Status
end

function fastattn_recurrence_delta_rule_forward(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_recurrence_delta_rule_forward(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_recurrence_delta_rule_forward_args},
    )::Status
end

function fastattn_recurrence_delta_rule_forward_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_recurrence_delta_rule_forward_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_recurrence_delta_rule_forward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_recurrence_delta_rule_forward_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_recurrence_delta_rule_forward_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_recurrence_delta_rule_forward_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_recurrence_delta_rule_backward(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_recurrence_delta_rule_backward(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_recurrence_delta_rule_backward_args},
    )::Status
end

function fastattn_recurrence_delta_rule_backward_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_recurrence_delta_rule_backward_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_recurrence_delta_rule_backward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_recurrence_delta_rule_backward_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_recurrence_delta_rule_backward_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_recurrence_delta_rule_backward_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_recurrence_short_conv_forward(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_recurrence_short_conv_forward(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_recurrence_short_conv_forward_args},
    )::Status
end

function fastattn_recurrence_short_conv_forward_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_recurrence_short_conv_forward_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_recurrence_short_conv_forward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_recurrence_short_conv_forward_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_recurrence_short_conv_forward_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_recurrence_short_conv_forward_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_recurrence_short_conv_backward(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_recurrence_short_conv_backward(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_recurrence_short_conv_backward_args},
    )::Status
end

function fastattn_recurrence_short_conv_backward_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_recurrence_short_conv_backward_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_recurrence_short_conv_backward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_recurrence_short_conv_backward_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_recurrence_short_conv_backward_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_recurrence_short_conv_backward_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_rwkv_plan_create(context, desc, plan)
    load()
    @ccall libfastattn.fastattn_rwkv_plan_create(
        context::Ptr{Cvoid},
        desc::Ptr{fastattn_rwkv_desc},
        plan::Ptr{Ptr{Cvoid}},
    )::Status
end

function fastattn_rwkv_wkv4_forward(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_rwkv_wkv4_forward(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_wkv4_forward_args},
    )::Status
end

function fastattn_rwkv_wkv4_forward_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_rwkv_wkv4_forward_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_wkv4_forward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_rwkv_wkv4_forward_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_rwkv_wkv4_forward_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_wkv4_forward_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_rwkv_wkv4_backward(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_rwkv_wkv4_backward(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_wkv4_backward_args},
    )::Status
end

function fastattn_rwkv_wkv4_backward_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_rwkv_wkv4_backward_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_wkv4_backward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_rwkv_wkv4_backward_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_rwkv_wkv4_backward_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_wkv4_backward_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_rwkv_wkv6_forward(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_rwkv_wkv6_forward(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_wkv6_forward_args},
    )::Status
end

function fastattn_rwkv_wkv6_forward_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_rwkv_wkv6_forward_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_wkv6_forward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_rwkv_wkv6_forward_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_rwkv_wkv6_forward_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_wkv6_forward_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_rwkv_wkv6_backward(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_rwkv_wkv6_backward(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_wkv6_backward_args},
    )::Status
end

function fastattn_rwkv_wkv6_backward_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_rwkv_wkv6_backward_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_wkv6_backward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_rwkv_wkv6_backward_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_rwkv_wkv6_backward_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_wkv6_backward_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_rwkv_wkv7_forward(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_rwkv_wkv7_forward(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_wkv7_forward_args},
    )::Status
end

function fastattn_rwkv_wkv7_forward_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_rwkv_wkv7_forward_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_wkv7_forward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_rwkv_wkv7_forward_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_rwkv_wkv7_forward_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_wkv7_forward_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_rwkv_wkv7_backward(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_rwkv_wkv7_backward(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_wkv7_backward_args},
    )::Status
end

function fastattn_rwkv_wkv7_backward_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_rwkv_wkv7_backward_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_wkv7_backward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_rwkv_wkv7_backward_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_rwkv_wkv7_backward_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_wkv7_backward_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_rwkv_quantize(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_rwkv_quantize(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_quantize_args},
    )::Status
end

function fastattn_rwkv_quantize_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_rwkv_quantize_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_quantize_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_rwkv_quantize_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_rwkv_quantize_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_quantize_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_rwkv_mm8_seq(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_rwkv_mm8_seq(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_mm8_seq_args},
    )::Status
end

function fastattn_rwkv_mm8_seq_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_rwkv_mm8_seq_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_mm8_seq_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_rwkv_mm8_seq_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_rwkv_mm8_seq_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_mm8_seq_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_rwkv_mm8_one(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_rwkv_mm8_one(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_mm8_seq_args},
    )::Status
end

function fastattn_rwkv_mm8_one_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_rwkv_mm8_one_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_mm8_seq_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_rwkv_mm8_one_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_rwkv_mm8_one_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_mm8_seq_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_rwkv_gemm(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_rwkv_gemm(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_gemm_args},
    )::Status
end

function fastattn_rwkv_gemm_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_rwkv_gemm_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_gemm_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_rwkv_gemm_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_rwkv_gemm_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_gemm_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_rwkv_att_seq(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_rwkv_att_seq(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_att_seq_args},
    )::Status
end

function fastattn_rwkv_att_seq_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_rwkv_att_seq_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_att_seq_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_rwkv_att_seq_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_rwkv_att_seq_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_att_seq_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_rwkv_att_one(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_rwkv_att_one(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_att_seq_args},
    )::Status
end

function fastattn_rwkv_att_one_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_rwkv_att_one_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_att_seq_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_rwkv_att_one_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_rwkv_att_one_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_att_seq_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_rwkv_ffn_seq(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_rwkv_ffn_seq(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_ffn_seq_args},
    )::Status
end

function fastattn_rwkv_ffn_seq_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_rwkv_ffn_seq_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_ffn_seq_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_rwkv_ffn_seq_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_rwkv_ffn_seq_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_ffn_seq_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_rwkv_ffn_one(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_rwkv_ffn_one(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_ffn_seq_args},
    )::Status
end

function fastattn_rwkv_ffn_one_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_rwkv_ffn_one_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_ffn_seq_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_rwkv_ffn_one_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_rwkv_ffn_one_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_ffn_seq_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_rwkv_head(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_rwkv_head(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_head_args},
    )::Status
end

function fastattn_rwkv_head_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_rwkv_head_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_head_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_rwkv_head_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_rwkv_head_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_head_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_rwkv_att7_seq(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_rwkv_att7_seq(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_att7_seq_args},
    )::Status
end

function fastattn_rwkv_att7_seq_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_rwkv_att7_seq_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_att7_seq_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_rwkv_att7_seq_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_rwkv_att7_seq_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_att7_seq_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_rwkv_att7_one(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_rwkv_att7_one(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_att7_seq_args},
    )::Status
end

function fastattn_rwkv_att7_one_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_rwkv_att7_one_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_att7_seq_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_rwkv_att7_one_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_rwkv_att7_one_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_att7_seq_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_rwkv_ffn7_seq(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_rwkv_ffn7_seq(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_ffn7_seq_args},
    )::Status
end

function fastattn_rwkv_ffn7_seq_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_rwkv_ffn7_seq_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_ffn7_seq_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_rwkv_ffn7_seq_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_rwkv_ffn7_seq_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_ffn7_seq_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_rwkv_ffn7_one(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_rwkv_ffn7_one(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_ffn7_seq_args},
    )::Status
end

function fastattn_rwkv_ffn7_one_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_rwkv_ffn7_one_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_ffn7_seq_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_rwkv_ffn7_one_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_rwkv_ffn7_one_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_rwkv_ffn7_seq_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_softmax_plan_create(context, desc, plan)
    load()
    @ccall libfastattn.fastattn_softmax_plan_create(
        context::Ptr{Cvoid},
        desc::Ptr{fastattn_softmax_desc},
        plan::Ptr{Ptr{Cvoid}},
    )::Status
end

function fastattn_softmax_forward(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_softmax_forward(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_softmax_forward_args},
    )::Status
end

function fastattn_softmax_forward_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_softmax_forward_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_softmax_forward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_softmax_forward_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_softmax_forward_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_softmax_forward_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_softmax_backward(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_softmax_backward(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_softmax_backward_args},
    )::Status
end

function fastattn_softmax_backward_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_softmax_backward_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_softmax_backward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_softmax_backward_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_softmax_backward_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_softmax_backward_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_staged_plan_create(context, desc, plan)
    load()
    @ccall libfastattn.fastattn_staged_plan_create(
        context::Ptr{Cvoid},
        desc::Ptr{fastattn_staged_desc},
        plan::Ptr{Ptr{Cvoid}},
    )::Status
end

function fastattn_staged_scores_forward(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_staged_scores_forward(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_staged_scores_forward_args},
    )::Status
end

function fastattn_staged_scores_forward_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_staged_scores_forward_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_staged_scores_forward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_staged_scores_forward_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_staged_scores_forward_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_staged_scores_forward_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_staged_scores_backward(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_staged_scores_backward(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_staged_scores_backward_args},
    )::Status
end

function fastattn_staged_scores_backward_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_staged_scores_backward_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_staged_scores_backward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_staged_scores_backward_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_staged_scores_backward_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_staged_scores_backward_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_staged_values_forward(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_staged_values_forward(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_staged_values_forward_args},
    )::Status
end

function fastattn_staged_values_forward_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_staged_values_forward_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_staged_values_forward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_staged_values_forward_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_staged_values_forward_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_staged_values_forward_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_staged_values_backward(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_staged_values_backward(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_staged_values_backward_args},
    )::Status
end

function fastattn_staged_values_backward_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_staged_values_backward_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_staged_values_backward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_staged_values_backward_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_staged_values_backward_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_staged_values_backward_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_transducer_plan_create(context, desc, plan)
    load()
    @ccall libfastattn.fastattn_transducer_plan_create(
        context::Ptr{Cvoid},
        desc::Ptr{fastattn_transducer_desc},
        plan::Ptr{Ptr{Cvoid}},
    )::Status
end

function fastattn_transducer_joint_forward(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_transducer_joint_forward(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_transducer_joint_forward_args},
    )::Status
end

function fastattn_transducer_joint_forward_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_transducer_joint_forward_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_transducer_joint_forward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_transducer_joint_forward_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_transducer_joint_forward_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_transducer_joint_forward_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_transducer_joint_backward(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_transducer_joint_backward(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_transducer_joint_backward_args},
    )::Status
end

function fastattn_transducer_joint_backward_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_transducer_joint_backward_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_transducer_joint_backward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_transducer_joint_backward_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_transducer_joint_backward_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_transducer_joint_backward_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_transducer_loss_forward(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_transducer_loss_forward(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_transducer_loss_forward_args},
    )::Status
end

function fastattn_transducer_loss_forward_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_transducer_loss_forward_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_transducer_loss_forward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_transducer_loss_forward_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_transducer_loss_forward_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_transducer_loss_forward_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_transducer_loss_forward_saved_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_transducer_loss_forward_saved_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_transducer_loss_forward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_transducer_loss_backward(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_transducer_loss_backward(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_transducer_loss_backward_args},
    )::Status
end

function fastattn_transducer_loss_backward_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_transducer_loss_backward_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_transducer_loss_backward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_transducer_loss_backward_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_transducer_loss_backward_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_transducer_loss_backward_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_transducer_joint_loss_forward(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_transducer_joint_loss_forward(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_transducer_joint_loss_forward_args},
    )::Status
end

function fastattn_transducer_joint_loss_forward_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_transducer_joint_loss_forward_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_transducer_joint_loss_forward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_transducer_joint_loss_forward_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_transducer_joint_loss_forward_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_transducer_joint_loss_forward_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_transducer_joint_loss_forward_saved_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_transducer_joint_loss_forward_saved_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_transducer_joint_loss_forward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_transducer_joint_loss_backward(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_transducer_joint_loss_backward(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_transducer_joint_loss_backward_args},
    )::Status
end

function fastattn_transducer_joint_loss_backward_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_transducer_joint_loss_backward_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_transducer_joint_loss_backward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_transducer_joint_loss_backward_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_transducer_joint_loss_backward_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_transducer_joint_loss_backward_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_transducer_tdt_loss_forward(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_transducer_tdt_loss_forward(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_transducer_tdt_loss_forward_args},
    )::Status
end

function fastattn_transducer_tdt_loss_forward_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_transducer_tdt_loss_forward_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_transducer_tdt_loss_forward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_transducer_tdt_loss_forward_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_transducer_tdt_loss_forward_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_transducer_tdt_loss_forward_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_transducer_tdt_loss_forward_saved_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_transducer_tdt_loss_forward_saved_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_transducer_tdt_loss_forward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_transducer_tdt_loss_backward(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_transducer_tdt_loss_backward(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_transducer_tdt_loss_backward_args},
    )::Status
end

function fastattn_transducer_tdt_loss_backward_workspace_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_transducer_tdt_loss_backward_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_transducer_tdt_loss_backward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_transducer_tdt_loss_backward_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_transducer_tdt_loss_backward_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_transducer_tdt_loss_backward_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_transducer_tdt_joint_loss_forward(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_transducer_tdt_joint_loss_forward(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_transducer_tdt_joint_loss_forward_args},
    )::Status
end

function fastattn_transducer_tdt_joint_loss_forward_workspace_size(
    plan,
    args,
    bytes,
)
    load()
    @ccall libfastattn.fastattn_transducer_tdt_joint_loss_forward_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_transducer_tdt_joint_loss_forward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_transducer_tdt_joint_loss_forward_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_transducer_tdt_joint_loss_forward_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_transducer_tdt_joint_loss_forward_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end

function fastattn_transducer_tdt_joint_loss_forward_saved_size(plan, args, bytes)
    load()
    @ccall libfastattn.fastattn_transducer_tdt_joint_loss_forward_saved_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_transducer_tdt_joint_loss_forward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_transducer_tdt_joint_loss_backward(plan, stream, args)
    load()
    @ccall libfastattn.fastattn_transducer_tdt_joint_loss_backward(
        plan::Ptr{Cvoid},
        stream::Ptr{Cvoid},
        args::Ptr{fastattn_transducer_tdt_joint_loss_backward_args},
    )::Status
end

function fastattn_transducer_tdt_joint_loss_backward_workspace_size(
    plan,
    args,
    bytes,
)
    load()
    @ccall libfastattn.fastattn_transducer_tdt_joint_loss_backward_workspace_size(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_transducer_tdt_joint_loss_backward_args},
        bytes::Ptr{UInt64},
    )::Status
end

function fastattn_transducer_tdt_joint_loss_backward_kernel_name(plan, args, name)
    load()
    @ccall libfastattn.fastattn_transducer_tdt_joint_loss_backward_kernel_name(
        plan::Ptr{Cvoid},
        args::Ptr{fastattn_transducer_tdt_joint_loss_backward_args},
        name::Ptr{Ptr{UInt8}},
    )::Status
end
