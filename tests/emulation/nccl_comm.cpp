/* Making, splitting and ending communicators. */
#include "nccl_comm.h"

#include <algorithm>
#include <cstdarg>
#include <cstring>
#include <map>
#include <string>

namespace emu
{

constexpr int max_ranks = 256;

struct SplitOffer {
    int color;
    int key;
    SharedFile file;
};

/* The channels follow it in the same file. */
struct Meeting {
    struct Member {
        std::atomic<int> size; /* Zero until the rank joins. */
        size_t host;
        int device;
        std::atomic<uint64_t> splits;
        SplitOffer offers[2]; /* A rank is at most one split ahead of another. */
    } members[max_ranks];
};

namespace
{

std::map<ncclComm_t, Comm> communicators;
/* Files that this process keeps open for ranks that have yet to join. */
std::vector<SharedFile> hosted_files;
thread_local char last_error[256];

size_t meeting_bytes(int ranks)
{
    return sizeof(Meeting) + sizeof(Channel) * 2 * ranks * ranks;
}

SharedFile host_meeting()
{
    hosted_files.push_back(SharedFile::create(meeting_bytes(max_ranks)));
    return hosted_files.back();
}

void stop_hosting(const SharedFile &file)
{
    auto same = [&](const SharedFile &other) { return other.inode == file.inode; };
    auto found = std::find_if(hosted_files.begin(), hosted_files.end(), same);
    if (found != hosted_files.end()) {
        close(found->descriptor);
        hosted_files.erase(found);
    }
}

Comm new_comm(int rank, int size, int device, bool blocking)
{
    auto comm = std::make_shared<ncclComm>();
    comm->rank = rank;
    comm->size = size;
    comm->device = device;
    comm->blocking = blocking;
    communicators[comm.get()] = comm;
    count_allocation();
    return comm;
}

ncclResult_t enter(ncclComm &comm, const SharedFile &file)
{
    int descriptor = file.reopen();
    if (descriptor < 0)
        return nccl_fail(ncclSystemError, "the unique id is used up, or its process is gone");
    void *pages = mmap(nullptr, meeting_bytes(comm.size), PROT_READ | PROT_WRITE,
                       MAP_SHARED | MAP_NORESERVE, descriptor, 0);
    close(descriptor);
    if (pages == MAP_FAILED)
        return nccl_fail(ncclSystemError, "cannot map the communicator");
    comm.meeting = static_cast<Meeting *>(pages);
    Meeting::Member &me = comm.meeting->members[comm.rank];
    if (me.size != 0)
        return nccl_fail(ncclInvalidUsage, "rank %d joined twice", comm.rank);
    const char *host = getenv("NCCL_HOSTID");
    me.host = std::hash<std::string>()(host ? host : "");
    me.device = comm.device;
    me.size = comm.size;
    return ncclSuccess;
}

ncclResult_t join(ncclComm &comm, const SharedFile &file)
{
    if (!comm.meeting)
        EMU_TRY(enter(comm, file));
    const Meeting::Member *members = comm.meeting->members;
    for (int rank = 0; rank < comm.size; rank++)
        if (members[rank].size == 0)
            return ncclInProgress;
    stop_hosting(file);
    for (int a = 0; a < comm.size; a++) {
        if (members[a].size != comm.size)
            return nccl_fail(ncclInvalidUsage, "rank %d counts the ranks differently", a);
        for (int b = 0; b < a; b++)
            if (members[a].host == members[b].host && members[a].device == members[b].device)
                return nccl_fail(ncclInvalidUsage, "ranks %d and %d share a GPU", b, a);
    }
    return ncclSuccess;
}

struct Split {
    Comm parent;
    SplitOffer offer;
    bool blocking;
    ncclComm_t *out;
    uint64_t number = 0;
    Comm child = nullptr;
    SharedFile child_file = {};

    ncclResult_t make_child()
    {
        Meeting::Member *members = parent->meeting->members;
        if (number == 0) {
            number = ++parent->splits;
            members[parent->rank].offers[number % 2] = offer;
            members[parent->rank].splits = number;
        }
        std::vector<std::pair<int, int>> order;
        for (int rank = 0; rank < parent->size; rank++) {
            if (members[rank].splits < number)
                return ncclInProgress;
            if (members[rank].offers[number % 2].color == offer.color)
                order.emplace_back(members[rank].offers[number % 2].key, rank);
        }
        if (offer.color == NCCL_SPLIT_NOCOLOR)
            return ncclSuccess;
        std::sort(order.begin(), order.end());
        auto mine = std::find(order.begin(), order.end(), std::pair(offer.key, parent->rank));
        child = new_comm(static_cast<int>(mine - order.begin()), static_cast<int>(order.size()),
                         parent->device, blocking);
        child_file = members[order[0].second].offers[number % 2].file;
        return ncclSuccess;
    }

