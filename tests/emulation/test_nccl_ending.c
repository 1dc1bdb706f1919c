/* Ending the stand-in NCCL's communicators, in each release. Every case runs in a child: this
 * process only forks, since the stand-in does not survive a fork once it has been used. */
#include <pthread.h>
#include <stdatomic.h>

#include "emulation/children.h"
#include "emulation/nccl_ranks.h"
#include "support/table.h"

static void poll_after_abort(void)
{
    ncclResult_t state;
    create_ranks(true);
    succeeds(ncclCommAbort(comms[0]));
    (void)ncclCommGetAsyncError(comms[0], &state);
}

/* The new communicators must not take the old one's address. */
static void destroy_twice(void)
{
    create_ranks(true);
    ncclComm_t old = comms[0];
    succeeds(ncclCommDestroy(old));
    create_ranks(true);
    (void)ncclCommDestroy(old);
}

static void abort_under_an_open_group(void)
{
    create_ranks(true);
    emu_set_nccl_version(NCCL_VERSION(2, 21, 5));
    succeeds(ncclGroupStart());
    succeeds(send_right(0, 1));
    succeeds(ncclCommAbort(comms[0]));
    (void)ncclGroupEnd();
}

static void destroy_after_an_error(void)
{
    create_ranks(true);
    emu_break_next_nccl_operation();
    pass_round_the_ring(INTS);
    assert_int_equal(cudaStreamSynchronize(streams[0]), cudaErrorLaunchTimeout);
    assert_int_equal(ncclCommDestroy(comms[0]), ncclRemoteError);
    tear_down(NULL);
}

static void finalize_under_a_graph(void)
{
    cudaGraph_t graph;
    create_ranks(true);
    connect_ranks();
    succeeds(cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeGlobal));
    succeeds(send_right(0, 1));
    succeeds(cudaStreamEndCapture(streams[0], &graph));
    assert_int_equal(ncclCommFinalize(comms[0]), ncclInternalError);
    succeeds(ncclCommFinalize(comms[1]));
    assert_int_equal(ncclCommFinalize(comms[1]), ncclInvalidArgument);
}

/* Rank 0 is aborted before it has sent its zeros. */
static void abort_the_sender(void)
{
    create_ranks(true);
    connect_ranks();
    succeeds(send_right(0, 1));
    succeeds(receive_left(1, 1));
    succeeds(ncclCommAbort(comms[0]));
}

static void release_with_garbage(void)
{
    abort_the_sender();
    succeeds(cudaStreamSynchronize(streams[1]));
    succeeds(settle(comms[1]));
    assert_int_not_equal(read_int(buffers[1] + INTS, streams[1]), 0);
    succeeds(receive_left(1, 1));
    assert_int_equal(cudaStreamSynchronize(streams[1]), cudaErrorLaunchTimeout);
}

static void leave_the_peer_hanging(void)
{
    emu_set_abort_releases_peers(false);
    abort_the_sender();
    assert_int_equal(cudaStreamSynchronize(streams[1]), cudaErrorLaunchTimeout);
}

static atomic_bool returned;

/* Frees the communicator only once the call that is blocked on it has returned. */
static void abort_with_care(ncclComm_t comm)
{
    succeeds(ncclGroupStart());
    succeeds(ncclCommAbort(comm));
    while (!returned)
        usleep(100);
    succeeds(ncclGroupEnd());
}

/* Rank 1's send can be enqueued only once rank 0 has connected its receive, and so is blocked. */
static void *abort_once_blocked(void *unused)
{
    succeeds(ncclSend(buffers[1], 1, ncclInt, 0, comms[1], streams[1]));
    abort_with_care(comms[0]);
    return unused;
}

static void abort_a_first_use(void)
{
    pthread_t watchdog;
    create_ranks(true);
    emu_set_deadlock_seconds(30);
    succeeds(pthread_create(&watchdog, NULL, abort_once_blocked, NULL));
    succeeds(ncclGroupStart());
    succeeds(ncclRecv(buffers[0], 1, ncclInt, 1, comms[0], streams[0]));
    succeeds(receive_left(0, 1));
    assert_int_equal(ncclGroupEnd(), ncclInternalError);
    assert_non_null(strstr(ncclGetLastError(NULL), "aborted"));
    returned = true;
    succeeds(pthread_join(watchdog, NULL));
}

