target_sources(tessera_objects PRIVATE
  case_file.c einsum_case.c graph_case.c graph_order.c plan_file.c)
