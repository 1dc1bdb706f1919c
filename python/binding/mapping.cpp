#include <algorithm>

#include "named.hpp"

namespace
{

template <typename Function, typename... Arguments>
Mapping mapping_of(Function function, Arguments... arguments)
{
    return {handle_of(tsr_mapping_destroy, function, arguments...)};
}

/* A str or a path as text, or a dict as JSON. */
std::string describe_as(const char *what, nb::handle given)
{
    nb::object text = nb::module_::import_("tessera._mappings").attr(what)(given);
    return nb::cast<std::string>(text);
}

Mapping read_rules(nb::handle rules)
{
    if (nb::isinstance<Mapping>(rules))
        return nb::cast<Mapping>(rules);
    std::string text = describe_as("rules_text", rules);
    bool is_json = nb::cast<bool>(nb::module_::import_("tessera._mappings").attr("is_json")(text));
    return mapping_of(is_json ? tsr_mapping_from_json : tsr_mapping_load, text.c_str());
}

void init_mapping(Mapping *self, nb::handle rules, nb::handle config, nb::handle offsets)
{
    Mapping mapping = read_rules(rules);
    if (!config.is_none())
        mapping = mapping_of(tsr_mapping_with_config, mapping.get(),
                             describe_as("config_text", config).c_str());
    if (!offsets.is_none())
        for (nb::handle variable : offsets)
            mapping =
                mapping_of(tsr_mapping_with_offset, mapping.get(), nb::cast<const char *>(variable),
                           nb::cast<int64_t>(offsets[variable]));
    new (self) Mapping(mapping);
}

std::string mapping_to_json(const Mapping &mapping)
{
    return text_of(tsr_mapping_to_json, mapping.get());
}

void restore_mapping(Mapping *self, const std::string &text)
{
    new (self) Mapping(mapping_of(tsr_mapping_from_json, text.c_str()));
}

std::string global_name(const Mapping &mapping, const char *name, const std::string &side)
{
    if (side != "source" && side != "target")
        check(tsr_fail(TSR_ERR_INVALID, "side is \"%s\", not source or target", side.c_str()));
    return text_of(tsr_mapping_global_name, mapping.get(),
                   side == "source" ? TSR_SIDE_SOURCE : TSR_SIDE_TARGET, name);
}

nb::dict derive_shapes(const Mapping &mapping, nb::handle shapes)
{
    std::vector<tsr_tensor_info> sources;
    nb::list names(shapes);
    for (nb::handle name : names) {
        auto shape = nb::cast<std::vector<int64_t>>(shapes[name]);
        tsr_tensor_info info = {nb::cast<const char *>(name), TSR_U8, int32_t(shape.size()), {}};
        std::copy_n(shape.begin(), std::min<size_t>(shape.size(), TSR_MAX_DIMS), info.shape);
        sources.push_back(info);
    }
    size_t count = 0;
    auto targets = handle_of(tsr_tensor_infos_free, tsr_mapping_derive, mapping.get(),
                             sources.size(), sources.data(), &count);
    nb::dict derived;
    for (const tsr_tensor_info *info = targets.get(); info < targets.get() + count; info++)
        derived[info->name] = tuple_from(info->ndim, info->shape);
    return derived;
}

using Pairs = std::vector<std::pair<size_t, size_t>>;

tsr_status add_pair(void *pairs, size_t source, size_t target) noexcept
try {
    static_cast<Pairs *>(pairs)->emplace_back(source, target);
    return TSR_OK;
} catch (const std::bad_alloc &) {
    return tsr_fail(TSR_ERR_NOMEM, "cannot list the sources of the targets");
}

nb::tuple match_tensors(const std::optional<Mapping> &mapping, nb::handle sources,
                        nb::handle targets, bool skip_missing)
{
    const NamedTensors from(sources);
    const NamedTensors to(targets);
    tsr_match_opts opts = TSR_MATCH_OPTS_INIT;
    opts.skip_missing = skip_missing;
    Pairs pairs;
    check(tsr_mapping_match(mapping ? mapping->get() : nullptr, from.tensors.size(),
                            from.tensors.data(), to.tensors.size(), to.tensors.data(), &opts,
                            add_pair, &pairs));
    std::stable_sort(pairs.begin(), pairs.end(),
                     [](const auto &a, const auto &b) { return a.second < b.second; });
    return tuple_of(pairs.size(), [&](size_t i) {
        const auto [source, target] = pairs[i];
        return source == TSR_PADDING ? nb::make_tuple(nb::none(), target)
                                     : nb::make_tuple(source, target);
    });
}

} // namespace

void bind_mappings(nb::module_ &module)
{
    nb::class_<Mapping>(module, "Mapping",
                        "How one form of a model names and arranges the weights of another.")
        .def("__init__", init_mapping, "rules"_a, "config"_a = nb::none(), nb::kw_only(),
             "offsets"_a = nb::none(),
             "`rules` is \"transformers\", \"vllm\" or \"megatron\", a path, a document as text or "
             "a dict, or a Mapping. `config` gives the parameters that have no value yet: it is a "
             "model's config, a dict, or the path or text of a config.json. `offsets`, such as "
             "{\"layer\": 12}, gives the model's numbers for what this rank numbers 0.")
        .def(
            "inverse",
            [](const Mapping &mapping) { return mapping_of(tsr_mapping_inverse, mapping.get()); },
            "The mapping from the targets back to the sources.")
        .def("to_json", mapping_to_json,
             "The document, with its parameters, offsets and direction.")
        .def("global_name", global_name, "name"_a, "side"_a,
             "The whole model's name for a source or a target of this rank, given its offsets.")
        .def("derive", derive_shapes, "shapes"_a,
             "The targets' shapes by name, from those of the sources.")
        .def("__getstate__", mapping_to_json)
        .def("__setstate__", restore_mapping);
    module.def("match_tensors", match_tensors, "mapping"_a.none(), "sources"_a, "targets"_a,
               nb::kw_only(), "skip_missing"_a = false,
               "Pairs of indices, in the order of the targets: a source, or None for padding, and "
               "a target that it fills.");
}
