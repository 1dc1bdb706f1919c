#include "checkpoint/slabs.h"

#include "base/integer.h"
#include "checkpoint/weights.h"
#include "sync/matrix.h"

enum {
    PART_ALIGNMENT = 16
};

/* 1 if slabs are columns. */
static int side_of(const tsri_stored_weight *weight)
{
    return tsri_scheme_traits_of(weight->listed.scheme.kind)->is_transposed;
}

int tsri_slab_dim(const tsri_stored_weight *weight)
{
    return weight->listed.info.ndim - 2 + side_of(weight);
}

int64_t tsri_slab_unit(const tsri_stored_weight *weight)
{
    uint64_t unit = 1;
    for (tsri_role role = 0; role < TSRI_ROLES; role++) {
        int64_t divisor = tsri_scheme_divisor(&weight->listed.scheme, role, side_of(weight));
        if (weight->parts[role] && divisor != TSRI_WHOLE)
            unit = tsri_lcm(unit, (uint64_t)divisor);
    }
    return (int64_t)unit;
}

tsri_slab tsri_slab_at(const tsri_stored *view, int64_t matrix, int64_t begin, int64_t step)
{
    const tsri_stored_weight *weight = view->owner;
    const tsr_tensor_info *info = &view->listed.info;
    const int side = side_of(weight);
    const int64_t *lengths = info->shape + info->ndim - 2;
    const int64_t end = TSRI_MIN(begin + step, lengths[side]);
    const int64_t scales = tsri_matrix_scale_count(weight);
    tsri_slab slab = {view,
                      {lengths[0], lengths[1]},
                      .scale = scales ? weight->first_scale + (size_t)(matrix % scales) : SIZE_MAX};
    slab.extent[side] = end - begin;
    slab.wide_bytes = (size_t)(slab.extent[0] * slab.extent[1]) * tsr_dtype_size(info->dtype);
    for (tsri_role role = 0; role < TSRI_ROLES; role++) {
        const tsri_stored *part = weight->parts[role];
        if (!part)
            continue;
        int64_t divisor = tsri_scheme_divisor(&weight->listed.scheme, role, side);
        int64_t matrices = divisor == TSRI_WHOLE && scales ? scales : tsri_matrix_count(info);
        int64_t rows = tsri_ceil_div(lengths[side], divisor);
        uint64_t row_bytes = part->listed.bytes / (uint64_t)(matrices * rows);
        tsri_chunk range = {
            part, (uint64_t)(matrix % matrices * rows + begin / divisor) * row_bytes,
            .bytes = (size_t)(tsri_ceil_div(end, divisor) - begin / divisor) * row_bytes};
        slab.parts[role] =
            (tsri_slab_part){range, slab.bytes, begin % divisor == 0 && matrix < matrices};
        slab.bytes += tsri_round_up(range.bytes, PART_ALIGNMENT);
    }
    return slab;
}

tsri_slab tsri_slab_of(const tsri_chunk *chunk)
{
    const tsr_tensor_info *info = &chunk->tensor->listed.info;
    const int dim = tsri_slab_dim(chunk->tensor->owner);
    int64_t matrix = 0;
    for (int d = 0; d < info->ndim - 2; d++)
        matrix = matrix * info->shape[d] + chunk->corner[d];
    return tsri_slab_at(chunk->tensor, matrix, chunk->corner[dim],
                        tsr_layout_shape(chunk->layout)[dim]);
}

static tsri_host_matrix matrix_of(const tsri_slab *slab, char *wide, char *parts)
{
    const tsri_stored_weight *weight = slab->view->owner;
    tsri_host_matrix matrix = {weight->listed.scheme,
                               {slab->extent[0], slab->extent[1]},
                               .wide_dtype = slab->view->listed.info.dtype,
                               .scale_dtype = weight->parts[TSRI_ROLE_SCALES]->listed.info.dtype};
    matrix.wide = wide;
    for (tsri_role role = 0; parts && role < TSRI_ROLES; role++)
        matrix.parts[role] = weight->parts[role] ? parts + slab->parts[role].place : NULL;
    return matrix;
}

void tsri_slab_measure(const tsri_slab *slab, char *wide, uint32_t *maxima)
{
    tsri_host_matrix matrix = matrix_of(slab, wide, NULL);
    tsri_matrix_measure(&matrix, &maxima[slab->scale]);
}

void tsri_slab_quantize(const tsri_slab *slab, char *wide, uint32_t *maxima, char *parts)
{
    tsri_host_matrix matrix = matrix_of(slab, wide, parts);
    tsri_matrix_quantize(&matrix, slab->scale == SIZE_MAX ? NULL : &maxima[slab->scale]);
}

void tsri_slab_dequantize(const tsri_slab *slab, char *parts, char *wide)
{
    tsri_host_matrix matrix = matrix_of(slab, wide, parts);
    tsri_matrix_dequantize(&matrix);
}
