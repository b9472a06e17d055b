# The libFuzzer target, for the `fuzz` preset. Other builds only list it, for clang-tidy.
list(TRANSFORM catalogue PREPEND ../)
list(TRANSFORM fuzzing PREPEND ../)
add_executable(fastattn_fuzz EXCLUDE_FROM_ALL libfuzzer.cpp ${catalogue} ${fuzzing}
  ../calls/call.cpp ../calls/draw.cpp
  ../support/device.cpp ../support/numbers.cpp ../support/parallel.cpp)
set_target_properties(fastattn_fuzz PROPERTIES
  CXX_STANDARD 20 CXX_STANDARD_REQUIRED ON CXX_EXTENSIONS OFF)
target_include_directories(fastattn_fuzz PRIVATE ..)
target_link_libraries(fastattn_fuzz PRIVATE fastattn::fastattn Threads::Threads)
fastattn_enable_warnings(fastattn_fuzz)
# Only the library's coverage should guide the fuzzer, and only its accesses need checks.
target_compile_options(fastattn_fuzz PRIVATE -Wno-missing-field-initializers -O2 -fno-sanitize=all)
target_link_options(fastattn_fuzz PRIVATE -fsanitize=fuzzer)
