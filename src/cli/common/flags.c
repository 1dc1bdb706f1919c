#include "common/flags.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/scan.h"
#include "cli.h"
#include "common/quantities.h"

tsr_status flags_blame(const char *name, tsr_status status)
{
    return status == TSR_OK ? TSR_OK : tsr_fail(status, "%s: %s", name, tsr_last_error());
}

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
    uint64_t bytes = 0;
    const bool valid = tsri_scan_bytes(text, &bytes);
    *out = bytes;
    return valid && bytes > 0;
}

static tsr_status set_value(const flag *f, const char *text, void *value)
{
    const char *wanted = NULL;
    if (f->kind == FLAG_TEXT) {
        *(const char **)value = text;
    } else if (f->kind == FLAG_BYTES) {
        if (!read_bytes(text, value))
            wanted = "a positive size such as 4096, 64K or 1.5G";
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
        if (!quantity_fraction(text, value) || *(double *)value < 0)
            wanted = "a fraction such as 0.05 or 5%";
    } else if (f->kind == FLAG_BYTE_RATE) {
        if (!quantity_byte_rate(text, value) || *(double *)value <= 0)
            wanted = "a positive rate such as 2e11 or 200GB/s";
    } else if (f->kind == FLAG_FLOP_RATE) {
        if (!quantity_flop_rate(text, value) || *(double *)value <= 0)
            wanted = "a positive rate such as 1e14 or 100TFLOP/s";
    } else if (!quantity_seconds(text, value) || *(double *)value <= 0) {
        wanted = "a positive number of seconds, or a time such as 30s, 5us or 10min";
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
    return flags_parse_operands(argc, argv, usage, groups, 1, operand, exit_status);
}

bool flags_parse_operands(int argc, char **argv, const char *usage, const flag_group *groups,
                          int most, const char **operands, int *exit_status)
{
    int given = operands[0] != NULL;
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
        else if (given == most)
            status = tsr_fail(TSR_ERR_INVALID, "\"%s\" follows \"%s\"; give only %s", word,
                              operands[most - 1], most == 1 ? "one" : "two");
        else
            operands[given++] = word;
        if (status != TSR_OK) {
            *exit_status = flags_misuse(argv[0]);
            return false;
        }
    }
    return true;
}
