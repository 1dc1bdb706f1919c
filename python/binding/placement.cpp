#include <cstring>

#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>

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
using Ranges = Kind<TSR_SHARD_RANGES>;
using Lengths = std::vector<int64_t>;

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

const tsr_placement &checked(const tsr_placement &value)
{
    (void)text_of(tsr_placement_to_text, value, TSR_SPELLING_SHORT);
    return value;
}

void init_shard(Shard *self, int32_t dim, int64_t split_factor,
                const std::variant<int64_t, Lengths> &block, bool repeat, const Lengths &sections,
                const Lengths &sizes, int64_t cyclic, bool zigzag)
{
    const Lengths *blocks = std::get_if<Lengths>(&block);
    if (blocks && !sizes.empty())
        check(tsr_fail(TSR_ERR_INVALID, "sizes gives the exact lengths, so it excludes block"));
    tsr_placement value = tsr_shard(dim);
    value.kind = blocks ? TSR_SHARD_BLOCKS : TSR_SHARD;
    value.split_factor = split_factor;
    value.block = blocks ? 1 : std::get<int64_t>(block);
    value.repeat = repeat;
    value.sections = sections.data();
    value.section_count = int32_t(sections.size());
    value.sizes = (blocks ? *blocks : sizes).data();
    value.size_count = int32_t((blocks ? *blocks : sizes).size());
    if ((cyclic != 0) + zigzag + !tsr_placement_equal(checked(value), tsr_shard(dim)) > 1)
        check(tsr_fail(TSR_ERR_INVALID, "%s excludes every other way to shape a Shard",
                       cyclic ? "cyclic" : "zigzag"));
    new (self) Shard(cyclic   ? checked(tsr_shard_cyclic(dim, cyclic))
                     : zigzag ? tsr_shard_zigzag(dim)
                              : value);
}

nb::object shard_block(const Shard &shard)
{
    tsr_placement value = shard.view();
    if (value.kind == TSR_SHARD_BLOCKS)
        return tuple_from(value.size_count, value.sizes);
    return nb::int_(value.kind == TSR_SHARD && value.block ? value.block : 1);
}

/* One dimension of one coordinate: None, a pair, or a list of pairs. */
void read_indices(nb::handle given, int64_t coordinate, int64_t dim, std::vector<tsr_range> &ranges)
{
    std::vector<std::pair<int64_t, int64_t>> pairs(1);
    if (given.is_none())
        return;
    if (!nb::try_cast(given, pairs[0]) && !(nb::try_cast(given, pairs) && !pairs.empty()))
        check(tsr_fail(TSR_ERR_INVALID,
                       "%.80s is neither None, (begin, end) nor a list of those pairs",
                       nb::repr(given).c_str()));
    for (auto [begin, end] : pairs)
        ranges.push_back({coordinate, dim, begin, end});
}

void init_ranges(Ranges *self, const nb::iterable &boxes)
{
    std::vector<tsr_range> ranges;
    int64_t coordinate = 0;
    for (nb::handle box : boxes) {
        int64_t dim = 0;
        for (nb::handle indices : box)
            read_indices(indices, coordinate, dim++, ranges);
        if (ranges.empty() || ranges.back().coordinate != coordinate)
            check(tsr_fail(TSR_ERR_INVALID, "coordinate %d needs a range, which may be empty",
                           int(coordinate)));
        coordinate++;
    }
    new (self) Ranges(checked(tsr_shard_ranges(int(ranges.size()), ranges.data())));
}

nb::tuple listed_ranges(const Ranges &placement)
{
    tsr_placement value = placement.view();
    std::vector<tsr_range> ranges(value.size_count * sizeof(int64_t) / sizeof(tsr_range));
    std::memcpy(ranges.data(), value.sizes, ranges.size() * sizeof(tsr_range));
    std::vector<std::vector<nb::list>> boxes(ranges.back().coordinate + 1);
    for (const tsr_range &range : ranges) {
        boxes[range.coordinate].resize(range.dim + 1);
        boxes[range.coordinate][range.dim].append(nb::make_tuple(range.begin, range.end));
    }
    return tuple_of(boxes.size(), [&](size_t coordinate) {
        return tuple_of(boxes[coordinate].size(), [&](size_t dim) {
            const nb::list &pairs = boxes[coordinate][dim];
            return pairs.size() ? nb::object(nb::tuple(pairs)) : nb::none();
        });
    });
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
             "repeat"_a = false, "sections"_a = nb::tuple(), "sizes"_a = nb::tuple(),
             "cyclic"_a = 0, "zigzag"_a = false)
        .def("__setstate__", restore<Shard>)
        .def_prop_ro("dim", [](const Shard &s) { return s.view().dim; })
        .def_prop_ro("split_factor",
                     [](const Shard &s) { return s.view().split_factor + !s.view().split_factor; })
        .def_prop_ro("block", shard_block)
        .def_prop_ro(
            "cyclic",
            [](const Shard &s) { return s.view().kind == TSR_SHARD_CYCLIC ? s.view().block : 0; })
        .def_prop_ro("zigzag", [](const Shard &s) { return s.view().kind == TSR_SHARD_ZIGZAG; })
        .def_prop_ro("repeat", [](const Shard &s) { return s.view().repeat != 0; })
        .def_prop_ro(
            "sections",
            [](const Shard &s) { return tuple_from(s.view().section_count, s.view().sections); })
        .def_prop_ro("sizes", [](const Shard &s) {
            return tuple_from(s.view().kind == TSR_SHARD ? s.view().size_count : 0, s.view().sizes);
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
    return value.kind == TSR_SHARD_RANGES  ? nb::cast(Ranges(value))
           : tsr_placement_is_shard(value) ? nb::cast(Shard(value))
           : value.kind == TSR_PARTIAL     ? nb::cast(Partial(value))
                                           : nb::cast(Replicate(value));
}

void bind_placements(nb::module_ &module)
{
    bind_placement(module);
    bind_shard(module);
    nb::class_<Ranges, Placement>(module, "Ranges", "Each coordinate holds the indices stated.")
        .def("__init__", init_ranges, "ranges"_a,
             "For each coordinate, then each dimension: (begin, end), a list of those, or None for "
             "all.")
        .def("__setstate__", restore<Ranges>)
        .def_prop_ro("ranges", listed_ranges);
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
