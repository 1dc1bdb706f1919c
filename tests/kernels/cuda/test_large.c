/* Boxes of more than 2^32 units, and offsets past 2^32 bytes. Too slow for anything but a GPU. */
#include <stdio.h>

#include "base/integer.h"
#include "kernels/cuda/rig.h"

/* The input repeats with a prime period, so that an index that wraps reads a wrong value. */
enum {
    PERIOD = 1000003,
    SAMPLE = 1 << 16,
    SAMPLE_COUNT = 257,
    UNTOUCHED = 0xa5
};
static const int64_t length = (INT64_C(1) << 32) + 3 * PERIOD;

typedef struct large_case {
    const char *name;
    int input_count;
    int64_t in_start; /* Input k starts k bytes further on. */
    int64_t in_stride;
    int64_t row; /* The box has rows of this many bytes, if it is not 0. */
} large_case;

static const large_case cases[] = {
    {"an aligned copy", 1, 0, 1, 0},
    {"a copy byte by byte", 1, 1, 1, 0},
    {"a reversed copy", 1, (INT64_C(1) << 32) + 3 * PERIOD - 1, -1, 0},
    {"a copy of odd rows", 1, 0, 1, 4099},
    {"a sum", 2, 0, 1, 0},
    {"a fill", 0, 0, 0, 0},
};

static uint8_t input_at(int64_t index)
{
    return (uint8_t)tsri_hash(0, (uint64_t)(index % PERIOD));
}

/* A box with rows leaves a gap of one byte after each, in the output only. */
static uint8_t expected_at(const large_case *c, int64_t at)
{
    if (c->row != 0) {
        const int64_t row = at / (c->row + 1);
        if (at % (c->row + 1) == c->row || row >= length / (c->row + 1))
            return UNTOUCHED;
        at -= row;
    }
    uint8_t sum = 0;
    for (int k = 0; k < c->input_count; k++)
        sum += input_at(c->in_start + k + at * c->in_stride);
    return at < length ? sum : UNTOUCHED;
}

static void run_case(test_rig *rig, const large_case *c, char *in, char *out)
{
    const tsri_reduction sum = {1, {{TSR_SUM, 2}}};
    const tsri_view inputs[] = {{in + c->in_start, {c->row, c->in_stride}},
                                {in + c->in_start + 1, {c->row, c->in_stride}}};
    const tsri_task task = {
        .ndim = 2,
        .input_count = c->input_count,
        .extent = {c->row ? length / (c->row + 1) : 1, c->row ? c->row : length},
        .out = {out, {c->row + 1, 1}},
        .inputs = inputs,
        .reduction = c->input_count == 2 ? &sum : NULL,
        .in_dtype = TSR_U8,
        .result_dtype = TSR_U8,
        .out_dtype = TSR_U8};
    assert_cuda(cudaMemsetAsync(out, UNTOUCHED, length + SAMPLE, rig->stream));
    tsri_cuda_batch_begin(&rig->batch, rig->stream);
    assert_ok(tsri_cuda_batch_add(&rig->batch, &task));
    assert_ok(tsri_cuda_batch_flush(&rig->batch));
    assert_int_equal(rig->batch.launch_count, 1);
    assert_cuda(cudaStreamSynchronize(rig->stream));
}

/* The samples straddle both ends and every place where the box is halved. */
static void check_samples(test_rig *rig, const large_case *c, const char *out)
{
    for (int64_t i = 0; i < SAMPLE_COUNT; i++) {
        const int64_t first = TSRI_MAX(length * i / (SAMPLE_COUNT - 1) - SAMPLE / 2, 0);
        assert_cuda(cudaMemcpy(rig->result, out + first, SAMPLE, cudaMemcpyDeviceToHost));
        for (int64_t at = 0; at < SAMPLE; at++)
            if ((uint8_t)rig->result[at] != expected_at(c, first + at))
                fail_msg("%s: byte %lld is wrong", c->name, (long long)(first + at));
    }
}

static void runs_boxes_past_32_bits(void **state)
{
    test_rig *rig = *state;
    char *in;
    char *out;
    if (cudaMalloc((void **)&in, 2 * (length + PERIOD) + 256) != cudaSuccess) {
        printf("this test needs 9 GB of device memory\n");
        skip();
    }
    out = in + tsri_round_up(length + PERIOD, 256);
    for (int i = 0; i < PERIOD; i++)
        rig->host[i] = (char)input_at(i);
    assert_cuda(cudaMemcpyAsync(in, rig->host, PERIOD, cudaMemcpyHostToDevice, rig->stream));
    for (int64_t done = PERIOD; done <= length; done *= 2)
        assert_cuda(cudaMemcpyAsync(in + done, in, TSRI_MIN(done, length + 1 - done),
                                    cudaMemcpyDeviceToDevice, rig->stream));
    for (size_t i = 0; i < TSRI_COUNT(cases); i++) {
        run_case(rig, &cases[i], in, out);
        check_samples(rig, &cases[i], out);
    }
    assert_cuda(cudaFree(in));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(runs_boxes_past_32_bits, rig_set_up, rig_tear_down),
    };
    return rig_find_device() ? cmocka_run_group_tests(tests, NULL, NULL) : RIG_SKIPPED;
}
