target_sources(fastattn PRIVATE fused.cpp)
target_sources(fastattn_cuda PRIVATE
  joint_backward.cu joint_forward.cu lattice.cu loss.cu nodes.cu weights.cu)
target_sources(fastattn_sm90 PRIVATE projection_sm90.cu)
