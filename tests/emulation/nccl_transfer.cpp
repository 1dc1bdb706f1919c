/* Moving a group's data. Nothing is buffered: a send ends only once it has been received. */
#include <algorithm>
#include <cstring>
#include <set>

#include "nccl_comm.h"

namespace emu
{
namespace
{

struct Transfer {
    const Operation *operation;
    int peer;
    bool sending;
    char *data;
    size_t bytes;
    size_t moved = 0;
    bool begun = false;
    bool done = false;

    Channel &channel() const
    {
        const ncclComm &comm = *operation->comm;
        bool collective = operation->signature.call > Call::receive;
        return sending ? comm.channel(comm.rank, peer, collective)
                       : comm.channel(peer, comm.rank, collective);
    }
};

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
        transfers.push_back({&operation, peer, true, part, bytes});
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
    bool full = channel.sent != channel.taken;
    if (full == transfer.sending)
        return false;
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

struct GroupWork {
    std::vector<Operation> operations;
    bool broken;
    std::vector<std::vector<char>> terms = {};
    std::vector<Transfer> transfers = {};
    int64_t start_ns = 0;

    void begin()
    {
        start_ns = now_ns();
        for (const Operation &each : operations) {
            size_t bytes = each.signature.count * type_size(each.signature.type) * each.comm->size;
            terms.emplace_back(each.signature.call >= Call::reduce_scatter ? bytes : 0);
            expand(each, terms.back().empty() ? nullptr : terms.back().data(), transfers);
        }
        if (broken)
            operations[0].comm->async_error = ncclRemoteError;
    }

    /* Transfers on one channel take turns in the order of issue. */
    bool advance_all()
    {
        std::set<std::pair<const Channel *, bool>> busy;
        bool advanced = false;
        for (Transfer &transfer : transfers)
            if (busy.emplace(&transfer.channel(), transfer.sending).second)
                advanced = advance(transfer) || advanced;
        auto done = [](const Transfer &transfer) { return transfer.done; };
        transfers.erase(std::remove_if(transfers.begin(), transfers.end(), done), transfers.end());
        return advanced;
    }

    void report_deadlock() const
    {
        const Transfer &stuck = transfers[0];
        report("deadlock: NCCL rank %d waits to %s rank %d", stuck.operation->comm->rank,
               stuck.sending ? "send to" : "receive from", stuck.peer);
        stuck.operation->comm->async_error = ncclInternalError;
    }

    Step operator()()
    {
        for (const Operation &each : operations)
            if (each.comm->aborted)
                return Step::done;
        if (start_ns == 0)
            begin();
        for (const Operation &each : operations)
            if (each.comm->async_error != ncclSuccess)
                return Step::blocked;
        if (!advance_all()) {
            if (stalled_since(start_ns))
                report_deadlock();
            return Step::blocked;
        }
        if (!transfers.empty())
            return Step::advanced;
        for (size_t i = 0; i < operations.size(); i++) {
            const Operation &each = operations[i];
            int first = each.signature.call == Call::reduce_scatter ? each.comm->rank + 1 : 1;
            if (!terms[i].empty())
                reduce_as_nccl(each.signature, terms[i].data(), each.comm->size, first,
                               static_cast<char *>(each.output));
        }
        return Step::done;
    }
};

} // namespace

bool connect(const std::vector<Operation> &operations)
{
    std::vector<Transfer> transfers;
    for (const Operation &each : operations)
        expand(each, nullptr, transfers);
    for (const Transfer &transfer : transfers)
        transfer.channel().connected[transfer.sending] = true;
    return std::all_of(transfers.begin(), transfers.end(), [](const Transfer &transfer) {
        return transfer.channel().connected[!transfer.sending].load();
    });
}

Work make_group_work(const std::vector<Operation> &operations, bool broken)
{
    return GroupWork{operations, broken};
}

} // namespace emu
