target_sources(tessera_objects PRIVATE copy.c host.c reduce.c reference.c reference_copy.c)
if(TESSERA_HAVE_CUDA)
  add_subdirectory(cuda)
endif()
