#include "sync/scheme.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/integer.h"
#include "base/options.h"
#include "base/status.h"
#include "base/text.h"

enum {
    ZERO_POINTS_IN_A_WORD = 8,
    LONGEST_BLOCK = 1 << 24,
    LONGEST_TEXT = 127
};

static const tsri_scheme_traits traits[] = {
    [TSR_SCHEME_FP8_TENSOR] = {"fp8-tensor", {TSRI_WHOLE, TSRI_WHOLE}, {1, 1}, TSR_F8E4M3, TSR_F32},
    [TSR_SCHEME_FP8_CHANNEL] = {"fp8-channel", {1, TSRI_WHOLE}, {1, 1}, TSR_F8E4M3, TSR_F32},
    [TSR_SCHEME_FP8_BLOCK] = {"fp8-block", {128, 128}, {1, 1}, TSR_F8E4M3, TSR_F32},
    [TSR_SCHEME_INT8_CHANNEL] = {"int8-channel", {1, TSRI_WHOLE}, {1, 1}, TSR_I8, TSR_F32},
    [TSR_SCHEME_MXFP8] = {"mxfp8", {1, 32}, {1, 1}, TSR_F8E4M3, TSR_U8},
    [TSR_SCHEME_MXFP4] = {"mxfp4", {1, 32}, {1, 2}, TSR_U8, TSR_U8},
    [TSR_SCHEME_NVFP4] = {"nvfp4", {1, 16}, {1, 2}, TSR_U8, TSR_F8E4M3},
    [TSR_SCHEME_INT4] = {"int4", {1, 128}, {1, 8}, TSR_I32, TSR_F16},
    [TSR_SCHEME_GPTQ] = {"gptq", {1, 128}, {1, 8}, TSR_I32, TSR_F16, true},
    [TSR_SCHEME_AWQ] = {"awq", {1, 128}, {8, 1}, TSR_I32, TSR_F16, true},
};

const tsri_scheme_traits *tsri_scheme_traits_of(tsr_scheme_kind kind)
{
    return &traits[kind];
}

int64_t tsri_scheme_divisor(const tsr_scheme *scheme, tsri_role role, int i)
{
    if (role == TSRI_ROLE_VALUES)
        return tsri_scheme_traits_of(scheme->kind)->packing[i];
    if (role == TSRI_ROLE_ZERO_POINTS && i == 0)
        return ZERO_POINTS_IN_A_WORD;
    return role == TSRI_ROLE_GLOBAL_SCALE || !scheme->block[i] ? TSRI_WHOLE : scheme->block[i];
}

static bool takes_rule(const tsr_scheme *scheme)
{
    return scheme->rule == TSR_SCALE_DEFAULT ||
           (scheme->rule == TSR_SCALE_EVEN && tsri_scheme_is_mx(scheme)) ||
           (scheme->rule == TSR_SCALE_POW2 && traits[scheme->kind].values_dtype == TSR_F8E4M3) ||
           (scheme->rule == TSR_SCALE_POW2 && tsri_scheme_is_mx(scheme));
}

tsr_status tsri_scheme_check(const tsr_scheme *scheme, tsr_scheme *out)
{
    TSRI_TRY(TSRI_CHECK_RESERVED(tsr_scheme, scheme));
    if (scheme->kind <= TSR_SCHEME_NONE || scheme->kind >= TSRI_COUNT(traits))
        return tsri_fail(TSR_ERR_INVALID, "%d is not a scheme", scheme->kind);
    const tsri_scheme_traits *own = &traits[scheme->kind];
    if (!takes_rule(scheme))
        return tsri_fail(TSR_ERR_INVALID,
                         "%s has no such rule for its scales: pow2 is for the fp8 and MX schemes, "
                         "and even for the MX schemes",
                         own->name);
    if (scheme->reciprocal && scheme->kind != TSR_SCHEME_NVFP4)
        return tsri_fail(TSR_ERR_INVALID, "%s has no global scale to be reciprocal", own->name);
    tsr_scheme checked = {scheme->kind, scheme->rule, .reciprocal = scheme->reciprocal != 0};
    for (int i = 0; i < 2; i++) {
        int32_t usual = own->block[i] == TSRI_WHOLE ? 0 : (int32_t)own->block[i];
        bool is_free = scheme->kind == TSR_SCHEME_FP8_BLOCK || (i && tsri_scheme_is_int4(scheme));
        checked.block[i] = scheme->block[i] ? scheme->block[i] : usual;
        if (!is_free && checked.block[i] != usual)
            return tsri_fail(TSR_ERR_INVALID, "the blocks of %s cannot have %d %s", own->name,
                             checked.block[i], i ? "columns" : "rows");
        if (checked.block[i] < 0 || checked.block[i] > LONGEST_BLOCK ||
            (i && checked.block[i] % own->packing[i]))
            return tsri_fail(TSR_ERR_INVALID,
                             "%s takes a block's length from 1 to %d that is a multiple of %d, "
                             "not %d",
                             own->name, LONGEST_BLOCK, (int)own->packing[i], checked.block[i]);
    }
    *out = checked;
    return TSR_OK;
}

