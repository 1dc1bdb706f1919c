#include "prepared.hpp"

namespace
{

/* It takes an array for each side of each move. */
class Executor : public Prepared
{
  public:
    Executor(const Context &context, const Plan &plan, const nb::sequence &sources,
             const nb::sequence &targets, bool in_place, bool independent)
        : Prepared(context), plan_(plan)
    {
        for (size_t i = 0; i < tsr_plan_move_count(plan.get()); i++)
            moves_.push_back(*tsr_plan_move(plan.get(), i));
        Arrays arrays;
        tsr_status status = borrow(arrays, sources, targets);
        memory_ = arrays.memory;
        tsr_executor_opts opts = TSR_EXECUTOR_OPTS_INIT;
        opts.strides = arrays.strides.data();
        opts.memory = memory_;
        opts.in_place = in_place;
        opts.independent = independent;
        context_->call([&] {
            return status == TSR_OK
                       ? tsr_executor_create(context_->handle, plan.get(), &opts, &handle_)
                       : tsr_reshard_decline(context_->handle, moves_.size(), moves_.data(),
                                             status);
        });
    }

    ~Executor() override
    {
        context_->discard({handle_, nullptr, std::move(running_)});
    }

    size_t scratch_bytes() const
    {
        return tsr_executor_scratch_bytes(handle_);
    }

  private:
    tsr_status bind(Arrays &arrays, nb::handle sources, nb::handle targets) override
    {
        if (tsr_status status = arrays.borrow(moves_, rank(), nb::borrow<nb::sequence>(sources),
                                              nb::borrow<nb::sequence>(targets)))
            return status;
        for (size_t i = 0; i < moves_.size(); i++) {
            const tsr_strides &given = arrays.strides[i];
            tsr_status status = strides_.check(2 * i, moves_[i].from, rank(), given.source);
            if (status == TSR_OK)
                status = strides_.check(2 * i + 1, moves_[i].to, rank(), given.target);
            if (status != TSR_OK)
                return blame_move(moves_, i, status);
        }
        return TSR_OK;
    }

    tsr_status call_start(const Arrays &arrays, void *stream) override
    {
        return tsr_executor_start(handle_, arrays.buffers.data(), stream);
    }

    tsr_status call_test(bool *done) override
    {
        return tsr_executor_test(handle_, done);
    }

    tsr_status call_wait() override
    {
        return tsr_executor_wait(handle_);
    }

    tsr_status call_traffic(tsr_traffic *traffic) override
    {
        return tsr_executor_traffic(handle_, traffic);
    }

    Plan plan_;
    std::vector<tsr_move> moves_; /* They borrow from the plan. */
    StrideCheck strides_;
    tsr_executor *handle_ = nullptr;
};

void start(Executor &executor, const nb::sequence &sources, const nb::sequence &targets,
           uintptr_t stream)
{
    executor.start(sources, targets, stream, nb::handle());
}

void run(Executor &executor, const nb::sequence &sources, const nb::sequence &targets,
         uintptr_t stream)
{
    start(executor, sources, targets, stream);
    executor.wait();
}

} // namespace

void bind_executors(nb::module_ &module)
{
    nb::class_<Executor>(module, "Executor", "A plan prepared for one rank.")
        .def(nb::init<const Context &, const Plan &, const nb::sequence &, const nb::sequence &,
                      bool, bool>(),
             "context"_a, "plan"_a, "sources"_a, "targets"_a, nb::kw_only(), "in_place"_a = false,
             "independent"_a = false,
             "Collective over the meshes. The arrays give the strides and device of every run. "
             "Independent runs, on the host, keep order only with others of the same ranks.")
        .def("start", start, "sources"_a, "targets"_a, nb::kw_only(), "stream"_a = 0,
             "Collective. Starts a run, and holds the arrays until it is complete.")
        .def("test", &Executor::test, "Makes progress, and says whether the run is complete.")
        .def("wait", &Executor::wait,
             "Waits until the targets are written and the sources are free.")
        .def("run", run, "sources"_a, "targets"_a, nb::kw_only(), "stream"_a = 0,
             "start(), then wait().")
        .def_prop_ro("traffic", &Executor::traffic, "What the current or last run has moved.")
        .def_prop_ro("scratch_bytes", &Executor::scratch_bytes);
}
