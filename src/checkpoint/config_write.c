/* The quantization_config under which transformers and the engines open a checkpoint. */
#include <stdlib.h>
#include <string.h>

#include "base/integer.h"
#include "base/json.h"
#include "base/json_write.h"
#include "checkpoint/config.h"
#include "checkpoint/members.h"

#define SUFFIX ".weight"

static json_t *module_of(const char *name)
{
    return json_stringn(name, strlen(name) - (tsri_ends_with(name, SUFFIX) ? strlen(SUFFIX) : 0));
}

static bool is_of_model(const tsri_stored_weight *weight)
{
    return !weight->parts[TSRI_ROLE_VALUES]->listed.is_extra;
}

/* A tied output layer may have no tensor. */
static json_t *plain_modules(const tsr_checkpoint *catalog)
{
    json_t *modules = json_array();
    bool has_head = false;
    for (size_t i = 0; i < catalog->name_count; i++) {
        const tsr_stored_tensor *tensor = &catalog->tensors[i]->listed;
        has_head |= strncmp(tensor->info.name, "lm_head.", strlen("lm_head.")) == 0;
        if (!catalog->tensors[i]->owner && !tensor->is_extra && tensor->info.ndim == 2 &&
            tsri_ends_with(tensor->info.name, SUFFIX))
            tsri_json_append(&modules, module_of(tensor->info.name));
    }
    if (!has_head)
        tsri_json_append(&modules, json_string("lm_head"));
    return modules;
}

static json_t *describe_compressed(const tsr_checkpoint *catalog, const tsri_stored_weight *weight)
{
    static const struct {
        const char *format, *type, *strategy, *scale_dtype;
        int bits;
    } forms[] = {
        [TSR_SCHEME_FP8_TENSOR] = {"float-quantized", "float", "tensor", NULL, 8},
        [TSR_SCHEME_FP8_CHANNEL] = {"float-quantized", "float", "channel", NULL, 8},
        [TSR_SCHEME_FP8_BLOCK] = {"float-quantized", "float", "block", NULL, 8},
        [TSR_SCHEME_INT8_CHANNEL] = {"int-quantized", "int", "channel", NULL, 8},
        [TSR_SCHEME_MXFP8] = {"mxfp8-quantized", "float", "group", "torch.uint8", 8},
        [TSR_SCHEME_MXFP4] = {"mxfp4-pack-quantized", "float", "group", "torch.uint8", 4},
        [TSR_SCHEME_NVFP4] = {"nvfp4-pack-quantized", "float", "tensor_group",
                              "torch.float8_e4m3fn", 4},
        [TSR_SCHEME_INT4] = {"pack-quantized", "int", "group", NULL, 4},
    };
    const tsr_scheme *scheme = &weight->listed.scheme;
    const tsr_scheme_kind kind = scheme->kind;
    json_t *weights = json_pack("{s:i,s:s,s:s,s:b,s:b,s:s*}", "num_bits", forms[kind].bits, "type",
                                forms[kind].type, "strategy", forms[kind].strategy, "symmetric",
                                !weight->parts[TSRI_ROLE_ZERO_POINTS], "dynamic", false,
                                "scale_dtype", forms[kind].scale_dtype);
    if (kind == TSR_SCHEME_FP8_BLOCK)
        tsri_json_set(&weights, "block_structure", tsri_json_new_ints(2, scheme->block));
    else if (scheme->block[1])
        tsri_json_set(&weights, "group_size", json_integer(scheme->block[1]));
    return json_pack("{s:s,s:s,s:s,s:{s:{s:[s],s:s,s:o}},s:o}", "quant_method",
                     "compressed-tensors", "format", forms[kind].format, "quantization_status",
                     "compressed", "config_groups", "group_0", "targets", "Linear", "format",
                     forms[kind].format, "weights", weights, "ignore", plain_modules(catalog));
}

static json_t *describe(const tsr_checkpoint *catalog, const tsri_stored_weight *weight)
{
    const tsr_scheme *scheme = &weight->listed.scheme;
    bool is_by_block = scheme->kind == TSR_SCHEME_FP8_BLOCK || scheme->kind == TSR_SCHEME_MXFP8;
    bool is_pow2 = scheme->rule == TSR_SCALE_POW2 ||
                   tsr_dtype_size(weight->parts[TSRI_ROLE_SCALES]->listed.info.dtype) == 1;
    if (weight->naming == TSRI_NAMING_SCALE_INV)
        return json_pack("{s:s,s:s,s:s,s:o,s:s*,s:o}", "quant_method", "fp8", "fmt", "e4m3",
                         "activation_scheme", "dynamic", "weight_block_size",
                         is_by_block ? tsri_json_new_ints(2, scheme->block) : json_null(),
                         "scale_fmt", is_pow2 ? "ue8m0" : NULL, "modules_to_not_convert",
                         plain_modules(catalog));
    if (scheme->kind == TSR_SCHEME_GPTQ)
        return json_pack("{s:s,s:i,s:i,s:b,s:b}", "quant_method", "gptq", "bits", 4, "group_size",
                         scheme->block[1], "desc_act", false, "sym", false);
    if (scheme->kind == TSR_SCHEME_AWQ)
        return json_pack("{s:s,s:i,s:i,s:s,s:b,s:o}", "quant_method", "awq", "bits", 4,
                         "group_size", scheme->block[1], "version", "gemm", "zero_point", true,
                         "modules_to_not_convert", plain_modules(catalog));
    if (scheme->kind == TSR_SCHEME_NVFP4 && !scheme->reciprocal)
        return json_pack("{s:s,s:s,s:i,s:o}", "quant_method", "modelopt", "quant_algo", "NVFP4",
                         "group_size", scheme->block[1], "ignore", plain_modules(catalog));
    return describe_compressed(catalog, weight);
}

