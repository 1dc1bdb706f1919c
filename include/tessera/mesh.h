/** @file
 * Process meshes: ranks arranged in an array. A *position* is a row-major index into that array.
 */
#ifndef TESSERA_MESH_H
#define TESSERA_MESH_H

#include <tessera/base.h>

TSR_BEGIN_DECLS

typedef struct tsr_mesh tsr_mesh;

/** @param ranks The distinct rank at each position; NULL for 0, 1, 2, ...
 *  @param names A distinct name for each axis; NULL for "d0", "d1", ... */
TSR_API tsr_status tsr_mesh_create(int axis_count, const int *shape, const int *ranks,
                                   const char *const *names, tsr_mesh **out);

/** Layouts made from the mesh stay valid. */
TSR_API void tsr_mesh_destroy(tsr_mesh *mesh);

TSR_API int tsr_mesh_axis_count(const tsr_mesh *mesh);

/** 0 if there is no such axis. */
TSR_API int tsr_mesh_axis_size(const tsr_mesh *mesh, int axis);

/** NULL if there is no such axis. Lives as long as the mesh. */
TSR_API const char *tsr_mesh_axis_name(const tsr_mesh *mesh, int axis);

/** The axis with this name, or -1. */
TSR_API int tsr_mesh_find_axis(const tsr_mesh *mesh, const char *name);

/** The number of ranks. */
TSR_API int tsr_mesh_size(const tsr_mesh *mesh);

/** The rank at a position, or -1. */
TSR_API int tsr_mesh_rank(const tsr_mesh *mesh, int position);

/** The position of a rank, or -1 if it is not in the mesh. */
TSR_API int tsr_mesh_position(const tsr_mesh *mesh, int rank);

/** A rank's coordinate on an axis, or -1 if either is not in the mesh. */
TSR_API int tsr_mesh_coordinate(const tsr_mesh *mesh, int rank, int axis);

/** The sub-mesh through `rank` along `axes`, which become its axes in the order given. */
TSR_API tsr_status tsr_mesh_along(const tsr_mesh *mesh, int rank, int axis_count, const int *axes,
                                  tsr_mesh **out);

/** As tsr_mesh_along(), with the axes given by name. */
TSR_API tsr_status tsr_mesh_along_names(const tsr_mesh *mesh, int rank, int axis_count,
                                        const char *const *names, tsr_mesh **out);

/** The sub-mesh at one coordinate of an axis, without that axis. A line gives a one-rank mesh. */
TSR_API tsr_status tsr_mesh_select(const tsr_mesh *mesh, int axis, int coordinate, tsr_mesh **out);

/** The same shape and the same ranks in the same order. Names do not count. */
TSR_API bool tsr_mesh_equal(const tsr_mesh *a, const tsr_mesh *b);

/** Paddle's text: "shape [2], process_ids [0, 1], dim_names ['x']". Release with
 * tsr_text_free(). */
TSR_API tsr_status tsr_mesh_to_text(const tsr_mesh *mesh, char **out);

TSR_END_DECLS

#endif
