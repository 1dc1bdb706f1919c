#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/integer.h"
#include "base/json.h"
#include "base/memory.h"
#include "checkpoint/config.h"
#include "checkpoint/io.h"

typedef struct word {
    char text[TSRI_JSON_WORD_BYTES];
} word;

/* The readers of a key leave `out` as it is if the key is absent. */

static tsr_status read_word(const tsri_json *object, const char *key, word *out)
{
    tsri_json value = tsri_json_find(object, key);
    return value.kind ? tsri_json_word(&value, out->text) : TSR_OK;
}

static tsr_status read_integer(const tsri_json *object, const char *key, int64_t *out)
{
    tsri_json value = tsri_json_find(object, key);
    return value.kind ? tsri_json_integer(&value, -1, INT32_MAX, out) : TSR_OK;
}

static tsr_status read_bool(const tsri_json *object, const char *key, bool *out)
{
    tsri_json value = tsri_json_find(object, key);
    return value.kind ? tsri_json_bool(&value, out) : TSR_OK;
}

static tsr_status read_block(const tsri_json *value, int32_t block[2])
{
    TSRI_TRY(tsri_json_expect(value, TSRI_JSON_ARRAY));
    if (tsri_json_length(value) != 2)
        return tsri_json_fail(value, "a block has two lengths");
    tsri_json item;
    tsri_json_cursor at = tsri_json_enter(value);
    for (int i = 0; tsri_json_step(value, &at, &item); i++) {
        int64_t length;
        TSRI_TRY(tsri_json_integer(&item, 1, INT32_MAX, &length));
        block[i] = (int32_t)length;
    }
    return TSR_OK;
}

static bool is(word given, const char *text)
{
    return strcasecmp(given.text, text) == 0;
}

static tsr_status declare(tsri_config *config, tsri_declared declared)
{
    for (const tsri_declared *d = config->schemes; d < config->schemes + config->count; d++)
        if (!memcmp(&d->scheme, &declared.scheme, sizeof d->scheme) &&
            d->is_by_row == declared.is_by_row && d->has_zero_points == declared.has_zero_points)
            return TSR_OK;
    if (config->count == TSRI_MOST_DECLARED)
        return tsri_fail(TSR_ERR_INVALID, TSRI_CONFIG_FILE " has more schemes than the limit of %d",
                         TSRI_MOST_DECLARED);
    config->schemes[config->count++] = declared;
    return TSR_OK;
}

static tsr_status declare_kind(tsri_config *config, tsr_scheme_kind kind)
{
    return declare(config, (tsri_declared){.scheme.kind = kind});
}

/* Keeps the message of a failure as the refusal. */
static tsr_status note_refusal(tsri_config *config, tsr_status status)
{
    if (status != TSR_OK)
        (void)snprintf(config->refusal, sizeof config->refusal, "%s", tsr_last_error());
    return status == TSR_ERR_NOMEM ? status : TSR_OK;
}

static tsr_status read_fp8(const tsri_json *object, tsri_config *config)
{
    tsri_json block = tsri_json_find(object, "weight_block_size");
    word format = {"float"};
    TSRI_TRY(read_word(object, "scale_fmt", &format));
    if (!is(format, "float") && !is(format, "ue8m0"))
        return tsri_json_fail(object, "Tessera does not read a scale_fmt of %s", format.text);
    tsr_scheme scheme = {TSR_SCHEME_FP8_BLOCK,
                         .rule = is(format, "ue8m0") ? TSR_SCALE_POW2 : TSR_SCALE_DEFAULT};
    if (!block.kind) /* transformers' own default is blocks of 128. */
        TSRI_TRY(declare_kind(config, TSR_SCHEME_FP8_TENSOR));
    else
        TSRI_TRY(read_block(&block, scheme.block));
    if (scheme.block[0] == 1 &&
        scheme.block[1] == tsri_scheme_traits_of(TSR_SCHEME_MXFP8)->block[1])
        TSRI_TRY(declare_kind(config, TSR_SCHEME_MXFP8));
    return declare(config, (tsri_declared){.scheme = scheme});
}

static tsr_scheme_kind kind_of_group(bool is_float, int64_t bits, word strategy, int64_t group)
{
    bool is_grouped = (is(strategy, "group") || is(strategy, "tensor_group")) && group > 0;
    if (is_float && bits == 8 && !is_grouped && !is(strategy, "block"))
        return is(strategy, "tensor")    ? TSR_SCHEME_FP8_TENSOR
               : is(strategy, "channel") ? TSR_SCHEME_FP8_CHANNEL
                                         : TSR_SCHEME_NONE;
    if (is_float && bits == 8)
        return TSR_SCHEME_FP8_BLOCK;
    if (is_float && bits == 4 && is_grouped)
        return is(strategy, "group") ? TSR_SCHEME_MXFP4 : TSR_SCHEME_NVFP4;
    if (!is_float && bits == 4 && (is_grouped || is(strategy, "channel")))
        return TSR_SCHEME_INT4;
    return !is_float && bits == 8 && is(strategy, "channel") ? TSR_SCHEME_INT8_CHANNEL
                                                             : TSR_SCHEME_NONE;
}

