/** @file
 * Case files: moves, layouts, operators and graphs written as JSON. A stored plan is one too.
 *
 * A file is JSON Lines, one object or an array of objects. docs/files.md has the keys and limits.
 */
#ifndef TESSERA_CASES_H
#define TESSERA_CASES_H

#include <tessera/einsum.h>
#include <tessera/graph.h>
#include <tessera/plan.h>

TSR_BEGIN_DECLS

typedef struct tsr_case_file tsr_case_file;

/** One case. Open. All that it points to lives as long as its file.
 *
 * A refused case has only `name`, `error` and `line`. Any other has a graph, or operators, or else
 * a move, a layout or both; each layout carries the shape. */
typedef struct tsr_case {
    const char *name;  /**< The case's own, or "case-1", "case-2", ... by its place in the file. */
    const char *error; /**< Why the case is refused, with file, line and key; or NULL. */
    /** `src`, `dst`, `dtype` (f32 by default) and `dst_dtype` (TSR_DTYPE_NONE by default). The
     * layouts are NULL if the case has only `layout`. */
    tsr_move move;
    const tsr_layout *layout; /**< `layout`, or NULL. */
    const char *input;        /**< `input` as written, a well-formed JSON array; or NULL. */
    int line;                 /**< Where the case starts, from 1. */
    size_t einsum_count;      /**< 1 for a case with `equation`; the length of a `chain`; or 0. */
    const tsr_einsum *einsums;
    const tsr_graph *graph; /**< For a case with `tensors` and `graph`; or NULL. */
    uint64_t memory_limit;  /**< The graph's `memory_limit`, for tsr_einsum_opts; or 0. */
} tsr_case;

/** Reads a file. A bad case, or a malformed line of JSON Lines, is a refused case, not a failure.
 * @retval TSR_ERR_INVALID It has no cases, passes a limit, or is a malformed array or plan.
 * @retval TSR_ERR_SYSTEM  It cannot be read. */
TSR_API tsr_status tsr_case_file_load(const char *path, tsr_case_file **out);

/** As tsr_case_file_load(), from memory.
 * @param label Stands for the file's name in messages; may be NULL. */
TSR_API tsr_status tsr_case_file_from_text(const char *text, size_t bytes, const char *label,
                                           tsr_case_file **out);

/** Plans made from its cases stay valid. */
TSR_API void tsr_case_file_destroy(tsr_case_file *file);

TSR_API size_t tsr_case_file_count(const tsr_case_file *file);

/** NULL if there is no such case. */
TSR_API const tsr_case *tsr_case_file_at(const tsr_case_file *file, size_t index);

/** The options of a stored plan, whose moves are the file's cases; NULL for any other file.
 * A copy needs its `struct_size` set again, since the library's struct may be the longer. */
TSR_API const tsr_plan_opts *tsr_case_file_plan_opts(const tsr_case_file *file);

TSR_END_DECLS

#endif
