add_subdirectory(check)

# Objects, so that the tests can link a copy of the program with faults planted in it.
add_library(tessera_cli OBJECT
            case_flags.c cases.c draw.c flags.c job.c launch_threads.c layout.c main.c plan.c print.c
            progress.c run.c shards.c storage.c team.c trace.c values.c)
target_sources(tessera_cli PRIVATE infer.c infer_json.c infer_text.c)
target_sources(tessera_cli PRIVATE
               bench.c bench_baseline.c bench_check.c bench_rig.c tune.c tune_measure.c)
target_compile_definitions(tessera_cli PRIVATE CLI_VERSION="${PROJECT_VERSION}")
target_link_libraries(tessera_cli
                      PUBLIC tessera::tessera tessera_check PkgConfig::JANSSON Threads::Threads)
if(TARGET tessera::mpi)
  target_sources(tessera_cli PRIVATE launch_mpi.c)
  target_compile_definitions(tessera_cli PRIVATE CLI_HAVE_MPI)
  target_link_libraries(tessera_cli PUBLIC tessera::mpi)
endif()

# What the objects need for CUDA, which the tests replace with stand-ins.
add_library(tessera_cli_cuda INTERFACE)
if(TARGET tessera::cuda)
  target_sources(tessera_cli PRIVATE storage_cuda.c)
  target_compile_definitions(tessera_cli PRIVATE CLI_HAVE_CUDA
                             $<$<BOOL:${TESSERA_HAVE_NCCL}>:CLI_HAVE_NCCL>)
  target_link_libraries(tessera_cli PRIVATE tessera_cuda_headers)
  target_link_libraries(tessera_cli_cuda INTERFACE tessera::cuda CUDA::cudart)
  if(TESSERA_HAVE_NCCL)
    target_sources(tessera_cli PRIVATE bench_nccl.c)
    target_link_libraries(tessera_cli_cuda INTERFACE NCCL::nccl)
  endif()
endif()

add_executable(tessera_program)
target_link_libraries(tessera_program PRIVATE tessera_cli tessera_cli_cuda)
set_target_properties(tessera_program PROPERTIES
                      OUTPUT_NAME tessera RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