/* The defaults are those of compressed-tensors. */
static tsr_status read_group(const tsri_json *weights, tsri_config *config)
{
    int64_t bits = 8;
    int64_t group = 0;
    bool is_symmetric = true;
    word type = {"int"};
    TSRI_TRY(tsri_json_expect(weights, TSRI_JSON_OBJECT));
    TSRI_TRY(read_integer(weights, "num_bits", &bits));
    TSRI_TRY(read_integer(weights, "group_size", &group));
    TSRI_TRY(read_bool(weights, "symmetric", &is_symmetric));
    TSRI_TRY(read_word(weights, "type", &type));
    word strategy = group > 0 ? (word){"group"} : group ? (word){"channel"} : (word){"tensor"};
    TSRI_TRY(read_word(weights, "strategy", &strategy));
    tsri_declared d = {.scheme.kind = kind_of_group(is(type, "float"), bits, strategy, group),
                       .is_by_row = is(strategy, "channel"),
                       .has_zero_points = !is_symmetric};
    if (!d.scheme.kind || (!is(type, "float") && !is(type, "int")) ||
        (!is_symmetric && d.scheme.kind != TSR_SCHEME_INT4))
        return tsri_json_fail(weights, "Tessera does not read %s%s of %d bits with a scale by %s",
                              is_symmetric ? "" : "asymmetric ", type.text, (int)bits,
                              strategy.text);
    tsri_json block = tsri_json_find(weights, "block_structure");
    if (is(strategy, "block")) {
        TSRI_TRY(read_block(&block, d.scheme.block));
    } else if (!d.is_by_row && !is(strategy, "tensor")) {
        d.scheme.block[0] = 1;
        d.scheme.block[1] = (int32_t)group;
    }
    d.scheme.reciprocal = d.scheme.kind == TSR_SCHEME_NVFP4;
    if (d.scheme.kind == TSR_SCHEME_FP8_BLOCK && d.scheme.block[0] == 1 &&
        d.scheme.block[1] == tsri_scheme_traits_of(TSR_SCHEME_MXFP8)->block[1])
        TSRI_TRY(declare_kind(config, TSR_SCHEME_MXFP8));
    return declare(config, d);
}

static tsr_status read_compressed(const tsri_json *object, tsri_config *config)
{
    tsri_json transforms = tsri_json_find(object, "transform_config");
    tsri_json sparsity = tsri_json_find(object, "sparsity_config");
    tsri_json groups = tsri_json_find(object, "config_groups");
    word format = {""};
    word sparse = {"dense"};
    TSRI_TRY(read_word(object, "format", &format));
    TSRI_TRY(read_word(&sparsity, "format", &sparse));
    if (tsri_json_find(&transforms, "config_groups").kind)
        return tsri_json_fail(&transforms, "Tessera does not undo transforms of the weights");
    if (is(format, "marlin-24") || !is(sparse, "dense"))
        return tsri_json_fail(object, "Tessera does not read the format %s",
                              is(sparse, "dense") ? format.text : sparse.text);
    TSRI_TRY(tsri_json_expect(&groups, TSRI_JSON_OBJECT));
    tsri_json key;
    tsri_json group;
    for (tsri_json_cursor at = tsri_json_enter(&groups);
         tsri_json_step(&groups, &at, &key) && tsri_json_step(&groups, &at, &group);) {
        tsri_json weights = tsri_json_find(&group, "weights");
        if (weights.kind)
            TSRI_TRY(note_refusal(config, read_group(&weights, config)));
    }
    return TSR_OK;
}

static tsr_status read_modelopt(const tsri_json *object, tsri_config *config)
{
    word algorithm = {"none"};
    TSRI_TRY(read_word(object, "quant_algo", &algorithm));
    if (!is(algorithm, "NVFP4") && !is(algorithm, "FP8"))
        return tsri_json_fail(object, "Tessera does not read a quant_algo of %s", algorithm.text);
    return declare_kind(config, is(algorithm, "FP8") ? TSR_SCHEME_FP8_TENSOR : TSR_SCHEME_NVFP4);
}

