target_sources(tessera_objects PRIVATE dump.c dump_json.c dump_torch.c file.c format.c names.c
               recorder.c)
