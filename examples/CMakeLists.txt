# The C examples, built against an installed hipdnn:
#
#   cmake -S examples -B build/examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build/examples
cmake_minimum_required(VERSION 3.16)
project(hipdnn_examples C)

find_package(hipdnn_backend 0.1 REQUIRED)

add_executable(attention attention.c)
target_link_libraries(attention PRIVATE hipdnn_backend m)

add_executable(convolution convolution.c)
target_link_libraries(convolution PRIVATE hipdnn_backend m)

add_executable(run_cumsum plugin/run_cumsum.c)
target_link_libraries(run_cumsum PRIVATE hipdnn_backend)

# A plugin needs the headers, and not the library.
add_library(cumsum_plugin MODULE plugin/cumsum_plugin.c)
target_include_directories(cumsum_plugin PRIVATE ${hipdnn_backend_INCLUDE_DIRS})

add_library(heuristic_plugin MODULE plugin/heuristic_plugin.c)
target_include_directories(heuristic_plugin PRIVATE ${hipdnn_backend_INCLUDE_DIRS})
