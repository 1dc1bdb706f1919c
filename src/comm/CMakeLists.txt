target_sources(tessera_objects PRIVATE
  agree.c audit.c bootstrap.c context.c control.c cores.c counting_device.c diagnosis.c failure.c
  fork.c group.c host_device.c inbox.c lane.c memory.c notice.c path.c progress.c
  progress_thread.c quota.c scratch.c tags.c threads.c vote.c
  shm/attach.c shm/backlog.c shm/heap.c shm/host_heap.c shm/peers.c shm/process.c
  shm/segment.c shm/share.c)

if(TESSERA_MPI AND MPI_C_FOUND)
  tessera_library(mpi)
  foreach(form "" _static)
    target_sources(tessera_mpi${form} PRIVATE mpi/mpi.c mpi/notices.c)
    target_include_directories(tessera_mpi${form} PRIVATE ${PROJECT_SOURCE_DIR}/src)
    target_compile_definitions(tessera_mpi${form} INTERFACE
                               "$<$<COMPILE_LANGUAGE:CXX>:${TESSERA_MPI_C_API_ONLY}>")
    # The installed package finds MPI again, in a language that its user has enabled.
    target_link_libraries(tessera_mpi${form} PUBLIC tessera${form} $<BUILD_INTERFACE:MPI::MPI_C>)
  endforeach()
  set_target_properties(tessera_mpi_static PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()

if(TESSERA_HAVE_CUDA)
  add_subdirectory(cuda)
endif()
