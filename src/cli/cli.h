/* The verbs of the `tessera` program. Each gets its own name as argv[0] and returns the exit
 * status. */
#ifndef CLI_CLI_H
#define CLI_CLI_H

enum {
    CLI_EXIT_OK = 0,
    CLI_EXIT_FAILED = 1, /* The answer is no: a refused case, a wrong result, a lost rank. */
    CLI_EXIT_TROUBLE = 2 /* There is no answer: a bad command line, an unusable file or device. */
};

int cli_layout(int argc, char **argv);
int cli_plan(int argc, char **argv);
int cli_run(int argc, char **argv);
int cli_infer(int argc, char **argv);
int cli_checkpoint(int argc, char **argv);
int cli_trace(int argc, char **argv);
int cli_bench(int argc, char **argv);
int cli_bench_check(int argc, char **argv);
int cli_tune(int argc, char **argv);

#endif