    ncclResult_t operator()()
    {
        if (!child)
            EMU_TRY(make_child());
        if (child)
            EMU_TRY(join(*child, child_file));
        stop_hosting(offer.file);
        *out = child.get();
        return ncclSuccess;
    }
};

bool is_blocking(const ncclConfig_t *config, bool fallback)
{
    return config && config->blocking != NCCL_CONFIG_UNDEF_INT ? config->blocking != 0 : fallback;
}

ncclResult_t check_exists(ncclComm_t comm)
{
    if (!communicators.count(comm))
        return nccl_fail(ncclInvalidArgument, "%p is not a communicator", comm);
    return ncclSuccess;
}

/* Its work ends at once if it is aborted. Either way the call, or its group, waits for that, and
 * for every graph that captured it to be destroyed. */
ncclResult_t end_comm(ncclComm_t handle, bool abort)
{
    if (!handle)
        return ncclSuccess;
    EMU_TRY(check_exists(handle));
    if (handle->pending && !abort)
        return check_ready(handle);
    Comm comm = handle->shared_from_this();
    comm->aborted = abort;
    comm->blocking = true;
    comm->pending = nullptr;
    communicators.erase(handle);
    live_objects--;
    return start_job(comm, [comm, last = std::move(comm->last_operation)] {
        if (comm->hold.use_count() > 1 || (!last.capture && !reached(last.frontier)))
            return ncclInProgress;
        comm->aborted = true;
        return ncclSuccess;
    });
}

ncclResult_t read_field(ncclComm_t comm, int ncclComm::*field, int *out)
{
    EMU_TRY(check_ready(comm));
    *out = comm->*field;
    return ncclSuccess;
}

} // namespace

ncclResult_t nccl_fail(ncclResult_t result, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(last_error, sizeof last_error, format, arguments);
    va_end(arguments);
    return result;
}

ncclResult_t check_ready(ncclComm_t comm)
{
    EMU_TRY(check_exists(comm));
    if (comm->pending)
        return nccl_fail(ncclInvalidArgument, "the previous call is still in progress");
    return comm->async_error;
}

} // namespace emu

using namespace emu;

ncclComm::~ncclComm()
{
    if (meeting)
        munmap(meeting, meeting_bytes(size));
}

Channel &ncclComm::channel(int from, int to, bool collective) const
{
    return reinterpret_cast<Channel *>(meeting + 1)[(from * size + to) * 2 + collective];
}

ncclResult_t ncclGetVersion(int *version)
{
    *version = NCCL_VERSION_CODE;
    return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId)
{
    return nccl_api(__func__, [&] {
        SharedFile file = host_meeting();
        *uniqueId = {};
        memcpy(uniqueId, &file, sizeof file);
        return ncclSuccess;
    });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config)
{
    return nccl_api(__func__, [&] {
        *comm = nullptr;
        if (device_count() <= 0 || check_unsafe_call() != cudaSuccess)
            return nccl_fail(ncclUnhandledCudaError, "no driver, or a capture is open");
        if (nranks > max_ranks || rank < 0 || rank >= nranks)
            return nccl_fail(ncclInvalidArgument, "invalid rank %d of %d", rank, nranks);
        SharedFile file;
        memcpy(&file, &commId, sizeof file);
        Comm made = new_comm(rank, nranks, host_thread.device, is_blocking(config, true));
        *comm = made.get();
        return start_job(made, [made, file] { return join(*made, file); });
    });
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank)
{
    return ncclCommInitRankConfig(comm, nranks, commId, rank, nullptr);
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *newcomm,
                           ncclConfig_t *config)
{
    return nccl_api(__func__, [&] {
        EMU_TRY(check_ready(comm));
        const Position &last = comm->last_operation;
        if (!last.capture && !reached(last.frontier))
            return nccl_fail(ncclInvalidUsage, "a communicator with work outstanding is split");
        *newcomm = nullptr;
        Comm parent = comm->shared_from_this();
        SplitOffer offer = {color, key, host_meeting()};
        return start_job(parent,
                         Split{parent, offer, is_blocking(config, comm->blocking), newcomm});
    });
}

ncclResult_t ncclCommFinalize(ncclComm_t comm)
{
    return nccl_api(__func__, [&] {
        EMU_TRY(check_ready(comm));
        return start_job(comm->shared_from_this(), [last = comm->last_operation] {
            return last.capture || reached(last.frontier) ? ncclSuccess : ncclInProgress;
        });
    });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    std::lock_guard<std::mutex> guard(runtime_lock);
    return end_comm(comm, false);
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    std::lock_guard<std::mutex> guard(runtime_lock);
    return end_comm(comm, true);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError)
{
    return nccl_api(__func__, [&] {
        EMU_TRY(check_exists(comm));
        if (comm->pending && random_below(4) != 0) {
            ncclResult_t result = (*comm->pending)();
            if (result != ncclInProgress)
                comm->pending = nullptr;
            if (result != ncclInProgress && result != ncclSuccess)
                comm->async_error = result;
        }
        *asyncError = comm->pending ? ncclInProgress : comm->async_error;
        return ncclSuccess;
    });
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *count)
{
    return nccl_api(__func__, [&] { return read_field(comm, &ncclComm::size, count); });
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank)
{
    return nccl_api(__func__, [&] { return read_field(comm, &ncclComm::rank, rank); });
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device)
{
    return nccl_api(__func__, [&] { return read_field(comm, &ncclComm::device, device); });
}

const char *ncclGetLastError(ncclComm_t /*comm*/)
{
    return last_error;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    static const char *const texts[ncclNumResults] = {
        "no error",         "CUDA error",    "system error", "internal error",
        "invalid argument", "invalid usage", "remote error", "in progress"};
    return result < ncclNumResults ? texts[result] : "unknown result";
}
