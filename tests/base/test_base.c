#include <pthread.h>
#include <stdio.h>

#include "base/arena.h"
#include "base/dtype.h"
#include "base/integer.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/status.h"
#include "base/table.h"
#include "base/text.h"
#include "support/table.h"

static const struct dtype_case {
    const char *text;
    tsr_dtype dtype;
    size_t size;
} dtype_cases[] = {
    {"Bool", TSR_BOOL, 1},
    {"int8", TSR_I8, 1},
    {"int16", TSR_I16, 2},
    {"INT32", TSR_I32, 4},
    {"int64", TSR_I64, 8},
    {"uint8", TSR_U8, 1},
    {"uint16", TSR_U16, 2},
    {"uint32", TSR_U32, 4},
    {"U64", TSR_U64, 8},
    {"float8_e4m3fn", TSR_F8E4M3, 1},
    {"F8_E5M2", TSR_F8E5M2, 1},
    {"float16", TSR_F16, 2},
    {"bfloat16", TSR_BF16, 2},
    {"float32", TSR_F32, 4},
    {"float64", TSR_F64, 8},
    {"complex64", TSR_C64, 8},
    {"complex128", TSR_C128, 16},
    {"float", TSR_F32, 4},
    {"half", TSR_F16, 2},
    {" Long\n", TSR_I64, 8},
    {"torch.bfloat16", TSR_BF16, 2},
    {"torch.cuda.HalfTensor", TSR_F16, 2},
    {"dtype('float32')", TSR_F32, 4},
    {"<class 'numpy.uint8'>", TSR_U8, 1},
    {"i8", TSR_I8, 1},
    {"<i8", TSR_I64, 8},
    {"dtype('i8')", TSR_I64, 8},
    {"|b1", TSR_BOOL, 1},
    {"float8_e8m0fnu", TSR_F8E8M0, 1},
    {"float8_e4m3fnuz", TSR_F8E4M3FNUZ, 1},
    {"float8_e5m2fnuz", TSR_F8E5M2FNUZ, 1},
    {"float4_e2m1fn_x2", TSR_F4E2M1X2, 1},
};

static void check_dtype(void **state)
{
    const struct dtype_case *c = *state;
    tsr_dtype from_long;
    tsr_dtype from_short;
    assert_ok(tsr_dtype_from_text(c->text, &from_long));
    assert_ok(tsr_dtype_from_text(tsr_dtype_name(c->dtype), &from_short));
    assert_int_equal(from_long, c->dtype);
    assert_int_equal(from_short, c->dtype);
    assert_int_equal(tsr_dtype_size(c->dtype), c->size);
}

static void unknown_names_and_values_are_refused(void **state)
{
    (void)state;
    tsr_dtype dtype = TSR_I8;
    tsr_op op = TSR_MIN;
    /* Each is like a name, but means another type where it is printed. */
    static const char *const others[] = {"np.float",
                                         "<class 'float'>",
                                         "<class 'int'>",
                                         ">f4",
                                         "dtype('>f4')",
                                         "<f16",
                                         "float8_e4m3",
                                         "float4_e2m1fn",
                                         "torch.chalf",
                                         "torch.",
                                         "dtype(",
                                         "<",
                                         ""};
    for (size_t i = 0; i < TSRI_COUNT(others); i++)
        assert_refused(tsr_dtype_from_text(others[i], &dtype), TSR_ERR_INVALID, "unknown dtype");
    assert_refused(tsr_dtype_from_text("real", &dtype), TSR_ERR_INVALID, "\"real\"");
    assert_refused(tsr_op_from_text("xor", &op), TSR_ERR_INVALID, "\"xor\"");
    assert_refused(tsr_op_from_text(NULL, &op), TSR_ERR_INVALID, "text is NULL");
    assert_int_equal(dtype, TSR_I8);
    assert_int_equal(op, TSR_MIN);
    assert_null(tsr_dtype_name(TSR_DTYPE_NONE));
    assert_int_equal(tsr_dtype_size((tsr_dtype)-1), 0);
    assert_null(tsr_op_name((tsr_op)TSRI_OP_END));
}

static void reductions_without_a_meaning_are_refused(void **state)
{
    (void)state;
    assert_refused(tsri_op_check(TSR_AVG, TSR_I32), TSR_ERR_INVALID, "i32");
    assert_refused(tsri_op_check(TSR_MAX, TSR_C64), TSR_ERR_INVALID, "c64");
    assert_ok(tsri_op_check(TSR_AVG, TSR_BF16));
    assert_ok(tsri_op_check(TSR_MAX, TSR_U8));
}

static void *fail_elsewhere(void *unused)
{
    tsr_fail(TSR_ERR_SYSTEM, "elsewhere");
    return unused;
}

static void messages_nest_and_stay_on_their_thread(void **state)
{
    (void)state;
    tsr_fail(TSR_ERR_INVALID, "inner %d", 7);
    assert_int_equal(tsr_fail(TSR_ERR_PEER, "outer: %s", tsr_last_error()), TSR_ERR_PEER);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, fail_elsewhere, NULL), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_string_equal(tsr_last_error(), "outer: inner 7");

    tsr_fail(TSR_ERR_INVALID, "%5000d", 1);
    assert_int_equal(strlen(tsr_last_error()), TSRI_MESSAGE_BYTES - 1);
}

