if(TESSERA_HAVE_CUDA)
  add_subdirectory(cuda)
endif()
