/* Finalising, destroying and aborting communicators. */
#include <algorithm>
#include <string>
#include <utility>

#include "nccl_comm.h"

namespace emu
{
namespace
{

/* A process that has ended has no executable, even before its parent waits for it. */
bool is_running(pid_t process)
{
    return access(("/proc/" + std::to_string(process) + "/exe").c_str(), F_OK) == 0;
}

/* Under PXN a node's ranks send through each other's proxy threads, and a thread lives while any
 * rank is connected to it. Ranks of one process do not wait for each other: the last frees all. */
bool proxy_is_in_use(const ncclComm &comm)
{
    if (!comm.joined)
        return false;
    const Meeting::Member *members = comm.meeting->members;
    const Meeting::Member &own = members[comm.rank];
    return std::any_of(members, members + comm.size, [&](const Meeting::Member &other) {
        return other.host == own.host && other.process != own.process && !other.left &&
               is_running(other.process);
    });
}

/* An abort drops those connections only if host memory comes from cuMem calls. */
bool abort_waits_for_node()
{
    return setting("NCCL_CUMEM_HOST_ENABLE", nccl_version() >= NCCL_VERSION(2, 24, 0)) == 0;
}

/* Waits for the communicator's work and for every graph that captured it, but for no rank. */
ncclResult_t leave(ncclComm &comm)
{
    const Position &last = comm.last_operation;
    if (comm.hold.use_count() > 1 || (!last.capture && !reached(last.frontier)))
        return ncclInProgress;
    comm.last_operation = {};
    if (comm.joined)
        comm.meeting->members[comm.rank].left = true;
    return ncclSuccess;
}

/* It blocks, whatever the communicator's mode. From 2.22 it does so at the end of its group, and
 * the handle is good until then. */
ncclResult_t reclaim(const Comm &comm, bool waits_for_node)
{
    if (std::exchange(comm->ending, true))
        fatal("NCCL communicator %p is used after its destruction or abort", comm.get());
    comm->blocking = true;
    Job job = [comm, waits_for_node] {
        if (!comm->freed)
            retire_handle(comm);
        EMU_TRY(leave(*comm));
        return waits_for_node && proxy_is_in_use(*comm) ? ncclInProgress : ncclSuccess;
    };
    return nccl_version() < NCCL_VERSION(2, 22, 0) ? wait_for_job(job) : start_job(comm, job);
}

} // namespace
} // namespace emu

using namespace emu;

ncclResult_t ncclCommFinalize(ncclComm_t comm)
{
    return nccl_api(__func__, [&] {
        EMU_TRY(check_ready(comm));
        if (std::exchange(comm->finalized, true))
            return nccl_fail(ncclInvalidArgument, "the communicator is finalised twice");
        Comm own = comm->shared_from_this();
        return start_job(own, [own] {
            EMU_TRY(check_not_aborted(*own));
            return leave(*own);
        });
    });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    if (!comm)
        return ncclSuccess;
    std::lock_guard<std::mutex> guard(runtime_lock);
    EMU_TRY(check_ready(comm));
    return reclaim(comm->shared_from_this(), true);
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    if (!comm)
        return ncclSuccess;
    std::lock_guard<std::mutex> guard(runtime_lock);
    EMU_TRY(check_exists(comm));
    comm->aborted = true;
    if (std::shared_ptr<Job> pending = std::exchange(comm->pending, nullptr))
        (*pending)(); /* It sees the abort, and ends. */
    return reclaim(comm->shared_from_this(), abort_waits_for_node());
}