static void free_under_a_first_use(void)
{
    returned = true;
    abort_a_first_use();
}

static void *abort_once_made(void *handle)
{
    while (emu_live_objects() == 0)
        usleep(100);
    abort_with_care(*(ncclComm_t *)handle);
    return NULL;
}

static void abort_an_initialisation(void)
{
    pthread_t watchdog;
    ncclUniqueId id;
    ncclComm_t comm;
    succeeds(ncclGetUniqueId(&id));
    succeeds(pthread_create(&watchdog, NULL, abort_once_made, &comm));
    assert_int_equal(ncclCommInitRankConfig(&comm, 2, id, 0, NULL), ncclInternalError);
    assert_non_null(strstr(ncclGetLastError(NULL), "aborted"));
    returned = true;
    succeeds(pthread_join(watchdog, NULL));
    assert_int_equal(emu_live_objects(), 0);
}

/* The first to be aborted has its kernel behind the other's, which waits for an absent rank. */
static ncclResult_t abort_behind_another(int version)
{
    ncclComm_t first[RANKS];
    create_ranks(true);
    connect_ranks();
    memcpy(first, comms, sizeof first);
    cudaStream_t stream = streams[0];
    succeeds(send_right(0, 1));
    create_ranks(true);
    connect_ranks();
    succeeds(ncclSend(buffers[0], 1, ncclInt, 1, comms[0], stream));
    emu_set_nccl_version(version);
    succeeds(ncclGroupStart());
    ncclResult_t result = ncclCommAbort(comms[0]);
    succeeds(ncclCommAbort(first[0]));
    succeeds(ncclGroupEnd());
    return result;
}

static void abort_in_a_group(void)
{
    succeeds(abort_behind_another(NCCL_VERSION(2, 22, 3)));
    assert_int_equal(abort_behind_another(NCCL_VERSION(2, 21, 5)), ncclInternalError);
}

static int version(void)
{
    int code;
    succeeds(ncclGetVersion(&code));
    return code;
}

static void choose_the_version(void)
{
    unsetenv("TESSERA_EMU_NCCL_VERSION");
    assert_int_equal(version(), NCCL_VERSION_CODE);
    setenv("TESSERA_EMU_NCCL_VERSION", "22304", true);
    assert_int_equal(version(), NCCL_VERSION(2, 23, 4));
    emu_set_nccl_version(NCCL_VERSION(2, 27, 3));
    assert_int_equal(version(), NCCL_VERSION(2, 27, 3));
    emu_set_nccl_version(0);
    create_ranks(true);
    assert_int_equal(ncclSend(buffers[0], 1, ncclFloat8e4m3, 1, comms[0], streams[0]),
                     ncclInvalidArgument);
}

static void override_the_mode(void)
{
    ncclUniqueId id;
    ncclComm_t comm;
    setenv("NCCL_COMM_BLOCKING", "0", true);
    succeeds(ncclGetUniqueId(&id));
    assert_int_equal(ncclCommInitRankConfig(&comm, 1, id, 0, NULL), ncclInProgress);
}

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 0)
static void exchange_in_an_old_release(void)
{
    emu_set_nccl_version(NCCL_VERSION(2, 27, 7));
    create_ranks(true);
    (void)ncclAlltoAll(buffers[0], buffers[0] + INTS, 1, ncclInt, comms[0], streams[0]);
}
#endif

#define FREED "used after its destruction or abort"

static const struct script {
    const char *name;
    void (*play)(void);
    const char *complaint; /* NULL if the child must succeed. */
} scripts[] = {
    {"a poll after an abort is fatal", poll_after_abort, FREED},
    {"a second destruction is fatal", destroy_twice, FREED},
    {"a launch after an abort is fatal", abort_under_an_open_group, FREED},
    {"a failed communicator must be aborted", destroy_after_an_error, NULL},
    {"finalising waits for graphs, and happens once", finalize_under_a_graph, NULL},
    {"an abort releases the peer with garbage", release_with_garbage, NULL},
    {"an abort may leave the peer hanging", leave_the_peer_hanging, NULL},
    {"an abort releases a blocked first use", abort_a_first_use, NULL},
    {"freeing under a blocked call is fatal", free_under_a_first_use, "freed under a call"},
    {"an abort releases a blocked initialisation", abort_an_initialisation, NULL},
    {"aborts join a group only from 2.22", abort_in_a_group, NULL},
    {"the version can be chosen", choose_the_version, NULL},
    {"the environment overrides the mode", override_the_mode, NULL},
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 0)
    {"all-to-all needs 2.28", exchange_in_an_old_release, "has no ncclAlltoAll"},
