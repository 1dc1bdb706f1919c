add_subdirectory(check)

add_executable(tessera_program
               case_flags.c cases.c draw.c flags.c layout.c main.c plan.c print.c shards.c team.c
               trace.c)
set_target_properties(tessera_program PROPERTIES
                      OUTPUT_NAME tessera RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_compile_definitions(tessera_program PRIVATE CLI_VERSION="${PROJECT_VERSION}")
target_link_libraries(tessera_program
                      PRIVATE tessera::tessera tessera_check PkgConfig::JANSSON Threads::Threads)

option(TESSERA_RUN "Build what needs the executor: tessera run, the examples, their benchmarks" OFF)
if(NOT TESSERA_RUN)
  target_compile_definitions(tessera_program PRIVATE CLI_NO_RUN)
  return()
endif()
target_sources(tessera_program PRIVATE job.c launch_threads.c progress.c run.c storage.c values.c)
if(TARGET tessera::mpi)
  target_sources(tessera_program PRIVATE launch_mpi.c)
  target_compile_definitions(tessera_program PRIVATE CLI_HAVE_MPI)
  target_link_libraries(tessera_program PRIVATE tessera::mpi)
endif()
