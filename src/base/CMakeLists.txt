target_sources(tessera_objects PRIVATE arena.c dtype.c memory.c options.c status.c text.c version.c)
target_sources(tessera_objects PRIVATE json.c json_value.c json_write.c)
