# cmake -B build -DCMAKE_PREFIX_PATH=DIR && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(lockstep_examples CXX)

find_package(Lockstep 0.1 REQUIRED)

add_executable(own_loop own_loop.cc)
target_link_libraries(own_loop PRIVATE Lockstep::lockstep)

add_executable(own_model own_model.cc)
target_link_libraries(own_model PRIVATE Lockstep::lockstep)
