target_sources(tessera_objects PRIVATE
  descent.c elimination.c explore.c flow.c graph.c hints.c limit.c memo.c model.c roles.c search.c
  solution.c)
