#include "ranks/team.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static const struct {
    const char *name;
    const launcher *launcher; /* NULL if this build lacks it. */
    const char *needs;
} backends[] = {
    {"local", &thread_launcher, NULL},
#ifdef CLI_HAVE_MPI
    {"mpi", &mpi_launcher, NULL},
#else
    {"mpi", NULL, "MPI"},
#endif
#if defined(CLI_HAVE_MPI) && defined(CLI_HAVE_NCCL)
    {"nccl", &mpi_launcher, NULL},
#else
    {"nccl", NULL, "NCCL and MPI"},
#endif
};

tsr_status team_init(const char *backend, double timeout_seconds, team *world)
{
    *world = (team){.size = 1, .timeout_seconds = timeout_seconds};
    for (size_t i = 0; i < sizeof backends / sizeof *backends; i++) {
        if (strcmp(backend, backends[i].name) != 0)
            continue;
        world->launcher = backends[i].launcher;
        if (!world->launcher)
            return tsr_fail(TSR_ERR_UNSUPPORTED, "--backend %s: this program was built without %s",
                            backends[i].name, backends[i].needs);
        return TSR_OK;
    }
    return tsr_fail(TSR_ERR_INVALID, "--backend is local, mpi or nccl, not \"%s\"", backend);
}

tsr_status team_open(team *world)
{
    return world->launcher->open ? world->launcher->open(world) : TSR_OK;
}

void team_close(team *world)
{
    if (world->launcher->close)
        world->launcher->close(world);
}

tsr_status team_fail(team *ranks, tsr_status status)
{
    if (status != TSR_OK && ranks->failure == TSR_OK) {
        ranks->failure = status;
        snprintf(ranks->message, sizeof ranks->message, "%s", tsr_last_error());
    }
    return team_status(ranks);
}

tsr_status team_status(const team *ranks)
{
    return ranks->failure == TSR_OK ? TSR_OK : tsr_fail(ranks->failure, "%s", ranks->message);
}

bool team_shares_host(const team *ranks, int rank)
{
    const int *nodes = tsr_context_nodes(ranks->context);
    return ranks->launcher->max_threads || nodes[rank] == nodes[ranks->rank];
}

void team_send(team *ranks, int rank, const void *data, size_t bytes)
{
    if (ranks->failure == TSR_OK && bytes > 0)
        ranks->is_bystander =
            team_fail(ranks, ranks->launcher->send(ranks, rank, data, bytes)) != TSR_OK;
}

void team_receive(team *ranks, int rank, void *data, size_t bytes)
{
    if (ranks->failure == TSR_OK && bytes > 0)
        ranks->is_bystander =
            team_fail(ranks, ranks->launcher->receive(ranks, rank, data, bytes)) != TSR_OK;
    if (ranks->failure != TSR_OK && bytes > 0)
        memset(data, 0, bytes);
}

void team_broadcast(team *ranks, void *data, size_t bytes)
{
    if (ranks->rank != 0)
        team_receive(ranks, 0, data, bytes);
    for (int rank = 1; ranks->rank == 0 && rank < ranks->size; rank++)
        team_send(ranks, rank, data, bytes);
}

tsr_status team_agree(team *ranks, tsr_status status)
{
    char message[TEAM_MESSAGE_BYTES] = "";
    if (status != TSR_OK)
        snprintf(message, sizeof message, "%s", tsr_last_error());
    if (ranks->rank != 0) {
        team_send(ranks, 0, &status, sizeof status);
        team_send(ranks, 0, message, status == TSR_OK ? 0 : sizeof message);
    }
    for (int rank = 1; ranks->rank == 0 && rank < ranks->size; rank++) {
        tsr_status theirs;
        char unused[TEAM_MESSAGE_BYTES];
        team_receive(ranks, rank, &theirs, sizeof theirs);
        team_receive(ranks, rank, status == TSR_OK ? message : unused,
                     theirs == TSR_OK ? 0 : sizeof message);
        if (status == TSR_OK)
            status = theirs;
    }
    team_broadcast(ranks, &status, sizeof status);
    team_broadcast(ranks, message, status == TSR_OK ? 0 : sizeof message);
    if (ranks->failure != TSR_OK)
        return team_status(ranks);
    return status == TSR_OK ? TSR_OK : tsr_fail(status, "%s", message);
}

static double combine(team_summary how, double a, double b)
{
    return how == TEAM_FIRST   ? a
           : how == TEAM_LEAST ? fmin(a, b)
           : how == TEAM_MOST  ? fmax(a, b)
                               : a + b;
}

void team_summarise(team *ranks, team_summary how, double *values, size_t count)
{
    double theirs[512] = {0};
    const size_t step = sizeof theirs / sizeof *theirs;
    for (size_t first = 0; first < count; first += step) {
        const size_t length = count - first < step ? count - first : step;
        if (ranks->rank != 0)
            team_send(ranks, 0, values + first, length * sizeof *values);
        for (int rank = 1; ranks->rank == 0 && rank < ranks->size; rank++) {
            team_receive(ranks, rank, theirs, length * sizeof *values);
            for (size_t i = 0; i < length; i++)
                values[first + i] = combine(how, values[first + i], theirs[i]);
        }
    }
    team_broadcast(ranks, values, count * sizeof *values);
    for (size_t i = 0; how == TEAM_MEAN && i < count; i++)
        values[i] /= ranks->size;
}
