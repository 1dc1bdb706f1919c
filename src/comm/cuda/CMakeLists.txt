# Objects, so that the tests can link them with the stand-ins for CUDA and NCCL.
add_library(tessera_cuda_objects OBJECT device.c enable.c events.c ipc.c watchdog.c)
target_link_libraries(tessera_cuda_objects PUBLIC tessera_cuda_batch Threads::Threads
                      ${CMAKE_DL_LIBS})
set(over_nccl async_call.c communicators.c nccl_context.c nccl_net.c)
if(TESSERA_LOADS_NCCL)
  target_sources(tessera_cuda_objects PRIVATE ${over_nccl} loaded/load.c)
  target_include_directories(tessera_cuda_objects BEFORE PRIVATE loaded)
elseif(TESSERA_HAVE_NCCL)
  target_sources(tessera_cuda_objects PRIVATE ${over_nccl} linked_nccl.c)
else()
  target_sources(tessera_cuda_objects PRIVATE no_nccl.c)
endif()

# libtessera exports no internals, so this library has its own copy of the helpers that it uses.
add_library(tessera_cuda_helpers OBJECT ../shm/heap.c ../../base/memory.c ../../base/options.c)
target_link_libraries(tessera_cuda_helpers PRIVATE tessera_cuda_batch)
set_target_properties(tessera_cuda_helpers PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

tessera_library(cuda)
target_link_libraries(tessera_cuda PUBLIC tessera
                      PRIVATE tessera_cuda_objects tessera_cuda_helpers tessera_cuda_batch
                              tessera_cuda_kernels
                              $<BUILD_INTERFACE:$<TARGET_NAME_IF_EXISTS:NCCL::nccl>>)

# The static one takes the helpers from libtessera.a.
foreach(part objects batch kernels)
  target_sources(tessera_cuda_static PRIVATE $<TARGET_OBJECTS:tessera_cuda_${part}>)
endforeach()
target_link_libraries(tessera_cuda_static INTERFACE tessera_static ${TESSERA_CUDA_STATIC_LIBS})
