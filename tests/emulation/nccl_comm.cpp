/* Making and splitting communicators, and what can be asked of one. */
#include "nccl_comm.h"

#include <algorithm>
#include <cstdarg>
#include <cstring>
#include <map>
#include <string>

namespace emu
{

namespace
{

std::map<ncclComm_t, Comm> communicators;
/* These keep the storage of ended communicators, so that no later one gets the same handle. */
std::vector<std::weak_ptr<ncclComm>> retired;
std::atomic<int> chosen_version;
std::atomic<int> failing_rank = -1;
std::atomic<bool> fails_late;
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
    me.process = getpid();
    me.device = comm.device;
    me.size = comm.size;
    return ncclSuccess;
}

ncclResult_t join(ncclComm &comm, const SharedFile &file)
{
    if (comm.aborted) {
        stop_hosting(file);
        return check_not_aborted(comm);
    }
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
    comm.joined = true;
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

    ncclResult_t advance()
    {
        EMU_TRY(check_not_aborted(*parent));
        if (!child)
            EMU_TRY(make_child());
        return child ? join(*child, child_file) : ncclSuccess;
    }

    /* A child that failed is handed over too, to be aborted. */
    ncclResult_t operator()()
    {
        ncclResult_t result = advance();
        if (result != ncclInProgress) {
            stop_hosting(offer.file);
            *out = child.get();
        }
        return result;
    }
};

bool is_blocking(const ncclConfig_t *config, bool fallback)
{
    bool given = config && config->blocking != NCCL_CONFIG_UNDEF_INT;
    return setting("NCCL_COMM_BLOCKING", given ? config->blocking : fallback) != 0;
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

int nccl_version()
{
    int chosen = chosen_version;
    return chosen ? chosen
                  : static_cast<int>(setting("TESSERA_EMU_NCCL_VERSION", NCCL_VERSION_CODE));
}

void require_version(const char *function, int code)
{
    if (nccl_version() < code)
        fatal("NCCL %d has no %s", nccl_version(), function);
}

ncclResult_t check_exists(ncclComm_t comm)
{
    if (!comm)
        return nccl_fail(ncclInvalidArgument, "the communicator is NULL");
    if (!communicators.count(comm))
        fatal("NCCL communicator %p is used after its destruction or abort", comm);
    return ncclSuccess;
}

void retire_handle(const Comm &comm)
{
    comm->freed = true;
    retired.push_back(comm);
    communicators.erase(comm.get());
    live_objects--;
}

ncclResult_t check_not_aborted(const ncclComm &comm)
{
    if (comm.freed)
        fatal("NCCL communicator %p is freed under a call that is blocked on it", &comm);
    return comm.aborted ? nccl_fail(ncclInternalError, "the communicator was aborted")
                        : ncclSuccess;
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

void emu_set_nccl_version(int code)
{
    chosen_version = code;
}

void emu_fail_next_nccl_init(int rank, bool late)
{
    fails_late = late;
    failing_rank = rank;
}

ncclResult_t ncclGetVersion(int *version)
{
    *version = nccl_version();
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
        int wanted = rank;
        bool fails = failing_rank.compare_exchange_strong(wanted, -1);
        Job fail = [rank] {
            return nccl_fail(ncclSystemError, "injected failure of rank %d", rank);
        };
        if (fails && !fails_late)
            return fail();
        SharedFile file;
        memcpy(&file, &commId, sizeof file);
        Comm made = new_comm(rank, nranks, host_thread.device, is_blocking(config, true));
        *comm = made.get();
        return start_job(
            made, fails ? fail : [made, file] { return join(*made, file); });
    });
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank)
{
    return ncclCommInitRankConfig(comm, nranks, commId, rank, nullptr);
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *newcomm,
                           ncclConfig_t *config)
{
    require_version(__func__, NCCL_VERSION(2, 18, 0));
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
