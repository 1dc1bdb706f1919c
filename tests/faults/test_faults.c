/* Plays every fault on one transport, then judges the errors and the trace.
 * Usage: test_faults threads|peers|callbacks|notices, or test_faults peers|wire MPIRUN MPI_RANKS */
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/integer.h"
#include "faults/faults.h"
#include "faults/notices.h"
#include "faults/sockets.h"
#include "support/directory.h"
#include "support/table.h"

static struct {
    const char *name;
    bool peer_memory;
    reach reach;
    char **mpi; /* The launcher and the program; NULL for none. */
    test_path root;
} transport;

typedef struct player {
    const fault *fault;
    tsr_context_opts opts;
    int rank;
    tsr_context *context;
    const sockets *sockets;
} player;

static tsr_status make_context(const tsr_context_opts *opts, void *user, tsr_context **out)
{
    const player *p = user;
    *out = p->context;
    if (p->context)
        return TSR_OK;
    tsr_transport callbacks = sockets_transport(p->sockets, p->rank, transport.peer_memory);
    if (transport.reach == NOTICES)
        notices_add(&callbacks);
    return tsr_context_create(&callbacks, opts, out);
}

static void *play(void *user)
{
    player *p = user;
    fault_play(p->fault, &p->opts, p->rank, make_context, p);
    return NULL;
}

static void play_on_threads(const fault *f, tsr_context_opts opts)
{
    tsr_context *contexts[RANKS];
    player players[RANKS];
    pthread_t threads[RANKS];
    assert_ok(tsr_context_create_threads(RANKS, &opts, contexts));
    for (int rank = 0; rank < RANKS; rank++) {
        players[rank] = (player){f, opts, rank, contexts[rank], NULL};
        assert_int_equal(pthread_create(&threads[rank], NULL, play, &players[rank]), 0);
    }
    for (int rank = 0; rank < RANKS; rank++)
        pthread_join(threads[rank], NULL);
}

static void play_on_processes(const fault *f, tsr_context_opts opts)
{
    sockets all;
    pid_t children[RANKS];
    assert_true(sockets_open(RANKS, &all) && notices_open());
    for (int rank = 0; rank < RANKS; rank++) {
        assert_true((children[rank] = fork()) >= 0);
        if (children[rank] == 0) {
            /* No socket is closed, as none is by a host that has crashed. */
            alarm(4 * (unsigned)LONG_TIMEOUT_SECONDS);
            play(&(player){f, opts, rank, NULL, &all});
            _exit(f->recoverable && notices_sent() > 0); /* A context that lives sends none. */
        }
    }
    for (int rank = 0; rank < RANKS; rank++) {
        int status;
        assert_int_equal(waitpid(children[rank], &status, 0), children[rank]);
        assert_int_equal(status, f->kills && rank == CULPRIT ? SIGKILL : 0);
    }
    sockets_keep(&all, -1);
    notices_close();
}

/* One launch plays many faults, so it also shows that a failed context spoils no later one. */
static bool play_on_mpi(const fault *first, const fault *end)
{
    const char *command[64] = {
        transport.mpi[0], "--enable-recovery", "--timeout",   "200", "-n", "4",
        transport.mpi[1], transport.root.text, transport.name};
    for (const char **next = &command[9]; first < end; first++)
        *next++ = first->name;
    pid_t child = fork();
    if (child == 0) {
        execvp(command[0], (char **)command);
        _exit(127);
    }
    int status;
    return child > 0 && waitpid(child, &status, 0) == child && (status == 0 || end[-1].kills);
}

static bool names_culprit(const char *message)
{
    return strstr(message, "rank 2") || strstr(message, "ranks 2") || strstr(message, ", 2");
}

/* With peer memory or notices, a rank may hear of the error from another before it meets it itself.
 */
