target_sources(tessera_objects PRIVATE
  arena.c dtype.c file.c memory.c options.c scan.c status.c table.c text.c version.c
  json.c json_value.c json_write.c)
