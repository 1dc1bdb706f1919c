/* Device work as a graph of nodes, run late and in any order that their dependencies allow. */
#ifndef TESTS_EMULATION_SCHEDULER_H
#define TESTS_EMULATION_SCHEDULER_H

#include <functional>
#include <memory>
#include <vector>

#include "runtime.h"

namespace emu
{

enum class Step {
    blocked,
    advanced,
    done
};

/* Called until it is done, with device memory open. Each launch of a graph runs a fresh copy. */
using Work = std::function<Step()>;

struct Node {
    Work work;
    int device = 0;
    uint64_t priority = 0;
    int unmet = 0;
    bool done = false;
    std::vector<std::shared_ptr<Node>> successors;
};

/* A point in a stream: it is reached once all these nodes are done. */
using Frontier = std::vector<std::shared_ptr<Node>>;

std::shared_ptr<Node> submit(Work work, int device, const Frontier &after);
bool reached(const Frontier &frontier);

/* Adds to `into` the nodes of `from` that it lacks, and drops those that are done. */
void merge(Frontier &into, const Frontier &from);

/* Everything that is unfinished on `device`. */
Frontier outstanding(int device);

/* Runs work, and gives up the lock while none can move, until `finished` holds. Returns false,
 * having reported it, if nothing moves for the deadlock time. */
bool run_until(const std::function<bool()> &finished, const char *what);

cudaError_t wait_for(const Frontier &frontier);

/* Usually runs work until `frontier` is reached or nothing can move. Never waits. */
cudaError_t query(const Frontier &frontier);

bool stalled_since(int64_t start_ns);

} // namespace emu

#endif
