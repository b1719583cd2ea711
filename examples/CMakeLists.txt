# cmake -B build -DCMAKE_PREFIX_PATH=DIR && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(lockstep_examples CXX)

find_package(Lockstep 0.1 REQUIRED)

foreach(example char_transformer own_loop own_model regression)
  add_executable(${example} ${example}.cc)
  target_link_libraries(${example} PRIVATE Lockstep::lockstep)
endforeach()
