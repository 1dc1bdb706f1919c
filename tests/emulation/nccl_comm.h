/* The stand-in NCCL's communicators. Ranks, be they threads or processes, meet in shared memory. */
#ifndef TESTS_EMULATION_NCCL_COMM_H
#define TESTS_EMULATION_NCCL_COMM_H

#include <atomic>

#include <nccl.h>

#include "shared_file.h"
#include "stream.h"

namespace emu
{

enum class Call {
    send,
    receive,
    broadcast,
    all_gather,
    all_to_all,
    gather,
    scatter,
    reduce_scatter,
    all_reduce,
    reduce
};

/* What both ends of a transfer must agree on. */
struct Signature {
    Call call;
    size_t count;
    ncclDataType_t type;
    ncclRedOp_t op;
    int group_size = 0;      /* The collectives that its group has on its communicator. */
    uint64_t group_hash = 0; /* Of their arguments, in order. */
};

/* What a rank connected together with its end of a channel. */
enum class Connection {
    none,
    one_way,
    both_ways
};

/* Carries one chunk at a time from one rank to another. Index 1 is the sender's end. */
struct Channel {
    static constexpr size_t chunk_bytes = 256 << 10;
    std::atomic<Connection> connected[2];
    uint64_t transfers[2];              /* How many have begun. */
    std::atomic<uint64_t> abandoned[2]; /* The number of the last that an abort cut short. */
    std::atomic<uint64_t> sent;
    std::atomic<uint64_t> taken;
    Signature signature;
    char chunk[chunk_bytes];
};

/* Host-side work that may need other ranks: polled until it stops returning ncclInProgress. */
using Job = std::function<ncclResult_t()>;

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
        pid_t process;
        std::atomic<bool> left; /* It has closed its connections to the others. */
        int device;
        std::atomic<uint64_t> splits;
        SplitOffer offers[2]; /* A rank is at most one split ahead of another. */
    } members[max_ranks];
};

} // namespace emu

struct ncclComm : std::enable_shared_from_this<ncclComm> {
    int rank = 0;
    int size = 0;
    int device = 0;
    bool blocking = true;
    bool joined = false;
    bool finalized = false;
    bool aborted = false;
    bool ending = false; /* Its destruction or abort has begun. */
    bool freed = false;
    ncclResult_t async_error = ncclSuccess;
    std::shared_ptr<emu::Job> pending;
    emu::Position last_operation;
    std::shared_ptr<void> hold = std::make_shared<char>(); /* Shared with graphs that use it. */
    uint64_t splits = 0;
    emu::Meeting *meeting = nullptr;

    ~ncclComm();
    emu::Channel &channel(int from, int to, bool collective) const;
};

namespace emu
{

using Comm = std::shared_ptr<ncclComm>;

struct Operation {
    Signature signature;
    const void *input;
    void *output;
    int peer; /* Or the root. */
    Comm comm;
    cudaStream_t stream;
};

inline bool is_collective(const Operation &operation)
{
    return operation.signature.call > Call::receive;
}

/* Adds `operation` to the calling thread's counters. */
void count_operation(const Operation &operation);

/* Sets the text of ncclGetLastError(). */
ncclResult_t nccl_fail(ncclResult_t result, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

template <class Body> ncclResult_t nccl_api(const char *function, Body body)
{
    if (injected_failure(function))
        return nccl_fail(ncclSystemError, "injected failure of %s", function);
    std::lock_guard<std::mutex> guard(runtime_lock);
    return body();
}

int nccl_version();

/* Ends the process if the release being played lacks `function`, as the dynamic linker would. */
void require_version(const char *function, int code);

/* Refuses NULL, and ends the process on a handle that NCCL would have freed. */
ncclResult_t check_exists(ncclComm_t comm);

/* Also refuses a communicator that is busy or failed. */
ncclResult_t check_ready(ncclComm_t comm);

/* From now on the handle may not be used. */
void retire_handle(const Comm &comm);

/* What a job returns once its communicator is aborted under it. Freeing it ends the process. */
ncclResult_t check_not_aborted(const ncclComm &comm);

/* Runs work on the calling thread until `job` ends. */
ncclResult_t wait_for_job(const Job &job);

/* Adds `job` to the thread's open group, or runs it as a group of its own. */
ncclResult_t start_job(const Comm &comm, Job job);

/* Marks this rank's ends of the channels that `operations` use. In progress until the others are
 * marked. */
ncclResult_t connect(const std::vector<Operation> &operations);

/* The kernel for one communicator's part of a group. A broken one raises an asynchronous error and
 * never ends. */
Work make_nccl_kernel(const std::vector<Operation> &operations, bool broken);

size_t type_size(ncclDataType_t type);

/* Reduces `ranks` consecutive arrays of `count` values as a ring that starts at `first` does. */
void reduce_as_nccl(const Signature &signature, const char *terms, int ranks, int first, char *out);

} // namespace emu

#endif