static bool read_length(const char **text, int32_t *out)
{
    char *end;
    long long value = strtoll(*text, &end, 10);
    bool is_length = isdigit((unsigned char)**text) && value > 0 && value <= INT32_MAX;
    *out = is_length ? (int32_t)value : 0;
    *text = end;
    return is_length;
}

static bool read_option(const char *word, tsr_scheme *scheme)
{
    static const char block[] = "block=";
    static const char group[] = "group=";
    const char *value = word + strcspn(word, "=") + 1;
    if (strncmp(word, block, sizeof block - 1) == 0)
        return !scheme->block[1] && read_length(&value, &scheme->block[0]) && *value++ == 'x' &&
               read_length(&value, &scheme->block[1]) && !*value;
    if (strncmp(word, group, sizeof group - 1) == 0)
        return !scheme->block[1] && tsri_scheme_is_int4(scheme) &&
               read_length(&value, &scheme->block[1]) && !*value;
    if (strcmp(word, "reciprocal") == 0)
        return !scheme->reciprocal++;
    bool is_first = scheme->rule == TSR_SCALE_DEFAULT;
    scheme->rule = strcmp(word, "even") == 0 ? TSR_SCALE_EVEN : TSR_SCALE_POW2;
    return is_first && (scheme->rule == TSR_SCALE_EVEN || strcmp(word, "pow2") == 0);
}

tsr_status tsr_scheme_from_text(const char *text, tsr_scheme *out)
{
    TSRI_REQUIRE(text);
    TSRI_REQUIRE(out);
    char words[LONGEST_TEXT + 1] = {0};
    size_t length = 0;
    for (const char *c = text; *c; c++) {
        if (length == LONGEST_TEXT)
            return tsri_fail(TSR_ERR_INVALID, "a scheme has at most %d characters", LONGEST_TEXT);
        if (!isspace((unsigned char)*c))
            words[length++] = (char)(*c == '_' ? '-' : tolower((unsigned char)*c));
    }
    char *rest = NULL;
    const char *word = strtok_r(words, ",", &rest);
    tsr_scheme scheme = {0};
    for (size_t kind = TSR_SCHEME_NONE + 1; word && kind < TSRI_COUNT(traits); kind++)
        if (strcmp(word, traits[kind].name) == 0)
            scheme.kind = (tsr_scheme_kind)kind;
    if (!scheme.kind)
        return tsri_fail(TSR_ERR_INVALID,
                         "\"%.60s\" is not a scheme; there are fp8-tensor, fp8-channel, fp8-block, "
                         "int8-channel, mxfp8, mxfp4, nvfp4, int4, gptq and awq",
                         text);
    while ((word = strtok_r(NULL, ",", &rest)))
        if (!read_option(word, &scheme))
            return tsri_fail(TSR_ERR_INVALID,
                             "\"%s\" is not an option of %s, or repeats one; the options are pow2, "
                             "even, reciprocal, block=ROWSxCOLUMNS and group=COLUMNS",
                             word, traits[scheme.kind].name);
    return tsri_scheme_check(&scheme, out);
}

tsr_status tsr_scheme_to_text(const tsr_scheme *scheme, char **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(scheme);
    tsr_scheme checked;
    TSRI_TRY(tsri_scheme_check(scheme, &checked));
    const tsri_scheme_traits *own = &traits[checked.kind];
    bool is_usual = checked.block[0] == own->block[0] && checked.block[1] == own->block[1];
    tsri_text text = {0};
    tsri_text_add(&text, "%s", own->name);
    if (!is_usual && checked.kind == TSR_SCHEME_FP8_BLOCK)
        tsri_text_add(&text, ",block=%dx%d", checked.block[0], checked.block[1]);
    if (!is_usual && tsri_scheme_is_int4(&checked))
        tsri_text_add(&text, ",group=%d", checked.block[1]);
    if (checked.rule != TSR_SCALE_DEFAULT)
        tsri_text_add(&text, checked.rule == TSR_SCALE_EVEN ? ",even" : ",pow2");
    if (checked.reciprocal)
        tsri_text_add(&text, ",reciprocal");
    return tsri_text_finish(&text, out);
}

tsr_status tsr_scheme_weight_shape(const tsr_scheme *scheme, int ndim, const int64_t *values_shape,
                                   int64_t *shape)
{
    TSRI_REQUIRE(scheme);
    tsr_scheme checked;
    TSRI_TRY(tsri_scheme_check(scheme, &checked));
    if (ndim < 2 || ndim > TSR_MAX_DIMS)
        return tsri_fail(TSR_ERR_INVALID, "a quantised weight has 2 to %d dimensions, not %d",
                         TSR_MAX_DIMS, ndim);
    TSRI_REQUIRE(values_shape);
    TSRI_REQUIRE(shape);
    const tsri_scheme_traits *own = &traits[checked.kind];
    const int64_t last[2] = {values_shape[ndim - 2], values_shape[ndim - 1]};
    memmove(shape, values_shape, (size_t)ndim * sizeof *shape);
    for (int i = 0; i < 2; i++)
        if (!tsri_checked_mul(last[i ^ own->is_transposed], own->packing[i],
                              &shape[ndim - 2 + i]) ||
            shape[ndim - 2 + i] >= TSRI_WHOLE)
            return tsri_fail(TSR_ERR_INVALID, "the weight's size overflows");
    return TSR_OK;
}
