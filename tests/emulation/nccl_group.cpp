/* Checking operations, and enqueueing them at the end of their group. */
#include <algorithm>
#include <map>
#include <utility>

#include "allocation.h"
#include "nccl_comm.h"

namespace emu
{
namespace
{

struct Group {
    int depth = 0;
    ncclResult_t error = ncclSuccess;
    std::vector<Operation> operations;
    std::vector<Job> jobs;
    std::vector<Comm> comms;
};

thread_local Group open_group;
thread_local bool break_next;

ncclResult_t check_buffers(const Operation &operation)
{
    Call call = operation.signature.call;
    ncclDataType_t type = operation.signature.type;
    const ncclComm &comm = *operation.comm;
    const char *input = static_cast<const char *>(operation.input);
    const char *output = static_cast<const char *>(operation.output);
    size_t part = operation.signature.count * type_size(type);
    bool exchanges = call == Call::all_to_all;
    bool gathers = call == Call::all_gather || call == Call::gather;
    bool scatters = call == Call::reduce_scatter || call == Call::scatter;
    size_t input_bytes = exchanges || scatters ? part * comm.size : part;
    size_t output_bytes = exchanges || gathers ? part * comm.size : part;
    bool is_root = comm.rank == operation.peer;
    bool reads = call == Call::broadcast || call == Call::scatter ? is_root : call != Call::receive;
    bool writes = call == Call::reduce || call == Call::gather ? is_root : call != Call::send;
    if ((reads && !device_can_reach(comm.device, input, input_bytes)) ||
        (writes && !device_can_reach(comm.device, output, output_bytes)))
        return nccl_fail(ncclInvalidArgument, "a buffer is beyond device %d's reach", comm.device);
    if (!is_collective(operation) || !reads)
        return ncclSuccess;
    uintptr_t addresses =
        reinterpret_cast<uintptr_t>(input) | reinterpret_cast<uintptr_t>(writes ? output : input);
    if (call >= Call::reduce_scatter && addresses % type_size(type) != 0)
        return nccl_fail(ncclInvalidArgument, "a reduction's buffer is misaligned");
    bool in_place =
        input + (scatters ? part * comm.rank : 0) == output + (gathers ? part * comm.rank : 0);
    if (writes && (exchanges || !in_place) && input < output + output_bytes &&
        output < input + input_bytes)
        return nccl_fail(ncclInvalidArgument, "the buffers overlap, but not in place");
    return ncclSuccess;
}

ncclResult_t check_operation(Operation &operation)
{
    int types = nccl_version() < NCCL_VERSION(2, 24, 0) ? ncclBfloat16 + 1 : ncclNumTypes;
    if (operation.signature.type >= types || operation.signature.op >= ncclNumOps)
        return nccl_fail(ncclInvalidArgument, "unknown type or reduction");
    if (operation.peer < 0 || operation.peer >= operation.comm->size)
        return nccl_fail(ncclInvalidArgument, "there is no rank %d", operation.peer);
    if (operation.stream == cudaStreamPerThread && !operation.comm->blocking)
        return nccl_fail(ncclInvalidUsage, "the launch would use another thread's default stream");
    if (resolve(operation.stream) || operation.stream->device != operation.comm->device)
        return nccl_fail(ncclUnhandledCudaError, "the stream is not on the communicator's device");
    return check_buffers(operation);
}

ncclResult_t check_group(const Group &group)
{
    if (!group.jobs.empty() && !group.operations.empty())
        return nccl_fail(ncclInvalidUsage, "a group mixes set-up with communication");
    for (const Operation &each : group.operations)
        EMU_TRY(check_exists(each.comm.get()));
    for (const Comm &comm : group.comms) {
        if (comm->blocking != group.comms[0]->blocking)
            return nccl_fail(ncclInvalidArgument, "a group mixes blocking and non-blocking");
        int unmatched = 0;
        for (const Operation &each : group.operations)
            if (each.comm == comm && !is_collective(each) && each.peer == comm->rank)
                unmatched += each.signature.call == Call::send ? 1 : -1;
        if (unmatched != 0)
            return nccl_fail(ncclInvalidUsage, "a send to self lacks its receive in the group");
    }
    for (const Operation &each : group.operations)
        if (each.stream->position.capture != group.operations[0].stream->position.capture)
            return nccl_fail(ncclInvalidUsage, "a group's streams are not in one capture");
    return group.error;
}

/* NCCL sorts a communicator's collectives in a group, and chooses their algorithms and channels
 * from all of their sizes. So each one's signature covers the others. */
void sign_collectives(std::vector<Operation> &operations)
{
    std::map<Comm, std::pair<int, uint64_t>> contents;
    for (const Operation &each : operations) {
        if (!is_collective(each))
            continue;
        auto &[size, hash] = contents[each.comm];
        const Signature &own = each.signature;
        size++;
        for (uint64_t field : {uint64_t(own.call), uint64_t(own.count), uint64_t(own.type),
                               uint64_t(own.op), uint64_t(each.peer)})
            hash = (hash + field + 1) * 0x9e3779b97f4a7c15;
    }
    for (Operation &each : operations)
        if (is_collective(each))
            std::tie(each.signature.group_size, each.signature.group_hash) = contents[each.comm];
}

/* The kernel waits for all its streams, and for what its communicator was given before. */
cudaError_t enqueue_kernel(const std::vector<Operation> &operations, bool broken)
{
    cudaStream_t stream = operations[0].stream;
    ncclComm &comm = *operations[0].comm;
    for (const Operation &each : operations)
        EMU_TRY(wait_for_position(stream, Position(each.stream->position)));
    if (comm.last_operation.capture == stream->position.capture)
        EMU_TRY(wait_for_position(stream, comm.last_operation));
    EMU_TRY(enqueue(stream, make_nccl_kernel(operations, broken)));
    for (const Operation &each : operations)
        comm.last_operation = each.stream->position = stream->position;
    if (stream->position.capture)
        stream->position.capture->graph.holds.push_back(comm.hold);
    return cudaSuccess;
}

/* Each communicator has its own kernel, so those on one stream run in the order of first use. */
cudaError_t enqueue_group(const Group &group, bool broken)
{
    for (const Comm &comm : group.comms) {
        std::vector<Operation> own;
        std::copy_if(group.operations.begin(), group.operations.end(), std::back_inserter(own),
                     [&](const Operation &each) { return each.comm == comm; });
        EMU_TRY(enqueue_kernel(own, std::exchange(broken, false)));
    }
    return cudaSuccess;
}

Job make_launch(const Group &group)
{
    return [group, broken = std::exchange(break_next, false)] {
        for (const Comm &comm : group.comms)
            EMU_TRY(check_not_aborted(*comm));
        EMU_TRY(connect(group.operations));
        if (cudaError_t error = enqueue_group(group, broken))
            return nccl_fail(ncclUnhandledCudaError, "%s", cudaGetErrorName(error));
        return ncclSuccess;
    };
}

/* Polls every job that has yet to end, so that jobs may wait for each other. */
Job all_of(const std::vector<Job> &jobs)
{
    return [left = jobs, outcome = ncclSuccess]() mutable {
        auto ends = [&](Job &job) {
            ncclResult_t result = job();
            if (result != ncclInProgress && outcome == ncclSuccess)
                outcome = result;
            return result != ncclInProgress;
        };
        left.erase(std::remove_if(left.begin(), left.end(), ends), left.end());
        return left.empty() ? outcome : ncclInProgress;
    };
}

ncclResult_t finish_group()
{
    Group group = std::exchange(open_group, {});
    EMU_TRY(check_group(group));
    if (group.comms.empty())
        return ncclSuccess;
    if (!group.operations.empty()) {
        host_thread.counters.nccl_groups++;
        sign_collectives(group.operations);
        connect(group.operations);
        group.jobs.push_back(make_launch(group));
    }
    auto job = std::make_shared<Job>(all_of(group.jobs));
    if (!group.comms[0]->blocking) {
        host_thread.counters.threads++;
        /* Set-up shows itself to the other ranks at once; a launch happens only when polled. */
        if (group.operations.empty())
            (*job)();
        for (const Comm &comm : group.comms)
            comm->pending = job;
        return ncclInProgress;
    }
    return wait_for_job(*job);
}

ncclResult_t add_to_group(const Comm &comm)
{
    if (std::find(open_group.comms.begin(), open_group.comms.end(), comm) == open_group.comms.end())
        open_group.comms.push_back(comm);
    return open_group.depth > 0 ? ncclSuccess : finish_group();
}

/* To NCCL an all-to-all, a gather or a scatter is a send and a receive for each block. */
void add_transfers(const Operation &whole)
{
    bool gathers = whole.signature.call == Call::gather;
    bool scatters = whole.signature.call == Call::scatter;
    auto has_block = [&](int from, int to) {
        return (!gathers || to == whole.peer) && (!scatters || from == whole.peer);
    };
    int own = whole.comm->rank;
    size_t bytes = whole.signature.count * type_size(whole.signature.type);
    for (int peer = 0; peer < whole.comm->size; peer++) {
        Operation part = whole;
        part.peer = peer;
        if (has_block(own, peer)) {
            part.signature.call = Call::send;
            part.input = static_cast<const char *>(whole.input) + (gathers ? 0 : peer * bytes);
            open_group.operations.push_back(part);
        }
        if (has_block(peer, own)) {
            part.signature.call = Call::receive;
            part.output = static_cast<char *>(whole.output) + (scatters ? 0 : peer * bytes);
            open_group.operations.push_back(part);
        }
    }
}

ncclResult_t issue(const char *function, ncclComm_t comm, Operation operation)
{
    ncclResult_t result = nccl_api(function, [&] {
        EMU_TRY(check_ready(comm));
        operation.comm = comm->shared_from_this();
        EMU_TRY(check_operation(operation));
        if (is_collective(operation) && operation.signature.count == 0)
            return ncclSuccess;
        count_operation(operation);
        Call call = operation.signature.call;
        if (call == Call::all_to_all || call == Call::gather || call == Call::scatter)
            add_transfers(operation);
        else
            open_group.operations.push_back(operation);
        return add_to_group(operation.comm);
    });
    if (open_group.depth > 0 && result != ncclSuccess)
        open_group.error = result;
    return result;
}

} // namespace

ncclResult_t wait_for_job(const Job &job)
{
    ncclResult_t result = ncclInProgress;
    auto ends = [&] { return result != ncclInProgress || (result = job()) != ncclInProgress; };
    if (!run_until(ends, "an NCCL call's wait for its peers"))
        return nccl_fail(ncclInternalError, "deadlock: a peer never makes the matching call");
    return result;
}

ncclResult_t start_job(const Comm &comm, Job job)
{
    open_group.jobs.push_back(std::move(job));
    return add_to_group(comm);
}

} // namespace emu

