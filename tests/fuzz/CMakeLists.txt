# The library, built again with coverage. The vector kernels would only slow the build.
get_target_property(parser_sources tessera_objects SOURCES)
list(FILTER parser_sources EXCLUDE REGEX "/kernels/x86/")

add_compile_options(-fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
add_link_options(-fsanitize=fuzzer,address,undefined)
add_library(tessera_parsers STATIC ${parser_sources})
target_include_directories(tessera_parsers PUBLIC
                           ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tessera_parsers PUBLIC PkgConfig::TESSERA_JANSSON PkgConfig::TESSERA_XXHASH m)
add_custom_target(fuzzers)

# Builds fuzz_NAME from fuzz_NAME.c and any further sources. scripts/fuzz runs it on seeds/NAME.
function(tessera_fuzzer name)
  add_executable(fuzz_${name} fuzz_${name}.c ${ARGN})
  target_link_libraries(fuzz_${name} PRIVATE tessera_parsers)
  add_dependencies(fuzzers fuzz_${name})
endfunction()

tessera_fuzzer(algorithms)
tessera_fuzzer(cases)
tessera_fuzzer(checkpoint)
tessera_fuzzer(einsum)
tessera_fuzzer(json)
tessera_fuzzer(mappings)
tessera_fuzzer(placements)
tessera_fuzzer(trace)
