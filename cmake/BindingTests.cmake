# The tests of the C++ wrapper and of the Rust and Julia packages, with their pages' snippets.

function(fastattn_add_wrapper_test name source standard)
  set(target fastattn_cpp_${name})
  add_executable(${target} ${source})
  set_target_properties(${target} PROPERTIES
    CXX_STANDARD ${standard} CXX_STANDARD_REQUIRED ON CXX_EXTENSIONS OFF)
  target_link_libraries(${target} PRIVATE fastattn::fastattn)
  fastattn_enable_warnings(${target})
  target_compile_options(${target} PRIVATE -O0 -Wno-missing-field-initializers)
  add_test(NAME cpp.${name} COMMAND ${target})
endfunction()

fastattn_add_wrapper_test(wrapper tests/bindings/wrapper_test.cpp 17)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS docs/guide/cpp.md)
file(READ docs/guide/cpp.md manual)
string(REGEX MATCH "```cpp\n([^`]*)```" snippet "${manual}")
set(snippet "${CMAKE_MATCH_1}")
file(CONFIGURE OUTPUT manual.cpp CONTENT "@snippet@" @ONLY)
fastattn_add_wrapper_test(manual ${PROJECT_BINARY_DIR}/manual.cpp 20)

find_program(FASTATTN_CARGO cargo PATHS $ENV{HOME}/.cargo/bin)
find_program(FASTATTN_JULIA julia)

# ctest lists a disabled test as not run.
function(fastattn_add_language_test name program)
  add_test(NAME ${name} COMMAND ${${program}} ${ARGN})
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT_MODIFICATION FASTATTN_LIBRARY=set:$<TARGET_FILE:fastattn>)
  if(NOT ${program})
    message(STATUS "fastattn: ${program} was not found, so ${name} will not run")
    set_tests_properties(${name} PROPERTIES DISABLED ON)
  elseif(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
    # Only a program that is linked with the sanitizer can load such a library.
    set_tests_properties(${name} PROPERTIES DISABLED ON)
  endif()
endfunction()

set(cargo_options --offline --locked --target-dir ${PROJECT_BINARY_DIR}/rust
    --manifest-path ${PROJECT_SOURCE_DIR}/bindings/rust/Cargo.toml)
fastattn_add_language_test(rust.tests FASTATTN_CARGO test ${cargo_options})
fastattn_add_language_test(rust.example FASTATTN_CARGO run --example attention ${cargo_options})

# Compiling these short tests would take far longer than interpreting them.
fastattn_add_language_test(julia.tests FASTATTN_JULIA --startup-file=no -O0 --compile=min
  --project=${PROJECT_SOURCE_DIR}/bindings/julia
  ${PROJECT_SOURCE_DIR}/bindings/julia/test/runtests.jl)
