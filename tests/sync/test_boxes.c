/* Syncs whose tensors are boxes of a weight, as the chunks of a file are. */
#include "base/integer.h"
#include "support/test.h"
#include "sync/weights.h"

enum {
    ROWS = 40,
    COLUMNS = 96
};

static const int64_t shape[] = {ROWS, COLUMNS};
static const char *const forms[] = {"bf16", "fp8-block,block=8x32", "fp8-channel", "mxfp4"};

/* Some rows of a whole weight, in its memory. */
typedef struct band {
    tsr_named_tensor scales;
    tsr_quantization quantization;
    int64_t offset[2];
} band;

static tsr_named_tensor rows_of(const whole_array *whole, int64_t begin, int64_t end, int64_t block)
{
    whole_array part = *whole;
    part.shape[0] = tsri_ceil_div(end - begin, block);
    char *data = whole->data + begin / block * (int64_t)array_bytes(whole) / whole->shape[0];
    return (tsr_named_tensor){"w", layout_alone(&part), whole->dtype, .data = data};
}

static tsr_named_tensor band_of(const whole_weight *whole, int64_t begin, int64_t end, band *out)
{
    *out = (band){.quantization = {sizeof out->quantization, whole->scheme, .scales = &out->scales},
                  .offset = {begin}};
    tsr_named_tensor values = rows_of(&whole->arrays[VALUES], begin, end, 1);
    values.whole_shape = shape;
    values.offset = out->offset;
    if (whole->scheme.kind) {
        out->scales = rows_of(&whole->arrays[SCALES], begin, end, whole->scheme.block[0]);
        values.quantization = &out->quantization;
    }
    return values;
}

/* Each side is two bands, which meet at its cut. */
static tsr_status sync_bands(const whole_weight *source, int64_t source_cut,
                             const whole_weight *target, int64_t target_cut)
{
    band bands[4];
    const tsr_named_tensor tensors[] = {
        band_of(source, 0, source_cut, &bands[0]), band_of(source, source_cut, ROWS, &bands[1]),
        band_of(target, 0, target_cut, &bands[2]), band_of(target, target_cut, ROWS, &bands[3])};
    tsr_context *context;
    tsr_sync *sync;
    assert_ok(tsr_context_create_threads(1, NULL, &context));
    tsr_status status = tsr_sync_create(context, 2, tensors, 2, tensors + 2, NULL, &sync);
    if (status == TSR_OK) {
        assert_ok(tsr_sync_start(sync, tensors, tensors + 2, NULL));
        assert_ok(tsr_sync_wait(sync));
    }
    tsr_sync_destroy(sync);
    tsr_context_destroy(context);
    for (size_t i = 0; i < TSRI_COUNT(bands); i++) {
        tsr_layout_destroy((tsr_layout *)tensors[i].layout);
        tsr_layout_destroy((tsr_layout *)bands[i].scales.layout);
    }
    return status;
}

static whole_weight filled(const char *form)
{
    whole_weight wide = new_weight("w", "f32", 2, shape);
    whole_weight weight = new_weight("w", form, 2, shape);
    float *numbers = (float *)(void *)wide.arrays->data;
    for (int i = 0; i < ROWS * COLUMNS; i++)
        numbers[i] = (float)((i * 7919 % 2001 - 1000) * (1 + (i >> 7)));
    assert_ok(sync_alone(NULL, 1, &wide, &weight));
    free_weight(&wide);
    return weight;
}

/* A plain tensor's boxes cut the blocks of the other side. */
static void boxes_give_the_bytes_of_the_whole(void **state)
{
    (void)state;
    for (size_t from = 0; from < TSRI_COUNT(forms); from++) {
        whole_weight source = filled(forms[from]);
        for (size_t to = 0; to < TSRI_COUNT(forms); to++) {
            whole_weight wanted = new_weight("w", forms[to], 2, shape);
            whole_weight target = new_weight("w", forms[to], 2, shape);
            assert_ok(sync_alone(NULL, 1, &source, &wanted));
            assert_ok(sync_bands(&source, from ? 8 : 11, &target, to ? 24 : 27));
            for (int role = VALUES; role <= SCALES && wanted.arrays[role].dtype; role++)
                assert_memory_equal(target.arrays[role].data, wanted.arrays[role].data,
                                    array_bytes(&wanted.arrays[role]));
            free_weight(&wanted);
            free_weight(&target);
        }
        free_weight(&source);
    }
}

static void a_quantised_box_has_whole_blocks(void **state)
{
    (void)state;
    whole_weight plain = filled(forms[0]);
    whole_weight blocks = filled(forms[1]);
    assert_refused(sync_bands(&plain, 8, &blocks, 12), TSR_ERR_INVALID,
                   "the target w: its box cuts a block in dimension 0");
    assert_refused(sync_bands(&blocks, 12, &plain, 8), TSR_ERR_INVALID,
                   "the source w: its box cuts a block in dimension 0");
    free_weight(&plain);
    free_weight(&blocks);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(boxes_give_the_bytes_of_the_whole),
        cmocka_unit_test(a_quantised_box_has_whole_blocks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
