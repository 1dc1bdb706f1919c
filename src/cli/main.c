#include <stdio.h>
#include <string.h>

#include "cli.h"

static const struct verb {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
} verbs[] = {
    {"layout", cli_layout, "show which rank holds what"},
    {"plan", cli_plan, "show the steps and bytes of a move, for any number of ranks"},
    {"run", cli_run, "move real data and verify every element"},
    {"infer", cli_infer, "choose the layouts of a matmul, an einsum or a chain of them"},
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
        fprintf(stream, "  %-8s%s\n", verb->name, verb->summary);
    fputs("\nFor example:\n"
          "  tessera plan --shape 8x8 --mesh 2x2 --from S0,S1 --to S1,S0\n\n"
          "`tessera VERB --help` lists a verb's flags; `tessera --version` gives the version.\n",
          stream);
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_help(stderr);
        return CLI_EXIT_USAGE;
    }
    if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help")) {
        print_help(stdout);
        return CLI_EXIT_OK;
    }
    if (!strcmp(argv[1], "--version")) {
        puts("tessera " CLI_VERSION);
        return CLI_EXIT_OK;
    }
    for (const struct verb *verb = verbs; verb->name; verb++)
        if (!strcmp(argv[1], verb->name))
            return verb->run(argc - 1, argv + 1);
    fprintf(stderr, "tessera: unknown verb \"%s\"; try `tessera --help`\n", argv[1]);
    return CLI_EXIT_USAGE;
}

int main(int argc, char **argv)
{
    const int exit_status = dispatch(argc, argv);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        fputs("tessera: cannot write the results\n", stderr);
        return CLI_EXIT_FAILED;
    }
    return exit_status;
}
