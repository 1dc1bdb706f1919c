/* Counting NCCL's calls and bytes, from their arguments alone. */
#include <algorithm>

#include "nccl_comm.h"

namespace emu
{

void count_operation(const Operation &operation)
{
    emu_counters &counters = host_thread.counters;
    auto ranks = static_cast<uint64_t>(operation.comm->size);
    uint64_t bytes = operation.signature.count * type_size(operation.signature.type);
    bool is_own = operation.peer == operation.comm->rank;
    uint64_t sent = (ranks - 1) * bytes;
    uint64_t received = sent;
    switch (operation.signature.call) {
    case Call::send:
        counters.nccl_sends++;
        counters.nccl_largest_send_comm = std::max(counters.nccl_largest_send_comm, ranks);
        sent = is_own ? 0 : bytes;
        received = 0;
        break;
    case Call::receive:
        counters.nccl_receives++;
        sent = 0;
        received = is_own ? 0 : bytes;
        break;
    case Call::broadcast:
        counters.nccl_broadcasts++;
        sent = is_own && ranks > 1 ? bytes : 0;
        received = is_own ? 0 : bytes;
        break;
    case Call::all_gather:
        counters.nccl_all_gathers++;
        break;
    case Call::all_to_all:
        counters.nccl_all_to_alls++;
        break;
    case Call::gather:
        counters.nccl_gathers++;
        sent = is_own ? 0 : bytes;
        received = is_own ? received : 0;
        break;
    case Call::scatter:
        counters.nccl_scatters++;
        sent = is_own ? sent : 0;
        received = is_own ? 0 : bytes;
        break;
    case Call::reduce:
        counters.nccl_reduces++;
        sent = is_own ? 0 : bytes;
        received = is_own && ranks > 1 ? bytes : 0;
        break;
    case Call::reduce_scatter:
        counters.nccl_reduce_scatters++;
        break;
    case Call::all_reduce:
        counters.nccl_all_reduces++;
        sent = received = 2 * (ranks - 1) * bytes / ranks;
        break;
    }
    counters.nccl_collectives += is_collective(operation);
    counters.nccl_sent_bytes += sent;
    counters.nccl_received_bytes += received;
}

} // namespace emu
