# The wheel: the extension, with the library and the program beside it in the package.
enable_language(CXX)
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NB_SUPPRESS_WARNINGS
                    binding/algorithm.cpp binding/allocator.cpp binding/arrays.cpp
                    binding/checkpoint.cpp binding/context.cpp binding/cuda.cpp binding/executor.cpp
                    binding/fingerprint.cpp binding/graph.cpp binding/group.cpp
                    binding/group_call.cpp binding/layout.cpp binding/mapping.cpp binding/mesh.cpp
                    binding/module.cpp binding/named.cpp binding/placement.cpp binding/plan.cpp
                    binding/prepared.cpp binding/progress_thread.cpp binding/request.cpp
                    binding/sync.cpp binding/transport.cpp)
target_compile_definitions(_core PRIVATE TESSERA_VERSION="${TESSERA_VERSION}")
target_link_libraries(_core PRIVATE tessera::tessera ${CMAKE_DL_LIBS})
# Loading the system's libstdc++ would keep a later import, such as conda's PyTorch, from its own.
target_link_options(_core PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL)
set_target_properties(_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
if(TARGET nanobind-static) # Its sources do not answer to this project's warnings.
  target_compile_options(nanobind-static PRIVATE -w)
endif()
if(TARGET tessera_cuda)
  target_compile_definitions(_core PRIVATE CUDA_LIBRARY="$<TARGET_SONAME_FILE_NAME:tessera_cuda>")
endif()

get_property(libraries GLOBAL PROPERTY TESSERA_LIBRARIES)
add_custom_target(tessera_python DEPENDS _core tessera_program ${libraries})

# A wheel cannot hold the symbolic links of a versioned library.
set_property(TARGET ${libraries} PROPERTY VERSION)
set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN/lib)
tessera_install_rpath(../lib tessera_program ${libraries})
if(TARGET tessera_cuda)
  # Where to look for NCCL if tessera/_nccl.py has found none, or has not run, as in the program:
  # pip's, then conda's, then one that the build was told of. The second path leads nowhere unless
  # the package lies in a site-packages.
  set_property(TARGET tessera_cuda APPEND PROPERTY INSTALL_RPATH
               $ORIGIN/../../nvidia/nccl/lib $ORIGIN/../../../site-packages/../..)
  foreach(root ${TESSERA_NCCL_ROOT} $ENV{NCCL_HOME})
    set_property(TARGET tessera_cuda APPEND PROPERTY INSTALL_RPATH ${root}/lib ${root}/lib64)
  endforeach()
endif()
install(TARGETS _core DESTINATION tessera COMPONENT python)
install(TARGETS tessera_program DESTINATION tessera/bin COMPONENT python)
install(TARGETS ${libraries} LIBRARY DESTINATION tessera/lib COMPONENT python NAMELINK_SKIP)
