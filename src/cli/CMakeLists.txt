add_subdirectory(check)

# Objects, so that the tests can link a copy of the program with faults planted in it.
add_library(tessera_cli OBJECT main.c plan.c trace.c ../base/file.c ../base/scan.c
            common/files.c common/flags.c common/gpu_work.c common/json_line.c common/print.c
            common/quantities.c common/timing.c
            checkpoint/bar.c checkpoint/checkpoint.c checkpoint/convert.c
            cases/cases.c cases/from_flags.c cases/outcomes.c
            ranks/launch_threads.c ranks/paths.c ranks/setup.c ranks/storage.c ranks/team.c
            layout/draw.c layout/layout.c layout/shards.c
            run/job.c run/progress.c run/run.c run/values.c
            infer/graph_dot.c infer/graph_json.c infer/graph_text.c infer/infer.c infer/json.c
            infer/table.c infer/text.c infer/words.c
            bench/baseline.c bench/bench.c bench/compare.c bench/results.c bench/rig.c
            bench/tune.c bench/tune_measure.c bench/tuning_file.c)
target_include_directories(tessera_cli PRIVATE . ..)
# Always the shared libraries, since the CUDA library that the program loads uses those.
target_link_libraries(tessera_cli PUBLIC tessera tessera_check PkgConfig::TESSERA_JANSSON Threads::Threads)
if(TARGET tessera::mpi)
  target_sources(tessera_cli PRIVATE ranks/launch_mpi.c)
  target_compile_definitions(tessera_cli PRIVATE CLI_HAVE_MPI)
  target_link_libraries(tessera_cli PUBLIC tessera_mpi)
endif()

if(TARGET tessera::cuda)
  target_sources(tessera_cli PRIVATE ranks/storage_cuda.c)
  target_compile_definitions(tessera_cli PRIVATE CLI_HAVE_CUDA)
  target_link_libraries(tessera_cli PRIVATE tessera_cuda_headers)
  if(TESSERA_HAVE_NCCL)
    target_sources(tessera_cli PRIVATE bench/baseline_nccl.c)
    target_compile_definitions(tessera_cli PRIVATE CLI_HAVE_NCCL)
  endif()
endif()

# Makes NAME, a library with all that the objects call of CUDA. It loads the target LIBRARY on use.
function(tessera_cuda_loader name library)
  add_library(${name} STATIC ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/ranks/load_cuda.c)
  add_dependencies(${name} ${library})
  target_compile_definitions(${name} PRIVATE CUDA_LIBRARY="$<TARGET_SONAME_FILE_NAME:${library}>"
                             $<$<BOOL:${TESSERA_HAVE_NCCL}>:CLI_HAVE_NCCL>)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${name} PRIVATE tessera tessera_cuda_headers ${CMAKE_DL_LIBS})
  if(TESSERA_CUDART STREQUAL CUDA::cudart_static) # The library does not export its copy.
    target_compile_definitions(${name} PRIVATE CLI_LINKS_CUDART)
    target_link_libraries(${name} PRIVATE ${TESSERA_CUDART})
  endif()
  # Exported, its functions would take the place of CUDA's in an MPI that links CUDA.
  target_link_options(${name} INTERFACE LINKER:--exclude-libs,$<TARGET_FILE_NAME:${name}>)
  if(TESSERA_SANITIZE) # A sanitizer's dlopen() heeds a program's RPATH but not its RUNPATH.
    target_link_options(${name} INTERFACE LINKER:--disable-new-dtags)
  endif()
endfunction()

if(TARGET tessera::cuda)
  tessera_cuda_loader(tessera_cli_cuda tessera_cuda)
else()
  add_library(tessera_cli_cuda INTERFACE)
endif()

add_executable(tessera_program)
target_link_libraries(tessera_program PRIVATE tessera_cli tessera_cli_cuda)
set_target_properties(tessera_program PROPERTIES
                      OUTPUT_NAME tessera RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
