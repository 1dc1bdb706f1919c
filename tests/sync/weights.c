#include "sync/weights.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/integer.h"

size_t array_bytes(const whole_array *array)
{
    size_t bytes = tsr_dtype_size(array->dtype);
    for (int d = 0; d < array->ndim; d++)
        bytes *= (size_t)array->shape[d];
    return bytes;
}

whole_array new_array(tsr_dtype dtype, int ndim, const int64_t *shape)
{
    whole_array array = {.dtype = dtype, .ndim = ndim};
    memcpy(array.shape, shape, (size_t)ndim * sizeof *shape);
    array.data = calloc(array_bytes(&array) + 1, 1);
    return array;
}

/* An array with an entry for so many rows and columns of the weight; 0 for all. */
static whole_array coarse_array(const whole_weight *weight, tsr_dtype dtype, int ndim,
                                const int64_t *shape, int64_t rows, int64_t columns)
{
    bool transposed = weight->scheme.kind >= TSR_SCHEME_GPTQ;
    int64_t own[TSR_MAX_DIMS];
    memcpy(own, shape, (size_t)ndim * sizeof *shape);
    own[ndim - 2 + transposed] = rows ? tsri_ceil_div(shape[ndim - 2], rows) : 1;
    own[ndim - 1 - transposed] = columns ? tsri_ceil_div(shape[ndim - 1], columns) : 1;
    return new_array(dtype, ndim, own);
}

whole_weight new_weight(const char *name, const char *form, int ndim, const int64_t *shape)
{
    static const struct {
        tsr_dtype values, scales;
        int rows, columns;
    } kinds[] = {[TSR_SCHEME_FP8_TENSOR] = {TSR_F8E4M3, TSR_F32, 1, 1},
                 [TSR_SCHEME_FP8_CHANNEL] = {TSR_F8E4M3, TSR_F32, 1, 1},
                 [TSR_SCHEME_FP8_BLOCK] = {TSR_F8E4M3, TSR_F32, 1, 1},
                 [TSR_SCHEME_INT8_CHANNEL] = {TSR_I8, TSR_F32, 1, 1},
                 [TSR_SCHEME_MXFP8] = {TSR_F8E4M3, TSR_U8, 1, 1},
                 [TSR_SCHEME_MXFP4] = {TSR_U8, TSR_U8, 1, 2},
                 [TSR_SCHEME_NVFP4] = {TSR_U8, TSR_F8E4M3, 1, 2},
                 [TSR_SCHEME_INT4] = {TSR_I32, TSR_BF16, 1, 8},
                 [TSR_SCHEME_GPTQ] = {TSR_I32, TSR_F16, 1, 8},
                 [TSR_SCHEME_AWQ] = {TSR_I32, TSR_F16, 8, 1}};
    whole_weight w = {.name = name};
    char text[64];
    int length = (int)strcspn(form, "+*");
    (void)snprintf(text, sizeof text, "%.*s", length, form);
    tsr_dtype dtype;
    if (tsr_dtype_from_text(text, &dtype) == TSR_OK) {
        w.arrays[VALUES] = new_array(dtype, ndim, shape);
        return w;
    }
    if (tsr_scheme_from_text(text, &w.scheme) != TSR_OK)
        abort();
    const tsr_scheme_kind kind = w.scheme.kind;
    w.arrays[VALUES] =
        coarse_array(&w, kinds[kind].values, ndim, shape, kinds[kind].rows, kinds[kind].columns);
    if (kind == TSR_SCHEME_FP8_TENSOR)
        w.arrays[SCALES] = new_array(TSR_F32, form[length] == '*' ? 0 : ndim - 2, shape);
    else
        w.arrays[SCALES] =
            coarse_array(&w, kinds[kind].scales, ndim, shape, w.scheme.block[0], w.scheme.block[1]);
    if (form[length] && kind == TSR_SCHEME_NVFP4)
        w.arrays[GLOBAL_SCALE] = new_array(TSR_F32, form[length] == '*' ? 0 : ndim - 2, shape);
    if (form[length] && kind >= TSR_SCHEME_INT4)
        w.arrays[ZERO_POINTS] = coarse_array(&w, TSR_I32, ndim, shape, 8, w.scheme.block[1]);
    return w;
}

void free_weight(whole_weight *weight)
{
    for (int role = 0; role < ROLES; role++)
        free(weight->arrays[role].data);
}

tsr_layout *layout_alone(const whole_array *array)
{
    tsr_mesh *mesh = NULL;
    tsr_layout *layout = NULL;
    if (array->dtype && tsr_mesh_create(1, (int[]){1}, NULL, NULL, &mesh) == TSR_OK)
        (void)tsr_layout_create(mesh, array->ndim, array->shape, 0, NULL, NULL, &layout);
    tsr_mesh_destroy(mesh);
    return layout;
}

static void describe(const whole_weight *whole, tsr_layout *const *layouts, local_weight *out)
{
    *out = (local_weight){.quantization = {sizeof out->quantization, whole->scheme}};
    const tsr_named_tensor **links[] = {NULL, &out->quantization.scales,
                                        &out->quantization.global_scale,
                                        &out->quantization.zero_points};
    for (int role = 0; role < ROLES; role++) {
        out->tensors[role] = (tsr_named_tensor){
            .name = whole->name, .layout = layouts[role], .dtype = whole->arrays[role].dtype};
        if (role && layouts[role])
            *links[role] = &out->tensors[role];
    }
    out->tensors[VALUES].quantization = whole->scheme.kind ? &out->quantization : NULL;
}

