target_sources(tessera_objects PRIVATE
  attach.c bootstrap.c context.c control.c group.c heap.c host_device.c memory.c packets.c peers.c
  progress.c segment.c threads.c)

if(MPI_C_FOUND)
  add_library(tessera_mpi SHARED mpi/mpi.c)
  add_library(tessera::mpi ALIAS tessera_mpi)
  target_include_directories(tessera_mpi PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(tessera_mpi PUBLIC tessera MPI::MPI_C)
  set_target_properties(tessera_mpi PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()

if(TESSERA_HAVE_CUDA)
  add_subdirectory(cuda)
endif()
