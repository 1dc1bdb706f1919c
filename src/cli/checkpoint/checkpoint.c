/* `tessera checkpoint`, and its commands that only read. */
#include "checkpoint/checkpoint.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "checkpoint/bar.h"
#include "cli.h"
#include "common/flags.h"
#include "common/print.h"

enum {
    WIDEST_COLUMN = 64
};

checkpoint_totals checkpoint_add_up(const tsr_checkpoint *checkpoint)
{
    checkpoint_totals totals = {0};
    const char *file = "";
    const tsr_stored_tensor *tensor;
    while ((tensor = tsr_checkpoint_tensor(checkpoint, totals.tensors)) && !tensor->tied_to) {
        totals.tensors++;
        totals.unchecked += !tensor->has_checksum;
        totals.quantized += tensor->weight != NULL;
        totals.files += strcmp(file, tensor->file) != 0;
        totals.bytes += tensor->bytes;
        file = tensor->file;
    }
    return totals;
}

void checkpoint_print_totals(checkpoint_totals totals)
{
    printf("%zu tensor%s, %s in %zu file%s", totals.tensors, totals.tensors == 1 ? "" : "s",
           format_bytes((double)totals.bytes).text, totals.files, totals.files == 1 ? "" : "s");
    if (totals.quantized)
        printf(", with %zu quantised weight%s", totals.quantized, totals.quantized == 1 ? "" : "s");
}

/* A name comes from the file, and must not steer the terminal. */
static void print_name(const char *name, int width)
{
    for (const unsigned char *c = (const unsigned char *)name; *c; c++) {
        const bool is_control = *c < ' ' || *c == 0x7f || (*c == 0xc2 && c[1] && c[1] < 0xa0);
        c += is_control && *c == 0xc2;
        width -= is_control ? printf("\\x%02x", *c) : putchar(*c) >> 6 != 2;
    }
    printf("%*s", width > 0 ? width : 0, "");
}

/* Release it with tsr_text_free(). NULL if it is unknown. */
static char *scheme_of(const tsr_stored_weight *weight)
{
    char *text = NULL;
    return !weight->refusal && tsr_scheme_to_text(&weight->scheme, &text) == TSR_OK ? text : NULL;
}

static void print_weight(const tsr_stored_weight *weight)
{
    char *scheme = scheme_of(weight);
    if (scheme) {
        printf("  %s of %s", scheme, format_shape(weight->info.ndim, weight->info.shape).text);
    } else if (weight->refusal) {
        fputs("  unknown scheme: ", stdout);
        print_name(weight->refusal, 0);
    }
    tsr_text_free(scheme);
}

static void print_table(const tsr_checkpoint *checkpoint)
{
    const size_t count = tsr_checkpoint_tensor_count(checkpoint);
    int width = 0;
    for (size_t i = 0; i < count; i++) {
        const int length =
            (int)strnlen(tsr_checkpoint_tensor(checkpoint, i)->info.name, WIDEST_COLUMN);
        width = length > width ? length : width;
    }
    const char *heading = "";
    for (size_t i = 0; i < count; i++) {
        const tsr_stored_tensor *tensor = tsr_checkpoint_tensor(checkpoint, i);
        const tsr_tensor_info *info = &tensor->info;
        if (strcmp(heading, tensor->tied_to ? "tied" : tensor->file) != 0) {
            print_name(heading = tensor->tied_to ? "tied" : tensor->file, 0);
            puts(":");
        }
        fputs("  ", stdout);
        print_name(info->name, width);
        if (tensor->tied_to) {
            fputs("  = ", stdout);
            print_name(tensor->tied_to, 0);
            putchar('\n');
        } else {
            printf("  %-6s %-16s %11s", info->dtype ? tsr_dtype_name(info->dtype) : "?",
                   info->dtype ? format_shape(info->ndim, info->shape).text : "?",
                   format_bytes((double)tensor->bytes).text);
            if (tensor->weight)
                print_weight(tensor->weight);
            putchar('\n');
        }
    }
    const checkpoint_totals totals = checkpoint_add_up(checkpoint);
    checkpoint_print_totals(totals);
    if (tsr_checkpoint_extra_text(checkpoint))
        printf(", and %s of extra text",
               format_bytes((double)strlen(tsr_checkpoint_extra_text(checkpoint))).text);
    puts(!totals.unchecked                   ? ""
         : totals.unchecked < totals.tensors ? "; some have no checksum"
                                             : "; no checksums");
}

static tsr_status print_line(const tsr_stored_tensor *tensor)
{
    const tsr_tensor_info *info = &tensor->info;
    line_start(info->name);
    if (info->dtype) {
        line_text("dtype", tsr_dtype_name(info->dtype));
        line_open("shape", '[');
        for (int d = 0; d < info->ndim; d++)
            line_count(NULL, (uint64_t)info->shape[d]);
        line_close(']');
    }
    line_count("bytes", tensor->bytes);
    line_text("file", tensor->file);
    if (tensor->tied_to)
        line_text("tied_to", tensor->tied_to);
    if (tensor->weight) {
        char *scheme = scheme_of(tensor->weight);
        line_text("weight", tensor->weight->info.name);
        if (scheme || tensor->weight->refusal)
            line_text(scheme ? "scheme" : "refusal", scheme ? scheme : tensor->weight->refusal);
        tsr_text_free(scheme);
    }
    line_value("extra", json_boolean(tensor->is_extra));
    line_value("checksum", json_boolean(tensor->has_checksum));
    return line_end();
}

