/* Taking a mapping's parameters from a model's config. */
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/integer.h"
#include "base/memory.h"
#include "base/status.h"
#include "mapping/mapping.h"

tsr_status tsri_parameter_read(const tsri_json *value, int64_t *out)
{
    if (value->kind != TSRI_JSON_BOOL)
        return tsri_json_integer(value, 0, INT64_MAX, out);
    *out = *value->begin == 't';
    return TSR_OK;
}

/* A parameter such as "model_type=mixtral" is 1 if the member has that text, and 0 if another. */
static tsr_status look_up(const tsri_json *config, const char *parameter, int64_t *out)
{
    char key[TSRI_JSON_WORD_BYTES];
    size_t length = strcspn(parameter, "=");
    (void)snprintf(key, sizeof key, "%.*s", (int)length, parameter);
    tsri_json value = tsri_json_find(config, key);
    if (!value.kind)
        return TSR_OK;
    if (!parameter[length])
        return tsri_parameter_read(&value, out);
    char word[TSRI_JSON_WORD_BYTES];
    TSRI_TRY(tsri_json_word(&value, word));
    *out = strcasecmp(word, parameter + length + 1) == 0;
    return TSR_OK;
}

/* Python writes these though JSON lacks them, and some published configs have them. Each becomes an
 * empty list, which is an error only where a parameter is wanted. */
static void blank_non_finite_numbers(char *text)
{
    static const char *const words[] = {"NaN", "Infinity", "-Infinity"};
    for (bool in_string = false; *text; text++) {
        in_string ^= *text == '"';
        text += *text == '\\' && text[1];
        for (size_t i = 0; !in_string && i < TSRI_COUNT(words); i++)
            if (strncmp(text, words[i], strlen(words[i])) == 0)
                memcpy(text, "[]       ", strlen(words[i]));
    }
}

static tsr_status read_config(tsr_mapping *mapping, const char *text)
{
    tsri_json configs[2];
    TSRI_TRY(tsri_json_parse(text, strlen(text), "config", &configs[0]));
    TSRI_TRY(tsri_json_expect(&configs[0], TSRI_JSON_OBJECT));
    configs[1] = tsri_json_find(&configs[0], "text_config"); /* A multimodal model has one. */
    for (int i = 0; i < mapping->rules->parameter_count; i++)
        for (int c = 0; c < 2 && mapping->parameters[i] == TSRI_UNSET; c++)
            TSRI_TRY(
                look_up(&configs[c], mapping->rules->parameter_names[i], &mapping->parameters[i]));
    return TSR_OK;
}

tsr_status tsri_mapping_read_config(tsr_mapping *mapping, const char *text)
{
    char *copy = tsri_strdup(text);
    if (!copy)
        return TSR_ERR_NOMEM;
    blank_non_finite_numbers(copy);
    tsr_status status = read_config(mapping, copy);
    free(copy);
    return status;
}
