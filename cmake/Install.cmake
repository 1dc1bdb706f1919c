# What cmake --install gives. No file holds the prefix, so the tree can be moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

get_property(libraries GLOBAL PROPERTY TESSERA_LIBRARIES)
set(generated ${PROJECT_BINARY_DIR}/install-files)
set(cmake_directory ${CMAKE_INSTALL_LIBDIR}/cmake/tessera)

# Installs the two pkg-config files of LIBRARY, with any flags that its users need beyond its own.
# The linker prefers a shared library even under `pkg-config --static`, so one file names the archive.
function(tessera_install_pkg_config library description)
  cmake_parse_arguments(PARSE_ARGV 2 extra "" "" "CFLAGS;LIBS;STATIC_LIBS")
  list(JOIN extra_CFLAGS " " cflags)
  list(JOIN extra_LIBS " " libs)
  list(JOIN extra_STATIC_LIBS " " private)
  file(RELATIVE_PATH up ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
  string(REGEX REPLACE "/$" "" up ${up})
  file(RELATIVE_PATH libdir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
  file(RELATIVE_PATH includedir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  set(own "-L\${libdir} -l${library}")
  foreach(form "" -static)
    string(REPLACE _ - name ${library}${form})
    set(requires "")
    if(NOT library STREQUAL tessera)
      set(requires "tessera${form} = ${TESSERA_VERSION}")
    endif()
    if(form)
      set(own "-L\${libdir} -l:lib${library}.a")
      string(APPEND libs " ${private}")
      set(private "")
    endif()
    configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/tessera.pc.in ${generated}/${name}.pc @ONLY)
    install(FILES ${generated}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
  endforeach()
endfunction()

# Each library has a file of targets to itself, so that a user of one needs nothing of the others'.
foreach(library IN LISTS libraries)
  get_target_property(component ${library} EXPORT_NAME)
  install(TARGETS ${library} ${library}_static EXPORT ${library}
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT ${library} NAMESPACE tessera:: DESTINATION ${cmake_directory}
          FILE ${component}-targets.cmake)
endforeach()
tessera_install_rpath(. ${libraries})

set(unbuilt_headers "")
foreach(component mpi cuda)
  if(NOT TARGET tessera_${component})
    list(APPEND unbuilt_headers PATTERN ${component}.h EXCLUDE)
  endif()
endforeach()
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/tessera TYPE INCLUDE ${unbuilt_headers})

write_basic_package_version_file(${generated}/tessera-config-version.cmake
                                 VERSION ${TESSERA_VERSION} COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/tessera-config.cmake
              ${generated}/tessera-config-version.cmake DESTINATION ${cmake_directory})

tessera_install_pkg_config(tessera "${PROJECT_DESCRIPTION}" STATIC_LIBS ${TESSERA_STATIC_LIBS})
if(TARGET tessera_mpi)
  # MPI has no portable pkg-config name, and the library suits only the MPI that built it.
  list(TRANSFORM MPI_C_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE mpi_includes)
  list(TRANSFORM TESSERA_MPI_C_API_ONLY PREPEND -D OUTPUT_VARIABLE mpi_definitions)
  list(TRANSFORM MPI_C_LIBRARIES REPLACE "^(.*)/lib([^/]+)\\.(so|a)$" "-L\\1 -l\\2"
       OUTPUT_VARIABLE mpi_libraries)
  tessera_install_pkg_config(tessera_mpi "Tessera's contexts over MPI"
                             CFLAGS ${mpi_includes} ${mpi_definitions}
                             LIBS ${MPI_C_LINK_FLAGS} ${mpi_libraries})
endif()
if(TARGET tessera_cuda)
  tessera_install_pkg_config(tessera_cuda "Tessera's CUDA buffers and NCCL transport"
                             STATIC_LIBS ${TESSERA_CUDA_STATIC_LIBS})
endif()

if(TARGET tessera_program)
  file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  tessera_install_rpath(${to_libraries} tessera_program)
  install(TARGETS tessera_program)
endif()

if(PROJECT_IS_TOP_LEVEL) # Builds what is installed, and no test or example.
  list(TRANSFORM libraries APPEND _static OUTPUT_VARIABLE archives)
  add_custom_target(tessera_installed
                    DEPENDS ${libraries} ${archives} $<TARGET_NAME_IF_EXISTS:tessera_program>)
endif()

set(doc_directory ${CMAKE_INSTALL_DATAROOTDIR}/doc/tessera)
install(FILES ${PROJECT_SOURCE_DIR}/README.md DESTINATION ${doc_directory})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs DESTINATION ${doc_directory})
