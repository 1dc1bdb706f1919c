/* Command lines, described by tables that also give the help text. */
#ifndef CLI_FLAGS_H
#define CLI_FLAGS_H

#include <tessera/base.h>

typedef enum flag_kind {
    FLAG_SWITCH,    /* bool */
    FLAG_TEXT,      /* const char * */
    FLAG_COUNT,     /* int32_t, positive */
    FLAG_WHOLE,     /* int32_t, positive or zero */
    FLAG_FRACTION,  /* double, positive or zero */
    FLAG_BYTES,     /* size_t, positive, with an optional unit */
    FLAG_BYTE_RATE, /* double, positive */
    FLAG_FLOP_RATE, /* double, positive */
    FLAG_SECONDS    /* double, positive */
} flag_kind;

typedef struct flag {
    const char *name; /* With its dashes, or two as "-b, --minbytes". NULL ends a table. */
    const char *value_name;
    flag_kind kind;
    size_t offset; /* Of the value, in its group's struct. */
    const char *help;
} flag;

typedef struct flag_group {
    const char *title; /* NULL ends a list. */
    const flag *flags;
    void *values;
} flag_group;

/* Reads `--flag VALUE`, `--flag=VALUE`, `-fVALUE` and at most one operand, which may follow `--`.
 * Returns false if the verb is to end with `*exit_status`, because it has printed its help or a
 * usage error. */
bool flags_parse(int argc, char **argv, const char *usage, const flag_group *groups,
                 const char **operand, int *exit_status);

/* The same for up to `most` operands, one or two, which are NULL to begin with. */
bool flags_parse_operands(int argc, char **argv, const char *usage, const flag_group *groups,
                          int most, const char **operands, int *exit_status);

/* Returns `status`. If that is a failure, its message gains the flag's name. */
tsr_status flags_blame(const char *name, tsr_status status);

/* Prints the last error as a misuse of `verb`, and returns CLI_EXIT_TROUBLE. */
int flags_misuse(const char *verb);

#endif
