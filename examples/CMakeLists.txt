# Builds examples/<name> from <name>.c and any further sources.
function(fastattn_add_program name)
  set(target fastattn_example_${name})
  add_executable(${target} ${name}.c ${ARGN})
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name} C_STANDARD 99 C_STANDARD_REQUIRED ON C_EXTENSIONS OFF)
  target_link_libraries(${target} PRIVATE fastattn::fastattn m)
  fastattn_enable_warnings(${target})
endfunction()

# These check their own results, and so are also tests. Python's tests run generate.
foreach(name attention serve)
  fastattn_add_program(${name})
  add_test(NAME example.${name} COMMAND fastattn_example_${name})
endforeach()
fastattn_add_program(generate rwkv7/model.c rwkv7/safetensors.c rwkv7/sampler.c rwkv7/vocabulary.c)

add_custom_target(fastattn_demo COMMAND fastattn_example_attention USES_TERMINAL)
