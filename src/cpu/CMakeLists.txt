fastattn_add_sources(
  HOST
    batch.cpp context.cpp copy.cpp parallel.cpp product.cpp thin_product.cpp tile.cpp vector.cpp)

# One body, compiled once for each instruction set, and optimised in every build type. Arithmetic
# stays IEEE, except that a multiply may fuse with an add. Loops that select between values
# vectorise only if floating-point operations cannot trap.
function(fastattn_add_vector_kernels source)
  target_sources(fastattn PRIVATE ${source})
  set_property(SOURCE ${source} TARGET_DIRECTORY fastattn
               PROPERTY COMPILE_OPTIONS -O3 -ffp-contract=fast -fno-trapping-math ${ARGN})
endfunction()

fastattn_add_vector_kernels(vector_baseline.cpp)
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" FASTATTN_X86_64)
if(FASTATTN_X86_64)
  fastattn_add_vector_kernels(vector_avx2.cpp -mavx2 -mfma -mf16c)
  fastattn_add_vector_kernels(vector_avx512.cpp -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma)
endif()
