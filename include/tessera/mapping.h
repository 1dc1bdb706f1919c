/** @file
 * Mappings: how one form of a model names and arranges the weights of another.
 *
 * A mapping is a JSON document of rules, which docs/mappings.md describes. It leads from sources to
 * targets, and is written from Hugging Face's form to the other. So a load applies it, a save
 * applies its inverse, and one argument serves both. A name that no rule covers stays as it is, and
 * a NULL mapping has no rules.
 *
 * Nothing here communicates or touches a tensor's memory.
 */
#ifndef TESSERA_MAPPING_H
#define TESSERA_MAPPING_H

#include <tessera/quantize.h>
#include <tessera/reshard.h>

TSR_BEGIN_DECLS

typedef struct tsr_mapping tsr_mapping;

TSR_API tsr_status tsr_mapping_from_json(const char *text, tsr_mapping **out);

/** Gives the built-in "transformers", "vllm" or "megatron", or else reads the file of that name. */
TSR_API tsr_status tsr_mapping_open(const char *name, tsr_mapping **out);

/** A copy that has the model's numbers, such as the head counts that shapes cannot give.
 * @param config The text of a Hugging Face config.json, or any JSON object. It sets the parameters
 *               that the rules use and that have no value yet. */
TSR_API tsr_status tsr_mapping_with_config(const tsr_mapping *mapping, const char *config,
                                           tsr_mapping **out);

/** A copy for a rank that numbers its layers or experts from 0, where the model numbers them from
 * `offset`. It affects only tsr_mapping_global_name().
 * @param variable As in the rules' patterns; the built-ins have "layer" and "expert". */
TSR_API tsr_status tsr_mapping_with_offset(const tsr_mapping *mapping, const char *variable,
                                           int64_t offset, tsr_mapping **out);

/** The mapping from the targets back to the sources. That of NULL is NULL. */
TSR_API tsr_status tsr_mapping_invert(const tsr_mapping *mapping, tsr_mapping **out);

/** The document, with its parameters, offsets and direction. Release with tsr_text_free(). */
TSR_API tsr_status tsr_mapping_to_json(const tsr_mapping *mapping, char **out);

TSR_API void tsr_mapping_destroy(tsr_mapping *mapping);

typedef enum tsr_side {
    TSR_SIDE_SOURCE = 0,
    TSR_SIDE_TARGET = 1
} tsr_side;

/** The whole model's name for what this rank calls `name`: the same, unless the mapping has offsets
 * for that side. The calls below take only such names. Release with tsr_text_free(). */
TSR_API tsr_status tsr_mapping_global_name(const tsr_mapping *mapping, tsr_side side,
                                           const char *name, char **out);

/** A whole tensor, without its place. Closed. */
typedef struct tsr_tensor_info {
    const char *name;
    tsr_dtype dtype;
    int32_t ndim;
    int64_t shape[TSR_MAX_DIMS];
} tsr_tensor_info;

/** Lists the targets that the sources make, in the order of their first sources.
 * @param targets One block that also holds the names, for tsr_tensor_infos_free().
 * @retval TSR_ERR_INVALID A rule lacks a source or a parameter, or a name would be made twice. */
TSR_API tsr_status tsr_mapping_derive(const tsr_mapping *mapping, size_t source_count,
                                      const tsr_tensor_info *sources, size_t *target_count,
                                      tsr_tensor_info **targets);

/** Accepts NULL. */
TSR_API void tsr_tensor_infos_free(tsr_tensor_info *infos);

/** A tensor of a model, and this rank's part of it. Closed. */
typedef struct tsr_named_tensor {
    const char *name;
    const tsr_layout *layout;
    tsr_dtype dtype;
    int32_t reserved;       /**< Zero. */
    void *data;             /**< The local tensor; NULL if it is empty or absent. */
    const int64_t *strides; /**< As in tsr_strides; NULL for row-major. */
    /** Both NULL, unless `layout` describes only a box of the tensor, such as a chunk in a file.
     * They are then the shape of the whole, and the index at which the box begins. */
    const int64_t *whole_shape;
    const int64_t *offset;
    /** NULL, unless the tensor is the values of a quantised weight. `name`, `whole_shape` and
     * `offset` are then the weight's. */
    const struct tsr_quantization *quantization;
} tsr_named_tensor;

/** What a quantised weight has besides its values. These tensors need no names. Closed. */
typedef struct tsr_quantization {
    tsr_scheme scheme;
    const tsr_named_tensor *scales;
    const tsr_named_tensor *global_scale; /**< The second level of nvfp4; or NULL. */
    const tsr_named_tensor *zero_points;  /**< Of the int4 schemes; NULL if symmetric. */
} tsr_quantization;

/** The moves that fill some targets from some sources. */
typedef struct tsr_lowering tsr_lowering;

typedef struct tsr_lowering_opts {
    size_t struct_size;
    int32_t skip_unfilled; /**< Nonzero: a target that has no source at all gets no move. */
    int32_t reserved;      /**< Zero. */
} tsr_lowering_opts;

#define TSR_LOWERING_OPTS_INIT TSR_STRUCT_INIT(tsr_lowering_opts)

/** Lowers a mapping to moves between slices of the local tensors, each cast to its target's dtype.
 * Ranks that give the same names, layouts and dtypes in the same order get the same moves.
 *
 * Sources that no target needs are left out. Targets may repeat a name, and sources may if they are
 * disjoint boxes. A move's meshes may leave out ranks that hold none of its slice.
 * @param rank The rank that `strides` describe, and that the offsets and strides are made for.
 *             `data` is not read.
 * @retval TSR_ERR_INVALID     A target is left unfilled, is filled twice or has the wrong shape.
 * @retval TSR_ERR_UNSUPPORTED A layout or a reshape scatters a tensor past the limits; or a tensor
 *                             is quantised, which takes <tessera/sync.h>. */
TSR_API tsr_status tsr_mapping_lower(const tsr_mapping *mapping, int rank, size_t source_count,
                                     const tsr_named_tensor *sources, size_t target_count,
                                     const tsr_named_tensor *targets, const tsr_lowering_opts *opts,
                                     tsr_lowering **out);

TSR_API void tsr_lowering_destroy(tsr_lowering *lowering);

/** The `source` of a move that fills padding. It reads one zero element, with strides of 0. */
#define TSR_PADDING SIZE_MAX

/** Where one move's buffers lie. Closed. */
typedef struct tsr_slices {
    size_t source; /**< An index into the sources, or TSR_PADDING. */
    size_t target;
    int64_t source_offset; /**< In bytes from the tensor's `data`. */
    int64_t target_offset;
} tsr_slices;

/* Each array has one entry for each move, in the order of the targets. A move has its target's
 * name. They suit tsr_plan_create(), tsr_reshard() and the `strides` of their options. */
TSR_API size_t tsr_lowering_count(const tsr_lowering *lowering);
TSR_API const tsr_move *tsr_lowering_moves(const tsr_lowering *lowering);
TSR_API const tsr_strides *tsr_lowering_strides(const tsr_lowering *lowering);
TSR_API const tsr_slices *tsr_lowering_slices(const tsr_lowering *lowering);

/** Writes each move's buffers, from the `data` of the tensors that were lowered.
 * @param zeros 16 zero bytes in the run's memory, for padding; NULL will do on the host. */
TSR_API void tsr_lowering_fill_buffers(const tsr_lowering *lowering,
                                       const tsr_named_tensor *sources,
                                       const tsr_named_tensor *targets, const void *zeros,
                                       tsr_buffers *buffers);

TSR_END_DECLS

#endif
