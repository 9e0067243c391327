cmake_minimum_required(VERSION 3.26)
project(tritonbind LANGUAGES CXX)

set(TRITONBIND_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy ${SKBUILD_SABI_COMPONENT})
find_package(Threads REQUIRED)
find_package(nanobind CONFIG REQUIRED)

set(optimization -O2)
if(TRITONBIND_SANITIZE)
  add_compile_options(-fsanitize=${TRITONBIND_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
  add_link_options(-fsanitize=${TRITONBIND_SANITIZE})
  set(keep_symbols NOSTRIP)
  set(optimization -O1) # Instrumented code takes minutes longer to compile at -O2.
  set(CMAKE_UNITY_BUILD ON) # And twice as long if each file instantiates the same templates.
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 16)
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/native/*.cpp)
file(GLOB generated_sources CONFIGURE_DEPENDS generated/native/*.cpp)

# Each interpreter takes the one of STABLE_ABI and FREE_THREADED that it has.
nanobind_add_module(_native STABLE_ABI FREE_THREADED NB_DOMAIN tritonbind NB_SUPPRESS_WARNINGS NOMINSIZE
                    ${keep_symbols} ${sources} ${generated_sources})
target_include_directories(_native PRIVATE src/native generated/native generated/include)
target_compile_options(_native PRIVATE -Wall -Wextra ${optimization})
# Glue gains nothing from speed, and compiles faster for size.
set_source_files_properties(${generated_sources} PROPERTIES COMPILE_OPTIONS -Os)
target_link_libraries(_native PRIVATE Python::NumPy Threads::Threads ${CMAKE_DL_LIBS})

if(TRITONBIND_SANITIZE STREQUAL "thread" AND NB_FREE_THREADED)
  set(locks tools/tsan/cpython_locks.cpp)
  target_sources(_native PRIVATE ${locks})
  set_source_files_properties(${locks} PROPERTIES COMPILE_OPTIONS -fno-sanitize=thread)
  file(STRINGS ${locks} wrapped REGEX "^WRAP")
  list(TRANSFORM wrapped REPLACE "^[^,]*, ([A-Za-z_]+).*" "LINKER:--wrap=\\1")
  target_link_options(_native PRIVATE ${wrapped})
endif()

install(TARGETS _native LIBRARY DESTINATION tritonbind)

# Triton opens a backend as NAME/libtriton_NAME.so, and may refuse a link that leaves that folder.
# Each of these libraries is empty, and depends on the extension, where dlsym finds the entry points.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
function(add_plugin library folder)
  add_library(${library} MODULE ${CMAKE_BINARY_DIR}/empty.cpp)
  add_dependencies(${library} _native)
  target_link_options(${library} PRIVATE
                      -L$<TARGET_FILE_DIR:_native> LINKER:--no-as-needed -l:$<TARGET_FILE_NAME:_native>)
  set_target_properties(${library} PROPERTIES INSTALL_RPATH $ORIGIN/../..)
  install(TARGETS ${library} LIBRARY DESTINATION tritonbind/${folder})
endfunction()
add_plugin(triton_python _backends/python)
add_plugin(triton_onnxruntime _backends/onnxruntime)
add_plugin(triton_fil _backends/fil)
add_plugin(triton_pytorch _backends/pytorch)
# For `runtime: "model.py"`, Triton wants that file in the backend's folder, and then looks there
# first for a Python backend. So such a model is ours whichever Python backend the server has.
file(CONFIGURE OUTPUT model.py CONTENT "")
install(FILES ${CMAKE_BINARY_DIR}/model.py DESTINATION tritonbind/_backends/pytorch)
install(TARGETS triton_python LIBRARY DESTINATION tritonbind/_backends/pytorch)
add_plugin(tritoncache_tritonbind _caches/tritonbind)
