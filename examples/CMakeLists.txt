# Builds examples/<name> from <name>.c. An example checks its own result, so it is also a test.
function(fastattn_add_example name)
  set(target fastattn_example_${name})
  add_executable(${target} ${name}.c)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name} C_STANDARD 99 C_STANDARD_REQUIRED ON C_EXTENSIONS OFF)
  target_link_libraries(${target} PRIVATE fastattn::fastattn m)
  fastattn_enable_warnings(${target})
  add_test(NAME example.${name} COMMAND ${target})
endfunction()

fastattn_add_example(attention)
fastattn_add_example(serve)

add_custom_target(fastattn_demo COMMAND fastattn_example_attention USES_TERMINAL)
