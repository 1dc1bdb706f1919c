#include "sync/matrix.h"

#include "base/integer.h"
#include "kernels/block_task.h"

static tsri_matrix part_of(const tsri_host_matrix *m, tsri_role role, tsr_dtype dtype)
{
    int64_t size = (int64_t)tsr_dtype_size(dtype);
    int outer = tsri_scheme_traits_of(m->scheme.kind)->is_transposed;
    tsri_matrix part = {m->parts[role], {size, size}};
    part.stride[outer] *=
        tsri_ceil_div(m->extent[!outer], tsri_scheme_divisor(&m->scheme, role, !outer));
    return part;
}

static tsri_block_task task_of(const tsri_host_matrix *m, tsri_block_op op)
{
    int64_t size = (int64_t)tsr_dtype_size(m->wide_dtype);
    tsr_dtype values_dtype = tsri_scheme_traits_of(m->scheme.kind)->values_dtype;
    tsri_block_task task = {.op = op,
                            .scheme = m->scheme,
                            .extent = {m->extent[0], m->extent[1]},
                            .block = {tsri_scheme_divisor(&m->scheme, TSRI_ROLE_SCALES, 0),
                                      tsri_scheme_divisor(&m->scheme, TSRI_ROLE_SCALES, 1)},
                            .wide = {m->wide, {m->extent[1] * size, size}},
                            .values = part_of(m, TSRI_ROLE_VALUES, values_dtype),
                            .scales = part_of(m, TSRI_ROLE_SCALES, m->scale_dtype),
                            .zero_points = part_of(m, TSRI_ROLE_ZERO_POINTS, values_dtype),
                            .wide_dtype = m->wide_dtype,
                            .scale_dtype = m->scale_dtype == TSR_U8 ? TSR_F8E8M0 : m->scale_dtype};
    if (task.scale_dtype == TSR_F8E8M0 && !tsri_scheme_is_mx(&m->scheme))
        task.scheme.rule = TSR_SCALE_POW2;
    return task;
}

void tsri_matrix_measure(const tsri_host_matrix *matrix, uint32_t *maximum)
{
    tsri_block_task task = task_of(matrix, TSRI_FIND_MAXIMA);
    task.block[0] = task.block[1] = TSRI_WHOLE;
    task.maxima.data = (char *)maximum;
    tsri_host_run_blocks(tsri_host_kernels_best(), &task);
}

void tsri_matrix_quantize(const tsri_host_matrix *matrix, uint32_t *maximum)
{
    tsri_block_task task = task_of(matrix, TSRI_QUANTIZE);
    task.global_out = matrix->parts[TSRI_ROLE_GLOBAL_SCALE];
    if (task.global_out)
        task.global_maximum = maximum;
    else
        task.maxima.data = (char *)maximum;
    tsri_host_run_blocks(tsri_host_kernels_best(), &task);
}

void tsri_matrix_dequantize(const tsri_host_matrix *matrix)
{
    tsri_block_task task = task_of(matrix, TSRI_DEQUANTIZE);
    task.global_scale = (const void *)matrix->parts[TSRI_ROLE_GLOBAL_SCALE];
    tsri_host_run_blocks(tsri_host_kernels_best(), &task);
}

void tsri_matrix_rescale(const tsr_scheme *scheme, char *numbers, int64_t count,
                         const float scales[2])
{
    tsri_block_task task = {.op = TSRI_RESCALE,
                            .scheme = *scheme,
                            .extent = {1, count},
                            .block = {1, 1},
                            .values.stride = {count, 1},
                            .global_scale = &scales[0],
                            .factors = scales,
                            .factor_count = 2};
    task.values.data = numbers;
    tsri_host_run_blocks(tsri_host_kernels_best(), &task);
}
