#include "allocator.hpp"

#include "progress_thread.hpp"

Allocator::Allocator(nb::object function, tsr_context_opts &opts) : function_(std::move(function))
{
    if (!PyCallable_Check(function_.ptr()))
        check(tsr_fail(TSR_ERR_INVALID, "the option allocator cannot be %s",
                       nb::repr(function_).c_str()));
    opts.allocate = allocate;
    opts.release = release;
    opts.allocator_user = this;
}

/* The library keeps a block back only if an abandoned transfer may yet touch it. */
Allocator::~Allocator()
{
    for (auto &entry : blocks_)
        (void)new Block(std::move(entry.second));
}

void *Allocator::allocate(void *user, tsr_memory memory, size_t bytes) noexcept
{
    CallbackScope scope;
    if (scope.is_refused())
        return nullptr;
    WithGil locked;
    Allocator &self = *static_cast<Allocator *>(user);
    bool cuda = memory == TSR_MEMORY_CUDA;
    const char *kind = cuda ? "cuda" : memory == TSR_MEMORY_PINNED ? "pinned" : "cpu";
    try {
        Block block;
        if (!nb::try_cast(self.function_(bytes, kind), block, false) || block.size() < bytes ||
            cuda != (block.device_type() == nb::device::cuda::value))
            return nullptr;
        return self.blocks_.emplace(block.data(), block).second ? block.data() : nullptr;
    } catch (const std::exception &) {
        return nullptr;
    }
}

void Allocator::release(void *user, tsr_memory, void *pointer) noexcept
{
    CallbackScope scope;
    if (scope.is_refused())
        return;
    WithGil locked;
    /* Extracted first, since freeing the array may let another thread in. */
    (void)static_cast<Allocator *>(user)->blocks_.extract(pointer);
}
