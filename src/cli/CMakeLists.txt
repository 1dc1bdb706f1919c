add_subdirectory(check)

# Objects, so that the tests can link a copy of the program with faults planted in it.
add_library(tessera_cli OBJECT
            case_flags.c cases.c draw.c flags.c job.c launch_threads.c layout.c main.c plan.c print.c
            progress.c run.c shards.c storage.c team.c trace.c values.c)
target_compile_definitions(tessera_cli PRIVATE CLI_VERSION="${PROJECT_VERSION}")
target_link_libraries(tessera_cli
                      PUBLIC tessera::tessera tessera_check PkgConfig::JANSSON Threads::Threads)
if(TARGET tessera::mpi)
  target_sources(tessera_cli PRIVATE launch_mpi.c)
  target_compile_definitions(tessera_cli PRIVATE CLI_HAVE_MPI)
  target_link_libraries(tessera_cli PUBLIC tessera::mpi)
endif()

add_executable(tessera_program)
target_link_libraries(tessera_program PRIVATE tessera_cli)
set_target_properties(tessera_program PROPERTIES
                      OUTPUT_NAME tessera RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
