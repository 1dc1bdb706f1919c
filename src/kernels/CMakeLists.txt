target_sources(tessera_objects PRIVATE copy.c host.c reduce.c reference.c reference_copy.c)

# Only these files may use the newer instructions; host.c asks the CPU before it calls them.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  target_sources(tessera_objects PRIVATE x86/avx2.c x86/avx512.c x86/transpose.c)
  set_source_files_properties(host.c TARGET_DIRECTORY tessera_objects
    PROPERTIES COMPILE_DEFINITIONS TSRI_X86_KERNELS)
  set_source_files_properties(x86/avx2.c x86/transpose.c TARGET_DIRECTORY tessera_objects
    PROPERTIES COMPILE_OPTIONS "-mavx2;-mf16c")
  set_source_files_properties(x86/avx512.c TARGET_DIRECTORY tessera_objects
    PROPERTIES COMPILE_OPTIONS "-mavx512f;-mavx512bw;-mavx512dq;-mavx512vl;-mf16c")
endif()

if(TESSERA_HAVE_CUDA)
  add_subdirectory(cuda)
endif()
