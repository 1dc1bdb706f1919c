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
    reduce_scatter,
    all_reduce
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

/* Carries one chunk at a time from one rank to another. */
struct Channel {
    static constexpr size_t chunk_bytes = 256 << 10;
    std::atomic<bool> connected[2];
    std::atomic<uint64_t> sent;
    std::atomic<uint64_t> taken;
    Signature signature;
    char chunk[chunk_bytes];
};

/* Host-side work that may need other ranks: polled until it stops returning ncclInProgress. */
using Job = std::function<ncclResult_t()>;

struct Meeting;

} // namespace emu

struct ncclComm : std::enable_shared_from_this<ncclComm> {
    int rank = 0;
    int size = 0;
    int device = 0;
    bool blocking = true;
    bool aborted = false;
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

/* Refuses a communicator that is gone, busy or failed. */
ncclResult_t check_ready(ncclComm_t comm);

/* Adds `job` to the thread's open group, or runs it as a group of its own. */
ncclResult_t start_job(const Comm &comm, Job job);

/* Marks this rank's ends of the channels that `operations` use; says whether the others are. */
bool connect(const std::vector<Operation> &operations);

/* The device's part of a group. A broken one raises an asynchronous error and never ends. */
Work make_group_work(const std::vector<Operation> &operations, bool broken);

size_t type_size(ncclDataType_t type);

/* Reduces `ranks` consecutive arrays of `count` values as a ring that starts at `first` does. */
void reduce_as_nccl(const Signature &signature, const char *terms, int ranks, int first, char *out);

} // namespace emu

#endif