static void option_structs_may_be_older_or_newer(void **state)
{
    (void)state;
    struct current {
        size_t struct_size;
        int64_t old_field, new_field;
    } read;
    size_t given[] = {2 * sizeof(size_t), 5, 6, 0};
    assert_ok(TSRI_READ_OPTIONS(struct current, given, &read));
    assert_true(read.old_field == 5 && read.new_field == 0);

    given[0] = sizeof given;
    assert_ok(TSRI_READ_OPTIONS(struct current, given, &read));
    assert_int_equal(read.new_field, 6);
    given[3] = 1;
    assert_refused(TSRI_READ_OPTIONS(struct current, given, &read), TSR_ERR_UNSUPPORTED, "byte");
    given[0] = 0;
    assert_refused(TSRI_READ_OPTIONS(struct current, given, &read), TSR_ERR_INVALID, "size is 0");
}

static void arithmetic_does_not_wrap(void **state)
{
    (void)state;
    int64_t result;
    assert_false(tsri_checked_mul(INT64_C(1) << 32, INT64_C(1) << 31, &result));
    assert_false(tsri_checked_add(INT64_MAX, 1, &result));
    assert_true(tsri_saturating_mul(UINT64_MAX / 2, 3) == UINT64_MAX);
    assert_true(tsri_saturating_add(UINT64_MAX - 1, 2) == UINT64_MAX);
    assert_true(tsri_ceil_div(INT64_MAX, 2) == INT64_C(1) << 62);
    assert_null(tsri_calloc(SIZE_MAX / 2, 4));
    assert_non_null(strstr(tsr_last_error(), "cannot allocate"));
}

static void text_grows(void **state)
{
    (void)state;
    tsri_text text = {0};
    char *result;
    for (int i = 0; i < 1000; i++)
        tsri_text_add(&text, "%03d", i);
    tsri_text_add_list(&text, 2, (const int64_t[]){2, -3});
    assert_ok(tsri_text_finish(&text, &result));
    assert_string_equal(result + 2994, "998999[2, -3]");
    tsr_text_free(result);
}

static void an_arena_keeps_its_objects_and_reuses_rewound_ones(void **state)
{
    (void)state;
    tsri_arena arena = {0};
    unsigned char *objects[200];
    for (size_t i = 0; i < TSRI_COUNT(objects); i++) {
        objects[i] = tsri_arena_alloc(&arena, 1 + 37 * i);
        assert_int_equal((uintptr_t)objects[i] % 8, 0);
        memset(objects[i], (int)i, 1 + 37 * i);
    }
    for (size_t i = 0; i < TSRI_COUNT(objects); i++)
        assert_true(objects[i][0] == i && objects[i][37 * i] == i);

    tsri_arena_mark mark = arena.top;
    void *first = tsri_arena_alloc(&arena, 24);
    tsri_arena_rewind(&arena, mark);
    assert_ptr_equal(tsri_arena_alloc(&arena, 24), first);
    assert_ok(tsri_arena_finish(&arena));
}

static bool has_name(const void *item, const void *name)
{
    return strcmp(item, name) == 0;
}

static void blank(void *name)
{
    *(char *)name = '\0';
}

/* The hash is cut to three bits, so that names collide. */
static void a_table_finds_items_by_name(void **state)
{
    (void)state;
    char names[100][32];
    uint64_t hashes[100];
    tsri_table table = {0};
    for (size_t i = 0; i < TSRI_COUNT(names); i++) {
        int length = snprintf(names[i], sizeof names[i], "layers.%zu.weight", i);
        hashes[i] = tsri_hash_bytes(0, names[i], (size_t)length);
        assert_true(i == 0 || hashes[i] != hashes[i - 1]);
        assert_null(tsri_table_find(&table, hashes[i] % 8, has_name, names[i]));
        assert_ok(tsri_table_add(&table, hashes[i] % 8, names[i]));
    }
    for (size_t i = 0; i < TSRI_COUNT(names); i++)
        assert_ptr_equal(tsri_table_find(&table, hashes[i] % 8, has_name, names[i]), names[i]);
    tsri_table_free(&table, blank);
    for (size_t i = 0; i < TSRI_COUNT(names); i++)
        assert_string_equal(names[i], "");
}

static void a_table_keeps_the_room_that_is_reserved(void **state)
{
    (void)state;
    int items[64];
    tsri_table table = {0};
    assert_ok(tsri_table_reserve(&table, TSRI_COUNT(items)));
    const void *slots = table.slots;
    for (uint64_t key = 0; key < TSRI_COUNT(items); key++)
        tsri_table_insert(&table, key, &items[key]);
    assert_refused(tsri_table_reserve(&table, SIZE_MAX), TSR_ERR_NOMEM, "cannot allocate");
    assert_ptr_equal(table.slots, slots);
    for (uint64_t key = 0; key < TSRI_COUNT(items); key++)
        assert_ptr_equal(tsri_table_find(&table, key, NULL, NULL), &items[key]);
    assert_null(tsri_table_find(&table, TSRI_COUNT(items), NULL, NULL));
    tsri_table_free(&table, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(unknown_names_and_values_are_refused),
        cmocka_unit_test(reductions_without_a_meaning_are_refused),
        cmocka_unit_test(messages_nest_and_stay_on_their_thread),
        cmocka_unit_test(option_structs_may_be_older_or_newer),
        cmocka_unit_test(arithmetic_does_not_wrap),
        cmocka_unit_test(text_grows),
        cmocka_unit_test(an_arena_keeps_its_objects_and_reuses_rewound_ones),
        cmocka_unit_test(a_table_finds_items_by_name),
        cmocka_unit_test(a_table_keeps_the_room_that_is_reserved),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) + RUN_TABLE(dtype_cases, check_dtype);
}
