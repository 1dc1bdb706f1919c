#include "ranks/setup.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/print.h"
#include "ranks/paths.h"

#define AT(field) offsetof(setup, field)

const flag setup_flags[] = {
    {"--backend", "NAME", FLAG_TEXT, AT(backend),
     "local (threads, the default), or mpi or nccl under mpirun"},
    {"--device", "NAME", FLAG_TEXT, AT(device), "cpu or cuda; cpu by default, but cuda with nccl"},
    {"--buffers", "KIND", FLAG_TEXT, AT(buffers),
     "user (malloc, the default) or shared (Tessera's allocator)"},
    {"--timeout", "SECONDS", FLAG_SECONDS, AT(timeout),
     "the longest wait for another rank; 600 by default"},
    {"--trace", "DIR", FLAG_TEXT, AT(trace),
     "write each rank's flight recorder to DIR/rank_N.json"},
    {"--no-peer-memory", NULL, FLAG_SWITCH, AT(no_peer_memory),
     "use the back end between processes on one host too"},
    {"--cuda-ipc", NULL, FLAG_SWITCH, AT(cuda_ipc),
     "let processes on one host read each other's GPU memory"},
    {"--max-message", "BYTES", FLAG_BYTES, AT(max_message), "split longer messages"},
    {"--paths", NULL, FLAG_SWITCH, AT(paths), "say how rank 0 reaches each rank, and why"},
    {0},
};

/* Without --backend, each of mpirun's processes would do all the work alone and look right. */
static void warn_if_launched(void)
{
    const char *rank = getenv("PMIX_RANK") ? getenv("PMIX_RANK") : getenv("PMI_RANK");
    if (rank && !strcmp(rank, "1"))
        fputs("tessera: each process is running threads of its own; give --backend mpi to join "
              "the processes\n",
              stderr);
}

/* The usual spelling of a back end, a device or a kind of buffer. Other text is kept. */
static const char *usual_name(const char *text)
{
    static const char *const names[] = {"local", "mpi", "nccl", "cpu", "cuda", "user", "shared"};
    for (size_t i = 0; text && i < sizeof names / sizeof *names; i++)
        if (!strcasecmp(text, names[i]))
            return names[i];
    return text;
}

tsr_status setup_read(setup *s)
{
    s->backend = usual_name(s->backend);
    s->device = usual_name(s->device);
    s->buffers = usual_name(s->buffers);
    if (!s->backend) {
        s->backend = "local";
        warn_if_launched();
    }
    const bool nccl = !strcmp(s->backend, "nccl");
    if (!s->device)
        s->device = nccl ? "cuda" : "cpu";
    if (!s->buffers)
        s->buffers = "user";
    if (!s->timeout)
        s->timeout = TSR_DEFAULT_TIMEOUT_SECONDS;
    tsr_status status = team_init(s->backend, s->timeout, &s->world);
    if (status == TSR_OK)
        status = storage_find(s->device, s->buffers, &s->storage);
    if (status == TSR_OK && s->storage->memory != TSR_MEMORY_CUDA && (nccl || s->cuda_ipc))
        return tsr_fail(TSR_ERR_INVALID, "%s needs --device cuda",
                        nccl ? "--backend nccl" : "--cuda-ipc");
    return status;
}

typedef struct launch {
    const setup *setup;
    team_main rank_main;
    void *user;
    /* A failure that all ranks know of, which lets them end in order. */
    tsr_status agreed;
    char message[TEAM_MESSAGE_BYTES];
    bool warned;
} launch;

static tsr_status run_rank(team *ranks, void *user)
{
    launch *l = user;
    const setup *s = l->setup;
    tsr_status status = TSR_OK;
    if (s->storage->open)
        status = team_agree(ranks, s->storage->open(ranks->context, s->backend, s->cuda_ipc));
    if (status == TSR_OK && s->paths)
        paths_print(ranks, s->storage->memory);
    const bool warned = status == TSR_OK && !s->warned && paths_warn(ranks, s->storage->memory);
    if (status == TSR_OK)
        status = l->rank_main(ranks, l->user);
    const tsr_status dumped = s->trace ? tsr_context_dump_trace(ranks->context, NULL) : TSR_OK;
    status = team_agree(ranks, dumped == TSR_OK ? status : dumped);
    if (ranks->rank == s->world.rank) { /* One thread of each process. */
        l->agreed = status;
        l->warned = warned;
        snprintf(l->message, sizeof l->message, "%s", tsr_last_error());
    }
    return team_status(ranks);
}

tsr_status setup_launch(setup *s, int threads, team_main rank_main, void *user)
{
    tsr_context_opts opts = TSR_CONTEXT_OPTS_INIT;
    opts.timeout_seconds = s->timeout;
    opts.max_message_bytes = s->max_message;
    opts.no_peer_memory = s->no_peer_memory;
    opts.ranks_per_node = s->ranks_per_node;
    opts.trace_dir = s->trace;
    launch l = {.setup = s, .rank_main = rank_main, .user = user};
    const tsr_status status = s->world.launcher->launch(&s->world, threads, &opts, run_rank, &l);
    s->warned |= l.warned;
    return status == TSR_OK && l.agreed != TSR_OK ? tsr_fail(l.agreed, "%s", l.message) : status;
}

int setup_print_failure(const setup *s, const char *verb, tsr_status status)
{
    return s->world.rank == 0 || s->world.failure != TSR_OK ? print_failure(verb, status)
                                                            : exit_status_of(status);
}
