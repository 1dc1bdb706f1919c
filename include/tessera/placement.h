/** @file
 * Placements: what one mesh axis does with a tensor.
 */
#ifndef TESSERA_PLACEMENT_H
#define TESSERA_PLACEMENT_H

#include <tessera/base.h>

TSR_BEGIN_DECLS

typedef enum tsr_placement_kind {
    TSR_REPLICATE = 0, /**< Every coordinate holds the same values. */
    TSR_SHARD = 1,     /**< Each coordinate holds a part of one dimension. */
    TSR_PARTIAL = 2,   /**< Each coordinate holds a term; the tensor is their reduction. */
    /* Further kinds of Shard. Make them with tsr_shard_cyclic() and the calls after it. */
    TSR_SHARD_CYCLIC = 3, /**< Uses `dim` and `block`. */
    TSR_SHARD_ZIGZAG = 4, /**< Uses `dim`. */
    TSR_SHARD_BLOCKS = 5, /**< A Shard whose `sizes` are the block length of each section. */
    TSR_SHARD_RANGES = 6  /**< `sizes` holds the four numbers of each tsr_range in turn. */
} tsr_placement_kind;

/** A plain value, closed; all zeros is Replicate. Fields that its kind does not use are ignored.
 *
 * In a TSR_SHARD, `sizes` excludes the other ways to shape it. `sections` excludes `split_factor`.
 * The two arrays are borrowed; a layout copies them. */
typedef struct tsr_placement {
    tsr_placement_kind kind;
    tsr_op op;            /**< Partial: the reduction. */
    int32_t dim;          /**< Shard: the dimension; a layout counts a negative one from the end. */
    int32_t repeat;       /**< Nonzero: a section with fewer blocks than ranks repeats each. */
    int64_t block;        /**< Split in whole blocks of this length; 0 means 1. */
    int64_t split_factor; /**< That many sections, cut by TSR_SPLIT_CHUNK; 0 means 1. */
    const int64_t *sections; /**< Lengths of sections that are split one by one, or NULL. */
    const int64_t *sizes;    /**< The exact length for each coordinate, or NULL. */
    int32_t section_count;
    int32_t size_count;
} tsr_placement;

TSR_API tsr_placement tsr_replicate(void);
TSR_API tsr_placement tsr_shard(int dim);
TSR_API tsr_placement tsr_partial(tsr_op op);

/** Blocks of `block` indices go to the coordinates in turn. The last block may be short. */
TSR_API tsr_placement tsr_shard_cyclic(int dim, int64_t block);

/** On an axis of n coordinates, the dimension is cut into 2n parts. Coordinate r holds part r and
 * then part 2n-1-r. */
TSR_API tsr_placement tsr_shard_zigzag(int dim);

/** Each of `count` sections is split on its own, in whole blocks of its own length. With NULL for
 * `sections`, they are cut as by `split_factor`. `repeat` may be set in the result. */
TSR_API tsr_placement tsr_shard_blocks(int dim, int count, const int64_t *sections,
                                       const int64_t *blocks);

/** The global indices from `begin` up to `end` that a coordinate holds in one dimension. Closed. */
typedef struct tsr_range {
    int64_t coordinate;
    int64_t dim;
    int64_t begin;
    int64_t end;
} tsr_range;

/** Each coordinate holds the product of its ranges, and all of any dimension in which it has none.
 * Together they cover the tensor, and they may overlap. A layout has at most one such axis, which
 * splits before any other.
 * @param ranges Ascending by coordinate, dimension and index, with one or more for each
 *               coordinate. They may be empty. */
TSR_API tsr_placement tsr_shard_ranges(int count, const tsr_range *ranges);

TSR_API bool tsr_placement_is_replicate(tsr_placement placement);
TSR_API bool tsr_placement_is_shard(tsr_placement placement); /**< Of any kind. */
TSR_API bool tsr_placement_is_partial(tsr_placement placement);

TSR_API bool tsr_placement_equal(tsr_placement a, tsr_placement b);

/** Equal placements have equal hashes, in every process. */
TSR_API uint64_t tsr_placement_hash(tsr_placement placement);

/** Compares two lists by position; entries missing at the end are Replicate. */
TSR_API bool tsr_placements_equal(int a_count, const tsr_placement *a, int b_count,
                                  const tsr_placement *b);

typedef enum tsr_spelling {
    TSR_SPELLING_PADDLE = 0, /**< Shard(dim=0, split_factor=2), Partial(reduce_type=MAX) */
    TSR_SPELLING_SHORT = 1   /**< S0(split_factor=2), P(max) */
} tsr_spelling;

/** Release with tsr_text_free(). */
TSR_API tsr_status tsr_placement_to_text(tsr_placement placement, tsr_spelling spelling,
                                         char **out);

/** The placements with commas between them. Release with tsr_text_free(). */
TSR_API tsr_status tsr_placements_to_text(int count, const tsr_placement *placements,
                                          tsr_spelling spelling, char **out);

/** Reads up to TSR_MAX_AXES placements, such as "S0,P(max)" or "[Shard(dim=1), Replicate()]", in
 * either spelling or as PyTorch prints them, in any letter case and with any spaces. Each may be in
 * quotes. Empty text is no placements.
 * @param out One block that holds the placements and their arrays, for tsr_placements_free(). */
TSR_API tsr_status tsr_placements_from_text(const char *text, int *count, tsr_placement **out);

/** Accepts NULL. */
TSR_API void tsr_placements_free(tsr_placement *placements);

TSR_END_DECLS

#endif
