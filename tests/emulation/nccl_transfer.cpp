/* Moving a group's data. Nothing is buffered: a send ends only once it has been received. */
#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "nccl_comm.h"

namespace emu
{
namespace
{

constexpr char garbage = 0x5a;
bool abort_releases_peers = true;

struct Transfer {
    const Operation *operation;
    int peer;
    bool sending;
    char *data;
    size_t bytes;
    size_t round = 0;    /* All collectives are in round 0. */
    uint64_t number = 0; /* On its channel, from 1. */
    size_t moved = 0;
    bool begun = false;
    bool done = false;

    Channel &channel() const
    {
        const ncclComm &comm = *operation->comm;
        bool collective = is_collective(*operation);
        return sending ? comm.channel(comm.rank, peer, collective)
                       : comm.channel(peer, comm.rank, collective);
    }
};

bool has_output(const Operation &operation)
{
    return operation.signature.call != Call::reduce || operation.comm->rank == operation.peer;
}

/* A collective is a transfer with every rank, itself included. A reduction's go to `terms`. */
void expand(const Operation &operation, char *terms, std::vector<Transfer> &transfers)
{
    Call call = operation.signature.call;
    size_t bytes = operation.signature.count * type_size(operation.signature.type);
    char *input = static_cast<char *>(const_cast<void *>(operation.input));
    char *output = terms ? terms : static_cast<char *>(operation.output);
    if (call <= Call::receive) {
        bool sending = call == Call::send;
        transfers.push_back({&operation, operation.peer, sending, sending ? input : output, bytes});
        return;
    }
    if (call == Call::broadcast) {
        for (int peer = 0; operation.comm->rank == operation.peer && peer < operation.comm->size;
             peer++)
            transfers.push_back({&operation, peer, true, input, bytes});
        transfers.push_back({&operation, operation.peer, false, output, bytes});
        return;
    }
    for (int peer = 0; peer < operation.comm->size; peer++) {
        char *part = call == Call::reduce_scatter ? input + peer * bytes : input;
        if (call != Call::reduce || peer == operation.peer)
            transfers.push_back({&operation, peer, true, part, bytes});
        if (has_output(operation))
            transfers.push_back({&operation, peer, false, output + peer * bytes, bytes});
    }
}

/* Real NCCL would hang or corrupt data instead. */
bool check_match(const Transfer &transfer, const Signature &sent)
{
    const Signature &own = transfer.operation->signature;
    int rank = transfer.operation->comm->rank;
    if ((sent.call != own.call && own.call != Call::receive) || sent.count != own.count ||
        sent.type != own.type || sent.op != own.op)
        report("NCCL mismatch: rank %d has call %d, count %zu, type %d, op %d; rank %d has %d, "
               "%zu, %d, %d",
               rank, static_cast<int>(own.call), own.count, own.type, own.op, transfer.peer,
               static_cast<int>(sent.call), sent.count, sent.type, sent.op);
    else if (sent.group_size != own.group_size || sent.group_hash != own.group_hash)
        report("NCCL mismatch: ranks %d and %d group one communicator's collectives differently "
               "(%d and %d in the group)",
               rank, transfer.peer, own.group_size, sent.group_size);
    else
        return true;
    transfer.operation->comm->async_error = ncclInvalidUsage;
    return false;
}

/* Moves at most one chunk; returns whether anything happened. */
bool advance(Transfer &transfer)
{
    Channel &channel = transfer.channel();
    bool abandoned = transfer.number <= channel.abandoned[!transfer.sending];
    bool full = channel.sent != channel.taken;
    if (full == transfer.sending) {
        if (abandoned && !transfer.sending)
            std::fill(transfer.data + transfer.moved, transfer.data + transfer.bytes, garbage);
        transfer.done = abandoned;
        return abandoned;
    }
    size_t bytes = std::min(Channel::chunk_bytes, transfer.bytes - transfer.moved);
    if (!transfer.sending) {
        if (!check_match(transfer, channel.signature))
            return false;
        std::copy_n(channel.chunk, bytes, transfer.data + transfer.moved);
        transfer.done = transfer.moved + bytes == transfer.bytes;
        channel.taken++;
    } else if (transfer.begun && bytes == 0) {
        transfer.done = true;
    } else {
        channel.signature = transfer.operation->signature;
        std::copy_n(transfer.data + transfer.moved, bytes, channel.chunk);
        channel.sent++;
    }
    transfer.begun = true;
    transfer.moved += bytes;
    return true;
}

/* Collectives come first. Sends and receives follow in passes, which take one for each peer and
 * direction. Round d of a pass sends to the rank d ahead and receives from the rank d behind. */
void sort_into_rounds(std::vector<Transfer> &transfers)
{
    std::map<std::pair<int, bool>, size_t> passes;
    for (Transfer &each : transfers) {
        const ncclComm &comm = *each.operation->comm;
        int ahead = each.sending ? each.peer - comm.rank : comm.rank - each.peer;
        if (!is_collective(*each.operation))
            each.round = 1 + passes[{each.peer, each.sending}]++ * comm.size +
                         (ahead + comm.size) % comm.size;
    }
    std::stable_sort(transfers.begin(), transfers.end(),
                     [](const Transfer &a, const Transfer &b) { return a.round < b.round; });
}

struct NcclKernel {
    std::vector<Operation> operations;
    bool broken;
    std::vector<std::vector<char>> terms = {};
    std::vector<Transfer> transfers = {};
    int64_t start_ns = 0;

