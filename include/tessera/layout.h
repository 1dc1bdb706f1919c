/** @file
 * Layouts: a global shape, a mesh and one placement per mesh axis.
 *
 * A layout gives each rank an ascending list of index intervals in every dimension. The rank's
 * local tensor is their product.
 */
#ifndef TESSERA_LAYOUT_H
#define TESSERA_LAYOUT_H

#include <tessera/mesh.h>
#include <tessera/placement.h>

TSR_BEGIN_DECLS

typedef struct tsr_layout tsr_layout;

/** How L indices are split into n parts. */
typedef enum tsr_split {
    TSR_SPLIT_CHUNK = 0,    /**< Parts of ceil(L/n); the tail is short or empty. */
    TSR_SPLIT_BALANCED = 1, /**< The first L mod n parts get one more than the rest. */
    /** The axes of a dimension cut it once, by TSR_SPLIT_CHUNK over the product of their sizes, as
     * in XLA. Every Shard must be plain. */
    TSR_SPLIT_FLAT = 2
} tsr_split;

typedef struct tsr_layout_opts {
    size_t struct_size;
    const int *order; /**< Every mesh axis, in the order they split; NULL for lowest first. */
    tsr_split split;
    int32_t reserved; /**< Zero. */
} tsr_layout_opts;

#define TSR_LAYOUT_OPTS_INIT TSR_STRUCT_INIT(tsr_layout_opts)

/** A block of a tensor, in global indices. Closed. */
typedef struct tsr_box {
    int64_t offset[TSR_MAX_DIMS];
    int64_t shape[TSR_MAX_DIMS];
} tsr_box;

/** @param ndim       0 for a scalar.
 *  @param placements One per mesh axis; those missing at the end are Replicate.
 *  @param opts       NULL selects the defaults. */
TSR_API tsr_status tsr_layout_create(const tsr_mesh *mesh, int ndim, const int64_t *shape,
                                     int placement_count, const tsr_placement *placements,
                                     const tsr_layout_opts *opts, tsr_layout **out);

/** Returns the same layout, which then needs one more tsr_layout_destroy(). Use it to keep a layout
 * after the plan, tensor or case file that gave it is destroyed. Accepts NULL. */
TSR_API tsr_layout *tsr_layout_retain(const tsr_layout *layout);

/** Plans and tensors made from the layout stay valid. */
TSR_API void tsr_layout_destroy(tsr_layout *layout);

/* The placements and the order have one entry for each mesh axis. Shard dimensions are not
 * negative, and a placement's arrays live as long as the layout. */
TSR_API const tsr_mesh *tsr_layout_mesh(const tsr_layout *layout);
TSR_API int tsr_layout_ndim(const tsr_layout *layout);
TSR_API const int64_t *tsr_layout_shape(const tsr_layout *layout);
TSR_API const tsr_placement *tsr_layout_placements(const tsr_layout *layout);
TSR_API const int *tsr_layout_order(const tsr_layout *layout);
TSR_API tsr_split tsr_layout_split(const tsr_layout *layout);

/** Paddle's num_shard: the product of the sizes of the axes that shard. */
TSR_API int tsr_layout_num_shard(const tsr_layout *layout);

/** The number of elements that a rank holds; 0 for a rank outside the mesh. */
TSR_API int64_t tsr_layout_local_count(const tsr_layout *layout, int rank);

/** Writes the `ndim` extents of a rank's local tensor. The rank must be in the mesh. */
TSR_API tsr_status tsr_layout_local_shape(const tsr_layout *layout, int rank, int64_t *shape);

/** Lists the blocks that a rank holds, in row-major order; none for an empty shard.
 * Writes at most `capacity` boxes, and the number that there are to `count`. */
TSR_API tsr_status tsr_layout_boxes(const tsr_layout *layout, int rank, size_t capacity,
                                    tsr_box *boxes, size_t *count);

/** Lists the ranges that a rank holds in one dimension, in local order. `capacity` and `count` are
 * as in tsr_layout_boxes(). Each range's `coordinate` is the rank's position in the mesh. */
TSR_API tsr_status tsr_layout_ranges(const tsr_layout *layout, int rank, int dim, size_t capacity,
                                     tsr_range *ranges, size_t *count);

/** The same shape, mesh, placements, split rule and order of splitting within each dimension. */
TSR_API bool tsr_layout_equal(const tsr_layout *a, const tsr_layout *b);

/** Equal layouts have equal hashes, in every process; 0 for NULL. */
TSR_API uint64_t tsr_layout_hash(const tsr_layout *layout);

/** "chunk", "balanced" or "flat"; NULL if `split` is not a rule. */
TSR_API const char *tsr_split_name(tsr_split split);

/** Reads such a name, in any letter case. */
TSR_API tsr_status tsr_split_from_text(const char *text, tsr_split *out);

/** One short line for people, without the shape: "[S0, P(max)] on 2x4", then the ranks, order and
 * split rule where they are not the defaults. Release with tsr_text_free(). */
TSR_API tsr_status tsr_layout_to_text(const tsr_layout *layout, char **out);

/** One line of JSON with `version`, `shape` and `layout`, which is also a case file.
 * Release with tsr_text_free(). */
TSR_API tsr_status tsr_layout_to_json(const tsr_layout *layout, char **out);

/** Reads what tsr_layout_to_json() writes. */
TSR_API tsr_status tsr_layout_from_json(const char *text, tsr_layout **out);

/** A layout seen from the tensor's side: Paddle's dims_mapping and partial_status. All zeros is
 * replicated. An axis appears at most once; those that do not appear replicate. Closed. */
typedef struct tsr_dims_mapping {
    int axis_count[TSR_MAX_DIMS];         /**< How many mesh axes split each dimension. */
    int axes[TSR_MAX_DIMS][TSR_MAX_AXES]; /**< Those axes, outermost first. */
    bool partial[TSR_MAX_AXES];           /**< By mesh axis. */
    tsr_op partial_op[TSR_MAX_AXES];      /**< Where `partial` is set. */
} tsr_dims_mapping;

TSR_API tsr_status tsr_layout_from_dims_mapping(const tsr_mesh *mesh, int ndim,
                                                const int64_t *shape,
                                                const tsr_dims_mapping *mapping, tsr_split split,
                                                tsr_layout **out);

/** @retval TSR_ERR_INVALID A Shard is not plain, which a mapping cannot express. */
TSR_API tsr_status tsr_layout_to_dims_mapping(const tsr_layout *layout, tsr_dims_mapping *out);

/** Makes a layout from a JAX-style partition spec.
 * @param spec For each of the first `spec_length` dimensions, the names of the mesh axes that split
 *             it, major to minor, with commas between them; NULL or "" for none.
 *             P(("dp", "tp"), None) is {"dp,tp", NULL}. */
TSR_API tsr_status tsr_layout_from_partition_spec(const tsr_mesh *mesh, int ndim,
                                                  const int64_t *shape, int spec_length,
                                                  const char *const *spec, tsr_split split,
                                                  tsr_layout **out);

TSR_END_DECLS

#endif
