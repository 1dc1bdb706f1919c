#include "placement.hpp"

Placement::Placement(const tsr_placement &value)
    : value_(value), sections_(value.sections, value.sections + value.section_count),
      sizes_(value.sizes, value.sizes + value.size_count)
{
}

tsr_placement Placement::view() const
{
    tsr_placement value = value_;
    value.sections = sections_.empty() ? nullptr : sections_.data();
    value.sizes = sizes_.empty() ? nullptr : sizes_.data();
    return value;
}

namespace
{

template <tsr_placement_kind> struct Kind : Placement {
    using Placement::Placement;
};
using Replicate = Kind<TSR_REPLICATE>;
using Shard = Kind<TSR_SHARD>;
using Partial = Kind<TSR_PARTIAL>;

std::vector<Placement> parse(const std::string &text)
{
    int count = 0;
    auto parsed = handle_of(tsr_placements_free, tsr_placements_from_text, text.c_str(), &count);
    return std::vector<Placement>(parsed.get(), parsed.get() + count);
}

Placement parse_one(const std::string &text)
{
    std::vector<Placement> parsed = parse(text);
    if (parsed.size() != 1)
        check(tsr_fail(TSR_ERR_INVALID, "\"%s\" is not one placement", text.c_str()));
    return parsed[0];
}

std::string spell(const Placement &placement, tsr_spelling spelling)
{
    return text_of(tsr_placement_to_text, placement.view(), spelling);
}

template <typename Self> void restore(Self *self, const std::string &text)
{
    new (self) Self(parse_one(text).view());
}

void init_shard(Shard *self, int32_t dim, int64_t split_factor, int64_t block, bool repeat,
                const std::vector<int64_t> &sections, const std::vector<int64_t> &sizes)
{
    tsr_placement value = tsr_shard(dim);
    value.split_factor = split_factor;
    value.block = block;
    value.repeat = repeat;
    value.sections = sections.data();
    value.section_count = int32_t(sections.size());
    value.sizes = sizes.data();
    value.size_count = int32_t(sizes.size());
    (void)text_of(tsr_placement_to_text, value, TSR_SPELLING_SHORT); /* It checks the fields. */
    new (self) Shard(value);
}

void bind_placement(nb::module_ &module)
{
    auto from_text = [](const std::string &text) { return wrap_placement(parse_one(text).view()); };
    auto to_text = [](const Placement &p) { return spell(p, TSR_SPELLING_SHORT); };
    auto equal = [](const Placement &a, const Placement &b) {
        return tsr_placement_equal(a.view(), b.view());
    };
    nb::class_<Placement>(module, "Placement", "What one mesh axis does with a tensor.")
        .def_static("from_text", from_text, "text"_a,
                    "Reads one placement, such as 'S0', 'P(max)' or 'Shard(dim=1)'.")
        .def("to_text", to_text, "The short spelling, such as 'S0'. str() gives Paddle's.")
        .def("__eq__", equal, nb::is_operator())
        .def("__hash__", [](const Placement &p) { return tsr_placement_hash(p.view()); })
        .def("__repr__", [](const Placement &p) { return spell(p, TSR_SPELLING_PADDLE); })
        .def("__getstate__", to_text);
}

void bind_shard(nb::module_ &module)
{
    nb::class_<Shard, Placement>(module, "Shard", "Each coordinate holds a part of a dimension.")
        .def("__init__", init_shard, "dim"_a, nb::kw_only(), "split_factor"_a = 1, "block"_a = 1,
             "repeat"_a = false, "sections"_a = nb::tuple(), "sizes"_a = nb::tuple())
        .def("__setstate__", restore<Shard>)
        .def_prop_ro("dim", [](const Shard &s) { return s.view().dim; })
        .def_prop_ro("split_factor",
                     [](const Shard &s) { return s.view().split_factor + !s.view().split_factor; })
        .def_prop_ro("block", [](const Shard &s) { return s.view().block + !s.view().block; })
        .def_prop_ro("repeat", [](const Shard &s) { return s.view().repeat != 0; })
        .def_prop_ro(
            "sections",
            [](const Shard &s) { return tuple_from(s.view().section_count, s.view().sections); })
        .def_prop_ro("sizes", [](const Shard &s) {
            return tuple_from(s.view().size_count, s.view().sizes);
        });
}

} // namespace

tsr_op read_op(const std::string &text)
{
    tsr_op op = TSR_SUM;
    check(tsr_op_from_text(text.c_str(), &op));
    return op;
}

std::vector<Placement> read_placements(nb::handle given)
{
    if (nb::isinstance<nb::str>(given))
        return parse(nb::cast<std::string>(given));
    std::vector<Placement> placements;
    for (nb::handle item : given) {
        if (nb::isinstance<nb::str>(item))
            placements.push_back(parse_one(nb::cast<std::string>(item)));
        else if (nb::isinstance<Placement>(item))
            placements.push_back(nb::cast<const Placement &>(item));
        else
            nb::raise_type_error("%s is neither a tessera.Placement nor text",
                                 nb::repr(item).c_str());
    }
    return placements;
}

nb::object wrap_placement(const tsr_placement &value)
{
    return value.kind == TSR_SHARD     ? nb::cast(Shard(value))
           : value.kind == TSR_PARTIAL ? nb::cast(Partial(value))
                                       : nb::cast(Replicate(value));
}

void bind_placements(nb::module_ &module)
{
    bind_placement(module);
    bind_shard(module);
    nb::class_<Replicate, Placement>(module, "Replicate", "Every coordinate holds the same values.")
        .def("__init__", [](Replicate *self) { new (self) Replicate(tsr_replicate()); })
        .def("__setstate__", restore<Replicate>);
    nb::class_<Partial, Placement>(module, "Partial", "Each coordinate holds a term to reduce.")
        .def(
            "__init__",
            [](Partial *self, const std::string &op) {
                new (self) Partial(tsr_partial(read_op(op)));
            },
            "op"_a = "sum")
        .def("__setstate__", restore<Partial>)
        .def_prop_ro("op", [](const Partial &p) { return tsr_op_name(p.view().op); });
}
