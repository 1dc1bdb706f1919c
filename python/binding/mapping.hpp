/* Named tensors, and the moves that a mapping makes of them. */
#ifndef TESSERA_PYTHON_MAPPING_HPP
#define TESSERA_PYTHON_MAPPING_HPP

#include "binding.hpp"

struct Lowering {
    /* Each tensor is a name, a Layout and a dtype. A box adds the whole shape, and its offset. */
    Lowering(const std::optional<Mapping> &given, nb::handle sources, nb::handle targets,
             bool skip_unfilled);

    /* For a rank whose strides are in `tensors`. */
    tsr_status lower(int rank, std::shared_ptr<const tsr_lowering> &out) const;

    Mapping mapping;
    tsr_lowering_opts opts = TSR_LOWERING_OPTS_INIT;
    nb::list owners;                          /* Of what the tensors point to. */
    std::vector<tsr_named_tensor> tensors[2]; /* By tsr_side. */
    std::shared_ptr<const tsr_lowering> result;
};

#endif
