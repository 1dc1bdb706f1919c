#include "prepared.hpp"

tsr_status StrideCheck::check(size_t index, const tsr_layout *layout, int rank,
                              const int64_t *strides)
{
    std::vector<int64_t> kept; /* A dimension of one element may have any stride. */
    int64_t shape[TSR_MAX_DIMS];
    if (strides && tsr_layout_local_shape(layout, rank, shape) == TSR_OK)
        for (int dim = 0; dim < tsr_layout_ndim(layout); dim++)
            if (shape[dim] > 1)
                kept.push_back(strides[dim]);
    if (index == first_.size())
        first_.push_back(kept);
    if (kept == first_[index])
        return TSR_OK;
    return tsr_fail(TSR_ERR_INVALID,
                    "the strides are not those that the executor was prepared for");
}

tsr_status Prepared::borrow(Arrays &arrays, nb::handle sources, nb::handle targets)
{
    tsr_status status = bind(arrays, sources, targets);
    return status == TSR_OK ? context_->check_device(arrays) : status;
}

void Prepared::start(nb::handle sources, nb::handle targets, uintptr_t stream, nb::handle keep)
{
    Arrays arrays;
    arrays.kept = nb::borrow(keep);
    check(borrow(arrays, sources, targets));
    if (!arrays.owners.empty() && arrays.memory != memory_)
        check(tsr_fail(TSR_ERR_INVALID, "the executor was prepared for %s arrays",
                       memory_ == TSR_MEMORY_CUDA ? "CUDA" : "host"));
    auto body = [&] {
        tsr_status started = call_start(arrays, reinterpret_cast<void *>(stream));
        if (started != TSR_ERR_INVALID)
            std::swap(running_, arrays);
        return started;
    };
    context_->call(body, &arrays);
}

/* Gives the arrays back once `progress` has finished the run. */
template <typename Progress> void Prepared::settle(Progress progress, const bool &done)
{
    Arrays finished;
    context_->call([&] {
        tsr_status status = progress();
        if (status == TSR_OK && done)
            std::swap(running_, finished);
        return status;
    });
}

bool Prepared::test()
{
    bool done = false;
    settle([&] { return call_test(&done); }, done);
    return done;
}

void Prepared::wait()
{
    settle([&] { return call_wait(); }, true);
}

nb::object Prepared::traffic()
{
    tsr_traffic traffic = TSR_TRAFFIC_INIT;
    context_->call([&] { return call_traffic(&traffic); });
    return make_traffic(traffic);
}