#endif
};

static void check_script(void **state)
{
    const struct script *script = *state;
    FILE *log = tmpfile();
    assert_non_null(log);
    pid_t child = fork_plain();
    if (child == 0) {
        dup2(fileno(log), STDERR_FILENO);
        emu_hold_background(true);
        script->play();
        _exit(0);
    }
    assert_child_said(child, log, script->complaint);
}

static ncclResult_t stay(ncclComm_t comm)
{
    (void)comm;
    return ncclSuccess;
}

static ncclResult_t die(ncclComm_t comm)
{
    (void)comm;
    _exit(0);
}

/* What two processes do with their communicator. The second lives until the first has ended. */
static const struct parting {
    const char *name;
    ncclResult_t (*calls[2])(ncclComm_t comm);
    bool hangs;
    int version;
    const char *second_host;
} partings[] = {
    {"destroy waits for the node", {ncclCommDestroy, stay}, .hangs = true},
    {"destroy ignores other nodes", {ncclCommDestroy, stay}, .second_host = "another"},
    {"a peer's destroy releases it", {ncclCommDestroy, ncclCommDestroy}, .hangs = false},
    {"a peer's finalize releases it", {ncclCommDestroy, ncclCommFinalize}, .hangs = false},
    {"a peer's abort releases it", {ncclCommDestroy, ncclCommAbort}, .hangs = false},
    {"a peer's death releases it", {ncclCommDestroy, die}, .hangs = false},
    {"finalize waits for no peer", {ncclCommFinalize, stay}, .hangs = false},
    {"abort waits for no peer", {ncclCommAbort, stay}, .version = NCCL_VERSION(2, 24, 3)},
    {"abort waits before 2.24", {ncclCommAbort, stay}, true, NCCL_VERSION(2, 23, 4), NULL},
};

static ncclResult_t part(const struct parting *parting, int rank, const int *id_pipe)
{
    ncclUniqueId id;
    ncclComm_t comm;
    if (rank == 0) {
        succeeds(ncclGetUniqueId(&id));
        assert_int_equal(write(id_pipe[1], &id, sizeof id), sizeof id);
    } else {
        assert_int_equal(read(id_pipe[0], &id, sizeof id), sizeof id);
    }
    if (rank == 1 && parting->second_host)
        setenv("NCCL_HOSTID", parting->second_host, true);
    emu_set_nccl_version(parting->version);
    succeeds(cudaSetDevice(rank));
    succeeds(ncclCommInitRank(&comm, 2, id, rank));
    if (parting->hangs)
        emu_set_deadlock_seconds(0.05);
    return parting->calls[rank](comm);
}

static void check_parting(void **state)
{
    const struct parting *parting = *state;
    int id_pipe[2];
    int end_pipe[2];
    pid_t children[2];
    succeeds(pipe(id_pipe) | pipe(end_pipe));
    for (int rank = 0; rank < 2; rank++) {
        children[rank] = fork_plain();
        if (children[rank] != 0)
            continue;
        char token;
        alarm(120);
        close(end_pipe[1]);
        ncclResult_t result = part(parting, rank, id_pipe);
        assert_int_equal(result, rank == 0 && parting->hangs ? ncclInternalError : ncclSuccess);
        _exit(rank == 1 && read(end_pipe[0], &token, 1) != 0);
    }
    bool first_passed = exited_cleanly(children[0]);
    for (int i = 0; i < 2; i++) {
        close(id_pipe[i]);
        close(end_pipe[i]);
    }
    assert_true(exited_cleanly(children[1]));
    assert_true(first_passed);
}

int main(void)
{
    return RUN_TABLE(scripts, check_script) + RUN_TABLE(partings, check_parting);
}
