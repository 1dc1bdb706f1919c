#include <fcntl.h>
#include <locale.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <tessera/base.h>

#include "cli.h"

static const struct verb {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
} verbs[] = {
    {"layout", cli_layout, "show which rank holds what"},
    {"plan", cli_plan, "show the steps and bytes of a move, for any number of ranks"},
    {"run", cli_run, "move real data and verify every element"},
    {"infer", cli_infer, "choose the layouts of a matmul, an einsum or a whole model"},
    {"checkpoint", cli_checkpoint, "show, verify or convert a safetensors checkpoint"},
    {"trace", cli_trace, "say which rank caused a hang or a mismatch"},
    {"bench", cli_bench, "time a collective over a range of sizes, or check such results"},
    {"tune", cli_tune, "find the fastest algorithms on this cluster and save them"},
    {NULL, NULL, NULL},
};

static void print_help(FILE *stream)
{
    fputs("Usage: tessera VERB [FILE] [FLAGS]\n\nShards and reshards distributed tensors.\n\n",
          stream);
    for (const struct verb *verb = verbs; verb->name; verb++)
        fprintf(stream, "  %-12s%s\n", verb->name, verb->summary);
    fputs("\nFor example:\n"
          "  tessera plan --shape 8x8 --mesh 2x2 --from S0,S1 --to S1,S0\n\n"
          "`tessera VERB --help` lists a verb's flags; `tessera --version` gives the version.\n",
          stream);
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_help(stderr);
        return CLI_EXIT_TROUBLE;
    }
    if (argc > 2 && !strcmp(argv[1], "help"))
        return dispatch(3, (char *[]){argv[0], argv[2], "--help", NULL});
    if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help")) {
        print_help(stdout);
        return CLI_EXIT_OK;
    }
    if (!strcmp(argv[1], "--version")) {
        printf("tessera %d.%d.%d\n", TSR_VERSION_MAJOR, TSR_VERSION_MINOR, TSR_VERSION_PATCH);
        return CLI_EXIT_OK;
    }
    for (const struct verb *verb = verbs; verb->name; verb++)
        if (!strcmp(argv[1], verb->name))
            return verb->run(argc - 1, argv + 1);
    fprintf(stderr, "tessera: unknown verb \"%s\"; try `tessera --help`\n", argv[1]);
    return CLI_EXIT_TROUBLE;
}

int main(int argc, char **argv)
{
    (void)setlocale(LC_CTYPE, "C.UTF-8"); /* Names are UTF-8, whatever the user's locale is. */
    /* If standard output is closed, the next file to be opened would get the results. */
    const bool is_open = fcntl(STDOUT_FILENO, F_GETFD) != -1;
    const int exit_status = is_open ? dispatch(argc, argv) : CLI_EXIT_TROUBLE;
    if (!is_open || fflush(stdout) != 0 || ferror(stdout)) {
        fputs("tessera: cannot write to standard output\n", stderr);
        return CLI_EXIT_TROUBLE;
    }
    return exit_status;
}
