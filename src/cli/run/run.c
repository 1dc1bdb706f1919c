/* `tessera run`. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cases/cases.h"
#include "cli.h"
#include "common/print.h"
#include "run/job.h"

typedef struct run_flags {
    const char *backend;
    const char *device;
    const char *buffers;
    const char *trace;
    double timeout;
    size_t max_message;
    int32_t repeat;
    bool no_peer_memory;
    bool cuda_ipc;
    bool json;
} run_flags;

static const flag flags[] = {
    {"--backend", "NAME", FLAG_TEXT, offsetof(run_flags, backend),
     "local (threads, the default), or mpi or nccl under mpirun"},
    {"--device", "NAME", FLAG_TEXT, offsetof(run_flags, device), "cpu (the default) or cuda"},
    {"--buffers", "KIND", FLAG_TEXT, offsetof(run_flags, buffers),
     "user (malloc, the default) or shared (Tessera's allocator)"},
    {"--repeat", "N", FLAG_COUNT, offsetof(run_flags, repeat),
     "time N more runs: the median of the slowest rank"},
    {"--timeout", "SECONDS", FLAG_SECONDS, offsetof(run_flags, timeout),
     "the longest wait for another rank; 600 by default"},
    {"--trace", "DIR", FLAG_TEXT, offsetof(run_flags, trace),
     "write each rank's flight recorder to DIR/rank_N.json"},
    {"--no-peer-memory", NULL, FLAG_SWITCH, offsetof(run_flags, no_peer_memory),
     "use the back end between processes on one host too"},
    {"--cuda-ipc", NULL, FLAG_SWITCH, offsetof(run_flags, cuda_ipc),
     "let processes on one host read each other's GPU memory"},
    {"--max-message", "BYTES", FLAG_BYTES, offsetof(run_flags, max_message),
     "split longer messages"},
    {"--json", NULL, FLAG_SWITCH, offsetof(run_flags, json), "print one line of JSON per case"},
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
    const storage *storage;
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

static json_t *figures_json(const job *work)
{
    json_t *figures = json_pack("{sIsIsI}", "max_recv_bytes", (json_int_t)work->figures.recv_bytes,
                                "max_send_bytes", (json_int_t)work->figures.send_bytes,
                                "scratch_bytes", (json_int_t)work->figures.scratch_bytes);
    if (work->repeat > 0)
        json_object_set_new(figures, "us", json_real(work->median_us));
    return figures;
}

static void print_case_json(const session *s, const job *work, const job_case *c)
{
    print_line_start(c->given->name);
    print_members(
        json_pack("{sbso}", "ok", !c->is_wrong, "collectives", plan_collectives(c->plan)));
    print_members(figures_json(work));
    if (c->is_wrong)
        print_members(json_pack("{ss?}", "error", c->message));
    if (s->planning.batch) {
        json_t *batch = figures_json(work);
        json_object_set_new(batch, "cases", json_integer((json_int_t)work->live_count));
        json_object_set_new(batch, "collectives", plan_collectives(work->plan));
        print_members(json_pack("{so}", "batch", batch));
    }
    if (c->given->input) {
        fputs(",\"output\":", stdout);
        values_print(c->move.to, c->move.to_dtype, &c->output);
    }
    print_line_end();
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
    printf(", %s to the busiest rank, %s of scratch",
           format_bytes((double)work->figures.recv_bytes).text,
           format_bytes((double)work->figures.scratch_bytes).text);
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
                .storage = s->storage,
                .plan_opts = s->plan_opts,
                .progress = ranks->rank == 0 ? &s->progress : &silent,
                .repeat = s->flags.repeat,
                .count = count,
                .cases = calloc(count, sizeof *work.cases)};
    if (!work.cases)
        return tsr_fail(TSR_ERR_NOMEM, "no memory for %zu cases", count);
    for (size_t i = 0; i < count; i++)
        work.cases[i].given = cases_at(&s->cases, first + i);
    work.progress->job++;
    if (job_run(&work) != TSR_OK)
        tsr_context_abort(ranks->context, ranks->message);
    else if (ranks->rank == 0)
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
    if (s->storage->open)
        status = s->storage->open(ranks->context, s->flags.backend ? s->flags.backend : "local",
                                  s->flags.cuda_ipc);
    for (size_t first = s->first; status == TSR_OK && first < s->end; first += step)
        status = run_job(s, ranks, first, step);
    const tsr_status dumped =
        s->flags.trace ? tsr_context_dump_trace(ranks->context, NULL) : TSR_OK;
    return team_fail(ranks, status == TSR_OK ? dumped : status);
}

/* Extends the launch from `s->first`, and returns its size. One set of threads serves all cases,
 * except that idle ones would disturb a timing. */