using namespace emu;

void emu_break_next_nccl_operation()
{
    break_next = true;
}

ncclResult_t ncclGroupStart()
{
    open_group.depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd()
{
    if (open_group.depth == 0)
        return nccl_fail(ncclInvalidUsage, "no group is open");
    if (injected_failure(__func__))
        open_group.error = nccl_fail(ncclSystemError, "injected failure of %s", __func__);
    std::lock_guard<std::mutex> guard(runtime_lock);
    return --open_group.depth > 0 ? ncclSuccess : finish_group();
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    Signature signature = {Call::send, count, datatype, ncclSum};
    return issue(__func__, comm, {signature, sendbuff, nullptr, peer, nullptr, stream});
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    Signature signature = {Call::receive, count, datatype, ncclSum};
    return issue(__func__, comm, {signature, nullptr, recvbuff, peer, nullptr, stream});
}

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm, cudaStream_t stream)
{
    Signature signature = {Call::broadcast, count, datatype, ncclSum};
    return issue(__func__, comm, {signature, sendbuff, recvbuff, root, nullptr, stream});
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream)
{
    Signature signature = {Call::all_gather, sendcount, datatype, ncclSum};
    return issue(__func__, comm, {signature, sendbuff, recvbuff, 0, nullptr, stream});
}

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 0)
ncclResult_t ncclAlltoAll(const void *sendbuff, void *recvbuff, size_t count,
                          ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream)
{
    require_version(__func__, NCCL_VERSION(2, 28, 0));
    Signature signature = {Call::all_to_all, count, datatype, ncclSum};
    return issue(__func__, comm, {signature, sendbuff, recvbuff, 0, nullptr, stream});
}

