/* `tessera run`. */
#include <stdio.h>
#include <stdlib.h>

#include "cases/cases.h"
#include "cli.h"
#include "common/print.h"
#include "ranks/setup.h"
#include "run/job.h"

typedef struct run_flags {
    int32_t repeat;
    bool json;
    bool in_place;
} run_flags;

static const flag flags[] = {
    {"--json", NULL, FLAG_SWITCH, offsetof(run_flags, json), "print one line of JSON per case"},
    {"--repeat", "N", FLAG_COUNT, offsetof(run_flags, repeat),
     "time N more runs: the median of the slowest rank"},
    {"--in-place", NULL, FLAG_SWITCH, offsetof(run_flags, in_place),
     "use one buffer for each source and its target"},
    {0},
};

static const char usage[] =
    "Usage: tessera run FILE [FLAGS]\n"
    "       tessera run --shape 1024x1024 --mesh 2x2 --from S0,P --to S1,S0 [FLAGS]\n\n"
    "Fills each case's source, moves it and verifies every element of the target.\n"
    "FILE is a case file, or - for standard input.\n";

typedef struct session {
    run_flags flags;
    planning planning;
    setup setup;
    tsr_plan_opts plan_opts;
    case_list cases;
    /* The cases of the current launch. */
    size_t first;
    size_t end;
    /* Rank 0 alone touches these. */
    progress progress;
    size_t reported;
    size_t verified;
} session;

static void print_figures_json(const job *work)
{
    line_count("max_recv_bytes", (uint64_t)work->figures.recv_bytes);
    line_count("max_send_bytes", (uint64_t)work->figures.send_bytes);
    line_count("scratch_bytes", (uint64_t)work->figures.scratch_bytes);
    if (work->repeat > 0)
        line_value("us", json_real(work->median_us));
}

static void print_case_json(const session *s, const job *work, const job_case *c)
{
    line_start(c->given->name);
    line_value("ok", json_boolean(!c->is_wrong));
    line_value("collectives", plan_collectives(c->plan));
    print_figures_json(work);
    if (c->is_wrong)
        line_text("error", c->message ? c->message : "no memory");
    if (s->planning.batch) {
        line_open("batch", '{');
        print_figures_json(work);
        line_count("cases", work->live_count);
        line_value("collectives", plan_collectives(work->plan));
        line_close('}');
    }
    if (c->given->input) {
        line_key("output");
        values_print(c->move.to, c->move.to_dtype, &c->output);
    }
    if (line_end() != TSR_OK)
        print_failure("run", TSR_ERR_NOMEM);
}

static void print_steps(const tsr_plan *plan)
{
    if (tsr_plan_step_count(plan) == 0)
        fputs("no communication", stdout);
    for (int step = 0; step < tsr_plan_step_count(plan); step++)
        printf("%s%s", step ? " + " : "", tsr_step_kind_name(tsr_plan_step_kind(plan, step)));
}

static void print_figures(const job *work)
{
    print_steps(work->plan);
    printf(", %s to the busiest rank, %s of scratch", format_bytes(work->figures.recv_bytes).text,
           format_bytes(work->figures.scratch_bytes).text);
    if (work->repeat > 0)
        printf(", %.2f us", work->median_us);
}

static void print_case_text(const session *s, const job *work, const job_case *c)
{
    printf("%s: %s", c->given->name, c->is_wrong ? "WRONG" : "verified");
    if (!s->planning.batch) {
        fputs("; ", stdout);
        print_figures(work);
    }
    if (c->is_wrong && c->message)
        printf("\n  %s", c->message);
    if (c->given->input) {
        fputs("\n  output ", stdout);
        values_print(c->move.to, c->move.to_dtype, &c->output);
    }
    putchar('\n');
}

static void report(session *s, const job *work)
{
    progress_clear(&s->progress);
    for (const job_case *c = work->cases; c < work->cases + work->count; c++) {
        if (c->is_refused)
            print_refusal(s->flags.json, c->given->name, c->message ? c->message : "no memory");
        else if (s->flags.json)
            print_case_json(s, work, c);
        else
            print_case_text(s, work, c);
        s->verified += !c->is_refused && !c->is_wrong;
    }
    s->reported += work->count;
    if (s->planning.batch && !s->flags.json && work->live_count > 0) {
        printf("As one plan: ");
        print_figures(work);
        putchar('\n');
    }
    fflush(stdout);
}