static int choose_launch(session *s, const team *world)
{
    const int max_threads = world->launcher->max_threads;
    const bool must_fit = max_threads && s->flags.repeat > 0 && !s->planning.batch;
    int size = 1;
    for (s->end = s->first; s->end < s->cases.count; s->end++) {
        const int needed = job_ranks_needed(cases_at(&s->cases, s->end));
        if (must_fit && s->end > s->first && needed != size)
            break;
        if (needed > size && needed <= max_threads)
            size = needed;
    }
    return max_threads ? size : world->size;
}

static int run_cases(session *s, team *world)
{
    tsr_context_opts opts = TSR_CONTEXT_OPTS_INIT;
    opts.timeout_seconds = s->flags.timeout;
    opts.max_message_bytes = s->flags.max_message;
    opts.no_peer_memory = s->flags.no_peer_memory;
    opts.trace_dir = s->flags.trace;
    s->plan_opts = cases_plan_opts(&s->cases, &s->planning);
    opts.ranks_per_node = s->plan_opts.ranks_per_node;
    s->progress = progress_start(s->planning.batch ? 1 : s->cases.count);

    tsr_status status = TSR_OK;
    for (; status == TSR_OK && s->first < s->cases.count; s->first = s->end)
        status = world->launcher->launch(world, choose_launch(s, world), &opts, run_rank, s);
    progress_clear(&s->progress);
    if (status != TSR_OK) {
        for (size_t i = s->reported; s->flags.json && world->rank == 0 && i < s->cases.count; i++)
            print_refusal(true, cases_at(&s->cases, i)->name, tsr_last_error());
        return print_failure("run");
    }
    if (world->rank == 0 && !s->flags.json && s->cases.count > 1)
        printf("%zu of %zu cases verified\n", s->verified, s->cases.count);
    return world->rank == 0 && s->verified < s->cases.count ? CLI_EXIT_FAILED : CLI_EXIT_OK;
}

static tsr_status choose_storage(session *s)
{
    const bool nccl = s->flags.backend && !strcmp(s->flags.backend, "nccl");
    const char *device = !s->flags.device && nccl ? "cuda" : s->flags.device;
    const tsr_status status = storage_find(device, s->flags.buffers, &s->storage);
    if (status == TSR_OK && s->storage->memory != TSR_MEMORY_CUDA && (nccl || s->flags.cuda_ipc))
        return tsr_fail(TSR_ERR_INVALID, "%s needs --device cuda",
                        nccl ? "--backend nccl" : "--cuda-ipc");
    return status;
}

int cli_run(int argc, char **argv)
{
    session s = {0};
    case_source source = {0};
    const flag_group groups[] = {{"A case in flags", layout_case_flags, &source},
                                 {"Its target and types", move_case_flags, &source},
                                 {"Planning", planning_flags, &s.planning},
                                 {"Running", flags, &s.flags},
                                 {0}};
    int exit_status;
    if (!flags_parse(argc, argv, usage, groups, &source.path, &exit_status))
        return exit_status;
    team world;
    if (team_init(s.flags.backend, s.flags.timeout, &world) != TSR_OK ||
        choose_storage(&s) != TSR_OK || cases_from_flags(&source, true, &s.cases) != TSR_OK)
        return flags_misuse(argv[0]);

    if (team_open(&world) != TSR_OK) {
        exit_status = print_failure(argv[0]);
    } else {
        if (cases_from_file(&source, &world, &s.cases) == TSR_OK)
            exit_status = run_cases(&s, &world);
        else
            exit_status = world.rank == 0 ? print_failure(argv[0]) : CLI_EXIT_FAILED;
        team_close(&world);
    }
    cases_close(&s.cases);
    return exit_status;
}
