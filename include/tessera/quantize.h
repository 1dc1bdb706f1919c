/** @file
 * Quantisation schemes. The manual has their tensors and formulas.
 *
 * A weight is [..., N, K]: outputs by inputs. It is held as narrow *values*, and one *scale* for
 * each *block* of its elements.
 */
#ifndef TESSERA_QUANTIZE_H
#define TESSERA_QUANTIZE_H

#include <tessera/base.h>

TSR_BEGIN_DECLS

typedef enum tsr_scheme_kind {
    TSR_SCHEME_NONE = 0,
    TSR_SCHEME_FP8_TENSOR = 1,
    TSR_SCHEME_FP8_CHANNEL = 2,
    TSR_SCHEME_FP8_BLOCK = 3,
    TSR_SCHEME_INT8_CHANNEL = 4,
    TSR_SCHEME_MXFP8 = 5,
    TSR_SCHEME_MXFP4 = 6,
    TSR_SCHEME_NVFP4 = 7,
    /* The int4 schemes. Tessera moves and dequantises these, but does not quantise to them, since
     * that takes calibration. */
    TSR_SCHEME_INT4 = 8, /**< As compressed-tensors packs it. */
    TSR_SCHEME_GPTQ = 9,
    TSR_SCHEME_AWQ = 10
} tsr_scheme_kind;

/** How a block's largest magnitude becomes a scale that is a power of two. */
typedef enum tsr_scale_rule {
    /** An MX scheme rounds the magnitude down, as the OCP specifies. The scales of other schemes
     * need not be powers of two. */
    TSR_SCALE_DEFAULT = 0,
    TSR_SCALE_POW2 = 1, /**< "pow2": rounds up, so nothing clips. For the fp8 and MX schemes. */
    TSR_SCALE_EVEN = 2  /**< "even": rounds the magnitude as a value first. For the MX schemes. */
} tsr_scale_rule;

/** A scheme and its options. Zero selects an option's default. Closed. */
typedef struct tsr_scheme {
    tsr_scheme_kind kind;
    tsr_scale_rule rule;
    /** For fp8-block, the rows and columns of a block. For the int4 schemes, `block[1]` is the
     * group size. The default is 128. The blocks of the other schemes are fixed. */
    int32_t block[2];
    /** Nonzero, for nvfp4: the global scale is stored as its reciprocal. */
    int32_t reciprocal;
    int32_t reserved; /**< Zero. */
} tsr_scheme;

/** Reads a name and options, with commas between: "mxfp4", "fp8-block,pow2", "int4,group=32",
 * "fp8-block,block=1x128" or "nvfp4,reciprocal". */
TSR_API tsr_status tsr_scheme_from_text(const char *text, tsr_scheme *out);

/** Equal schemes have equal texts. Release with tsr_text_free(). */
TSR_API tsr_status tsr_scheme_to_text(const tsr_scheme *scheme, char **out);

/** Writes the `ndim` lengths of a weight to `shape`, given those of its packed values. */
TSR_API tsr_status tsr_scheme_weight_shape(const tsr_scheme *scheme, int ndim,
                                           const int64_t *values_shape, int64_t *shape);

TSR_END_DECLS

#endif
