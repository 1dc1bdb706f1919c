target_sources(tessera_objects PRIVATE
  recorder.c names.c
  dump.c dump_json.c dump_torch.c format.c
  load.c read.c findings.c foreign.c mismatch.c waits.c phrase.c report.c timeline.c)
