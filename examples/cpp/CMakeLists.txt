# The C++ examples, built against an installed hipdnn:
#
#   cmake -S examples/cpp -B build/cpp -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build/cpp
cmake_minimum_required(VERSION 3.16)
project(hipdnn_cpp_examples CXX)

find_package(hipdnn_frontend REQUIRED)

foreach(name conv_bias_relu attention)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE hipdnn_frontend)
endforeach()
