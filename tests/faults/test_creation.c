/* One process fails to create its context, and the others hear of it with no deadline passing. The
 * transport has no `close`, so that, as with MPI, it tells them nothing itself. */
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/status.h"
#include "faults/sockets.h"
#include "support/allocations.h"
#include "support/table.h"

enum {
    RANKS = 3,
    CULPRIT = 1,
    DEADLINE_SECONDS = 10
};

typedef struct setup {
    const char *name;
    bool only_all_gather;
    bool no_peer_memory;
} setup;

static const setup setups[] = {
    {.name = "callbacks and peer memory"},
    {"callbacks alone", .no_peer_memory = true},
    {"all_gather and peer memory", .only_all_gather = true},
};

typedef struct attempt {
    const setup *setup;
    tsr_context_opts opts; /* The culprit's. */
    bool gives_no_out;
    bool all_are_guilty;
    const char *reason; /* Part of the message, should it fail. */
} attempt;

static attempt sound_attempt(const setup *s)
{
    return (attempt){.setup = s,
                     .opts = {.struct_size = sizeof(tsr_context_opts),
                              .timeout_seconds = DEADLINE_SECONDS,
                              .no_peer_memory = s->no_peer_memory}};
}

static tsr_status create(const sockets *all, int rank, const attempt *a)
{
    tsr_context *context = NULL;
    tsr_transport transport = sockets_transport(all, rank, a->setup->only_all_gather);
    transport.close = NULL;
    tsr_status status = tsr_context_create(&transport, &a->opts, a->gives_no_out ? NULL : &context);
    tsr_context_destroy(context);
    return status;
}

/* Exits with its status, or with -1 if the message lacks the culprit or its reason. */
static void be_other_rank(const sockets *all, int rank, const attempt *culprits)
{
    spare_this_thread();
    alarm(2 * DEADLINE_SECONDS); /* An all_gather has no deadline. */
    attempt own = culprits->all_are_guilty ? *culprits : sound_attempt(culprits->setup);
    tsr_status status = create(all, rank, &own);
    bool explained = strstr(tsr_last_error(), culprits->reason) &&
                     (culprits->all_are_guilty || strstr(tsr_last_error(), "rank 1 "));
    _exit(status == TSR_OK || explained ? (int)status : -1);
}

static tsr_status play(void *user)
{
    const attempt *a = user;
    sockets all;
    assert_true(sockets_open(RANKS, &all));
    for (int rank = 0; rank < RANKS; rank++) {
        pid_t child = rank == CULPRIT ? 1 : fork();
        assert_true(child >= 0);
        if (child == 0)
            be_other_rank(&all, rank, a);
    }
    tsr_status status = create(&all, CULPRIT, a);
    tsr_status expected = status == TSR_OK || a->all_are_guilty ? status : TSR_ERR_PEER;
    for (int ended; wait(&ended) > 0;) {
        assert_true(WIFEXITED(ended));
        assert_int_equal(WEXITSTATUS(ended), expected);
    }
    sockets_keep(&all, -1);
    return status;
}

static void check_setup(void **state)
{
    attempt a = sound_attempt(*state);
    a.reason = "cannot allocate";
    assert_survives_each_failed_allocation(play, &a);

    a.reason = "out is NULL";
    a.gives_no_out = true;
    assert_refused(play(&a), TSR_ERR_INVALID, a.reason);

    a = sound_attempt(*state);
    a.reason = "struct_size is 3";
    a.opts.struct_size = 3;
    assert_refused(play(&a), TSR_ERR_INVALID, a.reason);

    a = sound_attempt(*state);
    a.reason = "plan_cache_size is -1";
    a.opts.plan_cache_size = -1;
    assert_refused(play(&a), TSR_ERR_INVALID, a.reason);

    a.all_are_guilty = true;
    assert_refused(play(&a), TSR_ERR_INVALID, a.reason);
}

int main(void)
{
    return RUN_TABLE(setups, check_setup);
}
