/* Lists of named tensors, as the C API takes them. */
#ifndef TESSERA_PYTHON_NAMED_HPP
#define TESSERA_PYTHON_NAMED_HPP

#include <deque>

#include "binding.hpp"

/* Each item is a name, a Layout and a dtype. A box adds the whole shape and its offset. Quantised
 * values add, last, a tuple of the scheme, the scales, the global scale and the zero points, each
 * of which is a Layout and a dtype, or None. */
class NamedTensors
{
  public:
    explicit NamedTensors(nb::handle items);
    NamedTensors(const NamedTensors &) = delete;

    std::vector<tsr_named_tensor> tensors;
    /* Each tensor, and after it the others of its quantization: all that take an array. */
    std::vector<tsr_named_tensor *> arrays;

  private:
    tsr_named_tensor read(nb::handle name, nb::handle layout, nb::handle dtype);
    const int64_t *keep_index(nb::handle given);
    const tsr_quantization *read_quantization(nb::handle name, nb::handle given);

    nb::list owners_;
    std::deque<std::vector<int64_t>> indices_;
    std::deque<tsr_quantization> quantizations_;
    std::deque<tsr_named_tensor> parts_;
};

#endif
