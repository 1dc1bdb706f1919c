/* A context's scratch, from a Python function that returns arrays. */
#ifndef TESSERA_PYTHON_ALLOCATOR_HPP
#define TESSERA_PYTHON_ALLOCATOR_HPP

#include <unordered_map>

#include <nanobind/ndarray.h>

#include "binding.hpp"

/* Made and destroyed with the GIL, which also guards it against ranks that are threads. */
class Allocator
{
  public:
    /* The callbacks that it puts in `opts` borrow this object. */
    Allocator(nb::object function, tsr_context_opts &opts);
    Allocator(const Allocator &) = delete;
    ~Allocator();

  private:
    using Block = nb::ndarray<uint8_t, nb::ndim<1>, nb::c_contig>;

    static void *allocate(void *user, tsr_memory memory, size_t bytes) noexcept;
    static void release(void *user, tsr_memory memory, void *pointer) noexcept;

    nb::object function_;
    std::unordered_map<void *, Block> blocks_;
};

#endif
