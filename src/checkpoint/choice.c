#include "checkpoint/choice.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "base/integer.h"
#include "base/memory.h"
#include "base/status.h"

/* Whether a pattern matches the name, or a run of its dotted parts. The name is restored. */
static bool matches(const char *pattern, char *name)
{
    bool found = false;
    for (char *end = name; !found; end++) {
        const char held = *(end = strchrnul(end, '.'));
        *end = '\0';
        for (const char *part = name; part && !found; part = strchr(part, '.'))
            found = fnmatch(pattern, part += *part == '.', 0) == 0;
        *end = held;
        if (!held)
            break;
    }
    return found;
}

static bool is_linear(const char *name)
{
    /* Embeddings, output layers, norms and routers. */
    static const char *const others[] = {
        "*@(embed|norm|lm_head|router|classifier)*.weight",
        "?(*.)@(*_emb|emb|wte|wpe|shared|relative_attention_bias).weight",
        "?(*.)@(head|score|output_layer|output_projection|proj_out|predictions.decoder).weight",
        "?(*.)@(gate|gate.wg|*_gate).weight",
        "output.weight",
    };
    bool is_other = !tsri_ends_with(name, ".weight") && strcmp(name, "weight") != 0;
    for (size_t i = 0; i < TSRI_COUNT(others) && !is_other; i++)
        is_other = fnmatch(others[i], name, FNM_EXTMATCH) == 0;
    return !is_other;
}

static bool fits(const tsr_scheme *scheme, const tsr_tensor_info *info)
{
    bool needs_whole_blocks = scheme->block[1] && scheme->kind != TSR_SCHEME_FP8_BLOCK;
    return info->ndim == 2 && tsri_is_wide_float(info->dtype) && tsri_info_bytes(info) &&
           !(needs_whole_blocks && info->shape[1] % scheme->block[1]);
}

static tsr_status leave_out(const char *pattern, size_t count, const tsr_tensor_info *infos,
                            bool *chosen)
{
    bool has_match = false;
    for (size_t i = 0; i < count; i++) {
        char *name = tsri_strdup(infos[i].name);
        if (!name)
            return TSR_ERR_NOMEM;
        if (matches(pattern, name)) {
            has_match = true;
            chosen[i] = false;
        }
        free(name);
    }
    return has_match
               ? TSR_OK
               : tsri_fail(TSR_ERR_INVALID,
                           "\"%.200s\" is to be kept, but matches no tensor or module", pattern);
}

tsr_status tsri_choose_linear(const tsr_scheme *scheme, const char *keep, size_t count,
                              const tsr_tensor_info *infos, bool *chosen)
{
    for (size_t i = 0; i < count; i++)
        chosen[i] = fits(scheme, &infos[i]) && is_linear(infos[i].name);
    char *patterns = tsri_strdup(keep ? keep : "");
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
        const size_t stem = strlen(name) - strlen(pairs[i][0]);
        if (!tsri_ends_with(name, pairs[i][0]) || (stem && name[stem - 1] != '.'))
            continue;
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