static tsr_status run_job(session *s, team *ranks, size_t first, size_t count)
{
    progress silent = {0};
    job work = {.ranks = ranks,
                .storage = s->setup.storage,
                .plan_opts = s->plan_opts,
                .progress = ranks->rank == 0 ? &s->progress : &silent,
                .in_place = s->flags.in_place,
                .repeat = s->flags.repeat,
                .count = count,
                .cases = calloc(count, sizeof *work.cases)};
    if (!work.cases)
        return team_fail(ranks, tsr_fail(TSR_ERR_NOMEM, "no memory for %zu cases", count));
    for (size_t i = 0; i < count; i++)
        work.cases[i].given = cases_at(&s->cases, first + i);
    work.progress->job++;
    if (job_run(&work) == TSR_OK && ranks->rank == 0)
        report(s, &work);
    job_close(&work);
    free(work.cases);
    return team_status(ranks);
}

static tsr_status run_rank(team *ranks, void *user)
{
    session *s = user;
    const size_t step = s->planning.batch ? s->cases.count : 1;
    tsr_status status = TSR_OK;
    for (size_t first = s->first; status == TSR_OK && first < s->end; first += step)
        status = run_job(s, ranks, first, step);
    return status;
}

/* Extends the launch from `s->first`, and returns its number of threads. One set of threads serves
 * all cases, except that idle ones would disturb a timing. */
static int choose_launch(session *s)
{
    const int max_threads = s->setup.world.launcher->max_threads;
    const bool must_fit = max_threads && s->flags.repeat > 0 && !s->planning.batch;
    int size = 1;
    for (s->end = s->first; s->end < s->cases.count; s->end++) {
        const int needed = job_ranks_needed(cases_at(&s->cases, s->end));
        if (must_fit && s->end > s->first && needed != size)
            break;
        if (needed > size && needed <= max_threads)
            size = needed;
    }
    return size;
}

static int run_cases(session *s)
{
    const team *world = &s->setup.world;
    s->plan_opts = cases_plan_opts(&s->cases, &s->planning);
    s->setup.ranks_per_node = s->plan_opts.ranks_per_node;
    s->progress = progress_start(s->planning.batch ? 1 : s->cases.count);

    tsr_status status = TSR_OK;
    for (; status == TSR_OK && s->first < s->cases.count; s->first = s->end)
        status = setup_launch(&s->setup, choose_launch(s), run_rank, s);
    progress_clear(&s->progress);
    if (status != TSR_OK) {
        for (size_t i = s->reported; s->flags.json && world->rank == 0 && i < s->cases.count; i++)
            print_refusal(true, cases_at(&s->cases, i)->name, tsr_last_error());
        return setup_print_failure(&s->setup, "run", status);
    }
    if (world->rank == 0 && !s->flags.json && s->cases.count > 1)
        printf("%zu of %zu cases verified\n", s->verified, s->cases.count);
    return world->rank == 0 && s->verified < s->cases.count ? CLI_EXIT_FAILED : CLI_EXIT_OK;
}

int cli_run(int argc, char **argv)
{
    session s = {0};
    case_source source = {0};
    const flag_group groups[] = {{"A case in flags", layout_case_flags, &source},
                                 {"Its target and types", move_case_flags, &source},
                                 {"Planning", planning_flags, &s.planning},
                                 {"Running", setup_flags, &s.setup},
                                 {"Output", flags, &s.flags},
                                 {0}};
    int exit_status;
    if (!flags_parse(argc, argv, usage, groups, &source.path, &exit_status))
        return exit_status;
    if (setup_read(&s.setup) != TSR_OK || planning_check(&s.planning) != TSR_OK ||
        cases_from_flags(&source, true, &s.cases) != TSR_OK)
        return flags_misuse(argv[0]);

    const tsr_status status = team_open(&s.setup.world);
    if (status != TSR_OK) {
        exit_status = print_failure(argv[0], status);
    } else {
        exit_status = cases_from_file(argv[0], &source, &s.setup.world, &s.cases);
        if (exit_status == CLI_EXIT_OK)
            exit_status = run_cases(&s);
        team_close(&s.setup.world);
    }
    cases_close(&s.cases);
    return exit_status;
}