/* False if the command is to end with `*exit_status`. */
static bool read_path(int argc, char **argv, const char *usage, const flag_group *groups,
                      const char **path, int *exit_status)
{
    if (!flags_parse(argc, argv, usage, groups, path, exit_status))
        return false;
    if (!*path) {
        tsr_fail(TSR_ERR_INVALID, "name a checkpoint's folder or file");
        *exit_status = flags_misuse(argv[0]);
    }
    return *path != NULL;
}

typedef struct show_request {
    bool json;
    bool no_verify;
} show_request;

static int checkpoint_show(int argc, char **argv)
{
    static const flag flags[] = {
        {"--json", NULL, FLAG_SWITCH, offsetof(show_request, json),
         "print a line of JSON for each name"},
        {"--no-verify", NULL, FLAG_SWITCH, offsetof(show_request, no_verify),
         "ignore the headers' checksums"},
        {0},
    };
    static const char usage[] =
        "Usage: tessera checkpoint show PATH [FLAGS]\n\n"
        "Lists the tensors of a safetensors folder or file, from its headers.\n";
    show_request request = {0};
    const char *path = NULL;
    int exit_status = CLI_EXIT_OK;
    if (!read_path(argc, argv, usage, (flag_group[]){{"Flags", flags, &request}, {0}}, &path,
                   &exit_status))
        return exit_status;

    tsr_checkpoint *checkpoint;
    const tsr_checkpoint_opts opts = {sizeof opts, .no_verify = request.no_verify};
    tsr_status status = tsr_checkpoint_open(path, &opts, &checkpoint);
    if (status == TSR_OK && !request.json)
        print_table(checkpoint);
    for (size_t i = 0;
         request.json && status == TSR_OK && i < tsr_checkpoint_tensor_count(checkpoint); i++)
        status = print_line(tsr_checkpoint_tensor(checkpoint, i));
    tsr_checkpoint_close(checkpoint);
    return status == TSR_OK ? CLI_EXIT_OK : print_failure(argv[0], status);
}

static int checkpoint_verify(int argc, char **argv)
{
    static const char usage[] =
        "Usage: tessera checkpoint verify PATH\n\n"
        "Reads a whole checkpoint, and compares each tensor with its checksum.\n"
        "Exits with 1 if it is damaged or incomplete, and 2 if it could not do what was asked.\n";
    const char *path = NULL;
    int exit_status = CLI_EXIT_OK;
    if (!read_path(argc, argv, usage, (flag_group[]){{0}}, &path, &exit_status))
        return exit_status;

    tsr_checkpoint *checkpoint;
    bar progress = bar_start("verifying");
    tsr_status status = tsr_checkpoint_open(path, NULL, &checkpoint);
    if (status == TSR_OK)
        status = tsr_checkpoint_verify(checkpoint, bar_show, &progress);
    bar_clear(&progress);
    const checkpoint_totals totals = checkpoint_add_up(checkpoint);
    tsr_checkpoint_close(checkpoint);
    if (status != TSR_OK) {
        exit_status = print_failure(argv[0], status);
        const bool is_damage = status == TSR_ERR_INVALID || status == TSR_ERR_SYSTEM;
        return is_damage && access(path, R_OK) == 0 ? CLI_EXIT_FAILED : exit_status;
    }
    fputs(totals.unchecked ? "read " : "verified ", stdout);
    checkpoint_print_totals(totals);
    if (totals.unchecked)
        printf("; %zu had no checksum, so a changed value would not show", totals.unchecked);
    putchar('\n');
    return CLI_EXIT_OK;
}

static const struct command {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
} commands[] = {
    {"show", checkpoint_show, "list its tensors"},
    {"verify", checkpoint_verify, "read it all, and check it against its checksums"},
    {"convert", checkpoint_convert,
     "save it anew, with a mapping, a dtype, a scheme or a file size"},
    {NULL, NULL, NULL},
};

int cli_checkpoint(int argc, char **argv)
{
    const char *word = argc > 1 ? argv[1] : "";
    for (const struct command *command = commands; command->name; command++) {
        if (strcmp(word, command->name) == 0) {
            char name[32];
            snprintf(name, sizeof name, "checkpoint %s", command->name);
            argv[1] = name;
            return command->run(argc - 1, argv + 1);
        }
    }
    if (strcmp(word, "--help") != 0 && strcmp(word, "-h") != 0) {
        tsr_fail(TSR_ERR_INVALID, "say show, verify or convert%s%s%s", *word ? ", not \"" : "",
                 word, *word ? "\"" : "");
        return flags_misuse(argv[0]);
    }
    puts("Usage: tessera checkpoint COMMAND PATH [FLAGS]\n\n"
         "Works on a safetensors folder or file, in bounded memory.\n");
    for (const struct command *command = commands; command->name; command++)
        printf("  %-9s%s\n", command->name, command->summary);
    puts("\n`tessera checkpoint COMMAND --help` lists a command's flags.");
    return CLI_EXIT_OK;
}