ncclResult_t ncclGather(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                        int root, ncclComm_t comm, cudaStream_t stream)
{
    require_version(__func__, NCCL_VERSION(2, 28, 0));
    Signature signature = {Call::gather, count, datatype, ncclSum};
    return issue(__func__, comm, {signature, sendbuff, recvbuff, root, nullptr, stream});
}

ncclResult_t ncclScatter(const void *sendbuff, void *recvbuff, size_t count,
                         ncclDataType_t datatype, int root, ncclComm_t comm, cudaStream_t stream)
{
    require_version(__func__, NCCL_VERSION(2, 28, 0));
    Signature signature = {Call::scatter, count, datatype, ncclSum};
    return issue(__func__, comm, {signature, sendbuff, recvbuff, root, nullptr, stream});
}
#endif

ncclResult_t ncclReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream)
{
    Signature signature = {Call::reduce, count, datatype, op};
    return issue(__func__, comm, {signature, sendbuff, recvbuff, root, nullptr, stream});
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream)
{
    Signature signature = {Call::reduce_scatter, recvcount, datatype, op};
    return issue(__func__, comm, {signature, sendbuff, recvbuff, 0, nullptr, stream});
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream)
{
    Signature signature = {Call::all_reduce, count, datatype, op};
    return issue(__func__, comm, {signature, sendbuff, recvbuff, 0, nullptr, stream});
}
