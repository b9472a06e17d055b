cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES C)

find_package(fastattn ${WANTED_VERSION} EXACT REQUIRED)
add_executable(consumer main.c)
target_link_libraries(consumer PRIVATE fastattn::fastattn)
add_custom_target(run COMMAND consumer)