static tsr_status read_int4(const tsri_json *object, tsr_scheme_kind kind, tsri_config *config)
{
    const word usual = kind == TSR_SCHEME_GPTQ ? (word){"gptq"} : (word){"gemm"};
    static const char *const format_keys[] = {"checkpoint_format", "format", "version"};
    int64_t bits = 0;
    int64_t group = 0;
    bool reorders = false;
    bool is_marlin = false;
    TSRI_TRY(read_integer(object, "bits", &bits));
    TSRI_TRY(read_integer(object, "group_size", &group));
    TSRI_TRY(read_bool(object, "desc_act", &reorders));
    TSRI_TRY(read_bool(object, "is_marlin_format", &is_marlin));
    for (size_t i = 0; i < TSRI_COUNT(format_keys); i++) {
        word format = is_marlin ? (word){"marlin"} : usual;
        TSRI_TRY(read_word(object, format_keys[i], &format));
        if (!is(format, usual.text))
            return tsri_json_fail(object, "Tessera reads the format %s, not %s", usual.text,
                                  format.text);
    }
    if (bits != 4)
        return tsri_json_fail(object, "Tessera reads values of 4 bits, not %d", (int)bits);
    if (reorders && group != -1)
        return tsri_json_fail(object, "Tessera does not read groups that desc_act has reordered");
    return declare(config, (tsri_declared){{kind, .block[1] = (int32_t)TSRI_MAX(group, 0)},
                                           .is_by_row = group == -1,
                                           .has_zero_points = true});
}

static tsr_status parse(const char *text, size_t bytes, const char *file, tsri_config *config)
{
    tsri_json root;
    TSRI_TRY(tsri_json_parse(text, bytes, file, &root));
    tsri_json language = tsri_json_find(&root, "text_config");
    const tsri_json places[] = {
        tsri_json_find(&root, TSRI_CONFIG_KEY), tsri_json_find(&language, TSRI_CONFIG_KEY),
        tsri_json_find(&root, "compression_config"), tsri_json_find(&root, "quantization")};
    const tsri_json *object = places;
    while (!object->kind)
        if (++object == places + TSRI_COUNT(places))
            return TSR_OK;
    config->is_quantized = true;
    word method = tsri_json_find(object, "quant_algo").kind ? (word){"modelopt"} : (word){"none"};
    TSRI_TRY(read_word(object, "quant_method", &method));
    if ((config->is_fp8 = is(method, "fp8")))
        return read_fp8(object, config);
    if (is(method, "compressed-tensors"))
        return read_compressed(object, config);
    if (is(method, "modelopt"))
        return read_modelopt(object, config);
    if (is(method, "gptq") || is(method, "awq"))
        return read_int4(object, is(method, "awq") ? TSR_SCHEME_AWQ : TSR_SCHEME_GPTQ, config);
    return tsri_json_fail(object, "Tessera does not read a quant_method of %s", method.text);
}

bool tsri_config_is_unfinished(const char *text)
{
    return strncmp(text, TSRI_UNFINISHED_LINE, strlen(TSRI_UNFINISHED_LINE)) == 0;
}

char *tsri_config_as_json(const char *text, size_t bytes)
{
    static const char *const words[] = {"NaN", "Infinity"};
    char *copy = tsri_calloc(bytes + 1, 1);
    if (!copy)
        return NULL;
    memcpy(copy, text, bytes);
    if (tsri_config_is_unfinished(copy))
        memset(copy, ' ', strlen(TSRI_UNFINISHED_LINE) - 1);
    bool is_quoted = false;
    for (size_t at = 0; at < bytes; at += 1 + (is_quoted && copy[at] == '\\')) {
        is_quoted ^= copy[at] == '"';
        for (size_t i = 0; !is_quoted && i < TSRI_COUNT(words); i++)
            if (strncmp(copy + at, words[i], strlen(words[i])) == 0)
                memcpy(copy + at, "0.500000", strlen(words[i]));
    }
    return copy;
}

tsr_status tsri_config_parse(const char *text, size_t bytes, const char *file, tsri_config *out)
{
    *out = (tsri_config){0};
    char *json = tsri_config_as_json(text, bytes);
    tsr_status status = json ? note_refusal(out, parse(json, bytes, file, out)) : TSR_ERR_NOMEM;
    free(json);
    return status;
}

tsr_status tsri_config_read(int directory, tsri_config *out)
{
    static const char *const files[] = {TSRI_CONFIG_FILE, TSRI_MODELOPT_FILE};
    *out = (tsri_config){0};
    for (size_t i = 0; i < TSRI_COUNT(files) && !out->is_quantized && !*out->refusal; i++) {
        if (directory < 0 || !tsri_io_exists(directory, files[i]))
            continue;
        char *text;
        size_t bytes;
        tsr_status status =
            tsri_io_read_file(directory, files[i], TSRI_MAX_HEADER_BYTES, &text, &bytes);
        status = status == TSR_OK
                     ? tsri_config_parse(text, bytes, files[i], out)
                     : note_refusal(out, tsri_fail(status, "%s: %s", files[i], tsr_last_error()));
        free(text);
        TSRI_TRY(status);
    }
    return TSR_OK;
}