tsr_status sync_alone(const tsr_mapping *mapping, size_t count, const whole_weight *sources,
                      whole_weight *target)
{
    enum {
        MOST = 4
    };
    local_weight weights[MOST];
    tsr_named_tensor tensors[MOST];
    for (size_t i = 0; i <= count; i++) {
        const whole_weight *whole = i < count ? &sources[i] : target;
        tsr_layout *layouts[ROLES];
        for (int role = 0; role < ROLES; role++)
            layouts[role] = layout_alone(&whole->arrays[role]);
        describe(whole, layouts, &weights[i]);
        for (int role = 0; role < ROLES; role++)
            weights[i].tensors[role].data = whole->arrays[role].data;
        tensors[i] = weights[i].tensors[VALUES];
    }
    tsr_context *context = NULL;
    tsr_sync *sync = NULL;
    tsr_sync_opts opts = {.struct_size = sizeof opts, .mapping = mapping};
    tsr_status status = tsr_context_create_threads(1, NULL, &context);
    if (status == TSR_OK)
        status = tsr_sync_create(context, count, tensors, 1, &tensors[count], &opts, &sync);
    if (status == TSR_OK)
        status = tsr_sync_start(sync, tensors, &tensors[count], NULL);
    if (status == TSR_OK)
        status = tsr_sync_wait(sync);
    tsr_sync_destroy(sync);
    tsr_context_destroy(context);
    for (size_t i = 0; i <= count; i++)
        for (int role = 0; role < ROLES; role++)
            tsr_layout_destroy((tsr_layout *)weights[i].tensors[role].layout);
    return status;
}

/* Copies the rank's elements, from dimension `dim` on. */
static void take_part(const tsr_layout *layout, int rank, const whole_array *whole, int dim,
                      int64_t index, const int64_t *strides, char *out)
{
    size_t size = tsr_dtype_size(whole->dtype);
    if (dim == whole->ndim) {
        memcpy(out, whole->data + (size_t)index * size, size);
        return;
    }
    size_t count = 0;
    tsr_range *ranges = calloc((size_t)whole->shape[dim], sizeof *ranges);
    (void)tsr_layout_ranges(layout, rank, dim, (size_t)whole->shape[dim], ranges, &count);
    for (size_t r = 0; r < count; r++)
        for (int64_t i = ranges[r].begin; i < ranges[r].end; i++, out += strides[dim] * size)
            take_part(layout, rank, whole, dim + 1, index * whole->shape[dim] + i, strides, out);
    free(ranges);
}

void place_weight(const trial_rank *rank, const whole_weight *whole, tsr_layout *const *layouts,
                  bool is_source, bool is_column_major, local_weight *out)
{
    const int own = tsr_context_rank(rank->context);
    describe(whole, layouts, out);
    for (int role = 0; role < ROLES; role++) {
        const whole_array *array = &whole->arrays[role];
        int64_t count = layouts[role] ? tsr_layout_local_count(layouts[role], own) : 0;
        if (!count)
            continue;
        int64_t shape[TSR_MAX_DIMS];
        (void)tsr_layout_local_shape(layouts[role], own, shape);
        for (int64_t i = 0, stride = 1; i < array->ndim; i++) {
            int64_t d = is_column_major ? i : array->ndim - 1 - i;
            out->strides[role][d] = stride;
            stride *= shape[d];
        }
        size_t bytes = out->bytes[role] = (size_t)count * tsr_dtype_size(array->dtype);
        char *first = malloc(bytes);
        out->expected[role] = calloc(bytes, 1);
        take_part(layouts[role], own, array, 0, 0, out->strides[role], out->expected[role]);
        for (size_t i = 0; i < bytes; i++)
            first[i] = (char)(is_source ? out->expected[role][i] : ~out->expected[role][i]);
        out->tensors[role].strides = is_column_major ? out->strides[role] : NULL;
        out->tensors[role].data = rank->memory->allocate(bytes);
        rank->memory->copy(out->tensors[role].data, first, bytes);
        free(first);
    }
}

tsr_status check_weight(const trial_rank *rank, const local_weight *weight)
{
    tsr_status status = TSR_OK;
    for (int role = 0; role < ROLES && status == TSR_OK; role++) {
        if (!weight->bytes[role])
            continue;
        char *found = malloc(weight->bytes[role]);
        rank->memory->copy(found, weight->tensors[role].data, weight->bytes[role]);
        for (size_t i = 0; i < weight->bytes[role] && status == TSR_OK; i++)
            if (found[i] != weight->expected[role][i])
                status = tsr_fail(TSR_ERR_MISMATCH, "byte %zu of array %d of %s is %#x, not %#x", i,
                                  role, weight->tensors->name, found[i] & 0xff,
                                  weight->expected[role][i] & 0xff);
        free(found);
    }
    return status;
}

void release_weight(const trial_rank *rank, local_weight *weight)
{
    for (int role = 0; role < ROLES; role++) {
        if (weight->bytes[role])
            rank->memory->release(weight->tensors[role].data);
        free(weight->expected[role]);
        tsr_layout_destroy((tsr_layout *)weight->tensors[role].layout);
    }
}
