pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

# The stand-ins for CUDA rely on GCC's instrumentation.
if(TESSERA_HAVE_CUDA AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set(TESSERA_HAVE_EMULATION ON)
endif()

# Builds the cmocka program test_NAME from the given sources. It may include internal headers.
function(tessera_test_program name)
  add_executable(test_${name} ${ARGN})
  target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(test_${name} PRIVATE tessera_objects PkgConfig::CMOCKA)
endfunction()

# Long tests that start no second thread, so that ThreadSanitizer could find nothing in them.
set(TESSERA_SINGLE_THREADED
    analyser case_file einsum_search graph_case graph_elimination graph_exact graph_values graphs
    kernel_blocks kernel_boxes kernel_exhaustive kernel_means mapping_documents oracle plan_memory
    spans strides traffic)

# Builds such a program and registers it as the test NAME.
function(tessera_test name)
  tessera_test_program(${name} ${ARGN})
  add_test(NAME ${name} COMMAND test_${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300)
  if(TESSERA_SANITIZE STREQUAL thread AND name IN_LIST TESSERA_SINGLE_THREADED)
    set_tests_properties(${name} PROPERTIES DISABLED ON)
    set_target_properties(test_${name} PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endfunction()

# Has the test NAME try only a quarter of its random cases, since a similar test tries them all.
function(tessera_fewer_draws name)
  set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT TESSERA_TEST_PERCENT=25)
endfunction()

# Gives the test NAME what support/allocations.h declares.
function(tessera_fails_allocations name)
  target_sources(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests/support/allocations.c)
  target_link_options(test_${name} PRIVATE
                      LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=posix_memalign,--wrap=free)
endfunction()

# Marks a test as one that starts Open MPI, which must run as root and on few cores, and leaks.
function(tessera_uses_mpi name)
  set(environment
      OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
      OMPI_MCA_hwloc_base_binding_policy=none OMPI_MCA_mpi_yield_when_idle=1
      PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe ASAN_OPTIONS=detect_leaks=0:exitcode=66)
  set_tests_properties(${name} PROPERTIES TIMEOUT 300 LABELS mpi ENVIRONMENT "${environment}")
endfunction()

# Registers the test NAME, which runs a command under mpirun.
function(tessera_mpi_test name ranks)
  add_test(NAME ${name} COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} ${ranks} ${ARGN})
  tessera_uses_mpi(${name})
endfunction()

if(TESSERA_HAVE_EMULATION)
  add_subdirectory(emulation)
endif()
add_subdirectory(base)
add_subdirectory(mesh)
add_subdirectory(placement)
add_subdirectory(kernels)
add_subdirectory(trace)
add_subdirectory(comm)
add_subdirectory(reshard)
add_subdirectory(faults)
if(TESSERA_HAVE_CUDA)
  add_subdirectory(cuda)
endif()
add_subdirectory(einsum)
add_subdirectory(graph)
add_subdirectory(graph_values)
add_subdirectory(mapping)
add_subdirectory(sync)
add_subdirectory(collective)
add_subdirectory(overlap)
add_subdirectory(checkpoint)
add_subdirectory(api)
add_subdirectory(cli)
add_subdirectory(formats)
add_subdirectory(examples)
add_subdirectory(install)
add_subdirectory(docs)
