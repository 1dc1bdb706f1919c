#ifndef TESSERA_PYTHON_PLACEMENT_HPP
#define TESSERA_PYTHON_PLACEMENT_HPP

#include "binding.hpp"

/* A tsr_placement that owns its arrays. */
class Placement
{
  public:
    explicit Placement(const tsr_placement &value);
    tsr_placement view() const;

  private:
    tsr_placement value_;
    std::vector<int64_t> sections_;
    std::vector<int64_t> sizes_;
};

/* Reads text such as "S0,P", or a sequence of placements and their texts. */
std::vector<Placement> read_placements(nb::handle given);

/* A Replicate, Shard, Ranges or Partial object. */
nb::object wrap_placement(const tsr_placement &value);

tsr_op read_op(const std::string &text);

#endif
