/* Walks every type through the table in base/dtype.h, and compares each row with the verifier's
 * separate table and with the kernels' arithmetic. */
#include "base/dtype.h"
#include "check/number.h"
#include "kernels/scalar.h"
#include "support/table.h"
#include "trace/names.h"

#define ROW(arg, id, kind, size, accumulator, part, torch, ...)                                    \
    {{__VA_ARGS__}, TSR_##id, TSRI_KIND_##kind, size, TSR_##accumulator, TSR_##part, torch},

static const struct dtype_row {
    const char *names[3];
    tsr_dtype dtype;
    tsri_kind kind;
    int size;
    tsr_dtype accumulator;
    tsr_dtype part;
    const char *torch;
} rows[] = {TSRI_DTYPES(ROW, )};

static void check_queries(const struct dtype_row *row)
{
    const tsr_dtype dtype = row->dtype;
    const tsri_kind kind = row->kind;
    assert_int_equal(tsri_dtype_kind(dtype), kind);
    assert_int_equal(tsri_dtype_size(dtype), row->size);
    assert_int_equal(tsr_dtype_size(dtype), row->size);
    assert_int_equal(tsri_dtype_accumulator(dtype), row->accumulator);
    assert_int_equal(tsri_dtype_part(dtype), row->part);
    assert_int_equal(tsri_dtype_size(row->part) * (kind == TSRI_KIND_COMPLEX ? 2 : 1), row->size);
    assert_int_equal(tsri_dtype_is_signed(dtype), kind == TSRI_KIND_SIGNED);
    assert_int_equal(tsri_dtype_is_integer(dtype),
                     kind == TSRI_KIND_SIGNED || kind == TSRI_KIND_UNSIGNED);
    assert_int_equal(tsri_dtype_is_complex(dtype), kind == TSRI_KIND_COMPLEX);
    assert_int_equal(tsri_dtype_is_inexact(dtype),
                     kind == TSRI_KIND_FLOAT || kind == TSRI_KIND_COMPLEX);
    assert_int_equal(tsri_dtype_is_narrow(dtype), kind == TSRI_KIND_FLOAT && row->size < 4);
}

static void check_names(const struct dtype_row *row)
{
    assert_string_equal(tsr_dtype_name(row->dtype), row->names[0]);
    tsr_dtype parsed = TSR_DTYPE_NONE;
    assert_refused(tsr_dtype_from_text("?", &parsed), TSR_ERR_INVALID, row->names[0]);
    for (int i = 0; i < 3 && row->names[i]; i++) {
        assert_ok(tsr_dtype_from_text(row->names[i], &parsed));
        assert_int_equal(parsed, row->dtype);
    }
    for (tsr_dtype other = 1; tsr_dtype_size(other); other++)
        assert_int_equal(strcmp(tsri_torch_dtype_name(other), row->torch) == 0,
                         other == row->dtype);
}

static void check_against_verifier(const struct dtype_row *row)
{
    const number_format *format = number_format_of(row->dtype);
    assert_non_null(format);
    assert_int_equal(row->kind, format->is_complex     ? TSRI_KIND_COMPLEX
                                : format->precision    ? TSRI_KIND_FLOAT
                                : format->lowest < 0   ? TSRI_KIND_SIGNED
                                : format->highest == 1 ? TSRI_KIND_BOOL
                                                       : TSRI_KIND_UNSIGNED);
    assert_int_equal(number_format_of(row->part)->precision, format->precision);
    if (tsri_dtype_is_narrow(row->dtype)) {
        const tsri_narrow_format narrow = tsri_narrow_format_of(row->dtype);
        assert_int_equal(narrow.width, 8 * row->size);
        assert_int_equal(narrow.fraction + 1, format->precision);
        assert_int_equal(narrow.bias, format->bias);
    }

    const double lowest = (double)format->lowest;
    const tsri_scalar element =
        tsri_scalar_cast(row->dtype, TSR_F64, tsri_scalar_of(tsri_f64_bits(lowest), 0));
    assert_true(number_load(row->dtype, &element).re == lowest);
}

static void check_row(void **state)
{
    check_queries(*state);
    check_names(*state);
    const struct dtype_row *row = *state;
    assert_int_equal(tsri_dtype_is_copy_only(row->dtype), (int)row->dtype >= TSRI_ARITHMETIC_END);
    if (row->kind == TSRI_KIND_COPY_ONLY)
        assert_true(number_load(row->dtype, "\xff").re == 255);
    else
        check_against_verifier(row);
}

static void other_values_are_not_types(void **state)
{
    (void)state;
    const tsr_dtype others[] = {TSR_DTYPE_NONE, (tsr_dtype)TSRI_DTYPE_END};
    for (int i = 0; i < 2; i++) {
        assert_int_equal(tsri_dtype_kind(others[i]), TSRI_KIND_NONE);
        assert_false(tsri_dtype_is_inexact(others[i]) || tsri_dtype_is_integer(others[i]));
        assert_int_equal(tsr_dtype_size(others[i]), 0);
        assert_null(number_format_of(others[i]));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(other_values_are_not_types)};
    return cmocka_run_group_tests(tests, NULL, NULL) + RUN_TABLE(rows, check_row);
}
