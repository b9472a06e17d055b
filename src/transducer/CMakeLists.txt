fastattn_add_sources(
  HOST
    api.cpp check.cpp
    cpu/fused.cpp cpu/joint.cpp cpu/lattice.cpp cpu/loss.cpp cpu/nodes.cpp
  CUDA
    cuda/chunk_joint.cu cuda/fused.cpp cuda/joint_backward.cu cuda/joint_forward.cu cuda/lattice.cu
    cuda/loss.cu cuda/nodes.cu cuda/products_sm80.cu cuda/row_products.cu cuda/tdt_lattice.cu
    cuda/weights.cu
  SM90
    cuda/products_sm90.cu cuda/projection_sm90.cu)
