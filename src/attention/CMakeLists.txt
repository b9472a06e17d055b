fastattn_add_sources(
  HOST
    api.cpp check.cpp table.cpp
    cache/check.cpp cache/cpu.cpp
    cpu/backward.cpp cpu/dropout.cpp cpu/forward.cpp cpu/option_gradients.cpp cpu/pages.cpp
    cpu/row_norms.cpp cpu/score_gradients.cpp cpu/scores.cpp
    merge/check.cpp merge/cpu.cpp
    rotary/check.cpp rotary/cpu.cpp
    sparse/api.cpp
  CUDA
    cache/cuda.cu
    cuda/eligibility.cpp
    cuda/common/bias_sums.cu cuda/common/group_split.cpp cuda/common/tile_map.cu
    cuda/common/background.cpp cuda/common/bias_copy.cpp cuda/common/unseen_keys.cu
    cuda/common/gradient_bounds.cu cuda/common/gradient_passes.cu cuda/common/large_rows.cu
    cuda/common/masked_slots.cu cuda/common/parameter_gradients.cu cuda/common/prepare.cpp
    cuda/decode/bad_pages.cu cuda/decode/decode.cu cuda/decode/paged.cpp
    cuda/decode/shared_card.cu cuda/decode/split_decode.cpp cuda/decode/splits.cu
    cuda/fp32/backward.cu cuda/fp32/division.cu cuda/fp32/forward.cu cuda/fp32/kernels.cpp
    cuda/fp32/ordered_dq.cu cuda/fp32/passes.cu
    cuda/general/kernels.cu
    cuda/sm80/backward.cu cuda/sm80/forward.cu
    cuda/wide/backward_sm80.cu cuda/wide/forward.cu cuda/wide/forward_sm80.cu
    merge/cuda.cu
    rotary/cuda.cu
    sparse/backward_sm80.cu sparse/forward_sm80.cu
  SM90
    cuda/sm90/backward_d128.cu cuda/sm90/backward_d64.cu cuda/sm90/forward_d128.cu
    cuda/sm90/d192.cu cuda/sm90/forward_d64.cu cuda/sm90/forward_paged.cu
    cuda/sm90/forward_chained.cu
    cuda/wide/backward_sm90.cu cuda/wide/forward_sm90.cu cuda/wide/latent_sm90.cu
    sparse/sm90.cu)
