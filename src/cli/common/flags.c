#include "common/flags.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cli.h"

int flags_misuse(const char *verb)
{
    fprintf(stderr, "tessera %s: %s\nTry `tessera %s --help`.\n", verb, tsr_last_error(), verb);
    return CLI_EXIT_TROUBLE;
}

static void print_help(const char *usage, const flag_group *groups)
{
    fputs(usage, stdout);
    for (; groups->title; groups++) {
        printf("\n%s:\n", groups->title);
        for (const flag *f = groups->flags; f->name; f++) {
            const int width = printf("  %s %s", f->name, f->value_name ? f->value_name : "");
            printf("%*s%s\n", width < 26 ? 26 - width : 1, "", f->help);
        }
    }
}

/* Reads a positive whole number and returns what follows it; NULL if there is none. */
static const char *read_positive(const char *text, unsigned long long *out)
{
    char *end;
    errno = 0;
    *out = strtoull(text, &end, 10);
    return isdigit((unsigned char)text[0]) && errno == 0 && *out > 0 ? end : NULL;
}

static bool read_bytes(const char *text, size_t *out)
{
    static const char units[] = "KMGT";
    unsigned long long count;
    const char *rest = read_positive(text, &count);
    if (!rest)
        return false;
    const char *unit = *rest ? strchr(units, toupper((unsigned char)*rest)) : NULL;
    const int shift = unit ? 10 * (int)(unit - units + 1) : 0;
    rest += unit != NULL;
    *out = (size_t)count << shift;
    return count <= SIZE_MAX >> shift &&
           (!*rest || !strcasecmp(rest, "B") || (unit && !strcasecmp(rest, "iB")));
}

static tsr_status set_value(const flag *f, const char *text, void *value)
{
    const char *wanted = NULL;
    if (f->kind == FLAG_TEXT) {
        *(const char **)value = text;
    } else if (f->kind == FLAG_BYTES) {
        if (!read_bytes(text, value))
            wanted = "a positive size such as 4096, 64K or 16M";
    } else if (f->kind == FLAG_WHOLE && !strcmp(text, "0")) {
        *(int32_t *)value = 0;
    } else if (f->kind == FLAG_COUNT || f->kind == FLAG_WHOLE) {
        unsigned long long count;
        const char *rest = read_positive(text, &count);
        *(int32_t *)value = (int32_t)count;
        if (!rest || *rest || count > INT32_MAX)
            wanted = f->kind == FLAG_WHOLE ? "a whole number below 2^31"
                                           : "a positive whole number below 2^31";
    } else if (f->kind == FLAG_FRACTION) {
        char *rest;
        const double fraction = *(double *)value = strtod(text, &rest);
        if (*rest || rest == text || !isfinite(fraction) || fraction < 0)
            wanted = "a fraction such as 0.05";
    } else {
        char *rest;
        const double seconds = *(double *)value = strtod(text, &rest);
        if (*rest || !isfinite(seconds) || seconds <= 0)
            wanted = f->kind == FLAG_RATE ? "a positive number such as 2e11"
                                          : "a positive number of seconds";
    }
    return wanted ? tsr_fail(TSR_ERR_INVALID, "%s needs %s, not \"%s\"", f->name, wanted, text)
                  : TSR_OK;
}

static bool is_named(const flag *f, const char *word, size_t length)
{
    const char *second = strchr(f->name, ' ');
    const char *name = second && word[1] == '-' ? second + 1 : f->name;
    return strcspn(name, ",") == length && strncmp(name, word, length) == 0;
}

/* Reads the flag at `*cursor`, and steps over its value. */
static tsr_status read_flag(const flag_group *groups, char ***cursor)
{
    const char *word = **cursor;
    const bool is_short = word[1] != '-';
    const size_t length = is_short ? 2 : strcspn(word, "=");
    for (; groups->title; groups++) {
        for (const flag *f = groups->flags; f->name; f++) {
            if (!is_named(f, word, length))
                continue;
            void *value = (char *)groups->values + f->offset;
            if (f->kind == FLAG_SWITCH) {
                *(bool *)value = true;
                return word[length] ? tsr_fail(TSR_ERR_INVALID, "%s takes no value", f->name)
                                    : TSR_OK;
            }
            const char *text = word[length] ? word + length + (word[length] == '=') : *++*cursor;
            if (!text || !strncmp(text, "--", 2))
                return tsr_fail(TSR_ERR_INVALID, "%s needs a value: %s", f->name, f->value_name);
            return set_value(f, text, value);
        }
    }
    return tsr_fail(TSR_ERR_INVALID, "unknown flag %.*s", (int)strcspn(word, "="), word);
}

bool flags_parse(int argc, char **argv, const char *usage, const flag_group *groups,
                 const char **operand, int *exit_status)
{
    bool flags_ended = false;
    for (char **cursor = argv + 1; cursor < argv + argc; cursor++) {
        const char *word = *cursor;
        tsr_status status = TSR_OK;
        const bool is_flag = !flags_ended && word[0] == '-' && word[1];
        if (is_flag && (!strcmp(word, "--help") || !strcmp(word, "-h"))) {
            print_help(usage, groups);
            *exit_status = CLI_EXIT_OK;
            return false;
        }
        if (is_flag && !strcmp(word, "--"))
            flags_ended = true;
        else if (is_flag)
            status = read_flag(groups, &cursor);
        else if (*operand)
            status =
                tsr_fail(TSR_ERR_INVALID, "\"%s\" follows \"%s\"; give only one", word, *operand);
        else
            *operand = word;
        if (status != TSR_OK) {
            *exit_status = flags_misuse(argv[0]);
            return false;
        }
    }
    return true;
}
