/* What an executor and a sync share: each run borrows arrays until it is complete. */
#ifndef TESSERA_PYTHON_PREPARED_HPP
#define TESSERA_PYTHON_PREPARED_HPP

#include "context.hpp"

/* Notes the strides of each array of the first run, and refuses others. */
class StrideCheck
{
  public:
    tsr_status check(size_t index, const tsr_layout *layout, int rank, const int64_t *strides);

  private:
    std::vector<std::vector<int64_t>> first_;
};

class Prepared
{
  public:
    explicit Prepared(const Context &context) : context_(context)
    {
    }
    Prepared(const Prepared &) = delete;
    virtual ~Prepared() = default;

    void start(nb::handle sources, nb::handle targets, uintptr_t stream, nb::handle keep);
    bool test();
    void wait();
    nb::object traffic();

  protected:
    int rank() const
    {
        return tsr_context_rank(context_->handle);
    }

    tsr_status borrow(Arrays &arrays, nb::handle sources, nb::handle targets);

    Context context_;
    tsr_memory memory_ = TSR_MEMORY_HOST;
    Arrays running_;

  private:
    virtual tsr_status bind(Arrays &arrays, nb::handle sources, nb::handle targets) = 0;

    /* The library's calls. They are made without the GIL. */
    virtual tsr_status call_start(const Arrays &arrays, void *stream) = 0;
    virtual tsr_status call_test(bool *done) = 0;
    virtual tsr_status call_wait() = 0;
    virtual tsr_status call_traffic(tsr_traffic *traffic) = 0;

    template <typename Progress> void settle(Progress progress, const bool &done);
};

#endif
