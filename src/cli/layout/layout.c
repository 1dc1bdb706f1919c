/* `tessera layout`. */
#include <stdio.h>

#include "cases/cases.h"
#include "cli.h"
#include "common/print.h"
#include "layout/shards.h"

static const flag flags[] = {
    {"--json", NULL, FLAG_SWITCH, 0, "print one line of JSON per case"},
    {0},
};

static const char usage[] =
    "Usage: tessera layout FILE [--json]\n"
    "       tessera layout --shape 10x8 --mesh 2x2 --placements S0,S1 [FLAGS]\n\n"
    "Draws which ranks hold which part of a tensor; for a move, before and after.\n"
    "FILE is a case file, or - for standard input.\n";

static void print_text(const char *name, const char *role, const shard_reader *reader)
{
    printf("%s%s: %s as ", name, role,
           format_shape(reader->ndim, tsr_layout_shape(reader->layout)).text);
    print_layout(reader->layout);
    fputs("\n\n", stdout);
    shards_draw(reader);
    shards_print_table(reader);
    putchar('\n');
}

static tsr_status show_case(const tsr_case *c, bool json)
{
    const bool is_move = !c->layout;
    if (is_move && case_require_move(c) != TSR_OK)
        return TSR_ERR_INVALID;
    shard_reader first;
    shard_reader second = {0};
    tsr_status status = shards_open(is_move ? c->move.from : c->layout, json, &first);
    if (status == TSR_OK && is_move)
        status = shards_open(c->move.to, json, &second);

    if (status == TSR_OK && json) {
        line_start(c->name);
        shards_print_json("shards", &first);
        if (is_move)
            shards_print_json("dst_shards", &second);
        status = line_end();
    } else if (status == TSR_OK) {
        print_text(c->name, is_move ? ", source" : "", &first);
        if (is_move)
            print_text(c->name, ", target", &second);
    }
    shards_close(&first);
    shards_close(&second);
    return status;
}

static int show_cases(const case_list *cases, bool json)
{
    int exit_status = CLI_EXIT_OK;
    for (size_t i = 0; i < cases->count; i++) {
        if (show_case(cases_at(cases, i), json) != TSR_OK) {
            print_refusal(json, cases_at(cases, i)->name, tsr_last_error());
            exit_status = CLI_EXIT_FAILED;
        }
    }
    return exit_status;
}

int cli_layout(int argc, char **argv)
{
    case_source source = {0};
    bool json = false;
    const flag_group groups[] = {{"A case in flags", layout_case_flags, &source},
                                 {"Its target, for a move", move_case_flags, &source},
                                 {"Output", flags, &json},
                                 {0}};
    int exit_status = CLI_EXIT_OK;
    if (!flags_parse(argc, argv, usage, groups, &source.path, &exit_status))
        return exit_status;
    case_list cases;
    if (cases_from_flags(&source, false, &cases) != TSR_OK)
        return flags_misuse(argv[0]);
    exit_status = cases_from_file(argv[0], &source, NULL, &cases);
    if (exit_status == CLI_EXIT_OK)
        exit_status = show_cases(&cases, json);
    cases_close(&cases);
    return exit_status;
}