    ncclComm &comm() const
    {
        return *operations[0].comm;
    }

    void begin()
    {
        start_ns = now_ns();
        for (const Operation &each : operations) {
            size_t bytes = each.signature.count * type_size(each.signature.type) * each.comm->size;
            terms.emplace_back(
                each.signature.call >= Call::reduce_scatter && has_output(each) ? bytes : 0);
            expand(each, terms.back().empty() ? nullptr : terms.back().data(), transfers);
        }
        for (Transfer &transfer : transfers)
            transfer.number = ++transfer.channel().transfers[transfer.sending];
        sort_into_rounds(transfers);
        if (broken)
            comm().async_error = ncclRemoteError;
    }

    /* NCCL may run several rounds at once, but promises only one. Transfers on one channel take
     * turns in the order of issue. */
    bool advance_round()
    {
        auto later = [&](const Transfer &each) { return each.round != transfers[0].round; };
        auto end = std::find_if(transfers.begin(), transfers.end(), later);
        std::set<std::pair<const Channel *, bool>> busy;
        bool advanced = false;
        for (auto each = transfers.begin(); each != end; ++each)
            if (busy.emplace(&each->channel(), each->sending).second)
                advanced = advance(*each) || advanced;
        auto done = [](const Transfer &each) { return each.done; };
        transfers.erase(std::remove_if(transfers.begin(), end, done), end);
        return advanced;
    }

    /* An aborted kernel stops waiting, but still signals each step to its peers. */
    void abandon() const
    {
        for (const Transfer &transfer : transfers)
            transfer.channel().abandoned[transfer.sending] = transfer.number;
    }

    void report_deadlock() const
    {
        const Transfer &stuck = transfers[0];
        report("deadlock: NCCL rank %d waits to %s rank %d", comm().rank,
               stuck.sending ? "send to" : "receive from", stuck.peer);
        comm().async_error = ncclInternalError;
    }

    Step operator()()
    {
        if (start_ns == 0)
            begin();
        if (comm().aborted) {
            if (abort_releases_peers)
                abandon();
            return Step::done;
        }
        if (comm().async_error != ncclSuccess)
            return Step::blocked;
        if (!advance_round()) {
            if (stalled_since(start_ns))
                report_deadlock();
            return Step::blocked;
        }
        if (!transfers.empty())
            return Step::advanced;
        for (size_t i = 0; i < operations.size(); i++) {
            const Operation &each = operations[i];
            int first = each.signature.call == Call::all_reduce ? 1 : comm().rank + 1;
            if (!terms[i].empty())
                reduce_as_nccl(each.signature, terms[i].data(), comm().size, first,
                               static_cast<char *>(each.output));
        }
        return Step::done;
    }
};

void mark_new_ends(const std::vector<Transfer> &transfers)
{
    std::set<std::pair<const Channel *, bool>> fresh;
    for (const Transfer &each : transfers)
        if (each.channel().connected[each.sending] == Connection::none)
            fresh.emplace(&each.channel(), each.sending);
    for (const Transfer &each : transfers) {
        Transfer back = each;
        back.sending = !each.sending;
        if (fresh.count({&each.channel(), each.sending}))
            each.channel().connected[each.sending] = fresh.count({&back.channel(), back.sending})
                                                         ? Connection::both_ways
                                                         : Connection::one_way;
    }
}

/* Ranks half the communicator apart describe both directions' new connections in one message. */
ncclResult_t check_other_end(const Transfer &transfer)
{
    const ncclComm &comm = *transfer.operation->comm;
    const auto &ends = transfer.channel().connected;
    if (ends[!transfer.sending] == Connection::none)
        return ncclInProgress;
    if (!is_collective(*transfer.operation) && 2 * abs(transfer.peer - comm.rank) == comm.size &&
        ends[0] != ends[1])
        return nccl_fail(ncclInternalError, "ranks %d and %d connect in different groups",
                         comm.rank, transfer.peer);
    return ncclSuccess;
}

} // namespace

ncclResult_t connect(const std::vector<Operation> &operations)
{
    std::vector<Transfer> transfers;
    for (const Operation &each : operations)
        expand(each, nullptr, transfers);
    mark_new_ends(transfers);
    for (const Transfer &transfer : transfers)
        EMU_TRY(check_other_end(transfer));
    return ncclSuccess;
}

Work make_nccl_kernel(const std::vector<Operation> &operations, bool broken)
{
    return NcclKernel{operations, broken};
}

} // namespace emu

void emu_set_abort_releases_peers(bool releases)
{
    std::lock_guard<std::mutex> guard(emu::runtime_lock);
    emu::abort_releases_peers = releases;
}