/* Gives one of the model's weights, which are all stored alike; or NULL if it has none. */
static tsr_status find_model_weight(const tsr_checkpoint *catalog, const tsri_stored_weight **out)
{
    *out = NULL;
    for (size_t i = 0; i < catalog->name_count; i++) {
        const tsr_stored_weight *weight = catalog->tensors[i]->listed.weight;
        if (weight && weight->refusal)
            return tsri_catalog_blame(catalog, catalog->tensors[i],
                                      tsri_fail(TSR_ERR_UNSUPPORTED, "%s", weight->refusal));
    }
    for (size_t i = 0; i < catalog->weight_count; i++) {
        const tsri_stored_weight *weight = catalog->weights[i];
        if (!is_of_model(weight))
            continue;
        const tsri_stored_weight *first = *out = *out ? *out : weight;
        if (memcmp(&first->listed.scheme, &weight->listed.scheme, sizeof(tsr_scheme)) != 0 ||
            first->naming != weight->naming ||
            !first->parts[TSRI_ROLE_ZERO_POINTS] != !weight->parts[TSRI_ROLE_ZERO_POINTS])
            return tsri_fail(TSR_ERR_UNSUPPORTED,
                             "%s: %.200s and %.200s differ in their schemes, and Tessera writes a "
                             "config for only one",
                             catalog->folder, first->listed.info.name, weight->listed.info.name);
    }
    return TSR_OK;
}

/* transformers has quantised kernels only for nn.Linear, and these models have Conv1D. */
static bool has_conv1d(const tsri_json *root)
{
    static const char *const types[] = {"gpt2", "openai-gpt", "imagegpt", "decision_transformer"};
    tsri_json value = tsri_json_find(root, "model_type");
    char type[TSRI_JSON_WORD_BYTES];
    bool found = false;
    if (value.kind == TSRI_JSON_STRING && tsri_json_word(&value, type) == TSR_OK)
        for (size_t i = 0; i < TSRI_COUNT(types); i++)
            found |= strcmp(type, types[i]) == 0;
    return found;
}

/* A config as it was written, and as it is parsed. */
typedef struct texts {
    const char *written;
    const char *parsed;
} texts;

static void print_span(texts config, const tsri_json *value, tsri_text *out)
{
    tsri_text_add_bytes(out, config.written + (value->begin - config.parsed),
                        (size_t)(value->end - value->begin));
}

/* Prints the members but for those on quantisation, each as it was written. */
static bool print_others(texts config, const tsri_json *object, int depth, tsri_text *out)
{
    bool has_any = false;
    tsri_json key;
    tsri_json value;
    tsri_text_add(out, "{");
    for (tsri_json_cursor at = tsri_json_enter(object); next_member(object, &at, &key, &value);) {
        if (is_key(&key, TSRI_CONFIG_KEY) || is_key(&key, "compression_config"))
            continue;
        tsri_text_add(out, "%s\n%*s", has_any ? "," : "", 2 * depth, "");
        print_span(config, &key, out);
        tsri_text_add(out, ": ");
        if (depth == 1 && is_key(&key, "text_config") && value.kind == TSRI_JSON_OBJECT) {
            (void)print_others(config, &value, depth + 1, out);
            tsri_text_add(out, "\n%*s}", 2 * depth, "");
        } else {
            print_span(config, &value, out);
        }
        has_any = true;
    }
    return has_any;
}

static tsr_status print_config(const tsr_checkpoint *checkpoint, texts config, char **out)
{
    tsri_json root;
    const tsri_stored_weight *weight;
    TSRI_TRY(tsri_json_parse(config.parsed, strlen(config.parsed), TSRI_CONFIG_FILE, &root));
    TSRI_TRY(tsri_json_expect(&root, TSRI_JSON_OBJECT));
    TSRI_TRY(find_model_weight(checkpoint, &weight));
    tsri_text text = {0};
    bool has_others = print_others(config, &root, 1, &text);
    if (weight) {
        json_t *described = describe(checkpoint, weight);
        if (has_conv1d(&root))
            tsri_json_set(&described, "dequantize", json_true());
        tsri_text_add(&text, has_others ? ",\n" : "\n");
        tsri_json_print(&text, "  \"" TSRI_CONFIG_KEY "\": ", described, 0);
    }
    tsri_text_add(&text, "\n}\n");
    return tsri_text_finish(&text, out);
}

tsr_status tsr_checkpoint_config(const tsr_checkpoint *checkpoint, const char *config, char **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(checkpoint);
    TSRI_REQUIRE(config);
    char *json = tsri_config_as_json(config, strlen(config));
    tsr_status status = json ? print_config(checkpoint, (texts){config, json}, out) : TSR_ERR_NOMEM;
    free(json);
    return status;
}
