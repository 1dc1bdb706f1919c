target_sources(tessera_objects PRIVATE mesh.c mesh_text.c submesh.c)
