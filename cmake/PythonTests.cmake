# Runs pytest on tests/python against the library just built, after a fixture has made sure of the
# packages that it needs.

# The Python that the user's shell would run, rather than the newest.
set(Python3_FIND_UNVERSIONED_NAMES FIRST)
find_package(Python3 3.10 COMPONENTS Interpreter)
if(NOT Python3_FOUND)
  message(WARNING "Python 3.10 or later was not found, so the Python tests will not run")
  add_test(NAME python.pytest COMMAND python3)
  set_tests_properties(python.pytest PROPERTIES DISABLED ON)
  return()
endif()

set(python_with_packages ${Python3_EXECUTABLE} ${CMAKE_CURRENT_LIST_DIR}/with_requirements.py
    ${PROJECT_SOURCE_DIR}/tests/python/requirements.txt ${PROJECT_BINARY_DIR}/venv)

add_test(NAME python.packages COMMAND ${python_with_packages} -m pytest --version)
# PyTorch is a download of several gigabytes.
set_tests_properties(python.packages PROPERTIES FIXTURES_SETUP python_packages TIMEOUT 3600)

add_test(NAME python.pytest COMMAND ${python_with_packages} -m pytest tests/python
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set(python_environment
    PYTHONPATH=path_list_prepend:${PROJECT_SOURCE_DIR}/bindings/python
    FASTATTN_LIBRARY=set:$<TARGET_FILE:fastattn>)
set_tests_properties(python.pytest PROPERTIES
  FIXTURES_REQUIRED python_packages ENVIRONMENT_MODIFICATION "${python_environment}")
