/** @file
 * Mappings: how one form of a model names and arranges the weights of another.
 *
 * A mapping is a JSON document of rules, which the manual describes. It leads from sources to
 * targets. By convention the sources are Hugging Face's form, so a load applies the mapping and a
 * save applies its inverse. A name that no rule covers stays as it is. A NULL mapping has no rules.
 *
 * Nothing here communicates or touches a tensor's memory. To move data by a mapping, see
 * <tessera/sync.h> and <tessera/checkpoint.h>.
 */
#ifndef TESSERA_MAPPING_H
#define TESSERA_MAPPING_H

#include <tessera/quantize.h>
#include <tessera/reshard.h>

TSR_BEGIN_DECLS

typedef struct tsr_mapping tsr_mapping;

TSR_API tsr_status tsr_mapping_from_json(const char *text, tsr_mapping **out);

/** Gives the built-in "transformers", "vllm" or "megatron", or else reads the file of that name. */
TSR_API tsr_status tsr_mapping_load(const char *name, tsr_mapping **out);

/** Makes a copy that knows the model's numbers, such as head counts, which shapes cannot give.
 * @param config The text of a Hugging Face config.json, or any JSON object. It sets the parameters
 *               that the rules use and that have no value yet. */
TSR_API tsr_status tsr_mapping_with_config(const tsr_mapping *mapping, const char *config,
                                           tsr_mapping **out);

/** Makes a copy for a rank that numbers its layers or experts from 0, where the model numbers them
 * from `offset`. It affects only tsr_mapping_global_name().
 * @param variable A variable of the rules' patterns. The built-ins have "layer" and "expert". */
TSR_API tsr_status tsr_mapping_with_offset(const tsr_mapping *mapping, const char *variable,
                                           int64_t offset, tsr_mapping **out);

/** Makes the mapping from the targets back to the sources. The inverse of NULL is NULL. */
TSR_API tsr_status tsr_mapping_inverse(const tsr_mapping *mapping, tsr_mapping **out);

/** Writes the document, with its parameters, offsets and direction.
 * Release with tsr_text_free(). */
TSR_API tsr_status tsr_mapping_to_json(const tsr_mapping *mapping, char **out);

TSR_API void tsr_mapping_destroy(tsr_mapping *mapping);

typedef enum tsr_side {
    TSR_SIDE_SOURCE = 0,
    TSR_SIDE_TARGET = 1
} tsr_side;

/** Gives the whole model's name for the tensor that this rank calls `name`. The two differ only if
 * the mapping has offsets for that side. Every other call takes the whole model's names.
 * Release with tsr_text_free(). */
TSR_API tsr_status tsr_mapping_global_name(const tsr_mapping *mapping, tsr_side side,
                                           const char *name, char **out);

/** A whole tensor, with no layout and no data. Closed. */
typedef struct tsr_tensor_info {
    const char *name;
    tsr_dtype dtype;
    int32_t ndim;
    int64_t shape[TSR_MAX_DIMS];
} tsr_tensor_info;

/** Lists the targets that the sources make, in the order of their first sources.
 * @param targets One block that also holds the names. Release it with tsr_tensor_infos_free().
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
    /** These two are NULL unless `layout` describes only a box of a larger tensor, such as a chunk
     * in a file. They are then the shape of the larger tensor and the box's first index in it. */
    const int64_t *whole_shape;
    const int64_t *offset;
    /** NULL unless the tensor holds the values of a quantised weight. `name`, `whole_shape` and
     * `offset` then describe the weight, not its packed values. */
    const struct tsr_quantization *quantization;
} tsr_named_tensor;

/** What a quantised weight has besides its values. These tensors need no names. */
typedef struct tsr_quantization {
    size_t struct_size;
    tsr_scheme scheme;
    const tsr_named_tensor *scales;
    const tsr_named_tensor *global_scale; /**< The second level of nvfp4; or NULL. */
    const tsr_named_tensor *zero_points;  /**< Of the int4 schemes; NULL if symmetric. */
} tsr_quantization;

#define TSR_QUANTIZATION_INIT TSR_STRUCT_INIT(tsr_quantization)

typedef struct tsr_match_opts {
    size_t struct_size;
    int32_t skip_missing; /**< Nonzero: a target that has none of its sources is not an error. */
    int32_t reserved;     /**< Zero. */
} tsr_match_opts;

#define TSR_MATCH_OPTS_INIT TSR_STRUCT_INIT(tsr_match_opts)

/** Stands for a source where a mapping pads a target with zeros. */
#define TSR_PADDING SIZE_MAX

/** Is told that a source fills all or part of a target, by their indices in the two lists. A pair
 * may come more than once. It may end the call by failing, through tsr_fail(). */
typedef tsr_status (*tsr_match_report)(void *user, size_t source, size_t target);

/** Checks that the sources fill each target exactly once, and reports which sources fill which
 * target. It goes by names, shapes and boxes, so describe a quantised weight as a plain tensor.
 *
 * A source that no target needs is not an error. Targets may repeat a name. Sources may do so only
 * if they are boxes that do not overlap.
 * @param on_match May be NULL.
 * @retval TSR_ERR_INVALID     A target is left unfilled, is filled twice or has the wrong shape.
 * @retval TSR_ERR_UNSUPPORTED A reshape would cut a tensor into too many pieces, or a tensor has a
 *                             `quantization`. */
TSR_API tsr_status tsr_mapping_match(const tsr_mapping *mapping, size_t source_count,
                                     const tsr_named_tensor *sources, size_t target_count,
                                     const tsr_named_tensor *targets, const tsr_match_opts *opts,
                                     tsr_match_report on_match, void *user);

TSR_END_DECLS

#endif
