# The verifier. It needs only the accessors of meshes and layouts, from whichever form of the
# library its user links.
add_library(tessera_check STATIC holding.c number.c oracle.c pattern.c terms.c verify.c)
target_include_directories(tessera_check PUBLIC .. ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(tessera_check PUBLIC m)
