#include "checkpoint/choice.h"

#include <fnmatch.h>
#include <string.h>

#include "base/integer.h"
#include "base/memory.h"
#include "base/status.h"
#include "base/text.h"

#define SUFFIX ".weight"

/* Whether the last dotted parts of a name, up to `end`, are `parts`. */
static bool ends_in_parts(const char *name, size_t end, const char *parts)
{
    const size_t length = strlen(parts);
    return end >= length && !memcmp(name + end - length, parts, length) &&
           (end == length || name[end - length - 1] == '.');
}

/* All but embeddings, output layers, norms and routers. */
static bool is_linear(const char *name)
{
    static const char *const words[] = {"embed", "norm", "lm_head", "router", "classifier"};
    static const char *const modules[] = {"emb",
                                          "wte",
                                          "wpe",
                                          "shared",
                                          "relative_attention_bias",
                                          "head",
                                          "score",
                                          "output_layer",
                                          "output_projection",
                                          "proj_out",
                                          "predictions.decoder",
                                          "gate",
                                          "gate.wg"};
    if (!tsri_ends_with(name, SUFFIX))
        return strcmp(name, "weight") == 0;
    bool is_other = tsri_ends_with(name, "_emb" SUFFIX) || tsri_ends_with(name, "_gate" SUFFIX) ||
                    strcmp(name, "output" SUFFIX) == 0;
    for (size_t i = 0; i < TSRI_COUNT(words); i++)
        is_other |= strstr(name, words[i]) != NULL;
    for (size_t i = 0; i < TSRI_COUNT(modules); i++)
        is_other |= ends_in_parts(name, strlen(name) - strlen(SUFFIX), modules[i]);
    return !is_other;
}

static bool fits(const tsr_scheme *scheme, const tsr_tensor_info *info)
{
    bool needs_whole_blocks = scheme->block[1] && scheme->kind != TSR_SCHEME_FP8_BLOCK;
    return info->ndim == 2 && tsri_is_wide_float(info->dtype) && tsri_info_bytes(info) &&
           !(needs_whole_blocks && info->shape[1] % scheme->block[1]);
}

/* With dots around it, each run of a name's parts lies between two dots. */
static tsr_status leave_out(const char *pattern, size_t count, const tsr_tensor_info *infos,
                            bool *chosen)
{
    bool has_match = false;
    tsri_text run = {0};
    tsri_text name = {0};
    tsri_text_add(&run, "*.%s.*", pattern);
    for (size_t i = 0; i < count; i++) {
        name.length = 0;
        tsri_text_add(&name, ".%s.", infos[i].name);
        if (!run.failed && !name.failed && fnmatch(run.data, name.data, 0) == 0) {
            has_match = true;
            chosen[i] = false;
        }
    }
    free(run.data);
    free(name.data);
    if (run.failed || name.failed)
        return TSR_ERR_NOMEM;
    return has_match
               ? TSR_OK
               : tsri_fail(TSR_ERR_INVALID,
                           "\"%.200s\" is to stay unquantised, but matches no tensor or module",
                           pattern);
}

tsr_status tsri_choose_linear(const tsr_scheme *scheme, const char *unquantized, size_t count,
                              const tsr_tensor_info *infos, bool *chosen)
{
    for (size_t i = 0; i < count; i++)
        chosen[i] = fits(scheme, &infos[i]) && is_linear(infos[i].name);
    char *patterns = tsri_strdup(unquantized ? unquantized : "");
    if (!patterns)
        return TSR_ERR_NOMEM;
    tsr_status status = TSR_OK;
    char *rest = NULL;
    for (const char *pattern = strtok_r(patterns, ", ", &rest); pattern && status == TSR_OK;
         pattern = strtok_r(NULL, ", ", &rest))
        status = leave_out(pattern, count, infos, chosen);
    free(patterns);
    return status;
}

/* Replaces the last parts of a name by the first pair that has them. */
static const char *replace_end(const char *name, size_t count, const char *const (*pairs)[2],
                               tsri_arena *arena)
{
    for (size_t i = 0; i < count; i++) {
        if (!ends_in_parts(name, strlen(name), pairs[i][0]))
            continue;
        const size_t stem = strlen(name) - strlen(pairs[i][0]);
        char *other = tsri_arena_alloc(arena, stem + strlen(pairs[i][1]) + 1);
        if (other)
            (void)stpcpy(mempcpy(other, name, stem), pairs[i][1]);
        return other;
    }
    return NULL;
}

const char *tsri_fused_with(const char *name, tsri_arena *arena)
{
    static const char *const pairs[][2] = {
        {"k_proj.weight", "q_proj.weight"},
        {"v_proj.weight", "q_proj.weight"},
        {"kv_a_proj_with_mqa.weight", "q_a_proj.weight"},
        {"up_proj.weight", "gate_proj.weight"},
        {"w3.weight", "w1.weight"},
    };
    return replace_end(name, TSRI_COUNT(pairs), pairs, arena);
}

const char *tsri_input_scale_of(const char *name, tsri_arena *arena)
{
    static const char *const pairs[][2] = {
        {"input_scale", "weight"},
        {"input_global_scale", "weight"},
        {"input_zero_point", "weight"},
        {"activation_scale", "weight"},
    };
    return replace_end(name, TSRI_COUNT(pairs), pairs, arena);
}
