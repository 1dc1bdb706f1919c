target_sources(tessera_objects PRIVATE
  blocks.c copy.c host.c reduce.c reference.c reference_blocks.c reference_copy.c)

# The loops of simd/cast.h and simd/scales.h vectorise only if a conversion may run before its
# range check.
set(vectorise -ftree-vectorize -fno-trapping-math)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  # Only these files may use the newer instructions; host.c asks the CPU before it calls them.
  target_sources(tessera_objects PRIVATE x86/avx2.c x86/avx512.c)
  set_source_files_properties(host.c TARGET_DIRECTORY tessera_objects
    PROPERTIES COMPILE_DEFINITIONS TSRI_X86_KERNELS)
  list(APPEND vectorise -mf16c)
  set_source_files_properties(x86/avx2.c TARGET_DIRECTORY tessera_objects
    PROPERTIES COMPILE_OPTIONS "${vectorise};-mavx2")
  set_source_files_properties(x86/avx512.c TARGET_DIRECTORY tessera_objects
    PROPERTIES COMPILE_OPTIONS "${vectorise};-mavx512bw;-mavx512dq;-mavx512vl;-mavx512vbmi;-mavx512vbmi2")
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  target_sources(tessera_objects PRIVATE arm/neon.c)
  set_source_files_properties(host.c TARGET_DIRECTORY tessera_objects
    PROPERTIES COMPILE_DEFINITIONS TSRI_ARM_KERNELS)
  set_source_files_properties(arm/neon.c TARGET_DIRECTORY tessera_objects
    PROPERTIES COMPILE_OPTIONS "${vectorise}")
endif()

if(TESSERA_HAVE_CUDA)
  add_subdirectory(cuda)
endif()