static void judge_errors(const fault *f, const shared_results *results, double timeout)
{
    expectation wanted = fault_expectation(f, transport.reach);
    for (int rank = 0; rank < RANKS; rank++) {
        const outcome *got = &results->ranks[rank];
        if (*got->problem || got->finished == (f->kills && rank == CULPRIT))
            fail_msg("rank %d did not end as it should: %s", rank, got->problem);
        if (rank == CULPRIT) {
            assert_true(!f->recoverable || got->status != TSR_OK);
            continue;
        }
        if (f->chained && transport.reach == MESSAGES_ALONE) { /* It knows only whom it awaits. */
            assert_int_equal(got->status, TSR_ERR_TIMEOUT);
            continue;
        }
        /* What the culprit posted before it stopped may be all that a rank needed. */
        if (got->status == TSR_OK && f->half_done && !transport.peer_memory)
            continue;
        bool relayed =
            transport.reach != MESSAGES_ALONE && !f->recoverable && got->status == TSR_ERR_PEER;
        bool allowed =
            got->status == wanted.status || got->status == wanted.other_status || relayed;
        if (got->status == TSR_OK || !allowed || !strstr(got->message, wanted.fragment) ||
            !names_culprit(got->message))
            fail_msg("rank %d: %s: %s", rank, tsr_status_name(got->status), got->message);
        double limit = wanted.status == TSR_ERR_TIMEOUT ? timeout + 10 : timeout / 3;
        if (got->seconds > limit || (got->status == TSR_ERR_TIMEOUT && got->seconds < timeout))
            fail_msg("rank %d took %g s", rank, got->seconds);
    }
}

static void judge_trace(const fault *f, const char *directory)
{
    tsr_trace *trace;
    char *text;
    assert_ok(tsr_trace_load(directory, &trace));
    assert_ok(tsr_trace_to_text(trace, &text));
    if (!strstr(text, "Look at rank 2:\n") || !strstr(text, f->diagnosis) ||
        (strstr(text, " where ") && !strstr(f->diagnosis, "2 issued")))
        fail_msg("%s", text);
    tsr_text_free(text);
    tsr_trace_destroy(trace);
}

static void check_fault(void **state)
{
    const fault *f = *state;
    test_path directory = test_join(transport.root.text, f->name);
    tsr_context_opts opts = fault_options(f, transport.reach, directory.text);
    if (transport.mpi && f->kills)
        assert_true(play_on_mpi(f, f + 1));
    else if (strcmp(transport.name, "threads") == 0)
        play_on_threads(f, opts);
    else if (!transport.mpi)
        play_on_processes(f, opts);
    shared_results *results = results_map(directory.text);
    assert_non_null(results);
    judge_errors(f, results, opts.timeout_seconds);
    munmap(results, sizeof *results);
    judge_trace(f, directory.text);
}

int main(int argc, char **argv)
{
    if (argc != 2 && argc != 4)
        return 2;
    transport.name = argv[1];
    transport.peer_memory = strcmp(argv[1], "threads") == 0 || strcmp(argv[1], "peers") == 0;
    transport.reach = transport.peer_memory               ? PEER_MEMORY
                      : strcmp(argv[1], "callbacks") == 0 ? MESSAGES_ALONE
                                                          : NOTICES;
    transport.mpi = argc == 4 ? &argv[2] : NULL;
    transport.root = test_make_directory();
    size_t survivable = 0;
    for (size_t i = 0; i < fault_count; i++) {
        (void)mkdir(test_join(transport.root.text, faults[i].name).text, 0700);
        survivable += !faults[i].kills;
    }
    /* Where Open MPI's own segments go, which a killed rank would leave behind. */
    setenv("OMPI_MCA_btl_vader_backing_directory", transport.root.text, 1);
    int failures = transport.mpi && !play_on_mpi(faults, faults + survivable);
    size_t count = strcmp(argv[1], "threads") == 0 ? survivable : fault_count;
    failures += run_rows(argv[1], faults, count, sizeof *faults, check_fault);
    test_remove_directory(transport.root.text);
    return failures;
}
