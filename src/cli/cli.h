/* The verbs of the `tessera` program. Each gets its own name as argv[0] and returns the exit
 * status. */
#ifndef CLI_CLI_H
#define CLI_CLI_H

enum {
    CLI_EXIT_OK = 0,
    CLI_EXIT_FAILED = 1, /* A case was refused or came out wrong. */
    CLI_EXIT_USAGE = 2
};

int cli_infer(int argc, char **argv);
int cli_bench(int argc, char **argv);
int cli_bench_check(int argc, char **argv);
int cli_layout(int argc, char **argv);
int cli_plan(int argc, char **argv);
int cli_run(int argc, char **argv);
int cli_trace(int argc, char **argv);
int cli_tune(int argc, char **argv);

#endif
