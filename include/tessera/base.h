/** @file
 * The version, statuses, limits, element types and reductions. <tessera/tessera.h> has the rules
 * that all the headers share.
 */
#ifndef TESSERA_BASE_H
#define TESSERA_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TSR_API __attribute__((visibility("default")))

#ifdef __cplusplus
#define TSR_BEGIN_DECLS extern "C" {
#define TSR_END_DECLS }
#else
#define TSR_BEGIN_DECLS
#define TSR_END_DECLS
#endif

/** The value of a struct that can grow: `struct_size` is set, and the other fields are zero. */
#ifdef __cplusplus
#define TSR_STRUCT_INIT(type)                                                                      \
    ([] {                                                                                          \
        type tsr_made_ = type();                                                                   \
        tsr_made_.struct_size = sizeof(type);                                                      \
        return tsr_made_;                                                                          \
    }())
#else
#define TSR_STRUCT_INIT(type)                                                                      \
    {                                                                                              \
        .struct_size = sizeof(type)                                                                \
    }
#endif

TSR_BEGIN_DECLS

#define TSR_VERSION_MAJOR 1
#define TSR_VERSION_MINOR 1
#define TSR_VERSION_PATCH 0

/** A number that grows with the version: `#if TSR_VERSION >= TSR_MAKE_VERSION(1, 2, 0)`. */
#define TSR_MAKE_VERSION(major, minor, patch) (10000 * (major) + 100 * (minor) + (patch))

/** The version of these headers. */
#define TSR_VERSION TSR_MAKE_VERSION(TSR_VERSION_MAJOR, TSR_VERSION_MINOR, TSR_VERSION_PATCH)

/** The TSR_VERSION of the library that is loaded. */
TSR_API int tsr_version(void);

#define TSR_MAX_DIMS 8          /**< Dimensions of a tensor. */
#define TSR_MAX_AXES 8          /**< Axes of a mesh. */
#define TSR_MAX_RANKS (1 << 20) /**< Ranks are numbered from 0 to one less than this. */

/** <tessera/context.h> says which failures leave a context usable. */
typedef enum tsr_status {
    TSR_OK = 0,
    TSR_ERR_INVALID = 1,     /**< A bad argument. Nothing was changed. */
    TSR_ERR_NOMEM = 2,       /**< An allocation failed. Nothing was changed. */
    TSR_ERR_UNSUPPORTED = 3, /**< This version, build, machine or context cannot do it. */
    TSR_ERR_MISMATCH = 4,    /**< Ranks asked for different things. */
    TSR_ERR_PEER = 5,        /**< Another rank failed or is gone. */
    TSR_ERR_TIMEOUT = 6,     /**< A wait passed its deadline. */
    TSR_ERR_SYSTEM = 7       /**< The operating system, a transport or a device failed. */
} tsr_status;

/** "ok", "invalid argument" and so on. Never NULL. */
TSR_API const char *tsr_status_name(tsr_status status);

/** The message of the last call that failed on this thread, for people; never NULL. The thread's
 * next call that returns a status may change it, even if that succeeds. */
TSR_API const char *tsr_last_error(void);

/** Sets this thread's message and returns `status`: the way for a callback to fail.
 * tsr_last_error() may be one of the arguments. */
TSR_API tsr_status tsr_fail(tsr_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3), cold));

/** Releases a string that a call gave through a `char **out`. */
TSR_API void tsr_text_free(char *text);

/** Element types. A bool is one byte, 0 or 1; a complex number is its real then imaginary part. */
typedef enum tsr_dtype {
    TSR_DTYPE_NONE = 0,
    TSR_BOOL = 1,
    TSR_I8 = 2,
    TSR_I16 = 3,
    TSR_I32 = 4,
    TSR_I64 = 5,
    TSR_U8 = 6,
    TSR_U16 = 7,
    TSR_U32 = 8,
    TSR_U64 = 9,
    TSR_F8E4M3 = 10, /**< No infinities; the largest value is 448. */
    TSR_F8E5M2 = 11,
    TSR_F16 = 12,
    TSR_BF16 = 13,
    TSR_F32 = 14,
    TSR_F64 = 15,
    TSR_C64 = 16,
    TSR_C128 = 17,
    /* These can only be copied: a cast, a reduction or a Partial of them is refused. */
    TSR_F8E8M0 = 18, /**< float8_e8m0fnu, the scale of a microscaling block. */
    TSR_F8E4M3FNUZ = 19,
    TSR_F8E5M2FNUZ = 20,
    TSR_F4E2M1X2 = 21 /**< float4_e2m1fn_x2. An element is one byte, which holds two values. */
} tsr_dtype;

/** Bytes per element; 0 if `dtype` is not a type. */
TSR_API size_t tsr_dtype_size(tsr_dtype dtype);

/** "f32", "bf16" and so on; NULL if `dtype` is not a type. */
TSR_API const char *tsr_dtype_name(tsr_dtype dtype);

/** Reads a short name, or a type as PyTorch or NumPy prints it ("bfloat16", "torch.half",
 * "dtype('float32')"), in any letter case. "float" is f32, as in C. */
TSR_API tsr_status tsr_dtype_from_text(const char *text, tsr_dtype *out);

/** Reductions, numbered as in Paddle. */
typedef enum tsr_op {
    TSR_SUM = 0,
    TSR_MAX = 1,
    TSR_MIN = 2,
    TSR_PROD = 3,
    TSR_AVG = 4,
    TSR_ANY = 5,
    TSR_ALL = 6
} tsr_op;

/** "sum", "max" and so on; NULL if `op` is not a reduction. */
TSR_API const char *tsr_op_name(tsr_op op);

/** Reads such a name, "product", "mean" or PyTorch's "RedOpType.SUM", in any letter case. */
TSR_API tsr_status tsr_op_from_text(const char *text, tsr_op *out);

TSR_END_DECLS

#endif
